//! What each lookup asks, and what it makes of the reply. All replies here are synthetic.

use serde_json::{Value, json};

use super::{call, served_by};
use crate::network::site::{Site, reply};
use crate::support::assert_contains;

const LITERATURE: &str = "scientific_literature_search";

fn ok(body: Value) -> Vec<u8> {
    reply(200, &[], body.to_string())
}

fn papers(found: Value) -> Vec<u8> {
    ok(json!({"hitCount": 40, "nextCursorMark": "AoE+1=", "resultList": {"result": found}}))
}

fn queries(site: &Site) -> Vec<String> {
    site.requests().iter().filter_map(|request| request.parameter("query")).collect()
}

#[test]
fn papers_carry_their_sources_and_the_way_to_the_next_page() {
    let site = Site::new(|request| match request.parameter("cursorMark").unwrap().as_str() {
        "*" => papers(json!([
            {
                "title": "A &lt;i&gt;KRAS&lt;/i&gt; study", "authorString": "Author A.", "pubYear": "2020", "pmid": "1",
                "doi": "10.1/x", "journalInfo": {"journal": {"title": "J Test"}},
                "pubTypeList": {"pubType": ["Retracted Publication"]},
                "abstractText": "<h4>Results</h4>IC<sub>50</sub> was 10<sup>-6</sup> M (p<0.05, n>3).",
            },
            {"id": "PPR7", "source": "PPR", "title": "Early work", "doi": null},
        ])),
        "AoE+1=" => papers(json!([])),
        other => panic!("the cursor became {other}"),
    });
    let arguments = json!([
        {"literature_query": "KRAS", "limit": 2, "cursor": "", "offset": null},
        {"literature_query": "KRAS", "cursor": "AoE+1="},
    ]);
    insta::assert_snapshot!(call(served_by(&site), LITERATURE, arguments).join("\n--\n"), @r"
    Showing 2 of 40.
    1. A KRAS study [RETRACTED]
       Author A. J Test | 2020
       https://doi.org/10.1/x | PMID 1
       Results: IC50 was 10^-6 M (p<0.05, n>3).
    2. Early work [preprint]
       https://europepmc.org/article/PPR/PPR7
    For more, repeat with cursor=AoE+1=
    --
    No results.
    ");
}

#[test]
fn a_models_words_stay_words_in_the_query() {
    let cases = [
        ("KRAS G12C inhibitors?", "KRAS G12C inhibitors"),
        ("Na+/K+ pump & (S)-ketamine #1", r##""Na+/K+" pump "(S)-ketamine" "#1""##),
        ("BCR::ABL1 sort_date:y -imatinib", r#""BCR::ABL1" "sort_date:y" "-imatinib""#),
        (r#"(aspirin OR "salicylic acid") AND NOT mice"#, r#"( aspirin OR "salicylic acid" ) AND NOT mice"#),
        (r#"auth:"Curie M" PUB_YEAR:[2020 TO 2024]"#, r#"AUTH:"Curie M" PUB_YEAR:[2020 TO 2024]"#),
        (r#"5" tubes) OR (x\ AND"#, r#"5 tubes "OR" "x" "AND""#),
        ("https://doi.org/10.1016/S0140-6736(20)30183-5", r#"DOI:"10.1016/s0140-6736(20)30183-5""#),
        ("pmc3040717", "PMCID:PMC3040717"),
        ("PMID 20516115", "EXT_ID:20516115 AND SRC:MED"),
    ];
    let site = Site::new(|_| papers(json!([])));
    let typed = cases.iter().map(|(typed, _)| *typed).chain(["?! ()"]);
    let found = call(served_by(&site), LITERATURE, typed.map(|text| json!({"literature_query": text})).collect());
    assert_eq!(queries(&site), cases.map(|(_, sent)| sent));
    assert_eq!(found.last().unwrap(), "ERROR the query has no words to search for");
}

#[test]
fn full_text_keeps_headings_exponents_and_tables() {
    let article = "<?xml version='1.0'?><article><front><journal-meta>noise</journal-meta>\
        <article-title>Title</article-title></front><body><sec><title>Results</title>\
        <p>K<sub>d</sub> &lt; 10<sup>5</sup>&#x3bc;M <xref>12</xref>.</p>\
        <table><tr><td><p>A</p></td><td/><td>3</td></tr><tr><td>B</td><td>1</td><td>2</td></tr></table></sec></body>\
        <back><ref-list><ref>noise</ref></ref-list></back></article>";
    let site = Site::new(move |request| match (request.path(), request.parameter("query")) {
        (_, Some(query)) => papers(json!([{"title": "T", "isOpenAccess": "Y", "pmcid": query.strip_prefix("PMCID:")}])),
        ("/europepmc/PMC1/fullTextXML", _) => reply(200, &[], article),
        ("/europepmc/PMC2/fullTextXML", _) => reply(200, &[], article.split_once("<back>").unwrap().0),
        _ => reply(404, &[], ""),
    });
    let arguments = ["PMC1", "PMC2", "PMC3"].iter().map(|id| json!({"literature_query": id, "full_text": true}));
    insta::assert_snapshot!(call(served_by(&site), LITERATURE, arguments.collect()).join("\n--\n"), @r"
    T [open access]
       PMC1

    # Title
    # Results
    Kd < 10^{5}μM [12].
    A | | 3 |
    B | 1 | 2 |
    --
    ERROR Europe PMC sent a broken article: it has no end
    --
    ERROR Europe PMC has no full text of PMC3
    ");
}

#[test]
fn a_name_is_known_ambiguous_or_unknown() {
    let table = |compounds: Value| ok(json!({"PropertyTable": {"Properties": compounds}}));
    let site = Site::new(move |request| match request.body.as_str() {
        "name=%28%2B%2F-%29-x%26y" => table(json!([{
            "CID": 1, "Title": "X", "SMILES": "C/C=C\\[C@H](N)C(O)F", "ConnectivitySMILES": "CC=CC(N)C(O)F",
            "MolecularWeight": "119.14", "UndefinedAtomStereoCount": 1,
        }])),
        "name=two" => table(json!([{"CID": 2, "SMILES": "C"}, {"CID": 3, "SMILES": "N"}])),
        _ => reply(404, &[], r#"{"Fault": {"Code": "PUGREST.NotFound"}}"#),
    });
    let arguments = json!([{"query": " (+/-)-x&y "}, {"query": "two"}, {"query": "none"}, {"name": "x"}]);
    insta::assert_snapshot!(call(served_by(&site), "name_to_smiles", arguments).join("\n--\n"), @r#"
    X | https://pubchem.ncbi.nlm.nih.gov/compound/1
       SMILES: C/C=C\[C@H](N)C(O)F
       weight 119.14
       Undefined stereocentres: 1 (a mixture, or not known).
    --
    "two" is ambiguous: it names several compounds in PubChem. Say which one you use.
    Showing 2 of 2.
    1. https://pubchem.ncbi.nlm.nih.gov/compound/2
       SMILES: C
    2. https://pubchem.ncbi.nlm.nih.gov/compound/3
       SMILES: N
    --
    PubChem knows no compound named "none". Try a synonym or a CAS number; do not guess a structure.
    --
    ERROR Wrong arguments: missing field `query`
    "#);
}

#[test]
fn one_pharma_service_being_down_does_not_hide_the_others() {
    let site = Site::new(|request| match request.path() {
        "/chembl/molecule/search.json" => ok(json!({"molecules": [{
            "pref_name": "DRUG SALT", "molecule_chembl_id": "CHEMBL2", "molecule_structures": null,
            "molecule_hierarchy": {"parent_chembl_id": "CHEMBL1"}, "withdrawn_flag": true,
        }]})),
        "/openfda/drug/label.json" => ok(json!({"results": [{"set_id": "s1", "boxed_warning": ["Bleeding."]}]})),
        "/clinicaltrials/studies" => Vec::new(),
        _ => reply(500, &[], "down"),
    });
    let arguments = json!([{"query": "drug\" OR x:\"y", "condition": "HER2+ cancer"}]);
    let found = &call(served_by(&site), "pharma_web_search", arguments)[0];
    assert!(found.starts_with("## ChEMBL molecules"), "{found}");
    assert_contains(found, "CHEMBL2 [WITHDRAWN]\n   Its mechanism could not be fetched: ChEMBL answered 500");
    assert_contains(found, "## ClinicalTrials.gov\nFailed: no reply from ClinicalTrials.gov");
    assert_contains(found, "setid=s1\n   Boxed warning: Bleeding.");
    let sent = |name| site.requests().iter().filter_map(|request| request.parameter(name)).collect::<Vec<_>>();
    assert_eq!(sent("parent_molecule_chembl_id"), ["CHEMBL1"]);
    assert_eq!(sent("query.cond"), [r#""HER2+" cancer"#]);
    assert!(
        sent("search").contains(&r#"openfda.generic_name:"drug  OR x: y" openfda.brand_name:"drug  OR x: y""#.into())
    );
}

#[test]
fn a_protein_is_sought_as_a_gene_before_it_is_sought_as_text() {
    let site = Site::new(|request| match request.parameter("query") {
        Some(query) if query.starts_with("(gene_exact") => ok(json!({"results": []})),
        Some(_) => {
            reply(200, &[("X-Total-Results", "9")], json!({"results": [{"primaryAccession": "P04637"}]}).to_string())
        }
        None => reply(500, &[], "down"),
    });
    let arguments = json!([{"query": "p53", "organism": "Human"}, {"query": "q15086", "organism": "Danio rerio"}]);
    let found = call(served_by(&site), "protein_lookup", arguments);
    assert_contains(&found[0], "Showing 1 of 9.\n1. https://www.uniprot.org/uniprotkb/P04637");
    assert_contains(&found[0], "PDB: no entries\n   AlphaFold: not fetched: AlphaFold DB answered 500");
    let expected = [
        r#"(gene_exact:"p53" AND reviewed:true) AND taxonomy_id:9606"#,
        "(p53) AND taxonomy_id:9606",
        r#"(accession:Q15086 OR sec_acc:Q15086 OR (gene_exact:"q15086" AND reviewed:true)) AND organism_name:"Danio rerio""#,
    ];
    assert_eq!(queries(&site), expected);
}

#[test]
fn the_web_search_key_goes_to_exa_and_nowhere_else() {
    let elsewhere = Site::saying("{}");
    let away = elsewhere.url("/");
    let site =
        Site::new(move |request| match serde_json::from_str::<Value>(&request.body).unwrap()["query"].as_str() {
            Some("found") => {
                ok(json!({"results": [{"url": "https://a.test", "highlights": ["One."]}, {"url": "https://b.test"}]}))
            }
            Some("moved") => reply(307, &[("Location", &away)], ""),
            _ => reply(400, &[], "bad request with exa-test-key"),
        });
    let arguments = json!([{"query": "found"}, {"query": "moved"}, {"query": "echo"}]);
    let found = call(served_by(&site).env("EXA_API_KEY", "exa-test-key"), "general_web_search", arguments);
    assert_eq!(found[0], "1. https://a.test\n   One.\n2. https://b.test");
    assert_contains(&found[1], "ERROR Exa answered 307");
    assert_contains(&found[2], "bad request with [redacted]");
    assert_eq!(site.requests()[0].header("x-api-key"), Some("exa-test-key"));
    assert!(elsewhere.requests().is_empty());
}
