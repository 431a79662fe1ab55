//! A request's body on its way upstream, where the server may want less than all of it.
//!
//! `100 Continue` reaches an HTTP/1.1 client when the upstream sends it, or after a short wait. An HTTP/2 client gets
//! none. Other interim replies, such as 103, are dropped.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use hyper::{Request, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::limits::CONTINUE_WAIT;
use crate::message::body::{RequestBody, drain};

/// A request's body as hyper sends it.
pub struct UploadBody {
    /// Boxed, since hyper keeps room for 32 requests on each connection.
    pub body: Option<Box<RequestBody>>,
    from_http2: bool,
    gate: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl UploadBody {
    pub fn new(body: Option<RequestBody>, from_http2: bool) -> Self {
        Self { body: body.map(Box::new), from_http2, gate: None }
    }

    /// hyper tells the client to continue when the body is first read, so that waits for the server's word.
    pub fn await_continue(request: &mut Request<Self>) {
        let told = Arc::new(Notify::new());
        let tell = told.clone();
        hyper::ext::on_informational(request, move |reply| {
            if reply.status() == StatusCode::CONTINUE {
                tell.notify_one();
            }
        });
        request.body_mut().gate = Some(Box::pin(async move {
            // Some servers never say it.
            let _ = timeout(CONTINUE_WAIT, told.notified()).await;
        }));
    }
}

/// Dropping an unfinished stream would reset it, and curl then loses the reply that came just before.
impl Drop for UploadBody {
    fn drop(&mut self) {
        if let Some(body) = self.body.take().filter(|body| self.from_http2 && !body.is_end_stream()) {
            drain(*body);
        }
    }
}

impl Body for UploadBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(gate) = &mut self.gate {
            ready!(gate.as_mut().poll(context));
            self.gate = None;
        }
        self.body.as_mut().map_or(Poll::Ready(None), |body| body.poll_piece(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_deref().is_none_or(RequestBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_deref().map_or(SizeHint::with_exact(0), RequestBody::size_hint)
    }
}

/// A stream whose failure to write is reported only after all has been read. A server that rejects an
/// upload replies and hangs up, and that reply is what the client needs.
pub struct DeferWriteErrors<S> {
    stream: S,
    failure: Option<io::ErrorKind>,
}

impl<S: Unpin> DeferWriteErrors<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, failure: None }
    }

    /// After a failure, each step is skipped and gives `dropped`.
    fn write<T>(
        &mut self,
        dropped: T,
        step: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.failure.is_none() {
            match ready!(step(Pin::new(&mut self.stream))) {
                Err(error) => self.failure = Some(error.kind()),
                written => return Poll::Ready(written),
            }
        }
        Poll::Ready(Ok(dropped))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for DeferWriteErrors<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        let failure = self.failure.filter(|_| into.filled().len() == before);
        Poll::Ready(failure.map_or(Ok(()), |kind| Err(kind.into())))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for DeferWriteErrors<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(bytes.len(), |stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.write(slices.iter().map(|slice| slice.len()).sum(), |stream| {
            stream.poll_write_vectored(context, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.write((), |stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
