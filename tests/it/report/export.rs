//! `faraday export`.

use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{SAVE_PICTURE, assert_lacks, ran, text_of};
use crate::sandbox::play::{bash, python};
use crate::support::{Project, assert_contains, read, read_json, seeded};

fn page(project: &Project) -> String {
    project.run(&["export", "last", "-o", "run.HTML"]).exits(0);
    read(project.path("run.HTML"))
}

fn cells(project: &Project) -> Vec<Value> {
    project.run(&["export", "last", "-o", "run.ipynb"]).exits(0);
    read_json(project.path("run.ipynb"))["cells"].as_array().unwrap().clone()
}

fn source(cell: &Value) -> String {
    cell["source"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect()
}

fn analysis() -> Project {
    let project = Project::new().script(json!([
        {"thought": "A plot will show it.", "python": SAVE_PICTURE},
        {"say": "Now the table.", "bash": "printf 'name,mass\\nwater,18.02\\n' | tee agent_outputs/masses.csv"},
        {"calls": [{"name": "no_such_tool", "arguments": {"query": "water"}}]},
        {"say": "Water weighs **18.02**; see ![the plot](agent_outputs/plot.png) and H<sub>2</sub>O."},
    ]));
    project.run(&["What does water weigh?"]).exits(0);
    project
}

#[test]
fn the_page_holds_the_whole_run_and_no_path_of_this_machine() {
    let project = analysis();
    let html = page(&project);
    for part in ["What does water weigh?", "A plot will show it.", "Figure 1. plot.png", "name mass water 18.02"] {
        assert_contains(&text_of(&html), part);
    }
    assert_contains(&html, "<strong>18.02</strong>");
    assert_contains(&html, "H<sub>2</sub>O");
    assert_contains(&html, "base64,iVBORw0KGgo");
    let anchor = html.split_once("\">the plot</a>").unwrap().0.rsplit('#').next().unwrap();
    assert_contains(&html, &format!("<figure id=\"{anchor}\">"));
    assert_lacks(&html, "<script");
    assert_lacks(&html, &super::name_of(project.outside("")));
}

#[test]
fn the_notebook_holds_the_whole_run() {
    let cells = cells(&analysis());
    let all: String = cells.iter().map(source).collect();
    for part in ["What does water weigh?", "> A plot will show it.", "%%bash\nprintf", "no_such_tool", "**18.02**"] {
        assert_contains(&all, part);
    }
    let plotting = cells.iter().find(|cell| source(cell) == SAVE_PICTURE).unwrap();
    assert!(plotting["outputs"][1]["data"]["image/png"].as_str().unwrap().starts_with("iVBOR"));
}

#[test]
fn a_notebooks_prose_has_no_markup_and_no_pictures_from_outside() {
    let answer = "<img src=//a.invalid> !![x](http://a.invalid) if 1 < 2, `<kept>`\n\n<div>\n`<img src=x>`\n</div>";
    let project = Project::new().script(json!([{"say": answer}]));
    project.run(&["a question"]).exits(0);
    let expected =
        "&lt;img src=//a.invalid> [x](http://a.invalid) if 1 < 2, `<kept>`\n\n&lt;div>\n`&lt;img src=x>`\n&lt;/div>";
    assert_eq!(source(cells(&project).last().unwrap()), format!("## Answer\n\n{expected}"));
}

#[test]
fn markdown_takes_nothing_out_of_a_formula() {
    let formulas = r"N[C@@H](C[C@H](O)C)C(=O)O F/C=C\[N+](=O)[O-] HLA-A*02:01 HLA-B*57:01 5*3*2 2**3**2 2*(a)*(b)*c
        [*]CC[*] [*:1]C[*:2] *CC(*)C \(x\) \[y\]";
    let answer = format!("{formulas}\n\n(*E*)-stilbene, **Kd (nM)**, `a*b` and [a paper](https://a.invalid \"Title\")");
    let project = Project::new().script(json!([{"say": answer}]));
    project.run(&["a question"]).exits(0);
    let mut in_jupyter = String::new();
    pulldown_cmark::html::push_html(
        &mut in_jupyter,
        pulldown_cmark::Parser::new(&source(cells(&project).last().unwrap())),
    );
    for html in [page(&project), in_jupyter] {
        let markup = ["(<em>E</em>)", "<strong>Kd (nM)</strong>", "<code>a*b</code>", "\"Title\">a paper</a>"];
        formulas.split_whitespace().chain(markup).for_each(|part| assert_contains(&html, part));
    }
}

#[test]
fn tables_are_previewed_however_they_were_saved() {
    let project = ran(Project::new(), &[]);
    let utf16: Vec<u8> = "\u{feff}name\tmass\r\nwater\t18,02\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("a.csv", "name,mass\nwater,\"18,02\"\n".as_bytes()),
        ("a.CSV", "\u{feff}name;mass\r\n;\r\n\r\nwater;18,02\r\n".as_bytes()),
        ("a.csv", "Masses\n\nname;mass\nwater;18,02\n".as_bytes()),
        ("a.tsv", &utf16),
    ] {
        let file = project.last_run().join("agent_outputs").join(name);
        fs::write(&file, bytes).unwrap();
        let html = page(&project);
        assert_contains(&html, "<th>name</th><th class=\"right\">mass</th>");
        assert_contains(&html, "<td>water</td><td class=\"right\">18,02</td>");
        fs::remove_file(file).unwrap();
    }
}

#[test]
fn large_files_are_left_out_and_links_lead_nowhere_else() {
    let project = ran(Project::new(), &[bash("seq 3000000 > agent_outputs/long.csv")]);
    let secret = project.write("secret.csv", "a,private\n1,2\n");
    std::os::unix::fs::symlink(secret, project.last_run().join("agent_outputs/linked.csv")).unwrap();
    let html = page(&project);
    assert_contains(&text_of(&html), "the first 12 rows");
    assert_contains(&text_of(&html), "not included");
    assert_lacks(&html, "private");
    assert!(html.len() < 100_000);
}

#[test]
fn a_wrong_file_name_is_refused() {
    let project = ran(Project::new(), &[python("1")]);
    assert_contains(&project.run(&["export", "last", "-o", "run.pdf"]).exits(2).stderr, "end it in .ipynb");
    assert_contains(&project.run(&["export", "last", "-o", "absent/run.html"]).exits(2).stderr, "cannot write");
}

#[test]
fn no_text_adds_markup_of_its_own_to_a_page() {
    use faraday::report::{Story, notebook, standalone_page};

    let project = ran(Project::new(), &[python("1")]);
    let folder = faraday::record::RunFolder::at(project.last_run());
    let pieces = vec![
        "<evil ",
        "</",
        ">",
        "\"",
        "'",
        "`",
        "```",
        "\n",
        "\n\n",
        "![a](",
        "[a](",
        "javascript:x",
        ")",
        "|",
        "|-|",
        "#",
        "<!--",
        "    ",
        "> ",
        "é",
        ",",
        ";",
        "\\",
    ];
    let texts = prop::collection::vec(prop::sample::select(pieces), 0..24).prop_map(|pieces| pieces.concat());
    proptest!(seeded(), |(text in texts)| {
        fs::write(folder.outputs().join("table.csv"), &text).unwrap();
        let mut story = Story::read(&folder).unwrap();
        let call = &mut story.turn.steps[0].calls[0];
        (call.input, call.output) = (text.clone(), Some(text.clone()));
        (story.turn.question, story.turn.answer) = (text.clone(), Some(text));
        let html = standalone_page(&story).unwrap();
        prop_assert!(!["<evil", "<img", "<!--", "href=\"javascript"].iter().any(|markup| html.contains(markup)));
        prop_assert_eq!(&notebook(&story)["nbformat"], 4);
    });
}

mod needs_docker {
    use super::*;
    use crate::sandbox::docker_project;
    use crate::sandbox::play::play;

    #[test]
    fn the_notebook_validates_and_runs_in_the_sandbox_image() {
        let project = ran(
            Project::new(),
            &[
                python("import os; n = 41; os.mkdir('sub'); os.chdir('sub'); 1 / 0"),
                bash("sleep 600 & echo from bash > agent_outputs/bash.txt; exit 3"),
                python("n += 1; exit()"),
                python("def broken(:"),
                python("os.chdir('..'); open('agent_outputs/n.txt', 'w').write(str(n))"),
                python(SAVE_PICTURE),
                bash("echo '<svg xmlns=\"http://www.w3.org/2000/svg\"/>' > agent_outputs/plot.svg"),
                python("os._exit(1)"),
                bash(" "),
            ],
        );
        cells(&project);
        let reader = docker_project();
        reader.write("run.ipynb", read(project.path("run.ipynb")));
        let validate = "import nbformat, warnings; warnings.simplefilter('error'); nbformat.validate(nbformat.read('run.ipynb', 4))";
        let execute = "jupyter execute run.ipynb >/tmp/log 2>&1 || cat /tmp/log; cat agent_outputs/{bash,n}.txt";
        let ([validated, executed], _) = play(reader, [python(validate), bash(execute)]);
        validated.is("(no output)");
        executed.is("from bash\n42");
    }

    #[test]
    fn the_notebook_saves_the_figures_that_the_run_only_showed() {
        let calls = [
            python("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"),
            python("plt.plot([2, 1]); plt.savefig('agent_outputs/named.png'); plt.gcf()"),
            python("%matplotlib inline\nplt.plot([1, 3]); plt.savefig('elsewhere.png')"),
            python("plt.bar([1], [2]);"),
            bash("python3 -c 'import matplotlib.pyplot as plt; plt.plot([5, 1]); plt.show()'"),
            python("from rdkit import Chem; from rdkit.Chem import Draw; water = Chem.MolFromSmiles('O'); water"),
            python("grid = Draw.MolsToGridImage([water]); grid.save('agent_outputs/grid.png'); Draw.MolToImage(water)"),
            bash("cd agent_outputs; sha256sum * > ../sums.txt"),
        ];
        let ([.., summed], run) = play(docker_project(), calls);
        summed.is("(no output)");
        let sums = read(run.run.join("workspace_changes/sums.txt"));
        assert_eq!(sums.lines().count(), 7, "{sums}");
        cells(&run.project);

        let reader = docker_project();
        reader.write("run.ipynb", read(run.project.path("run.ipynb")));
        // Without these, this sandbox's own hooks would save the figures.
        let execute =
            "env -u PYTHONPATH -u MPLBACKEND jupyter execute --inplace run.ipynb >/tmp/log 2>&1 || cat /tmp/log";
        let shown = "import json; cells = json.load(open('run.ipynb'))['cells']
[any('image/png' in it.get('data', {}) for it in cell['outputs']) for cell in cells if 'outputs' in cell][2:6]";
        let ([executed, shown], _) = play(reader, [bash(&format!("{execute}; cat sums.txt")), python(shown)]);
        executed.is(sums.trim_end());
        shown.is("[True, True, True, True]");
    }
}
