//! The markup of papers, as plain text.

use std::sync::LazyLock;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use regex::{Captures, Regex};

use crate::error::{Context, Error, Result};

/// Elements that cost many tokens and say little.
const SKIPPED: &[&str] =
    &["journal-meta", "article-id", "contrib-group", "aff", "history", "permissions", "ref-list", "tex-math"];

/// Only known tags count, because abstracts also hold bare text such as `p<0.05`.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("</?(i|b|u|p|br|em|strong|h[1-6]|sub|sup|italic|bold|sc|title|sec)/?>").expect("a valid pattern")
});

/// A title or an abstract.
pub(super) fn without_tags(text: &str) -> String {
    let text = unescape(text).unwrap_or(text.into());
    let plain = TAG.replace_all(&text, |tag: &Captures| match &tag[0] {
        "<sup>" => "^",
        "</h4>" | "</title>" => ": ",
        "<h4>" | "<p>" | "<br>" | "<br/>" | "<title>" => " ",
        _ => "",
    });
    plain.trim().to_owned()
}

/// A whole article in JATS XML, with its headings, captions and tables.
pub(super) fn article_text(xml: &str) -> Result<String> {
    let broken = "Europe PMC sent a broken article";
    let mut reader = Reader::from_str(xml);
    let mut text = String::new();
    loop {
        match reader.read_event().context(broken)? {
            Event::Start(tag) if SKIPPED.contains(&tag.name().0) => {
                reader.read_to_end(tag.name()).context(broken)?;
            }
            Event::End(tag) if tag.name().0 == "article" => break,
            Event::Eof => return Err(Error::failed(format!("{broken}: it has no end"))),
            Event::Start(tag) => text += opening(tag.name().0),
            Event::End(tag) => text += closing(tag.name().0),
            Event::Empty(tag) if tag.name().0 == "break" => text += " ",
            Event::Empty(tag) => text += closing(tag.name().0),
            Event::Text(part) => text += &part.replace('\n', " "),
            Event::CData(part) => text += &part,
            Event::GeneralRef(name) => {
                let entity = format!("&{};", &*name);
                text += &unescape(&entity).unwrap_or(entity.as_str().into());
            }
            _ => {}
        }
    }
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    // A paragraph inside a table's cell must not end the row.
    Ok(lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").replace("\n|", " |"))
}

fn opening(element: &str) -> &'static str {
    match element {
        "article-title" | "title" => "\n# ",
        "abstract" | "fig" | "table-wrap" | "tr" => "\n",
        // Without a mark, 10<sup>5</sup> would read as 105.
        "sup" => "^{",
        "xref" => "[",
        _ => "",
    }
}

fn closing(element: &str) -> &'static str {
    match element {
        "article-title" | "title" | "p" | "tr" => "\n",
        "td" | "th" => " | ",
        "sup" => "}",
        "xref" => "]",
        "italic" | "bold" | "sub" | "sc" | "underline" | "named-content" | "styled-content" | "ext-link" => "",
        _ => " ",
    }
}
