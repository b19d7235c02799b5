//! Counting a run against its budgets.

use std::fmt;

use tokio::time::Instant;

use crate::config::{Budget, Duration};
use crate::conversation::{Message, Usage};
use crate::error::{Error, Result};
use crate::record::Entry;
use crate::util::count;

/// A budget that has run out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Steps(u32),
    Tokens(u64),
    Usd(f64),
    Time(Duration),
}

impl Limit {
    pub fn setting(self) -> &'static str {
        match self {
            Self::Steps(_) => "budget.steps (--max-steps)",
            Self::Tokens(_) => "budget.tokens",
            Self::Usd(_) => "budget.usd",
            Self::Time(_) => "budget.time",
        }
    }

    /// What the model is told.
    pub(super) fn last_call(self) -> String {
        format!(
            "The {self} is spent. Call no more tools. Give your best answer now, and say what is unfinished or unverified."
        )
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Steps(steps) => write!(f, "budget of {}", count(*steps as usize, "step")),
            Self::Tokens(tokens) => write!(f, "budget of {tokens} tokens"),
            Self::Usd(usd) => write!(f, "budget of ${usd}"),
            Self::Time(time) => write!(f, "time budget of {time}"),
        }
    }
}

pub struct Meter {
    budget: Budget,
    spent: Usage,
    deadline: Deadline,
}

impl Meter {
    pub fn start(budget: &Budget, earlier: impl Iterator<Item = Usage>) -> Self {
        // One reply of unknown cost would make the sum unknown, and a resumed run's dollars endless.
        let spent = earlier.map(|usage| Usage { cost_usd: usage.cost_usd.or(Some(0.0)), ..usage }).sum();
        Self { budget: budget.clone(), spent, deadline: Deadline(budget.time.map(|time| Instant::now() + time.0)) }
    }

    /// Fails if the provider withholds a figure that a budget depends on: that budget would never run out.
    pub fn spend(&mut self, usage: Usage) -> Result<()> {
        self.spent += usage;
        if self.budget.usd.is_some() && usage.cost_usd.is_none() {
            return Err(Error::setup("budget.usd is set, but the provider reported no cost").hint("set llm.price"));
        }
        if (self.budget.tokens.is_some() || self.budget.usd.is_some()) && self.spent.tokens() == 0 {
            let error = Error::setup("a budget of tokens or dollars is set, but the provider reports no token counts");
            return Err(error.hint("use budget.steps or budget.time with this server"));
        }
        Ok(())
    }

    pub fn exhausted(&self) -> Option<Limit> {
        self.limits().find(|limit| match *limit {
            Limit::Time(_) => self.deadline.has_passed(),
            Limit::Steps(steps) => self.spent.requests >= steps.into(),
            Limit::Tokens(tokens) => self.spent.tokens() >= tokens,
            Limit::Usd(usd) => self.spent.cost_usd >= Some(usd),
        })
    }

    /// The budget that the model was told is spent, before the run was interrupted.
    pub fn announced_in(&self, entries: &[Entry]) -> Option<Limit> {
        self.limits().find(|limit| {
            let note = Message::Note { text: limit.last_call() };
            entries.iter().any(|entry| entry.message == note)
        })
    }

    fn limits(&self) -> impl Iterator<Item = Limit> {
        let Budget { steps, tokens, usd, time } = self.budget;
        let (steps, tokens) = (Limit::Steps(steps.get()), tokens.map(|tokens| Limit::Tokens(tokens.get())));
        [time.map(Limit::Time), Some(steps), tokens, usd.map(Limit::Usd)].into_iter().flatten()
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }
}

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// `None` if time runs out first. Work is then dropped, or not even begun.
    pub async fn bound<T>(self, work: impl Future<Output = T>) -> Option<T> {
        match self.0 {
            _ if self.has_passed() => None,
            Some(deadline) => tokio::time::timeout_at(deadline, work).await.ok(),
            None => Some(work.await),
        }
    }

    fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }
}
