//! The sandbox. `conformance` holds for every backend; the other modules test what only one has.

pub mod conformance;
mod frames;
mod host;
pub mod live;
mod modal;
mod needs_docker;
pub mod play;
mod reconnection;

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::OnceLock;

pub(crate) use conformance::conformance;
use serde_json::json;

use crate::support::{Project, venv_python};

/// The default image's name. The first test to ask builds it, if it is absent.
pub fn science_image() -> &'static str {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(|| {
        // With no deadline: a first build takes minutes.
        let built = Project::new().command(&["image"]).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        String::from_utf8(built.stdout).unwrap().trim().into()
    })
}

/// A project whose code runs in the default image.
pub fn docker_project() -> Project {
    science_image();
    Project::new().config(json!({"execution": {"backend": "docker"}}))
}

/// A web server on loopback that answers every request with `body`.
fn serve(body: Vec<u8>) -> SocketAddr {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    let reply = [head.into_bytes(), body].concat();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let reply = reply.clone();
            std::thread::spawn(move || {
                BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
                let _ = client.write_all(&reply);
            });
        }
    });
    address
}

/// Makes `python3` the one that has the tests' packages.
fn with_venv(project: Project) -> Project {
    let path = format!("{}:{}", venv_python().parent().unwrap().display(), std::env::var("PATH").unwrap());
    project.env("PATH", &path)
}
