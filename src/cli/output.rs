//! Writing to the terminal. Data goes to stdout, and everything else to stderr.

use std::borrow::Cow;
use std::io::{ErrorKind::BrokenPipe, IsTerminal, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};

use super::markdown;
use crate::error::Error;
use crate::event::{EventKind, Reporter};
use crate::util::is_obeyed;
pub use crate::util::{seconds, spending};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Prose is hard to read in longer lines.
const WIDEST_TEXT: usize = 110;

static STDOUT_FAILURE: OnceLock<Error> = OnceLock::new();

/// Text from a model, a sandbox or a file, with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_obeyed) {
        return text.into();
    }
    anstream::adapter::strip_str(text).to_string().replace(is_obeyed, "").into()
}

/// Untrusted text in a style.
pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// A line on stdout. Styles are dropped where it is no terminal.
pub fn print(line: &str) {
    check_written(writeln!(anstream::stdout().lock(), "{line}"));
}

/// Text on stdout, byte for byte.
pub fn print_exactly(text: &str) {
    check_written(std::io::stdout().write_all(text.as_bytes()));
}

fn check_written(written: std::io::Result<()>) {
    // A reader that has left is no error.
    if let Some(error) = written.err().filter(|error| error.kind() != BrokenPipe) {
        let _ = STDOUT_FAILURE.set(Error::failed(format!("cannot write to stdout: {error}")));
    }
}

/// Fails if any data was lost on its way out, as to a full disk. Work goes on meanwhile, since it is on record.
pub fn check_delivered() -> Result<(), Error> {
    STDOUT_FAILURE.get().cloned().map_or(Ok(()), Err)
}

/// A line on stderr.
pub fn note(line: &str) {
    let _ = writeln!(anstream::stderr().lock(), "{line}");
}

pub fn print_json(value: &impl serde::Serialize) {
    if let Ok(line) = serde_json::to_string(value) {
        print_exactly(&(line + "\n"));
    }
}

/// Rendered at a terminal, and as it is in a pipe.
pub fn print_markdown(text: &str) {
    let text = printable(text);
    if !std::io::stdout().is_terminal() {
        return print(&text);
    }
    let width = usize::from(termimad::terminal_size().0).clamp(20, WIDEST_TEXT);
    print(markdown::render(&text, width).trim_end());
}

pub fn print_error(error: &Error) {
    note(&format!("{} {}", paint(BAD.bold(), "error:"), printable(&error.message)));
    error.hint.iter().for_each(|hint| print_hint(hint));
}

pub fn print_hint(hint: &str) {
    note(&format!("{} {}", paint(ACCENT.bold(), "hint:"), printable(hint)));
}

pub fn warning(text: &str) -> String {
    format!("{} {}", paint(WARNING.bold(), "warning:"), printable(text))
}

/// For progress and warnings that are no run's events. They go to stderr even with `--json`.
pub fn notices() -> Reporter {
    // A spinner may be on the line.
    let clear_line = if std::io::stderr().is_terminal() { "\r\x1b[2K" } else { "" };
    Reporter::new(move |kind, content| {
        let text = if kind == EventKind::Warning { warning(&content) } else { paint(DIM, &content) };
        note(&format!("{clear_line}{text}"));
    })
}
