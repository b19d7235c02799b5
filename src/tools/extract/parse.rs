//! The child process's side: a PDF or an HTML page on stdin, and its text or an error, as JSON, on stdout.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use pdf_extract::{Document, PlainTextOutput, output_doc_page};
use regex::{Captures, Regex};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{PAGE_BREAK, TIME_LIMIT, is_pdf};
use crate::error::{Context, Error, Result};

const MOST_MEMORY: u64 = 2 * bytesize::GIB;
/// Wide enough that a paragraph or a table's row stays on one line.
const PAGE_WIDTH: usize = 2000;

static SUPERSCRIPT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)</?sup(\s[^<>]*)?>").expect("a valid pattern"));

pub fn extract_stdio() -> Result<()> {
    // The limit on time also ends a child whose parent was killed. Not every system allows each limit.
    for (resource, limit) in [(Resource::Cpu, TIME_LIMIT.as_secs()), (Resource::Data, MOST_MEMORY), (Resource::Core, 0)]
    {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let mut document = Vec::new();
    std::io::stdin().read_to_end(&mut document).context("cannot read the document")?;
    let text = if is_pdf(&document) { pdf_text(document.trim_ascii_start()) } else { html_text(&document) };
    serde_json::to_writer(std::io::stdout().lock(), &text).context("cannot write the text")
}

fn pdf_text(bytes: &[u8]) -> Result<String> {
    let mut document = Document::load_mem(bytes).context("the PDF is damaged")?;
    if document.is_encrypted() {
        document.decrypt("").context("the PDF needs a password")?;
    }
    // Page by page, so that one bad font does not cost the whole paper.
    let read_page = |number| {
        let mut text = String::new();
        output_doc_page(&document, &mut PlainTextOutput::new(&mut text), number).ok()?;
        Some(tidy(&text.replace(PAGE_BREAK, "\n")))
    };
    let numbers = document.get_pages().into_keys();
    let pages: Vec<_> =
        numbers.map(|number| catch_unwind(AssertUnwindSafe(|| read_page(number))).ok().flatten()).collect();
    if pages.iter().flatten().all(String::is_empty) {
        return Err(Error::failed("the PDF has no text that can be read; it may be a scan"));
    }
    let pages: Vec<_> = pages.iter().map(|page| page.as_deref().unwrap_or("[This page cannot be read.]")).collect();
    Ok(pages.join(PAGE_BREAK))
}

fn html_text(bytes: &[u8]) -> Result<String> {
    // The renderer's own marks for an exponent do not count towards a column's width, and would split the number.
    let html = String::from_utf8_lossy(bytes);
    let html = SUPERSCRIPT.replace_all(&html, |tag: &Captures| if tag[0].starts_with("</") { "}" } else { "^{" });
    let renderer = html2text::config::plain().allow_width_overflow().no_link_wrapping();
    let text = tidy(&renderer.string_from_read(html.as_bytes(), PAGE_WIDTH).context("the page cannot be laid out")?);
    if text.is_empty() { Err(Error::failed("the page has no text; it may need JavaScript")) } else { Ok(text) }
}

/// Drops what costs tokens and says nothing: tables' rules and padding, and runs of empty lines.
fn tidy(text: &str) -> String {
    let is_rule = |line: &str| line.contains('─') && line.trim().chars().all(|mark| "─┬┴┼│ ".contains(mark));
    let unpad = |line: &str| match line.contains('│') {
        true => line.split('│').map(str::trim).collect::<Vec<_>>().join(" | "),
        false => line.trim_end().to_owned(),
    };
    let mut lines: Vec<_> = text.lines().filter(|line| !is_rule(line)).map(unpad).collect();
    lines.dedup_by(|line, before| line.is_empty() && before.is_empty());
    let text = lines.join("\n");
    // Typeset ligatures would keep "efficacy" from being found.
    let ligatures = [('ﬀ', "ff"), ('ﬁ', "fi"), ('ﬂ', "fl"), ('ﬃ', "ffi"), ('ﬄ', "ffl")];
    ligatures.iter().fold(text.trim_matches('\n').to_owned(), |text, (joined, apart)| text.replace(*joined, apart))
}
