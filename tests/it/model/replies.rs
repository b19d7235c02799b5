//! The many ways in which servers write a reply.

use faraday::conversation::Stop;
use proptest::prelude::*;

use super::*;
use crate::support::{Project, assert_contains, seeded};

fn chat(deltas: impl IntoIterator<Item = Value>) -> Turn {
    Turn::events(deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain([json!("[DONE]")]))
}

fn piece(index: Option<u64>, id: &str, name: &str, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

#[test]
fn text_streams_and_calls_arrive_in_every_format() {
    for provider in PROVIDERS {
        let server = FakeModel::playing([Turn::say("Zwölf Å").and_call("add", "{\"x\":1}").and_call("add", "{\"x\":")]);
        let client = Client::new(&server, provider);
        let reply = client.ask().unwrap();
        assert_eq!((reply.text.as_str(), client.heard(EventKind::Delta).concat().as_str()), ("Zwölf Å", "Zwölf Å"));
        assert_eq!(calls(&reply), [("add", "{\"x\":1}"), ("add", "{\"x\":")]);
        assert_eq!((reply.usage.requests, reply.usage.tokens(), reply.usage.cost_usd), (1, 110, None));
    }
}

#[test]
fn an_empty_message_beside_a_call_is_not_sent_back() {
    let output = json!([
        {"type": "message", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": ""}]},
        {"type": "function_call", "call_id": "one", "name": "add", "arguments": "{}"},
    ]);
    let reply = Turn::events([json!({"type": "response.completed", "response": {"output": output}})]);
    let server = FakeModel::playing([reply, Turn::say("ok")]);
    let client = Client::new(&server, "openai");
    client.send(&after(&client.ask().unwrap()), false).unwrap();
    let sent = server.last_request();
    assert_eq!((sent.assistant_texts(), sent.results()), (vec![], vec!["done".into()]));
}

#[test]
fn two_calls_are_told_apart_whatever_the_server_does_with_ids_and_indexes() {
    let (zero, one) = (Some(0), Some(1));
    let (first, second) = (r#"{"x":1}"#, r#"{"x":2}"#);
    let servers = [
        vec![piece(None, "a", "f", first), piece(None, "b", "f", second)],
        vec![piece(None, "", "f", first), piece(None, "", "f", second)],
        vec![
            piece(zero, "a", "f", ""),
            piece(zero, "", "", first),
            piece(zero, "b", "f", ""),
            piece(zero, "", "", second),
        ],
        vec![piece(zero, "0", "f", "{\"x\""), piece(zero, "0", "f", ":1}"), piece(one, "0", "f", second)],
        vec![
            piece(zero, "a", "f", ""),
            piece(one, "b", "f", ""),
            piece(zero, "", "", first),
            piece(one, "", "", second),
        ],
        vec![piece(zero, "a", "f", first), piece(zero, "a", "f", first), piece(one, "f.b:1", "f", second)],
        vec![json!({"tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}), piece(one, "b", "f", second)],
    ];
    for pieces in servers {
        let reply = outcome("openai-compatible", chat(pieces.clone())).unwrap();
        assert_eq!(calls(&reply), [("f", first), ("f", second)], "{pieces:?}");
        assert!(reply.calls[0].id != reply.calls[1].id && reply.calls.iter().all(|call| !call.id.is_empty()));
    }
}

#[test]
fn an_id_from_an_earlier_turn_is_not_used_again() {
    let server = FakeModel::answering(|_| chat([piece(Some(0), "call_0", "add", "{}")]));
    let client = Client::new(&server, "openai-compatible");
    let first = client.ask().unwrap();
    assert_eq!(first.calls[0].id, "call_0");
    assert_ne!(client.send(&after(&first), false).unwrap().calls[0].id, "call_0");
}

#[test]
fn reasoning_in_pieces_is_joined_and_sent_back_where_it_came() {
    let detail = |fields: Value| json!({"reasoning_details": [fields]});
    let signature = json!({"google": {"thought_signature": "signed"}});
    let server = FakeModel::playing([
        chat([
            json!({"reasoning_content": "Let me ", "reasoning": "Let me "}),
            json!({"reasoning_content": "add."}),
            detail(json!({"type": "reasoning.text", "index": 0, "text": "Let me "})),
            detail(json!({"type": "reasoning.text", "index": 0, "text": "add.", "signature": "late"})),
            piece(None, "a", "add", "{}"),
            json!({"tool_calls": [{"extra_content": signature}]}),
        ]),
        Turn::say("ok"),
    ]);
    let client = Client::new(&server, "openai-compatible");
    let reply = client.ask().unwrap();
    assert_eq!(reply.reasoning, "Let me add.");
    client.send(&after(&reply), false).unwrap();
    let sent = &server.last_request().body["messages"][2];
    assert_eq!(sent["reasoning_content"], "Let me add.");
    assert_eq!(
        sent["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "Let me add.", "signature": "late"}])
    );
    assert_eq!(sent["tool_calls"][0]["extra_content"], signature);
}

#[test]
fn thinking_left_in_the_text_is_not_the_answer() {
    let quoted = "It writes:\n```\n<think>\nHm.\n</think>\n```";
    for (text, reasoning, said) in
        [("<think>Hm.</think>\n\n42", "Hm.", "42"), ("Hm.\n</think>\n\n42", "Hm.", "42"), (quoted, "", quoted)]
    {
        let reply = outcome("openai-compatible", Turn::say(text)).unwrap();
        assert_eq!((reply.reasoning.as_str(), reply.text.as_str()), (reasoning, said));
    }
    let answer = "End it with\n</think>\non a line.";
    let parsed = json!({"choices": [{"message": {"reasoning_content": "Hm.", "content": answer}}]});
    let reply = outcome("openai-compatible", Turn::events([parsed])).unwrap();
    assert_eq!((reply.reasoning.as_str(), reply.text.as_str()), ("Hm.", answer));
}

#[test]
fn whole_replies_are_read_with_their_reason_for_stopping() {
    let claude = |reason| json!({"type": "message", "content": [{"type": "text", "text": "x"}], "stop_reason": reason});
    let gpt = |reason, part: &str| {
        let message = json!({"type": "message", "content": [{"type": part, part.trim_start_matches("output_"): "x"}]});
        json!({"output": [message], "incomplete_details": {"reason": reason}})
    };
    let local = |reason| json!({"choices": [{"message": {"content": "x"}, "finish_reason": reason}]});
    for (provider, body, stop) in [
        ("anthropic", claude("end_turn"), Stop::Complete),
        ("anthropic", claude("max_tokens"), Stop::Truncated),
        ("anthropic", claude("refusal"), Stop::Refused),
        ("openai", gpt("", "output_text"), Stop::Complete),
        ("openai", gpt("", "refusal"), Stop::Refused),
        ("openai", gpt("content_filter", "output_text"), Stop::Refused),
        ("openai-compatible", local(""), Stop::Complete),
        ("openai-compatible", local("content_filter"), Stop::Refused),
    ] {
        let reply = outcome(provider, Turn::raw(200, [body.to_string()])).unwrap();
        assert_eq!((reply.text.as_str(), reply.stop), ("x", stop), "{body}");
    }
    assert!(outcome("anthropic", Turn::events([claude("pause_turn")])).unwrap().commentary);
    assert!(outcome("anthropic", Turn::events([claude("schema_enforcement_failed")])).is_err());
}

#[test]
fn a_call_that_was_cut_off_or_filtered_is_not_run_though_it_looks_whole() {
    let ending = |reason: &str, last_arguments: &str| {
        let call = |id: &str, arguments: &str| json!({"id": id, "function": {"name": "execute_bash_code", "arguments": arguments}});
        let calls = [call("a", r#"{"bash_code": "echo whole"}"#), call("b", last_arguments)];
        Turn::events([json!({"choices": [{"message": {"tool_calls": calls}, "finish_reason": reason}]})])
    };
    let half = r#"{"bash_code": "echo half"}"#;
    let server = FakeModel::playing([ending("length", half), ending("length", ""), ending("content_filter", half)]);
    let project = Project::new().model(&server).config(json!({"llm": {"provider": "openai-compatible"}}));
    let run = project.run(&["--json", "Go"]).exits(1);
    let (results, expected) = (run.contents("tool_output"), ["whole", "cut off", "whole", "cut off"]);
    assert_eq!(results.len(), expected.len(), "{results:?}");
    results.iter().zip(expected).for_each(|(result, part)| assert_contains(result, part));
    assert_contains(&run.contents("error")[0], "declined");
}

#[test]
fn reasoning_that_could_not_be_sent_back_is_not_kept() {
    let call = json!({"type": "function_call", "id": "fc_1", "call_id": "a", "name": "add", "arguments": "{}"});
    let sealed = json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "x"});
    let bare = |content| json!([{"type": "reasoning", "id": "rs_1", "encrypted_content": content}, call]);
    for output in [json!([sealed]), bare(None), bare(Some(""))] {
        assert_eq!(outcome("openai", Turn::events([json!({"output": output})])).unwrap().native, None);
    }
}

fn billed(usage: Value) -> Turn {
    // One reply that all three formats read as whole.
    let whole = json!({"choices": [{"finish_reason": "stop"}], "stop_reason": "end_turn", "output": []});
    let mut reply = json!({"type": usage.get("cache_read_input_tokens").map(|_| "message"), "usage": usage});
    json_patch::merge(&mut reply, &whole);
    Turn::events([reply])
}

#[test]
fn cost_counts_what_is_read_from_and_written_to_a_cache_at_their_own_prices() {
    let details = json!({"cached_tokens": 1000, "cache_write_tokens": 400});
    let usages = [
        json!({"input_tokens": 1500, "input_tokens_details": details, "output_tokens": 50}),
        json!({"prompt_tokens": 1500, "prompt_tokens_details": details, "completion_tokens": 50}),
        json!({"input_tokens": 100, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 400, "output_tokens": 50}),
    ];
    for (provider, usage) in PROVIDERS.into_iter().zip(usages) {
        let server = FakeModel::playing([billed(usage)]);
        let client = Client::with(&server, provider, json!({"price": {"input": 10, "cached_input": 1, "output": 100}}));
        let usage = client.ask().unwrap().usage;
        assert_eq!((usage.input_tokens, usage.cached_tokens), (1500, 1000), "{provider}");
        assert_eq!(usage.cost_usd, Some((1000.0 + 1000.0 + 5000.0 + 5000.0) / 1e6), "{provider}");
        assert!(client.model.knows_cost() && !Client::new(&server, provider).model.knows_cost());
    }
}

#[test]
fn openrouters_cost_includes_what_the_users_own_key_is_charged() {
    for (is_byok, upstream, cost) in [(false, Some(2.0), Some(0.5)), (true, Some(2.0), Some(2.5)), (true, None, None)] {
        let usage = json!({"cost": 0.5, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": upstream}});
        assert_eq!(outcome("openrouter", billed(usage)).unwrap().usage.cost_usd, cost);
    }
}

#[test]
fn without_token_counts_the_cost_is_unknown_and_the_user_is_told_once() {
    let server = FakeModel::answering(|_| chat([json!({"content": "hi"})]));
    let client = Client::with(&server, "openai-compatible", json!({"price": {"input": 1, "output": 1}}));
    assert_eq!([client.ask().unwrap().usage.cost_usd, client.ask().unwrap().usage.cost_usd], [None, None]);
    let [warning] = &client.heard(EventKind::Warning)[..] else { panic!("expected one warning") };
    assert_contains(warning, "no token counts");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn garbage_is_an_error(provider in prop::sample::select(&PROVIDERS[..]), start in "(data: )?", bytes: Vec<u8>) {
        prop_assert!(outcome(provider, Turn::raw(200, [start.into_bytes(), bytes])).is_err());
    }
}
