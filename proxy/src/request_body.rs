//! A request's body. It streams, unless a check has to see all of it first.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::HeaderMap;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::Proxy;
use crate::exfil::body::Scanned;
use crate::git::Replay;
use crate::limits::{GATHER_WAIT, MAX_GATHERED_BYTES};
use crate::refusal::{Reason, Refusal};

#[derive(Default)]
pub struct RequestBody {
    /// Stands in for all the rest.
    scanned: Option<Scanned>,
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
        (!source.is_end_stream()).then(|| Self { source: Some(source), ..Self::default() })
    }

    pub fn replaying(push: Replay) -> Self {
        Self { replay: Some(push), ..Self::default() }
    }

    pub fn scanned(body: Scanned) -> Self {
        Self { scanned: Some(body), ..Self::default() }
    }

    pub fn is_push(&self) -> bool {
        self.replay.is_some()
    }

    pub fn is_gathered(&self) -> bool {
        self.source.is_none() && self.replay.is_none() && self.scanned.is_none()
    }

    /// Reads a body that is known to be small, until the client is silent for `pause`. Returns whether that was all.
    pub async fn read_ahead(&mut self, pause: Duration) -> Result<bool, Refusal> {
        let (mut data, mut trailers) = (BytesMut::new(), None);
        while let Some(source) = &mut self.source {
            match timeout(pause, source.frame()).await {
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
        self.gathered.push_front(Frame::data(data));
    }

    /// Reads the whole body, which can then still be sent.
    pub async fn gather(&mut self, proxy: &Proxy) -> Result<Bytes, Refusal> {
        if self.is_gathered() {
            return Ok(self.gathered.front().and_then(Frame::data_ref).cloned().unwrap_or_default());
        }
        if self.turn.is_none() {
            self.turn = proxy.gathering.clone().acquire_owned().await.ok();
        }
        let (mut whole, mut trailers) = (BytesMut::new(), None);
        while let Some(frame) =
            timeout(GATHER_WAIT, self.frame()).await.map_err(|_| unchecked("it stalled"))?
        {
            match frame.map_err(|_| unchecked("it was cut short"))?.into_data() {
                Ok(data) if whole.len() + data.len() > MAX_GATHERED_BYTES => {
                    return Err(unchecked(&format!("it is larger than {} MiB", MAX_GATHERED_BYTES >> 20)));
                }
                Ok(data) => whole.extend_from_slice(&data),
                Err(frame) => trailers = Some(frame),
            }
        }
        let whole = whole.freeze();
        (self.scanned, self.source, self.replay) = (None, None, None);
        self.keep(whole.clone(), trailers);
        Ok(whole)
    }
}

fn unchecked(problem: &str) -> Refusal {
    Refusal::new(Reason::Protocol, format!("its body has to be checked whole, and {problem}"))
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(scanned) = &mut self.scanned {
            return scanned.poll_frame(context);
        }
        if let Some(replay) = &mut self.replay {
            return Poll::Ready(replay.next().map(|piece| Ok(Frame::data(piece))));
        }
        match (self.gathered.pop_front(), &mut self.source) {
            (None, Some(source)) => Pin::new(source).poll_frame(context).map_err(io::Error::other),
            (frame, _) => Poll::Ready(frame.map(Ok)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.gathered.is_empty()
            && self.replay.as_ref().is_none_or(|replay| replay.left() == 0)
            && self.scanned.as_ref().is_none_or(Scanned::has_ended)
            && self.source.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        // The framing of a gathered body is in the request's headers, as it came.
        self.source.as_ref().filter(|_| self.gathered.is_empty()).map(Incoming::size_hint).unwrap_or_default()
    }
}
