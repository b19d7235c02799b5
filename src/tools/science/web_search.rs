//! `general_web_search`: Exa, the one service that needs a key.

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::Services;
use super::reply::{Record, entry, listing};
use super::services::EXA;
use crate::error::{Error, Result};
use crate::tools::builtin::Builtin;
use crate::tools::extract::clip;
use crate::tools::{CallContext, ToolOutput};

const EXCERPT: usize = 1000;

pub struct WebSearch {
    pub services: Arc<Services>,
    pub key: SecretString,
}

#[derive(Deserialize)]
pub struct Input {
    query: String,
}

#[async_trait]
impl Builtin for WebSearch {
    const NAME: &str = "general_web_search";
    const DESCRIPTION: &str = "Search the web: titles, addresses and excerpts.";
    const REQUIRED: &str = "query";
    type Input = Input;

    async fn run(&self, Input { query }: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let contents = json!({"text": {"maxCharacters": EXCERPT}, "highlights": true});
        let body = json!({"query": query, "numResults": 8, "type": "auto", "contents": contents});
        let (exa, key) = (self.services.of(&EXA, call.gateway), self.key.expose_secret());
        let mut reply = exa.send("search", |client, url| client.post(url).header("x-api-key", key).json(&body)).await?;
        if matches!(reply.status.as_u16(), 401 | 403) {
            return Err(Error::failed(format!("Exa refused the key in EXA_API_KEY ({})", reply.status)));
        }
        if !reply.status.is_success() {
            reply.body = reply.body.replace(key, "[redacted]");
        }
        let results = reply.page("/results")?.records;
        let entries = results.iter().map(|result| {
            let excerpt = result.field("/highlights").or(result.field("/text")).unwrap_or_default();
            entry([result.facts(&[("", "/title"), ("", "/url"), ("", "/publishedDate")]), clip(&excerpt, EXCERPT)])
        });
        Ok(listing(entries, None).into())
    }
}
