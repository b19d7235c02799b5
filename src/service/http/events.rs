//! A query's events as JSON lines.
//!
//! Each reader follows `events.jsonl` at its own pace, and the run only sends word that there is more. So a slow
//! reader holds up nobody and loses nothing but deltas, which are never stored.

use std::io::{self, SeekFrom};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{self, Path};
use axum::http::header;
use axum::response::IntoResponse;
use kube::ResourceExt;
use serde::Deserialize;
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncSeekExt, BufReader};
use tokio::sync::mpsc;

use super::work::find;
use super::{Admitted, Reply};
use crate::event::Event;
use crate::record::RunFolder;
use crate::service::resources::{Query, Work};
use crate::service::runner::Notice;
use crate::service::state::Service;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    /// The last `seq` that the reader has.
    #[serde(default)]
    after: u64,
}

pub(super) async fn stream(
    Admitted(service): Admitted,
    Path(name): Path<String>,
    start: Result<extract::Query<Start>, QueryRejection>,
) -> Reply<impl IntoResponse> {
    let Start { after } = start?.0;
    let query = find::<Query>(&service, &name)?;
    let (lines, mut sent) = mpsc::channel(1);
    let mut tail = Tail { folder: service.folder_of(&query), file: None, next: None, last: after, lines };
    tokio::spawn(async move {
        service.metrics.streams.inc();
        if let Err(error) = follow(&service, &query, &mut tail).await {
            // The reader must not take a stream that broke for one that is complete.
            let _ = tail.lines.send(Err(error)).await;
        }
        service.metrics.streams.dec();
    });
    let headers = [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(futures::stream::poll_fn(move |context| sent.poll_recv(context)))))
}

/// Ends when the query has, and every event is sent.
async fn follow(service: &Service, query: &Arc<Query>, tail: &mut Tail) -> io::Result<()> {
    let live = service.live().get(query.id()).cloned();
    if let Some(live) = live.filter(|_| !query.is_finished()) {
        let mut notices = live.notices.subscribe();
        tail.send_up_to(u64::MAX).await?;
        loop {
            let notice = tokio::select! {
                biased;
                notice = notices.recv() => notice,
                () = live.ended.cancelled() => break,
                () = tail.lines.closed() => return Ok(()),
            };
            match notice {
                Ok(Notice::Stored(seq)) => tail.send_up_to(seq).await?,
                Ok(Notice::Delta(delta)) => tail.send_delta(&delta).await?,
                Err(_missed) => tail.send_up_to(u64::MAX).await?,
            }
        }
    }
    if tail.file.is_none() {
        let latest = service.queries.get(&query.name_any());
        let latest = latest.as_ref().filter(|latest| latest.id() == query.id()).unwrap_or(query);
        tail.folder = service.files_of(latest).await.map_err(io::Error::other)?;
    }
    tail.send_up_to(u64::MAX).await
}

struct Tail {
    folder: RunFolder,
    /// `None` until the run has stored an event.
    file: Option<BufReader<File>>,
    /// A line that was read before its turn, with its `seq`.
    next: Option<(u64, Vec<u8>)>,
    last: u64,
    lines: mpsc::Sender<io::Result<Bytes>>,
}

impl Tail {
    async fn send_up_to(&mut self, limit: u64) -> io::Result<()> {
        while self.last < limit {
            match self.read().await? {
                Some((seq, line)) if seq <= limit => self.send(seq, line).await?,
                later => {
                    self.next = later;
                    break;
                }
            }
        }
        Ok(())
    }

    async fn send_delta(&mut self, delta: &Event) -> io::Result<()> {
        // Word of a run's first events came before there was a file to find them in.
        self.send_up_to(delta.seq).await?;
        let mut line = serde_json::to_vec(delta)?;
        line.push(b'\n');
        self.send(delta.seq, line).await
    }

    async fn send(&mut self, seq: u64, line: Vec<u8>) -> io::Result<()> {
        if seq > self.last {
            self.last = seq;
            self.lines.send(Ok(line.into())).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }

    /// The next whole line.
    async fn read(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        #[derive(Deserialize)]
        struct Numbered {
            seq: u64,
        }

        let file = match &mut self.file {
            _ if self.next.is_some() => return Ok(self.next.take()),
            Some(file) => file,
            None => match File::open(self.folder.artifact("events.jsonl")).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => self.file.insert(BufReader::new(opened?)),
            },
        };
        let mut line = Vec::new();
        let length = file.read_until(b'\n', &mut line).await?;
        if line.ends_with(b"\n") {
            return Ok(Some((serde_json::from_slice::<Numbered>(&line)?.seq, line)));
        }
        // It is still being written, or a crash tore it and a resumed run will write over it.
        if length > 0 {
            file.seek(SeekFrom::Current(-(length as i64))).await?;
        }
        Ok(None)
    }
}
