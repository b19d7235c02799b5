//! The built-in tools, called through the real binary. The services are stand-ins on loopback, and their replies are
//! synthetic, except in `needs_shared`, which serves recorded ones.

mod image;
mod needs_shared;
mod science;
mod search;
mod services;
mod webpage;

use faraday::tools::builtin;
use serde_json::{Value, json};

use crate::network::site::Site;
use crate::support::{Project, assert_contains};

const SERVICES: [&str; 8] =
    ["alphafold", "chembl", "clinicaltrials", "europepmc", "exa", "openfda", "pubchem", "uniprot"];

fn without_sandbox() -> Project {
    Project::new().config(json!({"execution": {"backend": "disabled"}}))
}

/// Every service is on `site`, under its own name.
fn served_by(site: &Site) -> Project {
    let urls: Value = SERVICES.iter().map(|name| (*name, site.url(&format!("/{name}/")))).collect();
    without_sandbox().config(json!({"service_urls": urls}))
}

/// A script that calls one tool with each of the arguments in a list.
fn calling(tool: &str, arguments: Value) -> Value {
    let calls = arguments.as_array().unwrap().iter().map(|arguments| json!({"name": tool, "arguments": arguments}));
    json!([{"calls": calls.collect::<Vec<_>>()}, {"say": "done"}])
}

/// What the model is told for each call, after `ERROR ` if it failed.
fn results(project: &Project, arguments: &[&str]) -> Vec<String> {
    let events = project.run(&[&["run", "--json"], arguments].concat()).exits(0).events();
    let outputs = events.iter().filter(|event| event["type"] == "tool_output");
    let mark = |event: &Value| if event["has_error"] == true { "ERROR " } else { "" };
    outputs.map(|event| format!("{}{}", mark(event), event["content"].as_str().unwrap())).collect()
}

fn call(project: Project, tool: &str, arguments: Value) -> Vec<String> {
    results(&project.script(calling(tool, arguments)), &["a question"])
}

/// A PDF with one line of text on each page.
fn pdf(pages: &[&str]) -> Vec<u8> {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Kids[{kids}]/Count {}/MediaBox[0 0 600 800]>>", pages.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".to_owned(),
    ];
    for text in pages {
        let (content, next) = (format!("BT /F1 12 Tf 50 700 Td ({text}) Tj ET"), objects.len() + 2);
        objects.push(format!("<</Type/Page/Parent 2 0 R/Resources<</Font<</F1 3 0 R>>>>/Contents {next} 0 R>>"));
        objects.push(format!("<</Length {}>>\nstream\n{content}\nendstream", content.len()));
    }
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (size, start) = (objects.len() + 1, file.len());
    format!("{file}xref\n0 {size}\n{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{start}\n%%EOF\n").into()
}

#[test]
fn the_config_decides_which_tools_are_offered() {
    let offered = |project: Project| {
        let tools = builtin::tools(&project.settings()).unwrap();
        tools.iter().map(|tool| tool.spec().name).collect::<Vec<_>>().join(" ")
    };
    let web = "scientific_literature_search name_to_smiles pharma_web_search protein_lookup read_webpage";
    let with_key = || Project::new().env("EXA_API_KEY", "exa-test-key");
    assert_eq!(offered(Project::new()), format!("{web} view_image search_workspace"));
    assert_eq!(offered(with_key()), format!("{web} general_web_search view_image search_workspace"));
    assert_eq!(offered(with_key().config(json!({"execution": {"network": "none"}}))), "view_image search_workspace");
    assert_eq!(offered(without_sandbox().config(json!({"backends": {"rag": "none"}}))), web);
}

#[test]
fn a_wrong_service_or_host_stops_the_run_before_it_starts() {
    for (config, message) in [
        (json!({"service_urls": {"pubchme": "http://127.0.0.1"}}), "did you mean `pubchem`?"),
        (json!({"service_urls": {"pubchem": "mirror.test/pug"}}), "service_urls.pubchem is not an http"),
        (json!({"execution": {"allow_hosts": ["https://data.test/x"]}}), "write the host alone: data.test"),
    ] {
        let project = without_sandbox().config(config).script(json!([{"say": "done"}]));
        assert_contains(&project.run(&["run", "a question"]).exits(2).stderr, message);
    }
}
