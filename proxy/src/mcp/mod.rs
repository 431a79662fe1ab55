//! Holds each request to a host with an `[[mcp]]` rule until the tools that it calls have been judged.
//!
//! The body decides, whatever the path or the headers say, and it is read as it will be sent, after the scan. Such a
//! host may serve other things too, so a body that no server could take for JSON streams on.

pub mod list;
pub mod reply;
pub mod rpc;

use std::sync::Arc;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use policy::{Origin, ToolRules, ToolVerdict};

use crate::event::Kind;
use crate::limits::MAX_RPC_BYTES;
use crate::long_work::{Cost, off_thread};
use crate::message::body::RequestBody;
use crate::message::coding;
use crate::message::head::{judged, tokens};
use crate::prompt::{Details, Prompt};
use crate::refusal::{Reason, Refusal, place};
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use reply::{EventStreams, Listing};
use rpc::{INVALID_REQUEST, Malformed, Messages, PARSE_ERROR, REFUSED, ToolCall};

/// Judges and logs the calls in a request. Returns what its reply needs, if that may list tools.
pub async fn check(
    streams: &Arc<EventStreams>,
    to: &Destination,
    head: &mut Parts,
    body: &mut Option<RequestBody>,
    record: &mut PendingEvent<'_>,
) -> Result<Option<Listing>, Refusal> {
    let Some(rules) = to.run.policy().tool_rules(&to.host, to.port, &judged(head, body.is_some())) else {
        note_calls(&head.headers, body.as_ref(), record).await?;
        return Ok(None);
    };
    let is_rpc = rules.is_endpoint() || rpc::is_declared(&head.headers) && is_json(&head.headers);
    let text = match body {
        Some(body) => read_body(to, &head.headers, body, is_rpc).await,
        None => Ok(None),
    };
    let mut messages = Messages::default();
    let mut read = match &text {
        _ if head.headers.contains_key(UPGRADE) => {
            Err(Malformed::new(INVALID_REQUEST, "it opens a WebSocket, whose calls would not be judged"))
        }
        Ok(Some(_)) => check_charset(&head.headers),
        Ok(None) => rpc::check_no_call(&head.headers),
        Err(detail) => Err(Malformed::new(PARSE_ERROR, detail)),
    };
    if let (Ok(()), Ok(Some(text))) = (&read, text) {
        (messages, read) = read_messages(text, head.headers.clone(), is_rpc).await?;
    }
    let (code, mut refusal) = match read {
        Err(Malformed { code, detail }) => {
            let detail = format!("the host has an [[mcp]] rule, and {detail}");
            (code, Refusal::new(Reason::JsonRpc, detail))
        }
        Ok(()) => match judge(to, &rules, &messages.calls, record).await {
            Ok(()) => return Ok(listing(streams, rules, &messages, &mut head.headers)),
            Err(refusal) => (REFUSED, refusal),
        },
    };
    let said = refusal.text(&to.host, to.port);
    let said = said.trim_end();
    let status = match code {
        _ if messages.awaits_answer() && streams.deliver(to, &head.uri, messages.errors(code, said)) => {
            StatusCode::ACCEPTED
        }
        // Clients show the message of an error only under this status, and take a 403 for a failed login.
        REFUSED if messages.awaits_answer() => StatusCode::OK,
        _ => StatusCode::BAD_REQUEST,
    };
    refusal.json = Some(Box::new((status, messages.error_body(code, said))));
    Err(refusal)
}

/// Whether [`check`] has anything to do.
pub fn applies(to: &Destination, headers: &HeaderMap) -> bool {
    to.run.policy().has_mcp_rule(&to.host, to.port) || rpc::is_declared(headers)
}

/// Logs the calls to a server that has no rule. Nothing is held back or refused for the log's sake.
async fn note_calls(
    headers: &HeaderMap,
    body: Option<&RequestBody>,
    record: &mut PendingEvent<'_>,
) -> Result<(), Refusal> {
    let text = body.and_then(RequestBody::whole).unwrap_or_default();
    let (messages, _) = read_messages(text, HeaderMap::new(), is_json(headers)).await?;
    record.tools = Vec::from_iter(messages.calls.into_iter().map(|call| (call.name, None)));
    Ok(())
}

/// Gives what [`Messages::read`] has read, beside its result.
async fn read_messages(
    text: Bytes,
    headers: HeaderMap,
    is_rpc: bool,
) -> Result<(Messages, Result<(), Malformed>), Refusal> {
    off_thread(Cost::of_reading(text.len()), move || {
        let mut messages = Messages::default();
        let read = messages.read(&text, &headers, is_rpc);
        Ok((messages, read))
    })
    .await
}

/// The decoded body, unless it is empty or no server would take it for JSON. An error is a clause.
async fn read_body(
    to: &Destination,
    headers: &HeaderMap,
    body: &mut RequestBody,
    is_rpc: bool,
) -> Result<Option<Bytes>, String> {
    let undecodable = "its body cannot be decompressed";
    let coding = coding::declared(headers).map_err(|_| undecodable)?;
    let is_declared = is_rpc || is_json(headers);
    // The gate has read a push as git's protocol.
    if body.is_push() {
        return Ok(None);
    }
    if !is_declared && coding.is_none() {
        let start = body.peek().await.map_err(|refusal| refusal.detail)?;
        if !may_be_json(&start) {
            return Ok(None);
        }
    }
    let sent = body.gather_up_to(&to.run.gather_slots, MAX_RPC_BYTES).await.map_err(|it| it.detail)?;
    let too_large = || format!("{undecodable} into {} MiB", MAX_RPC_BYTES >> 20);
    let plain = match coding.filter(|_| !sent.is_empty()) {
        Some(coding) => {
            let cost = Cost::of_opening(sent.len());
            let opened =
                off_thread(cost, move || Ok(coding::decode_up_to(coding, sent, MAX_RPC_BYTES))).await;
            opened.map_err(|refusal| refusal.detail)?.map_err(|_| too_large())?.into()
        }
        None => sent,
    };
    Ok(Some(plain).filter(|plain| !plain.is_empty() && (is_declared || may_be_json(plain))))
}

fn content_types(headers: &HeaderMap) -> impl Iterator<Item = String> {
    headers.get_all(CONTENT_TYPE).iter().map(|it| String::from_utf8_lossy(it.as_bytes()).to_ascii_lowercase())
}

fn is_json(headers: &HeaderMap) -> bool {
    content_types(headers).any(|kind| kind.contains("application/json"))
}

/// Whether a lenient reader could find an object or an array in a body that starts so. It may skip a byte order mark
/// or a comment, and guess UTF-16 or UTF-32.
fn may_be_json(start: &[u8]) -> bool {
    let is_skipped = |byte: &&u8| **byte <= b' ' || b"\xef\xbb\xbf\xfe\xff".contains(byte);
    start.iter().find(|byte| !is_skipped(byte)).is_none_or(|first| b"{[/".contains(first))
}

/// Express decodes UTF-7, in which other names hide in plain ASCII.
fn check_charset(headers: &HeaderMap) -> Result<(), Malformed> {
    let is_utf8 = |after: &str| {
        let value = after.split(';').next().unwrap_or_default();
        matches!(value.trim_matches(['=', ' ', '"']), "utf-8" | "utf8")
    };
    match content_types(headers).all(|kind| kind.split("charset").skip(1).all(is_utf8)) {
        true => Ok(()),
        false => Err(Malformed::new(PARSE_ERROR, "its charset is not UTF-8")),
    }
}

/// A batch goes whole or not at all, so nothing is asked if any call in it is denied.
async fn judge(
    to: &Destination,
    rules: &ToolRules,
    calls: &[ToolCall],
    record: &mut PendingEvent<'_>,
) -> Result<(), Refusal> {
    let refuse = |rule: &Origin, detail: String| Refusal {
        rule: Some(rule.clone()),
        ..Refusal::new(Reason::McpTool, to.run.redact(&detail))
    };
    record.tools = Vec::from_iter(calls.iter().map(|call| (call.name.to_string(), None)));
    let verdicts = Vec::from_iter(calls.iter().map(|call| (call, rules.decide(&call.name))));
    for (call, verdict) in &verdicts {
        if let ToolVerdict::Deny(rule) = verdict {
            return Err(refuse(rule, format!("an [[mcp]] rule denies the tool {:?}", call.name)));
        }
    }
    for (at, (call, verdict)) in verdicts.into_iter().enumerate() {
        record.tools[at].1 = match verdict {
            ToolVerdict::Ask { rule, server, always } => {
                record.refusal = Some(Refusal::abandoned());
                let answer = to.run.ask(Prompt { always, ..prompt(to, call, &server, rule) }).await;
                record.refusal = None;
                let declined = |why| format!("the tool {:?} needs the user's approval, and {why}", call.name);
                answer.map_err(|why| refuse(rule, declined(why)))?;
                Some(Origin::named(&format!("prompt ({rule})")))
            }
            ToolVerdict::Allow(rule) => rule.cloned(),
            ToolVerdict::Deny(_) => None,
        };
    }
    Ok(())
}

fn prompt(to: &Destination, call: &ToolCall, server: &str, rule: &Origin) -> Prompt {
    let (place, tool) = (place(&to.host, to.port), &call.name);
    let (shown, hidden) = (call.shown_arguments.clone(), call.hidden_bytes);
    Prompt {
        kind: Kind::Mcp,
        summary: format!("Call the MCP tool {tool:?} at {place}? The rule at {rule} asks."),
        details: Details {
            host: Some(to.host.to_string()),
            port: Some(to.port),
            tool: Some(tool.to_string()),
            arguments: Some(shown).filter(|shown| !shown.is_empty()),
            warnings: Vec::from_iter(
                (hidden > 0).then(|| format!("{hidden} more bytes of the arguments are not shown")),
            ),
            ..Details::default()
        },
        subject: format!("mcp {place} {server:?} {tool:?}"),
        implies: Vec::new(),
        shared: false,
        always: None,
    }
}

/// The list may come in the reply to its request, or in any stream of events that the client opens or resumes.
fn listing(
    streams: &Arc<EventStreams>,
    rules: ToolRules,
    messages: &Messages,
    headers: &mut HeaderMap,
) -> Option<Listing> {
    let was_asked = messages.lists_tools;
    if !was_asked && messages.awaits_answer() {
        return None;
    }
    if was_asked || tokens(headers, &ACCEPT).any(|kind| kind.starts_with(b"text/event-stream")) {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Some(Listing { rules, was_asked, streams: streams.clone() })
}
