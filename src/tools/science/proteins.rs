//! `protein_lookup`: UniProt, with the best match's PDB entries and AlphaFold model.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Record, entry, listing};
use super::services::{ALPHAFOLD, Caller, UNIPROT};
use super::{Services, query};
use crate::error::Result;
use crate::tools::builtin::Builtin;
use crate::tools::extract::clip;
use crate::tools::{CallContext, ToolOutput};
use crate::util::name_some;

const COLUMNS: &str = "accession,id,reviewed,protein_name,gene_names,organism_name,length,cc_function,xref_pdb";
const FIELDS: &[&str] =
    &["accession", "ec", "gene", "gene_exact", "organism_id", "organism_name", "protein_name", "reviewed"];
const MOST_STRUCTURES: usize = 12;

static ACCESSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^([OPQ][0-9][A-Z0-9]{3}[0-9]|[A-NR-Z][0-9]([A-Z][A-Z0-9]{2}[0-9]){1,2})$").expect("a valid pattern")
});

pub struct Proteins(pub Arc<Services>);

#[derive(Deserialize)]
pub struct Input {
    query: String,
    organism: Option<String>,
}

#[async_trait]
impl Builtin for Proteins {
    const NAME: &str = "protein_lookup";
    const DESCRIPTION: &str = "Look up a gene symbol, protein name or accession in UniProt: function, sequence \
        address, PDB entries and AlphaFold model. `organism` is a name or a taxon id.";
    const REQUIRED: &str = "query";
    type Input = Input;

    fn properties() -> Value {
        json!({"query": {"type": "string"}, "organism": {"type": "string"}})
    }

    async fn run(&self, input: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let uniprot = self.0.of(&UNIPROT, call.gateway);
        let within = input.organism.as_deref().map(organism_filter).unwrap_or_default();
        for search in searches(input.query.trim())? {
            let search = format!("({search}){within}");
            let parameters = [("query", &*search), ("format", "json"), ("fields", COLUMNS), ("size", "5")];
            let reply = uniprot.get("uniprotkb/search", &parameters).await?;
            let proteins = reply.page("/results")?.records;
            let Some((best, others)) = proteins.split_first() else { continue };
            let details = details(best, &self.0.of(&ALPHAFOLD, call.gateway)).await;
            let best = entry([heading(best)].into_iter().chain(details));
            let total = reply.headers.get("x-total-results").and_then(|total| Some(total.to_str().ok()?.to_owned()));
            return Ok(listing([best].into_iter().chain(others.iter().map(heading)), total).into());
        }
        Ok(listing([], None).into())
    }
}

/// From the strictest reading of the text to the loosest. Free text alone ranks a gene's partners beside the gene.
fn searches(text: &str) -> Result<Vec<String>> {
    let (loose, upper) = (query::escape(text, FIELDS)?, text.to_uppercase());
    let gene = format!("gene_exact:{} AND reviewed:true", query::phrase(text));
    Ok(if ACCESSION.is_match(&upper) {
        // Some gene symbols, such as P2RY12, have the shape of an accession.
        vec![format!("accession:{upper} OR sec_acc:{upper} OR ({gene})")]
    } else if text.contains([' ', ':']) {
        vec![loose]
    } else {
        vec![gene, loose]
    })
}

fn organism_filter(organism: &str) -> String {
    // By name, "human" also finds the human viruses.
    let common = [("human", 9606), ("homo sapiens", 9606), ("mouse", 10090), ("rat", 10116)];
    let known = common.iter().find(|(name, _)| name.eq_ignore_ascii_case(organism.trim())).map(|(_, taxon)| *taxon);
    match known.or(organism.trim().parse::<u32>().ok()) {
        Some(taxon) => format!(" AND taxonomy_id:{taxon}"),
        None => format!(" AND organism_name:{}", query::phrase(organism)),
    }
}

fn heading(protein: &Value) -> String {
    protein.facts(&[
        ("", "/proteinDescription/recommendedName/fullName/value"),
        ("", "/proteinDescription/submissionNames/0/fullName/value"),
        ("gene ", "/genes/0/geneName/value"),
        ("", "/organism/scientificName"),
        ("length ", "/sequence/length"),
        ("", "/entryType"),
        ("merged into ", "/inactiveReason/mergeDemergeTo"),
        ("https://www.uniprot.org/uniprotkb/", "/primaryAccession"),
    ])
}

async fn details(protein: &Value, alphafold: &Caller<'_>) -> Vec<String> {
    let is_live = |accession: &String| ACCESSION.is_match(accession) && protein["entryType"] != "Inactive";
    let Some(accession) = protein.field("/primaryAccession").filter(is_live) else { return Vec::new() };
    let function = protein.list("/comments").iter().find(|comment| comment["commentType"] == "FUNCTION");
    let function = function.and_then(|comment| comment.field("/texts/0/value"));
    let model = predicted_model(alphafold, &accession).await.unwrap_or_else(|error| format!("not fetched: {error}"));
    vec![
        function.map(|text| format!("Function: {}", clip(&text, 1200))).unwrap_or_default(),
        format!("Sequence: https://rest.uniprot.org/uniprotkb/{accession}.fasta"),
        structures(protein),
        format!("AlphaFold: {model}"),
    ]
}

fn structures(protein: &Value) -> String {
    let references =
        protein.list("/uniProtKBCrossReferences").iter().filter(|reference| reference["database"] == "PDB");
    let mut structures: Vec<_> = references
        .map(|reference| {
            let properties: Vec<_> =
                reference.list("/properties").iter().filter_map(|fact| fact.field("/value")).collect();
            let resolution = properties.iter().find_map(|value| value.strip_suffix(" A")?.parse().ok());
            let id = reference.field("/id").unwrap_or_default();
            (resolution.unwrap_or(f64::INFINITY), format!("{id} ({})", clip(&properties.join(" "), 80)))
        })
        .collect();
    structures.sort_by(|a, b| a.0.total_cmp(&b.0));
    let names: Vec<_> = structures.into_iter().map(|(_, name)| name).collect();
    if names.is_empty() {
        return "PDB: no entries".into();
    }
    format!(
        "PDB, best resolution first (https://files.rcsb.org/download/ID.cif): {}",
        name_some(&names, MOST_STRUCTURES)
    )
}

async fn predicted_model(alphafold: &Caller<'_>, accession: &str) -> Result<String> {
    let reply = alphafold.get(&format!("prediction/{accession}"), &[]).await?;
    let models = if reply.is_not_found("") { Vec::new() } else { reply.page("")?.records };
    // There is one for each isoform, and the canonical one is not always first.
    let canonical = models.iter().find(|model| model["uniprotAccession"] == accession);
    let facts = [
        ("", "/modelEntityId"),
        ("from residue ", "/sequenceStart"),
        ("to ", "/sequenceEnd"),
        ("mean pLDDT ", "/globalMetricValue"),
        ("", "/cifUrl"),
    ];
    Ok(canonical.map_or("no model of the canonical sequence".into(), |model| model.facts(&facts)))
}
