//! A sandbox driven through the library, for tests that act between calls or in the middle of one.

use std::path::PathBuf;
use std::sync::Arc;

use faraday::error::Result;
use faraday::event::Reporter;
use faraday::network::Network;
use faraday::sandbox::{self, Call, Execution, Language, Launcher, Sandbox, SandboxSpec};
use faraday::workspace::{Change, Changes, Mirror, Snapshot, Workspace};

use crate::support::Project;

pub struct Live {
    pub sandbox: Sandbox,
    pub run_dir: PathBuf,
}

impl Live {
    pub async fn start(project: &Project) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let launcher = sandbox::launcher(&project.settings(), &Reporter::silent()).await.unwrap().unwrap();
        Self::start_with(project, launcher).await
    }

    pub async fn start_with(project: &Project, launcher: Arc<dyn Launcher>) -> Self {
        let (settings, run_dir) = (Arc::new(project.settings()), project.outside("run"));
        let snapshot = Snapshot::take(&settings, &[]).await.unwrap();
        let network = Network::new(&settings.config.execution, &settings.env, None).unwrap();
        let sandbox = Sandbox::start(SandboxSpec {
            launcher,
            settings,
            mirror: Mirror::open(&run_dir, snapshot.clone()).unwrap(),
            workspace: Workspace::new(snapshot),
            gateway: network.gateway(Reporter::silent()),
            reporter: Reporter::silent(),
            name: faraday::util::new_id("query"),
        });
        Self { sandbox, run_dir }
    }

    pub async fn try_call(&self, id: &str, language: Language, code: &str) -> Result<Execution> {
        self.sandbox.execute(Call { id: id.into(), language, code: code.into() }).await
    }

    pub async fn call(&self, id: &str, language: Language, code: &str) -> Execution {
        self.try_call(id, language, code).await.unwrap()
    }

    pub async fn python(&self, code: &str) -> String {
        self.call("call", Language::Python, code).await.output
    }

    pub async fn bash(&self, code: &str) -> String {
        self.call("call", Language::Bash, code).await.output
    }

    pub async fn saved_changes(&self) -> Vec<Change> {
        self.sandbox.save().await.unwrap();
        Changes::read(&self.run_dir).unwrap().notable()
    }

    /// Returns once code has made this file in the workspace.
    pub async fn wait_for_file(&self, path: &str) {
        let appears = async {
            while self.sandbox.read_file(path, 1 << 20).await.is_err() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(120), appears).await.expect("the file never appeared");
    }
}
