//! Finding the run that the user means.

use std::collections::HashSet;

use futures::{StreamExt, stream};

use super::RunFolder;
use super::history::History;
use super::listing::{Listed, list_runs};
use super::store::fetch;
use crate::config::{Location, Settings};
use crate::error::{Error, Result};

/// The run that the user means by a folder, an object store address, a query id or `last`.
pub async fn find_run(name: &str, settings: &Settings) -> Result<RunFolder> {
    let folder = RunFolder::at(fetch(&locate(name, settings).await?, &settings.env).await?);
    if folder.exists() {
        return Ok(folder);
    }
    let inside = list_runs(&Location::Folder(folder.path().into()), &settings.env).await?;
    let hint = match inside.last() {
        Some(run) => format!("name one of the runs in it, such as {}/{}", name.trim_end_matches('/'), run.place),
        None => "`faraday runs` lists the runs".into(),
    };
    Err(Error::usage(format!("{name} is not a run folder")).hint(hint))
}

/// Where `name` points, which may also be a batch or any other folder. Of runs with one id, it is the latest.
pub async fn locate(name: &str, settings: &Settings) -> Result<Location> {
    let Settings { config, env, .. } = settings;
    let path = match name.parse().map_err(Error::usage)? {
        Location::Folder(typed) => env.path(typed),
        stored => return Ok(stored),
    };
    let root = &config.outputs.root;
    // A folder of the project may happen to have the name of a query.
    if name.contains('/') && path.is_dir() || RunFolder::at(&path).exists() {
        return Ok(Location::Folder(path));
    }
    let is_meant = |query_id: &str, place: &str| ["last", query_id, place].contains(&name);
    if let Some(run) = list_runs(root, env).await?.into_iter().find(|run| is_meant(&run.query_id, &run.place)) {
        return Ok(run.location);
    }
    if let Some(elsewhere) = History::at(&config.persistence.sqlite_path).runs(Some(name)).await?.into_iter().next() {
        return Ok(elsewhere);
    }
    let root = env.show_location(root);
    match name {
        "last" => Err(Error::usage(format!("there are no runs in {root}"))
            .hint("change to the folder where you ran Faraday, or name the run's folder")),
        _ if path.is_dir() => Ok(Location::Folder(path)),
        _ => Err(Error::usage(format!("`{name}` is neither a folder nor the query id of a run in {root}"))
            .hint("`faraday runs` lists the runs")),
    }
}

/// The runs in `outputs.root` and those that the history knows from other folders, newest first.
pub async fn runs_anywhere(Settings { config, env, .. }: &Settings) -> Result<Vec<Listed>> {
    let mut runs = list_runs(&config.outputs.root, env).await?;
    let mut listed: HashSet<_> = runs.iter().map(|run| run.location.to_string()).collect();
    let mut others = History::at(&config.persistence.sqlite_path).runs(None).await?;
    others.retain(|location| listed.insert(location.to_string()));
    let mut found = stream::iter(&others).map(|location| list_runs(location, env)).buffer_unordered(16);
    while let Some(run) = found.next().await {
        // Another project's bucket may need keys that are not set here.
        runs.extend(run.unwrap_or_default());
    }
    runs.sort_by(Listed::newest_first);
    Ok(runs)
}
