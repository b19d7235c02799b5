//! Workspaces in, and run folders out.

use std::path::PathBuf;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use super::work::find;
use super::{Admitted, Refusal, Reply};
use crate::error::Error;
use crate::service::archive;
use crate::service::resources::Query;
use crate::service::state::Service;
use crate::util::blocking;
use crate::workspace::{Entry, Tree};

pub(super) async fn upload(Admitted(service): Admitted, body: Body) -> Reply<impl IntoResponse> {
    service.check_claim()?;
    Ok((StatusCode::CREATED, Json(json!({"id": service.policy.uploads.receive(body).await?}))))
}

pub(super) async fn find_upload(Admitted(service): Admitted, Path(id): Path<String>) -> Reply<Json<Value>> {
    // A client asks this first, and would otherwise only hear that its folder is too large.
    service.check_claim()?;
    service.policy.uploads.find(&id).map_err(Refusal::missing)?;
    Ok(Json(json!({"id": id})))
}

pub(super) async fn list(Admitted(service): Admitted, Path(name): Path<String>) -> Reply<Json<Vec<Value>>> {
    let (_, entries) = walk(open(&service, &name).await?).await?;
    let files = entries.iter().filter(|entry| entry.is_file());
    Ok(Json(files.map(|file| json!({"path": file.path.to_string_lossy(), "size": file.size()})).collect()))
}

pub(super) async fn archive(Admitted(service): Admitted, Path(name): Path<String>) -> Reply<impl IntoResponse> {
    let (tree, entries) = walk(open(&service, &name).await?).await?;
    Ok(([(header::CONTENT_TYPE, "application/gzip")], Body::from_stream(archive::send(tree, entries))))
}

pub(super) async fn fetch(
    Admitted(service): Admitted,
    Path((name, path)): Path<(String, PathBuf)>,
) -> Reply<impl IntoResponse> {
    let file = open(&service, &name).await?.read(&path);
    let file = file.map_err(|_| Refusal::missing(Error::usage(format!("{name} has no file {}", path.display()))))?;
    // A sandbox wrote it, so no browser may show it as a page of this origin.
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 16))))
}

async fn open(service: &Service, name: &str) -> Reply<Tree> {
    let query = find::<Query>(service, name)?;
    let folder = service.files_of(&query).await?;
    if !folder.exists() {
        return Err(Refusal::missing(Error::failed(format!("{name} has no run folder"))));
    }
    Ok(Tree::open(folder.path())?)
}

async fn walk(tree: Tree) -> Reply<(Tree, Vec<Entry>)> {
    let walked = blocking(move || {
        let mut entries = tree.walk(".".as_ref());
        entries.iter_mut().for_each(|entry| entry.path = entry.path.iter().skip(1).collect());
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((tree, entries))
    });
    Ok(walked.await?)
}
