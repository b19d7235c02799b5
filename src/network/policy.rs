//! The rules, as pure functions: first of a name, then of each address that the name resolves to.

use std::net::IpAddr;

use super::target::Pattern;
use super::{AddressClass, Target};
use crate::config::NetworkMode;
use crate::error::Result;

/// Allowed by default, on ports 80 and 443. Code hosts and file repositories are left out, since they take uploads.
pub const SCIENCE_HOSTS: &[&str] = &[
    "alphafold.com",
    "alphafold.ebi.ac.uk",
    "api.crossref.org",
    "api.fda.gov",
    "api.openalex.org",
    "api.platform.opentargets.org",
    "arxiv.org",
    "clinicaltrials.gov",
    "data.rcsb.org",
    "doi.org",
    "europepmc.org",
    "eutils.ncbi.nlm.nih.gov",
    "export.arxiv.org",
    "files.rcsb.org",
    "ftp.ebi.ac.uk",
    "ftp.ensembl.org",
    "ftp.ncbi.nlm.nih.gov",
    "ftp.uniprot.org",
    "pmc.ncbi.nlm.nih.gov",
    "pubchem.ncbi.nlm.nih.gov",
    "pubmed.ncbi.nlm.nih.gov",
    "reactome.org",
    "rest.ensembl.org",
    "rest.kegg.jp",
    "rest.uniprot.org",
    "search.rcsb.org",
    "string-db.org",
    "www.biorxiv.org",
    "www.ebi.ac.uk",
    "www.medrxiv.org",
    "www.ncbi.nlm.nih.gov",
    "www.rcsb.org",
    "www.uniprot.org",
];

/// What a target's name settles, before anything is resolved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The user has named this very host, so it may be anywhere.
    Listed,
    /// Allowed at those of its addresses that pass [`Policy::allows_address`].
    ByAddress,
    /// As `ByAddress` if the user agrees, and else refused.
    Unlisted,
    /// The network is off.
    Off,
}

#[derive(Debug, Clone)]
pub struct Policy {
    mode: NetworkMode,
    listed: Vec<Pattern>,
}

impl Policy {
    pub fn new(mode: NetworkMode, allow_hosts: &[String]) -> Result<Self> {
        Ok(Self { mode, listed: allow_hosts.iter().map(|typed| Pattern::parse(typed)).collect::<Result<_>>()? })
    }

    pub fn judge(&self, target: &Target) -> Verdict {
        let host = target.host();
        // No answer of the user's would open these, so the user is not asked.
        let is_local = host == "localhost" || target.address().is_some_and(|address| !is_public(address));
        let is_science = target.is_web_port() && SCIENCE_HOSTS.contains(&host.as_str());
        match self.mode {
            NetworkMode::None => Verdict::Off,
            _ if self.lists(target) => Verdict::Listed,
            // With `direct` only `read_webpage` comes here, and it runs on the user's machine, not the backend's.
            NetworkMode::Public | NetworkMode::Direct => Verdict::ByAddress,
            _ if is_local || is_science || self.listed.iter().any(|entry| entry.matches(target)) => Verdict::ByAddress,
            NetworkMode::Allowlist => Verdict::Unlisted,
        }
    }

    pub fn allows_address(&self, target: &Target, address: IpAddr) -> bool {
        is_public(address) || self.lists(&target.at(address))
    }

    pub(super) fn lists_loopback(&self) -> bool {
        self.listed.iter().any(Pattern::is_loopback)
    }

    /// A wildcard does not count: whoever can add a name under it could point that name at a private address.
    fn lists(&self, target: &Target) -> bool {
        self.listed.iter().any(|entry| !entry.is_wildcard && entry.matches(target))
    }
}

fn is_public(address: IpAddr) -> bool {
    AddressClass::of(address) == AddressClass::Public
}
