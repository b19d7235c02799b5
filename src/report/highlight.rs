//! Enough syntax colour to make Python and bash easy to scan.

use std::sync::LazyLock;

use minijinja::HtmlEscape;
use regex::Regex;

const KEYWORDS: &str = "and|as|assert|async|await|break|case|class|continue|def|del|do|done|elif|else|esac|except|False|\
                        fi|finally|for|from|if|import|in|is|lambda|None|not|or|pass|raise|return|then|True|try|while|\
                        with|yield";

static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let comment = r"(?m:^|[ \t])#[^\n]*";
    // One that is never closed counts too, or each of its quotes would start a new search to its end.
    let string = r#"(?s:""".*?(?:"""|\z)|'''.*?(?:'''|\z))|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?"#;
    Regex::new(&format!(r"{comment}|{string}|(?-u:\b)(?:{KEYWORDS}|[0-9][0-9_.e]*)(?-u:\b)")).ok()
});

pub fn to_html(code: &str) -> String {
    let (mut html, mut done) = (String::new(), 0);
    for token in TOKEN.iter().flat_map(|pattern| pattern.find_iter(code)) {
        let class = match token.as_str().as_bytes().first() {
            Some(b'"' | b'\'') => "string",
            Some(b'0'..=b'9') => "number",
            Some(letter) if letter.is_ascii_alphabetic() => "keyword",
            _ => "comment",
        };
        let (before, text) = (HtmlEscape(&code[done..token.start()]), HtmlEscape(token.as_str()));
        html += &format!("{before}<span class=\"{class}\">{text}</span>");
        done = token.end();
    }
    format!("{html}{}", HtmlEscape(&code[done..]))
}
