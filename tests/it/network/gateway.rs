//! The proxy, spoken to as a sandbox would. Names resolve through the test's own resolver, always to loopback.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use faraday::config::{Env, Execution, NetworkMode};
use faraday::event::Reporter;
use faraday::network::{Asker, Contact, Gateway, Network, Resolver};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::site::{Site, reply};
use crate::support::assert_contains;

#[derive(Default)]
pub struct Setup {
    pub mode: NetworkMode,
    pub listed: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    pub ask: Option<Asker>,
}

pub struct Bench {
    pub gateway: Arc<Gateway>,
    pub warnings: Arc<Mutex<Vec<String>>>,
    lookups: Arc<Mutex<Vec<String>>>,
    _home: tempfile::TempDir,
}

impl Setup {
    pub fn start(self) -> Bench {
        let (lookups, warnings) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (looked_up, warned, home) = (lookups.clone(), warnings.clone(), tempfile::tempdir().unwrap());
        let resolver: Resolver = Arc::new(move |name| {
            looked_up.lock().unwrap().push(name);
            Box::pin(async { Ok(vec![Ipv4Addr::LOCALHOST.into()]) })
        });
        let variables = [("HOME", home.path().display().to_string())].into_iter().chain(self.variables);
        let env = Env::new(home.path().into(), variables.map(|(name, value)| (name.into(), value)));
        let execution = Execution { network: self.mode, allow_hosts: self.listed, ..Execution::default() };
        let network = Network::with_resolver(&execution, &env, self.ask, resolver).unwrap();
        let gateway = network.gateway(Reporter::new(move |_, text| warned.lock().unwrap().push(text)));
        Bench { gateway, warnings, lookups, _home: home }
    }
}

fn listing(entries: &[&str]) -> Bench {
    Setup { listed: entries.iter().map(|entry| entry.to_string()).collect(), ..Setup::default() }.start()
}

impl Bench {
    pub fn connect(&self) -> Client {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let gateway = self.gateway.clone();
        tokio::spawn(async move { gateway.serve(theirs).await });
        Client(BufReader::new(ours))
    }

    pub async fn get(&self, host: &str, port: u16) -> String {
        self.connect().send(&format!("GET http://{host}:{port}/ HTTP/1.1\r\n\r\n")).await
    }

    fn lookups(&self) -> Vec<String> {
        self.lookups.lock().unwrap().clone()
    }
}

pub struct Client(BufReader<DuplexStream>);

impl Client {
    /// The next reply, head and body.
    async fn send(&mut self, request: &str) -> String {
        self.0.write_all(request.as_bytes()).await.unwrap();
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            assert!(self.0.read_line(&mut text).await.unwrap() > 0, "the connection closed after {text:?}");
        }
        let length = text.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        (&mut self.0).take(length.unwrap_or(0)).read_to_string(&mut text).await.unwrap();
        text
    }
}

#[tokio::test]
async fn a_request_reaches_the_judged_address_under_the_judged_name() {
    let (site, bench) = (Site::saying("stored"), listing(&["lims.test"]));
    let request = format!(
        "POST http://lims.test:{}/a?b=%20 HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: x\r\nContent-Length: 2\r\n\r\nhi",
        site.port
    );
    assert!(bench.connect().send(&request).await.ends_with("stored"));
    let got = &site.requests()[0];
    assert_eq!((got.target(), got.body.as_str(), got.header("proxy-connection")), ("/a?b=%20", "hi", None));
    assert_eq!(got.header("host").unwrap(), format!("lims.test:{}", site.port));
    assert_eq!(bench.lookups(), ["lims.test"], "a second lookup could give another address");
    let contact = Contact { host: "lims.test".into(), port: site.port, allowed: true, connections: 1 };
    assert_eq!(bench.gateway.take_contacts(), [contact]);
}

#[tokio::test]
async fn a_tunnel_carries_bytes_sent_early_and_outlasts_a_half_close() {
    let echo = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = echo.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut stream, mut all) = (echo.accept().await.unwrap().0, Vec::new());
        stream.read_to_end(&mut all).await.unwrap();
        stream.write_all(&all).await.unwrap();
    });
    let mut client = listing(&[&address]).connect();
    assert_contains(&client.send(&format!("CONNECT {address} HTTP/1.0\r\n\r\nearly")).await, " 200 ");
    let (bulk, mut echoed) = ("0123456789".repeat(300_000), String::new());
    client.0.write_all(bulk.as_bytes()).await.unwrap();
    client.0.shutdown().await.unwrap();
    client.0.read_to_string(&mut echoed).await.unwrap();
    assert!(echoed == format!("early{bulk}"));
}

#[tokio::test]
async fn a_kept_alive_connection_is_judged_for_each_request() {
    let (listed, other) = (Site::saying("yes"), Site::saying("no"));
    let mut client = listing(&[&listed.address()]).connect();
    for _ in 0..2 {
        assert!(client.send(&format!("GET {} HTTP/1.1\r\n\r\n", listed.url(""))).await.ends_with("yes"));
    }
    assert_contains(&client.send(&format!("GET {} HTTP/1.1\r\n\r\n", other.url("/"))).await, " 403 ");
    assert_eq!((listed.requests().len(), other.requests().len()), (2, 0));
}

#[tokio::test]
async fn an_unlisted_host_is_refused_unresolved_and_everyone_is_told_once() {
    let (site, bench) = (Site::saying("no"), listing(&[]));
    let refusal = format!(
        "The connection to rows.other.test:{} was refused: it is not an allowed host. \
         To allow it, add it to execution.allow_hosts in faraday.yaml.",
        site.port
    );
    assert_contains(&bench.get("rows.other.test", site.port).await, &refusal);
    assert_contains(
        &bench.connect().send(&format!("CONNECT rows.other.test:{} HTTP/1.1\r\n\r\n", site.port)).await,
        " 403 ",
    );
    assert!(bench.lookups().is_empty() && site.requests().is_empty());
    assert_eq!(*bench.warnings.lock().unwrap(), [refusal.as_str()]);
    assert_eq!(bench.gateway.take_refusals(), [refusal]);
    assert!(bench.gateway.take_refusals().is_empty());
    let contact = Contact { host: "rows.other.test".into(), port: site.port, allowed: false, connections: 2 };
    assert_eq!(bench.gateway.take_contacts(), [contact]);
}

#[tokio::test]
async fn a_refused_install_names_packages() {
    let (site, bench) = (Site::saying("no"), listing(&[]));
    assert_contains(&bench.get("pypi.mirror.test", site.port).await, "execution.packages");
    let request = format!("GET http://mirror.test:{}/ HTTP/1.1\r\nUser-Agent: pip/25.0\r\n\r\n", site.port);
    assert_contains(&bench.connect().send(&request).await, "execution.packages");
}

#[tokio::test]
async fn a_name_that_resolves_to_loopback_is_refused_unless_that_is_listed() {
    let site = Site::saying("inside");
    let public = Setup { mode: NetworkMode::Public, ..Setup::default() }.start();
    for (bench, host) in [(&public, "a.lab.test"), (&public, "127.0.0.1"), (&listing(&["*.lab.test"]), "a.lab.test")] {
        assert_contains(&bench.get(host, site.port).await, "127.0.0.1 is a loopback address");
    }
    assert!(site.requests().is_empty());
    assert!(listing(&["*.lab.test", &site.address()]).get("a.lab.test", site.port).await.ends_with("inside"));
    assert!(listing(&[&site.address()]).get("localhost", site.port).await.ends_with("inside"));
}

#[tokio::test]
async fn with_the_network_off_a_listed_host_is_refused_too() {
    let site = Site::saying("no");
    let bench = Setup { mode: NetworkMode::None, listed: vec![site.address()], ..Setup::default() }.start();
    assert_contains(&bench.get("127.0.0.1", site.port).await, "execution.network is none");
    assert!(site.requests().is_empty());
}

#[tokio::test]
async fn the_users_proxy_carries_what_is_allowed_and_nothing_else() {
    let proxy = Site::new(|request| match request.target() {
        "blocked.test:443" => reply(403, &[], ""),
        "data.test:443" => b"HTTP/1.1 200 OK\r\n\r\n".into(),
        _ => reply(200, &[], "proxied"),
    });
    let (near, address) = (Site::saying("direct"), format!("http://ada:p%40ss@{}", proxy.address()));
    let variables = vec![("HTTPS_PROXY", address.clone()), ("http_proxy", address), ("NO_PROXY", "near.test".into())];
    let listed = ["data.test", "near.test", "blocked.test"].map(String::from).into();
    let bench = Setup { listed, variables, ..Setup::default() }.start();

    let mut tunnel = bench.connect();
    assert_contains(&tunnel.send("CONNECT data.test:443 HTTP/1.1\r\n\r\n").await, " 200 ");
    assert!(tunnel.send("GET /inner HTTP/1.1\r\n\r\n").await.ends_with("proxied"));
    assert!(bench.get("data.test", 80).await.ends_with("proxied"));
    let page = "http://data.test/page".parse().unwrap();
    bench.gateway.client_for(&page).await.unwrap().get(page).send().await.unwrap();
    assert!(bench.get("near.test", near.port).await.ends_with("direct"));
    assert_contains(&bench.get("other.test", 80).await, " 403 ");
    assert_contains(&bench.connect().send("CONNECT blocked.test:443 HTTP/1.1\r\n\r\n").await, "proxy answered 403");

    let requests = proxy.requests();
    let seen: Vec<_> =
        requests.iter().map(|request| (request.target(), request.header("proxy-authorization"))).collect();
    let login = Some("Basic YWRhOnBAc3M=");
    let expected = [
        ("data.test:443", login),
        ("/inner", None),
        ("http://data.test/", login),
        ("http://data.test/page", login),
        ("blocked.test:443", login),
    ];
    assert_eq!(seen, expected);
    assert_eq!(near.requests()[0].header("proxy-authorization"), None);
}

#[tokio::test]
async fn what_is_no_proxy_request_gets_an_error_and_goes_nowhere() {
    let site = Site::saying("no");
    let (bench, address) = (listing(&[&site.address()]), site.address());
    for request in [
        format!("GET / HTTP/1.1\r\nHost: {address}\r\n\r\n"),
        format!("GET ftp://{address}/ HTTP/1.1\r\n\r\n"),
        "CONNECT no-port.test HTTP/1.1\r\n\r\n".into(),
        "\x16\x03\x01 nonsense\r\n\r\n".into(),
    ] {
        assert_contains(&bench.connect().send(&request).await, " 400 ");
    }
    assert!(site.requests().is_empty());
}

#[tokio::test]
async fn a_server_that_hangs_up_is_a_bad_gateway_and_not_a_refusal() {
    let site = Site::new(|_| Vec::new());
    let bench = listing(&[&site.address()]);
    assert_contains(&bench.get("127.0.0.1", site.port).await, " 502 ");
    assert_contains(&bench.gateway.take_refusals()[0], &format!("no reply from {}", site.address()));
    assert!(bench.warnings.lock().unwrap().is_empty());
}
