//! HTTP connections to upstreams. Each client connection keeps one, and leaves it to a pool at its end.
//! If the client speaks HTTP/2 and the upstream does not, each stream takes one from the pool instead.
//!
//! If a kept connection turns out to be closed, the request is sent again only if none of it had been written, or if it
//! is idempotent and has no body.

use std::sync::Arc;
use std::time::Instant;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use policy::Permit;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, OwnedSemaphorePermit};
use tokio::time::timeout;

use super::dial::{Dialer, dial};
use super::pool::{PoolKey, Sender};
use super::translate;
use super::upload::{DeferWriteErrors, UploadBody};
use crate::buffering::Batched;
use crate::decide::address::AddressUse;
use crate::decide::budget::{Budgets, Metered};
use crate::limits::{
    DIAL_WAIT, MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, REUSE_WAIT, UPSTREAM_CONNECTION_WINDOW,
    UPSTREAM_STREAM_WINDOW,
};
use crate::message::body::RequestBody;
use crate::refusal::{Reason, Refusal};
use crate::tls::{H2, HTTP1};

/// Sends the requests of one client connection upstream.
pub struct UpstreamClient {
    dialer: Arc<Dialer>,
    key: PoolKey,
    /// Held while dialling, so that streams that start together share one connection.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kept: Option<Sender>,
    /// When `kept` was last replaced.
    kept_at: Option<Instant>,
    /// The upstream answered in HTTP/1, so streams need not wait for each other's dialling.
    lacks_http2: bool,
    /// The streams that waited for a dial share its failure.
    failure: Option<(Instant, Refusal)>,
}

/// A guarded and verified connection that is ready for a request.
pub struct ReadyConnection {
    sender: Sender,
    reused: bool,
    taken_at: Instant,
}

impl UpstreamClient {
    pub fn new(dialer: Arc<Dialer>, key: PoolKey) -> Self {
        Self { dialer, key, state: Mutex::default() }
    }

    pub fn prefer_http2(&mut self) {
        self.key.http2 = true;
    }

    pub async fn ready_connection(&self, permit: &Permit) -> Result<ReadyConnection, Refusal> {
        self.ready_connection_after(permit, None).await
    }

    /// With `failed`, the time at which a link was taken that then failed, nothing as old is reused.
    async fn ready_connection_after(
        &self,
        permit: &Permit,
        failed: Option<Instant>,
    ) -> Result<ReadyConnection, Refusal> {
        let ready = |sender, reused| ReadyConnection { sender, reused, taken_at: Instant::now() };
        let asked_at = Instant::now();
        let mut state = self.state.lock().await;
        let is_current = state.kept_at > failed;
        match state.kept.take().filter(|_| is_current) {
            Some(Sender::Http2(shared)) if !shared.is_closed() => {
                state.kept = Some(Sender::Http2(shared.clone()));
                return Ok(ready(Sender::Http2(shared), true));
            }
            Some(Sender::Http1(mut sender)) => {
                let is_ready =
                    sender.is_ready() || matches!(timeout(REUSE_WAIT, sender.ready()).await, Ok(Ok(())));
                if is_ready {
                    return Ok(ready(Sender::Http1(sender), true));
                }
            }
            _ => {}
        }
        if let Some((_, refusal)) = state.failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(refusal.clone());
        }
        // Boxed: this future is large, and most requests never need it.
        let connect = || Box::pin(self.connect(permit));
        let (sender, reused) = match failed.is_none().then(|| self.dialer.idle.take(&self.key)).flatten() {
            Some(sender) => (sender, true),
            None if state.lacks_http2 => {
                drop(state);
                return Ok(ready(connect().await?, false));
            }
            None => {
                let connected = connect().await;
                state.failure = connected.as_ref().err().map(|refusal| (Instant::now(), refusal.clone()));
                (connected?, false)
            }
        };
        match &sender {
            Sender::Http2(shared) => state.keep(Sender::Http2(shared.clone())),
            Sender::Http1(_) => state.lacks_http2 = true,
        }
        Ok(ready(sender, reused))
    }

    /// Speaks the client's version if the upstream can.
    async fn connect(&self, permit: &Permit) -> Result<Sender, Refusal> {
        let PoolKey { tls, http2, .. } = self.key;
        let spread =
            timeout(DIAL_WAIT, self.dialer.idle.spread.clone().acquire_many_owned(http2.into())).await;
        let Ok(Ok(spread)) = spread else {
            return Err(Refusal::new(Reason::Upstream, "too many requests are open at once; end some"));
        };
        if !tls {
            let stream = dial(&self.dialer, permit, AddressUse::Unverified).await?;
            return handshake(stream, &self.dialer.budgets, permit, http2, spread).await;
        }
        let offers: &[&[&[u8]]] = if http2 { &[&[H2, HTTP1]] } else { &[&[HTTP1], &[H2]] };
        for offer in offers {
            let stream = dial(&self.dialer, permit, AddressUse::Verified).await?;
            if let Some(stream) = self.dialer.tls.upstream.connect(stream, permit.host(), offer).await? {
                let http2 = stream.get_ref().1.alpn_protocol() == Some(H2);
                return handshake(stream, &self.dialer.budgets, permit, http2, spread).await;
            }
        }
        Err(Refusal::new(Reason::Upstream, "it speaks neither HTTP/1.1 nor HTTP/2"))
    }

    /// Sends the request. A server may close an idle connection just as it is reused; the request is
    /// then tried once on a new one, if none of it was written or if repeating it is harmless.
    /// `body` is left in place if it was not sent.
    pub async fn send(
        &self,
        permit: &Permit,
        ready: ReadyConnection,
        head: Parts,
        body: &mut Option<RequestBody>,
    ) -> Result<Response<Incoming>, Refusal> {
        let (taken_at, again) = (ready.taken_at, ready.reused.then(|| head.clone()));
        match (self.attempt(ready.sender, head, body).await, again) {
            (Err(Failure { repeatable: true, .. }), Some(head)) => {
                let ready = self.ready_connection_after(permit, Some(taken_at)).await?;
                self.attempt(ready.sender, head, body).await
            }
            (outcome, _) => outcome,
        }
        .map_err(|failure| failure.refusal)
    }

    async fn attempt(
        &self,
        mut sender: Sender,
        mut head: Parts,
        body: &mut Option<RequestBody>,
    ) -> Result<Response<Incoming>, Failure> {
        let is_harmless = body.is_none() && head.method.is_idempotent();
        let translated = match sender {
            Sender::Http1(_) => translate::to_http1(&mut head, body.is_some()),
            Sender::Http2(_) => translate::to_http2(&mut head, self.key.tls),
        };
        translated.map_err(|error| Failure {
            refusal: Refusal::upstream("the request does not fit its version of HTTP", &error),
            repeatable: false,
        })?;
        let mut request = Request::from_parts(head, UploadBody::new(body.take(), self.key.http2));
        let sent = match &mut sender {
            Sender::Http1(sender) => {
                if request.headers().contains_key(EXPECT) {
                    UploadBody::await_continue(&mut request);
                }
                sender.try_send_request(request).await
            }
            Sender::Http2(sender) => sender.try_send_request(request).await,
        };
        let response = sent.map_err(|mut failure| {
            let unsent = failure.take_message();
            let repeatable = unsent.is_some() || (is_harmless && !failure.error().is_parse());
            *body = unsent.and_then(|request| request.into_body().body.take()).map(|body| *body);
            Failure { refusal: Refusal::upstream("it gave no valid reply", failure.error()), repeatable }
        })?;
        match sender {
            Sender::Http1(_) if self.key.http2 => self.dialer.idle.put(self.key.clone(), sender),
            Sender::Http1(_) => self.state.lock().await.keep(sender),
            Sender::Http2(_) => {}
        }
        Ok(response)
    }
}

struct Failure {
    refusal: Refusal,
    repeatable: bool,
}

impl State {
    fn keep(&mut self, sender: Sender) {
        (self.kept, self.kept_at) = (Some(sender), Some(Instant::now()));
    }
}

impl Drop for UpstreamClient {
    fn drop(&mut self) {
        if let Some(sender) = self.state.get_mut().kept.take() {
            self.dialer.idle.put(self.key.clone(), sender);
        }
    }
}

/// The connection runs as a task of its own. Its errors reach the request or the body that they concern.
async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    budgets: &Arc<Budgets>,
    permit: &Permit,
    http2: bool,
    spread: OwnedSemaphorePermit,
) -> Result<Sender, Refusal> {
    let failed = |error: hyper::Error| Refusal::upstream("cannot connect", &error);
    if http2 {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(UPSTREAM_STREAM_WINDOW)
            .initial_connection_window_size(UPSTREAM_CONNECTION_WINDOW)
            .max_send_buf_size(MAX_BUFFER_BYTES)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .handshake(TokioIo::new(Metered::new(
                Batched::new(DeferWriteErrors::new(stream)),
                budgets,
                permit,
            )))
            .await
            .map_err(failed)?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let (sender, connection) = http1::Builder::new()
        .max_buf_size(MAX_BUFFER_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        // For names that came in HTTP/2's lower case, which old servers do not expect.
        .title_case_headers(true)
        // Browsers and curl accept both.
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(TokioIo::new(DeferWriteErrors::new(Metered::new(stream, budgets, permit))))
        .await
        .map_err(failed)?;
    // Boxed, since the task would keep room for it twice: as captured, and as awaited.
    let connection = Box::pin(connection.with_upgrades());
    tokio::spawn(async move {
        let _ = connection.await;
        drop(spread);
    });
    Ok(Sender::Http1(sender))
}
