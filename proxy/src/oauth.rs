//! Requests to a declared token endpoint. The jail's are never forwarded: the caller answers them, and may send
//! one of its own.

use std::pin::Pin;
use std::sync::Arc;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HOST, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use policy::{Grant, Host, Origin, Request};
use tokio::time::timeout;

use crate::Proxy;
use crate::connection::Connection;
use crate::dial::dial;
use crate::limits::{MAX_TOKEN_MESSAGE_BYTES, TOKEN_WAIT};
use crate::log::Record;
use crate::refusal::{self, Reason, Refusal};
use crate::request_body::RequestBody;

/// A POST from the jail.
pub struct Call<'a> {
    pub host: &'a Host,
    pub path: &'a str,
    pub body: &'a [u8],
}

/// A reply whose body is JSON, or should be.
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

/// The error says why the call is refused. The jail reads it.
pub type Answering<'a> = Pin<Box<dyn Future<Output = Result<Answer, String>> + Send + 'a>>;

pub trait TokenDesk: Send + Sync {
    /// The table that takes the requests for this path, if one does.
    fn claims(&self, host: &Host, path: &str) -> Option<&Origin>;

    fn answer<'a>(&'a self, proxy: &'a Arc<Proxy>, call: Call<'a>) -> Answering<'a>;
}

/// `None` if the request is not the desk's.
pub(crate) async fn intercept(
    Connection { proxy, host, .. }: &Connection,
    head: &Parts,
    body: &mut Option<RequestBody>,
    record: &mut Record<'_>,
) -> Option<Result<Response<String>, Refusal>> {
    let (desk, path) = (proxy.token_desk.as_ref()?, head.uri.path());
    let rule = desk.claims(host, path)?;
    record.allowed_by = Some(rule.clone());
    // The desk tells the user what they need to know.
    let refuse =
        |why: String| Refusal { rule: Some(rule.clone()), quiet: true, ..Refusal::new(Reason::Login, why) };
    let answered = async {
        let Some(body) = body.as_mut().filter(|_| head.method == Method::POST) else {
            return Err(refuse("a token endpoint takes only a POST with a body".into()));
        };
        let body = body.gather(proxy).await?;
        if body.len() > MAX_TOKEN_MESSAGE_BYTES {
            return Err(refuse("its body is too large for a token endpoint".into()));
        }
        let Answer { status, body } =
            desk.answer(proxy, Call { host, path, body: &body }).await.map_err(refuse)?;
        let scrubbed = proxy.vault.scrubber(true)?.and_then(|scrubber| scrubber.replace(&body));
        let mut response = Response::new(String::from_utf8_lossy(&scrubbed.unwrap_or(body)).into_owned());
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    };
    // Boxed: this future is large, and most requests never need it.
    Some(Box::pin(answered).await)
}

impl Proxy {
    /// A POST of the caller's own over TLS, judged, guarded and logged like the jail's. It follows no redirect.
    /// `secret` names what the body carries, for the log.
    pub async fn post(
        &self,
        grant: &Grant,
        path: &str,
        (media_type, body): (&str, String),
        secret: Option<&str>,
    ) -> Result<Answer, String> {
        let Grant { host, port, .. } = grant;
        let mut record = Record::new(self, host, *port);
        let failed = |error: &dyn std::error::Error| Refusal::upstream("it gave no valid reply", error);
        let posted = async {
            let request = hyper::Request::post(path)
                .header(HOST, refusal::place(host, *port))
                .header(USER_AGENT, "egressjail")
                .header(ACCEPT, "application/json")
                .header(CONTENT_TYPE, media_type)
                .body(Full::new(Bytes::from(body)))
                .map_err(|error| failed(&error))?;
            record.request = Some((Method::POST, request.uri().clone()));
            let judged = Request::new("POST", path, true);
            let verdict = self.policy().decide_granted(std::slice::from_ref(grant), host, *port, &judged);
            let permit = refusal::permit(verdict)?;
            record.allowed_by = Some(permit.rule().clone());
            let stream = self.tls.connect(dial(self, &permit).await?, host, &[crate::tls::HTTP1]).await?;
            let stream =
                stream.ok_or_else(|| Refusal::new(Reason::Upstream, "it does not speak HTTP/1.1"))?;
            let (mut sender, connection) =
                http1::handshake(TokioIo::new(stream)).await.map_err(|error| failed(&error))?;
            // It ends when the sender and the body are dropped.
            tokio::spawn(connection);
            record.secret = secret.map(Into::into);
            let (head, body) =
                sender.send_request(request).await.map_err(|error| failed(&error))?.into_parts();
            record.status = Some(head.status);
            let body = Limited::new(body, MAX_TOKEN_MESSAGE_BYTES).collect().await;
            let body = body.map_err(|error| failed(&*error))?.to_bytes().into();
            Ok(Answer { status: head.status.as_u16(), body })
        };
        let late = |_| Err(Refusal::new(Reason::Upstream, "it did not answer in time"));
        let posted = timeout(TOKEN_WAIT, posted).await.unwrap_or_else(late);
        posted.map_err(|refusal| record.refusal.insert(refusal).detail.clone())
    }
}
