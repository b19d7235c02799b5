//! A model behind an HTTP API: when to ask again, and what to tell the user when that will not help.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep, sleep_until};

use super::concessions::Concessions;
use super::endpoint::Endpoint;
use super::failure::{Cause, Failure};
use super::transport::Transport;
use super::wire::{Bill, Decoded, Prompt};
use super::{Model, ModelError, Request, cost, history};
use crate::config::{Env, Llm, Provider};
use crate::conversation::{Native, Reply, Stop};
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::util::{count, head_and_tail};

/// A provider that asks for more is out for the day, and the user had better hear of it.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A request that is refused this often while others get through will not get its turn, and each refusal pauses them.
const MOST_LOST_TURNS: usize = 50;
const LONGEST_QUOTE: usize = 1000;

pub struct Remote {
    llm: Llm,
    author: String,
    transport: Transport,
    shared: Mutex<Shared>,
}

/// What one run learns on behalf of all that use this model.
#[derive(Default)]
struct Shared {
    /// Until then, an address that cannot be reached is more likely wrong than down.
    was_reached: bool,
    replies: u64,
    paused_until: Option<Instant>,
    concessions: Concessions,
    said_usage_is_missing: bool,
}

impl Shared {
    fn note_reply(&mut self, concessions: &Concessions) {
        self.was_reached = true;
        self.replies += 1;
        self.concessions.absorb(concessions);
    }
}

impl Remote {
    pub fn new(llm: &Llm, env: &Env) -> Result<Self> {
        Ok(Self {
            llm: llm.clone(),
            author: format!("{}:{}", llm.provider, llm.model_name()),
            transport: Transport::new(Endpoint::new(llm, env)?, llm.timeout),
            shared: Mutex::default(),
        })
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn encode(&self, request: Request, concessions: &Concessions) -> Result<Vec<u8>> {
        let turns = history::turns(request.messages, &self.author, concessions);
        let prompt = Prompt { llm: &self.llm, request, turns: &turns, concessions };
        self.transport.endpoint.wire.encode(&prompt).context("cannot encode the request to the model")
    }

    async fn wait_out_rate_limit(&self) {
        let pause = || self.shared().paused_until.filter(|until| *until > Instant::now());
        while let Some(until) = pause() {
            sleep_until(until).await;
        }
    }

    /// How long to wait before asking again, if that is worth doing.
    fn plan_retry(&self, failure: &Failure, backoff: Option<Duration>) -> Option<Duration> {
        let mut shared = self.shared();
        shared.was_reached |= failure.cause != Cause::Unreachable;
        let may_pass = match failure.cause {
            Cause::Passing | Cause::RateLimit => failure.should_retry.unwrap_or(true),
            Cause::Rejected => failure.should_retry.unwrap_or(false),
            Cause::Unreachable => shared.was_reached,
            _ => false,
        };
        let wait =
            backoff.map(|backoff| failure.wait.unwrap_or(backoff)).filter(|wait| may_pass && *wait <= LONGEST_WAIT)?;
        if failure.cause == Cause::RateLimit {
            shared.paused_until = shared.paused_until.max(Some(Instant::now() + wait));
        }
        Some(wait)
    }

    fn complete(&self, decoded: Decoded, request: Request, reporter: &Reporter) -> Reply {
        let Decoded { mut reply, native, bill } = decoded;
        history::settle_ids(&mut reply, request.messages);
        disarm_unfinished_calls(&mut reply);
        reply.native = native.map(|data| Native { author: self.author.clone(), data });
        if let Some(Bill { usage, cache_writes }) = bill {
            reply.usage = usage;
            reply.usage.cost_usd = self.llm.price.map(|price| cost(&price, &usage, cache_writes)).or(usage.cost_usd);
        } else if !std::mem::replace(&mut self.shared().said_usage_is_missing, true) {
            reporter
                .warning("The model's server reports no token counts, so budgets of tokens and dollars cannot hold.");
        }
        reply.usage.requests = 1;
        reply
    }

    /// The provider's words, fit to be shown and stored.
    fn quote(&self, failure: &Failure) -> String {
        let words = self.transport.endpoint.redact(&failure.message);
        let words: Vec<_> =
            words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        head_and_tail(&words.join(" "), LONGEST_QUOTE).replace('\n', " ")
    }

    fn give_up(&self, failure: &Failure, attempts: usize) -> ModelError {
        let Endpoint { key_variable, .. } = &self.transport.endpoint;
        let (model, address, said) = (&self.author, self.transport.endpoint.address(), self.quote(failure));
        let tries = count(attempts, "attempt");
        ModelError::Other(match failure.cause {
            Cause::TooLong => return ModelError::ContextTooLong(said),
            Cause::Key => Error::setup(format!("{address} refused access: {said}")).hint(match key_variable {
                Some(variable) => format!("check the key in {variable}, and that it may use {model}"),
                None => "name the variable that holds this server's key in llm.api_key_env".into(),
            }),
            Cause::Quota => Error::setup(format!("the quota for {model} is spent: {said}"))
                .hint("add credit or raise the limit with the provider, or choose another model with --model"),
            Cause::NotFound => Error::setup(format!("{address} does not serve {model}: {said}"))
                .hint("check llm.model and llm.base_url, which usually ends in /v1; most local servers need llm.provider: openai-compatible"),
            Cause::NotAnApi => Error::setup(format!("{address} is not a model's API: {said}"))
                .hint("set llm.base_url to the address of the API itself, which usually ends in /v1"),
            Cause::NoTools => Error::setup(format!("{model} cannot call tools: {said}"))
                .hint("choose a model that can; start llama.cpp with --jinja, and vLLM with --enable-auto-tool-choice and --tool-call-parser"),
            Cause::Unreachable if !self.shared().was_reached => Error::setup(format!("cannot reach {address}: {said}"))
                .hint("check llm.base_url and the network, and that the server is running"),
            Cause::Rejected => Error::failed(format!("{model} rejected the request: {said}")),
            Cause::Oversized => Error::failed(format!("{model} failed: {said}")).hint("set llm.max_output_tokens"),
            Cause::RateLimit => Error::transient(format!("{model} is rate limited, after {tries}: {said}"))
                .hint("try again later, or with fewer runs at once (batch.max_concurrency)"),
            Cause::Passing | Cause::Unreachable => Error::transient(format!("{model} failed after {tries}: {said}"))
                .hint("try again later, or raise llm.max_retries"),
        })
    }
}

/// A call that was cut off can look whole: its arguments had not begun, or the server has closed their quotes and
/// braces. Half a script must not run, so they are opened again.
fn disarm_unfinished_calls(reply: &mut Reply) {
    match (reply.stop, reply.calls.last_mut()) {
        (Stop::Refused, _) => reply.calls.clear(),
        (Stop::Truncated, Some(call)) if call.parse_arguments().is_ok() => {
            call.arguments = call.arguments.trim_end().strip_suffix('}').unwrap_or("{").into();
        }
        _ => {}
    }
}

#[async_trait]
impl Model for Remote {
    async fn reply(&self, request: Request<'_>, reporter: &Reporter) -> Result<Reply, ModelError> {
        let retries = self.llm.max_retries as usize;
        let schedule = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(16))
            .with_max_times(retries)
            .with_jitter();
        let (mut backoff, mut attempt, mut lost_turns) = (schedule.build(), 1, 0);
        let mut concessions = self.shared().concessions.clone();
        let mut replies = self.shared().replies;
        loop {
            self.wait_out_rate_limit().await;
            let failure = match self.transport.exchange(self.encode(request, &concessions)?, reporter).await {
                Ok(decoded) => {
                    self.shared().note_reply(&concessions);
                    return Ok(self.complete(decoded, request, reporter));
                }
                Err(failure) => failure,
            };
            let said = self.quote(&failure);
            if let Some(how) = concessions.concede(&failure, request.messages) {
                reporter.warning(format!("The model refused the request: {said}. Asking again {how}."));
                continue;
            }
            let replies_before = std::mem::replace(&mut replies, self.shared().replies);
            // Runs under one limit take turns, and to lose a turn to another is no failure.
            if failure.cause == Cause::RateLimit && replies > replies_before && lost_turns < MOST_LOST_TURNS {
                lost_turns += attempt - 1;
                (backoff, attempt) = (schedule.build(), 1);
            }
            let wait = self
                .plan_retry(&failure, backoff.next())
                .ok_or_else(|| self.give_up(&failure, lost_turns + attempt))?;
            reporter.warning(format!(
                "The model failed: {said}. Retry {attempt} of {retries} in {:.1} s.",
                wait.as_secs_f64()
            ));
            sleep(wait).await;
            attempt += 1;
        }
    }

    fn knows_cost(&self) -> bool {
        self.llm.price.is_some() || self.llm.provider == Provider::OpenRouter
    }
}
