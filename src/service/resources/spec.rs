//! What can be asked for. The doc comments on fields are what `kubectl explain` shows.
//!
//! One object that does not parse would stop the whole watch. So the fields have only types that the schema can
//! enforce, and what is in their texts is judged later, query by query.

#![allow(clippy::duplicated_attributes, reason = "clippy takes printer columns of one type for duplicates")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::service::status::{BatchStatus, QueryStatus};

/// One question for the model, answered with code that runs in a pod.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "faraday.dev", version = "v1alpha1", kind = "Query", plural = "queries", category = "faraday")]
#[kube(namespaced, status = "QueryStatus", doc = "A question that Faraday answers.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(name = "Steps", type_ = "integer", json_path = ".status.steps"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct QuerySpec {
    /// The question.
    #[schemars(length(max = 500_000), pattern(r"\S"))]
    pub prompt: String,
    /// Queries with the same chat id are one conversation, and run one after the other.
    #[schemars(length(max = 200))]
    pub chat_id: Option<String>,
    /// The id in the run's events and record. The default is the Query's name.
    #[schemars(length(max = 200))]
    pub query_id: Option<String>,
    #[serde(flatten)]
    pub options: Options,
}

/// Many questions: a Query for each prompt, on each model, so many times.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "faraday.dev", version = "v1alpha1", kind = "Batch", plural = "batches", category = "faraday")]
#[kube(namespaced, status = "BatchStatus", doc = "Questions that Faraday answers side by side.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Total", type_ = "integer", json_path = ".status.total"))]
#[kube(printcolumn(name = "Succeeded", type_ = "integer", json_path = ".status.succeeded"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct BatchSpec {
    /// The questions.
    #[serde(default)]
    #[schemars(length(max = 10_000), inner(pattern(r"\S")))]
    pub prompts: Vec<String>,
    /// Questions with settings of their own. They come after `prompts`.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    pub items: Vec<Item>,
    /// Every question goes to each of these, in place of `model`.
    #[serde(default)]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "set"))]
    pub models: Vec<String>,
    /// How often each question is put to each model. The default is once.
    #[schemars(range(min = 1, max = 10_000))]
    pub repeats: Option<i32>,
    /// How many queries run at once. The default and the most is the service's own limit.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_concurrency: Option<i32>,
    /// Start no more queries once one has failed.
    #[serde(default)]
    pub stop_on_error: bool,
    #[serde(flatten)]
    pub options: Options,
}

// Ten thousand of these must fit in a request, so what is absent is not spelt out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Item {
    /// Its name in the batch's results.
    pub id: Option<String>,
    /// The question.
    #[schemars(pattern(r"\S"))]
    pub prompt: String,
    /// In place of the Batch's `verify`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// In place of the Batch's `workspace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// In place of the Batch's `image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

/// All that the author of a Query may choose.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Options {
    /// One of the models that the service offers, as NAME or PROVIDER:NAME.
    pub model: Option<String>,
    /// One of the sandbox images that the service offers.
    pub image: Option<String>,
    /// What code may reach. It cannot be wider than the service's setting.
    #[schemars(extend("enum" = ["none", "allowlist", "public", "direct"]))]
    pub network: Option<String>,
    /// For each run, within the service's own budget.
    pub budget: Option<Budget>,
    /// For the sandbox, within the service's own limits.
    pub limits: Option<Limits>,
    /// The files that a run starts from. The default is none.
    pub workspace: Option<Workspace>,
    /// Judges the answer.
    pub verify: Option<Verify>,
    /// How often a run goes on again after an infrastructure error. The default is never.
    #[schemars(range(min = 0, max = 100))]
    pub retries: Option<i32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Budget {
    /// Requests to the model.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub steps: Option<i32>,
    /// Input and output tokens together.
    #[schemars(range(min = 1, max = 1_000_000_000_000_i64))]
    pub tokens: Option<i64>,
    /// US dollars.
    pub usd: Option<f64>,
    /// Like `90s` or `2h`.
    pub time: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Limits {
    /// For each call, like `10m`.
    pub timeout: Option<String>,
    /// Like `2Gi`.
    pub memory: Option<String>,
    /// Processor cores.
    pub cpus: Option<f64>,
    /// Graphics processors.
    #[schemars(range(min = 0, max = 1_000))]
    pub gpus: Option<i32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields, extend("x-kubernetes-validations" = [{
    "rule": "(has(self.upload) ? 1 : 0) + (has(self.claim) ? 1 : 0) + (has(self.url) ? 1 : 0) == 1",
    "message": "give exactly one of upload, claim and url",
}]))]
pub struct Workspace {
    /// The id that `POST /v1/uploads` returned.
    pub upload: Option<String>,
    /// The name of a PersistentVolumeClaim that the operator has listed.
    pub claim: Option<String>,
    /// An s3://, gs:// or az:// address, under a prefix that the operator has listed.
    pub url: Option<String>,
    /// A folder within the upload, the claim or the address.
    pub path: Option<String>,
    /// Names of files in the workspace that the question is about.
    #[serde(default)]
    pub added_files: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Verify {
    /// A shell command, run in the sandbox with the answer in the file $FARADAY_ANSWER. Exit 0 passes.
    pub command: String,
    /// The id of an upload that only the command sees, at $FARADAY_VERIFY.
    pub upload: Option<String>,
}
