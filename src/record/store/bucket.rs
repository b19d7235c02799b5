//! A prefix in a bucket: its client, its local counterpart, and its errors in plain words.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use url::Url;

use super::credentials;
use crate::config::{Env, RUNTIME_DIR};
use crate::error::{Error, Result, describe};
use crate::util::{blocking, head_and_tail};

pub type Key = object_store::path::Path;

pub struct Bucket {
    pub client: Arc<dyn ObjectStore>,
    pub address: Url,
    pub prefix: Key,
}

impl Bucket {
    pub async fn open(address: &Url, env: &Env) -> Result<Self> {
        let (name, prefix) = parts(address)?;
        let (scheme, name, env) = (address.scheme().to_owned(), name.to_owned(), env.clone());
        // Building a client reads credentials and the system's certificates.
        let client = blocking(move || credentials::client(&scheme, &name, &env)).await?;
        Ok(Self { client, address: address.clone(), prefix })
    }

    pub fn explain(&self, verb: &str, error: &object_store::Error) -> Error {
        let said = describe(error);
        let message = format!("cannot {verb} {}: {}", self.address, reason(&said));
        let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
        match error {
            _ if says(&["NoSuchBucket", "ContainerNotFound"]) => {
                Error::setup(message).hint("create the bucket, or correct its name")
            }
            _ if says(&["edirect", "AuthorizationHeaderMalformed"]) => {
                Error::setup(message).hint("set AWS_REGION to the bucket's region")
            }
            _ if says(&["401 Unauthorized", "403 Forbidden", "ExpiredToken"]) => {
                Error::setup(message).hint("check that the credentials are right and current, and allow this")
            }
            object_store::Error::InvalidPath { .. } => Error::failed(message).hint("remove or rename that object"),
            _ => Error::transient(message).hint("check the store's endpoint and the network, and that it is running"),
        }
    }
}

/// The server's own sentence, if it sent one. The XML around it holds the key's id and a signature.
fn reason(error: &str) -> String {
    let sentence = error.split_once("<Message>").and_then(|(_, rest)| rest.split_once("</Message>"));
    // An address can carry a token in its query.
    let words = sentence.map_or(error, |(sentence, _)| sentence).split_whitespace();
    let words: Vec<_> = words.filter_map(|word| word.split('?').next()).collect();
    head_and_tail(&words.join(" "), 600).into()
}

fn parts(address: &Url) -> Result<(&str, Key)> {
    let is_name = |name: &&str| name.starts_with(|c: char| c.is_ascii_alphanumeric());
    let has_extras = !address.username().is_empty() || address.password().is_some() || address.port().is_some();
    let name =
        address.host_str().filter(is_name).filter(|_| !has_extras && address.query().or(address.fragment()).is_none());
    name.zip(Key::from_url_path(address.path()).ok()).ok_or_else(|| {
        Error::usage(format!("an object store's address must have the form {}://BUCKET/PREFIX", address.scheme()))
            .hint("keys and the server's endpoint go in variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL")
    })
}

/// The address as a relative path. A `Key` has no `..`, so this cannot lead anywhere else.
pub fn as_path(address: &Url) -> Result<PathBuf> {
    let (name, prefix) = parts(address)?;
    Ok([address.scheme(), name].into_iter().chain(prefix.as_ref().split_terminator('/')).collect())
}

/// Where, from the working directory, the files for `address` wait to be uploaded.
pub fn staged(address: &Url) -> Result<PathBuf> {
    Ok(Path::new(RUNTIME_DIR).join("uploads").join(as_path(address)?))
}

pub fn remove_empty_parents(staged: &Path) {
    let ours = staged.ancestors().skip(1).take_while(|folder| folder.iter().any(|name| name == RUNTIME_DIR));
    ours.for_each(|folder| drop(std::fs::remove_dir(folder)));
}
