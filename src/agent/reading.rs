//! What a reply amounts to: thoughts, remarks to the user, and perhaps the answer.

use crate::conversation::{Reply, Stop};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Plain,
    Thought,
    Remark,
    Solution,
}

/// The original Faraday's tags, and the one that local reasoning models use.
const TAGS: [(&str, &str, Part); 4] = [
    ("<thought>", "</thought>", Part::Thought),
    ("<think>", "</think>", Part::Thought),
    ("<feedback>", "</feedback>", Part::Remark),
    ("<solution>", "</solution>", Part::Solution),
];

#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub thoughts: Vec<String>,
    pub remarks: Vec<String>,
    pub answer: Option<String>,
}

impl Reading {
    pub fn of(reply: &Reply) -> Self {
        let mut parts = split(&reply.text);
        parts.insert(0, (Part::Thought, &reply.reasoning));
        parts.retain(|(_, text)| !text.trim().is_empty());

        let has_solution = parts.iter().any(|(part, _)| *part == Part::Solution);
        let is_last_word = reply.calls.is_empty() && reply.stop == Stop::Complete;
        let is_answer = |part| match part {
            Part::Solution => is_last_word,
            Part::Plain => is_last_word && !has_solution && !reply.commentary,
            Part::Thought | Part::Remark => false,
        };
        let texts = |wanted: &dyn Fn(Part) -> bool| -> Vec<String> {
            parts.iter().filter(|(part, _)| wanted(*part)).map(|(_, text)| text.trim().to_owned()).collect()
        };
        Self {
            thoughts: texts(&|part| part == Part::Thought),
            remarks: texts(&|part| part != Part::Thought && !is_answer(part)),
            answer: Some(texts(&is_answer).join("\n\n")).filter(|answer| !answer.is_empty()),
        }
    }
}

/// A tag inside Markdown code is text, and one that is never closed runs to the end.
fn split(text: &str) -> Vec<(Part, &str)> {
    let mut parts = Vec::new();
    let (mut start, mut in_code) = (0, false);
    for (at, symbol) in text.match_indices(['`', '<']) {
        if at < start {
            continue;
        }
        in_code ^= symbol == "`";
        let Some((open, close, part)) = TAGS.iter().find(|(open, ..)| !in_code && text[at..].starts_with(open)) else {
            continue;
        };
        let rest = &text[at + open.len()..];
        let (inside, after) = rest.split_once(close).unwrap_or((rest, ""));
        parts.extend([(Part::Plain, &text[start..at]), (*part, inside)]);
        start = text.len() - after.len();
    }
    parts.push((Part::Plain, &text[start..]));
    parts
}
