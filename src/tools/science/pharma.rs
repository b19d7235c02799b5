//! `pharma_web_search`: ChEMBL, ClinicalTrials.gov and openFDA, side by side.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Record, entry, listing};
use super::services::{CHEMBL, Caller, OPENFDA, TRIALS};
use super::{Services, query};
use crate::error::Result;
use crate::tools::builtin::{Builtin, sections};
use crate::tools::extract::clip;
use crate::tools::{CallContext, ToolOutput};

const TRIAL_FIELDS: &str = "NCTId,BriefTitle,OverallStatus,Phase,Condition,LeadSponsorName,EnrollmentCount,StartDate";
const LABEL_SECTIONS: [(&str, &str); 4] = [
    ("Indications", "/indications_and_usage"),
    ("Boxed warning", "/boxed_warning"),
    ("Contraindications", "/contraindications"),
    ("Mechanism", "/mechanism_of_action"),
];

pub struct Pharma(pub Arc<Services>);

#[derive(Deserialize)]
pub struct Input {
    query: String,
    condition: Option<String>,
}

#[async_trait]
impl Builtin for Pharma {
    const NAME: &str = "pharma_web_search";
    const DESCRIPTION: &str = "Look up the name of a drug, target or disease (not a sentence) in ChEMBL, \
        ClinicalTrials.gov and openFDA: mechanism, trials, label, adverse events. `condition` narrows the trials.";
    const REQUIRED: &str = "query";
    type Input = Input;

    fn properties() -> Value {
        json!({"query": {"type": "string"}, "condition": {"type": "string"}})
    }

    async fn run(&self, input: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let terms = query::escape(&input.query, &[])?;
        let condition = input.condition.map(|condition| query::escape(&condition, &[])).transpose()?;
        let [chembl, registry, fda] = [&CHEMBL, &TRIALS, &OPENFDA].map(|service| self.0.of(service, call.gateway));
        let (molecules, targets, trials, label, events) = tokio::join!(
            molecules(&chembl, &terms),
            targets(&chembl, &terms),
            trials(&registry, &terms, condition.as_deref()),
            label(&fda, &input.query),
            adverse_events(&fda, &input.query),
        );
        Ok(sections([
            ("ChEMBL molecules (nearest matches)", molecules),
            ("ChEMBL targets (nearest matches)", targets),
            ("ClinicalTrials.gov", trials),
            ("openFDA label", label),
            ("openFDA adverse events (counts of reports: not rates, nor proof of cause)", events),
        ]))
    }
}

async fn molecules(chembl: &Caller<'_>, terms: &str) -> Result<String> {
    let page = chembl.get("molecule/search.json", &[("q", terms), ("limit", "3")]).await?.page("/molecules")?;
    let mut entries = Vec::new();
    for (rank, molecule) in page.records.iter().enumerate() {
        let facts = molecule.facts(&[
            ("", "/pref_name"),
            ("", "/molecule_type"),
            ("highest phase ", "/max_phase"),
            ("first approved ", "/first_approval"),
            ("https://www.ebi.ac.uk/chembl/explore/compound/", "/molecule_chembl_id"),
        ]);
        let withdrawn = if molecule["withdrawn_flag"] == true { " [WITHDRAWN]" } else { "" };
        let smiles =
            molecule["molecule_structures"]["canonical_smiles"].as_str().map(|smiles| format!("SMILES: {smiles}"));
        let action = if rank == 0 { mechanisms(chembl, molecule).await } else { Ok(Vec::new()) };
        let action = action.unwrap_or_else(|error| vec![format!("Its mechanism could not be fetched: {error}")]);
        entries.push(entry([facts + withdrawn].into_iter().chain(smiles).chain(action)));
    }
    Ok(listing(entries, page.whole.field("/page_meta/total_count")))
}

async fn mechanisms(chembl: &Caller<'_>, molecule: &Value) -> Result<Vec<String>> {
    // A mechanism is often filed under a salt, and is found from any form by way of their parent.
    let parent = molecule.field("/molecule_hierarchy/parent_chembl_id").or(molecule.field("/molecule_chembl_id"));
    let Some(parent) = parent else { return Ok(Vec::new()) };
    let page = chembl.get("mechanism.json", &[("parent_molecule_chembl_id", &parent)]).await?.page("/mechanisms")?;
    let facts = [("Mechanism: ", "/mechanism_of_action"), ("target ", "/target_chembl_id")];
    Ok(page.records.iter().map(|mechanism| mechanism.facts(&facts)).collect())
}

async fn targets(chembl: &Caller<'_>, terms: &str) -> Result<String> {
    let page = chembl.get("target/search.json", &[("q", terms), ("limit", "3")]).await?.page("/targets")?;
    let facts = [
        ("", "/pref_name"),
        ("", "/organism"),
        ("", "/target_type"),
        ("https://www.ebi.ac.uk/chembl/explore/target/", "/target_chembl_id"),
    ];
    Ok(listing(page.records.iter().map(|target| target.facts(&facts)), page.whole.field("/page_meta/total_count")))
}

async fn trials(registry: &Caller<'_>, terms: &str, condition: Option<&str>) -> Result<String> {
    let mut parameters = vec![
        ("query.term", terms),
        ("fields", TRIAL_FIELDS),
        ("sort", "@relevance"),
        ("pageSize", "8"),
        ("countTotal", "true"),
    ];
    parameters.extend(condition.map(|condition| ("query.cond", condition)));
    let page = registry.get("studies", &parameters).await?.page("/studies")?;
    let studies = page.records.iter().map(|study| {
        let protocol = &study["protocolSection"];
        let heading = [
            ("", "/identificationModule/briefTitle"),
            ("https://clinicaltrials.gov/study/", "/identificationModule/nctId"),
        ];
        let facts = [
            ("", "/statusModule/overallStatus"),
            ("phase ", "/designModule/phases"),
            ("enrolment ", "/designModule/enrollmentInfo/count"),
            ("start ", "/statusModule/startDateStruct/date"),
            ("", "/sponsorCollaboratorsModule/leadSponsor/name"),
            ("", "/conditionsModule/conditions"),
        ];
        entry([protocol.facts(&heading), clip(&protocol.facts(&facts), 300)])
    });
    Ok(listing(studies, page.whole.field("/totalCount")))
}

async fn label(fda: &Caller<'_>, drug: &str) -> Result<String> {
    let reply = fda.get("drug/label.json", &[("search", &by_drug_name("", drug)), ("limit", "1")]).await?;
    if reply.is_not_found("NOT_FOUND") {
        return Ok(listing([], None));
    }
    let page = reply.page("/results")?;
    let labels = page.records.iter().map(|label| {
        let heading = label.facts(&[
            ("", "/openfda/brand_name"),
            ("", "/openfda/generic_name"),
            ("dated ", "/effective_time"),
            ("https://dailymed.nlm.nih.gov/dailymed/lookup.cfm?setid=", "/set_id"),
        ]);
        let parts =
            LABEL_SECTIONS.iter().filter_map(|(name, at)| Some(format!("{name}: {}", clip(&label.field(at)?, 700))));
        entry([heading].into_iter().chain(parts))
    });
    Ok(listing(labels, page.whole.field("/meta/results/total")))
}

async fn adverse_events(fda: &Caller<'_>, drug: &str) -> Result<String> {
    let search = by_drug_name("patient.drug.", drug);
    let parameters = [("search", &*search), ("count", "patient.reaction.reactionmeddrapt.exact"), ("limit", "10")];
    let reply = fda.get("drug/event.json", &parameters).await?;
    let counts = if reply.is_not_found("NOT_FOUND") { Vec::new() } else { reply.page("/results")?.records };
    Ok(listing(counts.iter().map(|reaction| reaction.facts(&[("", "/term"), ("", "/count")])), None))
}

/// To openFDA a space means "or".
fn by_drug_name(record: &str, drug: &str) -> String {
    let name = query::phrase(drug);
    format!("{record}openfda.generic_name:{name} {record}openfda.brand_name:{name}")
}
