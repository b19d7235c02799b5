//! The conversation of one run, appended step by step.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::{FORMAT, JOURNAL, RunFolder};
use super::lines::{LineWriter, parse_lines};
use crate::conversation::{Message, ToolSpec, Usage};
use crate::error::Result;

/// The journal's first line: what the model is told before the conversation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub system_prompt: String,
    pub tools: Vec<ToolSpec>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub timestamp: Timestamp,
    /// It comes from an earlier turn, and is here so that the run stands alone. Such entries come first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copied: bool,
    pub message: Message,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transcript {
    pub header: Header,
    pub entries: Vec<Entry>,
}

impl Transcript {
    pub(super) fn parse(lines: &[u8]) -> serde_json::Result<Self> {
        let Some(end) = lines.iter().position(|byte| *byte == b'\n') else { return Ok(Self::default()) };
        Ok(Self { header: serde_json::from_slice(&lines[..end])?, entries: parse_lines(&lines[end..])? })
    }

    /// The whole conversation, earlier turns included.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.entries.iter().map(|entry| &entry.message)
    }

    /// What this run added.
    pub fn own(&self) -> &[Entry] {
        &self.entries[self.entries.partition_point(|entry| entry.copied)..]
    }

    /// What this run spent.
    pub fn usage(&self) -> Usage {
        self.usages().sum()
    }

    /// What each of this run's replies spent.
    pub fn usages(&self) -> impl Iterator<Item = Usage> {
        self.own().iter().filter_map(|entry| match &entry.message {
            Message::Assistant(reply) => Some(Usage { requests: 1, ..reply.usage }),
            _ => None,
        })
    }
}

pub struct Journal {
    writer: LineWriter,
    transcript: Transcript,
}

impl Journal {
    /// Starts the folder's journal afresh, after the chat's `earlier` turns.
    pub fn start(folder: &RunFolder, system_prompt: String, tools: &[ToolSpec], earlier: &[Message]) -> Result<Self> {
        let mut writer = LineWriter::create(&folder.artifact(JOURNAL))?;
        let header = Header { format: FORMAT, system_prompt, tools: tools.into() };
        writer.append(&header)?;
        let mut journal = Self { writer, transcript: Transcript { header, entries: Vec::new() } };
        let timestamp = Timestamp::now();
        earlier.iter().cloned().try_for_each(|message| journal.push(Entry { timestamp, copied: true, message }))?;
        Ok(journal)
    }

    pub fn reopen(folder: &RunFolder) -> Result<Self> {
        Ok(Self { writer: LineWriter::open(&folder.artifact(JOURNAL))?, transcript: folder.transcript()? })
    }

    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    pub fn into_transcript(self) -> Transcript {
        self.transcript
    }

    pub fn append(&mut self, message: Message) -> Result<()> {
        self.push(Entry { timestamp: Timestamp::now(), copied: false, message })
    }

    fn push(&mut self, entry: Entry) -> Result<()> {
        self.writer.append(&entry)?;
        self.transcript.entries.push(entry);
        Ok(())
    }
}
