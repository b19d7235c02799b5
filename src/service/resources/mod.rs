//! `Query` and `Batch`, and how a Batch becomes its queries.

mod definitions;
mod spec;

use std::fmt::Debug;

pub use definitions::definitions;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use spec::{Batch, BatchSpec, Budget, Item, Limits, Options, Query, QuerySpec, Verify, Workspace};

use super::status::{BatchStatus, Progress, QueryStatus};
use crate::config::{BatchItem, Llm, Text};
use crate::error::{Error, Result};
use crate::run::batch::{Contender, Plan, distinct_ids};
use crate::sandbox::MANAGED_BY;
use crate::util::new_id;

/// The annotation that stops a Query or a Batch and keeps its record.
pub const CANCEL: &str = "faraday.dev/cancel";
/// The labels of a Batch's queries.
const BATCH: &str = "faraday.dev/batch";
const RUN_NAME: &str = "faraday.dev/run-name";
const MOST_QUERIES: usize = 10_000;
/// As JSON. A resource must fit in the cluster's own store, together with its status.
pub const LARGEST_SPEC: bytesize::ByteSize = bytesize::ByteSize::mib(1);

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
    /// What its queries ask for.
    fn requests(&self) -> Vec<Options>;

    /// What the schema cannot say.
    fn check(&self) -> Result<()> {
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

    fn check(&self) -> Result<()> {
        self.spec.check_size()?;
        distinct_ids((1..).map(|number| format!("prompt {number}")).zip(&self.spec.plan("").items)).map(drop)
    }

    fn requests(&self) -> Vec<Options> {
        let BatchSpec { items, models, options, .. } = &self.spec;
        let on_models = models.iter().map(|model| Options { model: Some(model.clone()), ..options.clone() });
        let mut requests: Vec<_> =
            items.iter().map(|item| item.over(options)).chain(on_models).chain([options.clone()]).collect();
        requests.dedup();
        requests
    }
}

impl Query {
    /// The Batch that it says it belongs to.
    pub fn batch(&self) -> Option<&OwnerReference> {
        let is_batch = |owner: &&OwnerReference| owner.api_version == Batch::api_version(&()) && owner.kind == "Batch";
        self.owner_references().iter().find(is_batch)
    }

    /// Orders the queries of one second. A resource's version does that only until its status is written.
    pub fn arrival(&self) -> Option<i64> {
        self.status.as_ref().and_then(|status| status.arrival).or_else(|| self.resource_version()?.parse().ok())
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
