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

#[derive(Default)]
pub(super) struct Ledger {
    connections: BTreeMap<(String, u16, bool), u64>,
    warned: HashSet<String>,
    pub refusals: Vec<String>,
}

impl Ledger {
    pub fn count(&mut self, target: &Target, allowed: bool) {
        let mut key = (target.host(), target.port, allowed);
        if self.connections.len() >= MOST_CONTACTS && !self.connections.contains_key(&key) {
            key = ("*".into(), 0, allowed);
        }
        *self.connections.entry(key).or_default() += 1;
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
        counts.map(|((host, port, allowed), connections)| Contact { host, port, allowed, connections }).collect()
    }
}
