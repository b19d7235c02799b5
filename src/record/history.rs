//! Conversations in SQLite: one row for each turn, holding only what that turn added to its chat.

use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior, params};

use super::import::{Earlier, without_repeats};
use super::{Metadata, RunFolder, Transcript};
use crate::config::Location;
use crate::conversation::Message;
use crate::error::{Context, Error, Result};
use crate::util::{blocking, create_private};

/// `user_version` counts how many of these a database has had. Add to the end, and never edit one.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE turns (
        id INTEGER PRIMARY KEY,
        chat_id TEXT NOT NULL,
        query_id TEXT NOT NULL,
        started_at TEXT NOT NULL,  -- tells a resumed run from another with the same ids
        location TEXT NOT NULL,    -- where the run is kept
        folder TEXT NOT NULL,      -- where it was written, which differs for an object store
        ended INTEGER NOT NULL DEFAULT 0,
        imported TEXT NOT NULL,    -- messages that the turn started from, and that the chat did not have
        own TEXT NOT NULL DEFAULT '[]',
        UNIQUE (chat_id, query_id, started_at)
    ) STRICT;
    CREATE INDEX turns_by_query ON turns (query_id);
"];

const PATIENCE: Duration = Duration::from_secs(60);

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Opens its database on first use.
#[derive(Clone)]
pub struct History {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

/// A row of `turns`.
struct Turn {
    id: i64,
    started_at: String,
    location: String,
    folder: RunFolder,
    ended: bool,
    imported: String,
    own: String,
}

impl History {
    pub fn at(path: &Path) -> Self {
        Self { path: path.into(), connection: Arc::default() }
    }

    /// Called when a run starts or resumes, so that a chat can go on from its journal if the run is killed.
    pub async fn begin(
        &self,
        metadata: &Metadata,
        location: &Location,
        folder: &RunFolder,
        earlier: &[Message],
    ) -> Result<()> {
        let ((chat_id, query_id, started_at), earlier) = (key(metadata), earlier.to_vec());
        let (location, folder) = (location.to_string(), folder.path().display().to_string());
        self.using(move |database| {
            let stored = if earlier.is_empty() { Vec::new() } else { messages_of(&turns(database, &chat_id)?)? };
            let imported = serde_json::to_string(&without_repeats(&stored, earlier))?;
            database.execute(
                "INSERT INTO turns (chat_id, query_id, started_at, location, folder, imported) VALUES (?, ?, ?, ?, ?, ?)
                 ON CONFLICT DO UPDATE SET location = excluded.location, folder = excluded.folder, ended = 0",
                params![chat_id, query_id, started_at, location, folder, imported],
            )?;
            Ok(())
        })
        .await
    }

    pub async fn finish(&self, metadata: &Metadata, transcript: &Transcript) -> Result<()> {
        // If it could not be opened, `begin` has said so, and has left no row to complete.
        if self.connection.try_lock().is_ok_and(|connection| connection.is_none()) {
            return Ok(());
        }
        let ((chat_id, query_id, started_at), own) = (key(metadata), own_messages(transcript));
        self.using(move |database| {
            database.execute(
                "UPDATE turns SET own = ?, ended = 1 WHERE chat_id = ? AND query_id = ? AND started_at = ?",
                params![own?, chat_id, query_id, started_at],
            )?;
            Ok(())
        })
        .await
    }

    /// The turns of a chat in the order of their starting, less those that are still under way.
    pub async fn restore(&self, chat_id: &str) -> Result<Earlier> {
        let chat_id = chat_id.to_owned();
        self.reading(move |database| {
            let mut turns = turns(database, &chat_id)?;
            turns.retain(|turn| turn.ended || !turn.folder.is_live());
            turns.iter_mut().filter(|turn| !turn.ended).try_for_each(|turn| turn.recover(database))?;
            Ok(Earlier { messages: messages_of(&turns)?, run: turns.last().map(Turn::place).transpose()? })
        })
        .await
    }

    /// Where the runs are, newest first: all of them, or those with this query id.
    pub async fn runs(&self, query_id: Option<&str>) -> Result<Vec<Location>> {
        let query_id = query_id.map(str::to_owned);
        self.reading(move |database| {
            let filter = if query_id.is_some() { "WHERE query_id = ?" } else { "" };
            let mut statement = database.prepare(&format!("SELECT location FROM turns {filter} ORDER BY id DESC"))?;
            let rows = statement.query_map(rusqlite::params_from_iter(query_id), |row| row.get::<_, String>(0))?;
            rows.map(|location| Ok(location?.parse()?)).collect()
        })
        .await
    }

    /// A database that is absent is empty, and stays absent.
    async fn reading<T: Default + Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        if self.path.exists() { self.using(read).await } else { Ok(T::default()) }
    }

    async fn using<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let Self { path, connection } = self.clone();
        blocking(move || {
            let mut slot = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let outcome = slot.take().map_or_else(|| open(&path), Ok).and_then(|database| work(slot.insert(database)));
            let remedy = "set persistence.sqlite_path to another file, or persistence.db_messages to false";
            outcome
                .map_err(|cause| Error::setup(cause.to_string()).hint(remedy))
                .with_context(|| format!("cannot use the history in {}", path.display()))
        })
        .await
    }
}

impl Turn {
    /// Stores what the journal of a killed run holds. The folder may be gone, or have been given to another attempt.
    fn recover(&mut self, database: &Connection) -> Outcome<()> {
        let is_same_run = self.folder.metadata().is_ok_and(|found| found.started_at.to_string() == self.started_at);
        let Some(transcript) = self.folder.transcript().ok().filter(|_| is_same_run) else { return Ok(()) };
        self.own = own_messages(&transcript)?;
        database.execute("UPDATE turns SET own = ? WHERE id = ? AND NOT ended", params![self.own, self.id])?;
        Ok(())
    }

    fn place(&self) -> Outcome<Location> {
        // A run that never reached its object store is still in the staging folder.
        Ok(if self.folder.exists() { Location::Folder(self.folder.path().into()) } else { self.location.parse()? })
    }
}

fn key(metadata: &Metadata) -> (String, String, String) {
    (metadata.chat_id.clone(), metadata.query_id.clone(), metadata.started_at.to_string())
}

fn own_messages(transcript: &Transcript) -> serde_json::Result<String> {
    serde_json::to_string(&transcript.own().iter().map(|entry| &entry.message).collect::<Vec<_>>())
}

fn turns(database: &Connection, chat_id: &str) -> rusqlite::Result<Vec<Turn>> {
    let mut statement = database.prepare("SELECT * FROM turns WHERE chat_id = ? ORDER BY id")?;
    let rows = statement.query_map([chat_id], |row| {
        Ok(Turn {
            id: row.get("id")?,
            started_at: row.get("started_at")?,
            location: row.get("location")?,
            folder: RunFolder::at(row.get::<_, String>("folder")?),
            ended: row.get("ended")?,
            imported: row.get("imported")?,
            own: row.get("own")?,
        })
    })?;
    rows.collect()
}

fn messages_of(turns: &[Turn]) -> Outcome<Vec<Message>> {
    let parts = turns.iter().flat_map(|turn| [&turn.imported, &turn.own]);
    let parts: Vec<Vec<Message>> = parts.map(|json| serde_json::from_str(json)).collect::<Result<_, _>>()?;
    Ok(parts.into_iter().flatten().collect())
}

fn open(path: &Path) -> Outcome<Connection> {
    path.parent().map_or(Ok(()), create_private)?;
    // SQLite gives its journal the mode of this file. Closing a descriptor of a file that is already there would
    // release this process's locks on it. If it cannot be made, SQLite says why.
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let mut database = Connection::open(path)?;
    database.busy_timeout(PATIENCE)?;
    // Not WAL, which keeps the latest turns in a second file, and is corrupted by machines that share a home folder.
    database.pragma_update(None, "synchronous", "NORMAL")?;
    if version(&database)? != MIGRATIONS.len() {
        // The original Faraday's database may be at this path. A file of someone else's is theirs to protect.
        let _ = std::fs::set_permissions(path, Permissions::from_mode(0o600));
        migrate(&mut database)?;
    }
    Ok(database)
}

fn migrate(database: &mut Connection) -> Outcome<()> {
    // The version is read again under the write lock, since another process may have been first.
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let due = MIGRATIONS.get(version(&transaction)?..).ok_or("a newer Faraday wrote it")?;
    due.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}

fn version(database: &Connection) -> rusqlite::Result<usize> {
    database.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|version| version as usize)
}
