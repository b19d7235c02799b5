//! Facts of a run in the words that the terminal and the pages share.

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// `text` on one line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let mut characters = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut line: String = characters.by_ref().take(width).collect();
    if characters.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// The `script` provider's model is a path, of which only the name is of interest.
pub fn model_label(model: &str) -> &str {
    let is_path = model.starts_with('/') || model.starts_with("script:");
    model.rsplit('/').next().filter(|_| is_path).unwrap_or(model)
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// For what is read elsewhere.
pub fn universal_time(time: Timestamp) -> String {
    time.strftime("%-d %B %Y, %H:%M UTC").to_string()
}

pub fn dollars(usd: f64) -> String {
    if usd < 10.0 { format!("${usd:.3}") } else { format!("${usd:.2}") }
}

/// `1,250,000`.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}
