//! `faraday run --server`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::batch::BatchDisplay;
use super::display::{Display, Format};
use super::output::{self, DIM, paint};
use super::run::{self, Job};
use super::{Exit, signals};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, EventKind, Reporter};
use crate::record::Identity;
use crate::run::Finished;
use crate::run::advice::shell_word;
use crate::service::client::{Collected, Server, Submitted, Turn};
use crate::service::resources::{Batch, Query, Work};

#[derive(Debug, Clone, clap::Args)]
#[group(id = "RemoteArgs")]
pub struct Args {
    /// Run on a Faraday service, with the token in FARADAY_TOKEN
    #[arg(long, value_name = "URL", help_heading = "Cluster")]
    pub server: Option<String>,
    /// Print the run's name once the service has it, and leave
    #[arg(long, requires = "server", conflicts_with = "trajectory_path", help_heading = "Cluster")]
    detach: bool,
    /// Pick up a query or batch that is on the service
    #[arg(long, value_name = "NAME", requires = "server", help_heading = "Cluster")]
    #[arg(conflicts_with_all = ["detach", "prompt", "files", "batch_query", "batch_file"])]
    pub attach: Option<String>,
}

struct Remote {
    server: Server,
    args: run::Args,
    settings: Settings,
    notices: Reporter,
    cancel: CancellationToken,
}

pub async fn run(job: Job, args: run::Args, settings: Settings) -> Result<Exit> {
    let (format, identity) = (args.format, Identity::new(args.chat_id.clone(), args.query_id.clone()));
    // Work on a service outlives the terminal.
    let cancel = signals::cancel_on_request()?;
    let outcome = async {
        let server = Server::new(args.remote.server.as_deref().unwrap_or_default(), &settings.env)?;
        Remote { server, args, settings, notices: output::notices(), cancel: cancel.clone() }.run(job, &identity).await
    };
    match outcome.await.map_err(|error| Display::refuse(format, &identity, error)) {
        Err(error) if cancel.is_cancelled() => {
            output::print_error(&error);
            Ok(Exit::Interrupted)
        }
        outcome => outcome,
    }
}

impl Remote {
    async fn run(&self, job: Job, identity: &Identity) -> Result<Exit> {
        let Self { server, args, settings, notices, cancel } = self;
        let (submitted, is_batch) = match job {
            _ if let Some(name) = &args.remote.attach => {
                (Submitted { name: name.clone(), origins: Vec::new() }, self.is_batch(name).await?)
            }
            Job::Query(prompt) => {
                let (files, identity, notices) = (args.files.clone(), identity.clone(), notices.clone());
                let turn = Turn { settings, prompt, files, identity, sink: Arc::new(|_| {}), notices };
                (server.submit_query(&turn, cancel).await?, false)
            }
            Job::Batch => (server.submit_batch(settings, &args.files, notices, cancel).await?, true),
            Job::Chat => {
                return Err(Error::usage("there is no prompt, and a server has no chat at the terminal")
                    .hint("ask a question; --chat-id makes it a follow-up"));
            }
        };
        if args.remote.detach {
            self.print_name(&submitted.name, identity);
            return Ok(Exit::Success);
        }
        if is_batch { self.watch_batch(&submitted).await } else { self.watch_query(&submitted).await }
    }

    async fn is_batch(&self, name: &str) -> Result<bool> {
        if self.server.status::<Batch>(name, &self.notices).await?.is_ok() {
            return Ok(true);
        }
        self.server.status::<Query>(name, &self.notices).await?.map(|_| false)
    }

    async fn watch_query(&self, submitted: &Submitted) -> Result<Exit> {
        let Self { server, args, settings, notices, .. } = self;
        let display = Display::new(args.format);
        let sink = display.sink();
        let followed =
            self.watch::<Query, _>(submitted, server.follow_query(submitted, settings, &sink, notices)).await;
        let finished = followed.inspect_err(|_| display.clear())?;
        let exit = display.conclude(&finished, &settings.env);
        if !args.format.json && finished.result.status.is_final() {
            self.suggest_next(&finished);
        }
        args.trajectory_path.iter().try_for_each(|path| run::copy_trajectory(&finished, &settings.env.path(path)))?;
        Ok(exit)
    }

    async fn watch_batch(&self, submitted: &Submitted) -> Result<Exit> {
        let Self { server, args, settings, notices, cancel } = self;
        let display = BatchDisplay::new(args.format);
        let following = server.follow_batch(submitted, settings, &display, notices);
        let Collected { folder, summary, stopped_by } = self.watch::<Batch, _>(submitted, following).await?;
        display.finish(&summary);
        stopped_by.iter().for_each(output::print_error);
        output::note(&paint(DIM, &format!("  Results:  {}/results.csv", settings.env.show(&folder))));
        Ok(if cancel.is_cancelled() { Exit::Interrupted } else { Exit::from(&summary) })
    }

    /// Ctrl-C stops what this command started, but only stops watching what it picked up.
    async fn watch<K: Work, T>(&self, submitted: &Submitted, following: impl Future<Output = Result<T>>) -> Result<T> {
        let Self { server, args, notices, cancel, .. } = self;
        let followed = match args.remote.attach {
            None => server.cancelling::<K, T>(&submitted.name, cancel, notices, following).await,
            Some(_) => {
                cancel.run_until_cancelled(following).await.unwrap_or(Err(Error::transient("no longer watching")))
            }
        };
        followed.map_err(|error| match error.kind {
            ErrorKind::Transient => {
                error.hint(format!("the work goes on; pick it up with `{}`", self.attach_command(&submitted.name)))
            }
            _ => error,
        })
    }

    fn print_name(&self, name: &str, Identity { chat_id, query_id, .. }: &Identity) {
        match self.args.format {
            Format { json: true, .. } => output::print_json(&Event {
                kind: EventKind::Update,
                content: name.into(),
                seq: 0,
                timestamp: jiff::Timestamp::now(),
                chat_id: chat_id.clone(),
                query_id: query_id.clone(),
                run_name: None,
            }),
            _ => output::print(name),
        }
        output::note(&paint(DIM, &format!("  Pick up:  {}", self.attach_command(name))));
    }

    fn attach_command(&self, name: &str) -> String {
        format!("faraday run --server {} --attach {}", shell_word(self.server.address()), shell_word(name))
    }

    fn suggest_next(&self, Finished { folder, result, .. }: &Finished) {
        let place = self.settings.env.show(folder.path());
        if !result.changed_files.is_empty() {
            output::note(&paint(DIM, &format!("  Review:   faraday diff {}", shell_word(&place))));
        }
        let (server, chat) = (shell_word(self.server.address()), shell_word(&result.chat_id));
        output::note(&paint(DIM, &format!("  Continue: faraday --server {server} --chat-id {chat} \"…\"")));
    }
}
