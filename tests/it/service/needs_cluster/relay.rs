//! A fixed address for a server that moves, whose connections a test can cut.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub struct Relay {
    pub address: SocketAddr,
    target: watch::Sender<String>,
    _runtime: Runtime,
}

impl Relay {
    pub fn on(ip: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind((ip, 0))).unwrap();
        let (address, target) = (listener.local_addr().unwrap(), watch::Sender::new(String::new()));
        let targets = target.clone();
        runtime.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut target = targets.subscribe();
                let address = target.borrow().clone();
                let carry = async move {
                    tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(address).await?).await
                };
                tokio::spawn(async move {
                    tokio::select! {
                        _ = carry => {}
                        _ = target.changed() => {}
                    }
                });
            }
        });
        Self { address, target, _runtime: runtime }
    }

    /// Cuts the connections that there are.
    pub fn lead_to(&self, target: &str) {
        self.target.send_replace(target.into());
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
