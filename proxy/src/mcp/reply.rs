//! A reply that may list tools, on its way through the [`ListFilter`].
//!
//! A client of the older transport reads every answer from one stream of events, and ignores the replies to its posts.
//! So the errors for its refused calls are put into that stream.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http_body_util::Either;
use hyper::body::{Body, Bytes, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{Response, StatusCode, Uri};
use parking_lot::Mutex;
use policy::{Host, ToolRules};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::list::ListFilter;
use crate::limits::{MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_RPC_BATCH};
use crate::long_work::{Cost, Pace, off_thread};
use crate::message::coding::{self, Decoder};
use crate::message::head::remove_headers;
use crate::refusal::Refusal;
use crate::reply::ReplyBody;
use crate::run::destination::Destination;

/// The open streams of the older transport.
#[derive(Default)]
pub struct EventStreams(Mutex<Vec<EventStream>>);

struct EventStream {
    place: (Host, u16),
    /// How the target of its client's posts ends.
    endpoint: String,
    errors: mpsc::Sender<String>,
}

impl EventStreams {
    /// Sends `errors` down the stream whose client posts to `target`. Returns whether there is one, and it had room.
    pub fn deliver(&self, to: &Destination, target: &Uri, errors: Vec<String>) -> bool {
        let target = target.path_and_query().map_or("", |target| target.as_str());
        let streams = self.0.lock();
        let mut here = streams.iter().rev().filter(|it| it.place.0 == to.host && it.place.1 == to.port);
        here.find(|stream| target.ends_with(&stream.endpoint))
            .is_some_and(|stream| errors.into_iter().all(|error| stream.errors.try_send(error).is_ok()))
    }

    fn open(&self, place: (Host, u16), url: &str) -> Option<mpsc::Receiver<String>> {
        let absolute =
            url.parse::<Uri>().ok().and_then(|url| url.scheme().and(url.path_and_query()).cloned());
        let endpoint = absolute.as_ref().map_or(url, |target| target.as_str()).trim_start_matches(['.', '/']);
        if endpoint.is_empty() || endpoint.len() > MAX_HEAD_BYTES {
            return None;
        }
        let (errors, receiver) = mpsc::channel(MAX_RPC_BATCH);
        let mut streams = self.0.lock();
        streams.retain(|stream| !stream.errors.is_closed());
        streams.push(EventStream { place, endpoint: endpoint.into(), errors });
        Some(receiver)
    }
}

/// What is needed to filter the reply to one request.
pub struct Listing {
    pub(super) rules: ToolRules,
    /// Whether the request asked for the list. Otherwise only a stream of events can carry one.
    pub(super) was_asked: bool,
    pub(super) streams: Arc<EventStreams>,
}

/// A reply's body, filtered or not.
pub type MaybeFiltered = Either<ReplyBody, Box<FilteredBody>>;

impl Listing {
    pub fn filter(self, to: &Destination, response: Response<ReplyBody>) -> Response<MaybeFiltered> {
        let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_stream = kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        let may_list = response.status() == StatusCode::OK && (is_stream || self.was_asked);
        let Some(coding) = coding::declared(response.headers()).ok().filter(|_| may_list) else {
            return response.map(Either::Left);
        };
        let (mut head, source) = response.into_parts();
        remove_headers(&mut head.headers, |name| name == CONTENT_LENGTH || name == CONTENT_ENCODING);
        let body = FilteredBody {
            source: Some(source),
            decoder: coding.map(Decoder::new),
            filter: Some(ListFilter::new(self.rules, is_stream)),
            filtering: None,
            pace: Pace::default(),
            slots: to.run.gather_slots.clone(),
            turn: None,
            place: (to.host.clone(), to.port),
            streams: self.streams,
            errors: None,
        };
        Response::from_parts(head, Either::Right(Box::new(body)))
    }
}

/// The filter at work on one piece. It comes back with what may go to the client.
type Filtering = Pin<Box<dyn Future<Output = Result<(ListFilter, Vec<u8>), Refusal>> + Send>>;

/// A reply's body, decoded, and without the denied tools.
pub struct FilteredBody {
    /// Gone once it has ended.
    source: Option<ReplyBody>,
    decoder: Option<Decoder>,
    /// Away while `filtering` has it.
    filter: Option<ListFilter>,
    filtering: Option<Filtering>,
    pace: Pace,
    slots: Arc<Semaphore>,
    /// A large message's turn to be held in memory.
    turn: Option<OwnedSemaphorePermit>,
    place: (Host, u16),
    streams: Arc<EventStreams>,
    errors: Option<mpsc::Receiver<String>>,
}

impl FilteredBody {
    /// The next piece of the body, decoded, or `None` at its end.
    fn poll_plain(&mut self, context: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        while let Some(source) = &mut self.source {
            ready!(self.pace.poll_turn(context));
            if let Some(plain) = self.decoder.as_mut().map(Decoder::step).transpose()?.flatten() {
                self.pace.count(plain.len());
                return Poll::Ready(Ok(Some(plain)));
            }
            let frame = ready!(Pin::new(source).poll_frame(context)).transpose()?;
            match (frame.and_then(|frame| frame.into_data().ok()), &mut self.decoder) {
                (Some(data), Some(decoder)) => decoder.feed(data),
                (Some(data), None) => return Poll::Ready(Ok(Some(data))),
                (None, _) => self.source = None,
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Gives the filter the next piece, or the end of the body. Either may complete a large message.
    fn start_filtering(&mut self, plain: Option<Bytes>) {
        let Some(mut filter) = self.filter.take() else { return };
        if filter.held() <= MAX_BUFFER_BYTES {
            self.turn = None;
        }
        let cost = Cost::of_reading(filter.held() + plain.as_ref().map_or(0, Bytes::len));
        self.filtering = Some(Box::pin(off_thread(cost, move || {
            let mut out = Vec::new();
            match plain {
                Some(plain) => filter.feed(&plain, &mut out),
                None => filter.finish(&mut out),
            }
            Ok((filter, out))
        })));
    }

    fn end_filtering(&mut self, mut filter: ListFilter, out: &mut Vec<u8>) {
        if filter.held() > MAX_BUFFER_BYTES && self.turn.is_none() {
            self.turn = self.slots.clone().try_acquire_owned().ok();
            if self.turn.is_none() {
                filter.let_pass(out);
            }
        }
        if let Some(endpoint) = filter.endpoint.take() {
            self.errors = self.streams.open(self.place.clone(), &endpoint);
        }
        self.filter = Some(filter);
    }
}

impl Body for FilteredBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let (this, mut out) = (self.get_mut(), Vec::new());
        while out.is_empty() {
            if let Some(filtering) = &mut this.filtering {
                let filtered = ready!(filtering.as_mut().poll(context));
                this.filtering = None;
                let filter;
                (filter, out) = filtered.map_err(|refusal| io::Error::other(refusal.detail))?;
                this.end_filtering(filter, &mut out);
            } else if this.source.is_none() {
                return Poll::Ready(None);
            } else if let Some(errors) = &mut this.errors
                && this.filter.as_ref().is_some_and(ListFilter::is_between_events)
                && let Poll::Ready(Some(error)) = errors.poll_recv(context)
            {
                out = format!("event: message\ndata: {error}\n\n").into();
            } else {
                let plain = ready!(this.poll_plain(context))?;
                this.start_filtering(plain);
            }
        }
        Poll::Ready(Some(Ok(Frame::data(out.into()))))
    }
}
