//! Replies that were recorded from the live services.

use serde_json::json;

use super::{call, served_by};
use crate::network::site::{Site, reply};
use crate::support::{assert_contains, read, shared};

fn recording(name: &str) -> String {
    read(shared(&format!("recordings/{name}.json")))
}

fn recorded_services() -> Site {
    Site::new(|request| match request.path() {
        "/europepmc/search" => reply(200, &[], recording("europepmc-search")),
        "/uniprot/uniprotkb/search" if request.target().contains("APP") => {
            reply(200, &[], json!({"results": [{"primaryAccession": "P05067"}]}).to_string())
        }
        "/uniprot/uniprotkb/search" => reply(200, &[], recording("uniprot-search")),
        "/alphafold/prediction/P05067" => reply(200, &[], recording("alphafold-prediction")),
        "/chembl/molecule/search.json" => {
            reply(200, &[], json!({"molecules": [{"molecule_chembl_id": "CHEMBL3137343"}]}).to_string())
        }
        "/chembl/mechanism.json" => reply(200, &[], recording("chembl-mechanism")),
        "/clinicaltrials/studies" => reply(200, &[], recording("clinicaltrials-search")),
        "/openfda/drug/event.json" => reply(200, &[], recording("openfda-count")),
        "/openfda/drug/label.json" => reply(404, &[], recording("openfda-not-found")),
        path if path.starts_with("/pubchem/") => reply(200, &[], recording("pubchem-properties")),
        _ => reply(404, &[], "{}"),
    })
}

#[test]
fn a_paper_with_a_pmcid_need_not_be_open_access() {
    let site = recorded_services();
    let arguments = json!([{"literature_query": "PMID: 20516115", "full_text": true}]);
    let found = &call(served_by(&site), "scientific_literature_search", arguments)[0];
    assert_contains(found, "There is no open-access full text.");
    assert_contains(found, "https://doi.org/10.1158/0008-5472.can-09-4563 | PMID 20516115 | PMC3040717");
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn a_smiles_without_stereochemistry_is_called_so() {
    let found = call(served_by(&recorded_services()), "name_to_smiles", json!([{"query": "aspirin"}]));
    assert_contains(&found[0], "SMILES, without stereochemistry: CC(=O)OC1=CC=CC=C1C(=O)O");
}

#[test]
fn proteins_come_with_their_structures_and_the_canonical_model() {
    let found = call(served_by(&recorded_services()), "protein_lookup", json!([{"query": "BRAF"}, {"query": "APP"}]));
    assert_contains(&found[0], "Serine/threonine-protein kinase B-raf | gene BRAF | Homo sapiens | length 766");
    assert_contains(&found[0], "2FB8 (X-ray 2.90 A A/B=445-723), 1UWH (X-ray 2.95 A A/B=448-723), 1UWJ");
    assert_contains(&found[1], "AlphaFold: AF-P05067-F1 | from residue 1 | to 770 | mean pLDDT 67.38 | https://");
}

#[test]
fn a_drug_comes_with_its_mechanism_trials_and_reports() {
    let found = &call(served_by(&recorded_services()), "pharma_web_search", json!([{"query": "pembrolizumab"}]))[0];
    assert_contains(found, "Mechanism: Programmed cell death protein 1 inhibitor | target CHEMBL3307223");
    assert_contains(found, "Showing 1 of 598101.");
    assert_contains(found, "https://clinicaltrials.gov/study/NCT01595035\n   COMPLETED | phase NA | enrolment 200");
    assert_contains(found, "## openFDA label\nNo results.");
    assert_contains(found, "MALIGNANT NEOPLASM PROGRESSION | 12016");
}
