//! The workspace on its way in, and outputs and changes on their way out.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::sandbox::play::{bash, play, python};
use crate::support::{Project, read};

pub fn the_workspace_arrives_whole(project: Project) {
    let script = project.write("bin/run.sh", "echo ran");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o750)).unwrap();
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000);
    fs::File::open(&script).unwrap().set_modified(time).unwrap();
    project.write("data/é \n.csv", "");
    project.write(".env", "TOKEN=secret");
    fs::create_dir(project.path("empty")).unwrap();
    for (link, target) in [("relative", "bin/run.sh"), ("dangling", "nowhere"), ("loop", "loop"), ("folder", "data")] {
        symlink(target, project.path(link)).unwrap();
    }
    let ([listed, links, facts], played) = play(
        project,
        [
            python("import os\nsorted(os.listdir()), os.listdir('folder')"),
            bash("for link in relative dangling loop folder; do readlink $link; done; bin/run.sh"),
            python("facts = os.stat('bin/run.sh')\noct(facts.st_mode), facts.st_mtime"),
        ],
    );
    listed.is("(['agent_outputs', 'bin', 'dangling', 'data', 'empty', 'folder', 'loop', 'relative'], ['é \\n.csv'])");
    links.is("bin/run.sh\nnowhere\nloop\ndata\nran");
    facts.is("('0o100750', 1000000000.0)");
    assert_eq!(played.changes(), [""; 0]);
}

pub fn outputs_are_mirrored_after_each_call(project: Project) {
    let ([made, nothing, rewritten, moved, many, wiped, again], played) = play(
        project,
        [
            bash("mkdir agent_outputs/deep; echo 1 > agent_outputs/a.csv; echo 1 > agent_outputs/deep/b.csv"),
            bash("cat agent_outputs/a.csv"),
            bash("cp -p agent_outputs/a.csv old; echo 2 > agent_outputs/a.csv; touch -r old agent_outputs/a.csv"),
            bash("mv agent_outputs/deep agent_outputs/renamed"),
            python("for n in range(2000): open(f'agent_outputs/{n}.txt', 'w').write(str(n))"),
            bash("mv agent_outputs/a.csv old; rm -r agent_outputs"),
            python("left_open = open('agent_outputs/last.csv', 'w')\nleft_open.write(open('old').read())"),
        ],
    );
    made.adds(&["a.csv", "deep/b.csv"]);
    nothing.adds(&[]);
    rewritten.adds(&["a.csv"]);
    moved.adds(&["renamed/b.csv"]);
    assert_eq!(many.added.len(), 2000);
    wiped.adds(&[]);
    again.adds(&["last.csv"]);
    assert_eq!(fs::read_dir(played.output("")).unwrap().count(), 1);
    assert_eq!(read(played.output("last.csv")), "2\n");
}

pub fn each_change_among_many_outputs_is_found(project: Project) {
    let many = "mkdir -p agent_outputs/poses; cd agent_outputs/poses; for n in $(seq 150); do echo 0 > $n; done";
    let inside = |code| bash(&format!("cd agent_outputs; {code}"));
    let ([_, _, idle, edited, nested, deeper, moved, followed, _, _, anew, later, _], played) = play(
        project,
        [
            bash(many),
            bash("true"),
            bash("true"),
            inside("echo 1 >> poses/1; rm poses/2; mv poses/3 best"),
            inside("mkdir -p a/b; echo 1 > a/b/c"),
            inside("echo 2 > a/b/c"),
            inside("mv a z"),
            inside("echo 3 > z/b/c"),
            // A folder that is in use gives no notice of its removal.
            inside("sleep 600 &"),
            bash("mv agent_outputs/poses .; rm -r agent_outputs"),
            inside("mkdir -p z; echo 4 > z/new"),
            inside("echo 5 > z/new; ln z/new ../link"),
            bash("echo 6 > link"),
        ],
    );
    idle.adds(&[]);
    edited.adds(&["best", "poses/1"]);
    nested.adds(&["a/b/c"]);
    deeper.adds(&["a/b/c"]);
    moved.adds(&["z/b/c"]);
    followed.adds(&["z/b/c"]);
    anew.adds(&["z/new"]);
    later.adds(&["z/new"]);
    assert_eq!((fs::read_dir(played.output("")).unwrap().count(), read(played.output("z/new"))), (1, "6\n".into()));
}

pub fn odd_outputs_do_no_harm(project: Project) {
    let victim = project.outside("victim");
    fs::create_dir(&victim).unwrap();
    fs::write(victim.join("secret"), "private").unwrap();
    let links = format!("cd agent_outputs; ln -sf {0}/secret file; ln -s {0} folder", victim.display());
    let ([_, linked, replaced, fifo, locked, named], played) = play(
        project,
        [
            bash("echo outdated > agent_outputs/file"),
            bash(&links),
            bash("cd agent_outputs; rm folder; mkdir folder; echo mine > folder/secret"),
            bash("mkfifo agent_outputs/pipe"),
            bash("cd agent_outputs; mkdir shut; echo kept > shut/in; chmod 000 shut/in shut"),
            bash(if cfg!(target_os = "linux") { r"echo odd > agent_outputs/$'\xff\n.txt'" } else { "true" }),
        ],
    );
    linked.has("agent_outputs/file was not saved").adds(&[]);
    replaced.adds(&["folder/secret"]);
    fifo.has("pipe").has("FIFO").adds(&[]);
    locked.adds(&["shut/in"]).lacks("pipe");
    assert_eq!(named.added.len(), usize::from(cfg!(target_os = "linux")));
    assert_eq!((read(victim.join("secret")), read(played.output("shut/in"))), ("private".into(), "kept\n".into()));
    assert!(played.output("file").symlink_metadata().is_err());
}

pub fn other_changes_are_saved_with_the_run(project: Project) {
    for name in ["edited", "same-size", "deleted", "touched", "folder/moved", "__pycache__/old.pyc"] {
        project.write(name, "before");
    }
    let edits = "set -e; echo after > edited; rm deleted; touch touched; mv folder renamed; echo new > new
        cp -p same-size time; printf 'BEFORE' > same-size; touch -r time same-size; rm time
        rm -r __pycache__; mkdir -p renamed/__pycache__ .pytest_cache; touch renamed/__pycache__/new.pyc .pytest_cache/v";
    let ([edited], played) = play(project, [bash(edits)]);
    edited.is("(no output)");
    let expected = [
        "removed deleted",
        "modified edited",
        "removed folder/moved",
        "added new",
        "added renamed/moved",
        "modified same-size",
    ];
    assert_eq!(played.changes(), expected);
    assert_eq!(read(played.run.join(faraday::workspace::CHANGED_FILES).join("same-size")), "BEFORE");
    assert_eq!(read(played.project.path("edited")), "before");
}

pub fn a_folder_in_the_place_of_its_twin_is_saved(project: Project) {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000);
    for (folder, length) in [("current", "0.740"), ("candidate", "0.999"), ("left", "0.001"), ("right", "0.002")] {
        fs::File::open(project.write(format!("{folder}/h2/geom.xyz"), length)).unwrap().set_modified(time).unwrap();
    }
    // Files that are written in one tick of the clock have the same stamps.
    let twins = "import os
for name in 'ab': os.mkdir(f'agent_outputs/{name}')
files = [os.open(f'agent_outputs/{name}/energy', os.O_WRONLY | os.O_CREAT) for name in 'ab']
for file, energy in zip(files, [b'-76.1', b'-76.2']): os.write(file, energy)";
    let moves = "rm -r agent_outputs/a current; mv agent_outputs/{b,a}; mv candidate current
        mv left spare; mv right left; mv spare right; sleep 0.05; touch {current,left,right}/log; rm */log";
    let ([_, moved], played) = play(project, [python(twins), bash(moves)]);
    moved.adds(&["a/energy"]);
    assert_eq!(read(played.output("a/energy")), "-76.2");
    let saved = |folder| read(played.run.join(faraday::workspace::CHANGED_FILES).join(folder).join("h2/geom.xyz"));
    assert_eq!(["current", "left", "right"].map(saved), ["0.999", "0.002", "0.001"]);
}

pub fn large_files_travel_intact(project: Project) {
    // Its start compresses, and the rest does not.
    let mut content = b"CCO,46.07\n".repeat(200_000);
    blake3::Hasher::new().finalize_xof().take(18_000_000).read_to_end(&mut content).unwrap();
    project.write("large.bin", &content);
    let ([copied], played) = play(project, [bash("cp large.bin agent_outputs/")]);
    copied.adds(&["large.bin"]);
    assert!(fs::read(played.output("large.bin")).unwrap() == content);
}
