//! A batch as the user watches it: a line for each run that ends, over a bar with the totals so far.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::totals;
use crate::cli::display::{Format, render};
use crate::cli::output::{self, BAD, BOLD, DIM, GOOD, WARNING, paint, printable};
use crate::conversation::Usage;
use crate::event::{Event, EventKind};
use crate::report::wording::one_line;
use crate::run::batch::{Audience, Row, RunState, Summary};
use crate::util::count;

const EXCERPT: usize = 100;

pub struct BatchDisplay {
    format: Format,
    /// Hidden off a terminal.
    bar: ProgressBar,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    total: usize,
    names_models: bool,
    running: HashSet<String>,
    /// Those among them that have had a call answered.
    at_work: HashSet<String>,
    ended: HashSet<String>,
    failed: usize,
    wrong: usize,
    usage: Usage,
    /// When this invocation began, and how many runs had ended by then.
    start: Option<(Instant, usize)>,
    /// What a hundred runs all say is shown once.
    said: HashSet<String>,
}

impl Tally {
    /// Whether the row is news.
    fn take_in(&mut self, row: &Row) -> bool {
        if row.status == RunState::Running {
            self.running.insert(row.run_name.clone());
            return false;
        }
        self.running.remove(&row.run_name);
        self.at_work.remove(&row.run_name);
        let is_news = row.status.has_ended() && self.ended.insert(row.run_name.clone());
        if is_news {
            self.failed += usize::from(row.status == RunState::Error);
            self.wrong += usize::from(row.passed == Some(false));
            self.usage += row.usage;
        }
        is_news
    }

    /// Warnings are, and what a run says while it waits to get to work.
    fn is_news(&mut self, event: &Event) -> bool {
        let is_at_work = event.run_name.as_ref().is_some_and(|name| self.at_work.contains(name));
        match event.kind {
            EventKind::ToolOutput { .. } => self.at_work.extend(event.run_name.clone()),
            EventKind::Update if is_at_work => {}
            EventKind::Update | EventKind::Warning => return self.said.insert(event.content.clone()),
            _ => {}
        }
        false
    }

    fn status(&self) -> String {
        let counts = [(self.running.len(), "running"), (self.failed, "failed"), (self.wrong, "wrong")];
        let counts =
            counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}"));
        let time_left = self.start.filter(|(_, before)| self.ended.len() > *before).map(|(start, before)| {
            let pace = start.elapsed().as_secs_f64() / (self.ended.len() - before) as f64;
            format!("about {} left", output::seconds(pace * self.total.saturating_sub(self.ended.len()) as f64))
        });
        counts.chain([output::spending(&self.usage)]).chain(time_left).collect::<Vec<_>>().join(" · ")
    }
}

impl BatchDisplay {
    pub fn new(format: Format) -> Self {
        format.start_log();
        let style = ProgressStyle::with_template("{spinner:.cyan} {bar:24.cyan/dim} {pos}/{len} {wide_msg:.dim}");
        let bar = ProgressBar::hidden()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━╸─"));
        Self { format, bar, tally: Mutex::default() }
    }

    /// Ends with the table of models, which goes to stdout.
    pub fn finish(&self, summary: &Summary) {
        self.bar.finish_and_clear();
        if !self.format.json {
            output::note("");
            totals::table(&summary.models).iter().for_each(|line| output::print(line));
            summary.comparison.iter().for_each(|comparison| output::print(&printable(&format!("\n{comparison}"))));
            output::note("");
        }
        let others =
            [(summary.failed_runs, "failed"), (summary.skipped_runs, "skipped"), (summary.pending_runs, "unfinished")];
        let others: String =
            others.iter().filter(|(number, _)| *number > 0).map(|(n, what)| format!(", {n} {what}")).collect();
        let mark = if others.is_empty() { paint(GOOD, "✓") } else { paint(BAD, "✗") };
        let answered = format!("{} of {} answered{others}", summary.completed_runs, count(summary.runs.len(), "run"));
        let spent = output::spending(&summary.runs.iter().map(|row| row.usage).sum());
        output::note(&format!(
            "{mark} {} · {spent} · {}",
            paint(BOLD, &answered),
            output::seconds(summary.duration_seconds)
        ));
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, line: &str) {
        self.bar.suspend(|| output::note(line));
    }

    fn refresh(&self, tally: &Tally) {
        self.bar.set_position(tally.ended.len() as u64);
        self.bar.set_message(tally.status());
    }
}

impl Audience for BatchDisplay {
    fn begin(&self, summary: &Summary) {
        let mut tally = self.tally();
        summary.runs.iter().for_each(|row| _ = tally.take_in(row));
        (tally.total, tally.names_models) = (summary.runs.len(), summary.models.len() > 1);
        tally.start = Some((Instant::now(), tally.ended.len()));
        if self.format.json {
            return;
        }
        let done = if tally.ended.is_empty() { String::new() } else { format!(", {} done before", tally.ended.len()) };
        let (runs, at_once) = (count(tally.total, "run"), summary.max_concurrency.min(tally.total));
        self.note(&paint(BOLD, &format!("{}: {runs}, {at_once} at a time{done}", summary.batch_id)));
        self.bar.set_length(tally.total as u64);
        self.refresh(&tally);
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
        if !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn event(&self, event: &Event) {
        if self.format.json {
            return output::print_json(event);
        }
        let is_shown = self.format.debug || self.tally().is_news(event);
        if let Some(text) = is_shown.then(|| render(&event.kind, &event.content, self.format.debug)).flatten() {
            let prefix = event.run_name.as_ref().map(|name| paint(DIM, &format!("{name}: ")));
            self.note(&format!("{}{}", prefix.unwrap_or_default(), text.trim_start_matches('\n')));
        }
    }

    fn row(&self, row: &Row) {
        let mut tally = self.tally();
        if tally.take_in(row) && !self.format.json {
            let position = paint(DIM, &format!("[{}/{}]", tally.ended.len(), tally.total));
            self.note(&format!("{position} {}", line(row, tally.names_models)));
        }
        self.refresh(&tally);
    }
}

fn line(row: &Row, names_model: bool) -> String {
    let (style, ending) = match (row.status, row.passed) {
        (RunState::Error, _) => (BAD, "✗ failed"),
        (_, Some(true)) => (GOOD, "✓ passed"),
        (_, Some(false)) => (WARNING, "✗ wrong"),
        (RunState::Limit, _) => (WARNING, "! at its budget"),
        _ => (GOOD, "✓ answered"),
    };
    let is_named = !row.id.bytes().all(|byte| byte.is_ascii_digit());
    let names = [Some(&row.run_name), is_named.then_some(&row.id), names_model.then_some(&row.model)];
    let names: Vec<_> = names.into_iter().flatten().map(|name| one_line(name, EXCERPT)).collect();
    let detail = match (row.status, &row.solution, &row.last_error) {
        (RunState::Error, _, Some(error)) => one_line(error, 4 * EXCERPT),
        (_, Some(text), _) | (_, _, Some(text)) => one_line(text, EXCERPT),
        _ => String::new(),
    };
    // A broken verifier would otherwise pass for a model that is always wrong.
    let objection = row.verifier_output.as_ref().filter(|_| row.passed == Some(false));
    let objection = objection.map(|output| format!(" (verifier: {})", one_line(output, EXCERPT))).unwrap_or_default();
    format!("{} {} {}", printable(&names.join(" ")), paint(style, ending), paint(DIM, &(detail + &objection)))
}
