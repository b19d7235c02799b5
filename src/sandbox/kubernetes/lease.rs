//! The owner that removes this process's pods if the process dies.
//!
//! It is a Job with a parallelism of zero, so it makes no pods of its own. We keep moving its deadline. When we stop,
//! the Job fails and is deleted, and Kubernetes collects what it owned, even a pod that never started.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::DeleteParams;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::api::{Api, Failure};
use super::isolation::Isolation;
use super::manifest::{self, Blueprint};
use super::{fresh_name, lock};

/// A lease that was there this recently is taken to be there still.
const FRESH: Duration = Duration::from_secs(1);

/// Hands out one lease for as long as any pod holds it.
#[derive(Default)]
pub struct Leases(tokio::sync::Mutex<Weak<Lease>>);

pub struct Lease {
    pub reference: Option<OwnerReference>,
    term: Arc<Term>,
    _renewal: AbortOnDropHandle<()>,
}

struct Term {
    api: Api,
    name: String,
    grace: Duration,
    began: (Instant, SystemTime),
    renewed_at_age: Mutex<Duration>,
}

impl Leases {
    pub async fn take(&self, api: &Api, blueprint: &Blueprint) -> Result<Arc<Lease>, Failure> {
        let mut current = self.0.lock().await;
        // It may have run out while this machine was asleep.
        if let Some(lease) = current.upgrade()
            && (lease.term.is_fresh() || lease.term.renew().await?)
        {
            return Ok(lease);
        }
        let lease = Arc::new(Lease::begin(api, blueprint).await?);
        // Without the right to renew it, pods would work until it ran out, and then vanish.
        if let Err(failure) = lease.term.renew().await {
            lease.release().await;
            return Err(failure);
        }
        *current = Arc::downgrade(&lease);
        Ok(lease)
    }
}

impl Lease {
    async fn begin(api: &Api, blueprint: &Blueprint) -> Result<Self, Failure> {
        let (began, grace) = ((Instant::now(), SystemTime::now()), blueprint.grace);
        let term =
            Arc::new(Term { api: api.clone(), name: fresh_name(), grace, began, renewed_at_age: Mutex::default() });
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": manifest::metadata(&term.name, "lease"),
            "spec": {
                "parallelism": 0,
                "activeDeadlineSeconds": term.deadline(),
                "ttlSecondsAfterFinished": 0,
                // Never used, but admission judges it as it would the pods.
                "template": {"spec": blueprint.spec(Isolation::Open)},
            },
        });
        let reference = api.create::<Job>(&job).await?.owner_ref(&());
        let renewed = term.clone();
        let renewal = tokio::spawn(async move {
            loop {
                tokio::time::sleep(grace / 6).await;
                // A renewal that hangs must not keep the next from being tried.
                if let Ok(Ok(false)) = tokio::time::timeout(grace / 3, renewed.renew()).await {
                    break;
                }
            }
        });
        Ok(Self { reference, term, _renewal: AbortOnDropHandle::new(renewal) })
    }

    /// The last holder deletes the Job. If that fails, it runs out.
    pub async fn release(self: Arc<Self>) {
        if let Some(Self { term, .. }) = Arc::into_inner(self) {
            let _ = term.api.delete::<Job>(&term.name, DeleteParams::background()).await;
        }
    }
}

impl Term {
    /// One clock stands still while the machine sleeps, and the other can be set back.
    fn age(&self) -> Duration {
        self.began.0.elapsed().max(self.began.1.elapsed().unwrap_or_default())
    }

    /// In seconds from the Job's start, so the cluster's clock need not agree with ours.
    fn deadline(&self) -> u64 {
        (self.age() + self.grace).as_secs() + 1
    }

    fn is_fresh(&self) -> bool {
        self.age() < *lock(&self.renewed_at_age) + FRESH
    }

    /// Whether it was still there to renew.
    async fn renew(&self) -> Result<bool, Failure> {
        let patch = json!({"spec": {"activeDeadlineSeconds": self.deadline()}});
        let job = match self.api.patch::<Job>(&self.name, patch).await {
            Err(Failure::Refused(status)) if status.is_not_found() => return Ok(false),
            other => other?,
        };
        let mut conditions = job.status.into_iter().flat_map(|status| status.conditions).flatten();
        let has_failed = conditions.any(|condition| condition.type_.starts_with("Fail") && condition.status == "True");
        let holds = !has_failed && job.metadata.deletion_timestamp.is_none();
        if holds {
            *lock(&self.renewed_at_age) = self.age();
        }
        Ok(holds)
    }
}
