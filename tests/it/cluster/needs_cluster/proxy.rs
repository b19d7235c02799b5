//! Stands between Faraday and the API server, and misbehaves on request. `kubectl proxy` behind it does the TLS.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::json;

use crate::cluster::{kubeconfig, with_kubeconfig};
use crate::support::cluster::Namespace;
use crate::support::{Project, Running};

#[derive(Default)]
pub struct Conduct {
    /// The first line of each request.
    pub requests: Vec<String>,
    pub clients: Vec<TcpStream>,
    /// A connection on which the server says nothing for this long is dropped.
    pub idle_limit: Option<Duration>,
    /// The connection is dropped that carries the byte of this number, towards the pod and from it.
    pub cut_at: [Option<usize>; 2],
    /// Answer execs as an API server does that cannot reach the node.
    pub has_lost_the_node: bool,
    /// The next request whose first line has this is neither passed on nor answered.
    pub swallow: Option<&'static str>,
}

pub struct Proxy {
    conduct: Arc<Mutex<Conduct>>,
    address: String,
    _upstream: (Running, tempfile::TempDir),
}

impl Proxy {
    pub fn new(namespace: &Namespace) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("api");
        let mut command = namespace.command("kubectl");
        command.args(["proxy", "--reject-paths", "^$", "--unix-socket"]).arg(&socket);
        let mut upstream = Running::start(command);
        upstream.wait_for("Starting to serve");
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, conduct) = (server.local_addr().unwrap().to_string(), Arc::<Mutex<Conduct>>::default());
        let shared = conduct.clone();
        std::thread::spawn(move || server.incoming().flatten().try_for_each(|client| join(client, &socket, &shared)));
        Self { conduct, address, _upstream: (upstream, folder) }
    }

    pub fn serve(&self, project: Project) -> Project {
        with_kubeconfig(
            project,
            &kubeconfig("proxied", json!({"server": format!("http://{}", self.address)}), json!({})),
        )
    }

    pub fn conduct(&self) -> MutexGuard<'_, Conduct> {
        self.conduct.lock().unwrap()
    }

    pub fn cut(&self) {
        self.conduct().clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    pub fn count(&self, part: &str) -> usize {
        self.conduct().requests.iter().filter(|line| line.contains(part)).count()
    }
}

fn join(client: TcpStream, socket: &Path, conduct: &Arc<Mutex<Conduct>>) -> std::io::Result<()> {
    let server = UnixStream::connect(socket)?;
    client.set_nodelay(true)?;
    server.set_read_timeout(conduct.lock().unwrap().idle_limit)?;
    conduct.lock().unwrap().clients.push(client.try_clone()?);
    for direction in 0..2 {
        let (client, server, conduct) = (client.try_clone()?, server.try_clone()?, conduct.clone());
        std::thread::spawn(move || {
            let _ = match direction {
                0 => carry(&client, &server, direction, &conduct),
                _ => carry(&server, &client, direction, &conduct),
            };
            let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
        });
    }
    Ok(())
}

fn carry(
    mut from: impl Read + Write,
    mut to: impl Write,
    direction: usize,
    conduct: &Mutex<Conduct>,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer)? {
        let (bytes, mut conduct) = (&buffer[..length], conduct.lock().unwrap());
        if direction == 0
            && ["GET /", "POST /", "PATCH /", "DELETE /"].iter().any(|verb| bytes.starts_with(verb.as_bytes()))
        {
            let line = String::from_utf8_lossy(bytes).lines().next().unwrap().to_owned();
            if conduct.has_lost_the_node && line.contains("/exec?") {
                let body = json!({"code": 500, "message": "error dialing backend: no route to host"}).to_string();
                return write!(from, "HTTP/1.1 500 Error\r\nConnection: close\r\n\r\n{body}");
            }
            if conduct.swallow.take_if(|part| line.contains(*part)).is_some() {
                drop(conduct);
                return std::io::copy(&mut from, &mut std::io::sink()).map(drop);
            }
            conduct.requests.push(line);
        }
        if let Some(left) = conduct.cut_at[direction] {
            conduct.cut_at[direction] = left.checked_sub(length);
            if left < length {
                return Ok(());
            }
        }
        drop(conduct);
        to.write_all(bytes)?;
    }
    Ok(())
}
