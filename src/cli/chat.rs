//! A chat at the terminal: one session, and so one live sandbox, for all its turns.

use std::sync::{Arc, Mutex, PoisonError};

use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Cmd, DefaultEditor, KeyCode, KeyEvent, Modifiers};
use tokio_util::sync::CancellationToken;

use super::display::Display;
use super::output::{self, BOLD, DIM, paint, printable};
use super::signals::ChatSignals;
use super::{Exit, run};
use crate::config::Settings;
use crate::conversation::Message;
use crate::error::{Context, Result};
use crate::network::Asker;
use crate::record::{EventLog, Identity};
use crate::run::{Engine, Extras, Finished, Query, Session, added};
use crate::util::blocking;

const KEYS: &str = "Ctrl-C stops a turn, Alt-Enter starts a new line, and Ctrl-D or `exit` leaves.";
const FAREWELLS: &[&str] = &["exit", "quit", "exit()", "quit()", ":q"];

/// The engine keeps one asker, but each turn has a display of its own, which a question must pause.
type CurrentAsker = Arc<Mutex<Option<Asker>>>;

pub async fn run(args: run::Args, settings: Settings) -> Result<Exit> {
    let (mut signals, asker) = (ChatSignals::listen()?, CurrentAsker::default());
    let chat_id = Identity::new(args.chat_id.clone(), None).chat_id;
    let opening = async |cancel: &CancellationToken| cancel.run_until_cancelled(open(&args, settings, &asker)).await;
    let Some((session, editor)) = signals.guard(opening).await.transpose()? else { return Ok(Exit::Interrupted) };
    greet(&session.engine().settings);

    let mut chat = Talk { args, chat_id, session, asker, last: None };
    let outcome = chat.converse(editor, &mut signals).await;
    if let Some(finished) = &chat.last {
        run::suggest_next(finished, &chat.session.engine().settings);
    }
    run::close(chat.session).await;
    outcome
}

/// Fails on a missing file, key or engine before the user has typed a question.
async fn open(args: &run::Args, settings: Settings, current: &CurrentAsker) -> Result<(Session, DefaultEditor)> {
    let display = Display::new(args.format);
    let reporter = EventLog::new(Identity::default(), settings.secrets(), display.sink()).reporter();
    let asker = display.asker().map(|first| -> Asker {
        let current = current.clone();
        Arc::new(move |host| current.lock().unwrap_or_else(PoisonError::into_inner).as_ref().unwrap_or(&first)(host))
    });
    let opened = async {
        added::find(&args.files, &settings.env)?;
        let engine = Engine::start(settings, Extras { asker, ..Extras::default() }, &reporter).await?;
        let chat = run::recall_chat(&engine, args.chat_id.as_deref(), &reporter).await?;
        let editor = editor(&chat.earlier.messages).context("cannot use the terminal")?;
        Ok((Session::new(engine, chat), editor))
    };
    let opened = opened.await;
    display.clear();
    opened
}

fn editor(earlier: &[Message]) -> rustyline::Result<DefaultEditor> {
    let config = rustyline::Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
    let mut editor = DefaultEditor::with_config(config)?;
    editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
    for message in earlier {
        if let Message::User { text } = message {
            editor.add_history_entry(printable(text))?;
        }
    }
    Ok(editor)
}

fn greet(settings: &Settings) {
    let Settings { config, env, .. } = settings;
    let (model, backend) = (config.llm.model_name(), config.execution.backend);
    let facts = format!("{model} · sandbox: {backend} · {}", env.show(settings.source_root()));
    output::note(&format!("{} · {}\n{}", paint(BOLD, "Faraday"), printable(&facts), paint(DIM, KEYS)));
}

struct Talk {
    /// `--file` and `--query-id` are for the first turn that gets under way.
    args: run::Args,
    chat_id: String,
    session: Session,
    asker: CurrentAsker,
    last: Option<Finished>,
}

impl Talk {
    async fn converse(&mut self, mut editor: DefaultEditor, signals: &mut ChatSignals) -> Result<Exit> {
        let terminal = tcgetattr(std::io::stdin()).context("cannot use the terminal")?;
        while !signals.ending.is_cancelled() {
            output::note("");
            let typing = blocking(move || Ok((editor.readline("› "), editor)));
            let line;
            (line, editor) = tokio::select! {
                biased;
                () = signals.ending.cancelled() => {
                    // The editor is left waiting, with the terminal in raw mode.
                    let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &terminal);
                    break;
                }
                typed = typing => typed?,
            };
            match line.as_deref().map(str::trim) {
                Err(ReadlineError::Eof) => return Ok(Exit::Success),
                Ok(word) if FAREWELLS.contains(&word.trim_start_matches('/').to_lowercase().as_str()) => {
                    return Ok(Exit::Success);
                }
                Err(ReadlineError::Interrupted) | Ok("/help" | "?") => output::note(&paint(DIM, KEYS)),
                Err(_) => return line.map(|_| Exit::Failure).context("cannot read from the terminal"),
                Ok("") => {}
                Ok(prompt) => {
                    let turn = signals.guard(async |cancel| self.take_turn(prompt, cancel).await);
                    turn.await.unwrap_or_else(|error| output::print_error(&error));
                }
            }
        }
        Ok(Exit::Interrupted)
    }

    async fn take_turn(&mut self, prompt: &str, cancel: &CancellationToken) -> Result<()> {
        let (display, engine) = (Display::new(self.args.format), self.session.engine().clone());
        *self.asker.lock().unwrap_or_else(PoisonError::into_inner) = display.asker();
        let identity = Identity::new(Some(self.chat_id.clone()), self.args.query_id.clone());
        let events = EventLog::new(identity, engine.secrets.clone(), display.sink());
        let query = Query { prompt: prompt.into(), files: self.args.files.clone(), ..Query::default() };
        let (finished, _) = run::turn(&mut self.session, query, &display, &events, cancel).await?;
        (self.args.files, self.args.query_id) = (Vec::new(), None);
        let (finished, copy) = (self.last.insert(finished), self.args.trajectory_path.as_ref());
        copy.map_or(Ok(()), |path| run::copy_trajectory(finished, &engine.settings.env.path(path)))
    }
}
