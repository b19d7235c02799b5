//! The first rows of a CSV or TSV file.

use serde::Serialize;

use super::wording::one_line;

const ROWS: usize = 12;
const COLUMNS: usize = 24;
const LONGEST_CELL: usize = 80;

#[derive(Serialize)]
pub struct Table {
    /// Lines above the header.
    title: Vec<String>,
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    /// What is left out, in words.
    extent: Option<String>,
}

#[derive(Serialize)]
struct Column {
    name: String,
    is_numeric: bool,
}

impl Table {
    /// `text` is the whole file, or else its start.
    pub fn parse(text: &str, is_whole: bool) -> Option<Self> {
        let shapes = [b',', b';', b'\t'].map(|separator| (shape(text, separator), separator));
        let ((_, width), separator) = shapes.into_iter().rev().max_by_key(|(shape, _)| *shape)?;
        let mut records = records(text, separator).peekable();
        let mut title = Vec::new();
        while let Some(line) = records.next_if(|record| record.len() == 1 && width > 1) {
            title.push(one_line(&line[0], 2 * LONGEST_CELL));
        }
        let header = records.next()?;
        let mut body: Vec<_> = records.collect();
        body.truncate(body.len().saturating_sub(usize::from(!is_whole)));

        let width = body.iter().take(ROWS).chain([&header]).map(csv::StringRecord::len).max()?;
        let cells = |record: &csv::StringRecord| -> Vec<_> {
            (0..width.min(COLUMNS)).map(|index| one_line(record.get(index).unwrap_or_default(), LONGEST_CELL)).collect()
        };
        let rows: Vec<_> = body.iter().take(ROWS).map(cells).collect();
        let is_number = |cell: &str| cell.is_empty() || cell.replace(',', ".").parse::<f64>().is_ok();
        let column =
            |(index, name): (usize, _)| Column { name, is_numeric: rows.iter().all(|row| is_number(&row[index])) };
        let columns = cells(&header).into_iter().enumerate().map(column).collect();

        let of_rows = if is_whole { format!(" of {}", body.len()) } else { String::new() };
        let some_rows = (!is_whole || body.len() > ROWS).then(|| format!("{}{of_rows} rows", rows.len()));
        let some_columns = (width > COLUMNS).then(|| format!("{COLUMNS} of {width} columns"));
        let parts: Vec<_> = some_rows.into_iter().chain(some_columns).collect();
        let extent = (!parts.is_empty()).then(|| format!("the first {}", parts.join(" and ")));
        Some(Self { title, columns, rows, extent })
    }
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::StringRecord> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().flatten().filter(|record| record.iter().any(|cell| !cell.trim().is_empty()))
}

/// How many of the first rows `separator` splits alike, and into how many cells.
fn shape(text: &str, separator: u8) -> (usize, usize) {
    let widths: Vec<_> = records(text, separator).take(ROWS).map(|record| record.len()).collect();
    let agreement = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
    widths.iter().filter(|width| **width > 1).map(agreement).max().unwrap_or((0, 1))
}
