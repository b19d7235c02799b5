//! The loop: ask the model, run what it calls, and go on until it answers.

mod budget;
mod prompt;
mod reading;
mod window;

pub use budget::Limit;
pub use prompt::{Briefing, system_prompt};
pub use reading::Reading;

use self::budget::Meter;
use self::window::Window;
use crate::config::{Config, Secrets};
use crate::conversation::{Message, Reply, Stop, ToolCall, ToolResult, unanswered_calls};
use crate::error::{Error, Result};
use crate::event::EventKind;
use crate::model::{Model, ModelError, Request};
use crate::record::Journal;
use crate::tools::{CallContext, Toolbox, code_of};

/// How many replies in a row may have neither an answer nor a call.
const MOST_IDLE_REPLIES: u32 = 3;
const CUT: &str = "The conversation outgrew the model's context: old results were dropped.";

pub enum Ending {
    Answered(String),
    /// A budget ran out. The answer is the model's best so far.
    Limited {
        limit: Limit,
        answer: Option<String>,
    },
}

pub struct Agent<'a> {
    model: &'a dyn Model,
    tools: &'a Toolbox,
    context: CallContext<'a>,
    journal: &'a mut Journal,
    secrets: &'a Secrets,
    window: Window,
    meter: Meter,
}

/// What the agent works with.
pub struct Equipment<'a> {
    pub config: &'a Config,
    pub model: &'a dyn Model,
    pub tools: &'a Toolbox,
    pub context: CallContext<'a>,
    pub secrets: &'a Secrets,
}

impl<'a> Agent<'a> {
    /// Takes up wherever the journal stands, so a new run and a resumed one are the same thing.
    pub fn new(equipment: Equipment<'a>, journal: &'a mut Journal) -> Self {
        let Equipment { config, model, tools, context, secrets } = equipment;
        let window = Window::new(journal.transcript(), config.llm.context_window);
        let meter = Meter::start(&config.budget, journal.transcript().usages());
        Self { model, tools, context, journal, secrets, window, meter }
    }

    pub async fn run(mut self) -> Result<Ending> {
        let announced = self.meter.announced_in(self.journal.transcript().own());
        let mut idle_replies = 0;
        loop {
            for call in unanswered_calls(self.window.messages()) {
                self.call(&call).await?;
            }
            if let Some(Message::Assistant(reply)) = self.window.messages().last() {
                if let Some(answer) = Reading::of(reply).answer {
                    return Ok(match announced {
                        Some(limit) => Ending::Limited { limit, answer: Some(answer) },
                        None => Ending::Answered(answer),
                    });
                }
                idle_replies += 1;
                self.add(Message::Note { text: nudge(reply, idle_replies)? })?;
            } else {
                idle_replies = 0;
            }
            if let Some(limit) = announced.or(self.meter.exhausted()) {
                return Ok(Ending::Limited { limit, answer: self.best_answer(limit).await? });
            }
            self.meter.deadline().bound(self.ask(false)).await.transpose()?;
        }
    }

    /// One step: the model's next reply, recorded and announced.
    async fn ask(&mut self, answer_now: bool) -> Result<Reading> {
        if self.window.make_room() {
            self.context.reporter.warning(CUT);
        }
        let mut reply = loop {
            let (system, tools) = (&self.journal.transcript().header.system_prompt, self.tools.specs());
            let request = Request {
                system,
                messages: self.window.messages(),
                tools,
                answer_now,
                cache_key: self.context.chat_id,
            };
            match self.model.reply(request, self.context.reporter).await {
                Ok(reply) => break reply,
                Err(ModelError::Other(error)) => return Err(error),
                Err(ModelError::ContextTooLong(complaint)) => {
                    self.window.shrink_after_refusal(&complaint)?;
                    self.context.reporter.warning(CUT);
                }
            }
        };
        tracing::debug!(usage = ?reply.usage, stop = ?reply.stop, calls = reply.calls.len(), "the model has replied");
        reply.usage.requests = 1;
        self.secrets.scrub_reply(&mut reply);
        if answer_now {
            // Not every server honours the ban on calls.
            reply = Reply { calls: Vec::new(), native: None, commentary: false, ..reply };
        }
        let (reading, usage) = (Reading::of(&reply), reply.usage);
        self.add(Message::Assistant(reply))?;
        reading.thoughts.iter().for_each(|text| self.context.reporter.emit(EventKind::Thought, text));
        reading.remarks.iter().for_each(|text| self.context.reporter.emit(EventKind::Feedback, text));
        self.meter.spend(usage)?;
        Ok(reading)
    }

    async fn call(&mut self, call: &ToolCall) -> Result<()> {
        let reporter = self.context.reporter;
        reporter.emit(EventKind::plan_of(call), code_of(call).map_or_else(|| call.arguments.clone(), |(_, code)| code));
        let context = CallContext { call_id: &call.id, ..self.context };
        let mut result = match self.meter.deadline().bound(self.tools.call(call, &context)).await {
            Some(result) => result?,
            None => ToolResult::interrupted(call),
        };
        tracing::debug!(tool = call.name, bytes = result.text.len(), "a call has finished");
        self.secrets.scrub(&mut result.text);
        let (output, text) = (EventKind::output_of(&result), result.text.clone());
        self.add(Message::Tool(result))?;
        reporter.emit(output, text);
        Ok(())
    }

    async fn best_answer(&mut self, limit: Limit) -> Result<Option<String>> {
        self.context.reporter.warning(format!("The {limit} is spent: asking the model for its best answer so far."));
        self.add(Message::Note { text: limit.last_call() })?;
        match self.ask(true).await {
            Ok(reading) => Ok(reading.answer),
            Err(error) => {
                self.context.reporter.warning(format!("The model gave no last answer: {error}"));
                Ok(None)
            }
        }
    }

    fn add(&mut self, message: Message) -> Result<()> {
        self.journal.append(message.clone())?;
        self.window.push(message);
        Ok(())
    }
}

/// What to say to a model whose reply had neither an answer nor a call.
fn nudge(reply: &Reply, times_in_a_row: u32) -> Result<String> {
    match reply.stop {
        Stop::Refused => Err(Error::failed(format!("the model declined to go on. {}", reply.text).trim_end())),
        Stop::Truncated if times_in_a_row > MOST_IDLE_REPLIES => {
            Err(Error::failed("the model's replies keep being cut off").hint("raise llm.max_output_tokens"))
        }
        Stop::Complete if times_in_a_row > MOST_IDLE_REPLIES => {
            Err(Error::failed(format!("the model replied {times_in_a_row} times with no answer and no tool call")))
        }
        Stop::Truncated => Ok("That reply was cut off at the output limit. Give it again, whole and shorter.".into()),
        Stop::Complete => Ok("That reply had no answer and no tool call. Call a tool, or give your answer.".into()),
    }
}
