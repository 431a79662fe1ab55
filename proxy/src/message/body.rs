//! A request's body. It streams, unless a check has to see all of it first.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::HeaderMap;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use crate::limits::{DRAIN_WAIT, GATHER_WAIT, MAX_GATHERED_BYTES, MAX_SMALL_BODY_BYTES, SENT_PIECE_BYTES};
use crate::long_work::Pace;
use crate::refusal::{Reason, Refusal};

/// The client's body, or what a step has put in its place.
#[derive(Default)]
pub struct RequestBody {
    /// Stands in for all the rest: the body as it comes out of the scan, or a push that was held on disk.
    replacement: Option<BoxBody<Bytes, io::Error>>,
    is_push: bool,
    /// The hosts that its data would have a provider connect to have been checked.
    pub is_fetch_checked: bool,
    source: Option<Incoming>,
    /// Read, and not yet sent.
    gathered: VecDeque<Frame<Bytes>>,
    /// This body's turn to be held in memory.
    turn: Option<OwnedSemaphorePermit>,
    pace: Pace,
}

impl RequestBody {
    /// `None` if the request has none.
    pub fn of(source: Incoming) -> Option<Self> {
        (!source.is_end_stream()).then(|| Self { source: Some(source), ..Self::default() })
    }

    /// A body that comes from a step of the proxy, in place of the client's own.
    pub fn replaced_by(body: impl Body<Data = Bytes, Error = io::Error> + Send + Sync + 'static) -> Self {
        Self { replacement: Some(BoxBody::new(body)), ..Self::default() }
    }

    /// Marks a git push that has been searched already.
    pub fn searched_push(self) -> Self {
        Self { is_push: true, ..self }
    }

    pub fn is_push(&self) -> bool {
        self.is_push
    }

    pub fn is_gathered(&self) -> bool {
        self.source.is_none() && self.replacement.is_none()
    }

    /// Reads until the body ends, `limit` bytes are passed, or `wait` is over. Returns whether that was all.
    pub async fn read_ahead(&mut self, limit: usize, wait: Duration) -> Result<bool, Refusal> {
        let (mut data, mut trailers, deadline) = (BytesMut::new(), None, Instant::now() + wait);
        while let Some(source) = self.source.as_mut().filter(|_| data.len() <= limit) {
            match timeout_at(deadline, source.frame()).await {
                Ok(Some(frame)) => match frame.map_err(|_| unchecked("it was cut short"))?.into_data() {
                    Ok(more) => data.extend_from_slice(&more),
                    Err(frame) => trailers = Some(frame),
                },
                Ok(None) => self.source = None,
                Err(_) => break,
            }
        }
        self.keep(data.freeze(), trailers);
        Ok(self.is_gathered())
    }

    fn keep(&mut self, data: Bytes, trailers: Option<Frame<Bytes>>) {
        self.gathered.extend((!data.is_empty()).then(|| Frame::data(data)).into_iter().chain(trailers));
    }

    /// Of a gathered body.
    pub fn trailers(&mut self) -> Option<&mut HeaderMap> {
        self.gathered.back_mut()?.trailers_mut()
    }

    /// Gives a gathered body other data.
    pub fn replace(&mut self, data: Bytes) {
        self.gathered.retain(Frame::is_trailers);
        if !data.is_empty() {
            self.gathered.push_front(Frame::data(data));
        }
        self.is_fetch_checked = false;
    }

    /// The next frame to send. Gathered data goes in pieces, between which other traffic has its turn.
    pub fn poll_piece(&mut self, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        ready!(self.pace.poll_turn(context));
        let frame = match self.gathered.front_mut().and_then(Frame::data_mut) {
            Some(data) if data.len() > SENT_PIECE_BYTES => Some(Frame::data(data.split_to(SENT_PIECE_BYTES))),
            _ => ready!(Pin::new(&mut *self).poll_frame(context)).transpose()?,
        };
        self.pace.count(frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len));
        Poll::Ready(frame.map(Ok))
    }

    /// All its data, if that has been gathered.
    pub fn whole(&self) -> Option<Bytes> {
        self.is_gathered()
            .then(|| self.gathered.front().and_then(Frame::data_ref).cloned().unwrap_or_default())
    }

    /// The first piece of the body, which is still sent.
    pub async fn peek(&mut self) -> Result<Bytes, Refusal> {
        let first = timeout(GATHER_WAIT, self.frame()).await.map_err(|_| unchecked("it stalled"))?;
        let Some(first) = first.transpose().map_err(|_| unchecked("it was cut short"))? else {
            return Ok(Bytes::new());
        };
        let data = first.data_ref().cloned().unwrap_or_default();
        self.gathered.push_front(first);
        Ok(data)
    }

    /// Reads the whole body, which can then still be sent.
    pub async fn gather(&mut self, slots: &Arc<Semaphore>) -> Result<Bytes, Refusal> {
        self.gather_up_to(slots, MAX_GATHERED_BYTES).await
    }

    /// The same, but stops reading after `limit` bytes.
    pub async fn gather_up_to(&mut self, slots: &Arc<Semaphore>, limit: usize) -> Result<Bytes, Refusal> {
        if let Some(whole) = self.whole() {
            return Ok(whole);
        }
        if self.turn.is_none() {
            self.turn = slots.clone().acquire_owned().await.ok();
        }
        let declared = self.size_hint().exact().map_or(0, |length| length.min(limit as u64) as usize);
        let (mut whole, mut trailers) = (Vec::with_capacity(declared), None);
        while let Some(frame) =
            timeout(GATHER_WAIT, self.frame()).await.map_err(|_| unchecked("it stalled"))?
        {
            match frame.map_err(|_| unchecked("it was cut short"))?.into_data() {
                Ok(data) => {
                    let too_large = |_| unchecked(&format!("it is larger than {} MiB", limit >> 20));
                    append_up_to(&mut whole, &data, limit).map_err(too_large)?;
                    self.pace.after(data.len()).await;
                }
                Err(frame) => trailers = Some(frame),
            }
        }
        let whole = Bytes::from(whole);
        (self.replacement, self.source, self.is_push) = (None, None, false);
        self.keep(whole.clone(), trailers);
        Ok(whole)
    }
}

/// Adds `more` to something that is held whole, unless that would then be longer than `limit`.
pub fn append_up_to(whole: &mut Vec<u8>, more: &[u8], limit: usize) -> io::Result<()> {
    let length = whole.len() + more.len();
    if length > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // To grow by doubling would copy megabytes at a stroke, and hold them twice. Room that is not used takes no memory.
    if length > whole.capacity().max(MAX_SMALL_BODY_BYTES as usize) {
        whole.reserve_exact(limit - whole.len());
    }
    whole.extend_from_slice(more);
    Ok(())
}

fn unchecked(problem: &str) -> Refusal {
    Refusal::new(Reason::Protocol, format!("its body has to be checked whole, and {problem}"))
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.gathered.is_empty()
            && let Some(replacement) = &mut self.replacement
        {
            return Pin::new(replacement).poll_frame(context);
        }
        match (self.gathered.pop_front(), &mut self.source) {
            (None, Some(source)) => Pin::new(source).poll_frame(context).map_err(io::Error::other),
            (frame, _) => Poll::Ready(frame.map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.gathered.is_empty()
            && self.replacement.as_ref().is_none_or(Body::is_end_stream)
            && self.source.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        // The framing of a gathered body is in the request's headers, as it came.
        self.source.as_ref().filter(|_| self.gathered.is_empty()).map(Incoming::size_hint).unwrap_or_default()
    }
}

/// Reads and drops, for a while, an upload that will go nowhere.
pub fn drain(mut body: RequestBody) {
    // There is no runtime only when the proxy is ending.
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(async move {
            timeout(DRAIN_WAIT, async { while let Some(Ok(_)) = body.frame().await {} }).await
        });
    }
}
