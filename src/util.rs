//! Plumbing that every layer needs.

use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::Serialize;
use url::{Host, Url};

use crate::conversation::Usage;
use crate::error::{Context, Error, ErrorKind, Result};

/// A fresh identifier that sorts by time, such as `query_20270102085537_82f2ccda`.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}_{:08x}", compact_now(), uuid::Uuid::new_v4().as_fields().0)
}

pub fn compact_now() -> String {
    jiff::Timestamp::now().strftime("%Y%m%d%H%M%S").to_string()
}

/// Reads a text file that the user named, refusing one of more than `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let text = std::fs::File::open(path).map_err(|error| Error::usage(error.to_string()));
    text.and_then(|file| decode_text(file, limit)).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads UTF-8, or what a byte order mark announces.
pub fn decode_text(source: impl Read, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes).map_err(|error| Error::usage(error.to_string()))?;
    if bytes.len() as u64 > limit {
        return Err(Error::usage(format!("it is larger than the limit of {}", bytesize::ByteSize(limit))));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::usage("it is not UTF-8 text").hint("save it again with the encoding UTF-8")),
    }
}

/// Replaces `path` in one step, so that a crash leaves the old content or the new and never a part.
pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
    let written = std::fs::File::create(&draft)
        .and_then(|mut file| file.write_all(content))
        .and_then(|()| std::fs::rename(&draft, path));
    if written.is_err() {
        let _ = std::fs::remove_file(&draft);
    }
    written.with_context(|| format!("cannot write {}", path.display())).map_err(|e| e.kind(ErrorKind::Transient))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).with_context(|| format!("cannot encode {}", path.display()))?;
    write_atomically(path, (json + "\n").as_bytes())
}

/// Makes a folder, and those above it, for this user alone.
pub fn create_private(folder: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The room on the disk of `path`. One that does not tell has room for anything.
pub fn free_bytes(path: &Path) -> u64 {
    let known = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0);
    known.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

/// Whether a terminal would act on a character rather than show it: an escape, say, or a change of direction.
pub fn is_obeyed(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Runs file or database work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a background task stopped")?
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `12.4k tokens, $0.031`.
pub fn spending(usage: &Usage) -> String {
    let tokens = match usage.tokens() {
        tokens @ ..1_000 => tokens.to_string(),
        tokens @ ..1_000_000 => format!("{:.1}k", tokens as f64 / 1e3),
        tokens => format!("{:.2}M", tokens as f64 / 1e6),
    };
    format!("{tokens} tokens{}", usage.cost_usd.map(|usd| format!(", ${usd:.3}")).unwrap_or_default())
}

/// `0.4 s`, `3 min 12 s`.
pub fn seconds(seconds: f64) -> String {
    match seconds.round() as u64 {
        ..60 => format!("{seconds:.1} s"),
        whole @ ..3_600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3_600, whole / 60 % 60),
    }
}

/// The first `most` names, and how many more there are.
pub fn name_some(names: &[impl AsRef<str>], most: usize) -> String {
    let named = names.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > most { format!("{named} and {} more", names.len() - most) } else { named }
}

/// Keeps the start and the end of `text`, about `limit` bytes in all, and says how much lay between.
pub fn head_and_tail(text: &str, limit: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit / 2);
    let tail = text.ceil_char_boundary(text.len() - limit / 2);
    format!("{}\n[… {} bytes cut …]\n{}", &text[..head], tail - head, &text[tail..]).into()
}
