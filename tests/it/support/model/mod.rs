//! A model provider on loopback. It speaks all three wire formats, and refuses what a real one would.

mod received;
mod turn;

use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use axum::serve::ListenerExt;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use super::{Project, wait_until};
pub use received::{Format, Received};
pub use turn::Turn;

pub const KEY: &str = "sk-fake-0123456789abcdef";

pub struct FakeModel {
    port: u16,
    state: Arc<Server>,
    _stop: oneshot::Sender<()>,
}

struct Server {
    answer: Box<dyn Fn(&Received) -> Turn + Send + Sync>,
    received: Mutex<Vec<Received>>,
    faults: Mutex<Vec<String>>,
    released: watch::Sender<bool>,
}

impl FakeModel {
    /// Answers the first request with the first turn, and so on. A retry takes a turn too.
    pub fn playing(turns: impl IntoIterator<Item = Turn>) -> Self {
        let turns: Vec<_> = turns.into_iter().collect();
        Self::answering(move |request| turns.get(request.number).cloned().unwrap_or(Turn::error(400, "out of turns")))
    }

    /// `answer` may block.
    pub fn answering(answer: impl Fn(&Received) -> Turn + Send + Sync + 'static) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let released = watch::Sender::new(false);
        let state = Arc::new(Server {
            answer: Box::new(answer),
            received: Mutex::default(),
            faults: Mutex::default(),
            released,
        });
        let app = axum::Router::new().fallback(respond).layer(DefaultBodyLimit::disable()).with_state(state.clone());
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
                tokio::spawn(axum::serve(listener, app).into_future());
                let _ = stopped.await;
            });
        });
        Self { port, state, _stop: stop }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The base URL, for any provider.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    /// The `llm` section that leads here. Its key is in `FAKE_MODEL_KEY`.
    pub fn llm(&self, provider: &str) -> Value {
        json!({"provider": provider, "model": "fake", "base_url": self.url(), "api_key_env": "FAKE_MODEL_KEY"})
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.received.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last_request(&self) -> Received {
        self.state.received.lock().unwrap().last().expect("the model was never asked").clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        wait_until(&format!("the model has had {count} requests"), || {
            self.state.received.lock().unwrap().len() >= count
        });
    }

    /// Lets every held turn go on, now and from now on.
    pub fn release(&self) {
        self.state.released.send_replace(true);
    }
}

impl Drop for FakeModel {
    fn drop(&mut self) {
        let faults = self.state.faults.lock().unwrap();
        assert!(faults.is_empty() || std::thread::panicking(), "a real provider would have refused: {faults:?}");
    }
}

impl Project {
    /// The model is `model`, spoken to as OpenAI.
    pub fn model(self, model: &FakeModel) -> Self {
        self.config(json!({"llm": model.llm("openai")})).env("FAKE_MODEL_KEY", KEY)
    }
}

async fn respond(State(server): State<Arc<Server>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let request = {
        let mut received = server.received.lock().unwrap();
        let request = Received::new(received.len(), uri, headers, &body);
        received.push(request.clone());
        request
    };
    let mut released = server.released.subscribe();
    let (format, number) = (request.format, request.number);
    let turn = match request.check() {
        Ok(()) => tokio::task::spawn_blocking(move || (server.answer)(&request)).await.unwrap(),
        Err(fault) => {
            server.faults.lock().unwrap().push(fault.clone());
            Turn::error(400, &fault)
        }
    };
    let mut chunks = turn.chunks(format, number);
    let mut last = chunks.pop().map(Ok);
    if turn.is_cut {
        last = Some(Err(std::io::Error::other("cut")));
    }
    let ending = async move {
        // Lets the earlier chunks out first.
        tokio::task::yield_now().await;
        let _ = released.wait_for(|released| *released || !turn.is_held).await;
        futures::stream::iter(last)
    };
    let stream = futures::stream::iter(chunks).map(Ok).chain(futures::stream::once(ending).flatten());
    let response =
        turn.headers.iter().fold(Response::builder(), |response, (name, value)| response.header(name, value));
    response.status(turn.status).body(Body::from_stream(stream)).unwrap()
}
