//! `search_workspace`: ranked passages from the starting workspace and from the chat's earlier turns.

mod files;
mod index;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use super::builtin::{Builtin, sections};
use super::{CallContext, ToolOutput};
use crate::conversation::Message;
use crate::error::Result;
use crate::util::{blocking, count, name_some};
use crate::workspace::Snapshot;
use files::Indexed;
use index::{Document, Index, Query};

const FILE_PASSAGES: usize = 8;
const CHAT_PASSAGES: usize = 3;

type Slot = Arc<OnceCell<Indexed>>;

#[derive(Default)]
pub struct SearchWorkspace {
    /// The runs of a batch share a snapshot, and so its index.
    indexes: Mutex<Vec<(Weak<Snapshot>, Slot)>>,
}

#[derive(Deserialize)]
pub struct Input {
    query: String,
}

#[async_trait]
impl Builtin for SearchWorkspace {
    const NAME: &str = "search_workspace";
    const DESCRIPTION: &str = "Keyword search of the user's text files and PDFs, as they were at the start, and of this chat's earlier turns.";
    const REQUIRED: &str = "query";
    type Input = Input;

    async fn run(&self, input: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let Some(query) = Query::new(&input.query) else {
            return Ok("No passage matches: the query has no letters or digits.".to_owned().into());
        };
        let (in_files, in_chat) =
            tokio::join!(self.search_files(call.snapshot, &query), search_chat(call.earlier, &query));
        let in_chat = in_chat.transpose().map(|found| ("Earlier in this chat", found));
        Ok(sections([("Files", in_files)].into_iter().chain(in_chat)))
    }
}

impl SearchWorkspace {
    async fn search_files(&self, snapshot: &Arc<Snapshot>, query: &Query) -> Result<String> {
        let slot = self.slot(snapshot).await;
        let Indexed { index, files, left_out } = slot.get_or_try_init(|| files::index(snapshot)).await?;
        let (index, query) = (index.clone().lock_owned().await, query.clone());
        let found = blocking(move || index.search(&query, FILE_PASSAGES)).await?;
        let mut text = found.unwrap_or_else(|| format!("No passage matches in {}.", count(*files, "file")));
        if !left_out.is_empty() {
            text += &format!("\n\nNot searched: {}", name_some(left_out, 5));
        }
        Ok(text)
    }

    async fn slot(&self, snapshot: &Arc<Snapshot>) -> Slot {
        let (mut indexes, key) = (self.indexes.lock().await, Arc::downgrade(snapshot));
        indexes.retain(|(snapshot, _)| snapshot.strong_count() > 0);
        if let Some((_, slot)) = indexes.iter().find(|(known, _)| known.ptr_eq(&key)) {
            return slot.clone();
        }
        indexes.push_mut((key, Slot::default())).1.clone()
    }
}

/// A chat is small and belongs to one run, so it gets an index of its own for each search.
async fn search_chat(earlier: &[Message], query: &Query) -> Result<Option<String>> {
    let mut turn = 0;
    let documents = earlier.iter().filter_map(|message| {
        let (speaker, text) = match message {
            Message::User { text } => {
                turn += 1;
                ("user", text)
            }
            Message::Assistant(reply) => ("you", &reply.text),
            Message::Tool(result) => ("tool result", &result.text),
            Message::Note { .. } => return None,
        };
        Some(Document { place: format!("turn {turn} ({speaker})"), title: String::new(), text: text.clone() })
    });
    let (documents, query) = (documents.collect::<Vec<_>>(), query.clone());
    if documents.is_empty() {
        return Ok(None);
    }
    blocking(move || Index::of(documents)?.search(&query, CHAT_PASSAGES)).await
}
