//! A model's Markdown, made unable to run or load anything, or to change a formula.

use std::sync::LazyLock;

use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};
use regex::{Captures, Regex};

use super::attachments::anchor;
use crate::workspace::OUTPUTS;

/// Formulas and table cells need these, and they can do no harm.
const HARMLESS_TAGS: [&str; 7] = ["<sub>", "</sub>", "<sup>", "</sup>", "<br>", "<br/>", "<br />"];

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

/// HTML in `text` is shown as text, and a picture becomes a link.
pub fn to_html(text: &str) -> String {
    let (text, mut open_links) = (in_prose(text, keep_formulas), Vec::new());
    let events = parse(&text).filter_map(|event| {
        Some(match event {
            Event::InlineHtml(tag) if HARMLESS_TAGS.contains(&&*tag) => Event::InlineHtml(tag),
            Event::Html(markup) | Event::InlineHtml(markup) => Event::Text(markup),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            // Models break lines where they mean it.
            Event::SoftBreak => Event::HardBreak,
            Event::Start(Tag::Link { dest_url, title, id, .. } | Tag::Image { dest_url, title, id, .. }) => {
                let target = target(&dest_url);
                open_links.push(target.is_some());
                Event::Start(Tag::Link { link_type: LinkType::Inline, dest_url: target?.into(), title, id })
            }
            Event::End(TagEnd::Link | TagEnd::Image) => open_links.pop()?.then_some(Event::End(TagEnd::Link))?,
            Event::Start(Tag::Heading { level, id, classes, attrs }) => {
                Event::Start(Tag::Heading { level: below_ours(level), id, classes, attrs })
            }
            Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(below_ours(level))),
            event => event,
        })
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    // The pages' policy allows no `style` attribute.
    let html =
        html.replace("<th style=\"text-align: ", "<th class=\"").replace("<td style=\"text-align: ", "<td class=\"");
    html.replace("<table>", "<div class=\"scrolls\"><table>").replace("</table>", "</table></div>")
}

/// The same for a notebook, which keeps the Markdown.
pub fn defused(text: &str) -> String {
    in_prose(&in_prose(text, keep_formulas), |prose| {
        let (mut safe, mut prose) = (String::new(), prose.chars().peekable());
        while let Some(character) = prose.next() {
            match (character, prose.peek()) {
                ('<', Some(next)) if next.is_ascii_alphabetic() || "/!?".contains(*next) => safe.push_str("&lt;"),
                ('!', Some('[')) => safe.truncate(safe.trim_end_matches('!').len()),
                _ => safe.push(character),
            }
        }
        safe
    })
}

/// Changes all of `text` but its code.
fn in_prose(text: &str, change: impl Fn(&str) -> String) -> String {
    let is_code = |event: &Event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let (mut changed, mut done) = (String::new(), 0);
    let code = parse(text).into_offset_iter().filter(|(event, _)| is_code(event)).map(|(_, range)| range);
    for range in code.chain(std::iter::once(text.len()..text.len())) {
        changed.push_str(&change(text.get(done..range.start).unwrap_or_default()));
        changed.push_str(&text[range.clone()]);
        done = range.end;
    }
    changed
}

/// Escapes what Markdown would swallow of `C[C@H](N)O`, `F/C=C\[N+]`, `HLA-A*02:01`, `2*(a)*b` and `[*]CC[*]`.
fn keep_formulas(prose: &str) -> String {
    const PATTERN: &str = r"(?x-u)
        \\[\\\[()] | \\\]\(?                 # a backslash before a bracket
        | \]\(                               # a branch after an atom, if it is no link
        | \b\*+\b | \b\*\( | \)\*[\w(]       # a star between two terms
        | [(\[]\*[):] | \[\*\]\(?            # a star that stands for an atom";
    static SWALLOWED: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());
    let escape = |found: &Captures| {
        let (marks, rest) = (&found[0], &prose[found.get_match().end()..]);
        let is_link =
            || rest.split([')', ']', ' ']).next().is_some_and(|it| target(it.trim_start_matches('<')).is_some());
        match marks {
            r"\\" => marks.into(),
            "](" if is_link() => marks.into(),
            _ => marks.replace('\\', r"\\").replace('*', r"\*").replace("](", r"]\("),
        }
    };
    SWALLOWED.as_ref().map_or(prose.into(), |swallowed| swallowed.replace_all(prose, escape)).into()
}

/// Where a link may lead: to the web, or to one of the run's outputs on this page.
fn target(address: &str) -> Option<String> {
    match url::Url::parse(address) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Some(url.into()),
        _ => Some(format!("#{}", anchor(&address[address.find(OUTPUTS)?..].replace("%20", " ")))),
    }
}

fn below_ours(level: HeadingLevel) -> HeadingLevel {
    if level <= HeadingLevel::H2 { HeadingLevel::H3 } else { HeadingLevel::H4 }
}
