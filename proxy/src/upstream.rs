//! HTTP connections to upstreams. Each client connection keeps one, and leaves it to a pool at its end.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http_body_util::{Either, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use policy::{Host, Permit};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::dial::dial;
use crate::limits::{MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, MAX_POOLED, POOL_IDLE};
use crate::refusal::Refusal;
use crate::{Proxy, lock};

type Sender = http1::SendRequest<Either<Incoming, Empty<Bytes>>>;
/// Host, port, and whether it is TLS.
type Key = (Host, u16, bool);

/// Oldest first.
#[derive(Default)]
pub struct Pool(Mutex<VecDeque<(Key, Instant, Sender)>>);

impl Pool {
    fn take(&self, key: &Key) -> Option<Sender> {
        let mut idle = lock(&self.0);
        idle.retain(|(_, since, sender)| since.elapsed() < POOL_IDLE && sender.is_ready());
        let newest = idle.iter().rposition(|(other, ..)| other == key)?;
        idle.remove(newest).map(|(.., sender)| sender)
    }

    fn put(&self, key: Key, sender: Sender) {
        let mut idle = lock(&self.0);
        if idle.len() >= MAX_POOLED {
            idle.pop_front();
        }
        idle.push_back((key, Instant::now(), sender));
    }
}

pub struct Upstream {
    proxy: Arc<Proxy>,
    key: Key,
    kept: Mutex<Option<Sender>>,
}

/// A guarded and verified connection that is ready for a request.
pub struct Link {
    sender: Sender,
    reused: bool,
}

impl Upstream {
    pub fn new(proxy: Arc<Proxy>, key: Key) -> Self {
        Self { proxy, key, kept: Mutex::new(None) }
    }

    pub async fn link(&self, permit: &Permit) -> Result<Link, Refusal> {
        let idle = lock(&self.kept).take().or_else(|| self.proxy.idle.take(&self.key));
        if let Some(mut sender) = idle
            && sender.ready().await.is_ok()
        {
            return Ok(Link { sender, reused: true });
        }
        // Boxed: this future is large, and most requests never need it.
        Box::pin(self.connect(permit)).await
    }

    async fn connect(&self, permit: &Permit) -> Result<Link, Refusal> {
        let stream = dial(&self.proxy, permit).await?;
        let (.., tls) = self.key;
        let sender = match tls {
            true => handshake(self.proxy.tls.connect(stream, permit.host()).await?).await,
            false => handshake(stream).await,
        };
        Ok(Link {
            sender: sender.map_err(|error| Refusal::upstream("cannot connect", &error))?,
            reused: false,
        })
    }

    /// Sends the request. A server may close an idle connection just as it is reused; the request is
    /// then tried once on a new one, if none of it was written or if repeating it is harmless.
    /// `body` is left in place if it was not sent.
    pub async fn send(
        &self,
        permit: &Permit,
        mut link: Link,
        mut head: Parts,
        body: &mut Option<Incoming>,
    ) -> Result<Response<Incoming>, Refusal> {
        loop {
            let repeatable =
                (link.reused && body.is_none() && head.method.is_idempotent()).then(|| head.clone());
            let request =
                Request::from_parts(head, body.take().map_or(Either::Right(Empty::new()), Either::Left));
            let mut failure = match link.sender.try_send_request(request).await {
                Ok(response) => {
                    *lock(&self.kept) = Some(link.sender);
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            head = match (failure.take_message().map(Request::into_parts), repeatable) {
                (Some((head, unsent)), _) if link.reused => {
                    if let Either::Left(unsent) = unsent {
                        *body = Some(unsent);
                    }
                    head
                }
                (_, Some(head)) if !failure.error().is_parse() => head,
                _ => return Err(Refusal::upstream("it gave no valid reply", failure.error())),
            };
            link = Box::pin(self.connect(permit)).await?;
        }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        if let Some(sender) = lock(&self.kept).take().filter(Sender::is_ready) {
            self.proxy.idle.put(self.key.clone(), sender);
        }
    }
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> hyper::Result<Sender> {
    let (sender, connection) = http1::Builder::new()
        .max_buf_size(MAX_BUFFER_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .handshake(TokioIo::new(stream))
        .await?;
    // Its errors reach the request or the body that they concern.
    tokio::spawn(connection);
    Ok(sender)
}
