//! A run as the user watches it: events while it goes, then the answer and one line of totals.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output::{self, ACCENT, BAD, BOLD, DIM, GOOD, WARNING, paint, printable};
use super::{Exit, ask_host};
use crate::config::{Env, Secrets};
use crate::error::Error;
use crate::event::{Event, EventKind, Sink};
use crate::network::Asker;
use crate::record::{EventLog, Identity, RunResult, Status};
use crate::run::Finished;
use crate::util::{count, name_some};

const CODE_LINES: usize = 40;
const OUTPUT_LINES: usize = 16;
const LONGEST_LINE: usize = 300;

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Format {
    /// Print one JSON event per line on stdout, and nothing else
    #[arg(long)]
    pub json: bool,
    /// Show code and output whole, and log what Faraday does
    #[arg(long)]
    pub debug: bool,
}

impl Format {
    pub fn start_log(self) {
        if self.debug {
            let _ = tracing_subscriber::fmt().with_env_filter("faraday=debug").with_writer(std::io::stderr).try_init();
        }
    }
}

#[derive(Clone)]
pub struct Display {
    format: Format,
    /// The line at the bottom. It is hidden off a terminal.
    spinner: ProgressBar,
    /// The end of what the model is writing.
    streamed: Arc<Mutex<String>>,
}

impl Display {
    pub fn new(format: Format) -> Self {
        format.start_log();
        let target = if format.json { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {wide_msg:.dim}");
        let spinner = ProgressBar::with_draw_target(None, target);
        let spinner = spinner.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if !spinner.is_hidden() {
            spinner.set_message("thinking");
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        Self { format, spinner, streamed: Arc::default() }
    }

    pub fn sink(&self) -> Sink {
        let display = self.clone();
        Arc::new(move |event| display.show(event))
    }

    /// Questions about hosts, if there is someone to answer them.
    pub fn asker(&self) -> Option<Asker> {
        if self.format.json || !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
            return None;
        }
        let (ask, spinner) = (ask_host::asker(), self.spinner.clone());
        Some(Arc::new(move |host| {
            let (answer, pause) = (ask(host), Pause::of(&spinner));
            Box::pin(async move {
                let _until_answered = pause;
                answer.await
            })
        }))
    }

    fn show(&self, event: &Event) {
        if self.format.json {
            return output::print_json(event);
        }
        match &event.kind {
            EventKind::Delta => return self.stream(&event.content),
            EventKind::ToolPlan { display_tool_name, .. } => self.set_activity(display_tool_name),
            _ => self.set_activity("thinking"),
        }
        if let Some(text) = render(&event.kind, &event.content, self.format.debug) {
            self.spinner.suspend(|| output::note(&text));
        }
    }

    /// Ends the display of a run that was recorded.
    pub fn conclude(&self, finished: &Finished, env: &Env) -> Exit {
        let Finished { result, location, upload_error, .. } = finished;
        self.spinner.finish_and_clear();
        if !self.format.json {
            summarise(result, &env.show_location(location));
        }
        if upload_error.is_some() && result.status.is_final() { Exit::Failure } else { Exit::from(result) }
    }

    /// Ends the display of a run that never started. The caller goes on to print the error.
    pub fn abandon(&self, error: Error, events: &EventLog) -> Error {
        events.emit(EventKind::Error, error.with_remedy());
        self.clear();
        error
    }

    /// The same, for a run that was refused before it had a display.
    pub fn refuse(format: Format, identity: &Identity, error: Error) -> Error {
        let display = Self::new(format);
        display.abandon(error, &EventLog::new(identity.clone(), Secrets::default(), display.sink()))
    }

    pub fn clear(&self) {
        self.spinner.finish_and_clear();
    }

    fn set_activity(&self, activity: &str) {
        self.streamed.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.spinner.set_message(printable(activity).into_owned());
    }

    fn stream(&self, delta: &str) {
        let mut streamed = self.streamed.lock().unwrap_or_else(PoisonError::into_inner);
        streamed.push_str(&printable(delta).replace(['\n', '\t'], " "));
        let excess = streamed.floor_char_boundary(streamed.len().saturating_sub(70));
        streamed.drain(..excess);
        self.spinner.set_message(streamed.clone());
    }
}

/// Keeps the spinner from painting over a question.
struct Pause(ProgressBar);

impl Pause {
    fn of(spinner: &ProgressBar) -> Self {
        spinner.set_draw_target(ProgressDrawTarget::hidden());
        Self(spinner.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.set_draw_target(ProgressDrawTarget::stderr());
    }
}

/// The lines that tell of an event, if any do. The answer and the error wait for the run's end.
pub fn render(kind: &EventKind, content: &str, whole: bool) -> Option<String> {
    let excerpt = |most, style| block(content, if whole { None } else { Some(most) }, style);
    Some(match kind {
        EventKind::Thought => excerpt(OUTPUT_LINES, DIM.italic()),
        EventKind::Feedback => printable(content).into(),
        EventKind::ToolPlan { display_tool_name, .. } => {
            let title = paint(ACCENT.bold(), &format!("▶ {display_tool_name}"));
            format!("\n{title}\n{}", excerpt(CODE_LINES, ACCENT))
        }
        EventKind::ToolOutput { has_error, added_files, .. } => {
            let (title, style) = if *has_error { ("◀ failed", BAD) } else { ("◀ output", DIM) };
            let saved = format!("\n  {}", paint(GOOD, &format!("saved {}", name_some(added_files, 5))));
            let saved = if added_files.is_empty() { "" } else { &saved };
            format!("{}\n{}{saved}", paint(style, title), excerpt(OUTPUT_LINES, DIM))
        }
        EventKind::Update => paint(DIM, content),
        EventKind::Warning => output::warning(content),
        EventKind::Solution | EventKind::Error | EventKind::Delta => return None,
    })
}

/// Indented lines; of too many, the first and the last.
fn block(text: &str, most: Option<usize>, style: Style) -> String {
    let text = printable(text);
    let width = most.map_or(usize::MAX, |_| LONGEST_LINE);
    let clip = |line: &str| match line.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    };
    let mut lines: Vec<_> = text.trim_matches('\n').lines().map(clip).collect();
    if let Some(most) = most.filter(|most| lines.len() > most + 1) {
        let gap = format!("… {} more lines …", lines.len() - most);
        lines.splice(most / 2..lines.len() - most / 2, [gap]);
    }
    lines.iter().map(|line| format!("  {}", paint(style, line))).collect::<Vec<_>>().join("\n")
}

fn summarise(result: &RunResult, place: &str) {
    if let Some(solution) = result.solution.as_ref().filter(|_| result.status.is_final()) {
        // In a pipe, the answer is not among these lines.
        if std::io::stdout().is_terminal() {
            output::note("");
        }
        output::print_markdown(solution);
    }
    output::note("");
    match result.failure() {
        Some(error) => output::print_error(&error),
        None => result.hint.iter().for_each(|hint| output::print_hint(hint)),
    }
    let (mark, ending) = match result.status {
        Status::Ok => (paint(GOOD, "✓"), "Answered".to_owned()),
        Status::Limit => (paint(WARNING, "!"), result.error.clone().unwrap_or_default()),
        Status::Interrupted => (paint(WARNING, "!"), "Cancelled".to_owned()),
        Status::Error => (paint(BAD, "✗"), "Failed".to_owned()),
    };
    let names: Vec<_> = result.outputs.iter().map(|path| path.trim_start_matches("agent_outputs/")).collect();
    let files = if names.is_empty() { "no files".to_owned() } else { name_some(&names, 4) };
    let (steps, time) = (count(result.usage.requests as usize, "step"), output::seconds(result.duration_seconds));
    let totals = format!("{files} · {steps}, {} · {time} · {place}", output::spending(&result.usage));
    output::note(&format!("{mark} {} · {}", paint(BOLD, &ending), printable(&totals)));
}
