//! Which runs a batch is made of: every prompt, on every model, so many times.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::prompts::{self, Located};
use super::summary::Row;
use crate::config::{Backend, BatchItem, Llm, Provider, Settings, Text, TextOr};
use crate::error::{Error, Result};

const MOST_RUNS: usize = 100_000;
const MOST_WORKSPACES: usize = 5_000;

#[derive(Debug, Clone)]
pub struct Plan {
    /// Each has an id of its own, absolute paths, and the batch's `verify` unless it brought one.
    pub items: Vec<BatchItem>,
    pub models: Vec<Contender>,
    pub repeats: usize,
}

#[derive(Debug, Clone)]
pub struct Contender {
    /// The model's name, with as much more as tells it from the others.
    pub label: String,
    pub llm: Llm,
}

#[derive(Debug, Clone)]
pub struct Planned<'a> {
    pub run_name: String,
    pub item: &'a BatchItem,
    /// An index into [`Plan::models`].
    pub model: usize,
    /// From 1.
    pub repeat: usize,
}

impl Plan {
    /// Reads and checks every prompt.
    pub fn new(settings: &Settings) -> Result<Self> {
        let Settings { config, env, .. } = settings;
        let listed = (1..).zip(config.batch.prompts.iter().cloned());
        let mut located: Vec<_> =
            listed.map(|(n, item)| Located::new(format!("prompt {n} of the batch"), item)).collect();
        if let Some(file) = &config.batch.prompts_file {
            let name = env.show(file);
            let read = prompts::read(file, &name)?;
            if read.is_empty() {
                return Err(Error::usage(format!("{name} holds no prompts")));
            }
            located.extend(read);
        }
        let plan = Self::of(checked(located, settings)?, settings);
        plan.check_verifier(settings)?;
        if plan.workspaces() > MOST_WORKSPACES {
            let message = format!("the batch has {} workspaces, and the limit is {MOST_WORKSPACES}", plan.workspaces());
            return Err(Error::usage(message).hint("split the prompts"));
        }
        match plan.len() {
            0 => {
                Err(Error::usage("the batch has no prompts").hint("give batch.prompts, --batch-query or --batch-file"))
            }
            1..=MOST_RUNS => Ok(plan),
            runs => Err(Error::usage(format!("the batch has {runs} runs, and the limit is {MOST_RUNS}"))
                .hint("split the prompts, or lower batch.repeats")),
        }
    }

    /// From a config in which a batch has recorded its items.
    pub(super) fn recorded(settings: &Settings) -> Self {
        let items = settings.config.batch.prompts.iter().map(|item| Located::new(String::new(), item.clone()).item);
        Self::of(items.collect(), settings)
    }

    fn of(items: Vec<BatchItem>, settings: &Settings) -> Self {
        Self { items, models: contenders(settings), repeats: settings.config.batch.repeats.get() as usize }
    }

    pub fn len(&self) -> usize {
        self.items.len().saturating_mul(self.models.len()).saturating_mul(self.repeats)
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// How many different sources the runs start from.
    pub(super) fn workspaces(&self) -> usize {
        self.items.iter().map(|item| &item.workspace).collect::<HashSet<_>>().len()
    }

    /// Runs are in the order of the prompts, so a batch that stops early has still tried all models alike.
    pub fn run(&self, index: usize) -> Planned<'_> {
        let (cell, repeat) = (index / self.repeats, index % self.repeats + 1);
        let (item, model) = (&self.items[cell / self.models.len()], cell % self.models.len());
        Planned { run_name: format!("run_{:03}", index + 1), item, model, repeat }
    }

    pub fn runs(&self) -> impl Iterator<Item = Planned<'_>> {
        (0..self.len()).map(|index| self.run(index))
    }

    /// A pending row for each run.
    pub fn rows(&self) -> Vec<Row> {
        self.runs().map(|run| Row::pending(&run, &self.models[run.model].label)).collect()
    }

    fn check_verifier(&self, settings: &Settings) -> Result<()> {
        let execution = &settings.config.execution;
        if execution.backend == Backend::Disabled && self.items.iter().any(|item| item.verify.is_some()) {
            return Err(Error::usage("`verify` runs in the sandbox, and execution.backend is disabled"));
        }
        let Some(typed) = &settings.config.batch.verify_files else { return Ok(()) };
        let problem = |what: &str| Error::usage(format!("batch.verify_files: {} {what}", settings.env.show(typed)));
        let folder =
            typed.canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| problem("is not a folder"))?;
        let mut mounted = execution.mounts.iter().filter_map(|mount| mount.source.canonicalize().ok());
        if mounted.any(|source| folder.starts_with(source)) {
            return Err(problem("is inside one of execution.mounts, where the agent could read it").hint("move it out"));
        }
        Ok(())
    }
}

/// The ids of items, each given with its place. The results would count two with one id as tries at the same prompt.
pub fn distinct_ids<'a>(items: impl Iterator<Item = (impl Display, &'a BatchItem)>) -> Result<HashSet<String>> {
    let mut places = HashMap::new();
    for (place, Text(id)) in items.filter_map(|(place, item)| Some((place, item.id.as_ref()?))) {
        if let Some(first) = places.get(id) {
            return Err(Error::usage(format!("{place}: the id `{id}` is already that of {first}"))
                .hint("give each prompt an id of its own; the batch's `repeats` runs one several times"));
        }
        places.insert(id.clone(), place);
    }
    Ok(places.into_keys().collect())
}

fn checked(located: Vec<Located>, settings: &Settings) -> Result<Vec<BatchItem>> {
    let given = distinct_ids(located.iter().map(|Located { place, item }| (place, item)))?;
    let complete = |(number, Located { place, mut item }): (usize, Located)| {
        if item.prompt.trim().is_empty() {
            return Err(Error::usage(format!("{place}: the prompt is empty")).hint("write one, or remove the entry"));
        }
        item.workspace = item.workspace.map(|path| settings.env.path(path));
        if let Some(path) = item.workspace.as_ref().filter(|path| !path.is_dir()) {
            return Err(Error::usage(format!("{place}: the workspace {} is not a folder", settings.env.show(path)))
                .hint("a relative path starts at the working directory"));
        }
        item.verify = item.verify.or(settings.config.batch.verify.clone()).filter(|command| !command.trim().is_empty());
        if let Some(value) = item.verify.as_deref().filter(|verify| is_mere_value(verify)) {
            return Err(Error::usage(format!("{place}: `verify` is `{value}`, which is no shell command"))
                .hint("write a command, such as `grep -qw 42 $FARADAY_ANSWER`, or leave it empty"));
        }
        let mut ids = std::iter::successors(Some(number.to_string()), |taken| Some(format!("{taken}_")));
        item.id = item.id.or_else(|| ids.find(|id| !given.contains(id)).map(Text));
        Ok(item)
    };
    (1..).zip(located).map(complete).collect()
}

/// A spreadsheet's `TRUE`, or an expected answer, in place of a command. Only `true` and `false` are both.
fn is_mere_value(verify: &str) -> bool {
    let word = verify.trim();
    let is_switch = ["true", "false", "yes", "no"].iter().any(|switch| word.eq_ignore_ascii_case(switch));
    (is_switch || word.parse::<f64>().is_ok()) && !["true", "false"].contains(&word)
}

fn contenders(settings: &Settings) -> Vec<Contender> {
    let Settings { config, env, .. } = settings;
    let listed = config.batch.models.iter().map(|model| match model {
        TextOr::Text(name) => config.llm.with_model(name),
        TextOr::Section(llm) => llm.clone(),
    });
    let llms: Vec<_> = listed.chain(config.batch.models.is_empty().then(|| config.llm.clone())).collect();
    let contender = |(index, llm): (usize, &Llm)| {
        let name = llm.model_name();
        let shown = if llm.provider == Provider::Script { env.show(&env.path(name)) } else { name.into() };
        let namesakes: Vec<_> = llms.iter().filter(|other| other.model_name() == name).collect();
        let label = match (namesakes.len(), namesakes.iter().filter(|other| other.provider == llm.provider).count()) {
            (1, _) => shown,
            (_, 1) => format!("{}:{shown}", llm.provider),
            _ => format!("{shown} #{}", index + 1),
        };
        Contender { label, llm: llm.clone() }
    };
    llms.iter().enumerate().map(contender).collect()
}
