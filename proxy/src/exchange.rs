//! One HTTP request, from the decision to the log.

use std::borrow::Cow;

use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use hyper::header::{EXPECT, UPGRADE};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::limits::DRAIN_WAIT;
use crate::log::Record;
use crate::refusal::{Refusal, decide_request};
use crate::reply::{self, Exposure, ReplyBody};
use crate::request;

pub async fn serve(
    connection: &Connection,
    request: Request<Incoming>,
) -> Response<Either<ReplyBody, String>> {
    let Connection { proxy, host, port, .. } = connection;
    let (head, body) = request.into_parts();
    let mut body = Some(body).filter(|body| !body.is_end_stream());
    let awaits_continue = body.is_some() && head.headers.contains_key(EXPECT);
    let mut record = Record::new(proxy, host, *port);
    record.request = Some((head.method.clone(), head.uri.clone()));
    let response = match forward(connection, head, &mut body, &mut record).await {
        Ok(response) => response.map(Either::Left),
        Err(refusal) => {
            if let Some(body) = body.filter(|_| !awaits_continue) {
                tokio::spawn(timeout(DRAIN_WAIT, drain(body)));
            }
            record.refusal.insert(refusal).response(host, *port).map(Either::Right)
        }
    };
    record.status = Some(response.status());
    response
}

async fn forward<'a>(
    connection: &'a Connection,
    mut head: Parts,
    body: &mut Option<Incoming>,
    record: &mut Record<'a>,
) -> Result<Response<ReplyBody>, Refusal> {
    let Connection { proxy, host, port, tls, upstream, .. } = connection;
    let permit = decide_request(&proxy.policy, host, *port, &head, body.is_some())?;
    request::check_names(connection, &head)?;
    record.allowed_by = Some(permit.rule().clone());
    let bound = proxy.binds(host, *port);
    let scrubber = proxy.scrubbers()?.on(bound);

    let link = upstream.link(&permit).await?;

    for secret in &proxy.secrets {
        if let Some(permit) = secret.rule().permit(&permit, *tls, head.method.as_str(), head.uri.path())
            && secret.substitute(permit, &mut head.headers)
        {
            let name = secret.name();
            record.secret =
                Some(record.secret.take().map_or(Cow::Borrowed(name), |all| format!("{all},{name}").into()));
        }
    }
    let exposure = match (&record.secret, bound) {
        (Some(_), _) => Exposure::Sent,
        (None, true) => Exposure::Bound,
        (None, false) => Exposure::Unbound,
    };
    if exposure == Exposure::Sent {
        request::narrow_encodings(&mut head.headers);
    }
    // After a switch of protocol nothing could be judged or scrubbed. A server may ignore the offer anyway.
    request::remove_headers(&mut head.headers, |name| name == UPGRADE);

    proxy.company.address(&permit, &mut head)?;
    let response = upstream.send(&permit, link, head, body).await?;
    proxy.company.check_reply(&permit, &response)?;
    reply::scrubbed(response, scrubber, exposure)
}

async fn drain(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}
