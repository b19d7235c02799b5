//! Ordinary clients in a real sandbox, over HTTP and HTTPS. Each backend's tests call these with their own project.

use std::process::Command;

use serde_json::json;

use crate::support::{Project, Running, assert_contains, read_json};

/// Serves a folder with a data file and a wheel, and prints its two ports.
const SERVER: &str = include_str!("server.py");

const CLIENTS: &str = r#"
export SSL_CERT_FILE=$PWD/cert.pem CURL_CA_BUNDLE=$PWD/cert.pem REQUESTS_CA_BUNDLE=$PWD/cert.pem
for url in $URLS; do
  echo "curl $(curl -sS $url/data.txt)"
  python3 -c "import requests; print('requests', requests.get('$url/data.txt').text)"
  python3 -c "import urllib.request as u; print('urllib', u.urlopen('$url/data.txt').read().decode())"
  pip install -q --force-reinstall --no-cache-dir --disable-pip-version-check --no-index --find-links $url/ tiny
  python3 -c "import tiny; print('pip', tiny.WORD)"
  pip uninstall -qy tiny
done 2>&1
"#;

/// The image must have curl, pip and requests.
pub fn work_unchanged(project: Project) {
    let mut command = Command::new("python3");
    command.args(["-c", SERVER]).arg(project.outside("served")).arg(project.path("cert.pem"));
    let mut server = Running::start(command);
    server.wait_for("ready");
    let ports: Vec<u16> = server.stdout().split_whitespace().filter_map(|port| port.parse().ok()).collect();
    let [http, https] = [ports[0], ports[1]].map(|port| format!("127.0.0.1:{port}"));
    let project = project
        .config(json!({"execution": {"allow_hosts": [http, https], "env": {"URLS": format!("http://{http} https://{https}")}}}))
        .script(json!([{"bash": CLIENTS}, {"say": "done"}]));

    let output = &project.run(&["run", "--json", "a question"]).exits(0).contents("tool_output")[0];
    for client in ["curl", "requests", "urllib", "pip"] {
        assert_eq!(output.matches(&format!("{client} served")).count(), 2, "{client} failed in:\n{output}");
    }
    let record = read_json(project.last_run().join("run_artifacts/result.json"));
    let contacts = record["network"].as_array().unwrap();
    assert!(contacts.len() == 2 && contacts.iter().all(|contact| contact["allowed"] == true), "{record}");
}

/// The image must have Python. The refused name is never resolved.
pub fn are_refused_with_the_remedy(project: Project) {
    let code = "import urllib.request; urllib.request.urlopen('https://data.test/')";
    let project = project.script(json!([{"python": code}, {"python": code}, {"say": "done"}]));
    let run = project.run(&["run", "--json", "a question"]).exits(0);
    let remedy = "data.test was refused: it is not an allowed host. To allow it, add it to execution.allow_hosts";
    assert_eq!(run.contents("tool_output").iter().filter(|output| output.contains(remedy)).count(), 2, "{run:?}");
    assert_eq!(run.contents("warning").iter().filter(|warning| warning.contains(remedy)).count(), 1);
    let record = read_json(project.last_run().join("run_artifacts/result.json"));
    assert_eq!(record["network"], json!([{"host": "data.test", "port": 443, "allowed": false, "connections": 2}]));
}

mod needs_docker {
    use super::*;
    use crate::sandbox::docker_project;

    /// Runs a command on a terminal of its own, and declines each question.
    const TERMINAL: &str = r#"
import os, pty, sys
child, terminal = pty.fork()
if not child:
    os.execv(sys.argv[1], sys.argv[1:])
shown, answered = b"", 0
try:
    while piece := os.read(terminal, 4096):
        shown += piece
        if shown.count(b"[N]o:") > answered:
            answered += 1
            os.write(terminal, b"n\n")
except OSError:
    pass
print(shown.decode(errors="replace"))
"#;

    #[test]
    fn curl_pip_requests_and_urllib_work_unchanged() {
        work_unchanged(docker_project());
    }

    #[test]
    fn an_unlisted_host_is_refused_with_the_remedy() {
        are_refused_with_the_remedy(docker_project());
    }

    #[test]
    fn a_user_at_a_terminal_is_asked_once() {
        let fetch = "for n in 1 2 3; do curl -s http://data.test/ & done; wait";
        let project = docker_project().env("TERM", "xterm").script(json!([{"bash": fetch}, {"say": "Finished"}]));
        let faraday = project.command(&[]);
        let mut command = Command::new("python3");
        command.args(["-c", TERMINAL]).arg(faraday.get_program()).args(["run", "a question"]);
        command.current_dir(project.dir()).env_clear();
        command.envs(faraday.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let shown = Running::start(command).finish().exits(0).stdout;
        assert_eq!(shown.matches("The run wants to connect to data.test").count(), 1, "{shown}");
        assert_contains(&shown, "data.test was refused");
        assert_contains(&shown, "Finished");
    }
}
