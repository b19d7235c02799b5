//! The engines of a batch: one client for each model and one launcher for each image, shared by all their runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::{Plan, Planned};
use crate::config::{BatchItem, Settings};
use crate::error::{Context, Result};
use crate::event::Reporter;
use crate::run::{Engine, Extras};

pub(super) struct Engines {
    pub first: Engine,
    by_model: Vec<Engine>,
    by_image: BTreeMap<Option<String>, Engine>,
    usual_image: Option<String>,
}

impl Engines {
    /// Fails on any missing key or image before a run is paid for.
    pub async fn start(plan: &Plan, mut settings: Settings, extras: Extras, reporter: &Reporter) -> Result<Self> {
        let usual_image = settings.config.execution.image.clone();
        let image_of = |item: &BatchItem| item.image.clone().or(usual_image.clone());
        // The config's own model and image may be ones that no run uses.
        settings.config.llm = plan.models[0].llm.clone();
        settings.config.execution.image = image_of(&plan.items[0]);
        let first = Engine::start(settings, extras, reporter).await?;

        let mut by_model = Vec::new();
        for model in &plan.models {
            by_model.push(first.vary(|config| config.llm = model.llm.clone(), reporter).await.context(&model.label)?);
        }
        let mut by_image = BTreeMap::new();
        for item in &plan.items {
            if let std::collections::btree_map::Entry::Vacant(slot) = by_image.entry(image_of(item)) {
                let varied = first.vary(|config| config.execution.image = image_of(item), reporter).await;
                slot.insert(varied.with_context(|| format!("prompt {}", item.id.as_deref().unwrap_or_default()))?);
            }
        }
        Ok(Self { first, by_model, by_image, usual_image })
    }

    pub fn of(&self, run: &Planned) -> Engine {
        let image = run.item.image.clone().or(self.usual_image.clone());
        let (engine, launcher) = (&self.by_model[run.model], self.by_image[&image].launcher.clone());
        let mut settings = with_workspace(&engine.settings, run.item);
        settings.config.execution.image = image;
        Engine { settings: Arc::new(settings), launcher, ..engine.clone() }
    }
}

pub(super) fn with_workspace(settings: &Settings, item: &BatchItem) -> Settings {
    let mut settings = settings.clone();
    let source = &mut settings.config.runtime.workspace.source_root;
    *source = item.workspace.clone().or(source.take());
    settings
}
