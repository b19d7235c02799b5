//! An engine for each query. Those with the same model, image and network share their clients and tools.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Resource;
use tokio::sync::{Mutex, OnceCell};

use super::resources::Query;
use crate::config::{Config, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Reporter;
use crate::run::{Engine, Extras};
use crate::sandbox::kubernetes::{Owner, Pods};

/// Names the Query on its pod.
pub const QUERY_LABEL: &str = "faraday.dev/query";

type Shared = Arc<OnceCell<(Engine, Arc<Pods>)>>;

pub struct Engines {
    settings: Settings,
    /// For the default image. Only these are kept warm.
    pub pods: Arc<Pods>,
    /// The operator lists the choices, so there are few.
    started: Mutex<HashMap<String, Shared>>,
}

impl Engines {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let pods = Pods::connect(settings, &log()).await?;
        Ok(Self { settings: settings.clone(), pods, started: Mutex::default() })
    }

    /// An engine whose pods belong to `query`.
    pub async fn for_query(&self, query: &Query, config: Config) -> Result<Engine> {
        let (shared, pods) = self.shared(&config).await?;
        let mut engine = shared.vary(|varied| varied.budget = config.budget, &log()).await?;
        // A launcher reads the limits anew for each pod.
        Arc::make_mut(&mut engine.settings).config.execution.limits = config.execution.limits;
        let reference = query.controller_owner_ref(&()).ok_or_else(|| Error::failed("the Query has no id"))?;
        let labels = query.meta().name.iter().map(|name| (QUERY_LABEL.into(), name.clone())).collect();
        engine.launcher = Some(pods.owned_by(Owner { reference, labels }));
        Ok(engine)
    }

    pub async fn shared(&self, Config { llm, execution, .. }: &Config) -> Result<(Engine, Arc<Pods>)> {
        let key = format!("{llm:?} {:?} {}", execution.image, execution.network);
        let shared = self.started.lock().await.entry(key).or_default().clone();
        let start = async || {
            let mut settings = self.settings.clone();
            let own = &mut settings.config;
            (own.llm, own.execution.image) = (llm.clone(), execution.image.clone());
            own.execution.network = execution.network;
            let pods = match own.execution == self.settings.config.execution {
                true => self.pods.clone(),
                false => Pods::connect(&settings, &log()).await?,
            };
            Ok((Engine::start(settings, Extras::default(), &log()).await?, pods))
        };
        // Nothing that a query's author wrote is at fault here.
        shared.get_or_try_init(start).await.cloned().map_err(|error: Error| match error.kind {
            ErrorKind::Usage => Error::setup(format!("the service is not set up: {}", error.message))
                .hint("its operator must correct the chart's config, or put the model's key in llm.existingSecret"),
            _ => error,
        })
    }
}

fn log() -> Reporter {
    Reporter::new(|_, content| tracing::info!("{content}"))
}
