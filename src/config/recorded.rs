//! Settings as a run or batch folder keeps them, and getting them back to resume it.
//!
//! A config says where the key is sent and what runs on this machine, and a folder may come from anyone. So
//! recorded settings are sealed with a key that only this user has, and unsealed ones are never put into force.

use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::overrides::lasting_flags;
use super::{ConfigSource, Env, Overrides, Settings};
use crate::error::{Context, Result};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedSettings {
    pub cwd: PathBuf,
    pub config_path: Option<PathBuf>,
    /// Resolved, and without secrets.
    pub config: Value,
    pub seal: Option<String>,
}

impl Settings {
    pub fn record(&self) -> RecordedSettings {
        let (cwd, config_path, config) = (self.env.cwd.clone(), self.path.clone(), self.config.without_secrets());
        let unsealed = RecordedSettings { cwd, config_path, config, seal: None };
        RecordedSettings { seal: unsealed.expected_seal(&self.env), ..unsealed }
    }
}

impl RecordedSettings {
    /// Whether this user's Faraday wrote them, and nobody has edited them since.
    pub fn is_own(&self, env: &Env) -> bool {
        self.seal.is_some() && self.seal == self.expected_seal(env)
    }

    /// The settings to go on with: these if they are the user's own, and else those of `config` or the usual places.
    pub fn recall(&self, config: Option<ConfigSource>, env: Env) -> Result<Settings> {
        if !self.is_own(&env) {
            let mut settings = Settings::load(config, Overrides::default(), env)?;
            settings.notices.push("this was started elsewhere or by someone else, so your own config is used".into());
            return Ok(settings);
        }
        let given = config.map(|source| match source {
            ConfigSource::File(path) => ConfigSource::File(env.path(path)),
            inline => inline,
        });
        let env = env.moved_to(self.cwd.clone())?;
        let file = given.or(self.config_path.clone().filter(|path| path.is_file()).map(ConfigSource::File));
        let lender = Settings::load(file, Overrides::default(), env)?;
        let config = lender.config.lend_secrets(self.config.clone()).context("the recorded config cannot be read")?;
        let flags = [lender.flags, lasting_flags(&lender.config, &config)].concat();
        Ok(Settings { path: self.config_path.clone(), flags, ..Settings::new(config, lender.env)? })
    }

    fn expected_seal(&self, env: &Env) -> Option<String> {
        let sealed = serde_json::to_vec(&json!([self.cwd.to_str(), self.config])).ok()?;
        seal(&sealed, env)
    }
}

/// A mark on `content` that only this user's Faraday can make.
pub fn seal(content: &[u8], env: &Env) -> Option<String> {
    Some(blake3::keyed_hash(&sealing_key(env)?, content).to_string())
}

/// Made on first use. With no home to keep it in, nothing is sealed.
fn sealing_key(env: &Env) -> Option<[u8; 32]> {
    let folder = env.home()?.join(".faraday");
    let path = folder.join("seal.key");
    if !path.exists() {
        std::fs::create_dir_all(&folder).ok()?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder).ok()?;
        draft.write_all(&[(); 2].map(|()| uuid::Uuid::new_v4().into_bytes()).concat()).ok()?;
        // Another process may have been first, and then its key stands.
        let _ = draft.persist_noclobber(&path);
    }
    std::fs::read(path).ok()?.try_into().ok()
}
