//! `name_to_smiles`: PubChem.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::Services;
use super::reply::{Record, entry, listing};
use super::services::PUBCHEM;
use crate::error::Result;
use crate::tools::builtin::Builtin;
use crate::tools::extract::clip;
use crate::tools::{CallContext, ToolOutput};

/// `SMILES` is the one with stereochemistry.
const PATH: &str =
    "compound/name/property/Title,SMILES,MolecularFormula,MolecularWeight,InChIKey,UndefinedAtomStereoCount/JSON";
const MOST_CANDIDATES: usize = 8;

pub struct Compounds(pub Arc<Services>);

#[derive(Deserialize)]
pub struct Input {
    query: String,
}

#[async_trait]
impl Builtin for Compounds {
    const NAME: &str = "name_to_smiles";
    const DESCRIPTION: &str =
        "Look up one compound's name or CAS number in PubChem: SMILES with stereochemistry, formula, weight, InChIKey.";
    const REQUIRED: &str = "query";
    type Input = Input;

    async fn run(&self, Input { query }: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        // In a form, since names hold slashes and other marks that PubChem does not take in a path.
        let form = [("name", query.trim())];
        let reply = self.0.of(&PUBCHEM, call.gateway).send(PATH, |client, url| client.post(url).form(&form)).await?;
        let mut found =
            if reply.is_not_found("NotFound") { Vec::new() } else { reply.page("/PropertyTable/Properties")?.records };
        // CID 0 stands for a structure that PubChem has no record of.
        found.retain(|compound| compound["CID"] != 0);
        found.dedup();
        let name = clip(&query, 200);
        Ok(match found.as_slice() {
            [] => format!(
                "PubChem knows no compound named {name:?}. Try a synonym or a CAS number; do not guess a structure."
            ),
            [compound] => describe(compound),
            several => format!(
                "{name:?} is ambiguous: it names several compounds in PubChem. Say which one you use.\n{}",
                listing(several.iter().take(MOST_CANDIDATES).map(describe), Some(several.len().to_string()))
            ),
        }
        .into())
    }
}

fn describe(compound: &Value) -> String {
    // A structure is never clipped: a part of one is another molecule.
    let smiles = |key: &str| compound[key].as_str();
    let structure = match (smiles("SMILES").or(smiles("IsomericSMILES")), smiles("ConnectivitySMILES")) {
        (Some(smiles), _) => format!("SMILES: {smiles}"),
        (None, Some(flat)) => format!("SMILES, without stereochemistry: {flat}"),
        (None, None) => "PubChem gave no SMILES.".into(),
    };
    let undefined = compound["UndefinedAtomStereoCount"].as_u64().filter(|count| *count > 0);
    entry([
        compound.facts(&[("", "/Title"), ("https://pubchem.ncbi.nlm.nih.gov/compound/", "/CID")]),
        structure,
        compound.facts(&[("", "/MolecularFormula"), ("weight ", "/MolecularWeight"), ("InChIKey ", "/InChIKey")]),
        undefined
            .map(|count| format!("Undefined stereocentres: {count} (a mixture, or not known)."))
            .unwrap_or_default(),
    ])
}
