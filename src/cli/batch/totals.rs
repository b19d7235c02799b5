//! The table that ends a batch: one line for each model, the best first.

use crate::cli::output::{self, BOLD, paint, printable};
use crate::run::batch::ModelTotals;

/// A heading, and its cell for a model. A column in which no model has a value is left out.
type Column = (&'static str, fn(&ModelTotals) -> Option<String>);

const COLUMNS: [Column; 12] = [
    ("model", |model| Some(printable(&model.model).into_owned())),
    ("runs", |model| Some(model.runs.to_string())),
    ("passed", |model| model.pass_rate.map(|_| model.passed.to_string())),
    ("wrong", |model| model.pass_rate.map(|_| model.wrong.to_string())),
    ("errors", |model| Some(model.errors.to_string())),
    ("pass rate", |model| model.pass_rate.map(percent)),
    ("95% interval", |model| Some(format!("{} to {}", percent(model.pass_rate_low?), percent(model.pass_rate_high?)))),
    ("score", |model| model.mean_score.map(|score| format!("{score:.3}"))),
    ("no score", |model| (model.mean_score.is_some() && model.unscored > 0).then(|| model.unscored.to_string())),
    ("tokens", |model| Some(model.input_tokens.saturating_add(model.output_tokens).to_string())),
    ("cost", |model| model.cost_usd.map(|usd| format!("${usd:.3}"))),
    ("time", |model| Some(output::seconds(model.duration_seconds))),
];

pub fn table(models: &[ModelTotals]) -> Vec<String> {
    let mut models: Vec<_> = models.iter().collect();
    models.sort_by(|a, b| b.pass_rate.unwrap_or(-1.0).total_cmp(&a.pass_rate.unwrap_or(-1.0)));
    let mut lines = vec![String::new(); models.len() + 1];
    for (heading, cell) in COLUMNS.into_iter().filter(|(_, cell)| models.iter().any(|model| cell(model).is_some())) {
        let cells = models.iter().map(|model| cell(model).unwrap_or_else(|| "-".into()));
        let cells: Vec<_> = std::iter::once(heading.to_owned()).chain(cells).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &if line.is_empty() { format!("{cell:<width$}") } else { format!("  {cell:>width$}") };
        }
    }
    lines[0] = paint(BOLD, &lines[0]);
    lines
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
