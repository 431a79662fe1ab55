//! Takes denied tools out of a server's replies, as they stream.
//!
//! This only spares the agent a refusal, since each call is judged anyway. So what cannot be read passes as it is.

use json::Json;
use policy::{ToolRules, ToolVerdict};

use crate::limits::MAX_RPC_BYTES;

/// Holds back one message at a time: a whole JSON body, or one event of a stream.
pub struct ListFilter {
    rules: ToolRules,
    is_stream: bool,
    held: Vec<u8>,
    /// The rest of this message passes unread.
    is_passing: bool,
    is_within_line: bool,
    follows_return: bool,
    /// Where the client is to post, if the stream is that of the older transport and has said so.
    pub endpoint: Option<String>,
}

impl ListFilter {
    /// `is_stream` says that the reply is a stream of events.
    pub fn new(rules: ToolRules, is_stream: bool) -> Self {
        Self {
            rules,
            is_stream,
            held: Vec::new(),
            is_passing: false,
            is_within_line: false,
            follows_return: false,
            endpoint: None,
        }
    }

    /// Takes the reply's next bytes, and adds to `out` what may go to the client.
    pub fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        if !self.is_stream {
            return self.hold(bytes, out);
        }
        for piece in bytes.split_inclusive(is_line_end) {
            let completes_line_end = self.follows_return && piece == b"\n";
            self.follows_return = piece.ends_with(b"\r");
            // A client may wait for this byte before it acts on the event that has just gone out.
            if completes_line_end && self.held.is_empty() {
                out.push(b'\n');
                continue;
            }
            self.hold(piece, out);
            let is_ended = piece.last().is_some_and(is_line_end);
            let is_blank = is_ended && piece.len() == 1 && !self.is_within_line && !completes_line_end;
            self.is_within_line = !is_ended;
            // A comment keeps the connection alive, and needs no blank line.
            if is_blank || is_ended && self.held.starts_with(b":") {
                self.finish(out);
            }
        }
    }

    /// Ends the message that is held.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        let message = std::mem::take(&mut self.held);
        let edited = if self.is_stream { self.edit_event(&message) } else { self.without_denied(&message) };
        out.extend(edited.unwrap_or(message));
        self.is_passing = false;
    }

    /// How many bytes are held back.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// Whether what has gone out ends between two events.
    pub fn is_between_events(&self) -> bool {
        !self.is_passing
    }

    /// Lets the current message pass unread.
    pub fn let_pass(&mut self, out: &mut Vec<u8>) {
        out.extend(std::mem::take(&mut self.held));
        self.is_passing = true;
    }

    fn hold(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.held.len() + bytes.len() > MAX_RPC_BYTES {
            self.let_pass(out);
        }
        let to = if self.is_passing { out } else { &mut self.held };
        to.extend_from_slice(bytes);
    }

    fn edit_event(&mut self, event: &[u8]) -> Option<Vec<u8>> {
        let lines = || event.split(is_line_end).filter(|line| !line.is_empty());
        let mut data = Vec::new();
        for line in lines().filter_map(|line| line.strip_prefix(b"data:")) {
            // JSON has line ends only between its tokens, where a space does as well.
            data.push(b' ');
            data.extend_from_slice(line);
        }
        if lines().any(|line| line.strip_prefix(b"event:").is_some_and(|it| it.trim_ascii() == b"endpoint")) {
            self.endpoint = Some(String::from_utf8_lossy(data.trim_ascii()).into());
        }
        let data = self.without_denied(data.trim_ascii())?;
        let mut edited = Vec::new();
        for line in lines().filter(|line| !line.starts_with(b"data:")) {
            edited.extend([line, b"\n"].concat());
        }
        edited.extend([b"data: ", &data[..], b"\n\n"].concat());
        Some(edited)
    }

    /// `None` if `text` lists no denied tool. All else in it is kept as it was written.
    fn without_denied(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut edited, mut copied) = (Vec::new(), 0);
        Json::parse_unjudged(text).ok()?.for_each_item(|message| {
            let tools = field(message, "result").and_then(|result| field(result, "tools"));
            let Some((tools, kept)) = tools.and_then(|tools| Some((tools.text(), self.kept(tools)?))) else {
                return;
            };
            let start = tools.as_ptr().addr() - text.as_ptr().addr();
            edited.extend_from_slice(&text[copied..start]);
            edited.extend_from_slice(kept.as_bytes());
            copied = start + tools.len();
        });
        (copied > 0).then(|| [&edited, &text[copied..]].concat())
    }

    /// The array without its denied tools, if it has any.
    fn kept(&self, tools: Json) -> Option<String> {
        let (mut kept, mut has_denied) = (String::new(), false);
        Some(tools).filter(|tools| tools.is_array())?.for_each_item(|tool| {
            let name = field(tool, "name").and_then(Json::string);
            if name.is_some_and(|name| matches!(self.rules.decide(&name), ToolVerdict::Deny(_))) {
                has_denied = true;
            } else {
                kept.extend([if kept.is_empty() { "" } else { "," }, tool.text()]);
            }
        });
        has_denied.then(|| format!("[{kept}]"))
    }
}

fn field<'a>(object: Json<'a>, key: &str) -> Option<Json<'a>> {
    object.fields([key]).ok()?[0]
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
