//! What one sandbox has reached and been refused, in bounded space however many hosts its code tries.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Target;

const MOST_CONTACTS: usize = 10_000;
const MOST_WARNINGS: usize = 100;
const MOST_REFUSALS_A_CALL: usize = 10;

/// A line of the run's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// `*` stands for all the hosts past the first 10,000.
    pub host: String,
    pub port: u16,
    pub allowed: bool,
    pub connections: u64,
}

/// Is told of a host at its first connection, and again with the final count.
pub type Scribe = Box<dyn FnMut(&Contact) + Send>;

#[derive(Default)]
pub(super) struct Ledger {
    connections: BTreeMap<(String, u16, bool), u64>,
    scribe: Option<Scribe>,
    warned: HashSet<String>,
    pub refusals: Vec<String>,
}

impl Ledger {
    pub fn count(&mut self, target: &Target, allowed: bool) {
        let mut key = (target.host(), target.port, allowed);
        if self.connections.len() >= MOST_CONTACTS && !self.connections.contains_key(&key) {
            key = ("*".into(), 0, allowed);
        }
        let connections = self.connections.entry(key.clone()).or_default();
        *connections = connections.saturating_add(1);
        if let (1, Some(scribe)) = (*connections, &mut self.scribe) {
            scribe(&Contact { host: key.0, port: key.1, allowed, connections: 1 });
        }
    }

    pub fn open(&mut self, earlier: Vec<Contact>, scribe: Scribe) {
        let counts = earlier.into_iter().map(|seen| ((seen.host, seen.port, seen.allowed), seen.connections));
        self.connections.extend(counts);
        self.scribe = Some(scribe);
    }

    pub fn tell_model(&mut self, refusal: &str) {
        if self.refusals.len() < MOST_REFUSALS_A_CALL && !self.refusals.iter().any(|told| told == refusal) {
            self.refusals.push(refusal.into());
        }
    }

    /// True once for each host.
    pub fn should_warn(&mut self, target: &Target) -> bool {
        self.warned.len() < MOST_WARNINGS && self.warned.insert(target.host())
    }

    pub fn take_contacts(&mut self) -> Vec<Contact> {
        let counts = std::mem::take(&mut self.connections).into_iter();
        let contacts = counts.map(|((host, port, allowed), connections)| Contact { host, port, allowed, connections });
        let mut scribe = self.scribe.take();
        contacts.inspect(|contact| scribe.iter_mut().for_each(|scribe| scribe(contact))).collect()
    }
}
