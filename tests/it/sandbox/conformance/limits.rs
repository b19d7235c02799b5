//! Time, memory and privileges.

use serde_json::json;

use crate::sandbox::play::{bash, limited, play, python};
use crate::support::Project;

/// Prints which of the files name a living process.
const SURVIVORS: &str = "for file in *.pid; do kill -0 $(cat $file) 2> /dev/null && echo $file; done; true";

pub fn a_timeout_kills_what_the_command_started(project: Project) {
    let hang = "(trap '' TERM INT; exec sleep 600) & echo $! > stubborn.pid
        if command -v setsid > /dev/null; then (setsid sleep 600 & echo $! > daemon.pid); fi
        echo so far; sleep 600";
    let ([_, stopped, survivors], _) = play(
        limited(project, json!({"timeout": 3})),
        [bash("sleep 600 & echo $! > earlier.pid"), bash(hang), bash(SURVIVORS)],
    );
    stopped.fails_with("so far").has("timeout of 3s").was_cut_short();
    survivors.is("earlier.pid");
}

pub fn a_timeout_says_whether_variables_survived(project: Project) {
    let hang = "import os\nx = 1\nprint('so far')\nos.system('trap \"\" TERM INT; echo $$ > child.pid; sleep 600')\n\
                while True: pass";
    let deaf = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(600)";
    let ([interrupted, survivors, kept, killed, lost], _) = play(
        limited(project, json!({"timeout": 3})),
        [python(hang), bash(SURVIVORS), python("x"), python(deaf), python("x")],
    );
    interrupted.fails_with("so far").has("timeout").has("variables survived");
    survivors.is("(no output)");
    kept.is("1");
    killed.fails_with("timeout").has("variables and imports are lost").lacks("survived");
    lost.fails_with("NameError");
}

pub fn running_out_of_memory_is_explained(project: Project) {
    let ([greedy, after], _) = play(
        limited(project, json!({"memory": "200Mi"})),
        [python("hoard = [b'x' * 10**7 + bytes(n) for n in range(1, 100)]"), python("1 + 1")],
    );
    assert!(greedy.failed && greedy.text.contains("out of memory"), "{}", greedy.text);
    greedy.has("200Mi").was_cut_short();
    assert!(greedy.text.to_lowercase().contains("variables"), "{}", greedy.text);
    after.is("2");
}

pub fn code_has_no_privileges_and_a_home(project: Project) {
    project.write("package/setup.py", "from setuptools import setup\nsetup(name='tiny', py_modules=['tiny'])");
    project.write("package/tiny.py", "ANSWER = 42");
    let install = "pip install --quiet --user --no-index --no-build-isolation ./package 2> /dev/null";
    let ([status, user, _, imported], _) = play(
        project,
        [
            bash("grep -E 'CapEff|NoNewPrivs' /proc/self/status; kill -9 1; kill -INT 1"),
            python("import getpass\ngetpass.getuser()"),
            bash(install),
            python("import tiny\ntiny.ANSWER"),
        ],
    );
    status.is("CapEff:\t0000000000000000\nNoNewPrivs:\t1");
    user.is("'faraday'");
    imported.is("42");
}
