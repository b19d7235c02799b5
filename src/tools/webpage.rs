//! `read_webpage`: pages and PDFs as text, under the same network policy as the sandbox's code.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, LOCATION};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::builtin::{Builtin, sections};
use super::{CallContext, ToolOutput, extract};
use crate::error::{Context, Error, Result};
use crate::network::Gateway;

const MOST_PAGES: usize = 10;
const MOST_REDIRECTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct ReadWebpage;

#[derive(Deserialize)]
pub struct Input {
    url_list: Addresses,
    #[serde(default)]
    offset: usize,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of addresses")]
enum Addresses {
    Many(Vec<String>),
    One(String),
}

#[async_trait]
impl Builtin for ReadWebpage {
    const NAME: &str = "read_webpage";
    const DESCRIPTION: &str = "Read web pages or PDFs as text. Give `offset` to read on in a long one.";
    const REQUIRED: &str = "url_list";
    type Input = Input;

    fn properties() -> Value {
        json!({"url_list": {"type": "array", "items": {"type": "string"}}, "offset": {"type": "integer"}})
    }

    async fn run(&self, input: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let addresses = match input.url_list {
            Addresses::Many(addresses) => addresses,
            Addresses::One(address) => vec![address],
        };
        if !(1..=MOST_PAGES).contains(&addresses.len()) {
            return Err(Error::failed(format!("give 1 to {MOST_PAGES} addresses in `url_list`")));
        }
        let share = extract::WINDOW / addresses.len();
        let pages = addresses.iter().map(|address| async move {
            (extract::clip(address, 300), read(address, input.offset, share, call.gateway).await)
        });
        Ok(sections(futures::future::join_all(pages).await))
    }
}

async fn read(address: &str, offset: usize, share: usize, gateway: &Gateway) -> Result<String> {
    let scheme = if address.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{}", address.trim())).context("that is not a web address")?;
    let response = fetch(url.clone(), gateway).await?;
    let moved = if *response.url() == url { String::new() } else { format!("Redirected to {}\n", response.url()) };
    Ok(moved + &extract::window(&text_of(response).await?, offset, share))
}

/// Follows redirects by hand, so that each address is judged.
async fn fetch(mut url: Url, gateway: &Gateway) -> Result<Response> {
    for _ in 0..=MOST_REDIRECTS {
        let request = gateway.client_for(&url).await?.get(url.clone()).timeout(TIMEOUT);
        let response = request.send().await.context("no reply")?;
        let status = response.status();
        match response.headers().get(LOCATION) {
            Some(next) if status.is_redirection() => {
                url = url.join(&String::from_utf8_lossy(next.as_bytes())).context("it redirects to no web address")?;
            }
            _ if status.is_success() => return Ok(response),
            _ => return Err(Error::failed(format!("{url} answered {status}"))),
        }
    }
    Err(Error::failed(format!("it redirects more than {MOST_REDIRECTS} times")))
}

async fn text_of(response: Response) -> Result<String> {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or("text/html").to_lowercase();
    let body = extract::download(response).await?;
    if extract::is_pdf(&body) {
        let pages = extract::pdf_pages(body).await?;
        return Ok(pages.iter().zip(1..).map(|(page, number)| format!("[page {number}]\n{page}\n")).collect());
    }
    let charset = content_type.split_once("charset=").map(|(_, label)| label.trim_matches(['"', ';', ' ']));
    let encoding = charset.and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
    let text = encoding.unwrap_or(encoding_rs::UTF_8).decode(&body).0.into_owned();
    if text.contains('\0') {
        return Err(Error::failed(format!("it is {content_type}, not text or a PDF")).hint("download it with code"));
    }
    if content_type.contains("html") { extract::html_text(text).await } else { Ok(text) }
}
