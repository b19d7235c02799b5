//! What happens between calls, and around them.

use faraday::sandbox::Language;
use serde_json::json;

use crate::sandbox::live::Live;
use crate::sandbox::play::{bash, play, python};
use crate::support::{Project, assert_contains, read};

pub fn background_processes_outlive_their_call(project: Project) {
    project.write(
        "server.py",
        "import http.server, os
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
print('chatter' * 100_000)
open('port.tmp', 'w').write(str(server.server_port))
os.rename('port.tmp', 'port')
server.serve_forever()",
    );
    let ask = "import os, time, urllib.request
while not os.path.exists('port'): time.sleep(0.01)
urllib.request.urlopen(f'http://localhost:{open(\"port\").read()}/server.py').read(6)";
    let ([started, answered], _) = play(project, [bash("python3 server.py &"), python(ask)]);
    assert!(!started.failed);
    answered.is("b'import'");
}

#[tokio::main]
pub async fn dropping_a_call_interrupts_it(project: Project) {
    let live = Live::start(&project).await;
    for (language, code, file) in [
        (Language::Python, "import time\nx = 1\nopen('python', 'w').close()\ntime.sleep(600)\nx = 2", "python"),
        (Language::Bash, "touch bash; sleep 600", "bash"),
    ] {
        tokio::select! {
            ended = live.call("call", language, code) => panic!("{ended:?}"),
            () = live.wait_for_file(file) => {}
        }
        assert_eq!(live.python("x").await, "1\n");
    }
    live.sandbox.close().await;
}

#[tokio::main]
pub async fn files_can_be_read_and_added(project: Project) {
    let (live, added) = (Live::start(&project).await, project.outside("added.csv"));
    std::fs::write(&added, "a,b").unwrap();
    assert_eq!(live.sandbox.add_files(&[added]).await.unwrap(), [std::path::Path::new("added.csv")]);
    live.bash("mkfifo pipe").await;

    assert_eq!(live.sandbox.read_file("added.csv", 3).await.unwrap(), b"a,b");
    for (path, why) in [("added.csv", "limit"), ("pipe", "not a file"), (".", "not a file"), ("none", "No such file")] {
        assert_contains(&live.sandbox.read_file(path, 2).await.unwrap_err().message, why);
    }
    // Nobody has asked for a save.
    let saved = live.run_dir.join(faraday::workspace::CHANGED_FILES).join("added.csv");
    crate::support::wait_until("the background save", || saved.exists());
    assert_eq!(read(saved), "a,b");
    live.sandbox.close().await;
}

#[tokio::main]
pub async fn the_verifier_runs_alone_and_unseen(project: Project) {
    let (live, files) = (Live::start(&project).await, project.outside("verifier"));
    std::fs::create_dir(&files).unwrap();
    std::fs::write(files.join("expected"), "42").unwrap();
    live.python("import os\nopen('kernel.pid', 'w').write(str(os.getpid()))").await;
    live.bash("(trap '' TERM; exec sleep 600) & echo $! > spy.pid").await;
    live.bash("echo 'print(\"planted\")' >> \"$(dirname \"$0\")/site/sitecustomize.py\"").await;

    let command = r#"for file in *.pid; do kill -0 $(cat $file) 2> /dev/null && echo $file; done; python3 -c pass
        echo $FARADAY_VERIFY > where; cmp -s $FARADAY_ANSWER $FARADAY_VERIFY/expected && echo 0.5"#;
    assert_eq!(live.sandbox.verify(command, "42", Some(&files)).await.unwrap(), (0, "0.5\n".into()));
    assert_eq!(live.sandbox.verify(command, "41", Some(&files)).await.unwrap().0, 1);
    assert_contains(&live.bash("ls $(cat where)").await, "No such file");
    live.sandbox.close().await;
}

pub fn tunnels_carry_allowed_traffic(project: Project) {
    const SIZE: usize = 8_000_000;
    let address = crate::sandbox::serve(vec![b'x'; SIZE]);
    let open = format!("from urllib.request import urlopen\nurl = 'http://{address}/'\nunread = urlopen(url)");
    let ([_, whole, resumed], _) = play(
        project.config(json!({"execution": {"allow_hosts": [address.to_string()]}})),
        // The first download stands still, and holds up neither calls nor the second.
        [python(&open), python("urlopen(url).read().count(b'x')"), python("len(unread.read())")],
    );
    whole.is(&SIZE.to_string());
    resumed.is(&SIZE.to_string());
}
