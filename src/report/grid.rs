//! A batch as a grid of prompts by models.

use std::collections::HashMap;

use serde::Serialize;

use crate::run::batch::{ModelTotals, Row, RunState, Summary};

/// Prompts on one page.
const PAGE: usize = 200;

#[derive(Serialize)]
pub struct Grid<'a> {
    id: &'a str,
    started_at: jiff::Timestamp,
    seconds: f64,
    is_finished: bool,
    prompt_count: usize,
    run_count: usize,
    models: &'a [ModelTotals],
    comparison: Option<String>,
    /// From 1.
    page: usize,
    pages: usize,
    prompts: Vec<Prompt<'a>>,
}

#[derive(Serialize)]
struct Prompt<'a> {
    id: &'a str,
    query: &'a str,
    /// For each model, its repeats.
    cells: Vec<Vec<Mark<'a>>>,
}

#[derive(Serialize)]
struct Mark<'a> {
    run_name: &'a str,
    /// `passed`, `wrong`, or for a run that was not judged, its status.
    outcome: &'static str,
    has_started: bool,
    score: Option<f64>,
    /// The answer, or why there is none.
    said: Option<&'a str>,
}

impl<'a> Grid<'a> {
    pub fn of(summary: &'a Summary, is_live: bool, page: usize) -> Self {
        let Summary { batch_id, models, runs, .. } = summary;
        let columns: HashMap<_, _> = models.iter().enumerate().map(|(index, totals)| (&totals.model, index)).collect();
        let prompt = |rows: &'a [Row]| {
            let mut cells: Vec<Vec<_>> = models.iter().map(|_| Vec::new()).collect();
            for row in rows {
                columns.get(&row.model).into_iter().for_each(|column| cells[*column].push(Mark::of(row, is_live)));
            }
            Prompt { id: &rows[0].id, query: &rows[0].query, cells }
        };
        let prompts: Vec<_> = runs.chunk_by(|a, b| a.id == b.id).collect();
        let pages = prompts.len().div_ceil(PAGE).max(1);
        let page = page.clamp(1, pages);
        Self {
            id: batch_id,
            started_at: summary.started_at,
            seconds: summary.duration_seconds,
            is_finished: summary.finished_at.is_some() && summary.pending_runs == 0,
            prompt_count: prompts.len(),
            run_count: runs.len(),
            models,
            comparison: summary.comparison.as_ref().map(ToString::to_string),
            page,
            pages,
            prompts: prompts.into_iter().skip((page - 1) * PAGE).take(PAGE).map(prompt).collect(),
        }
    }
}

impl<'a> Mark<'a> {
    fn of(row: &'a Row, is_live: bool) -> Self {
        // A batch that was killed has left its rows as they were.
        let status = if row.status == RunState::Running && !is_live { RunState::Interrupted } else { row.status };
        Self {
            run_name: &row.run_name,
            outcome: row.passed.map_or(status.as_str(), |passed| if passed { "passed" } else { "wrong" }),
            has_started: !matches!(row.status, RunState::Pending | RunState::Skipped),
            score: row.score,
            said: row.solution.as_deref().or(row.last_error.as_deref()),
        }
    }
}
