//! `faraday runs` and `show`.

use std::io::IsTerminal;

use anstyle::Style;

use super::display::render;
use super::output::{self, BAD, BOLD, DIM, GOOD, WARNING, paint, printable};
use super::{Exit, Invocation};
use crate::config::Overrides;
use crate::error::Result;
use crate::event::{Event, EventKind};
use crate::record::Status;
use crate::record::find::{find_run, locate, runs_anywhere};
use crate::record::listing::{Listed, State, list_runs};
use crate::report::wording::{local_time, model_label, one_line};
use crate::report::{Step, Story};
use crate::util::{count, name_some, seconds, spending};

/// How many runs a terminal is shown unless more are asked for.
const SCREENFUL: usize = 25;

#[derive(clap::Args)]
pub struct ListArgs {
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

pub async fn list(ListArgs { folder, all, json, limit }: ListArgs, invocation: &Invocation) -> Result<Exit> {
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

#[derive(clap::Args)]
pub struct ShowArgs {
    /// A run folder, an object store address, a query id, or `last`
    run: String,
}

pub async fn show(ShowArgs { run }: ShowArgs, invocation: &Invocation) -> Result<Exit> {
    let folder = find_run(&run, &invocation.settings(Overrides::default())?).await?;
    let story = Story::read(&folder)?;
    let heading = |text: &str| output::print(&format!("\n{}", paint(BOLD, text)));

    output::print(&format!("{}\n{}", paint(BOLD, "Question"), printable(&story.turn.question)));
    for step in story.turn.steps.iter().filter(|step| !step.is_answer || !step.thoughts.is_empty()) {
        heading(&format!("Step {}", step.number));
        print_step(step, &story);
    }
    if let Some(answer) = &story.turn.answer {
        heading("Answer");
        output::print_markdown(answer);
    }
    output::print("");
    for (label, value) in facts(&story, &invocation.env.show(folder.path())) {
        output::print(&format!("{} {}", paint(DIM, &format!("{label:8}")), printable(&value)));
    }
    Ok(Exit::Success)
}

/// As it looked while it ran, with nothing cut.
fn print_step(step: &Step, Story { metadata, .. }: &Story) {
    let print = |kind, content: &String| {
        let (chat_id, query_id, timestamp) = (metadata.chat_id.clone(), metadata.query_id.clone(), metadata.started_at);
        let event = Event { kind, content: content.clone(), seq: 0, timestamp, chat_id, query_id, run_name: None };
        render(&event, true).iter().for_each(|lines| output::print(lines.trim_start_matches('\n')));
    };
    step.notes.iter().for_each(|text| print(EventKind::Update, text));
    step.thoughts.iter().for_each(|text| print(EventKind::Thought, text));
    step.remarks.iter().for_each(|text| print(EventKind::Feedback, text));
    for call in &step.calls {
        let [tool_call_id, tool_call_arguments] = [String::new(), String::new()];
        let (tool_call_name, display_tool_name) = (call.name.clone(), call.name.clone());
        print(
            EventKind::ToolPlan { tool_call_id, tool_call_name, display_tool_name, tool_call_arguments },
            &call.input,
        );
        if let Some(text) = &call.output {
            let (has_error, added_files) = (call.failed, call.files.clone());
            print(EventKind::ToolOutput { tool_call_id: String::new(), has_error, added_files }, text);
        }
    }
}

fn facts(story: &Story, place: &str) -> Vec<(&'static str, String)> {
    let Story { metadata, result, state, usage, earlier, outputs, .. } = story;
    let result = result.as_ref();
    let files: Vec<_> = outputs.list().iter().map(|file| file.path.display().to_string()).collect();
    let time = result.map(|result| format!(", {}", seconds(result.duration_seconds))).unwrap_or_default();
    let turn = if earlier.is_empty() { String::new() } else { format!(", after {}", count(earlier.len(), "turn")) };
    let verdict = result.and_then(|result| result.verdict.as_ref()).map(|verdict| {
        let score = verdict.score.map(|score| format!(", score {score}")).unwrap_or_default();
        format!("{}{score}", if verdict.passed { "passed" } else { "wrong answer" })
    });
    let facts = [
        ("Status", state.as_str().into()),
        ("Error", result.and_then(|result| result.explanation()).unwrap_or_default()),
        ("Verifier", verdict.unwrap_or_default()),
        ("Files", name_some(&files, 50)),
        ("Changed", result.map(|result| name_some(&result.changed_files, 20)).unwrap_or_default()),
        ("Model", model_label(&metadata.model).into()),
        ("Sandbox", metadata.image.clone().unwrap_or_else(|| metadata.execution_backend.to_string())),
        ("Spent", format!("{}, {}{time}", count(usage.requests as usize, "step"), spending(usage))),
        ("Started", local_time(metadata.started_at)),
        ("Query", metadata.query_id.clone()),
        ("Chat", format!("{}{turn}", metadata.chat_id)),
        ("Folder", place.into()),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}
