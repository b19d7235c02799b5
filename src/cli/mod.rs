//! The command line: arguments in, terminal out.

mod arguments;
mod ask_host;
mod batch;
mod bridge;
mod changes;
mod chat;
mod container;
mod display;
mod export;
mod image;
pub mod markdown;
mod output;
mod remote;
mod replay;
mod resume;
mod run;
mod runs;
mod serve;
mod show;
mod signals;
mod upkeep;
mod view;
mod whereabouts;

use std::path::PathBuf;

use self::arguments::{Cli, Command};
use crate::config::{ConfigSource, Env, Overrides, Settings};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::record::{RunResult, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Budget = 3,
    Interrupted = 130,
}

impl Exit {
    fn from_code(code: Option<i32>) -> Option<Self> {
        let all = [Self::Success, Self::Failure, Self::Usage, Self::Budget, Self::Interrupted];
        all.into_iter().find(|exit| Some(*exit as i32) == code)
    }
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        if error.kind == ErrorKind::Usage { Self::Usage } else { Self::Failure }
    }
}

impl From<&RunResult> for Exit {
    fn from(result: &RunResult) -> Self {
        match result.status {
            Status::Ok => Self::Success,
            Status::Limit => Self::Budget,
            Status::Interrupted => Self::Interrupted,
            Status::Error => result.failure().as_ref().map_or(Self::Failure, Self::from),
        }
    }
}

/// What every command is given.
pub struct Invocation {
    pub env: Env,
    /// `--config`.
    pub config: Option<PathBuf>,
}

impl Invocation {
    pub fn config_source(&self) -> Option<ConfigSource> {
        self.config.clone().map(ConfigSource::File)
    }

    pub fn settings(&self, overrides: Overrides) -> Result<Settings> {
        Settings::load(self.config_source(), overrides, self.env.clone())
    }
}

pub fn main() -> Exit {
    let outcome = Cli::from_process().and_then(|cli| {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
        let outcome = runtime.block_on(dispatch(cli));
        // A thread that reads stdin may never return.
        runtime.shutdown_background();
        outcome.and_then(|exit| output::check_delivered().map(|()| exit))
    });
    outcome.unwrap_or_else(|error| {
        output::print_error(&error);
        Exit::from(&error)
    })
}

async fn dispatch(Cli { config, command, run }: Cli) -> Result<Exit> {
    let invocation = &Invocation { env: container::environment().await?, config };
    match command.unwrap_or(Command::Run(run)) {
        Command::Run(args) => run::run(*args, invocation).await,
        Command::Resume(args) => resume::run(args, invocation).await,
        Command::Runs(args) => runs::run(args, invocation).await,
        Command::Show(args) => show::run(args, invocation).await,
        Command::Diff(args) => changes::diff(args, invocation).await,
        Command::Apply(args) => changes::apply(args, invocation).await,
        Command::Replay(args) => replay::run(args, invocation).await,
        Command::Export(args) => export::run(args, invocation).await,
        Command::View(args) => view::run(args, invocation).await,
        Command::Init => upkeep::init(invocation),
        Command::Doctor(args) => upkeep::doctor(args.into(), invocation).await,
        Command::Clean(args) => upkeep::clean(args.into(), invocation).await,
        Command::Image(args) => image::run(args, invocation).await,
        Command::Completions { shell } => arguments::print_completions(shell),
        Command::Serve(args) => serve::run(args, invocation).await,
        Command::Bridge(args) => bridge::run(args, invocation).await,
        Command::ExtractText => crate::tools::extract::extract_stdio().map(|()| Exit::Success),
    }
}
