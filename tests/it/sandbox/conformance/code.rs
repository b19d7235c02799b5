//! What model-written code does.

use serde_json::json;

use crate::sandbox::play::{bash, play, python};
use crate::support::{Project, read, read_json};

pub fn python_behaves_like_a_notebook(project: Project) {
    let ([value, quiet, error, syntax, kept, source, shell], _) = play(
        project,
        [
            python("x = 20\nprint('first')\nx + 1"),
            python("x;"),
            python("def ratio(a):\n    return a / 0\ny = 1\nratio(x)"),
            python("y = 2\nreturn y"),
            python("(x, y, _, __name__)"),
            python("import inspect\nprint(inspect.getsource(ratio))"),
            bash("echo out; echo error >&2; ls; exit 3"),
        ],
    );
    value.is("first\n21");
    quiet.is("(no output)");
    error.fails_with("ZeroDivisionError").has("return a / 0").has("<cell 3>").lacks("faraday");
    syntax.fails_with("SyntaxError");
    kept.is("(20, 1, 21, '__main__')");
    source.is("def ratio(a):\n    return a / 0");
    shell.fails_with("out\nerror\nagent_outputs\n[The command exited with code 3.]");
}

pub fn notebook_habits_work(project: Project) {
    let ([magics, cell, pip, unknown, awaited, shown, progress, moved, shell], _) = play(
        project,
        [
            python(
                "%matplotlib inline\nfor n in range(2):\n    !echo {n} $n '$n' {no}$no\nprint('''\n!kept''', 7\n% 4)",
            ),
            python("%%bash\necho $((6 * 7))"),
            python("%pip --version"),
            python("%nonsense"),
            python("import asyncio\nawait asyncio.sleep(0.01)\nawait asyncio.sleep(0, 'awaited')"),
            python("  display({'a': 1}, [object()])"),
            python("for n in range(5000): print(f'\\r\\x1b[32m{n}/4999\\x1b[0m', end='')\nprint('\\r\\nend')"),
            python("import os\nos.mkdir('deeper')\nos.chdir('deeper')"),
            bash("ls -d deeper"),
        ],
    );
    magics.is("0 0 $n {no}\n1 1 $n {no}\n\n!kept 3");
    cell.is("42");
    pip.has("pip").lacks("SyntaxError");
    unknown.fails_with("SyntaxError");
    awaited.is("'awaited'");
    shown.is("{'a': 1}\n[<object object>]");
    progress.is("4999/4999\nend");
    moved.has("Python now works in").has("deeper");
    shell.is("deeper");
}

pub fn any_bytes_are_output(project: Project) {
    let ([invalid, split, direct, surrogate, returns], played) = play(
        project,
        [
            bash(r"printf 'caf\xc3\xa9 \xff\x00 end'"),
            python("import os, time\nos.write(1, b'\\xe2\\x82')\ntime.sleep(0.05)\nos.write(2, b'\\xac');"),
            python("os.system('echo child')\nos.write(1, b'\\x01\\0\\0\\0\\x01\\0\\0\\0\\x02ok');"),
            python("print('\\udcff')"),
            bash(r"printf 'id,mw\r1,46\r\n'; seq 100 | tr '\n' '\r'"),
        ],
    );
    invalid.is("café \u{fffd}␀ end");
    split.is("€");
    direct.is("child\n\x01␀␀␀\x01␀␀␀\x02ok");
    surrogate.is("\\udcff");
    returns.is("id,mw␍1,46\n1␍2␍3␍4␍5␍[… 90 more …]␍96␍97␍98␍99␍100");
    let artifacts = played.run.join("run_artifacts");
    assert!(read_json(artifacts.join("trajectory.json")).is_object());
    assert!(read(artifacts.join("events.jsonl")).lines().all(|line| line.parse::<serde_json::Value>().is_ok()));
}

pub fn long_output_is_cut_and_filed(project: Project) {
    let file = "\"$(dirname \"$0\")\"";
    let ([lines, whole, endless, capped], _) = play(
        project,
        [
            bash("seq 100000"),
            bash(&format!("seq 100000 | cmp - {file}/output-1.txt && echo same")),
            python("import os\nprint('start', end='')\nfor _ in range(300): os.write(1, b'x' * 10**6)\nprint('end')"),
            bash(&format!("wc -c < {file}/output-3.txt | tr -d ' '")),
        ],
    );
    lines
        .has("1\n2\n3\n")
        .has("572895 bytes cut")
        .has("99999\n100000\n")
        .has("The whole of it is in")
        .has("output-1.txt");
    whole.is("same");
    endless.has("startxxx").has("299984009 bytes cut").has("xxxend").has("The first 32.0 MiB of it");
    assert!(lines.text.len() < 17_000 && endless.text.len() < 17_000);
    capped.is("33554432");
}

pub fn stdin_is_empty(project: Project) {
    let ([asked, shell, after], _) =
        play(project, [python("input('name? ')"), bash("cat; read -r answer || echo none"), python("'next'")]);
    asked.fails_with("EOFError");
    shell.is("none");
    after.is("'next'");
}

pub fn code_cannot_break_the_next_call(project: Project) {
    let ([_, exit, quit, _, _, forked, _, _, _, after], _) = play(
        project,
        [
            python("import os, signal, sys\nx = 1"),
            python("sys.exit(2)"),
            python("exit()"),
            python("os.close(1)\nos.close(2)"),
            python("sys.stdout.close()\nsys.stderr = None\nsignal.signal(signal.SIGINT, signal.SIG_DFL)"),
            python("if os.fork(): os.wait()\nelse: x = 2"),
            python("import io\nsys.stdout = io.StringIO()\n1 / 0"),
            python("os.mkdir('gone')\nos.chdir('gone')\nos.rmdir('../gone')"),
            bash("rm -r agent_outputs \"$(dirname \"$0\")\"; kill 0"),
            python("print(x, os.listdir(), repr(sys.stdin.read()))\nprint('error', file=sys.stderr)"),
        ],
    );
    exit.fails_with("SystemExit: 2");
    quit.is("(no output)");
    forked.is("(no output)");
    after.is("1 ['agent_outputs'] ''\nerror");
}

pub fn a_dead_python_is_restarted_and_said_to_be(project: Project) {
    let ([exited, lost, crashed, _, killed, after], played) = play(
        project,
        [
            python("import os\nx = 1\nprint('so far')\nos._exit(0)"),
            python("x"),
            python("import ctypes\nctypes.string_at(0)"),
            python("import os\nopen('agent_outputs/pid', 'w').write(str(os.getpid()))"),
            bash("pid=$(cat agent_outputs/pid); kill -9 $pid; while kill -0 $pid 2> /dev/null; do sleep 0.01; done"),
            python("1 + 1"),
        ],
    );
    exited.fails_with("so far\n[Python exited with code 0.]").has("variables and imports are lost").was_cut_short();
    lost.fails_with("NameError").lacks("restarted");
    crashed.fails_with("Segmentation fault").has("variables and imports are lost").was_cut_short();
    killed.has("variables and imports are lost");
    after.is("2");
    assert_eq!(played.changes(), [""; 0], "no core dump");
}

pub fn workers_can_use_what_cells_define(project: Project) {
    let ([_, pool, futures], _) = play(
        project,
        [
            python(
                "from dataclasses import dataclass\n@dataclass\nclass Box:\n    n: int\ndef box(n): return Box(n * n)",
            ),
            python(
                "import multiprocessing\nwith multiprocessing.Pool(2) as pool: boxes = pool.map(box, [2, 3])\nboxes",
            ),
            python(
                "from concurrent.futures import ProcessPoolExecutor\nProcessPoolExecutor(2).submit(box, 4).result()",
            ),
        ],
    );
    pool.is("[Box(n=4), Box(n=9)]");
    futures.is("Box(n=16)");
}

pub fn workspace_modules_shadow_nothing_and_are_reloaded(project: Project) {
    for name in ["random", "json", "select", "traceback", "resource", "zlib"] {
        project.write(format!("{name}.py"), "raise SystemExit('shadowed')");
    }
    project.write("constants.py", "RATE = 1");
    project.write("analysis.py", "from constants import RATE\ndef rate(): return RATE");
    let ([first, _, second, third, fresh], played) = play(
        project,
        [
            python("import json, random, analysis\njson.dumps(analysis.rate())"),
            bash("echo 'RATE = 2' > constants.py"),
            python("from analysis import rate\nrate()"),
            python("open('analysis.py', 'w').write('def rate(): return 3')\nimport analysis\nanalysis.rate()"),
            python("open('fresh.py', 'w').write('X = 4')\nimport fresh, importlib\nimportlib.reload(fresh).X"),
        ],
    );
    first.is("'1'");
    second.is("2");
    third.is("3");
    fresh.is("4");
    assert_eq!(played.changes(), ["modified analysis.py", "modified constants.py", "added fresh.py"]);
}

pub fn an_edit_reaches_the_modules_that_import_it(project: Project) {
    project.write("params.py", "T = 298\nGONE = 1");
    project.write("thermo.py", "from params import T\ndef rt(): return T");
    project.write("analysis.py", "from thermo import rt");
    project.write("late.py", "from thermo import T");
    project.write("apart.py", "class Box: params = 1");
    project.write("lab/__init__.py", "");
    project.write("lab/heat.py", "from params import T");
    project.write("lab/units.py", "K = 1");
    let start = "import analysis, apart, importlib, lab.heat, lab.units, params as p, pickle\nbox = apart.Box()\n\
                 def edit(t): open('params.py', 'w').write(f'T = {t}')";
    let ([_, chain, second, reloaded, new, package, broken, mended, kept], _) = play(
        project,
        [
            python(start),
            python("edit(310)\nfrom analysis import rt\nrt(), p.T, hasattr(p, 'GONE')"),
            python("edit(3200)\nimport params\nfrom thermo import rt\nrt()"),
            python("importlib.reload(analysis).rt()"),
            python("edit(33)\ntry: import late\nexcept ImportError: pass\nlate.T"),
            python("from lab import heat\nheat.T, lab.heat.T, lab.units.K"),
            python("edit('(')\nimport analysis"),
            python("edit(34000)\nimport analysis\nanalysis.rt()"),
            python("import apart\ntype(pickle.loads(pickle.dumps(box))) is apart.Box"),
        ],
    );
    chain.is("(310, 310, False)");
    second.is("3200");
    reloaded.is("3200");
    new.is("33");
    package.is("(33, 33, 1)");
    broken.fails_with("SyntaxError");
    mended.is("34000");
    kept.is("True");
}

pub fn files_left_open_are_delivered(project: Project) {
    let (_, played) = play(
        project,
        [
            python("import csv\nw = csv.writer(open('agent_outputs/e.csv', 'w'))\nw.writerow(['a', 1])"),
            python("held = {name: open(f'agent_outputs/{name}', 'wb') for name in 'ab'}"),
            python("held['a'].close()\nheld['a'] = open('agent_outputs/a', 'w')\nheld['a'].write('again')"),
            python("w.writerow(['b', 2])\nheld['b'].write(b'later')"),
        ],
    );
    assert_eq!(["e.csv", "a", "b"].map(|name| read(played.output(name))), ["a,1\r\nb,2\r\n", "again", "later"]);
}

pub fn only_configured_variables_get_in(project: Project) {
    let env = json!({"SITE": "lab ${WHERE}", "OMP_NUM_THREADS": 3, "PYTHONWARNINGS": "ignore"});
    let project = project.env("OPENAI_API_KEY", "sk-not-for-code").env("WHERE", "seven").env("OTHER", "private");
    let ([all, cell], _) = play(
        project.config(json!({"execution": {"env": env}})),
        [bash("env"), python("import os, sys\nos.environ['SITE'], sys.warnoptions")],
    );
    all.has("SITE=lab seven").has("OMP_NUM_THREADS=3").has("OPENBLAS_NUM_THREADS=");
    all.lacks("OPENAI").lacks("OTHER").lacks("WHERE").lacks("MODAL_TOKEN");
    cell.is("('lab seven', ['ignore'])");
}
