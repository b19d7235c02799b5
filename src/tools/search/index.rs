//! Passages in an SQLite FTS5 table in memory, ranked by BM25.

use rusqlite::Connection;

use crate::error::{Context, Result};
use crate::tools::extract::clip;

const PASSAGE: usize = 1500;
const EXCERPT: usize = 600;
const MOST_TERMS: usize = 32;
/// Put before each matching word by SQLite, to find the line to cite.
const MARK: char = '\u{1}';
/// They match nearly every passage, which is slow and ranks nothing.
const STOP_WORDS: &[&str] = &[
    "a", "an", "and", "are", "as", "at", "by", "did", "do", "does", "for", "from", "how", "in", "is", "it", "of", "on",
    "or", "that", "the", "this", "to", "was", "we", "were", "what", "where", "which", "with",
];

pub(super) struct Document {
    /// What a hit cites, before its line number.
    pub place: String,
    /// Words that find the document's start without being in it: a file's name.
    pub title: String,
    pub text: String,
}

/// Any text as FTS5 strings, in which nothing is syntax.
#[derive(Clone)]
pub(super) struct Query(Vec<String>);

impl Query {
    pub fn new(text: &str) -> Option<Self> {
        let words = text.split(|mark: char| mark.is_whitespace() || mark.is_control() || matches!(mark, '"' | ','));
        let (common, rare): (Vec<_>, Vec<_>) = words
            .map(|word| word.trim_matches(|mark: char| !mark.is_alphanumeric()))
            .filter(|word| !word.is_empty())
            .partition(|word| STOP_WORDS.contains(&word.to_lowercase().as_str()));
        let words = if rare.is_empty() { common } else { rare };
        (!words.is_empty()).then(|| Self(words.iter().take(MOST_TERMS).map(|word| format!("\"{word}\"")).collect()))
    }
}

pub(super) struct Index(Connection);

struct Hit {
    id: i64,
    place: String,
    first_line: i64,
    marked: String,
}

impl Index {
    pub fn of(documents: impl IntoIterator<Item = Document>) -> Result<Self> {
        Self::fill(documents).context("cannot build the search index")
    }

    fn fill(documents: impl IntoIterator<Item = Document>) -> rusqlite::Result<Self> {
        let database = Connection::open_in_memory()?;
        // A large hash means few segments to write and merge.
        database.execute_batch(
            "CREATE VIRTUAL TABLE passages USING fts5(text, title, place UNINDEXED, line UNINDEXED, tokenize = 'porter unicode61');
             INSERT INTO passages(passages, rank) VALUES ('hashsize', 33554432);
             BEGIN;",
        )?;
        for Document { place, mut title, text } in documents {
            let mut insert = database.prepare_cached("INSERT INTO passages VALUES (?, ?, ?, ?)")?;
            let mut line = 1;
            for passage in passages(&text) {
                insert.execute((passage, std::mem::take(&mut title), &place, line))?;
                line += passage.matches('\n').count() as i64;
            }
        }
        database.execute_batch("COMMIT")?;
        Ok(Self(database))
    }

    /// Passages that have every word come first; those that have some fill the rest.
    pub fn search(&self, Query(terms): &Query, limit: usize) -> Result<Option<String>> {
        let mut hits = self.best(&terms.join(" AND "), limit)?;
        if hits.len() < limit && terms.len() > 1 {
            let mut partial = self.best(&terms.join(" OR "), limit)?;
            partial.retain(|hit| hits.iter().all(|known| known.id != hit.id));
            hits.extend(partial);
        }
        Ok((!hits.is_empty()).then(|| hits.iter().take(limit).map(Hit::cite).collect::<Vec<_>>().join("\n\n")))
    }

    fn best(&self, expression: &str, limit: usize) -> Result<Vec<Hit>> {
        let sql = "SELECT rowid, place, line, highlight(passages, 0, ?, '') FROM passages
                   WHERE passages MATCH ? ORDER BY rank LIMIT ?";
        let hit = |row: &rusqlite::Row| {
            Ok(Hit { id: row.get(0)?, place: row.get(1)?, first_line: row.get(2)?, marked: row.get(3)? })
        };
        let select = self.0.prepare_cached(sql);
        let hits = select
            .and_then(|mut select| select.query_map((MARK.to_string(), expression, limit as i64), hit)?.collect());
        Context::<Vec<Hit>>::context(hits, "cannot search the index")
    }
}

impl Hit {
    /// The line with the most matches, and the text around it.
    fn cite(&self) -> String {
        let lines: Vec<_> = self.marked.split_inclusive('\n').collect();
        let best = (0..lines.len()).rev().max_by_key(|line| lines[*line].matches(MARK).count()).unwrap_or(0);
        let line_start: usize = lines[..best].iter().map(|line| line.len()).sum();
        let focus = line_start + self.marked[line_start..].find(MARK).unwrap_or(0);
        // Cut between words, so that no number loses digits.
        let is_gap = |mark: char| mark.is_ascii_whitespace();
        let lead = self.marked.floor_char_boundary(focus.saturating_sub(EXCERPT / 3));
        let start = self.marked[..lead].rfind(is_gap).map_or(0, |gap| gap + 1);
        let reach = self.marked.floor_char_boundary(focus + EXCERPT * 2 / 3);
        let end = self.marked[reach..].find(is_gap).map_or(self.marked.len(), |gap| reach + gap);
        let excerpt = self.marked[start..end].replace(MARK, "");
        let ellipsis = |is_cut| if is_cut { "…" } else { "" };
        let (before, after) = (ellipsis(start > 0), ellipsis(end < self.marked.trim_end().len()));
        format!("{}:{}\n{before}{}{after}", clip(&self.place, 300), self.first_line + best as i64, excerpt.trim())
    }
}

/// Pieces that end at a paragraph's end if they can, else at a line's, else at a word's.
fn passages(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let most = &rest[..rest.floor_char_boundary(PASSAGE)];
        let after = |gap: &str| most.rfind(gap).filter(|at| *at > PASSAGE / 3).map(|at| at + gap.len());
        let cut = ["\n\n", "\n", " ", ","].into_iter().find_map(after).filter(|_| most.len() < rest.len());
        let passage;
        (passage, rest) = rest.split_at(cut.unwrap_or(most.len()));
        (!passage.is_empty()).then_some(passage)
    })
}
