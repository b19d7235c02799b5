//! Which model to ask, and how to reach it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Duration, Text, choice};

choice! {
    Provider {
        /// The Responses API.
        #[default]
        OpenAi = "openai",
        Azure = "azure" | "azure-openai",
        OpenRouter = "openrouter",
        Anthropic = "anthropic",
        /// Chat Completions, as Ollama, vLLM, llama.cpp and Gemini serve it.
        Compatible = "openai-compatible",
        /// Plays the turns in the file that `model` names.
        Script = "script",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Llm {
    pub provider: Provider,
    /// The model's name; gpt-5 if none is given. On Azure, the deployment. For `script`, the file of turns.
    pub model: Option<String>,
    /// The variable that holds the key. Each provider has its usual default.
    pub api_key_env: Option<String>,
    pub base_url: Option<String>,
    /// The variable that holds the base URL.
    pub base_url_env: Option<String>,
    /// The longest wait for the model's next output.
    pub timeout: Duration,
    /// Without it, cost is the provider's own figure, or else unknown.
    pub price: Option<Price>,
    pub api_version: Option<String>,
    pub default_headers: BTreeMap<String, Text>,
    pub default_query: BTreeMap<String, Text>,
    pub organization: Option<String>,
    pub project: Option<String>,
    /// How often a failed request is tried again.
    pub max_retries: u32,
    pub reasoning_effort: Option<String>,
    /// In tokens. Without it, the history is shortened when the provider says that it is too long.
    pub context_window: Option<NonZeroU64>,
    /// The most tokens in one reply.
    pub max_output_tokens: Option<NonZeroU64>,
}

/// US dollars per million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    /// The price of `input` if none is given.
    pub cached_input: Option<f64>,
    pub output: f64,
}

impl Default for Llm {
    fn default() -> Self {
        Self {
            provider: Provider::default(),
            model: None,
            api_key_env: None,
            base_url: None,
            base_url_env: None,
            timeout: Duration::from_secs(600),
            price: None,
            api_version: None,
            default_headers: BTreeMap::new(),
            default_query: BTreeMap::new(),
            organization: None,
            project: None,
            max_retries: 5,
            reasoning_effort: None,
            context_window: None,
            max_output_tokens: None,
        }
    }
}

impl Llm {
    pub fn model_name(&self) -> &str {
        self.model.as_deref().unwrap_or("gpt-5")
    }

    /// These settings with another model, given as `name` or `provider:name`.
    ///
    /// One provider's key and address never go to another, and one model's price is not another's.
    pub fn with_model(&self, choice: &str) -> Self {
        // Ollama's names have colons of their own.
        let prefixed = choice.split_once(':').and_then(|(prefix, name)| Some((prefix.parse().ok()?, name)));
        let (provider, name) = prefixed.unwrap_or((self.provider, choice));
        let model = Some(name.to_owned());
        if provider != self.provider {
            Self { provider, model, timeout: self.timeout, max_retries: self.max_retries, ..Self::default() }
        } else if self.model.is_some() && self.model != model {
            Self { model, price: None, context_window: None, ..self.clone() }
        } else {
            Self { model, ..self.clone() }
        }
    }
}
