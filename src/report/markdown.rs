//! A model's Markdown, made unable to run or load anything.

use pulldown_cmark::{Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::attachments::anchor;
use crate::workspace::OUTPUTS;

/// Formulas and table cells need these, and they can do no harm.
const HARMLESS_TAGS: [&str; 7] = ["<sub>", "</sub>", "<sup>", "</sup>", "<br>", "<br/>", "<br />"];

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

/// HTML in `text` is shown as text, and a picture becomes a link.
pub fn to_html(text: &str) -> String {
    let mut open_links = Vec::new();
    let events = parse(text).filter_map(|event| {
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
    let is_code = |event: &Event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let (mut safe, mut done) = (String::new(), 0);
    let code = parse(text).into_offset_iter().filter(|(event, _)| is_code(event)).map(|(_, range)| range);
    for range in code.chain(std::iter::once(text.len()..text.len())) {
        let mut prose = text.get(done..range.start).unwrap_or_default().chars().peekable();
        while let Some(character) = prose.next() {
            match (character, prose.peek()) {
                ('<', Some(next)) if next.is_ascii_alphabetic() || "/!?".contains(*next) => safe.push_str("&lt;"),
                ('!', Some('[')) => safe.truncate(safe.trim_end_matches('!').len()),
                _ => safe.push(character),
            }
        }
        safe.push_str(&text[range.clone()]);
        done = range.end;
    }
    safe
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
