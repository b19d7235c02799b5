//! The journal as a trajectory in the Agent Trajectory Interchange Format.

use serde_json::{Value, json};

use super::{Entry, Metadata, Transcript};
use crate::conversation::{Message, Reply, ToolCall, ToolResult};

pub fn trajectory(metadata: &Metadata, transcript: &Transcript) -> Value {
    let header = &transcript.header;
    let mut steps: Vec<Value> = Vec::new();
    for entry in &transcript.entries {
        let step = match &entry.message {
            Message::User { text } => json!({"source": "user", "message": text}),
            Message::Note { text } => json!({"source": "system", "message": text}),
            Message::Assistant(reply) => agent_step(entry, reply, &metadata.model),
            Message::Tool(result) => {
                // A result belongs to the step that made its call.
                let results =
                    steps.last_mut().and_then(|step| step.pointer_mut("/observation/results")?.as_array_mut());
                results.into_iter().for_each(|results| results.push(observation(result)));
                continue;
            }
        };
        let mut common = json!({
            "step_id": steps.len() + 1,
            "timestamp": entry.timestamp,
            "is_copied_context": entry.copied.then_some(true),
        });
        json_patch::merge(&mut common, &step);
        steps.push(without_nulls(common));
    }
    let usage = transcript.usage();
    let tools: Vec<_> = header.tools.iter().map(|spec| json!({"type": "function", "function": spec})).collect();
    json!({
        "schema_version": "ATIF-v1.8",
        "session_id": metadata.query_id,
        "agent": {
            "name": "faraday",
            "version": env!("CARGO_PKG_VERSION"),
            "model_name": metadata.model,
            "tool_definitions": tools,
            "extra": {
                "chat_id": metadata.chat_id,
                "query_id": metadata.query_id,
                "mode": metadata.mode,
                "system_prompt": header.system_prompt,
            },
        },
        "final_metrics": without_nulls(json!({
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cached_tokens,
            "total_cost_usd": usage.cost_usd,
            "total_steps": steps.len(),
        })),
        "steps": steps,
    })
}

fn agent_step(entry: &Entry, reply: &Reply, model: &str) -> Value {
    let has_calls = !reply.calls.is_empty();
    let metrics = json!({
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "cached_tokens": reply.usage.cached_tokens,
        "cost_usd": reply.usage.cost_usd,
    });
    json!({
        "source": "agent",
        "message": reply.text,
        "reasoning_content": (!reply.reasoning.is_empty()).then_some(&reply.reasoning),
        "tool_calls": has_calls.then(|| reply.calls.iter().map(tool_call).collect::<Vec<_>>()),
        "observation": has_calls.then(|| json!({"results": []})),
        // An earlier turn may have had another model, and was paid for there.
        "model_name": (!entry.copied).then_some(model),
        "metrics": (!entry.copied).then_some(metrics),
    })
}

fn tool_call(call: &ToolCall) -> Value {
    let arguments = call.parse_arguments();
    without_nulls(json!({
        "tool_call_id": call.id,
        "function_name": call.name,
        "extra": arguments.is_err().then(|| json!({"raw_arguments": call.arguments})),
        "arguments": arguments.unwrap_or_default(),
    }))
}

fn observation(result: &ToolResult) -> Value {
    let extra = json!({"has_error": result.is_error, "added_files": result.files});
    json!({"source_call_id": result.call_id, "content": result.text, "extra": extra})
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}
