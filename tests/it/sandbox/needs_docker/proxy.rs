//! A way to the real engine that shows which containers one run makes, and can alter or hold its requests.

use std::sync::{Arc, Mutex};

use regex::bytes::Regex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::docker;
use crate::support::Project;

#[derive(Default)]
pub struct Rules {
    /// Text in requests, and what takes its place. The two are equally long.
    pub replace: Option<(String, String)>,
    /// A request with this text waits for `release`.
    pub hold: Option<&'static str>,
    pub is_tcp: bool,
}

struct Shared {
    rules: Rules,
    requests: Mutex<Vec<u8>>,
    is_released: watch::Sender<bool>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn start(project: Project, rules: Rules) -> (Project, Self) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let shared = Arc::new(Shared { rules, requests: Mutex::default(), is_released: watch::Sender::new(false) });
        let (served, _entered) = (shared.clone(), runtime.enter());
        let host = if shared.rules.is_tcp {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let host = format!("tcp://{}", listener.local_addr().unwrap());
            runtime.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(forward(client, served.clone()));
                }
            });
            host
        } else {
            let listener = UnixListener::bind(project.outside("docker.sock")).unwrap();
            runtime.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(forward(client, served.clone()));
                }
            });
            format!("unix://{}", project.outside("docker.sock").display())
        };
        (project.env("DOCKER_HOST", &host), Self { shared, _runtime: runtime })
    }

    pub fn count(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.shared.requests.lock().unwrap()).matches(text).count()
    }

    pub fn release(&self) {
        self.shared.is_released.send_replace(true);
    }

    /// The containers that were asked for.
    pub fn names(&self) -> Vec<String> {
        let (pattern, requests) = (Regex::new(r"create\?name=([\w-]+)").unwrap(), self.shared.requests.lock().unwrap());
        pattern.captures_iter(&requests).map(|found| String::from_utf8_lossy(&found[1]).into()).collect()
    }

    /// Those of them that exist.
    pub fn containers(&self) -> Vec<String> {
        self.names().into_iter().filter(|name| docker(&["container", "inspect", name]).is_some()).collect()
    }
}

async fn forward(client: impl AsyncRead + AsyncWrite, shared: Arc<Shared>) -> std::io::Result<()> {
    let socket = std::env::var("DOCKER_HOST").unwrap_or("/var/run/docker.sock".into());
    let (mut from_engine, mut to_engine) =
        UnixStream::connect(socket.trim_start_matches("unix://")).await?.into_split();
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
            let mut piece = buffer[..length].to_vec();
            shared.requests.lock().unwrap().extend(&piece);
            if let Some((text, other)) = &shared.rules.replace {
                piece = Regex::new(&regex::escape(text)).unwrap().replace_all(&piece, other.as_bytes()).into();
            }
            if shared.rules.hold.is_some_and(|text| String::from_utf8_lossy(&piece).contains(text)) {
                let _ = shared.is_released.subscribe().wait_for(|is_released| *is_released).await;
            }
            to_engine.write_all(&piece).await?;
        }
        to_engine.shutdown().await
    };
    let replies = async {
        tokio::io::copy(&mut from_engine, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(requests, replies).map(drop)
}
