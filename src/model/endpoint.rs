//! From settings to an address, its headers and the wire format spoken there.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::wire::Wire;
use crate::config::{Env, Llm, Provider};
use crate::error::{Error, Result};
use crate::util::is_loopback;

const OPENAI_KEY: &str = "OPENAI_API_KEY";
const OPENAI_BASE: &str = "OPENAI_BASE_URL";
const KEY_HEADERS: [&str; 3] = ["authorization", "api-key", "x-api-key"];
/// Shorter values are placeholders, and would match ordinary words.
const SHORTEST_SECRET: usize = 6;

pub struct Endpoint {
    pub wire: Wire,
    pub url: Url,
    pub headers: HeaderMap,
    /// The variable that the key came from, if one is sent.
    pub key_variable: Option<String>,
    secrets: Vec<String>,
}

/// What a provider's own clients assume.
struct Conventions {
    wire: Wire,
    key_variable: &'static str,
    base_variables: &'static [&'static str],
    base: Option<&'static str>,
}

fn conventions(provider: Provider) -> Conventions {
    let (wire, key_variable, base_variables, base): (_, _, &[_], _) = match provider {
        Provider::OpenAi => (Wire::Responses, OPENAI_KEY, &[OPENAI_BASE], Some("https://api.openai.com/v1")),
        Provider::Azure => {
            (Wire::Responses, "AZURE_OPENAI_API_KEY", &["AZURE_OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT"], None)
        }
        Provider::OpenRouter => {
            (Wire::Chat, "OPENROUTER_API_KEY", &["OPENROUTER_BASE_URL"], Some("https://openrouter.ai/api/v1"))
        }
        Provider::Anthropic => {
            (Wire::Anthropic, "ANTHROPIC_API_KEY", &["ANTHROPIC_BASE_URL"], Some("https://api.anthropic.com"))
        }
        Provider::Compatible | Provider::Script => (Wire::Chat, OPENAI_KEY, &[OPENAI_BASE], None),
    };
    Conventions { wire, key_variable, base_variables, base }
}

impl Endpoint {
    pub fn new(llm: &Llm, env: &Env) -> Result<Self> {
        let usual = conventions(llm.provider);
        let url = base_url(llm, &usual, env)?;
        let is_deployment = llm.provider == Provider::Azure && url.path().contains("/deployments/");
        let wire = if is_deployment { Wire::Chat } else { usual.wire };
        let secrets = url.password().map(str::to_owned).into_iter().collect();
        let mut endpoint = Self { wire, url, headers: HeaderMap::new(), key_variable: None, secrets };
        endpoint.add_key(llm, usual.key_variable, env)?;
        endpoint.add_headers(llm, env)?;
        endpoint.add_query(llm, env)?;
        endpoint.add_route(llm.provider);
        endpoint.secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        Ok(endpoint)
    }

    /// The URL without the parts that may hold credentials.
    pub fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.url)
    }

    /// Providers quote the key that they refuse.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "[redacted]"))
    }

    fn add_key(&mut self, llm: &Llm, usual_variable: &str, env: &Env) -> Result<()> {
        let is_open_server = llm.provider == Provider::Compatible;
        let variable = match &llm.api_key_env {
            Some(named) => named,
            None if is_open_server && !self.may_see_openai_key(env) => return Ok(()),
            None => usual_variable,
        };
        let Some(key) = env.get(variable).map(str::trim).filter(|key| !key.is_empty()) else {
            let has_header = llm.default_headers.keys().any(|name| KEY_HEADERS.contains(&&*name.to_lowercase()));
            let can_do_without = llm.api_key_env.is_none() && (is_open_server || has_header);
            return if can_do_without { Ok(()) } else { Err(missing_key(llm.provider, variable)) };
        };
        let (header, value) = match llm.provider {
            Provider::Anthropic => ("x-api-key", key.into()),
            // An Entra token is a JWT, and goes as a bearer token.
            Provider::Azure if !key.starts_with("eyJ") => ("api-key", key.into()),
            _ => ("authorization", format!("Bearer {key}")),
        };
        self.set_header(header, &value).map_err(|_| {
            Error::usage(format!("{variable} holds a character that no key has")).hint("copy the key again")
        })?;
        self.secrets.push(key.into());
        self.key_variable = Some(variable.into());
        Ok(())
    }

    /// A key that happens to be exported must not go to whichever company's server the config names.
    fn may_see_openai_key(&self, env: &Env) -> bool {
        let paired = env.get(OPENAI_BASE).and_then(|base| Url::parse(base).ok());
        self.is_loopback()
            || self.url.host_str() == Some("api.openai.com")
            || paired.is_some_and(|base| base.origin() == self.url.origin())
    }

    fn add_headers(&mut self, llm: &Llm, env: &Env) -> Result<()> {
        let ours = [
            ("content-type", Some("application/json")),
            ("anthropic-version", (self.wire == Wire::Anthropic).then_some("2023-06-01")),
            ("openai-organization", llm.organization.as_deref()),
            ("openai-project", llm.project.as_deref()),
        ];
        for (name, value) in ours.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            self.set_header(name, value)?;
        }
        for (name, value) in &llm.default_headers {
            let value = env.expand(value)?;
            self.set_header(name, value.trim())?;
            self.secrets.extend(value.split_whitespace().last().map(str::to_owned));
        }
        Ok(())
    }

    fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        let header =
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok().filter(|_| value.is_ascii()));
        let (name, mut value) = header.ok_or_else(|| {
            Error::usage(format!("the header `{name}` cannot be sent to the model"))
                .hint("write its name without spaces, and its value in ASCII on one line")
        })?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    fn add_query(&mut self, llm: &Llm, env: &Env) -> Result<()> {
        for (name, value) in &llm.default_query {
            self.url.query_pairs_mut().append_pair(name, &env.expand(value)?);
        }
        let has_version = self.url.query_pairs().any(|(name, _)| name == "api-version");
        if let Some(version) = llm.api_version.as_ref().filter(|_| llm.provider == Provider::Azure && !has_version) {
            self.url.query_pairs_mut().append_pair("api-version", version);
        }
        let values = self.url.query_pairs().filter(|(name, _)| name != "api-version");
        self.secrets.extend(values.map(|(_, value)| value.into_owned()));
        Ok(())
    }

    /// People also paste the whole URL of the route, which does as well.
    fn add_route(&mut self, provider: Provider) {
        let (is_azure, route) = (provider == Provider::Azure, self.wire.route());
        let path = self.url.path().trim_end_matches('/');
        let base = path.strip_suffix(route).unwrap_or(path);
        // Only Azure's older API has versions that are dates.
        let is_dated = self.url.query_pairs().any(|(name, value)| name == "api-version" && value.starts_with("20"));
        let prefix = match base {
            "" if is_azure && is_dated => "/openai",
            "" if is_azure => "/openai/v1",
            "/openai" if is_azure && !is_dated => "/v1",
            _ if self.wire == Wire::Anthropic && !base.ends_with("/v1") => "/v1",
            _ => "",
        };
        let path = format!("{base}{prefix}{route}");
        self.url.set_path(&path);
    }
}

fn missing_key(provider: Provider, variable: &str) -> Error {
    let is_a_name = variable.len() <= 64 && variable.bytes().all(|c| matches!(c, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    if !is_a_name {
        // It may be the key itself, so it is not repeated.
        return Error::usage("llm.api_key_env does not name a variable that is set")
            .hint("give it the variable's name, such as MY_API_KEY, and put the key in that variable or in ./.env");
    }
    Error::usage(format!("there is no key for {provider}: {variable} is not set"))
        .hint(format!("export {variable}, or put {variable}=… in ./.env"))
}

fn base_url(llm: &Llm, usual: &Conventions, env: &Env) -> Result<Url> {
    let (source, text) = match (&llm.base_url, &llm.base_url_env) {
        (Some(text), _) => ("llm.base_url", env.expand(text)?),
        (None, Some(variable)) => {
            // Falling back on the provider's address would send the conversation where the user meant it not to go.
            let text = env.get(variable).ok_or_else(|| {
                Error::usage(format!("llm.base_url_env names {variable}, which is not set"))
                    .hint(format!("export {variable}, or remove llm.base_url_env"))
            })?;
            (variable.as_str(), text.into())
        }
        (None, None) => {
            let exported = usual.base_variables.iter().find_map(|name| Some((*name, env.get(name)?)));
            let (source, text) = exported.or(usual.base.map(|base| ("the address", base))).ok_or_else(|| {
                Error::usage(format!("the provider {} needs the server's address", llm.provider))
                    .hint(format!("set llm.base_url, or export {}", usual.base_variables.join(" or ")))
            })?;
            (source, text.into())
        }
    };
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Error::usage(format!("{source} is not an http:// or https:// address"))
            .hint("write it like http://localhost:11434/v1; a variable that holds it is named in llm.base_url_env")
    })
}
