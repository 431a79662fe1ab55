//! A request's method, target, headers and trailers, searched as one text.

use std::sync::{Arc, Weak};

use hyper::Uri;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use parking_lot::Mutex;
use policy::Verdict;
use scan::{Report, Scanner};

use super::{Remedy, ScanContext, refusal};
use crate::limits::MAX_REMEMBERED_HEAD_BYTES;
use crate::message::head::judged;
use crate::message::sigv4::SigV4Header;
use crate::refusal::Refusal;
use crate::secrets::bound::BoundSecret;

const PLACE: &str = "the URL or a header";
/// A header's name that is this long, or has a digit, may be more than words.
const ODD_NAME_BYTES: usize = 20;

/// What was taken out of a head. It is logged, or refused, only if the policy allows the request.
#[must_use]
pub struct StrippedHead {
    report: Report,
    /// Without its secret it is another request, or none.
    is_invalidated: bool,
}

impl StrippedHead {
    pub fn settle(self, scan_context: &mut ScanContext, remedy: Remedy) -> Result<(), Refusal> {
        scan_context.settle(self.report, PLACE, if self.is_invalidated { Remedy::Refuse } else { remedy })
    }
}

/// The last head on a connection that held nothing. Clients send the same headers with each request, and an agent the
/// same target too.
#[derive(Default)]
pub struct LastHead(Mutex<CleanHead>);

#[derive(Default)]
struct CleanHead {
    searcher: Weak<Scanner>,
    text: Vec<u8>,
    /// Where its headers start.
    fields: usize,
}

impl LastHead {
    /// Searches a head whose headers start at `fields`.
    fn clean(&self, scanner: &Arc<Scanner>, text: &mut [u8], fields: usize) -> Result<Report, Refusal> {
        let known = &mut *self.0.lock();
        let (line, known_line) = (&text[..fields], &known.text[..known.fields]);
        if known.searcher.as_ptr() == Arc::as_ptr(scanner)
            && text[fields..] == known.text[known.fields..]
            && (line == known_line || scanner.passes(line))
        {
            return Ok(Report::default());
        }
        if text.len() <= MAX_REMEMBERED_HEAD_BYTES && scanner.always_passes(text) {
            *known = CleanHead { searcher: Arc::downgrade(scanner), text: text.into(), fields };
            return Ok(Report::default());
        }
        scanner.clean(text).map_err(|stop| refusal(&stop, PLACE))
    }
}

/// Comes before the decision, so that no prompt or log line can quote a secret.
pub fn strip(
    scan_context: &ScanContext,
    last: &LastHead,
    head: &mut Parts,
    has_body: bool,
) -> Result<StrippedHead, Refusal> {
    let (method, target) =
        (head.method.as_str(), head.uri.path_and_query().map_or("", |target| target.as_str()));
    let mut text = Vec::with_capacity(1024);
    for part in &[method, " ", target, " \n"] {
        text.extend(part.as_bytes());
    }
    let fields = text.len();
    join(&head.headers, &mut text);
    let mut report = last.clean(&scan_context.scanner, &mut text, fields)?;
    let (line, fields) = text.split_at(fields);
    // hyper keeps the case of each name where it cannot be searched, and forgets it with this.
    if head.headers.keys().any(|name| name.as_str().len() >= ODD_NAME_BYTES && has_digit(name.as_str())) {
        let two_lengths = head.extensions.remove::<crate::message::head::TwoLengths>();
        head.extensions.clear();
        two_lengths.map(|mark| head.extensions.insert(mark));
    }
    let Some(headers) = split(scan_context, &head.headers, fields, &mut report) else {
        return Ok(StrippedHead { report, is_invalidated: false });
    };
    let (new_method, new_target) = (&line[..method.len()], &line[method.len() + 1..][..target.len()]);
    let mut is_invalidated = new_method != method.as_bytes()
        || SigV4Header::of(head).is_some()
        || headers.get(CONTENT_LENGTH) != head.headers.get(CONTENT_LENGTH);
    let uri = (new_target != target.as_bytes()).then(|| with_target(&head.uri, new_target));
    let before = policy_outcome(scan_context, head, has_body);
    if let Some(uri) = uri {
        is_invalidated |= uri.is_none();
        head.uri = uri.unwrap_or_default();
    }
    head.method = new_method.try_into().unwrap_or_default();
    head.headers = headers;
    is_invalidated |= before != policy_outcome(scan_context, head, has_body);
    Ok(StrippedHead { report, is_invalidated })
}

pub fn strip_trailers(
    scan_context: &mut ScanContext,
    trailers: &mut HeaderMap,
    remedy: Remedy,
) -> Result<(), Refusal> {
    let (place, mut text) = ("a trailer", Vec::new());
    join(trailers, &mut text);
    let mut report = scan_context.scanner.clean(&mut text).map_err(|stop| refusal(&stop, place))?;
    if let Some(clean) = split(scan_context, trailers, &text, &mut report) {
        *trailers = clean;
    }
    // Nothing has checked this one, which has no meaning here.
    trailers.remove(HOST);
    scan_context.settle(report, place, remedy)
}

fn has_digit(name: &str) -> bool {
    name.bytes().any(|byte| byte.is_ascii_digit())
}

/// How much of a value's start is not searched. The host's name has been, and SigV4's key id is no secret: the
/// signature stands in for that.
fn public_length(name: &HeaderName, value: &[u8]) -> usize {
    const SIGV4: &[u8] = b"AWS4-HMAC-SHA256 Credential=";
    const KEY_ID_BYTES: usize = 20;
    match value.strip_prefix(SIGV4) {
        _ if name == HOST => value.len(),
        Some([b'A', b'K' | b'S', b'I', b'A', ..])
            if name == AUTHORIZATION && value.get(SIGV4.len() + KEY_ID_BYTES) == Some(&b'/') =>
        {
            SIGV4.len() + KEY_ID_BYTES
        }
        _ => 0,
    }
}

/// The space keeps one line from being read as wrapped onto the next.
fn join(headers: &HeaderMap, text: &mut Vec<u8>) {
    for (name, value) in headers {
        let value = &value.as_bytes()[public_length(name, value.as_bytes())..];
        for part in &[name.as_str().as_bytes(), b": ", value, b" \n"] {
            text.extend(*part);
        }
    }
}

/// Reads back what [`join`] wrote, if anything was found. A header whose name holds a secret is left out.
fn split(
    scan_context: &ScanContext,
    headers: &HeaderMap,
    mut text: &[u8],
    report: &mut Report,
) -> Option<HeaderMap> {
    let mut named = Vec::new();
    for name in
        headers.keys().filter(|name| name.as_str().len() >= ODD_NAME_BYTES || has_digit(name.as_str()))
    {
        if let Some(finding) = scan_context.run.in_caseless(name.as_str()) {
            report.findings.push(finding);
            named.push(name);
        }
    }
    if report.findings.is_empty() {
        return None;
    }
    let mut clean = HeaderMap::new();
    for (name, value) in headers {
        let (public, searched) = value.as_bytes().split_at(public_length(name, value.as_bytes()));
        let (line, rest) = text.split_at(name.as_str().len() + searched.len() + 4);
        text = rest;
        if line.starts_with(name.as_str().as_bytes()) && !named.contains(&name) {
            let value = [public, &line[name.as_str().len() + 2..][..searched.len()]].concat();
            if let Ok(value) = HeaderValue::from_bytes(&value) {
                clean.append(name, value);
            }
        }
    }
    Some(clean)
}

fn with_target(uri: &Uri, target: &[u8]) -> Option<Uri> {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target.starts_with(b"/").then(|| target.try_into().ok())??);
    Uri::from_parts(parts).ok()
}

/// What the rules make of a request: the kind of verdict, the rule behind it, and the secrets that it may carry.
fn policy_outcome(
    ScanContext { run, host, port, .. }: &ScanContext,
    head: &Parts,
    has_body: bool,
) -> impl PartialEq + use<> {
    let request = judged(head, has_body);
    match run.policy().decide_request(host, *port, &request) {
        Verdict::Allow(permit) => {
            let carries = |secret: &BoundSecret| {
                secret.rule().permit(&permit, true, head.method.as_str(), head.uri.path()).is_some()
            };
            ("allow", Some(permit.rule().to_string()), Vec::from_iter(run.secrets.iter().map(carries)))
        }
        Verdict::Ask(question) => ("ask", question.rule().map(ToString::to_string), Vec::new()),
        Verdict::Deny(denial) => ("deny", Some(denial.rule.to_string()), Vec::new()),
    }
}
