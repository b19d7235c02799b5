use std::collections::HashSet;

use faraday::conversation::{Message, Reply, ToolCall, ToolResult};
use faraday::record::import::Earlier;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{echo, sent_for};
use crate::support::minio::Minio;
use crate::support::model::{FakeModel, Received, Turn};
use crate::support::{Project, assert_contains, read_json, seeded, shared};

fn sent_after(trajectory: Value) -> Received {
    let project = Project::new();
    std::fs::write(project.outside("t.json"), format!("\u{feff}{trajectory}")).unwrap();
    sent_for(project, &["--previous-context", "../t.json", "go on"])
}

#[test]
fn a_chain_of_folders_trajectories_and_chat_ids_loses_and_repeats_nothing() {
    let model = FakeModel::answering(|request| match request.assistant_texts().len() {
        turn if request.results().len() > turn => Turn::say(format!("answer {turn}")),
        turn => Turn::bash(&format!("printf {turn} >> agent_outputs/log; cat agent_outputs/log")),
    });
    let project = Project::new().model(&model);
    let last = |part: &str| project.last_run().join(part).display().to_string();
    project.run(&["question 0"]).exits(0);
    project.run(&["--previous-context", &last(""), "question 1"]).exits(0);
    project
        .run(&["--previous-context", &last("run_artifacts/trajectory.json"), "--chat-id", "c", "question 2"])
        .exits(0);
    project.run(&["--chat-id", "c", "question 3"]).exits(0);
    project.run(&["--previous-context", &last("run_artifacts"), "--chat-id", "c", "question 4"]).exits(0);
    project.run(&["--chat-id", "c", "question 5"]).exits(0);

    let request = model.last_request();
    assert_eq!(request.results(), ["0", "01", "012", "0123", "01234", "012345"]);
    assert_eq!(request.assistant_texts(), ["answer 0", "answer 1", "answer 2", "answer 3", "answer 4"]);
    assert_eq!(request.user_texts().concat().matches("question").count(), 6);
}

#[test]
fn a_previous_context_in_the_config_does_not_hide_the_chat() {
    let model = echo();
    let project = Project::new().model(&model).config(json!({"persistence": {"previous_context": "t.json"}}));
    let steps = json!([{"source": "user", "message": "say zero"}, {"source": "agent", "message": "re zero"}]);
    project.write("t.json", json!({"steps": steps}).to_string());
    project.run(&["--chat-id", "c", "say one"]).exits(0);
    project.run(&["--chat-id", "c", "say two"]).exits(0);
    assert_eq!(model.last_request().assistant_texts(), ["re zero", "re one"]);
}

#[test]
fn needs_shared_the_original_s_run_comes_back_with_its_outputs() {
    for path in ["samples/upstream-run", "samples/upstream-run/run_artifacts/trajectory.json"] {
        let model = FakeModel::playing([Turn::bash("cat agent_outputs/table.csv"), Turn::say("done")]);
        Project::new().model(&model).run(&["--previous-context", shared(path).to_str().unwrap(), "go on"]).exits(0);
        let request = model.last_request();
        assert_contains(&request.user_texts()[0], "warfarin, imatinib, and sotorasib");
        assert_contains(request.assistant_texts().last().unwrap(), "The table is in agent_outputs/table.csv.");
        assert_eq!(request.results().len(), 3);
        assert_contains(&request.results()[2], "imatinib,4.59");
    }
}

#[test]
fn needs_minio_files_come_back_from_an_object_store_by_chat_id_and_by_trajectory() {
    let minio = Minio::start();
    let script = json!([{"bash": "printf x >> agent_outputs/log; cat agent_outputs/log"}, {"say": "{{ output }}"}]);
    let project = Project::new().minio(&minio).script(script).config(json!({"outputs": {"root": "s3://lab/runs"}}));
    project.run(&["--chat-id", "c", "the first"]).exits(0);
    let key = minio.keys().into_iter().find(|key| key.ends_with("trajectory.json")).unwrap();
    for context in [["--previous-context", &format!("s3://lab/{key}")], ["--chat-id", "c"]] {
        assert_eq!(project.run(&[context[0], context[1], "go on"]).exits(0).stdout, "xx\n");
    }
}

#[test]
fn another_agent_s_trajectory_is_paired_up() {
    let call =
        |id: &str, command: &str| json!({"tool_call_id": id, "function_name": "sh.run", "arguments": {"c": command}});
    let result = |id: Value, content: &str| json!({"source_call_id": id, "content": content});
    let picture = json!({"type": "image", "source": {"media_type": "image/png", "path": "faraday.yaml"}});
    let request = sent_after(json!({"agent": {"name": "other", "version": "1"}, "steps": [
        {"source": "system", "message": "Reply with one bash block."},
        {"source": "user", "message": [{"type": "text", "text": "Look at this."}, picture]},
        {"source": "agent", "message": "", "tool_calls": [call("0", "a"), call("1", "b")],
         "observation": {"results": [result(json!("1"), "B"), result(json!("0"), "A")]}},
        {"source": "agent", "message": "", "tool_calls": [call("0", "c")], "observation": {"results": [result(Value::Null, "C")]}},
        {"source": "agent", "message": "", "tool_calls": [call("x", "d")]},
        {"source": "agent", "message": "", "tool_calls": [call("y", "e")], "observation": null},
        {"source": "agent", "message": "", "observation": {"results": [result(json!("x"), "D")]}},
        {"source": "agent", "message": "ls", "observation": {"results": [{"content": "a.txt"}]}},
    ]}));
    assert_eq!(request.results()[..4], ["A", "B", "C", "D"]);
    assert_contains(&request.results()[4], "has no result");
    let said = request.user_texts().concat();
    for part in ["which are not yours:\nReply with one bash block.", "Look at this.\n[An attachment", "a.txt"] {
        assert_contains(&said, part);
    }
    assert!(!request.text.contains("input_image"));
}

#[test]
fn a_trajectory_imported_with_repeated_ids_is_written_with_unique_ones() {
    let step = json!({"source": "agent", "message": "", "tool_calls": [{"tool_call_id": "0", "function_name": "f"}]});
    let model = echo();
    let project = Project::new().model(&model);
    project.write("t.json", json!({"steps": [{"source": "user", "message": "hello"}, step, step]}).to_string());
    project.run(&["--previous-context", "t.json", "go on"]).exits(0);
    let steps = &read_json(project.last_run().join("run_artifacts/trajectory.json"))["steps"];
    assert_ne!(steps[1]["tool_calls"][0]["tool_call_id"], steps[2]["tool_calls"][0]["tool_call_id"]);
}

#[test]
fn what_is_no_trajectory_is_refused_by_name() {
    let model = echo();
    let project = Project::new().model(&model);
    project.write("result.json", r#"{"status": "ok"}"#);
    project.write("table.csv", "name,logp\n");
    project.write("empty.json", r#"{"steps": []}"#);
    project.write("workflow.json", r#"{"steps": [{"run": "make"}]}"#);
    project.write("deep.json", format!(r#"{{"agent": {}"#, "[".repeat(100_000)));
    project.write("data/notes.txt", "");
    std::fs::File::create(project.outside("huge.json")).unwrap().set_len(257 << 20).unwrap();
    for (name, cause) in [
        ("result.json", "missing field `steps`"),
        ("table.csv", "is not a trajectory"),
        ("empty.json", "holds no conversation"),
        ("workflow.json", "steps[0]"),
        ("deep.json", "recursion limit"),
        ("data", "is not a run folder"),
        ("absent.json", "cannot read"),
        ("../huge.json", "larger than the limit"),
    ] {
        let stderr = project.run(&["--previous-context", name, "go on"]).exits(2).stderr;
        assert_contains(&stderr, name);
        assert_contains(&stderr, cause);
    }
    assert!(model.requests().is_empty());
}

#[test]
fn a_link_in_a_stranger_s_folder_does_not_reach_the_user_s_own_runs() {
    let model = echo();
    let project = Project::new().model(&model);
    project.run(&["say confidential"]).exits(0);
    std::fs::create_dir(project.outside("theirs")).unwrap();
    std::os::unix::fs::symlink(project.last_run().join("run_artifacts"), project.outside("theirs/run_artifacts"))
        .unwrap();
    assert_contains(&project.run(&["--previous-context", "../theirs", "go on"]).exits(2).stderr, "is not a run folder");
}

fn any_message() -> impl Strategy<Value = Message> {
    let id = || prop::sample::select(vec!["", "a", "b", "call_earlier_1"]).prop_map(String::from);
    let call = id().prop_map(|id| ToolCall { id, name: "f".into(), arguments: "{}".into() });
    prop_oneof![
        "[ab]".prop_map(|text| Message::User { text }),
        "[ab]".prop_map(|text| Message::Note { text }),
        prop::collection::vec(call, 0..3).prop_map(|calls| Message::Assistant(Reply { calls, ..Reply::default() })),
        id().prop_map(|call_id| Message::Tool(ToolResult { call_id, text: "found".into(), ..ToolResult::default() })),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_messages_come_out_paired_with_no_result_lost(messages in prop::collection::vec(any_message(), 0..24)) {
        let found = |messages: &[Message]| serde_json::to_string(messages).unwrap().matches("found").count();
        let mended = Earlier::default().followed_by(Earlier { messages: messages.clone(), run: None });
        prop_assert_eq!(found(&mended.messages), found(&messages));

        let (mut ids, mut rest) = (HashSet::new(), mended.messages.iter());
        while let Some(message) = rest.next() {
            prop_assert!(!matches!(message, Message::Tool(_)));
            let Message::Assistant(reply) = message else { continue };
            for call in &reply.calls {
                prop_assert!(!call.id.is_empty() && ids.insert(&call.id));
                prop_assert!(matches!(rest.next(), Some(Message::Tool(result)) if result.call_id == call.id));
            }
        }
        prop_assert_eq!(&mended.clone().followed_by(mended.clone()).messages, &mended.messages);
    }
}
