//! What is sent. The fake model fails any test whose history a real provider would refuse.

use faraday::conversation::{Image, Native};
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::support::model::Received;
use crate::support::{assert_contains, seeded};

fn sent(provider: &str, llm: Value, messages: &[Message], answer_now: bool) -> Received {
    let server = FakeModel::playing([Turn::say("ok")]);
    Client::with(&server, provider, llm).send(messages, answer_now).unwrap();
    server.last_request()
}

fn with_plot(base64: &str) -> Vec<Message> {
    let images = vec![Image { media_type: "image/png".into(), base64: base64.into() }];
    let plot = ToolResult { call_id: "a".into(), text: "plot.png".into(), images, ..ToolResult::default() };
    vec![user("Look"), calling(&[("a", "view", "{}"), ("b", "add", "{}")]), Message::Tool(plot), result("b", "3")]
}

#[test]
fn each_provider_gets_the_request_that_it_documents() {
    let llm = json!({"reasoning_effort": "high", "max_output_tokens": 9000});
    let body = |provider| sent(provider, llm.clone(), &[user("Hello")], true).body;
    let (schema, cache) = (json!({"type": "object"}), json!({"type": "ephemeral"}));
    let responses = json!({
        "model": "fake", "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "chat", "max_output_tokens": 9000, "reasoning": {"effort": "high", "summary": "auto"},
        "tools": [{"type": "function", "name": "add", "description": "Adds.", "parameters": schema, "strict": false}],
        "tool_choice": "none", "instructions": "Be exact.",
        "input": [{"type": "message", "role": "user", "content": "Hello"}],
    });
    let chat = json!({
        "model": "fake", "stream": true, "stream_options": {"include_usage": true},
        "max_tokens": 9000, "reasoning_effort": "high", "tool_choice": "none",
        "tools": [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": schema}}],
        "messages": [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Hello"}],
    });
    let anthropic = json!({
        "model": "fake", "stream": true, "max_tokens": 9000, "cache_control": cache,
        "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}, "tool_choice": {"type": "none"},
        "tools": [{"name": "add", "description": "Adds.", "input_schema": schema}],
        "system": [{"type": "text", "text": "Be exact.", "cache_control": cache}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}],
    });
    assert_eq!(PROVIDERS.map(body), [responses, chat, anthropic]);
    assert_eq!(body("openrouter")["reasoning"], json!({"effort": "high"}));
}

#[test]
fn a_longer_conversation_starts_with_the_same_bytes() {
    let mut messages = with_plot("AAAA");
    messages.extend([Message::Note { text: "Hurry.".into() }, calling(&[("a", "add", "{broken")]), result("a", "no")]);
    for provider in PROVIDERS {
        let whole = sent(provider, json!({}), &messages, false).text;
        for length in [1, 4, 5] {
            let earlier = sent(provider, json!({}), &messages[..length], false).text;
            assert!(whole.starts_with(earlier.trim_end_matches([']', '}'])), "{earlier}\n{whole}");
        }
    }
}

#[test]
fn a_damaged_history_is_repaired() {
    let broken = [("", "functions.add", "{\"x\":"), ("b", "add", "[1]"), ("c", "", r#"{"x":"\ud800"}"#)];
    let messages = [calling(&broken), result("b", ""), user("And?"), result("", "late"), result("lost", "stray")];
    for provider in PROVIDERS {
        let request = sent(provider, json!({}), &messages, false);
        assert_eq!(request.results(), ["late", "(no output)", "This call was interrupted, and left no result."]);
        assert_eq!(request.user_texts(), ["Go on.", "And?\n\nstray"]);
    }
}

#[test]
fn images_reach_every_provider() {
    let [responses, chat, anthropic] = PROVIDERS.map(|provider| sent(provider, json!({}), &with_plot("AAAA"), false));
    let url = "data:image/png;base64,AAAA";
    assert_eq!(responses.history()[3]["output"][1], json!({"type": "input_image", "image_url": url}));
    assert_eq!(chat.history()[5]["content"][1], json!({"type": "image_url", "image_url": {"url": url}}));
    let source = json!({"type": "base64", "media_type": "image/png", "data": "AAAA"});
    assert_eq!(anthropic.history()[2]["content"][0]["content"][1], json!({"type": "image", "source": source}));
}

#[test]
fn a_refused_image_is_left_out_from_then_on_and_others_are_still_sent() {
    for (status, words) in [
        (400, "content must be a string"),
        (404, "No endpoints support image input"),
        (500, "image input is not supported"),
    ] {
        let server = FakeModel::answering(move |request| {
            if request.text.contains("BAD0") { Turn::error(status, words) } else { Turn::say("ok") }
        });
        let client = Client::new(&server, "openai-compatible");
        for image in ["BAD0", "BAD0", "GOOD"] {
            client.send(&with_plot(image), false).unwrap();
        }
        let requests = server.requests();
        assert_eq!(requests.len(), 4);
        assert_contains(&requests[2].results()[0], "could not be shown");
        assert_contains(&requests[3].text, "GOOD");
        assert_contains(&client.heard(EventKind::Warning).concat(), "without images");
    }
}

#[test]
fn an_option_that_the_server_refuses_is_dropped_for_good() {
    let (effort, limit) = (json!({"reasoning_effort": "low"}), json!({"max_output_tokens": 50}));
    for (provider, llm, refused, words) in [
        ("openai", &effort, "summary", "Your organization must be verified to generate reasoning summaries."),
        ("openai", &effort, "include", "Encrypted content is not supported with this model."),
        ("openai-compatible", &limit, "stream_options", "Unknown parameter: 'stream_options'."),
        (
            "openai-compatible",
            &limit,
            "max_tokens",
            "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        ),
        (
            "anthropic",
            &effort,
            "32000",
            "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
        ),
        ("anthropic", &effort, "adaptive", "adaptive thinking is not supported on this model"),
    ] {
        let server = FakeModel::answering(move |request| {
            if request.text.contains(refused) { Turn::error(400, words) } else { Turn::say("ok") }
        });
        let client = Client::with(&server, provider, llm.clone());
        assert!(client.ask().and(client.ask()).is_ok(), "{words}");
        assert_eq!(server.requests().len(), 3, "{words}");
    }
}

#[test]
fn reasoning_that_the_provider_can_no_longer_read_is_left_out() {
    let data = json!([{"type": "reasoning", "encrypted_content": "old"}, {"type": "function_call"}]);
    let Message::Assistant(reply) = calling(&[("a", "add", "{}")]) else { unreachable!() };
    let reply = Reply { native: Some(Native { author: "openai:fake".into(), data }), ..reply };
    let server =
        FakeModel::playing([Turn::error(400, "The encrypted content could not be verified."), Turn::say("ok")]);
    Client::new(&server, "openai").send(&after(&reply), false).unwrap();
    assert_eq!(server.requests().iter().map(|request| request.history().len()).collect::<Vec<_>>(), [4, 3]);
}

#[test]
fn a_long_id_goes_back_unchanged_only_to_the_model_whose_reasoning_names_it() {
    let id = "tool_execute_python_code_mL716LwhunURIXx4ZUZf";
    let message = json!({
        "reasoning_details": [{"type": "reasoning.encrypted", "id": id, "data": "signed"}],
        "tool_calls": [{"id": id, "function": {"name": "execute_python_code", "arguments": "{}"}}],
    });
    let reply = outcome("openrouter", Turn::events([json!({"choices": [{"message": message}]})])).unwrap();
    let id_sent_to = |model| {
        sent("openrouter", json!({"model": model}), &after(&reply), false).history()[2]["tool_calls"][0]["id"].clone()
    };
    assert_eq!([id_sent_to("fake") == id, id_sent_to("other") == id], [true, false]);
}

#[test]
fn a_chat_server_with_a_stricter_rule_for_the_history_gets_it_in_that_form() {
    fn user_after_tool(history: &[Value]) -> bool {
        history.windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user")
    }
    fn odd_id(history: &[Value]) -> bool {
        history.iter().filter_map(|message| message["tool_call_id"].as_str()).any(|id| id.len() != 9)
    }
    fn no_reasoning(history: &[Value]) -> bool {
        let lacks_it = |message: &Value| message["reasoning_content"].as_str().is_none_or(str::is_empty);
        history.iter().any(|message| message["role"] == "assistant" && lacks_it(message))
    }
    let answer = Message::Assistant(Reply { text: "A line.".into(), ..Reply::default() });
    let mut messages = with_plot("AAAA");
    messages.extend([answer, user("And?"), calling(&[("c", "add", "{}")]), result("c", "4"), user("Stop.")]);
    for (breaks_rule, status, words) in [
        (user_after_tool as fn(&[Value]) -> bool, 400, "Unexpected role 'user' after role 'tool'"),
        (user_after_tool, 500, "After the optional system message, conversation roles must alternate"),
        (odd_id, 400, "Tool call id was a but must be a-z, A-Z, 0-9, with a length of 9."),
        (no_reasoning, 400, "The `reasoning_content` in the thinking mode must be passed back to the API."),
        (no_reasoning, 400, "thinking is enabled but reasoning_content is missing in assistant tool call message"),
    ] {
        let server = FakeModel::answering(move |request| {
            if breaks_rule(request.history()) { Turn::error(status, words) } else { Turn::say("ok") }
        });
        let client = Client::new(&server, "openai-compatible");
        assert!(client.send(&messages, false).and(client.send(&messages, false)).is_ok(), "{words}");
        assert_eq!(server.requests().len(), 3, "{words}");
        assert_contains(&server.last_request().text, "AAAA");
    }
}

fn any_message() -> impl Strategy<Value = Message> {
    let id = || select(vec!["a", "b", "", "x.y:0", "c00000001"]);
    let text = || select(vec!["", " ", "words"]);
    let call = (id(), select(vec!["add", "", "å b"]), select(vec!["{}", "", "{", "3"]));
    prop_oneof![
        text().prop_map(user),
        text().prop_map(|text| Message::Assistant(Reply { text: text.into(), ..Reply::default() })),
        prop::collection::vec(call, 1..4).prop_map(|calls| calling(&calls)),
        (id(), text()).prop_map(|(id, text)| result(id, text)),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_history_is_accepted(provider in select(&PROVIDERS[..]), messages in prop::collection::vec(any_message(), 0..12)) {
        let calls = messages.iter().map(|message| if let Message::Assistant(reply) = message { reply.calls.len() } else { 0 });
        prop_assert_eq!(sent(provider, json!({}), &messages, false).results().len(), calls.sum::<usize>());
    }
}
