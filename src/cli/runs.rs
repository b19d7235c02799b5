//! `faraday runs`.

use std::io::IsTerminal;

use anstyle::Style;

use super::output::{self, BAD, BOLD, DIM, GOOD, WARNING, paint, printable};
use super::{Exit, Invocation};
use crate::config::Overrides;
use crate::error::Result;
use crate::record::Status;
use crate::record::find::{locate, runs_anywhere};
use crate::record::listing::{Listed, State, list_runs};
use crate::report::wording::{local_time, model_label, one_line};

/// How many runs a terminal is shown unless more are asked for.
const SCREENFUL: usize = 25;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of runs or a batch [default: outputs.root]
    #[arg(value_name = "DIR")]
    folder: Option<String>,
    /// Also the runs of other folders, as far as the history database knows them
    #[arg(long, conflicts_with = "folder")]
    all: bool,
    /// Print one JSON object per run
    #[arg(long)]
    json: bool,
    /// Only the latest N [default: 25 at a terminal, else all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

pub async fn run(Args { folder, all, json, limit }: Args, invocation: &Invocation) -> Result<Exit> {
    let settings = invocation.settings(Overrides::default())?;
    let root = match folder {
        Some(name) => locate(&name, &settings).await?,
        None => settings.config.outputs.root.clone(),
    };
    let runs = if all { runs_anywhere(&settings).await? } else { list_runs(&root, &settings.env).await? };
    let limit = limit.or((!json && std::io::stdout().is_terminal()).then_some(SCREENFUL));
    let shown = &runs[..runs.len().min(limit.unwrap_or(usize::MAX))];
    if json {
        shown.iter().for_each(output::print_json);
    } else if runs.is_empty() {
        output::note(&printable(&format!("There are no runs in {}.", settings.env.show_location(&root))));
    } else {
        output::print(&table(shown));
        if shown.len() < runs.len() {
            output::note(&paint(DIM, &format!("… and {} more; --limit shows them", runs.len() - shown.len())));
        }
    }
    Ok(Exit::Success)
}

fn table(runs: &[Listed]) -> String {
    let line = |run: &Listed| {
        let id = if run.query_id.is_empty() { &run.place } else { &run.query_id };
        let cells = [
            run.started_at.map(local_time).unwrap_or_default(),
            one_line(id, 200),
            run.status.as_str().into(),
            one_line(model_label(&run.model), 24),
            one_line(&run.query, 70),
        ];
        ([DIM, Style::new(), style_of(run.status), DIM, Style::new()], cells)
    };
    let header = ([BOLD; 5], ["STARTED", "QUERY ID", "STATUS", "MODEL", "QUESTION"].map(String::from));
    let lines: Vec<_> = [header].into_iter().chain(runs.iter().map(line)).collect();
    let mut widths = [0, 1, 2, 3, 4].map(|column| lines.iter().map(|(_, cells)| cells[column].chars().count()).max());
    widths[4] = None;
    let joined = lines.iter().map(|(styles, cells)| {
        let cell = |column: usize| paint(styles[column], &format!("{:1$}", cells[column], widths[column].unwrap_or(0)));
        [0, 1, 2, 3, 4].map(cell).join("  ")
    });
    joined.collect::<Vec<_>>().join("\n")
}

fn style_of(state: State) -> Style {
    match state {
        State::Ended(Status::Ok) => GOOD,
        State::Ended(Status::Error) | State::Damaged => BAD,
        _ => WARNING,
    }
}
