//! The viewer's list: runs, chats or batches, searched and cut into pages.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::conversation::Usage;
use crate::record::listing::{Listed, State};

const PAGE: usize = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Runs,
    Chats,
    Batches,
}

#[derive(Serialize)]
pub struct Catalogue<'a> {
    grouping: Grouping,
    search: &'a str,
    total: usize,
    /// From 1.
    page: usize,
    pages: usize,
    lines: Vec<Line<'a>>,
}

/// A run, or the runs of a chat or a batch.
#[derive(Serialize)]
struct Line<'a> {
    first: &'a Listed,
    latest: &'a Listed,
    place: &'a str,
    runs: usize,
    answered: usize,
    models: BTreeSet<&'a str>,
    status: State,
    usage: Option<Usage>,
}

impl<'a> Catalogue<'a> {
    /// `runs` are newest first. A group is found if one of its runs has every word of `search`.
    pub fn of(runs: &'a [Listed], grouping: Grouping, search: &'a str, page: usize) -> Self {
        let words: Vec<_> = search.split_whitespace().map(str::to_lowercase).collect();
        let mut groups = groups(runs, grouping);
        groups.retain(|group| words.is_empty() || group.iter().any(|run| has_words(run, &words)));
        let pages = groups.len().div_ceil(PAGE).max(1);
        let page = page.clamp(1, pages);
        let lines = groups.iter().skip((page - 1) * PAGE).take(PAGE).filter_map(|group| Line::of(group)).collect();
        Self { grouping, search, total: groups.len(), page, pages, lines }
    }
}

impl<'a> Line<'a> {
    fn of(group: &[&'a Listed]) -> Option<Self> {
        let (latest, first) = (*group.first()?, *group.last()?);
        let status = if group.iter().any(|run| run.status == State::Running) { State::Running } else { latest.status };
        let usage = group.iter().filter_map(|run| run.usage).reduce(|one, other| [one, other].into_iter().sum());
        let answered = group.iter().filter(|run| matches!(run.status, State::Ended(end) if end.is_final())).count();
        let models = group.iter().map(|run| run.model.as_str()).collect();
        Some(Self { first, latest, place: &latest.place, runs: group.len(), answered, models, status, usage })
    }
}

fn groups(runs: &[Listed], grouping: Grouping) -> Vec<Vec<&Listed>> {
    let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
    for run in runs {
        let key = match (grouping, &run.batch) {
            (Grouping::Runs, _) => &run.place,
            (Grouping::Chats, None) => &run.chat_id,
            (Grouping::Batches, Some(batch)) => batch,
            _ => continue,
        };
        let position = *positions.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(run);
    }
    groups
}

fn has_words(run: &Listed, words: &[String]) -> bool {
    let Listed { query, solution, name, model, query_id, chat_id, place, status, .. } = run;
    let (solution, name) = (solution.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default());
    let text = [query, solution, name, model, query_id, chat_id, place, status.as_str()].join("\n").to_lowercase();
    words.iter().all(|word| text.contains(word))
}
