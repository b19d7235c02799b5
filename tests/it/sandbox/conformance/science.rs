//! Figures and documents.

use std::fs;

use crate::sandbox::play::{bash, play, python};
use crate::support::Project;

pub fn each_figure_is_saved_once(project: Project) {
    let script = "python3 -c 'import matplotlib.pyplot as plt; plt.plot([9, 1]); plt.show()'";
    let ([shown, open, saved, stray, late, nothing, restarted, scripted, broken, amended], played) = play(
        project,
        [
            python(
                "import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot as plt\n\
                 for n in (2, 3):\n    plt.plot([1, n])\n    plt.show()\n    plt.close()",
            ),
            python("figure, axes = plt.subplots()\naxes.plot([1, 4])\nplt.figure()\nfigure"),
            python("plt.plot([1, 5])\nplt.savefig('agent_outputs/named.png')\nplt.show()"),
            python("plt.plot([1, 6])\nplt.savefig('stray.svg')\nplt.close()"),
            python("plt.plot([1, 7], label='seven')\nplt.legend()\nplt.show()\nplt.savefig('agent_outputs/late.svg')"),
            python("import os\nos._exit(0)"),
            python("import matplotlib.pyplot as plt\nplt.plot([1, 8])"),
            bash(script),
            python("plt.title(r'$\\nonsense$')\nplt.figure()\nplt.plot([1, 10])"),
            python("plt.plot([1, 11])\nplt.gcf().savefig('agent_outputs/data.png')\nplt.plot([2, 9])\nplt.show()"),
        ],
    );
    shown.adds(&["figure_1.png", "figure_2.png"]).has("agent_outputs/figure_2.png").lacks("Warning");
    open.adds(&["figure_3.png"]);
    saved.adds(&["named.png"]);
    stray.adds(&["stray.svg"]);
    late.adds(&["figure_4.png", "late.svg"]);
    assert!(crate::support::read(played.output("late.svg")).contains("seven"), "it is blank");
    nothing.adds(&[]);
    restarted.adds(&["figure_5.png"]);
    scripted.adds(&["figure_6.png"]);
    broken.fails_with("nonsense").adds(&["figure_7.png"]);
    amended.adds(&["data.png", "figure_8.png"]);
    assert!(fs::read(played.output("figure_6.png")).unwrap().starts_with(b"\x89PNG"));
}

pub fn no_figure_takes_the_place_of_another(project: Project) {
    let start = "import matplotlib.pyplot as plt\n\
                 def draw(title, path):\n    plt.title(title)\n    plt.savefig(path)\n    plt.close()";
    let (_, played) = play(
        project,
        [
            python(start),
            python("draw('first', 'rmsd.svg')\ndraw('chosen', 'same.svg')"),
            python("draw('final', 'agent_outputs/rmsd.svg')\ndraw('chosen', 'agent_outputs/same.svg')"),
            python("draw('second', 'rmsd.svg')\ndraw('other', 'same.svg')"),
            python("draw('third', 'rmsd.svg')"),
            python("plt.title('earlier')"),
            python("plt.plot([2, 1])\nplt.close()\nplt.savefig('agent_outputs/closed.svg')"),
        ],
    );
    let shows = |name, title| crate::support::read(played.output(name)).contains(&format!("<!-- {title} -->"));
    assert!(shows("rmsd.svg", "final") && shows("same.svg", "chosen") && shows("rmsd_2.svg", "third"));
    assert!(!shows("closed.svg", "earlier"));
}

pub fn documents_come_out_the_same_again(project: Project) {
    project.write(
        "write.py",
        "import gzip, os, sys, matplotlib.pyplot as plt, numpy, openpyxl
os.mkdir(folder := 'agent_outputs/' + ('script' if sys.argv[1:] else 'cell'))
open(f'{folder}/set.csv', 'w').write(','.join(set('abcdefghij')))
plt.style.use('default')
plt.scatter([1, 2], [3, 4])
for kind in ('png', 'svg', 'pdf'): plt.savefig(f'{folder}/plot.{kind}')
with gzip.open(f'{folder}/poses.sdf.gz', 'wt') as poses: poses.write('C')
openpyxl.Workbook().save(f'{folder}/book.xlsx')
numpy.savez(f'{folder}/arrays.npz', [1])",
    );
    // A zip archive tells the time to two seconds.
    let ([cell, script], played) = play(project, [python("import write"), bash("sleep 2; python3 write.py again")]);
    assert_eq!((cell.added.len(), script.added.len()), (7, 7), "{cell:?} {script:?}");
    for name in ["set.csv", "plot.png", "plot.svg", "plot.pdf", "poses.sdf.gz", "book.xlsx", "arrays.npz"] {
        let [first, second] = ["cell", "script"].map(|folder| fs::read(played.output(folder).join(name)).unwrap());
        assert!(first == second, "{name} differs");
    }
}

pub fn archives_keep_dates_from_before_the_run(project: Project) {
    let code = "import os, zipfile
for name in ('old', 'new'): open(name, 'w').close()
os.utime('old', (1.6e9, 1.6e9))
with zipfile.ZipFile('all.zip', 'w') as archive:
    archive.write('old'), archive.write('new'), archive.writestr(zipfile.ZipInfo('set', (2015, 1, 2, 3, 4, 6)), '')
[member.date_time[0] for member in zipfile.ZipFile('all.zip').infolist()]";
    play(project, [python(code)]).0[0].is("[2020, 2000, 2015]");
}
