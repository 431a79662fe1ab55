//! Reads what a client sends to an MCP server, and writes the errors that it gets back.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::HeaderMap;
use json::{Json, JsonError, folds_to};
use policy::MAX_TOOL_NAME_BYTES;

use crate::limits::{MAX_RPC_BATCH, MAX_RPC_ID_BYTES, MAX_SHOWN_ARGUMENT_CHARS};

const CALL: &str = "tools/call";
const LIST: &str = "tools/list";

/// JSON-RPC's code for a body that cannot be parsed.
pub const PARSE_ERROR: i32 = -32700;
/// JSON-RPC's code for a message of the wrong shape.
pub const INVALID_REQUEST: i32 = -32600;
/// MCP's code for headers that disagree with the body.
const HEADER_MISMATCH: i32 = -32020;
/// For a call that the policy refuses. It lies outside the range that JSON-RPC and MCP reserve.
pub const REFUSED: i32 = -31403;

/// The JSON-RPC messages of one request.
#[derive(Debug, Default)]
pub struct Messages {
    is_batch: bool,
    /// The ids of those that await an answer, as they were written.
    ids: Vec<String>,
    /// The calls of tools, in order.
    pub calls: Vec<ToolCall>,
    /// Whether one of them asks for the list of tools.
    pub lists_tools: bool,
}

/// One `tools/call`.
#[derive(Debug)]
pub struct ToolCall {
    /// The tool, as the server will read its name.
    pub name: String,
    /// The start of its arguments, for a prompt.
    pub shown_arguments: String,
    /// How many more bytes they have.
    pub hidden_bytes: usize,
}

/// Why a body cannot be judged.
#[derive(Debug)]
pub struct Malformed {
    /// The code of the JSON-RPC error.
    pub code: i32,
    /// The cause, as a clause that quotes nothing.
    pub detail: String,
}

impl Malformed {
    pub(super) fn new(code: i32, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }
}

impl From<JsonError> for Malformed {
    fn from(error: JsonError) -> Self {
        Self::new(PARSE_ERROR, error.to_string())
    }
}

fn invalid(detail: &str) -> Malformed {
    Malformed::new(INVALID_REQUEST, detail)
}

impl Messages {
    /// Reads `body`. Unless `is_rpc`, it may also be JSON of another kind, which holds no message. After an error,
    /// `self` still has the ids that were read.
    pub fn read(&mut self, body: &[u8], headers: &HeaderMap, is_rpc: bool) -> Result<(), Malformed> {
        let json = Json::parse(body)?;
        self.is_batch = json.is_array();
        let (mut count, mut outcome) = (0, Ok(()));
        json.for_each_item(|message| match self.add(message, headers, is_rpc) {
            Ok(is_message) => count += usize::from(is_message),
            Err(malformed) => outcome = Err(malformed),
        });
        if outcome.is_ok() && is_rpc && count == 0 { Err(invalid("it is an empty batch")) } else { outcome }
    }

    /// Returns whether it is a JSON-RPC message.
    fn add(&mut self, message: Json, headers: &HeaderMap, is_rpc: bool) -> Result<bool, Malformed> {
        if self.ids.len().max(self.calls.len()) == MAX_RPC_BATCH {
            return Err(invalid(&format!("its batch has more than {MAX_RPC_BATCH} requests")));
        }
        let [version, method] = message.fields(["jsonrpc", "method"])?;
        let name = method.and_then(Json::string);
        let is = |wanted| name.as_ref().is_some_and(|name| folds_to(name, wanted));
        if !(is_rpc || version.is_some() || is(CALL)) {
            return Ok(false);
        }
        let [id, params, result, error] = message.fields(["id", "params", "result", "error"])?;
        let Some(name) = &name else {
            if method.is_some() || result.or(error).is_none() {
                return Err(invalid("a message in it has neither a method, given as text, nor a result"));
            }
            return check_no_call(headers).map(|()| true);
        };
        if let Some(id) = id {
            if id.is_array() || id.is_object() || id.text().len() > MAX_RPC_ID_BYTES {
                return Err(invalid("an id in it is not a number or a short string"));
            }
            self.ids.push(id.text().into());
        }
        check_header(headers, "mcp-method", name)?;
        self.lists_tools |= is(LIST);
        if is(CALL) {
            let call = ToolCall::read(params)?;
            check_header(headers, "mcp-name", &call.name)?;
            self.calls.push(call);
        }
        Ok(true)
    }

    /// Whether any message awaits an answer.
    pub fn awaits_answer(&self) -> bool {
        !self.ids.is_empty()
    }

    /// An error for each message that awaits an answer, or else one without an id.
    pub fn errors(&self, code: i32, text: &str) -> Vec<String> {
        let error = serde_json::json!({ "code": code, "message": text });
        let ids = self.ids.iter().map(String::as_str).chain(self.ids.is_empty().then_some("null"));
        ids.map(|id| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)).collect()
    }

    /// [`Self::errors`] as the body of a reply.
    pub fn error_body(&self, code: i32, text: &str) -> String {
        let errors = self.errors(code, text).join(",");
        if self.is_batch && self.awaits_answer() { format!("[{errors}]") } else { errors }
    }
}

impl ToolCall {
    fn read(params: Option<Json>) -> Result<Self, Malformed> {
        let [name, arguments] =
            params.map_or(Ok([None; 2]), |params| params.fields(["name", "arguments"]))?;
        let is_name = |name: &Cow<str>| {
            (1..=MAX_TOOL_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
        };
        let arguments = arguments.map_or("", Json::text);
        let shown_arguments: String = arguments.chars().take(MAX_SHOWN_ARGUMENT_CHARS).collect();
        let hidden_bytes = arguments.len() - shown_arguments.len();
        match name.and_then(Json::string).filter(is_name) {
            Some(name) => Ok(Self { name: name.into(), shown_arguments, hidden_bytes }),
            None => {
                Err(invalid("a call in it does not name its tool with a short line of text in params.name"))
            }
        }
    }
}

/// CGI and its heirs cannot tell `_` from `-`.
fn lines<'h>(headers: &'h HeaderMap, wanted: &'h str) -> impl Iterator<Item = &'h [u8]> {
    let named = headers.iter().filter(move |(name, _)| name.as_str().replace('_', "-") == wanted);
    named.map(|(_, value)| value.as_bytes())
}

/// A gateway may act on the header in place of the body, so the two must agree.
fn check_header(headers: &HeaderMap, name: &str, in_body: &str) -> Result<(), Malformed> {
    let agrees = |value: &[u8]| match value.strip_prefix(b"=?base64?").and_then(|it| it.strip_suffix(b"?=")) {
        Some(encoded) => STANDARD.decode(encoded).is_ok_and(|plain| plain == in_body.as_bytes()),
        None => value == in_body.as_bytes(),
    };
    match lines(headers, name).all(agrees) {
        true => Ok(()),
        false => Err(Malformed::new(HEADER_MISMATCH, format!("its {name} header disagrees with its body"))),
    }
}

/// For a request whose body names no method, and whose headers must then name no call.
pub fn check_no_call(headers: &HeaderMap) -> Result<(), Malformed> {
    let may_call = |value: &[u8]| value.starts_with(b"=?") || folds_to(&String::from_utf8_lossy(value), CALL);
    match lines(headers, "mcp-method").any(may_call) || lines(headers, "mcp-name").next().is_some() {
        true => Err(Malformed::new(HEADER_MISMATCH, "its headers name a call that is not in its body")),
        false => Ok(()),
    }
}

/// Whether the headers say that the request is MCP.
pub fn is_declared(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().starts_with("mcp-") || name.as_str().starts_with("mcp_"))
}
