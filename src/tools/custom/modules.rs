//! `tool_modules`, imported by a process of the user's own Python.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use rustix::process::Signal;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::{Mutex, mpsc};

use super::process::Process;
use super::{Handler, Link, Offer, in_start_time};
use crate::config::{Env, Settings};
use crate::error::{Context, Error, Result};
use crate::tools::{Arguments, CallContext, Tool, ToolOutput};

/// Embedded, so that the user's Python need not have the SDK.
const WORKER: &str = include_str!("../../../python/faraday/_tools.py");

pub async fn tools(settings: &Settings) -> Result<Vec<Arc<dyn Tool>>> {
    let (names, env) = (settings.config.tool_modules.clone(), settings.env.clone());
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let (worker, offer) = Worker::start(&names, &env).await?;
    offer.tools(Arc::new(Modules { names, env, worker: Mutex::new(worker) }), settings)
}

struct Modules {
    names: Vec<String>,
    env: Env,
    worker: Mutex<Arc<Worker>>,
}

#[async_trait]
impl Handler for Modules {
    async fn handle(&self, name: &str, arguments: Arguments, call: &CallContext<'_>) -> Result<ToolOutput> {
        let mut current = self.worker.lock().await;
        // A thread cannot be stopped, and may hold up the whole interpreter. The old worker ends with its last call.
        if !current.link.is_sound() {
            *current = Worker::start(&self.names, &self.env).await?.0;
        }
        let worker = current.clone();
        drop(current);
        worker.link.handle(name, arguments, call).await
    }
}

struct Worker {
    link: Arc<Link>,
    process: Process,
}

/// A worker's first line.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Greeting {
    Offer(Offer),
    Refusal(String),
}

impl Worker {
    async fn start(names: &[String], env: &Env) -> Result<(Arc<Self>, Offer)> {
        let python = find_python(env);
        let is_missing = |name: &&String| (name.ends_with(".py") || name.contains('/')) && !env.path(name).exists();
        let remedy = match names.iter().find(is_missing) {
            Some(name) => format!("correct the path {name}, which starts at the working directory"),
            None => format!("they run in {}; activate another environment, or set FARADAY_PYTHON", python.display()),
        };
        let mut command = Command::new(python);
        // Until the worker has its own imports, a `queue.py` in the working directory must not be found.
        let program = "import os, sys; sys.path[:] = filter(None, sys.path); exec(os.environ.pop('FARADAY_WORKER'))";
        command.args(["-u", "-c", program]).args(names).env_clear().envs(env.variables()).env("FARADAY_WORKER", WORKER);
        let started = in_start_time(Self::connect(command, env)).await;
        started.map_err(|error| error.hint(remedy)).context("cannot load the tool modules")
    }

    async fn connect(mut command: Command, env: &Env) -> Result<(Arc<Self>, Offer)> {
        let (process, mut stdin, stdout) = Process::start(&mut command, env)?;
        let mut lines = BufReader::new(stdout).lines();
        let first = lines.next_line().await.ok().flatten().unwrap_or_default();
        let offer = match serde_json::from_str(&first) {
            Ok(Greeting::Offer(offer)) => offer,
            Ok(Greeting::Refusal(reason)) => return Err(Error::usage(reason)),
            Err(_) => return Err(Error::usage(format!("Python ended before it had loaded them. {first}").trim_end())),
        };

        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        let link = Link::new(move |message| drop(outbox.send(format!("{message}\n"))));
        tokio::spawn(async move {
            while let Some(line) = outgoing.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let receiver = link.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await
                && let Ok(answer) = serde_json::from_str(&line)
            {
                receiver.deliver(answer);
            }
            receiver.end();
        });
        Ok((Arc::new(Self { link, process }), offer))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.link.is_sound() {
            self.process.signal(Signal::KILL);
        }
    }
}

/// The one that is named, else that of the active environment, else the one that Faraday was installed with.
fn find_python(env: &Env) -> PathBuf {
    let in_environment = |variable| env.get(variable).map(|root| env.path(root).join("bin/python3"));
    let beside_us = std::env::current_exe().ok().map(|binary| binary.with_file_name("python3"));
    // conda's base environment is active in every shell, so it says less than where Faraday is.
    let usual = [in_environment("VIRTUAL_ENV"), beside_us, in_environment("CONDA_PREFIX")];
    let found = usual.into_iter().flatten().find(|python| python.is_file());
    env.get("FARADAY_PYTHON").map(PathBuf::from).or(found).unwrap_or_else(|| "python3".into())
}
