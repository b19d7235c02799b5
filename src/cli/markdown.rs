//! Markdown for a terminal, with no character of a result lost.
//!
//! The renderer takes every `*` for emphasis and every `+` in a cell for a bullet. In science they are data:
//! `CYP2D6*4`, `6-31G**`, `*C(=O)N*`. So only what is plainly markup is left for it to read as such.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use termimad::MadSkin;
use termimad::crossterm::style::{Attribute, Color};

/// A table that leaves its columns less than this would have its numbers split, or its last columns dropped.
const NARROWEST_COLUMN: usize = 8;

/// Code, an escape, bold text between word boundaries, or a symbol that is none of these.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"`[^`]+`|\\.|\B\*\*(?<bold>[^\s*|](?:[^|]*?[^\s|])??)\*\*\B|(?<symbol>[*~`|])").expect("it is constant")
});

pub fn render(text: &str, width: usize) -> String {
    let mut skin = MadSkin::no_style();
    skin.bold.add_attr(Attribute::Bold);
    skin.inline_code.set_fg(Color::DarkCyan);
    skin.code_block.set_fg(Color::DarkCyan);
    skin.headers.iter_mut().for_each(|header| header.add_attr(Attribute::Bold));
    let fits = text.lines().filter(|line| is_row(line)).all(|row| row.matches('|').count() * NARROWEST_COLUMN <= width);
    skin.text(&protect(text), fits.then_some(width)).to_string()
}

fn protect(text: &str) -> String {
    let mut in_fence = false;
    let lines = text.lines().map(|line| {
        let is_fence = line.starts_with("```");
        in_fence ^= is_fence;
        if is_fence || in_fence || line.starts_with("    ") || line.starts_with('\t') {
            return line.to_owned();
        }
        let bullet = if line.trim_start().starts_with("* ") { line.find("* ").unwrap_or(0) + 2 } else { 0 };
        // After four spaces a cell cannot be a list or a quotation.
        let bar = if is_row(line) { "|    " } else { r"\|" };
        format!("{}{}", &line[..bullet], escape(&line[bullet..], bar).trim_end())
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn escape(text: &str, bar: &str) -> String {
    let escaped = PIECE.replace_all(text, |piece: &Captures| match (piece.name("bold"), piece.name("symbol")) {
        (Some(bold), _) => format!("**{}**", escape(bold.as_str(), bar)),
        (_, Some(symbol)) if symbol.as_str() == "|" => bar.to_owned(),
        (_, Some(symbol)) => format!(r"\{}", symbol.as_str()),
        (None, None) => piece[0].to_owned(),
    });
    escaped.into_owned()
}

fn is_row(line: &str) -> bool {
    line.starts_with('|') && line.trim_end().ends_with('|')
}
