//! One request over HTTP, and its reply read to the end: streamed or whole, within limits of size and silence.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use reqwest::{Client, Response, redirect};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use super::endpoint::Endpoint;
use super::failure::{Cause, Failure, header};
use super::wire::{Decoded, Progress};
use crate::config;
use crate::error::describe;
use crate::event::{EventKind, Reporter};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A stream spends some 300 bytes on a token, so this is several times the longest reply of any model.
const LARGEST_REPLY: ByteSize = ByteSize::mib(128);
const LARGEST_ERROR: ByteSize = ByteSize::mib(1);

type Body = BoxStream<'static, Result<Bytes, Failure>>;
type Payloads = BoxStream<'static, Result<String, Failure>>;

pub struct Transport {
    pub endpoint: Endpoint,
    patience: config::Duration,
    client: OnceCell<Client>,
}

impl Transport {
    pub fn new(endpoint: Endpoint, patience: config::Duration) -> Self {
        Self { endpoint, patience, client: OnceCell::new() }
    }

    pub async fn exchange(&self, request: Vec<u8>, reporter: &Reporter) -> Result<Decoded, Failure> {
        let client = self.client.get_or_try_init(|| self.build_client()).await?;
        let silence = |_| Failure::passing(format!("timed out: it sent nothing for {} (llm.timeout)", self.patience));
        let mut deadline = Instant::now() + self.patience.0;
        let mut payloads = timeout_at(deadline, self.send(client, request)).await.map_err(silence)??;
        let mut decoder = self.endpoint.wire.decoder();
        while decoder.progress() != Progress::Ended {
            let text = match timeout_at(deadline, payloads.try_next()).await.map_err(silence)?? {
                Some(text) if text.trim() == "[DONE]" && decoder.ends_with_done() => break,
                Some(text) => text,
                None if decoder.progress() == Progress::Whole => break,
                None => return Err(Failure::passing("its reply broke off before the end")),
            };
            // Skipping a piece could leave a hole in the model's code.
            let payload: Value = serde_json::from_str(&text)
                .map_err(|error| Failure::passing(format!("its reply broke off or is not JSON ({error})")))?;
            if let Some(failure) = Failure::in_payload(&payload) {
                return Err(failure);
            }
            if payload["type"] != "ping" {
                deadline = Instant::now() + self.patience.0;
            }
            if let Some(text) = decoder.read(&payload)?.filter(|text| !text.is_empty()) {
                reporter.emit(EventKind::Delta, text);
            }
        }
        // A connection is used again only if its body was read to the end.
        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), payloads.count()));
        Ok(decoder.finish())
    }

    async fn build_client(&self) -> Result<Client, Failure> {
        let origin = self.endpoint.url.origin();
        // The key's header would follow a redirect anywhere, and so would the conversation.
        let redirects = redirect::Policy::custom(move |attempt| {
            let keeps_the_body = matches!(attempt.status().as_u16(), 307 | 308);
            let is_safe = keeps_the_body && attempt.url().origin() == origin && attempt.previous().len() < 5;
            if is_safe { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = Client::builder()
            .user_agent(concat!("faraday/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirects);
        if self.endpoint.is_loopback() {
            builder = builder.no_proxy();
        }
        if self.endpoint.url.scheme() == "http" {
            // Loading the system's certificates takes tens of milliseconds.
            builder = builder.tls_certs_only([]);
        }
        let built = tokio::task::spawn_blocking(|| builder.build()).await;
        let client = built.map_err(|error| describe(&error)).and_then(|built| built.map_err(|error| describe(&error)));
        client.map_err(|message| Failure::new(Cause::Unreachable, message))
    }

    async fn send(&self, client: &Client, request: Vec<u8>) -> Result<Payloads, Failure> {
        let post = client.post(self.endpoint.url.clone()).headers(self.endpoint.headers.clone()).body(request);
        let response = post.send().await.map_err(broken)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let header = |name| header(&headers, name).unwrap_or_default();
        if status.is_redirection() {
            let target = header("location").split('?').next().unwrap_or_default();
            return Err(Failure::new(Cause::NotAnApi, format!("it redirects to {target}, which is not followed")));
        }
        if !status.is_success() {
            let text = read_whole(limited(response, LARGEST_ERROR)).await.unwrap_or_default();
            return Err(Failure::from_response(status.as_u16(), &headers, &text));
        }
        if header("content-type").starts_with("text/html") {
            return Err(Failure::new(Cause::NotAnApi, "it answers with a web page"));
        }
        payloads(limited(response, LARGEST_REPLY)).await
    }
}

fn broken(error: reqwest::Error) -> Failure {
    let cause = if error.is_connect() { Cause::Unreachable } else { Cause::Passing };
    Failure::new(cause, describe(&error.without_url()))
}

fn limited(response: Response, limit: ByteSize) -> Body {
    let mut size = 0;
    let counted = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(broken)?;
        size += chunk.len() as u64;
        let excess = || Failure::new(Cause::Oversized, format!("its reply is larger than the limit of {limit}"));
        if size <= limit.0 { Ok(chunk) } else { Err(excess()) }
    });
    counted.boxed()
}

async fn read_whole(mut body: Body) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        bytes.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The JSON texts in a body. Some servers ignore `stream`, and some mislabel their streams, so the first byte decides.
async fn payloads(mut body: Body) -> Result<Payloads, Failure> {
    let mut start = Bytes::new();
    while start.trim_ascii().is_empty() {
        start = body.try_next().await?.ok_or_else(|| Failure::passing("its reply is empty"))?;
    }
    let is_json = matches!(start.trim_ascii().first(), Some(b'{' | b'['));
    let body = stream::iter([Ok(start)]).chain(body);
    if is_json {
        return Ok(stream::once(read_whole(body.boxed())).boxed());
    }
    // The last event counts even if no blank line follows it.
    let events = SseByteStream::new(body.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))])));
    let events = events.map_err(|error| match error {
        sse_stream::Error::Body(cause) => {
            cause.downcast().map_or_else(|other| Failure::passing(other.to_string()), |ours| *ours)
        }
        other => Failure::passing(format!("its reply is not an event stream ({other})")),
    });
    Ok(events.try_filter_map(|event| std::future::ready(Ok(event.data.filter(|data| !data.trim().is_empty())))).boxed())
}
