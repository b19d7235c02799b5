//! Asking the user about a host, once, and remembering the answer.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use crate::config::Env;
use crate::error::{Context, Result};
use crate::event::Reporter;
use crate::util::{blocking, read_text, write_json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    No,
    /// Until this invocation ends.
    Yes,
    Always,
}

/// Asks whether a host may be reached. The question is withdrawn, by drop, when no connection waits for it.
pub type Asker = Arc<dyn Fn(String) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(super) struct Consent {
    /// Locked while a question is open, so that questions come one at a time.
    ask: Option<Mutex<Asker>>,
    answers: Mutex<HashMap<String, Arc<OnceCell<bool>>>>,
    file: Option<PathBuf>,
    remembered: OnceCell<Vec<String>>,
}

impl Consent {
    pub fn new(env: &Env, ask: Option<Asker>) -> Self {
        let file = env.home().map(|home| home.join(".faraday/allowed_hosts.json"));
        Self { ask: ask.map(Mutex::new), answers: Mutex::default(), file, remembered: OnceCell::new() }
    }

    pub async fn allows(&self, host: &str, reporter: &Reporter) -> bool {
        let remembered =
            self.remembered.get_or_init(|| self.on_file(reporter, |file| Ok(Remembered::read(file)?.hosts)));
        if remembered.await.iter().any(|known| known == host) {
            return true;
        }
        let Some(ask) = &self.ask else { return false };
        let answer = self.answers.lock().await.entry(host.into()).or_default().clone();
        let question = || async {
            let turn = ask.lock().await;
            let answer = turn(host.into()).await;
            if answer == Answer::Always {
                let host = host.to_owned();
                self.on_file(reporter, |file| Remembered::add(file, host)).await;
            }
            answer != Answer::No
        };
        *answer.get_or_init(question).await
    }

    /// Trouble with the file is only a warning: the worst that follows is a question asked again.
    async fn on_file<T: Default + Send + 'static>(
        &self,
        reporter: &Reporter,
        work: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> T {
        let Some(file) = self.file.clone() else { return T::default() };
        blocking(move || work(&file)).await.inspect_err(|error| reporter.warning(&error.message)).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
struct Remembered {
    version: u32,
    hosts: Vec<String>,
}

impl Remembered {
    fn read(file: &Path) -> Result<Self> {
        if !file.exists() {
            return Ok(Self { version: 1, hosts: Vec::new() });
        }
        serde_json::from_str(&read_text(file, bytesize::MIB)?)
            .with_context(|| format!("cannot read {}", file.display()))
    }

    fn add(file: &Path, host: String) -> Result<()> {
        let folder = file.parent().unwrap_or(file);
        // Another Faraday may be adding a host of its own.
        let lock = fs::create_dir_all(folder).and_then(|()| File::create(file.with_extension("lock")));
        let _lock =
            lock.and_then(|lock| lock.lock().map(|()| lock)).with_context(|| format!("cannot remember {host}"))?;
        let mut remembered = Self::read(file)?;
        remembered.hosts.push(host);
        write_json(file, &remembered)
    }
}
