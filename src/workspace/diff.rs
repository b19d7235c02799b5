//! A change as a unified diff.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use bytesize::ByteSize;
use similar::TextDiff;

use super::changes::{Change, Changes};
use super::entry::{Item, Kind, shown};
use crate::config::InitMode;
use crate::error::{Context, Result};
use crate::util::is_obeyed;

/// Larger files are only named.
const LARGEST_TEXT: u64 = 8 * bytesize::MIB;
/// After this, a longer but still correct diff will do.
const PATIENCE: Duration = Duration::from_secs(2);

impl Changes {
    /// A line that names the change and, for text, the hunks that `patch -p1` takes. Control characters are made visible.
    pub fn diff(&self, change: &Change) -> Result<String> {
        if self.mode == InitMode::Bind || change.is_only_a_folder() {
            return Ok(format!("{change}\n"));
        }
        let (before, after) = (change.before.as_ref(), change.after.as_ref());
        let texts = text(before, |item| self.open_before(item))?.zip(text(after, |item| self.open_after(item))?);
        let Some((old, new)) = texts.filter(|(old, new)| old != new) else {
            let states: Vec<_> = before.into_iter().chain(after).map(describe).collect();
            return Ok(format!("{change} ({})\n", states.join(", now ")));
        };
        let name = |side: Option<&Item>, prefix| {
            let name = side.map_or("/dev/null".into(), |item| format!("{prefix}/{}", shown(&item.path)));
            // `patch` reads a name up to a tab, or else up to the first space.
            if name.contains(' ') { name + "\t" } else { name }
        };
        let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
        let hunks = lines.unified_diff().header(&name(before, "a"), &name(after, "b")).to_string();
        let is_executable = |side: Option<&Item>| side.is_some_and(|item| item.is_executable());
        let remark = match (is_executable(before), is_executable(after)) {
            (false, true) => " (executable)",
            (true, false) if after.is_some() => " (no longer executable)",
            _ => "",
        };
        Ok(format!("{change}{remark}\n{hunks}"))
    }
}

/// `None` for what cannot be shown as lines. Absence is the empty text.
fn text(side: Option<&Item>, open: impl FnOnce(&Item) -> Result<File>) -> Result<Option<String>> {
    let Some(item) = side else { return Ok(Some(String::new())) };
    if !item.is_file() || item.size() > LARGEST_TEXT {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    open(item)?
        .take(LARGEST_TEXT)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", shown(&item.path)))?;
    // With one mark for all that is not UTF-8, a change from µ to ° in Latin-1 would not show.
    let pieces = bytes.utf8_chunks().map(|piece| visible(piece.valid()) + &piece.invalid().escape_ascii().to_string());
    Ok((!bytes.contains(&0)).then(|| pieces.collect()))
}

/// No part of a change can hide from its reviewer behind an escape code, a lone carriage return or a change of direction.
fn visible(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        if is_obeyed(c) && !text[at..].starts_with("\r\n") {
            result.extend(c.escape_default());
        } else {
            result.push(c);
        }
    }
    result
}

fn describe(item: &Item) -> String {
    match &item.kind {
        Kind::File { size } => format!("{}{}", ByteSize(*size), if item.is_executable() { " executable" } else { "" }),
        Kind::Folder => "a folder".into(),
        Kind::Link { target } => format!("a link to {}", shown(target)),
    }
}
