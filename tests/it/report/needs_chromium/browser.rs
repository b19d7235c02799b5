//! A headless Chromium with one tab, driven over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::wait_until;

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    // Its own sandbox works neither for root nor in most containers. What pages may do is not affected.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    sent: u64,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut process = Command::new("sh")
            .args(["-c", r#"exec timeout 300 chromium --user-data-dir="$HOME" "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"])
            .args(FLAGS)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: Value::Null, sent: 0, _home: home };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({"targetId": tab, "flatten": true}))["sessionId"].take();
        browser
    }

    /// `null` if the call failed, as it does while a page is being replaced.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method, "params": params, "sessionId": self.session});
        request.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = Vec::new();
            self.replies.read_until(0, &mut message).unwrap();
            let mut reply: Value =
                serde_json::from_slice(message.strip_suffix(b"\0").expect("Chromium has gone")).unwrap();
            if reply["id"] == self.sent {
                return reply["result"].take();
            }
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, expression: &str) {
        wait_until(expression, || self.evaluate(expression) == true);
    }

    /// Returns when the page and its pictures have loaded.
    #[track_caller]
    pub fn open(&mut self, address: &str) {
        self.call("Page.navigate", json!({"url": address}));
        self.wait_until(&format!("location.href == {} && document.readyState == 'complete'", json!(address)));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends when its pipe is closed, which `wait` does first.
        let _ = self.process.wait();
    }
}
