//! A run's outputs as its page shows them: numbered figures and tables, and a link to every file.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::Serialize;

use super::Story;
use super::outputs::picture_type;
use super::table::Table;
use crate::workspace::{Entry, OUTPUTS};

const MOST_FILES: usize = 500;
const MOST_PREVIEWS: usize = 100;
/// How much of a table is read.
const SAMPLE: u64 = 256 * bytesize::KIB;

#[derive(Serialize)]
pub struct Attachments {
    /// In the order of their making.
    files: Vec<Attachment>,
    /// Where each step's files are in `files`.
    by_step: BTreeMap<usize, Vec<usize>>,
    unlisted: usize,
}

#[derive(Serialize)]
struct Attachment {
    name: String,
    anchor: String,
    size: String,
    /// The step that wrote this version.
    step: Option<usize>,
    /// `None` for a file that is too large for a self-contained page.
    address: Option<String>,
    /// `Figure 1` or `Table 1`, if the page shows it.
    label: Option<String>,
    is_figure: bool,
    table: Option<Table>,
}

impl Attachments {
    /// `address_of` says where a browser gets a file.
    pub fn of(story: &Story, mut address_of: impl FnMut(&Entry) -> Option<String>) -> Self {
        let (authors, mut entries) = (story.authors(), story.outputs.list());
        let step_of = |entry: &Entry| authors.get(entry.path.to_str()?).copied();
        // Of a great many files, and in a page with little room, pictures and then small files come first.
        entries.sort_by_cached_key(|entry| (picture_type(&entry.path).is_none(), entry.size()));
        let unlisted = entries.len().saturating_sub(MOST_FILES);
        let mut listed: Vec<_> = entries.iter().take(MOST_FILES).map(|entry| (entry, address_of(entry))).collect();
        listed.sort_by_key(|(entry, _)| (step_of(entry), &entry.path));

        let (mut figures, mut tables) = (1..=MOST_PREVIEWS, 1..=MOST_PREVIEWS);
        let mut attachments = Self { files: Vec::new(), by_step: BTreeMap::new(), unlisted };
        for (entry, address) in listed {
            if let Some(step) = step_of(entry) {
                attachments.by_step.entry(step).or_default().push(attachments.files.len());
            }
            let figure = picture_type(&entry.path).and(address.as_ref()).and_then(|_| figures.next());
            let table = if tables.is_empty() { None } else { table_in(story, entry) };
            let table_label = table.as_ref().and_then(|_| tables.next()).map(|number| format!("Table {number}"));
            attachments.files.push(Attachment {
                name: entry.path.strip_prefix(OUTPUTS).unwrap_or(&entry.path).display().to_string(),
                anchor: anchor(&entry.path.to_string_lossy()),
                size: ByteSize(entry.size()).display().si().to_string(),
                step: step_of(entry),
                address,
                label: figure.map(|number| format!("Figure {number}")).or(table_label),
                is_figure: figure.is_some(),
                table,
            });
        }
        attachments
    }
}

/// The id of the place where a page shows the output at `path`.
pub fn anchor(path: &str) -> String {
    format!("file-{:.12}", blake3::hash(path.as_bytes()).to_hex())
}

fn table_in(story: &Story, file: &Entry) -> Option<Table> {
    file.path.extension().filter(|ending| ["csv", "tsv"].iter().any(|known| ending.eq_ignore_ascii_case(known)))?;
    let bytes = story.outputs.start_of(&file.path, SAMPLE)?;
    Table::parse(&encoding_rs::UTF_8.decode(&bytes).0, file.size() <= SAMPLE)
}
