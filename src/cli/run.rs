//! `faraday run`: one query, a batch or a chat, here or on a server.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::container::{Handover, Input};
use super::display::{Display, Format};
use super::output::{self, DIM, paint};
use super::{Exit, Invocation, batch, chat, container, remote, signals, upkeep};
use crate::config::{Env, InitMode, Overrides, Settings};
use crate::error::{Context, Error, Result};
use crate::event::Reporter;
use crate::record::{EventLog, Identity, atif};
use crate::run::advice::{resume_command, shell_word};
use crate::run::{Chat, Engine, Extras, Finished, Query, Session, context};
use crate::util::decode_text;

/// Beyond the context of any model.
const LONGEST_PROMPT: u64 = 16 * bytesize::MIB;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "RunArgs")]
pub struct Args {
    /// The question; `-` reads it from stdin. Without one: the config's batch, its `query`, or a chat
    #[arg(allow_negative_numbers = true)]
    pub prompt: Vec<String>,
    /// Put this file or folder in the workspace (repeatable)
    #[arg(long = "file", short, value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Continue this conversation, or give a new one this id
    #[arg(long, value_name = "ID")]
    pub chat_id: Option<String>,
    /// The id of this run
    #[arg(long, value_name = "ID")]
    pub query_id: Option<String>,
    /// Write the trajectory here as well
    #[arg(long, value_name = "FILE")]
    pub trajectory_path: Option<PathBuf>,
    /// The original's spelling of `faraday doctor`
    #[arg(long, hide = true)]
    check_tools: bool,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub remote: remote::Args,
}

/// What the user asked for.
pub enum Job {
    Query(String),
    Batch,
    Chat,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    if args.check_tools {
        return upkeep::doctor(args.overrides, invocation).await;
    }
    let identity = Identity::new(args.chat_id.clone(), args.query_id.clone());
    let planned = invocation.settings(args.overrides.clone()).and_then(|settings| Ok((args.job(&settings)?, settings)));
    let refuse = |error| Display::refuse(args.format, &identity, error);
    let (job, mut settings) = planned.map_err(refuse)?;
    if args.remote.server.is_some() {
        return remote::run(job, args, settings).await;
    }
    let handover = args.handover(&job, &settings);
    if let Some(exit) = container::hand_over(&mut settings, handover).await.map_err(refuse)? {
        return Ok(exit);
    }
    match job {
        Job::Query(prompt) => query(prompt, identity, args, settings).await,
        Job::Batch => batch::run(args, settings).await,
        Job::Chat => chat::run(args, settings).await,
    }
}

impl Args {
    fn handover(&self, job: &Job, settings: &Settings) -> Handover {
        let input = match job {
            Job::Query(prompt) if self.prompt == ["-"] => Input::Text(prompt.clone()),
            Job::Query(_) | Job::Batch => Input::Nothing,
            Job::Chat => Input::Inherited,
        };
        let writes = self.trajectory_path.iter().filter_map(|path| settings.env.path(path).parent().map(PathBuf::from));
        Handover { input, writes: writes.collect(), has_tools: false }
    }

    /// What the shell makes of `--file *.sdf`, beyond the first. It lands at one end of the prompt.
    fn stray_file(&self, env: &Env) -> Option<&String> {
        let is_stray = |path: PathBuf| {
            let is_alike =
                path.extension().is_some_and(|it| self.files.iter().any(|file| file.extension() == Some(it)));
            is_alike && path.exists() && self.files.iter().all(|file| env.path(file) != path)
        };
        let mut ends = self.prompt.first().into_iter().chain(self.prompt.last());
        ends.find(|word| !word.is_empty() && is_stray(env.path(word)))
    }

    /// What `--attach` picks up need not be the config's batch.
    fn names_one_run(&self) -> bool {
        (self.chat_id.is_some() || self.query_id.is_some() || self.trajectory_path.is_some())
            && self.remote.attach.is_none()
    }

    fn job(&self, settings: &Settings) -> Result<Job> {
        let config = &settings.config;
        match self.prompt.as_slice() {
            [_, ..] if self.overrides.names_a_batch() => Err(Error::usage("both a prompt and a batch are given")
                .hint("put the prompt in the batch with --batch-query, or drop the batch flags")),
            _ if let Some(word) = self.stray_file(&settings.env) => {
                Err(Error::usage(format!("{word} would be a word of the prompt, since --file takes one path"))
                    .hint("repeat --file or give it the folder; if this is the prompt, put all of it in quotes"))
            }
            [dash] if dash == "-" => decode_text(std::io::stdin(), LONGEST_PROMPT)
                .context("cannot read the prompt from stdin")
                .map(Job::Query),
            [_, ..] => Ok(Job::Query(self.prompt.join(" ").trim_start_matches(' ').into())),
            [] if config.batch.has_prompts() && self.names_one_run() => Err(Error::usage(
                "--chat-id, --query-id and --trajectory-path are for a single run, and this is a batch",
            )
            .hint("each run of a batch has its own; --previous-context starts them all from one conversation")),
            [] if config.batch.has_prompts() => Ok(Job::Batch),
            [] => match &config.query {
                Some(query) => Ok(Job::Query(query.clone())),
                None if self.remote.server.is_some() || (std::io::stdin().is_terminal() && !self.format.json) => {
                    Ok(Job::Chat)
                }
                None => Err(Error::usage("there is no prompt, and no terminal to chat in")
                    .hint("ask a question: faraday run \"…\"; or pipe one in: faraday run -")),
            },
        }
    }
}

async fn query(prompt: String, identity: Identity, args: Args, settings: Settings) -> Result<Exit> {
    let query = Query { prompt, files: args.files.clone(), ..Query::default() };
    let chat = async |engine: &Engine, events: &Arc<EventLog>| {
        recall_chat(engine, args.chat_id.as_deref(), &events.reporter()).await
    };
    let trajectory_path = args.trajectory_path.as_ref().map(|path| settings.env.path(path));
    watch(Watched { query, identity, format: args.format, trajectory_path }, settings, chat).await
}

/// An id also names a new chat, so a mistyped one is no error, and the user is told.
pub async fn recall_chat(engine: &Engine, chat_id: Option<&str>, reporter: &Reporter) -> Result<Chat> {
    let earlier = context::recall(engine, chat_id, reporter).await?;
    if chat_id.is_some() && earlier.messages.is_empty() {
        reporter.update("No earlier turns have this chat id, so this is a new chat.");
    }
    Ok(Chat { earlier, ..Chat::default() })
}

/// One run for the user to watch.
pub struct Watched {
    pub query: Query,
    pub identity: Identity,
    pub format: Format,
    pub trajectory_path: Option<PathBuf>,
}

pub async fn watch(
    Watched { query, identity, format, trajectory_path }: Watched,
    settings: Settings,
    chat: impl AsyncFnOnce(&Engine, &Arc<EventLog>) -> Result<Chat>,
) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let display = Display::new(format);
    let events = EventLog::new(identity, settings.secrets(), display.sink());
    let opening = async {
        let extras = Extras { asker: display.asker(), ..Extras::default() };
        let engine = Engine::start(settings, extras, &events.reporter()).await?;
        Ok(Session::new(engine.clone(), chat(&engine, &events).await?))
    };
    let Some(opened) = cancel.run_until_cancelled(opening).await else {
        display.abandon(Error::failed("the run was cancelled"), &events);
        return Ok(Exit::Interrupted);
    };
    let mut session = opened.map_err(|error| display.abandon(error, &events))?;
    let exit = turn(&mut session, query, &display, &events, &cancel).await.and_then(|(finished, exit)| {
        if !format.json {
            suggest_next(&finished, &session.engine().settings);
        }
        trajectory_path.map_or(Ok(()), |path| copy_trajectory(&finished, &path))?;
        Ok(exit)
    });
    close(session).await;
    exit
}

/// Puts one query to a session, and shows it to its end.
pub async fn turn(
    session: &mut Session,
    query: Query,
    display: &Display,
    events: &Arc<EventLog>,
    cancel: &CancellationToken,
) -> Result<(Finished, Exit)> {
    let finished = session.ask(query, events, cancel).await.map_err(|error| display.abandon(error, events))?;
    let exit = display.conclude(&finished, &session.engine().settings.env);
    Ok((finished, exit))
}

pub async fn close(session: Session) {
    let env = session.engine().settings.env.clone();
    match session.close().await {
        Ok(Some(copy)) => output::note(&paint(DIM, &format!("The workspace copy is kept in {}", env.show(&copy)))),
        Ok(None) => {}
        Err(error) => output::note(&output::warning(&error.with_remedy())),
    }
}

/// The commands that take a run further.
pub fn suggest_next(finished: &Finished, settings: &Settings) {
    let Finished { result, folder, location, .. } = finished;
    let Settings { config, env, .. } = settings;
    let suggest = |what: &str, command: String| output::note(&paint(DIM, &format!("  {what:<9} {command}")));
    if !result.status.is_final() {
        return suggest("Resume:", resume_command(folder.path(), env));
    }
    let kept = env.show_location(location);
    if !result.changed_files.is_empty() && config.runtime.workspace.init_mode == InitMode::Copy {
        suggest("Review:", format!("faraday diff {}", shell_word(&kept)));
    }
    let context = match config.persistence.db_messages {
        true => format!("--chat-id {}", shell_word(&result.chat_id)),
        false => format!("--previous-context {}", shell_word(&kept)),
    };
    let flags: String = settings.flags.iter().map(|word| format!("{} ", shell_word(word))).collect();
    suggest("Continue:", format!("faraday {flags}{context} \"…\""));
}

pub fn copy_trajectory(finished: &Finished, path: &Path) -> Result<()> {
    let trajectory = atif::trajectory(&finished.folder.metadata()?, &finished.folder.transcript()?);
    let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    // Written in place: the user may have named a link, a pipe or a device.
    made.and_then(|()| std::fs::write(path, format!("{trajectory:#}\n")))
        .with_context(|| format!("cannot write {}", path.display()))
}
