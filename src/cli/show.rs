//! `faraday show`.

use super::display::render;
use super::output::{self, BOLD, DIM, paint, printable};
use super::{Exit, Invocation};
use crate::config::Overrides;
use crate::error::Result;
use crate::event::EventKind;
use crate::record::find::find_run;
use crate::report::wording::{local_time, model_label};
use crate::report::{Step, Story};
use crate::util::{count, name_some, seconds, spending};

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, an object store address, a query id, or `last`
    run: String,
}

pub async fn run(Args { run }: Args, invocation: &Invocation) -> Result<Exit> {
    let folder = find_run(&run, &invocation.settings(Overrides::default())?).await?;
    let story = Story::read(&folder)?;
    let heading = |text: &str| output::print(&format!("\n{}", paint(BOLD, text)));

    output::print(&format!("{}\n{}", paint(BOLD, "Question"), printable(&story.turn.question)));
    for step in story.turn.steps.iter().filter(|step| !step.is_answer || !step.thoughts.is_empty()) {
        heading(&format!("Step {}", step.number));
        print_step(step);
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
fn print_step(step: &Step) {
    let print = |kind, content: &String| {
        render(&kind, content, true).iter().for_each(|lines| output::print(lines.trim_start_matches('\n')));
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
