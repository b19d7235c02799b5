//! What a replay does, in order, to go the way that the run went.

use std::collections::VecDeque;
use std::path::PathBuf;

use crate::config::Env;
use crate::conversation::{Message, ToolCall, ToolResult};
use crate::error::Result;
use crate::record::store::fetch;
use crate::record::{Entry, Metadata, RunFolder};
use crate::run::stage::FRESH_SANDBOX;
use crate::tools::code_of;

pub struct Plan {
    /// Why the run's settings, and the paths in its record, are not in force. `None` if all its code is the user's own.
    pub doubt: Option<&'static str>,
    /// The earlier turn whose files the first sandbox started with.
    pub inherited: Option<RunFolder>,
    pub actions: Vec<Action>,
}

pub enum Action {
    /// The run went on in a new sandbox, with its files and without its variables.
    Restart,
    AddFiles(Vec<PathBuf>),
    Call {
        step: String,
        call: ToolCall,
        recorded: ToolResult,
    },
    /// Nobody knows how far this call had got.
    Skip {
        step: String,
    },
}

impl Plan {
    pub async fn of(run: &RunFolder, metadata: &Metadata, env: &Env) -> Result<Self> {
        let transcript = run.transcript()?;
        let mut plan = match Self::of_own_folders(run, metadata, env).await {
            Ok(plan) => plan,
            Err(doubt) => {
                // The journal has the earlier turns' code too, which makes their files again.
                let mut plan = Self { doubt: Some(doubt), inherited: None, actions: Vec::new() };
                let copied = transcript.entries.iter().take_while(|entry| entry.copied).count();
                if metadata.previous_run.is_some() {
                    plan.follow(&transcript.entries[..copied], true);
                }
                plan
            }
        };
        plan.follow(transcript.own(), false);
        Ok(plan)
    }

    async fn of_own_folders(run: &RunFolder, metadata: &Metadata, env: &Env) -> Result<Self, &'static str> {
        if run.result().is_none() {
            Err("This run never ended, so nothing shows that it is yours")
        } else if !run.is_own(env) {
            Err("This run is someone else's, or its record has been edited")
        } else if !metadata.settings.cwd.is_dir() {
            Err("The folder that this run was started in is gone")
        } else {
            Self::lead_up_to(metadata, env).await.ok_or("The folder of an earlier turn is gone, or is not yours")
        }
    }

    /// The earlier turns that shared the run's sandbox, and the files before those.
    async fn lead_up_to(metadata: &Metadata, env: &Env) -> Option<Self> {
        let (mut turn, mut later_turns, mut inherited) = (metadata.clone(), Vec::new(), None);
        while let Some(location) = &turn.previous_run {
            let previous = fetch(location, env).await.ok().map(RunFolder::at).filter(|run| run.path().is_dir())?;
            if !turn.same_sandbox {
                inherited = Some(previous);
                break;
            }
            let earlier =
                previous.metadata().ok().filter(|it| it.started_at < turn.started_at && previous.is_own(env))?;
            // Each journal repeats the whole chat before it.
            let entries = previous.transcript().ok()?.own().to_vec();
            later_turns.push((entries, std::mem::replace(&mut turn, earlier).added_files));
        }
        let mut plan = Self { doubt: None, inherited, actions: Vec::new() };
        for (entries_before, mut added_files) in later_turns.into_iter().rev() {
            plan.follow(&entries_before, true);
            added_files.retain(|file| file.exists());
            plan.actions.extend((!added_files.is_empty()).then_some(Action::AddFiles(added_files)));
        }
        Some(plan)
    }

    fn follow(&mut self, entries: &[Entry], is_earlier: bool) {
        let (mut number, mut waiting) = (0, VecDeque::new());
        for entry in entries {
            match &entry.message {
                Message::User { .. } => number = 0,
                Message::Note { text } if text.contains(FRESH_SANDBOX) && !self.actions.is_empty() => {
                    self.actions.push(Action::Restart);
                }
                Message::Note { .. } => {}
                Message::Assistant(reply) => (number, waiting) = (number + 1, reply.calls.iter().collect()),
                Message::Tool(recorded) => {
                    let position = waiting.iter().position(|call| call.id == recorded.call_id);
                    let call = position.and_then(|position| waiting.remove(position));
                    let Some(call) = call.filter(|call| code_of(call).is_some()) else { continue };
                    let step = format!("step {number}{}", if is_earlier { " of an earlier turn" } else { "" });
                    self.actions.push(match *recorded == ToolResult::interrupted(call) {
                        true => Action::Skip { step },
                        false => Action::Call { step, call: call.clone(), recorded: recorded.clone() },
                    });
                }
            }
        }
    }
}
