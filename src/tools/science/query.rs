//! A model's words as a query that Europe PMC, UniProt and ClinicalTrials.gov all read as it was meant.
//!
//! Quoted phrases, well-formed AND, OR, NOT and brackets, and the service's listed fields keep their meaning.
//! All else is text: `Na+/K+`, `(S)-ketamine` and `BCR::ABL1` are quoted.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result};

const LONGEST_QUERY: usize = 1500;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""[^"]*"|\[[\d*-]+ TO [\d*-]+\]|(?:[^\s"()]|\([^\s"():]*\))+"#;
    Regex::new(&format!(r"(?:(?<field>\w+):)?(?<value>{value})|[()]")).expect("a valid pattern")
});

enum Token {
    Term(String),
    Operator(String),
    Open,
    Close,
}

pub(super) fn escape(text: &str, fields: &[&str]) -> Result<String> {
    if text.len() > LONGEST_QUERY {
        return Err(Error::failed(format!("the query is longer than {LONGEST_QUERY} bytes")));
    }
    let tokens: Vec<_> = TOKEN.captures_iter(text).filter_map(|found| token(&found, fields)).collect();
    if !tokens.iter().any(|token| matches!(token, Token::Term(_))) {
        return Err(Error::failed("the query has no words to search for"));
    }
    let keeps_logic = is_well_formed(&tokens);
    let words = tokens.into_iter().filter_map(|token| match token {
        Token::Term(term) => Some(term),
        Token::Operator(operator) => Some(if keeps_logic { operator } else { phrase(&operator) }),
        Token::Open => keeps_logic.then(|| "(".into()),
        Token::Close => keeps_logic.then(|| ")".into()),
    });
    Ok(words.collect::<Vec<_>>().join(" "))
}

/// The text as one quoted phrase. The services index neither quotes nor backslashes, so dropping them loses nothing.
pub(super) fn phrase(text: &str) -> String {
    format!("\"{}\"", text.replace(|mark: char| matches!(mark, '"' | '\\') || mark.is_control(), " ").trim())
}

fn token(found: &regex::Captures, fields: &[&str]) -> Option<Token> {
    let field =
        found.name("field").and_then(|typed| fields.iter().find(|known| known.eq_ignore_ascii_case(typed.as_str())));
    Some(match (&found[0], field) {
        ("(", _) => Token::Open,
        (")", _) => Token::Close,
        (operator @ ("AND" | "OR" | "NOT"), _) => Token::Operator(operator.into()),
        (_, Some(field)) => match &found["value"] {
            range if range.starts_with('[') && range.contains(' ') => Token::Term(format!("{field}:{range}")),
            value => Token::Term(format!("{field}:{}", term(value)?)),
        },
        (word, None) => Token::Term(term(word)?),
    })
}

fn term(word: &str) -> Option<String> {
    let word = word.trim_end_matches([',', '.', ';', ':', '?', '!']);
    let is_plain = word.chars().all(char::is_alphanumeric) && !matches!(word, "AND" | "OR" | "NOT");
    word.contains(char::is_alphanumeric).then(|| if is_plain { word.into() } else { phrase(word) })
}

fn is_well_formed(tokens: &[Token]) -> bool {
    let (mut depth, mut wants_term) = (0, true);
    for token in tokens {
        match token {
            Token::Operator(operator) if wants_term && operator != "NOT" => return false,
            Token::Close if wants_term || depth == 0 => return false,
            Token::Open => depth += 1,
            Token::Close => depth -= 1,
            Token::Term(_) | Token::Operator(_) => {}
        }
        wants_term = matches!(token, Token::Operator(_) | Token::Open);
    }
    depth == 0 && !wants_term
}
