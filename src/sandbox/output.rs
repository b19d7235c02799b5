//! Turns what a call has printed into what the model reads.

use std::sync::LazyLock;

use bytes::Bytes;
use bytesize::ByteSize;
use regex::Regex;

use super::frame::{number, unpack};
use crate::util::head_and_tail;

/// About how many bytes of a call's output the model is shown.
pub const SHOWN: usize = 16_000;
const MOST_NOTES: usize = 8;
/// How many parts are kept at each end of a line that carriage returns divide.
const KEPT_PARTS: usize = 5;

/// The guest's account of a call.
pub struct Outcome {
    pub exit_code: i32,
    pub text: String,
    pub notes: Vec<String>,
}

impl Outcome {
    pub fn parse(message: Bytes) -> Option<Self> {
        let mut fields = unpack(message);
        let exit_code = number(&fields.next()?)?;
        let (total, filed): (u64, u64) = (number(&fields.next()?)?, number(&fields.next()?)?);
        let (file, head, tail) = (fields.next()?, fields.next()?, fields.next()?);
        let note = |field: Bytes| head_and_tail(&String::from_utf8_lossy(&field), 500).into_owned();
        let mut notes: Vec<String> = fields.take(MOST_NOTES).map(note).collect();

        let missing = total.saturating_sub((head.len() + tail.len()) as u64);
        let readable = readable(&[head, tail].concat());
        let text = cut(&readable, missing);
        if text != readable && filed > 0 {
            let part = if filed < total { format!("first {}", ByteSize(filed)) } else { "whole".into() };
            notes.push(format!("The output was {}. The {part} of it is in {}.", ByteSize(total), note(file)));
        }
        Some(Self { exit_code, text, notes })
    }

    pub fn failure(note: String) -> Self {
        Self { exit_code: 1, text: String::new(), notes: vec![note] }
    }

    /// The notes and then the text, whose last line may be a score.
    pub fn into_verdict(mut self) -> String {
        let text = std::mem::take(&mut self.text);
        self.into_output() + &text
    }

    /// The text, and each note on a line of its own.
    pub fn into_output(self) -> String {
        self.notes.iter().fold(self.text, |text, note| {
            let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            format!("{text}{gap}[{note}]\n")
        })
    }
}

/// Whether the notes at the end of a call's output say that it did not run to its end.
pub fn was_cut_short(output: &str) -> bool {
    const NOTES: &[&str] = &[
        "[Stopped at the timeout",
        "[Stopped on request",
        "[Ran out of memory",
        "[A process ran out of memory",
        "[Python exited",
        "[Python was killed",
        "[This call was cut off",
    ];
    let mut notes = output.trim_end().lines().rev().take(2 * MOST_NOTES);
    notes.any(|line| NOTES.iter().any(|note| line.starts_with(note)))
}

/// `missing` bytes are already gone from the middle of `text`.
fn cut(text: &str, missing: u64) -> String {
    if missing == 0 || text.len() <= SHOWN {
        return head_and_tail(text, SHOWN).into_owned();
    }
    let (head, tail) = (text.floor_char_boundary(SHOWN / 2), text.ceil_char_boundary(text.len() - SHOWN / 2));
    format!("{}\n[… {} bytes cut …]\n{}", &text[..head], missing.saturating_add((tail - head) as u64), &text[tail..])
}

/// Output with no colour codes, and each progress bar in its last state.
fn readable(bytes: &[u8]) -> String {
    static ESCAPES: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").ok());
    let mut text = String::from_utf8_lossy(bytes).replace('\0', "␀");
    if text.contains('\x1b')
        && let Some(escapes) = &*ESCAPES
    {
        text = escapes.replace_all(&text, "").into_owned();
    }
    text.split('\n').map(without_returns).collect::<Vec<_>>().join("\n")
}

/// A progress bar starts with a carriage return. Any other may be data: the line end of a file from Excel for Mac, or
/// what a column of a Windows file has brought along. A terminal would hide the text before it.
fn without_returns(line: &str) -> String {
    let parts: Vec<_> = line.split('\r').filter(|part| !part.is_empty()).collect();
    match parts.len().saturating_sub(2 * KEPT_PARTS) {
        _ if line.starts_with('\r') => parts.last().copied().unwrap_or_default().into(),
        0 => parts.join("␍"),
        cut => format!("{}␍[… {cut} more …]␍{}", parts[..KEPT_PARTS].join("␍"), parts[KEPT_PARTS + cut..].join("␍")),
    }
}
