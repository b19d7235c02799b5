//! What the runs of one invocation share: the model's client, the launcher, the tools and the stores.

use std::path::Path;
use std::sync::Arc;

use super::advice::resume_command;
use crate::config::{Backend, Config, Location, Secrets, Settings};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::model::{self, Model};
use crate::network::{Asker, Network};
use crate::record::history::History;
use crate::record::store::Store;
use crate::sandbox::{self, Launcher};
use crate::tools::{self, Tool, Toolbox};

#[derive(Clone)]
pub struct Engine {
    pub settings: Arc<Settings>,
    /// `None` with `execution.backend: disabled`.
    pub launcher: Option<Arc<dyn Launcher>>,
    /// `None` with `persistence.db_messages: false`.
    pub history: Option<History>,
    /// `None` if `outputs.root` is a folder.
    pub store: Option<Arc<Store>>,
    pub(super) model: Arc<dyn Model>,
    pub(super) tools: Toolbox,
    pub(super) network: Arc<Network>,
    pub secrets: Secrets,
}

/// What a front door adds to the config.
#[derive(Default)]
pub struct Extras {
    pub tools: Vec<Arc<dyn Tool>>,
    /// Puts a host that is not allowed to the user.
    pub asker: Option<Asker>,
}

impl Engine {
    /// Fails on whatever would make every run fail, before any model is paid.
    pub async fn start(settings: Settings, extras: Extras, reporter: &Reporter) -> Result<Self> {
        let Settings { config, env, .. } = &settings;
        settings.notices.iter().for_each(|notice| reporter.warning(notice));
        let model = connect_model(&settings)?;
        let network = Network::new(&config.execution, env, extras.asker)?;
        let built_in = tools::builtin::tools(&settings)?;
        let store = async {
            match &config.outputs.root {
                Location::Bucket(url) => Store::connect(url, env).await.map(|store| Some(Arc::new(store))),
                Location::Folder(_) => Ok(None),
            }
        };
        let (store, custom, launcher) =
            tokio::try_join!(store, tools::custom::tools(&settings), sandbox::launcher(&settings, reporter))?;
        let code = tools::code_tools().filter(|_| config.execution.backend != Backend::Disabled);
        let tools = Toolbox::new(code.chain(built_in).chain(custom).chain(extras.tools))?;
        let history = config.persistence.db_messages.then(|| History::at(&config.persistence.sqlite_path));
        let secrets = settings.secrets();
        Ok(Self { settings: Arc::new(settings), launcher, history, store, model, tools, network, secrets })
    }

    /// An engine with another model, image, workspace or budget, which shares the rest with this one.
    pub async fn vary(&self, change: impl FnOnce(&mut Config), reporter: &Reporter) -> Result<Self> {
        let Settings { config: before, env, path, .. } = &*self.settings;
        let mut config = before.clone();
        change(&mut config);
        let settings = Settings { path: path.clone(), ..Settings::new(config, env.clone())? };
        let Config { llm, budget, execution, .. } = &settings.config;
        let mut varied = Self { secrets: settings.secrets(), ..self.clone() };
        if (llm, budget.usd.is_some()) != (&before.llm, before.budget.usd.is_some()) {
            varied.model = connect_model(&settings)?;
        }
        if *execution != before.execution {
            varied.launcher = sandbox::launcher(&settings, reporter).await?;
        }
        Ok(Self { settings: Arc::new(settings), ..varied })
    }

    /// A cluster tells it only once a pod has started.
    pub(super) fn image_id(&self) -> Option<String> {
        Some(self.launcher.as_ref()?.image()?.id).filter(|id| !id.is_empty())
    }

    /// The local folder that new runs and batches go in.
    pub fn outputs(&self) -> &Path {
        match (&self.store, &self.settings.config.outputs.root) {
            (Some(store), _) => store.staging(),
            (None, Location::Folder(root)) => root,
            (None, Location::Bucket(_)) => &self.settings.env.cwd,
        }
    }

    /// Where something under [`Self::outputs`] is kept in the end.
    pub fn location_of(&self, path: &Path) -> Location {
        match self.store_for(path) {
            Some(store) => Location::Bucket(store.address_of(path)),
            None => Location::Folder(path.into()),
        }
    }

    /// Uploads a folder under [`Self::outputs`], if there is an object store.
    pub async fn publish(&self, path: &Path) -> Result<()> {
        let Some(store) = self.store_for(path) else { return Ok(()) };
        let env = &self.settings.env;
        let remedy =
            format!("the files are safe in {}, and `{}` uploads them", env.show(path), resume_command(path, env));
        store.upload(path).await.map_err(|error| error.hint(remedy))
    }

    /// Removes the local copy of what [`Self::publish`] has uploaded.
    pub fn discard(&self, path: &Path) {
        self.store_for(path).into_iter().for_each(|store| store.discard(path));
    }

    fn store_for(&self, path: &Path) -> Option<&Store> {
        self.store.as_deref().filter(|store| store.holds(path))
    }
}

/// The model, if the budgets can be kept with it.
pub fn connect_model(settings: &Settings) -> Result<Arc<dyn Model>> {
    let model = model::connect(&settings.config.llm, &settings.env)?;
    if settings.config.budget.usd.is_some() && !model.knows_cost() {
        return Err(Error::usage("budget.usd is set, but this model's cost is unknown")
            .hint("set llm.price: {input, cached_input, output}, in dollars per million tokens"));
    }
    Ok(model)
}
