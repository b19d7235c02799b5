//! What the rows of a batch say about each model.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::summary::{Row, RunState};
use crate::conversation::Usage;
use crate::util::count;

/// The normal quantile for 95%.
const Z: f64 = 1.959_963_984_540_054;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelTotals {
    pub model: String,
    pub runs: usize,
    pub answered: usize,
    pub passed: usize,
    pub wrong: usize,
    /// Runs that failed before they could be judged. They are no part of the pass rate.
    pub errors: usize,
    /// The mean over prompts of each prompt's share of passes.
    pub pass_rate: Option<f64>,
    /// The ends of its 95% interval.
    pub pass_rate_low: Option<f64>,
    pub pass_rate_high: Option<f64>,
    /// Of the runs that have a score.
    pub mean_score: Option<f64>,
    /// Runs that were judged and have none.
    pub unscored: usize,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
    /// Summed over runs.
    pub duration_seconds: f64,
}

impl ModelTotals {
    fn of(model: &str, rows: &[&Row]) -> Self {
        let number = |holds: fn(&Row) -> bool| rows.iter().filter(|row| holds(row)).count();
        let (passed, wrong) = (number(|row| row.passed == Some(true)), number(|row| row.passed == Some(false)));
        let rates: Vec<_> = pass_rates(rows.iter().copied()).into_values().collect();
        let interval = interval(&rates, passed + wrong);
        let usage: Usage = rows.iter().map(|row| row.usage).sum();
        Self {
            model: model.into(),
            runs: rows.len(),
            answered: number(|row| row.status.is_answered()),
            passed,
            wrong,
            errors: number(|row| row.status == RunState::Error),
            pass_rate: mean(&rates),
            pass_rate_low: interval.map(|(low, _)| low),
            pass_rate_high: interval.map(|(_, high)| high),
            mean_score: mean(&per_prompt(rows.iter().copied(), |row| row.score).into_values().collect::<Vec<_>>()),
            unscored: number(|row| row.passed.is_some() && row.score.is_none()),
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost_usd: usage.cost_usd,
            duration_seconds: rows.iter().filter_map(|row| row.duration_seconds).fold(0.0, |sum, time| sum + time),
        }
    }
}

/// In the order in which the models first appear.
pub(super) fn totals(rows: &[Row]) -> Vec<ModelTotals> {
    let mut groups: Vec<(&str, Vec<&Row>)> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|(model, _)| *model == row.model) {
            Some((_, group)) => group.push(row),
            None => groups.push((&row.model, vec![row])),
        }
    }
    groups.iter().map(|(model, rows)| ModelTotals::of(model, rows)).collect()
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// Each prompt's mean, over the runs that have a value.
fn per_prompt<'a>(rows: impl Iterator<Item = &'a Row>, value: fn(&Row) -> Option<f64>) -> BTreeMap<&'a str, f64> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    rows.for_each(|row| values.entry(row.id.as_str()).or_default().extend(value(row)));
    values.into_iter().filter_map(|(id, values)| Some((id, mean(&values)?))).collect()
}

fn pass_rates<'a>(rows: impl Iterator<Item = &'a Row>) -> BTreeMap<&'a str, f64> {
    per_prompt(rows, |row| row.passed.map(f64::from))
}

/// Wilson's interval, at the number of independent trials that the runs are worth.
fn interval(rates: &[f64], runs: usize) -> Option<(f64, f64)> {
    let rate = mean(rates)?;
    let trials = effective_trials(rates, rate, runs as f64);
    let shrink = Z * Z / trials;
    let centre = (rate + shrink / 2.0) / (1.0 + shrink);
    let reach = Z * (rate * (1.0 - rate) / trials + shrink / (4.0 * trials)).sqrt() / (1.0 + shrink);
    Some(((centre - reach).clamp(0.0, rate), (centre + reach).clamp(rate, 1.0)))
}

/// Repeats of a prompt tend to agree, so they are worth from one trial for each prompt to one for each run.
/// The spread between prompts says which (Korn and Graubard, 1998).
fn effective_trials(rates: &[f64], rate: f64, runs: f64) -> f64 {
    let (prompts, freedom) = (rates.len() as f64, rates.len() - 1);
    if freedom == 0 || rate == 0.0 || rate == 1.0 {
        return prompts;
    }
    let variance = rates.iter().map(|each| (each - rate).powi(2)).sum::<f64>() / freedom as f64 / prompts;
    // Only the rarer outcome shows a spread. One failure must not make a model look surer than none.
    let shown = prompts * runs * rate.min(1.0 - rate);
    ((rate * (1.0 - rate) / variance).min(runs).min(shown) * (Z / student(freedom)).powi(2)).max(prompts)
}

/// Student's quantile for 95%: from a table, and then by the Cornish-Fisher series, to three decimals.
fn student(freedom: usize) -> f64 {
    const FIRST: [f64; 4] = [12.7062, 4.3027, 3.1824, 2.7764];
    const SERIES: [f64; 5] = [Z, 2.37227, 2.8225, 2.55585, 1.58953];
    let series = || SERIES.iter().rev().fold(0.0, |sum, term| sum / freedom as f64 + term);
    FIRST.get(freedom - 1).copied().unwrap_or_else(series)
}

/// The two models with the highest pass rates, prompt by prompt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub leader: String,
    pub runner_up: String,
    /// The prompts on which the leader passed more often, and less often.
    pub wins: usize,
    pub losses: usize,
    /// Of the two-sided sign test.
    pub p_value: f64,
}

impl Comparison {
    pub(super) fn of(models: &[ModelTotals], rows: &[Row]) -> Option<Self> {
        let mut ranked: Vec<_> = models.iter().filter_map(|totals| Some((totals.pass_rate?, &totals.model))).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let [(_, leader), (_, runner_up), ..] = ranked[..] else { return None };
        let [ours, theirs] = [leader, runner_up].map(|model| pass_rates(rows.iter().filter(|row| row.model == *model)));
        let leads = || ours.iter().filter_map(|(id, rate)| Some(rate - theirs.get(id)?));
        let (wins, losses) = (leads().filter(|lead| *lead > 0.0).count(), leads().filter(|lead| *lead < 0.0).count());
        Some(Self {
            leader: leader.clone(),
            runner_up: runner_up.clone(),
            wins,
            losses,
            p_value: sign_test(wins, losses),
        })
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { leader, runner_up, wins, losses, p_value } = self;
        if wins + losses == 0 {
            return write!(f, "{leader} and {runner_up} did equally well on every prompt.");
        }
        let p = if *p_value < 0.001 { "p < 0.001".into() } else { format!("p = {p_value:.3}") };
        let reading = if *p_value < 0.05 { "unlikely to be chance" } else { "which may be chance" };
        let wins = count(*wins, "prompt");
        write!(f, "{leader} did better than {runner_up} on {wins} and worse on {losses}, {reading} (sign test, {p}).")
    }
}

fn sign_test(wins: usize, losses: usize) -> f64 {
    let trials = wins.saturating_add(losses) as f64;
    // In logarithms, since 2 to the power of a thousand prompts is out of range.
    let next = |log_chance: &mut f64, k: usize| {
        let chance = log_chance.exp();
        *log_chance += ((trials - k as f64) / (k as f64 + 1.0)).ln();
        Some(chance)
    };
    let tail: f64 = (0..=wins.min(losses)).scan(-trials * std::f64::consts::LN_2, next).sum();
    (2.0 * tail).min(1.0)
}
