//! The only way out of a sandbox: each connection is judged, made and recorded here, whatever the backend.

mod address;
mod consent;
mod dial;
mod gateway;
mod ledger;
mod policy;
mod proxy;
mod target;

use std::net::IpAddr;
use std::sync::Arc;

use futures::future::BoxFuture;

pub use address::AddressClass;
use consent::Consent;
pub use consent::{Answer, Asker};
use dial::UserProxies;
pub use gateway::Gateway;
pub use ledger::{Contact, Scribe};
pub use policy::{Policy, SCIENCE_HOSTS, Verdict};
pub use target::Target;

use crate::config::{Env, Execution};
use crate::error::Result;
use crate::event::Reporter;

/// Finds the addresses of a name.
pub type Resolver = Arc<dyn Fn(String) -> BoxFuture<'static, std::io::Result<Vec<IpAddr>>> + Send + Sync>;

/// What all the sandboxes of one invocation share: the policy, and what the user has answered.
pub struct Network {
    policy: Policy,
    consent: Consent,
    proxies: UserProxies,
    resolver: Resolver,
}

impl Network {
    /// Without `ask`, a host that is neither listed nor remembered is refused.
    pub fn new(execution: &Execution, env: &Env, ask: Option<Asker>) -> Result<Arc<Self>> {
        Self::with_resolver(execution, env, ask, Arc::new(|name| Box::pin(dial::look_up(name))))
    }

    pub fn with_resolver(
        execution: &Execution,
        env: &Env,
        ask: Option<Asker>,
        resolver: Resolver,
    ) -> Result<Arc<Self>> {
        let policy = Policy::new(execution.network, &execution.allow_hosts)?;
        Ok(Arc::new(Self { policy, consent: Consent::new(env, ask), proxies: UserProxies::new(env), resolver }))
    }

    /// One sandbox's way out.
    pub fn gateway(self: &Arc<Self>, reporter: Reporter) -> Arc<Gateway> {
        Arc::new(Gateway::new(self.clone(), reporter))
    }
}
