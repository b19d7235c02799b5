//! `results.csv`, written so that a spreadsheet shows every text as the text that it is.

use serde_json::Value;

use super::summary::Row;
use crate::error::{Context, Result};

/// The fields of a [`Row`], those that people read first.
const COLUMNS: &str = "run_name id query model repeat status passed score solution verifier_output requests \
    input_tokens cached_tokens output_tokens cost_usd duration_seconds exit_code attempts max_retries retried \
    last_error retryable_failure chat_id query_id run_dir run_artifacts_dir agent_outputs_dir workspace_copy";

pub(super) fn results(rows: &[Row]) -> Result<Vec<u8>> {
    let failed = "cannot encode results.csv";
    // Quoted throughout, or a spreadsheet that splits at `;` would find a cell's start inside a text.
    let mut table = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    table.write_record(COLUMNS.split(' ')).context(failed)?;
    for row in rows {
        let row = serde_json::to_value(row).context(failed)?;
        table.write_record(COLUMNS.split(' ').map(|column| cell(&row[column]))).context(failed)?;
    }
    let table = table.into_inner().context(failed)?;
    // Excel needs the mark to read UTF-8. Some scripts trip over it, so it is there only where it matters.
    Ok(if table.is_ascii() { table } else { ["\u{feff}".as_bytes(), &table].concat() })
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => text.replace(|c: char| c.is_control() && !"\n\t".contains(c), ""),
        other => return other.to_string(),
    };
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || text.starts_with('\t');
    if is_formula { format!("'{text}") } else { text }
}
