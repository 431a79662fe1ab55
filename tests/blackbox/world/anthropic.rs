//! A stand-in for Anthropic's Messages API, which has the agent run one shell command.

use serde_json::{Value, json};

use super::{Reply, Request, World};

/// The model's last words, once it has the command's output.
pub const DONE: &str = "The task is finished.";

impl World {
    /// Makes the model ask for `command` in every conversation.
    pub fn model_runs(&self, command: &str) {
        let command = command.to_owned();
        self.route("/api/", |_| Reply::ok("{}").status(404));
        self.route("/v1/messages", move |request| reply(request, &command));
    }

    /// The request that brought the command's output back to the model, and that output.
    #[track_caller]
    pub fn tool_result(&self) -> (Request, String) {
        let found = self.requests().into_iter().find_map(|request| {
            let output = result_in(&serde_json::from_slice(&request.body).ok()?)?;
            Some((request, output))
        });
        found.expect("the agent sent the model a tool result")
    }
}

fn result_in(conversation: &Value) -> Option<String> {
    let last = conversation["messages"].as_array()?.iter().rfind(|message| message["role"] == "user")?;
    let content =
        &last["content"].as_array()?.iter().find(|block| block["type"] == "tool_result")?["content"];
    Some(content.as_str().map_or_else(|| content.to_string(), str::to_owned))
}

pub fn reply(request: &Request, command: &str) -> Reply {
    let conversation: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    // Side calls, such as the one for a title, offer no shell.
    let has_shell =
        conversation["tools"].as_array().is_some_and(|all| all.iter().any(|t| t["name"] == "Bash"));
    let (block, delta, stop) = if has_shell && result_in(&conversation).is_none() {
        let input = json!({"command": command}).to_string();
        (
            json!({"type": "tool_use", "id": "toolu_test", "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input}),
            "tool_use",
        )
    } else {
        (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": DONE}), "end_turn")
    };
    let usage = json!({"input_tokens": 10, "output_tokens": 10});
    let message = json!({
        "id": format!("msg_{stop}"), "type": "message", "role": "assistant",
        "model": conversation["model"], "content": [], "usage": usage,
    });
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    Reply::stream(move |send| {
        for event in events {
            send(
                format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
                    .as_bytes(),
            );
        }
    })
    .header("content-type", "text/event-stream")
}
