//! The framing watch keeps step with hyper, and no spelling of a request gets past a rule or the push gate. A key
//! that is put in a field changes no other.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::LazyLock;

use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use policy::{GitAction, GitRequest, Host, Layer, LfsBatch, Policy, Verdict};
use proxy::parsers::{FieldSyntax, Fields, Framing, Head, judged};

use crate::holds;
use crate::pieces::{Pieces, block_on};

const PROBE: &[u8] =
    b"PUT / HTTP/1.1\r\nProbe: 1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let rules = "network.allow = 'a'\nnetwork.rule = [{ host = 'a', paths = '/admin/**', action = 'deny' }]";
    let texts = [rules, include_str!("../../presets/model-apis.toml")];
    Policy::new(texts.map(|text| Layer::parse("p", text).unwrap()).into()).unwrap()
});

pub fn check(input: &[u8]) {
    if holds(&input.to_ascii_lowercase(), "probe") {
        return;
    }
    let (stream, mut framing) = ([input, PROBE].concat(), Framing::default());
    Pieces::of(&stream).for_each(|piece| framing.feed(piece));
    let requests = as_hyper_reads(&stream);
    if let Some(probe) = requests.iter().position(|(head, _)| head.headers.contains_key("probe")) {
        assert_eq!(framing.ambiguous, Some(probe as u64), "two lengths went unseen");
    }
    if let Some([(head, _), later @ ..]) = framing.ambiguous.and_then(|at| requests.get(at as usize..)) {
        assert!(head.headers.contains_key("transfer-encoding") && later.is_empty(), "a false alarm");
    }
    requests.iter().for_each(|(head, body)| judge(head, body));

    [FieldSyntax::Form, FieldSyntax::Json].into_iter().for_each(|syntax| replace_field(syntax, input));

    let first = Head(input.into());
    first.token();
    if let (Ok(target), Some((head, _))) = (first.target(), requests.first()) {
        assert_eq!(Host::parse(head.uri.host().unwrap()), Ok(target.host));
    }
}

fn replace_field(syntax: FieldSyntax, body: &[u8]) {
    const KEY: &str = r#"k"&=\%"#;
    let Some(fields) = Fields::parse(syntax, body.to_vec().into()) else { return };
    let Some((chosen, _)) = fields.iter().next() else { return };
    let edited = Fields::parse(syntax, fields.with(|name, _| name == chosen, KEY).into()).unwrap();
    let expected = fields.iter().map(|(name, value)| (name, if name == chosen { KEY } else { value }));
    assert!(edited.iter().eq(expected), "a key went beyond its field");
}

fn as_hyper_reads(stream: &[u8]) -> Vec<(Parts, Vec<u8>)> {
    let requests = &RefCell::new(Vec::new());
    let service = service_fn(|request: Request<Incoming>| async move {
        let ((head, mut body), mut data) = (request.into_parts(), Vec::new());
        while let Some(Ok(frame)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            data.extend(frame.into_data().unwrap_or_default());
        }
        requests.borrow_mut().push((head, data));
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    let client = TokioIo::new(tokio::io::join(stream, tokio::io::sink()));
    let _ = block_on(Builder::new().half_close(true).serve_connection(client, service));
    requests.take()
}

fn judge(head: &Parts, body: &[u8]) {
    let (host, request) = (Host::parse("a").unwrap(), judged(head, !body.is_empty()));
    let route = leniently(head.uri.path());
    if route.len() > 1 && route[0] == "admin" {
        assert!(matches!(POLICY.decide_request(&host, 443, &request), Verdict::Deny(_)));
    }
    let git = request.git(&host, 443);
    if head.method == Method::POST && route.last().is_some_and(|last| last == "git-receive-pack") {
        assert!(matches!(git, Some(GitRequest::Clear(_, GitAction::Push) | GitRequest::DisguisedPush)));
    }
    for line in head.headers.get_all("host") {
        if let Ok((host, _)) = Host::parse_with_port(line.to_str().unwrap_or_default()) {
            assert_eq!(Host::parse(&host.to_string()), Ok(host));
        }
    }
    LfsBatch::parse(body);
    let _ = POLICY.check_provider_fetch(&POLICY.apis_at(head.uri.path()), body);
}

/// The segments by which a server routes that decodes once, ignores case and parameters, and resolves dots.
fn leniently(path: &str) -> Vec<String> {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let mut route = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap() {
            "" | "." => {}
            ".." => drop(route.pop()),
            name => route.push(name.into()),
        }
    }
    route
}
