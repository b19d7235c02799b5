//! Providers that fail.

use std::time::Duration;

use faraday::error::ErrorKind;

use super::*;
use crate::support::{Project, assert_contains, read};

fn busy(status: u16, message: &str) -> Turn {
    Turn::error(status, message).header("retry-after-ms", "1")
}

#[test]
fn a_run_waits_as_asked_shows_each_retry_and_runs_no_tool_twice() {
    let slow_down = Turn::error(429, "Slow down").header("retry-after", "0.3");
    let code = "echo once >> count; cat count";
    let server = FakeModel::playing([
        Turn::bash(code),
        slow_down,
        busy(529, "Overloaded"),
        Turn::bash(code).cut(),
        Turn::say("Done"),
    ]);
    let run = Project::new().model(&server).run(&["run", "--json", "Count"]).exits(0);
    let retries: Vec<_> = run.contents("warning").into_iter().filter(|text| text.contains("Retry")).collect();
    assert_eq!(retries.len(), 3, "{retries:?}");
    assert_eq!(run.contents("tool_output").len(), 1);
    let requests = server.requests();
    assert!(requests[2].time - requests[1].time >= Duration::from_millis(300));
    assert_eq!(requests[1].text, requests[4].text);
}

#[test]
fn retries_are_bounded_and_end_with_the_providers_words() {
    let server = FakeModel::answering(|_| busy(503, "The engine is\n\u{1b}on fire"));
    let error = Client::with(&server, "anthropic", json!({"max_retries": 2})).error();
    assert_eq!((error.kind, server.requests().len()), (ErrorKind::Transient, 3));
    assert_eq!(error.message, "anthropic:fake failed after 3 attempts: The engine is on fire (HTTP 503)");
}

#[test]
fn what_no_retry_can_cure_fails_at_once_with_a_remedy() {
    let coded = |status, code| Turn::raw(status, [json!({"error": {"code": code, "message": "No."}}).to_string()]);
    for (turn, kind, remedy) in [
        (Turn::error(401, "Incorrect API key"), ErrorKind::Setup, "FAKE_MODEL_KEY"),
        (Turn::raw(400, [r#"[{"error": {"message": "API key not valid."}}]"#]), ErrorKind::Setup, "FAKE_MODEL_KEY"),
        (coded(429, "insufficient_quota"), ErrorKind::Setup, "add credit"),
        (coded(429, "enforced_spend_limit_reached"), ErrorKind::Setup, "add credit"),
        (Turn::error(400, "You have reached your specified API usage limits."), ErrorKind::Setup, "add credit"),
        (Turn::error(402, "No credit"), ErrorKind::Setup, "add credit"),
        (coded(400, "model_not_found"), ErrorKind::Setup, "llm.model"),
        (Turn::raw(404, ["404 page not found"]), ErrorKind::Setup, "/v1"),
        (Turn::error(500, "tools param requires --jinja flag"), ErrorKind::Setup, "llama.cpp"),
        (Turn::raw(200, ["<html>"]).header("content-type", "text/html"), ErrorKind::Setup, "llm.base_url"),
        (Turn::error(403, "Your input was flagged"), ErrorKind::Failed, "flagged"),
        (Turn::error(500, "Broken").header("x-should-retry", "false"), ErrorKind::Transient, "later"),
        (Turn::error(429, "Come back tomorrow").header("retry-after", "86400"), ErrorKind::Transient, "later"),
        (
            Turn::error(429, "Wait").header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"),
            ErrorKind::Transient,
            "later",
        ),
    ] {
        let server = FakeModel::playing([turn]);
        let error = Client::new(&server, "openai-compatible").error();
        assert_eq!((error.kind, server.requests().len()), (kind, 1), "{error}");
        assert_contains(&error.with_remedy(), remedy);
    }
}

#[test]
fn too_long_is_recognised_in_any_wording_and_not_sent_again() {
    let in_stream = json!({"type": "error", "code": "context_length_exceeded", "message": "No."});
    for turn in [
        Turn::error(400, "This endpoint's maximum context length is 8192 tokens."),
        Turn::error(400, "prompt too long; exceeded max context by 9 tokens"),
        Turn::error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        Turn::error(400, "The decoder prompt (length 9) is longer than the maximum model length of 8."),
        Turn::error(500, "Context size has been exceeded."),
        Turn::error(429, "Request too large for gpt-5 on tokens per min: Limit 8, Requested 9."),
        Turn::raw(413, ["<html>Too big</html>"]),
        Turn::events([in_stream]),
    ] {
        let server = FakeModel::playing([turn]);
        let outcome = Client::new(&server, "openai").ask();
        assert!(matches!(outcome, Err(ModelError::ContextTooLong(_))), "{outcome:?}");
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_stream_that_breaks_or_fails_is_asked_for_again() {
    let limited = json!({"error": {"code": "rate_limit_exceeded", "message": "Please try again in 0.02s."}});
    for provider in PROVIDERS {
        let server = FakeModel::playing([Turn::say("Half").cut(), Turn::events([limited.clone()]), Turn::say("Whole")]);
        let client = Client::new(&server, provider);
        assert_eq!(client.ask().unwrap().text, "Whole");
        assert_contains(&client.heard(EventKind::Warning)[1], "Retry 2 of 5 in 0.0 s");
    }
}

#[test]
fn silence_ends_at_the_timeout() {
    let server = FakeModel::playing([Turn::say("Well").held()]);
    let error = Client::with(&server, "openai", json!({"timeout": 0.2, "max_retries": 0})).error();
    assert_eq!(error.kind, ErrorKind::Transient);
    assert_contains(&error.message, "llm.timeout");
}

#[test]
fn an_endless_reply_is_refused() {
    let comment = bytes::Bytes::from(format!(":{}\n", "x".repeat(1 << 20)));
    let server = FakeModel::playing([Turn::raw(200, vec![comment; 200])]);
    assert_contains(&Client::new(&server, "openai").error().message, "larger than the limit");
}

#[test]
fn a_rate_limit_holds_back_the_other_runs_too() {
    let server = FakeModel::answering(|request| match request.number {
        0 => Turn::error(429, "Slow down").header("retry-after", "1"),
        _ => Turn::say("ok"),
    });
    let client = Client::new(&server, "openai");
    std::thread::scope(|scope| {
        scope.spawn(|| client.ask().unwrap());
        crate::support::wait_until("the limit is met", || !client.heard(EventKind::Warning).is_empty());
        client.ask().unwrap();
    });
    let requests = server.requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(1));
}

/// With one retry, how a request ends that is refused so many times while another run gets through.
fn after_losing(turns: usize) -> Result<String, String> {
    let (let_through, other_is_done) = std::sync::mpsc::channel();
    let other_is_done = Mutex::new(other_is_done);
    // Each request of the patient run is refused once another run has had its reply.
    let server = FakeModel::answering(move |request| {
        let is_refused = request.text.contains("patient") && other_is_done.lock().unwrap().recv().is_ok();
        if is_refused { busy(429, "Slow down") } else { Turn::say("ok") }
    });
    let client = Client::with(&server, "openai", json!({"max_retries": 1}));
    std::thread::scope(|scope| {
        let patient = scope.spawn(|| client.send(&[user("patient")], false));
        for turn in 0..turns {
            server.wait_for_requests(2 * turn + 1);
            client.ask().unwrap();
            let_through.send(()).unwrap();
        }
        drop(let_through);
        patient.join().unwrap().map(|reply| reply.text).map_err(|error| format!("{error:?}"))
    })
}

#[test]
fn a_rate_limit_that_other_runs_get_through_uses_up_no_retries_for_a_while() {
    assert_eq!(after_losing(51).unwrap(), "ok");
    assert_contains(&after_losing(52).unwrap_err(), "rate limited, after 52 attempts");

    let server = FakeModel::answering(|_| busy(429, "Slow down"));
    assert_contains(&Client::with(&server, "openai", json!({"max_retries": 1})).error().message, "after 2 attempts");
}

#[test]
fn an_address_that_never_answered_is_wrong_rather_than_down() {
    // Bound and not listening, so that connections are refused and no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let client = Client::connect(json!({"provider": "openai-compatible", "base_url": url}), &[]).unwrap();
    let error = client.error();
    assert_eq!((error.kind, client.heard(EventKind::Warning).len()), (ErrorKind::Setup, 0));
    assert_contains(&error.message, &format!("cannot reach {url}"));
}

#[test]
fn a_key_that_the_provider_quotes_is_neither_shown_nor_stored() {
    let server =
        FakeModel::playing([busy(500, &format!("Trouble with {KEY}")), Turn::error(401, &format!("Bad key {KEY}"))]);
    let project = Project::new().model(&server);
    let run = project.run(&["run", "Hello there"]).exits(1);
    assert_contains(&run.stderr, "Bad key [redacted]");
    let stored = ["events.jsonl", "result.json"].map(|name| read(project.last_run().join("run_artifacts").join(name)));
    assert!(!(run.stderr + &stored.concat()).contains(KEY));
}

#[test]
fn a_redirect_is_followed_only_on_the_same_server() {
    let other = FakeModel::playing([]);
    let redirect = |target: &str| Turn::raw(307, [""]).header("location", target);
    let server = FakeModel::playing([redirect("/v2/messages"), redirect(&format!("{}/messages", other.url()))]);
    assert_contains(&Client::new(&server, "anthropic").error().message, "redirects to");
    assert_eq!((server.requests().len(), other.requests().len()), (2, 0));
}
