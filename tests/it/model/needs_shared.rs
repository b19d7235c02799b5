//! What real providers sent.

use faraday::conversation::Stop;
use faraday::error::ErrorKind;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::support::{assert_contains, read, seeded, shared};

fn recording(name: &str) -> String {
    read(shared(&format!("recordings/{name}")))
}

fn provider_of(name: &str) -> &'static str {
    match name.split('-').next() {
        Some("anthropic") => "anthropic",
        Some("openrouter") => "openrouter",
        _ if name.starts_with("openai-responses") || name.starts_with("openai-error") => "openai",
        _ => "openai-compatible",
    }
}

fn replay(name: &str, pieces: Vec<Vec<u8>>) -> Result<Reply, ModelError> {
    let status = match name {
        "openai-error-insufficient-quota.json" => 429,
        _ if name.contains("-error-") && name.ends_with(".json") => 400,
        _ => 200,
    };
    let mut reply = outcome(provider_of(name), Turn::raw(status, pieces));
    // Gemini's is made up afresh.
    reply
        .iter_mut()
        .flat_map(|reply| &mut reply.calls)
        .for_each(|call| call.id.retain(|_| !name.starts_with("gemini")));
    reply
}

fn play(name: &str) -> Result<Reply, ModelError> {
    replay(name, vec![recording(name).into()])
}

fn recordings() -> Vec<String> {
    let names =
        std::fs::read_dir(shared("recordings")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names
        .filter(|name| {
            ["anthropic", "gemini", "llamacpp", "openai", "openrouter"].iter().any(|source| name.starts_with(source))
        })
        .collect();
    names.sort();
    names
}

#[test]
fn replies_give_their_text_calls_and_tokens() {
    let labels = vec![("lookup_harbor_label", "{}"), ("lookup_orchard_label", "{}")];
    let expected = [
        ("openai-responses-text.sse", "The capital of PotatoLand is **Potato City**.", vec![], [147, 0, 16]),
        (
            "openai-responses-tool-call.sse",
            "I’ll check",
            vec![("get_capital", r#"{"country":"PotatoLand"}"#)],
            [63, 0, 69],
        ),
        ("openai-responses-parallel-calls.sse", "", labels.clone(), [160, 0, 49]),
        ("openai-responses-incomplete-tool-call.sse", "", vec![("add", r#"{"x":48151"#)], [83, 0, 16]),
        ("openai-chat-parallel-calls.sse", "", vec![("get_country", "{}"), ("get_product_name", "{}")], [364, 0, 40]),
        (
            "openrouter-chat-reasoning-tool-call.sse",
            "",
            vec![("get_weather", r#"{"city":"Tokyo, Japan"}"#)],
            [145, 0, 262],
        ),
        ("llamacpp-chat-truncated-tool-call.sse", "", vec![("record", r#"{"note": "The"#)], [165, 164, 20]),
        ("gemini-chat-tool-call-empty-id.json", "", vec![("get_current_time", "{}")], [35, 0, 74]),
        ("anthropic-text.sse", "The version is **0.32a0**.\n\nHere's a joke", vec![], [707, 0, 89]),
        ("anthropic-thinking-tool-use.sse", "", vec![("fixed_version", "{}")], [598, 0, 92]),
        ("anthropic-parallel-tool-use.sse", "I'll call both tools simultaneously right now!", labels, [700, 0, 70]),
    ];
    for (name, start, expected_calls, tokens) in expected {
        let reply = play(name).unwrap();
        let usage = reply.usage;
        assert!(reply.text.starts_with(start) && reply.text.is_empty() == start.is_empty(), "{name}: {}", reply.text);
        assert_eq!(calls(&reply), expected_calls, "{name}");
        assert_eq!([usage.input_tokens, usage.cached_tokens, usage.output_tokens], tokens, "{name}");
        assert_eq!(reply.stop == Stop::Truncated, name.contains("incomplete") || name.contains("truncated"), "{name}");
        assert_eq!(reply.commentary, name == "openai-responses-tool-call.sse", "{name}");
        assert_eq!(usage.cost_usd, name.starts_with("openrouter").then_some(0.0013123), "{name}");
    }
    assert_contains(&play("anthropic-thinking-tool-use.sse").unwrap().reasoning, "1. Use the fixed_version tool");
}

#[test]
fn errors_give_their_kind_and_the_providers_words() {
    for name in ["anthropic-error-prompt-too-long", "openai-error-context-length", "llamacpp-error-context-length"] {
        assert!(matches!(play(&format!("{name}.json")), Err(ModelError::ContextTooLong(_))), "{name}");
    }
    for (name, kind, words) in [
        ("openai-error-insufficient-quota.json", ErrorKind::Setup, "exceeded your current quota"),
        ("openai-responses-failed-quota.sse", ErrorKind::Setup, "exceeded your current quota"),
        ("openrouter-chat-error-in-stream.sse", ErrorKind::Failed, "Token limit reached"),
    ] {
        let Err(ModelError::Other(error)) = play(name) else { panic!("{name} is an error") };
        assert_eq!(error.kind, kind, "{name}");
        assert_contains(&error.message, words);
    }
}

/// The history in the request that follows a recorded reply.
fn resent(name: &str, next_model: &str) -> Vec<Value> {
    let server = FakeModel::playing([Turn::raw(200, [recording(name)]), Turn::say("ok")]);
    let reply = Client::new(&server, provider_of(name)).ask().unwrap();
    // As a resumed run has it.
    let stored = serde_json::from_str(&serde_json::to_string(&reply).unwrap()).unwrap();
    Client::with(&server, provider_of(name), json!({"model": next_model})).send(&after(&stored), false).unwrap();
    server.last_request().history().into()
}

#[test]
fn signed_reasoning_goes_back_whole_and_in_its_place() {
    let name = "openai-responses-tool-call.sse";
    let (input, text) = (resent(name, "fake"), recording(name));
    let done = text.lines().find(|line| line.starts_with("data") && line.contains("output_item.done")).unwrap();
    assert_contains(done, &input[1]["encrypted_content"].to_string());
    assert_eq!((&input[1]["summary"], &input[2]["phase"]), (&json!([]), &json!("commentary")));
    assert_eq!(input[3]["id"], "fc_0fabc13af1ee0049006a691dff0c1481a1b4a0eec7e3c753bb");
    assert_eq!(input[4]["call_id"], "call_LabG58Uhrq9kZvR52BYKjToD");

    let blocks = &resent("anthropic-thinking-tool-use.sse", "fake")[1]["content"];
    assert!(blocks[0]["signature"].as_str().unwrap().starts_with("EoQDCm0IDhgC"));
    assert_eq!(blocks[1]["input"], json!({}));

    let message = &resent("openrouter-chat-reasoning-tool-call.sse", "fake")[2];
    assert_eq!(message["reasoning_details"][0]["data"], "encrypted_reasoning_REDACTED_1");

    let message = &resent("gemini-chat-tool-call-empty-id.json", "fake")[2];
    assert!(message["extra_content"]["google"]["thought_signature"].as_str().unwrap().starts_with("AVSoXO4A"));
}

#[test]
fn every_reply_can_be_sent_to_any_other_model_which_sees_nothing_signed() {
    let server = FakeModel::answering(|_| Turn::say("ok"));
    for reply in recordings().iter().filter_map(|name| play(name).ok()) {
        for provider in PROVIDERS {
            Client::with(&server, provider, json!({"model": "other"})).send(&after(&reply), false).unwrap();
            let request = server.last_request();
            let history = json!(request.history()).to_string();
            assert!(!history.contains("signature") && !history.contains("encrypted"), "{history}");
            assert_eq!(request.results().len(), reply.calls.len());
        }
    }
}

/// Errors name the server's port, which differs from one play to the next.
fn gist(outcome: Result<Reply, ModelError>) -> Result<Reply, String> {
    outcome.map_err(|error| error.to_string().replace(char::is_numeric, ""))
}

#[test]
fn byte_by_byte_and_with_crlf_the_result_is_the_same() {
    for name in recordings() {
        let bytes = recording(&name).replace('\n', "\r\n").bytes().map(|byte| vec![byte]).collect();
        assert_eq!(gist(replay(&name, bytes)), gist(play(&name)), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn split_anywhere_the_result_is_the_same(name in select(recordings()), cuts: Vec<Index>) {
        let mut rest = recording(&name).into_bytes();
        let mut pieces: Vec<_> = cuts.iter().map(|cut| rest.split_off(rest.len() - cut.index(rest.len() / 8 + 1))).collect();
        pieces.push(rest);
        pieces.reverse();
        prop_assert_eq!(gist(replay(&name, pieces)), gist(play(&name)));
    }

    #[test]
    fn a_reply_that_ends_early_is_never_taken_for_a_shorter_one(name in select(recordings()), end: Index) {
        let bytes = recording(&name).into_bytes();
        if let (Ok(cut), Ok(whole)) = (replay(&name, vec![bytes[..end.index(bytes.len())].into()]), play(&name)) {
            prop_assert_eq!((cut.text, cut.calls), (whole.text, whole.calls));
        }
    }

    #[test]
    fn a_reply_with_values_of_the_wrong_type_never_panics(
        name in select(recordings()),
        edits in prop::collection::vec((any::<Index>(), select(vec!["null", "[]", "{}", "-1", "\"\"", "18446744073709551615"])), 1..20),
    ) {
        let mut text = recording(&name);
        for (place, value) in edits {
            // The old value stays, under a name that means nothing.
            let colons: Vec<_> = text.match_indices("\":").map(|(position, _)| position + 2).collect();
            text.insert_str(*place.get(&colons), &format!("{value},\"was\":"));
        }
        if let Ok(reply) = outcome(provider_of(&name), Turn::raw(200, [text])) {
            let server = FakeModel::playing([Turn::say("ok")]);
            prop_assert!(Client::new(&server, provider_of(&name)).send(&after(&reply), false).is_ok());
        }
    }
}
