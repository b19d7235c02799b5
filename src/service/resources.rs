//! `Query` and `Batch`. The doc comments on fields are what `kubectl explain` shows.
//!
//! One object that does not parse would stop the whole watch. So the fields have only types that the schema can
//! enforce, and what is in their texts is judged later, query by query.

#![allow(clippy::duplicated_attributes, reason = "clippy takes printer columns of one type for duplicates")]

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::status::{BatchStatus, Progress, QueryStatus};
use crate::config::{BatchItem, Llm, Text};
use crate::error::{Context, Error, Result};
use crate::run::batch::{Contender, Plan};
use crate::sandbox::MANAGED_BY;
use crate::util::new_id;

/// The annotation that stops a Query or a Batch and keeps its record.
pub const CANCEL: &str = "faraday.dev/cancel";
/// The labels of a Batch's queries.
const BATCH: &str = "faraday.dev/batch";
const RUN_NAME: &str = "faraday.dev/run-name";
const MOST_QUERIES: usize = 10_000;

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
    pub verify: Option<Verify>,
    /// In place of the Batch's `workspace`.
    pub workspace: Option<Workspace>,
    /// In place of the Batch's `image`.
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

/// What a Query and a Batch have in common.
pub trait Work:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    type Spec: PartialEq + Serialize + DeserializeOwned + Send + Sync;
    type Status: AsRef<Progress> + Clone + Default + Serialize + DeserializeOwned + Send + Sync;

    fn named(name: &str, spec: Self::Spec) -> Self;
    fn spec(&self) -> &Self::Spec;
    fn status(&self) -> Option<&Self::Status>;
    /// What each of its queries asks for.
    fn requests(&self) -> Vec<Options>;

    fn check_size(&self) -> Result<()> {
        Ok(())
    }

    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn progress(&self) -> Option<&Progress> {
        self.status().map(AsRef::as_ref)
    }

    fn is_finished(&self) -> bool {
        self.progress().is_some_and(|progress| progress.phase.is_final())
    }

    fn is_cancelled(&self) -> bool {
        self.meta().deletion_timestamp.is_some() || self.annotations().get(CANCEL).is_some_and(|value| value != "false")
    }
}

impl Work for Query {
    type Spec = QuerySpec;
    type Status = QueryStatus;

    fn named(name: &str, spec: QuerySpec) -> Self {
        Self::new(name, spec)
    }

    fn spec(&self) -> &QuerySpec {
        &self.spec
    }

    fn status(&self) -> Option<&QueryStatus> {
        self.status.as_ref()
    }

    fn requests(&self) -> Vec<Options> {
        vec![self.spec.options.clone()]
    }
}

impl Work for Batch {
    type Spec = BatchSpec;
    type Status = BatchStatus;

    fn named(name: &str, spec: BatchSpec) -> Self {
        Self::new(name, spec)
    }

    fn spec(&self) -> &BatchSpec {
        &self.spec
    }

    fn status(&self) -> Option<&BatchStatus> {
        self.status.as_ref()
    }

    fn check_size(&self) -> Result<()> {
        self.spec.check_size()
    }

    fn requests(&self) -> Vec<Options> {
        let BatchSpec { items, models, options, .. } = &self.spec;
        let on_models = models.iter().map(|model| Options { model: Some(model.clone()), ..options.clone() });
        items.iter().map(|item| item.over(options)).chain(on_models).chain([options.clone()]).collect()
    }
}

impl Query {
    /// The id of the Batch that it belongs to.
    pub fn batch_id(&self) -> Option<&str> {
        let is_batch = |api_version: &str, kind: &str| api_version == Batch::api_version(&()) && kind == "Batch";
        let owner = self.owner_references().iter().find(|owner| is_batch(&owner.api_version, &owner.kind));
        owner.map(|owner| owner.uid.as_str())
    }

    pub fn batch_name(&self) -> Option<&String> {
        self.labels().get(BATCH)
    }

    pub fn run_name(&self) -> Option<&String> {
        self.labels().get(RUN_NAME)
    }
}

impl Item {
    fn over(&self, shared: &Options) -> Options {
        let (own, shared) = (self.clone(), shared.clone());
        let (verify, workspace) = (own.verify.or(shared.verify), own.workspace.or(shared.workspace));
        Options { verify, workspace, image: own.image.or(shared.image), ..shared }
    }
}

impl BatchSpec {
    /// How many of its queries are under way at once.
    pub fn window(&self, ceiling: usize) -> usize {
        self.max_concurrency.map_or(ceiling, |most| ceiling.min(most.unsigned_abs() as usize))
    }

    pub fn check_size(&self) -> Result<()> {
        match self.plan("").len() {
            ..=MOST_QUERIES => Ok(()),
            runs => Err(Error::usage(format!("the batch has {runs} runs, and a service takes at most {MOST_QUERIES}"))
                .hint("split the prompts, or lower repeats")),
        }
    }

    /// The same runs in the same order as a local batch. `default_model` is a label for when the spec names none.
    pub fn plan(&self, default_model: &str) -> Plan {
        let own = self.items.iter().map(|item| (item.id.clone(), &item.prompt));
        let items =
            self.prompts.iter().map(|prompt| (None, prompt)).chain(own).zip(1..).map(|((id, prompt), number)| {
                let id = Text(id.unwrap_or_else(|| format!("{number}")));
                BatchItem { id: Some(id), prompt: prompt.clone(), ..BatchItem::default() }
            });
        let only = self.models.is_empty().then(|| self.options.model.as_deref().unwrap_or(default_model));
        let labels = self.models.iter().map(String::as_str).chain(only);
        Plan {
            items: items.collect(),
            models: labels.map(|label| Contender { label: label.into(), llm: Llm::default() }).collect(),
            repeats: self.repeats.unwrap_or(1).max(1) as usize,
        }
    }
}

impl Batch {
    /// The Query for one run of `plan`.
    pub fn query(&self, plan: &Plan, index: usize) -> Query {
        let (spec, run) = (&self.spec, plan.run(index));
        let item = item_of(plan, index).checked_sub(spec.prompts.len()).map(|own| &spec.items[own]);
        let mut options = item.map_or_else(|| spec.options.clone(), |item| item.over(&spec.options));
        options.model = spec.models.get(run.model).cloned().or(options.model);
        let asked = QuerySpec { prompt: run.item.prompt.clone(), options, ..QuerySpec::default() };
        let mut query = Query::new(&query_name(&self.name_any(), index), asked);
        let labels = [(BATCH, self.name_any()), (RUN_NAME, run.run_name), (MANAGED_BY.0, MANAGED_BY.1.into())];
        query.labels_mut().extend(labels.map(|(name, value)| (name.into(), value)));
        query.owner_references_mut().extend(self.controller_owner_ref(&()));
        query
    }
}

/// The position of the prompt that a run answers.
pub fn item_of(plan: &Plan, index: usize) -> usize {
    index / plan.repeats / plan.models.len()
}

/// Such as `query-20270102085537-82f2ccda`.
pub fn new_name<K: Work>() -> String {
    new_id(&K::kind(&()).to_lowercase()).replace('_', "-")
}

pub fn query_name(batch: &str, index: usize) -> String {
    format!("{batch}-{:03}", index + 1)
}

/// The definitions by their plural names, with the rules that span fields.
pub fn definitions() -> Result<[(&'static str, Value); 2]> {
    let some = json!({"rule": "size(self.prompts) + size(self.items) > 0", "message": "give prompts or items"});
    // A name must fit a label, and a Batch's must leave room for the numbers of its queries.
    Ok([("queries", with_rules(Query::crd(), 63, None)?), ("batches", with_rules(Batch::crd(), 56, Some(some))?)])
}

fn with_rules(definition: CustomResourceDefinition, longest_name: usize, rule: Option<Value>) -> Result<Value> {
    let mut definition = serde_json::to_value(definition).context("cannot encode a resource definition")?;
    definition["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
    let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["metadata"] =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": longest_name}}});
    let fixed = json!({"rule": "self == oldSelf", "message": "the spec cannot be changed: create another resource"});
    schema["properties"]["spec"]["x-kubernetes-validations"] = rule.into_iter().chain([fixed]).collect();
    forbid_null(schema);
    Ok(definition)
}

/// The API server then drops a null in place of judging it, and an absent value has one spelling.
fn forbid_null(schema: &mut Value) {
    if let Some(keywords) = schema.as_object_mut() {
        keywords.remove("nullable");
        keywords.values_mut().for_each(forbid_null);
    }
}
