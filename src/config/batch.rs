//! Many prompts, and what makes them an experiment.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::llm::Llm;
use super::values::{Text, TextOr};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    /// `false` switches the prompts off.
    pub enabled: Option<bool>,
    pub prompts: Vec<TextOr<BatchItem>>,
    /// .txt (one prompt a line), .json, .jsonl, .yaml, or .csv or .tsv with a `prompt` column.
    pub prompts_file: Option<PathBuf>,
    /// The config's `prompts_file`, when a flag has taken its place. It may hold answers, so workspaces leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub replaced_prompts_file: Option<PathBuf>,
    /// 4 by default, and 1 with `init_mode: bind`.
    pub max_concurrency: Option<NonZeroU32>,
    /// Of infrastructure errors only.
    pub max_retries: u32,
    pub retry_base_delay_seconds: f64,
    pub retry_max_delay_seconds: f64,
    pub retry_jitter_seconds: f64,
    /// A fault that every run would meet (key, quota, image) stops the batch all the same.
    pub continue_on_error: bool,
    pub repeats: NonZeroU32,
    /// Every prompt runs on each: a name as for `--model`, or an `llm` section.
    pub models: Vec<TextOr<Llm>>,
    /// A shell command, run in the sandbox after the answer, which is in the file `$FARADAY_ANSWER`.
    /// Exit 0 passes, and a number on its last line is the score.
    pub verify: Option<Text>,
    /// A folder that the agent never sees. It is at `$FARADAY_VERIFY` for the command.
    pub verify_files: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchItem {
    pub id: Option<Text>,
    pub prompt: String,
    pub verify: Option<Text>,
    /// In place of `runtime.workspace.source_root`.
    pub workspace: Option<PathBuf>,
    /// In place of `execution.image`.
    pub image: Option<String>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            enabled: None,
            prompts: Vec::new(),
            prompts_file: None,
            replaced_prompts_file: None,
            max_concurrency: None,
            max_retries: 2,
            retry_base_delay_seconds: 2.0,
            retry_max_delay_seconds: 30.0,
            retry_jitter_seconds: 0.5,
            continue_on_error: true,
            repeats: NonZeroU32::MIN,
            models: Vec::new(),
            verify: None,
            verify_files: None,
        }
    }
}

impl Batch {
    pub fn has_prompts(&self) -> bool {
        self.enabled != Some(false) && (!self.prompts.is_empty() || self.prompts_file.is_some())
    }
}
