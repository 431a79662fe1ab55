//! The way back: an upstream's reply, streamed to the jail with no real value in it.
//!
//! A reply that is cut ends in an error for the client. A body with no declared end counts as cut if TLS stops without
//! its closing message, unless it is an event stream. HTTP/1.1 trailers pass only if a `Trailer` header names them and
//! the client sent `TE: trailers`. Compressed bodies are scrubbed only from bound hosts, and compressed gRPC messages
//! never, so a request that carries a value asks only for codings that can be scrubbed.

pub mod rejection;
pub mod upgrade;
pub mod websocket;

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, TRANSFER_ENCODING};
use hyper::{Response, StatusCode, Version};
use tokio::time::{Sleep, sleep};

use crate::exfil::issued_tokens::TokenCollector;
use crate::limits::CUT_PAUSE;
use crate::long_work::Pace;
use crate::message::coding::{Decoder, Unreadable, Wrapper};
use crate::message::grpc::GrpcFraming;
use crate::message::head::remove_headers;
use crate::refusal::{Reason, Refusal};
use crate::secrets::scrub::Scrubber;

/// How near the upstream has been to a real value.
#[derive(Clone, Copy, PartialEq)]
pub enum Exposure {
    /// It is never sent one, so compressed bodies pass byte for byte.
    Unbound,
    /// It may have been sent one before, so compressed bodies are opened.
    Bound,
    /// This request carried one, so a body that cannot be read does not pass.
    Sent,
}

pub fn scrubbed(
    response: Response<Incoming>,
    scrubber: Option<&Arc<Scrubber>>,
    exposure: Exposure,
) -> Result<Response<ReplyBody>, Refusal> {
    let (mut head, source) = response.into_parts();
    let is_chunked = head.headers.contains_key(TRANSFER_ENCODING);
    remove_headers(&mut head.headers, |name| is_chunked && name == CONTENT_LENGTH);
    let ends_by_close =
        head.version != Version::HTTP_2 && source.size_hint().exact().is_none() && !is_chunked;
    let kind = head.headers.get(CONTENT_TYPE);
    // So that a body of unknown length goes out chunked, where a cut shows.
    head.version = Version::HTTP_11;
    let mut body = ReplyBody {
        may_just_stop: ends_by_close
            && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")),
        messages: GrpcFraming::of(&head.headers),
        cut: None,
        pace: Pace::default(),
        ended: source.is_end_stream(),
        source,
        scrubber: scrubber.cloned(),
        held: Vec::new(),
        coded: None,
        trailers: None,
        token_collector: None,
        sent_values: None,
    };
    let Some(scrubber) = scrubber else { return Ok(Response::from_parts(head, body)) };
    scrubber.headers(&mut head.headers);
    if head
        .extensions
        .get::<ReasonPhrase>()
        .is_some_and(|phrase| scrubber.replace(phrase.as_bytes()).is_some())
    {
        head.extensions.remove::<ReasonPhrase>();
    }
    // A part of a compressed body cannot be opened.
    let is_part = head.status == StatusCode::PARTIAL_CONTENT;
    match (crate::message::coding::declared(&head.headers), exposure) {
        _ if body.ended => {}
        (Ok(Some(coding)), Exposure::Bound | Exposure::Sent) if !is_part => {
            remove_headers(&mut head.headers, |name| name == CONTENT_LENGTH);
            body.coded = Some(Box::new((Decoder::new(coding), Wrapper::new(coding))));
        }
        (Ok(Some(_)) | Err(Unreadable), Exposure::Sent) => {
            let detail =
                "its reply is in an encoding that was not asked for and cannot be checked for the key";
            return Err(Refusal::new(Reason::Upstream, detail));
        }
        _ => {}
    }
    Ok(Response::from_parts(head, body))
}

/// An error in it ends the client's connection or stream, so a cut body never looks whole.
pub struct ReplyBody {
    source: Incoming,
    /// An event stream that ends with its connection. Its reader drops an unfinished event by itself.
    may_just_stop: bool,
    messages: Option<GrpcFraming>,
    /// Runs once the body has failed.
    cut: Option<Pin<Box<Sleep>>>,
    pace: Pace,
    scrubber: Option<Arc<Scrubber>>,
    held: Vec<u8>,
    coded: Option<Box<(Decoder, Wrapper)>>,
    /// All data has been passed on; only `trailers` may be left.
    ended: bool,
    trailers: Option<HeaderMap>,
    pub token_collector: Option<Box<TokenCollector>>,
    /// Set if the body is an error that may blame them.
    pub sent_values: Option<Box<rejection::SentValues>>,
}

impl ReplyBody {
    /// The next piece of the body, decoded, or `None` at its end.
    fn poll_plain(&mut self, context: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            ready!(self.pace.poll_turn(context));
            if let Some(coded) = &mut self.coded
                && let Some(plain) = coded.0.step()?
            {
                return Poll::Ready(Ok(Some(plain)));
            }
            let frame = match ready!(Pin::new(&mut self.source).poll_frame(context)) {
                Some(Ok(frame)) => frame,
                Some(Err(error)) if !(self.may_just_stop && is_bare_close(&error)) => {
                    return Poll::Ready(Err(io::Error::other(error)));
                }
                _ => return Poll::Ready(Ok(None)),
            };
            match (frame.into_data(), &mut self.coded) {
                (Ok(data), Some(coded)) => {
                    self.pace.count(data.len());
                    coded.0.feed(data);
                }
                (Ok(data), None) => return Poll::Ready(Ok(Some(data))),
                (Err(frame), _) => self.trailers = frame.into_trailers().ok(),
            }
        }
    }

    fn pass(&mut self, plain: Bytes) -> Bytes {
        self.pace.count(plain.len());
        if let Some(sent_values) = &self.sent_values {
            sent_values.judge_error(&plain);
        }
        let clean = match &self.scrubber {
            Some(scrubber) => {
                let ends_message = self.messages.as_mut().is_some_and(|messages| messages.end_with(&plain));
                match ends_message || self.coded.is_none() && self.source.is_end_stream() {
                    true => scrubber.last_piece(&mut self.held, plain),
                    false => scrubber.piece(&mut self.held, plain),
                }
            }
            None => plain,
        };
        let out = match &mut self.coded {
            Some(coded) => coded.1.wrap(&clean, false),
            None => clean,
        };
        let is_last = self.source.is_end_stream() && self.held.is_empty();
        if let Some(token_collector) = &mut self.token_collector {
            token_collector.read(&out, is_last);
        }
        out
    }

    /// What was held back, now that nothing can follow it.
    fn finish(&mut self) -> io::Result<Bytes> {
        self.ended = true;
        let mut rest = Vec::new();
        if let Some(scrubber) = &self.scrubber {
            rest = scrubber.rest(&mut self.held);
            if let Some(trailers) = &mut self.trailers {
                scrubber.headers(trailers);
            }
        }
        let out = match &mut self.coded {
            Some(coded) => coded.0.finish().map(|()| coded.1.wrap(&rest, true))?,
            None => rest.into(),
        };
        if let Some(token_collector) = &mut self.token_collector {
            token_collector.read(&out, true);
        }
        Ok(out)
    }
}

/// The connection ended without TLS's closing message.
fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended || self.cut.is_some() {
            // hyper drops what it has not yet written when a body fails, the head included.
            if let Some(pause) = &mut self.cut {
                ready!(pause.as_mut().poll(context));
                // Not the upstream's own error, whose HTTP/2 code could say "no error" or "try again".
                return Poll::Ready(Some(Err(io::Error::other("the upstream's reply was cut short"))));
            }
            let data = ready!(self.poll_plain(context)).and_then(|plain| match plain {
                Some(plain) => Ok(self.pass(plain)),
                None => self.finish(),
            });
            let Ok(data) = data else {
                self.cut = Some(Box::pin(sleep(CUT_PAUSE)));
                continue;
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.cut.is_none() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.source.size_hint().exact() {
            Some(left) if self.coded.is_none() => SizeHint::with_exact(left + self.held.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
