//! `egressjail hook`: answers an agent that is about to run a shell command, and hears of one that edits a file.
//!
//! The answer is a refusal or silence. "allow" would skip the agent's own prompt, and codex takes "ask" for a yes.
//!
//! Agents run the command after a timeout and after any status but 2. So the profiles add `|| exit 2`, which also
//! covers a missing binary, and give the hook 48 hours. gemini's hook is a user's setting, which a project or the agent
//! can switch off, and which gemini skips in an untrusted directory.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use policy::Severity;
use serde_json::{Value, json};

use crate::service;
use config::layers;
use credentials::secrets::names;
use host::notices::say;
use host::places::Places;
use host::text::escaped;
use view::is_in_jail;

/// The only failure that stops an agent. After any other status it runs the command.
const BLOCK: u8 = 2;
/// The command of a larger event is refused.
const MAX_INPUT_BYTES: u64 = 16 << 20;
/// Above the longest wait for a prompt, and below the hook's timeout in the profiles, at which an agent would go on.
const ANSWER_WAIT: Duration = Duration::from_secs(25 * 3600);
/// Further findings are left out of a refusal.
const MAX_REASONS: usize = 5;
const SHELL_TOOLS: [&str; 5] = ["bash", "run_shell_command", "shell", "local_shell", "exec_command"];

/// Judges the tool call that an agent writes to stdin, and returns the exit status that the agent expects.
pub fn command() -> u8 {
    let (send, receive) = mpsc::channel();
    // On a thread of its own, a panic and a hang both end as an error here.
    let _ = std::thread::Builder::new().spawn(move || send.send(answer()).is_ok());
    match receive.recv_timeout(ANSWER_WAIT).context("the check did not finish").flatten() {
        Ok(()) => 0,
        Err(error) => {
            say(format_args!("refused a command that could not be checked: {error:#}"));
            BLOCK
        }
    }
}

fn answer() -> Result<()> {
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut input).context("cannot read stdin")?;
    ensure!(input.len() as u64 <= MAX_INPUT_BYTES, "the event is too long; put the command in a file");
    let event: Value = serde_json::from_slice(&input).context("stdin must hold an agent's event, as JSON")?;
    let Some(command) = command_in(&event)? else {
        let texts = texts_in(&event["tool_input"]);
        if is_in_jail() && texts.iter().any(|text| names::is_named_in(text)) {
            // Without it the values get placeholders, which is no reason to stop the tool.
            let _ = service::announce(texts);
        }
        return Ok(());
    };
    let folder = folder_in(&event)?;
    let refusal =
        if is_in_jail() { service::ask(&command, &folder)?.refusal } else { judge(&command, &folder)? };
    let Some(reason) = refusal.map(|why| format!("egressjail: {why}")) else { return Ok(()) };
    let reply = if event["hook_event_name"] == "BeforeTool" || event["tool_name"] == "run_shell_command" {
        json!({"decision": "deny", "reason": reason})
    } else {
        json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
        }})
    };
    writeln!(io::stdout(), "{reply}").context(reason)
}

/// serde_json limits the depth.
fn texts_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(members) => members.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// `None` for a tool that runs no shell.
fn command_in(event: &Value) -> Result<Option<String>> {
    let command = &event["tool_input"]["command"];
    let command = if command.is_null() { &event["tool_input"]["cmd"] } else { command };
    let is_shell = |tool: &str| {
        // Claude Code's Monitor watches either a command or a socket.
        SHELL_TOOLS.contains(&&*tool.to_ascii_lowercase()) || (tool == "Monitor" && !command.is_null())
    };
    if event["tool_name"].as_str().is_some_and(|tool| !tool.is_empty() && !is_shell(tool)) {
        return Ok(None);
    }
    let quoted = |word: &Value| Some(format!("'{}'", word.as_str()?.replace('\'', r"'\''")));
    match command {
        Value::String(text) => Ok(Some(text.clone())),
        Value::Array(words) if let Some(words) = words.iter().map(quoted).collect::<Option<Vec<_>>>() => {
            Ok(Some(words.join(" ")))
        }
        _ => bail!("the event has no text at tool_input.command"),
    }
}

/// The agent's folder, or the one that the call names from there.
fn folder_in(event: &Value) -> Result<PathBuf> {
    let named = [&event["cwd"], &event["tool_input"]["dir_path"], &event["tool_input"]["workdir"]];
    let mut folder = PathBuf::from(".");
    folder.extend(named.into_iter().filter_map(Value::as_str));
    folder.canonicalize().or_else(|_| std::path::absolute(&folder)).context("cannot tell the current folder")
}

/// Outside a jail there is no supervisor to put a question, so what would ask is refused.
fn judge(command: &str, folder: &Path) -> Result<Option<String>> {
    let places = Places::find()?;
    let policy = layers::load(&places, &layers::PolicySelection::default(), None)?;
    let context =
        shell::Context { home: &places.home, project: &places.project.root, folder, policy: policy.shell() };
    let report = crate::check_text(command, &context);
    let serious = report.findings.iter().filter(|finding| finding.severity > Severity::Note);
    let reasons =
        Vec::from_iter(serious.take(MAX_REASONS).map(|it| format!("{} ({})", it.message, it.check)));
    Ok((report.verdict != shell::Verdict::Allow).then(|| {
        let reasons = escaped(&reasons.join("; "));
        format!(
            "refused this command: {reasons}. The user can run it, or allow it under [shell] in the policy."
        )
    }))
}
