//! Requests to the network proxy. No host is listed and no name resolves, so none may be served.

use std::sync::Arc;
use std::time::Duration;

use faraday::config::{Env, Execution};
use faraday::event::Reporter;
use faraday::network::{Network, Resolver};
use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Damage, survive};

const REQUESTS: &[&str] = &[
    "GET http://unlisted.invalid/a?b=c HTTP/1.1\r\nHost: unlisted.invalid\r\nUser-Agent: pip/24\r\n\r\n",
    "CONNECT unlisted.invalid:443 HTTP/1.1\r\n\r\nhello",
    "POST http://user:word@unlisted.invalid:8080/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
    "PUT http://unlisted.invalid/ HTTP/1.0\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nab",
];

/// The reply, and what the model is told. A request may be unfinished, so the client hangs up after `patience`.
async fn exchange(request: &[u8], patience: Duration) -> (String, Vec<String>) {
    let home = tempfile::tempdir().unwrap();
    let env = Env::new(home.path().into(), [("HOME".to_owned(), home.path().display().to_string())]);
    let resolver: Resolver = Arc::new(|name| panic!("{name} was looked up"));
    let gateway =
        Network::with_resolver(&Execution::default(), &env, None, resolver).unwrap().gateway(Reporter::silent());
    let (mut ours, theirs) = tokio::io::duplex(1 << 16);
    ours.write_all(request).await.unwrap();
    let mut reply = Vec::new();
    tokio::join!(gateway.serve(theirs), async {
        let _ = tokio::time::timeout(patience, ours.read_to_end(&mut reply)).await;
        drop(ours);
    });
    (String::from_utf8_lossy(&reply).into(), gateway.take_refusals())
}

#[test]
fn undamaged_requests_reach_the_policy() {
    for request in REQUESTS {
        let (reply, refusals) = survive(exchange(request.as_bytes(), Duration::from_secs(60)));
        assert!(reply.contains(" 403 ") && refusals.len() == 1, "{request:?}: {reply:?}");
    }
}

proptest! {
    #![proptest_config(crate::support::seeded())]

    #[test]
    fn a_damaged_request_is_refused_in_plain_words(
        request in prop::sample::select(REQUESTS),
        damages in prop::collection::vec(Damage::any(), 1..4),
    ) {
        let mut request = request.as_bytes().to_vec();
        damages.iter().for_each(|damage| damage.apply(&mut request));
        let (reply, refusals) = survive(exchange(&request, Duration::from_millis(20)));
        prop_assert!(reply.split(' ').nth(1).is_none_or(|status| status.starts_with(['4', '5'])), "{}", reply);
        prop_assert!(!refusals.concat().contains(char::is_control), "{:?}", refusals);
    }
}
