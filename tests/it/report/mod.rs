//! Checking runs: listing, showing, replaying, exporting and viewing them.

mod export;
mod needs_chromium;
mod replay;
mod runs;
mod viewer;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::sandbox::play::scripted;
use crate::support::{Project, Running};

/// Python that writes a picture of one pixel.
const SAVE_PICTURE: &str = "import base64; open('agent_outputs/plot.png', 'wb').write(base64.b64decode(\
    'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=='))";

/// A project with one run, which has made these calls.
#[track_caller]
fn ran(project: Project, calls: &[Value]) -> Project {
    let project = scripted(project, calls);
    project.run(&["a question"]).exits(0);
    project
}

/// A project with a batch of two prompts on two models, of which one is always right and one always wrong.
fn with_batch(project: Project) -> Project {
    let models = [("right", "42"), ("wrong", "7")].map(|(name, answer)| {
        let script = project.outside(name);
        std::fs::write(&script, json!([{"say": answer, "usage": {"input_tokens": 1000}}]).to_string()).unwrap();
        json!({"provider": "script", "model": script, "price": {"input": 100, "output": 0}})
    });
    let batch =
        json!({"prompts": ["first task", "second task"], "models": models, "verify": "grep 42 $FARADAY_ANSWER"});
    let project = project.script(json!([{"say": "done"}])).config(json!({"batch": batch}));
    project.run(&["run"]).exits(0);
    project
}

#[track_caller]
fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}

fn name_of(folder: PathBuf) -> String {
    folder.file_name().unwrap().to_str().unwrap().into()
}

/// A running `faraday view`.
struct Viewer {
    address: url::Url,
    process: Running,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Viewer {
    fn of(project: &Project, arguments: &[&str]) -> Self {
        let mut process = project.spawn(&[&["view"], arguments].concat());
        process.wait_for("/\n");
        Self { address: process.stdout().trim().parse().unwrap(), process }
    }

    /// The page at an address that is relative to the first.
    #[track_caller]
    fn page(&self, link: &str) -> String {
        let reply = self.get(link);
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.body
    }

    fn get(&self, link: &str) -> Reply {
        self.request(&format!("{}{link}", self.address.path()), self.address.authority())
    }

    fn request(&self, target: &str, host: &str) -> Reply {
        let mut stream = TcpStream::connect(self.address.authority()).unwrap();
        write!(stream, "GET {target} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }
}

/// What a reader sees of a page, with single spaces.
fn text_of(html: &str) -> String {
    let body = html.split_once("<body>").unwrap().1;
    regex::Regex::new("<[^>]*>").unwrap().replace_all(body, " ").split_whitespace().collect::<Vec<_>>().join(" ")
}
