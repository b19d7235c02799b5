//! Prompts in a table, as spreadsheets save them.

use csv::{ReaderBuilder, StringRecord};

use super::prompts::Located;
use crate::config::{BatchItem, Text};
use crate::error::{Error, Result};

const FIELDS: [&str; 5] = ["prompt", "id", "verify", "workspace", "image"];
/// What else a prompt's column is often called.
const SYNONYMS: [&str; 3] = ["prompts", "query", "question"];
/// How far down the header may be, below a title or notes.
const HEADER_WITHIN: usize = 50;

/// The field that each name stands for. Other names are the user's own notes, unless they look like a slip.
pub(super) fn meanings(names: &[&str]) -> Result<Vec<Option<&'static str>>> {
    let names: Vec<_> = names.iter().map(|name| name.trim().to_lowercase()).collect();
    let is_present = |field: &str| names.iter().any(|name| name == field);
    let prompt = FIELDS[..1].iter().chain(&SYNONYMS).find(|name| is_present(name));
    let meaning = |name: &String| {
        let field = if prompt.is_some_and(|prompt| prompt == name) { "prompt" } else { name };
        let is_slip_for = |field: &&str| match *field {
            "verify" => ["verifier", "verification"].contains(&&**name) || strsim::osa_distance(name, field) == 1,
            "id" => false,
            _ => strsim::osa_distance(name, field) == 1,
        };
        match FIELDS.into_iter().find(|known| *known == field) {
            Some(_) if names.iter().filter(|other| *other == name).count() > 1 => {
                Err(Error::usage(format!("`{name}` is given twice")))
            }
            None if let Some(meant) = FIELDS.into_iter().filter(|field| !is_present(field)).find(is_slip_for) => {
                Err(Error::usage(format!("`{name}` would be ignored")).hint(format!("did you mean `{meant}`?")))
            }
            known => Ok(known),
        }
    };
    names.iter().map(meaning).collect()
}

pub(super) fn read(text: &str, name: &str) -> Result<Vec<Located>> {
    let headers = [b'\t', b';', b'|', b','].map(|separator| find_header(text, separator).map(|row| (separator, row)));
    let Some((separator, header)) = headers.into_iter().flatten().max_by_key(|(_, header)| header.len()) else {
        return Err(Error::usage(format!("{name} has no `prompt` column"))
            .hint("add a first row that names the columns: prompt and, if you like, id, verify, workspace and image"));
    };
    // With one column, a comma is part of the prompt whether or not it was quoted.
    let separator = if header.len() == 1 { 0 } else { separator };
    let text = &close_up(text, separator);
    let header = find_header(text, separator).unwrap_or(header);
    let fail =
        |row: &StringRecord, error: Error| Error { message: format!("{}: {error}", place(name, text, row)), ..error };
    let columns = meanings(&header.iter().collect::<Vec<_>>()).map_err(|error| fail(&header, error))?;
    let body: Vec<_> = rows(text, separator).filter(|row| start(row) > start(&header)).collect();
    let ends = body.iter().skip(1).map(start).chain([text.len()]);

    let mut items = Vec::new();
    for (row, end) in body.iter().zip(ends) {
        let raw = &text[start(row)..end];
        // "# of atoms?" is a prompt wherever one could stand.
        let is_comment =
            raw.trim_start().starts_with("# ") && (columns[0] != Some("prompt") || row.len() < header.len());
        if is_comment || row.iter().all(|cell| cell.trim().is_empty()) || row.iter().eq(&header) {
            continue;
        }
        check_shape(row, raw, separator, columns.len()).map_err(|error| fail(row, error))?;
        let cell = |field| {
            let cell = row.get(columns.iter().position(|column| *column == Some(field))?)?.trim();
            (!cell.is_empty()).then(|| cell.to_owned())
        };
        let item = BatchItem {
            id: cell("id").map(Text),
            prompt: cell("prompt").unwrap_or_default(),
            verify: cell("verify").map(Text),
            workspace: cell("workspace").map(Into::into),
            image: cell("image"),
        };
        items.push(Located { place: place(name, text, row), item });
    }
    Ok(items)
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    // Text in memory with rows of any length cannot fail to parse.
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes()).into_records().flatten()
}

fn find_header(text: &str, separator: u8) -> Option<StringRecord> {
    let has = |row: &StringRecord, name: &str| row.iter().any(|cell| cell.trim().eq_ignore_ascii_case(name));
    let top: Vec<_> = rows(text, separator).take(HEADER_WITHIN).collect();
    let names = FIELDS[..1].iter().chain(&SYNONYMS);
    let candidates = names.flat_map(|name| top.iter().filter(move |row| has(row, name)));
    // "Prompts" alone on its line is a title, unless nothing else names the column.
    candidates.min_by_key(|row| row.as_slice().trim().eq_ignore_ascii_case("prompts")).cloned()
}

/// Typed by hand, `a, "b, c"` has two cells. The csv crate sees a quote only straight after the separator.
fn close_up(text: &str, separator: u8) -> String {
    let (mut closed, mut is_quoted) = (String::with_capacity(text.len()), false);
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('"') {
        let tight = before.trim_end_matches(' ');
        let opens = !is_quoted && (before.is_empty() || tight.ends_with([separator as char, '\n']));
        closed.extend([if opens { tight } else { before }, "\""]);
        (rest, is_quoted) = (after, opens);
    }
    closed + rest
}

fn start(row: &StringRecord) -> usize {
    row.position().map_or(0, |position| position.byte() as usize)
}

fn place(name: &str, text: &str, row: &StringRecord) -> String {
    // A row's position is where the one before it ended.
    let blank_lines = text[start(row)..].bytes().take_while(|byte| *byte == b'\n').count() as u64;
    format!("{name}, line {}", row.position().map_or(1, csv::Position::line) + blank_lines)
}

/// The csv crate reads on through a quote that is never closed, and drops those around the start of a cell.
fn check_shape(row: &StringRecord, raw: &str, separator: u8, width: usize) -> Result<()> {
    let mut rest = raw.trim_start_matches('\n');
    for cell in row {
        let written = if rest.starts_with('"') { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.into() };
        rest = rest.strip_prefix(&written).ok_or_else(|| {
            Error::usage("a cell starts with a quote that does not close at its end")
                .hint(r#"put the whole cell in quotes, and write each quote inside it twice: "a ""b"" c""#)
        })?;
        rest = rest.strip_prefix(separator as char).unwrap_or(rest);
    }
    if row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
        return Err(Error::usage(format!("this row has {} cells, and the header has {width}", row.len()))
            .hint(format!("put quotes around a cell that holds {:?}", separator as char)));
    }
    Ok(())
}
