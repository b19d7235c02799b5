//! The working directory and the variables, as a value, so that nothing below the front door reads the process's own.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::Location;
use crate::error::{Context, Error, Result};
use crate::util::read_text;

#[derive(Clone, Default)]
pub struct Env {
    pub cwd: PathBuf,
    variables: BTreeMap<String, String>,
}

impl Env {
    pub fn new(cwd: PathBuf, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { cwd, variables: variables.into_iter().filter(|(_, value)| !value.is_empty()).collect() }
    }

    /// This process's variables, over those of `./.env`.
    pub fn of_process() -> Result<Self> {
        let cwd = std::env::current_dir().context("cannot find the working directory")?;
        let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::new(cwd.clone(), own).moved_to(cwd)
    }

    /// The same variables in another working directory, whose `.env` fills the gaps.
    pub fn moved_to(self, cwd: PathBuf) -> Result<Self> {
        let dotenv = read_dotenv(&cwd.join(".env"))?;
        Ok(Self::new(cwd, dotenv.into_iter().chain(self.variables)))
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// A path as the user typed it, made absolute.
    pub fn path(&self, typed: impl AsRef<Path>) -> PathBuf {
        let typed = typed.as_ref();
        let path = match (typed.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.cwd.join(typed),
        };
        path.components().filter(|part| *part != Component::CurDir).collect()
    }

    /// A path as short as it can be shown from the working directory.
    pub fn show(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.cwd).ok().filter(|rest| !rest.as_os_str().is_empty());
        relative.unwrap_or(path).display().to_string()
    }

    pub fn show_location(&self, location: &Location) -> String {
        match location {
            Location::Folder(path) => self.show(path),
            Location::Bucket(url) => url.to_string(),
        }
    }

    /// Replaces each `${NAME}` with that variable.
    pub fn expand(&self, text: &str) -> Result<String> {
        let Some((before, (name, after))) = text.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
        else {
            return Ok(text.into());
        };
        let unset = || Error::usage(format!("the config uses ${{{name}}}, which is not set"));
        let value = self.get(name).ok_or_else(|| unset().hint(format!("export {name}, or put it in ./.env")))?;
        Ok(format!("{before}{value}{}", self.expand(after)?))
    }
}

fn read_dotenv(path: &Path) -> Result<Vec<(String, String)>> {
    // `.env` is also a common name for a virtual environment.
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let text = read_text(path, bytesize::MIB)?;
    // The file often serves other programs too, so a line in their dialect is passed over. One with a lone quote
    // would take the next lines with it, so each is also read by itself.
    let parts = text.lines().chain([text.as_str()]);
    Ok(parts.flat_map(|part| dotenvy::from_read_iter(part.trim_end().as_bytes()).flatten()).collect())
}
