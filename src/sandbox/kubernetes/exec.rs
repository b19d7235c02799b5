//! A command in a pod, as two byte streams.
//!
//! kube's `exec` sends 4 KiB at a time and cannot read while it writes, so this speaks on its WebSocket directly.

use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, future};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::core::{Request, Status};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use super::api::{Api, Failure, ask};
use super::manifest::CONTAINER;
use crate::sandbox::Streams;
use crate::sandbox::process::LastWords;

/// The first byte of a message names its stream.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const OUTCOME: u8 = 3;

/// The output ends with the command, with the connection, or when `until` does.
pub async fn open(
    api: &Api,
    pod: &str,
    command: Vec<String>,
    last_words: LastWords,
    until: impl Future + Send + 'static,
) -> Result<Streams, Failure> {
    let streams = AttachParams::default().container(CONTAINER).stdin(true);
    let request = Request::new(api.of::<Pod>().resource_url()).exec(pod, command, &streams);
    let connection = ask(api.client.connect(request.map_err(kube::Error::BuildRequest)?)).await?;
    let (outgoing, incoming) = connection.into_stream().split();

    let stdout = incoming.map_err(io::Error::other).try_filter_map(move |message| {
        let message = if message.is_binary() { message.into_data() } else { Bytes::new() };
        match message.split_first() {
            Some((&STDOUT, _)) => return future::ok(Some(message.slice(1..))),
            Some((&STDERR, words)) => last_words.add(words),
            Some((&OUTCOME, outcome)) => {
                last_words.add(serde_json::from_slice::<Status>(outcome).unwrap_or_default().message.as_bytes());
            }
            _ => {}
        }
        future::ok(None)
    });
    let stdin = outgoing
        .sink_map_err(io::Error::other)
        .with(|bytes: Bytes| future::ok::<_, io::Error>([&[STDIN], &*bytes].concat().into()));
    Ok(Streams {
        from_guest: Box::pin(StreamReader::new(stdout.take_until(async { drop(until.await) }))),
        to_guest: Box::pin(SinkWriter::new(CopyToBytes::new(stdin))),
    })
}
