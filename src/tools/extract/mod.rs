//! From a document to text of a size that suits a model.
//!
//! A malformed PDF or HTML page can make its parser panic, spin or overflow the stack, so the parsing is done by a
//! child process of this binary, which can be killed.

mod parse;

use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

pub use parse::extract_stdio;

use crate::error::{Context, Error, Result};

pub(super) const LARGEST_DOCUMENT: u64 = 64 * bytesize::MIB;
/// How many bytes of text one call returns.
pub(super) const WINDOW: usize = 24_000;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const PAGE_BREAK: &str = "\x0c";

static PARSERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from)));

pub(super) fn is_pdf(document: &[u8]) -> bool {
    document.trim_ascii_start().starts_with(b"%PDF-")
}

pub(super) async fn pdf_pages(document: Vec<u8>) -> Result<Vec<String>> {
    Ok(parse_in_child(document).await?.split(PAGE_BREAK).map(str::to_owned).collect())
}

pub(super) async fn html_text(document: String) -> Result<String> {
    parse_in_child(document.into_bytes()).await
}

async fn parse_in_child(document: Vec<u8>) -> Result<String> {
    let _turn = PARSERS.acquire().await;
    let mut command = Command::new(std::env::current_exe().context("cannot find Faraday's own binary")?);
    command.arg("extract-text").env_clear().current_dir("/").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start the document reader")?;
    let stdin = child.stdin.take();
    // A child that has stopped reading is noticed by its output.
    let feed = async move { stdin?.write_all(&document).await.ok() };
    let finished = tokio::time::timeout(TIME_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    let output = finished.map_err(|_| Error::failed(format!("reading it took more than {TIME_LIMIT:?}")))?;
    let verdict = serde_json::from_slice(&output.context("the document reader failed")?.stdout);
    verdict.unwrap_or_else(|_| Err(Error::failed("it is damaged, or too complex to read")))
}

/// The body of a reply, refused as soon as it passes the limit.
pub(super) async fn download(mut response: reqwest::Response) -> Result<Vec<u8>> {
    let announced = response.content_length().unwrap_or(0);
    let mut body = Vec::new();
    while announced.max(body.len() as u64) <= LARGEST_DOCUMENT {
        match response.chunk().await.context("the reply broke off")? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => return Ok(body),
        }
    }
    Err(Error::failed(format!("it is larger than {}", ByteSize(LARGEST_DOCUMENT))).hint("download it with code"))
}

/// `size` bytes from `offset`, and how to get the rest.
pub(super) fn window(text: &str, offset: usize, size: usize) -> String {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + size);
    match text.len() {
        length if start == length => format!("[There is no text at offset {offset}: it ends at {length}.]"),
        length if end < length => {
            format!("{}\n[Cut at {end} of {length}: go on with offset={end}.]", &text[start..end])
        }
        _ => text[start..].trim_end().to_owned(),
    }
}

/// On one line, and of at most `size` bytes.
pub(super) fn clip(text: &str, size: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() <= size { line } else { format!("{}…", &line[..line.floor_char_boundary(size)]) }
}
