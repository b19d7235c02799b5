//! The CRDs, from which `crds/` is generated.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{Batch, Query};
use crate::error::{Context, Result};
use crate::sandbox::MANAGED_BY;

/// The definitions by their plural names, with the rules that span fields.
pub fn definitions() -> Result<[(&'static str, Value); 2]> {
    let some = json!({"rule": "size(self.prompts) + size(self.items) > 0", "message": "give prompts or items"});
    // A name must fit a label, and a Batch's must leave room for the numbers of its queries.
    Ok([("queries", with_rules(Query::crd(), 63, None)?), ("batches", with_rules(Batch::crd(), 56, Some(some))?)])
}

fn with_rules(definition: CustomResourceDefinition, longest_name: usize, rule: Option<Value>) -> Result<Value> {
    let mut definition = serde_json::to_value(definition).context("cannot encode a resource definition")?;
    definition["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
    let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["metadata"] =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": longest_name}}});
    let fixed = json!({"rule": "self == oldSelf", "message": "the spec cannot be changed: create another resource"});
    schema["properties"]["spec"]["x-kubernetes-validations"] = rule.into_iter().chain([fixed]).collect();
    forbid_null(schema);
    Ok(definition)
}

/// The API server then drops a null in place of judging it, and an absent value has one spelling.
fn forbid_null(schema: &mut Value) {
    if let Some(keywords) = schema.as_object_mut() {
        keywords.remove("nullable");
        keywords.values_mut().for_each(forbid_null);
    }
}
