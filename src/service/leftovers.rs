//! The pods that an earlier controller left. If it was killed as a run ended, no session will ever close one.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;

use super::engines::QUERY_LABEL;
use super::resources::{Query, Work};
use crate::error::{Context, Result};

pub struct Leftovers {
    api: Api<Pod>,
    /// The id of each one's owner, and its name.
    pods: Mutex<Vec<(String, String)>>,
}

impl Leftovers {
    pub async fn find(client: &Client) -> Result<Self> {
        let api = Api::<Pod>::default_namespaced(client.clone());
        let listed = api.list_metadata(&ListParams::default().labels(QUERY_LABEL)).await.context("cannot list pods")?;
        let pods = listed.iter().filter_map(|pod| Some((pod.owner_references().first()?.uid.clone(), pod.name_any())));
        Ok(Self { pods: Mutex::new(pods.collect()), api })
    }

    pub async fn remove_those_of(&self, finished: &Query) -> kube::Result<()> {
        let mut pods = self.pods.lock().await;
        while let Some(index) = pods.iter().position(|(owner, _)| owner == finished.id()) {
            match self.api.delete(&pods[index].1, &DeleteParams::background()).await {
                Err(kube::Error::Api(gone)) if gone.is_not_found() => {}
                deleted => drop(deleted?),
            }
            pods.swap_remove(index);
        }
        Ok(())
    }
}
