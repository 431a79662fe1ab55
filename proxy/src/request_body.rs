//! A request's body. It streams, unless a check has to see all of it first.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::Proxy;
use crate::git::Replay;
use crate::limits::{GATHER_WAIT, MAX_GATHERED_BYTES};
use crate::refusal::{Reason, Refusal};

pub struct RequestBody {
    source: Option<Incoming>,
    /// A push that was held on disk.
    replay: Option<Replay>,
    /// Read from `source`, and not yet sent.
    gathered: VecDeque<Frame<Bytes>>,
    /// This body's turn to be held in memory.
    turn: Option<OwnedSemaphorePermit>,
}

impl RequestBody {
    /// `None` if the request has none.
    pub fn of(source: Incoming) -> Option<Self> {
        (!source.is_end_stream()).then(|| Self {
            source: Some(source),
            replay: None,
            gathered: VecDeque::new(),
            turn: None,
        })
    }

    pub fn replaying(push: Replay) -> Self {
        Self { source: None, replay: Some(push), gathered: VecDeque::new(), turn: None }
    }

    /// Reads the whole body, which can then still be sent.
    pub async fn gather(&mut self, proxy: &Proxy) -> Result<Bytes, Refusal> {
        let refuse = |problem: &str| {
            Refusal::new(Reason::Protocol, format!("its body has to be checked whole, and {problem}"))
        };
        if self.turn.is_none() {
            self.turn = proxy.gathering.clone().acquire_owned().await.ok();
        }
        let (mut whole, mut trailers) = (BytesMut::new(), None);
        while let Some(frame) = timeout(GATHER_WAIT, self.frame()).await.map_err(|_| refuse("it stalled"))? {
            match frame.map_err(|_| refuse("it was cut short"))?.into_data() {
                Ok(data) if whole.len() + data.len() > MAX_GATHERED_BYTES => {
                    return Err(refuse(&format!("it is larger than {} MiB", MAX_GATHERED_BYTES >> 20)));
                }
                Ok(data) => whole.extend_from_slice(&data),
                Err(frame) => trailers = Some(frame),
            }
        }
        let whole = whole.freeze();
        (self.source, self.replay) = (None, None);
        self.gathered
            .extend((!whole.is_empty()).then(|| Frame::data(whole.clone())).into_iter().chain(trailers));
        Ok(whole)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(replay) = &mut self.replay {
            return Poll::Ready(replay.next().map(|piece| Ok(Frame::data(piece))));
        }
        match &mut self.source {
            Some(source) => Pin::new(source).poll_frame(context),
            None => Poll::Ready(self.gathered.pop_front().map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        let is_spent =
            self.gathered.is_empty() && self.replay.as_ref().is_none_or(|replay| replay.left() == 0);
        self.source.as_ref().map_or(is_spent, Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        // The framing of a gathered body is in the request's headers, as it came.
        self.source.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}
