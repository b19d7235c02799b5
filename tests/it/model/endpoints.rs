//! Addresses, keys and headers.

use faraday::error::ErrorKind;

use super::*;
use crate::support::assert_contains;
use crate::support::model::Received;

/// `HOST` in a setting or a variable stands for the fake model.
fn received(llm: Value, variables: &[(&str, &str)]) -> Received {
    let server = FakeModel::playing([Turn::say("ok")]);
    let place = |text: &str| text.replace("HOST", &format!("http://127.0.0.1:{}", server.port()));
    let values: Vec<_> = variables.iter().map(|(name, value)| (*name, place(value))).collect();
    let variables: Vec<_> = values.iter().map(|(name, value)| (*name, value.as_str())).collect();
    Client::connect(serde_json::from_str(&place(&llm.to_string())).unwrap(), &variables).unwrap().ask().unwrap();
    server.last_request()
}

#[test]
fn each_provider_has_its_usual_variables_route_and_header() {
    for (provider, prefix, path, header, value) in [
        ("openai", "OPENAI", "/responses", "authorization", "Bearer key"),
        ("openai-compatible", "OPENAI", "/chat/completions", "authorization", "Bearer key"),
        ("openrouter", "OPENROUTER", "/chat/completions", "authorization", "Bearer key"),
        ("azure", "AZURE_OPENAI", "/openai/v1/responses", "api-key", "key"),
        ("anthropic", "ANTHROPIC", "/v1/messages", "x-api-key", "key"),
    ] {
        let (key, base) = (format!("{prefix}_API_KEY"), format!("{prefix}_BASE_URL"));
        let request = received(json!({"provider": provider}), &[(&key, " key\n"), (&base, "HOST/")]);
        assert_eq!((request.uri.path(), request.header(header)), (path, Some(value)));
        assert_eq!(request.header("anthropic-version").is_some(), provider == "anthropic");
    }
}

#[test]
fn azure_takes_each_form_of_its_address() {
    for (base, version, uri) in [
        ("HOST/openai", None, "/openai/v1/responses"),
        ("HOST/openai/v1/responses/", None, "/openai/v1/responses"),
        ("HOST", Some("preview"), "/openai/v1/responses?api-version=preview"),
        ("HOST", Some("2025-03-01"), "/openai/responses?api-version=2025-03-01"),
        ("HOST/openai", Some("preview"), "/openai/v1/responses?api-version=preview"),
        ("HOST/openai/responses?api-version=2025-04-01", None, "/openai/responses?api-version=2025-04-01"),
        ("HOST/openai/deployments/d?api-version=1", Some("2"), "/openai/deployments/d/chat/completions?api-version=1"),
    ] {
        let llm = json!({"provider": "azure", "base_url": base, "api_version": version});
        assert_eq!(received(llm, &[("AZURE_OPENAI_API_KEY", "key")]).uri, uri);
    }
}

#[test]
fn headers_and_query_come_from_the_config_and_its_variables() {
    let llm = json!({
        "base_url_env": "GATEWAY", "organization": "org-1", "project": "proj-1",
        "default_headers": {"Authorization": "Token ${TOKEN}"}, "default_query": {"team": "${TEAM}"},
    });
    let request = received(llm, &[("GATEWAY", "HOST/v1"), ("TOKEN", "t"), ("TEAM", "a&b")]);
    assert_eq!(request.uri, "/v1/responses?team=a%26b");
    let headers = ["authorization", "openai-organization", "openai-project"].map(|name| request.header(name));
    assert_eq!(headers, [Some("Token t"), Some("org-1"), Some("proj-1")]);
}

#[test]
fn a_local_server_needs_no_key() {
    assert_eq!(
        received(json!({"provider": "openai-compatible", "base_url": "HOST"}), &[]).header("authorization"),
        None
    );
}

#[test]
fn wrong_settings_are_named_before_any_request() {
    for (llm, words) in [
        (json!({"provider": "anthropic"}), "export ANTHROPIC_API_KEY"),
        (json!({"provider": "azure"}), "set llm.base_url"),
        (json!({"base_url": "localhost:11434"}), "llm.base_url is not an http"),
        (json!({"base_url_env": "GATEWAY"}), "export GATEWAY"),
        (json!({"api_key_env": KEY}), "the variable's name"),
        (json!({"api_key_env": "PASTED"}), "copy the key again"),
        (json!({"default_headers": {"X-Team": "a\nb"}}), "X-Team"),
    ] {
        let error = Client::connect(llm, &[("OPENAI_API_KEY", KEY), ("PASTED", "sk-…")]).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Usage);
        assert_contains(&error.with_remedy(), words);
        assert!(!error.with_remedy().contains(KEY));
    }
}

#[test]
fn an_exported_openai_key_is_not_taken_for_another_companys_server() {
    // Connecting makes no request, and fails on this key only if it would be sent.
    let (key, base) = (("OPENAI_API_KEY", "sk-…"), "https://models.invalid/v1");
    let llm = json!({"provider": "openai-compatible", "base_url": base});
    assert!(Client::connect(llm.clone(), &[key]).is_ok());
    assert!(Client::connect(llm, &[key, ("OPENAI_BASE_URL", base)]).is_err());
}
