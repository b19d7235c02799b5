//! What a conversation starts from.

use std::path::{Path, PathBuf};

use super::Engine;
use crate::config::{Env, Location};
use crate::conversation::Message;
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::record::RunFolder;
pub use crate::record::import::Earlier;
use crate::record::import::read;
use crate::record::store::fetch;
use crate::util::{blocking, count};

/// The stored turns of `chat_id`, and then whatever `persistence.previous_context` adds. Every call has its result.
pub async fn recall(engine: &Engine, chat_id: Option<&str>, reporter: &Reporter) -> Result<Earlier> {
    let stored = match engine.history.as_ref().zip(chat_id) {
        Some((history, chat_id)) => history.restore(chat_id).await?,
        None => Earlier::default(),
    };
    let imported = match &engine.settings.config.persistence.previous_context {
        Some(location) => import(location, engine.settings.env.clone()).await?,
        None => Earlier::default(),
    };
    let mut earlier = stored.followed_by(imported);
    if let Some(Location::Folder(run)) = &mut earlier.run
        && let Some(moved) = moved_run(run, engine.outputs())
    {
        *run = moved;
    }
    let turns = earlier.messages.iter().filter(|message| matches!(message, Message::User { .. })).count();
    if turns > 0 {
        reporter.update(format!("Going on from {}.", count(turns, "earlier turn")));
    }
    Ok(earlier)
}

/// Where a run is now, if its project has been moved or renamed.
fn moved_run(was: &Path, outputs: &Path) -> Option<PathBuf> {
    Some(outputs.join(was.file_name()?)).filter(|now| !was.exists() && RunFolder::at(now).exists())
}

async fn import(location: &Location, env: Env) -> Result<Earlier> {
    if let Location::Folder(path) = location
        && !path.exists()
    {
        return Err(Error::usage(format!("cannot read {}: there is no such file or folder", env.show(path)))
            .hint("give the path of a run folder or a trajectory; `faraday show RUN` prints a run's folder"));
    }
    // A run's files come back with its trajectory, so all of the run is fetched.
    let trajectory = RunFolder::at("").trajectory();
    let run = location.to_string().strip_suffix(&format!("/{}", trajectory.display())).and_then(|run| run.parse().ok());
    let path = match run {
        Some(run) => fetch(&run, &env).await?.join(trajectory),
        None => fetch(location, &env).await?,
    };
    blocking(move || read(&path, &env)).await
}
