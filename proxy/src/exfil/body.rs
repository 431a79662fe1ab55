//! A request's body: searched whole before anything is dialled if it is small, and on its way otherwise.
//!
//! A streamed body that is refused is cut off before the secret, so the server never takes it for whole. A small body
//! with a `Content-Encoding` is opened, stripped and compressed again; a secret in any other compressed data refuses
//! the request.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::{Body, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, EXPECT};
use hyper::http::request::Parts;
use scan::Keep;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout;

use super::stream_scan::StreamScan;
use super::whole::WholeScan;
use super::{Remedy, ScanContext, head};
use crate::decide::provider_fetch::ProviderFetchCheck;
use crate::limits::{LONG_PAUSE, MAX_INLINE_PLAIN_BYTES, MAX_SMALL_BODY_BYTES, SHORT_PAUSE};
use crate::long_work::{Cost, off_thread};
use crate::message::body::{RequestBody, drain};
use crate::message::coding;
use crate::message::grpc::GrpcFraming;
use crate::message::sigv4::SigV4Header;
use crate::refusal::Refusal;

pub const PLACE: &str = "the body";

/// Gives the refusal of a body that was stopped on its way.
#[derive(Default)]
pub struct LateRefusal(Option<oneshot::Receiver<Refusal>>);

impl LateRefusal {
    /// Awaits `sending`, whose failure would only say that the body broke off.
    pub async fn during<T>(
        &mut self,
        sending: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let Some(mut refusal) = self.0.take() else { return sending.await };
        tokio::select! {
            biased;
            Ok(refusal) = &mut refusal => Err(refusal),
            sent = sending => match refusal.try_recv() {
                Ok(refusal) => Err(refusal),
                Err(TryRecvError::Closed) => sent,
                // The rest of the body is read by a later step.
                Err(TryRecvError::Empty) => {
                    self.0 = Some(refusal);
                    sent
                }
            },
        }
    }
}

/// `remedy` is for a body that no signature or digest covers, or that the proxy `will_sign` as the scan leaves it.
pub async fn check(
    mut scan_context: ScanContext,
    remedy: Remedy,
    will_sign: bool,
    head: &mut Parts,
    body: &mut Option<RequestBody>,
) -> Result<LateRefusal, Refusal> {
    // The gate has searched a push's objects.
    let Some(source) = body.as_mut().filter(|body| !body.is_push()) else { return Ok(LateRefusal(None)) };
    let remedy = if !will_sign && is_sealed(head) { Remedy::Refuse } else { remedy };
    let coding = match coding::declared(&head.headers) {
        Ok(coding) => coding,
        // This one only frames the body.
        Err(_) if head.headers.get_all(CONTENT_ENCODING).iter().eq(["aws-chunked"]) => None,
        Err(_) => scan_context.undecodable(remedy).map(|()| None)?,
    };
    let is_small = source.size_hint().exact().is_some_and(|length| length <= MAX_SMALL_BODY_BYTES);
    // Reading would tell a client to continue, which is for the server to say.
    let is_here = source.is_gathered()
        || is_small
            && !head.headers.contains_key(EXPECT)
            && source.read_ahead(MAX_SMALL_BODY_BYTES as usize, LONG_PAUSE).await?;
    if !is_here && remedy != Remedy::OnlyStrip {
        let (late_refusal, refusal) = oneshot::channel();
        let (stream_scan, messages) =
            (Some(StreamScan::new(scan_context, PLACE, remedy, coding)), GrpcFraming::of(&head.headers));
        *body = body.take().map(|source| {
            let pump = BodyScanner { source, stream_scan, remedy, messages, late_refusal, last: None };
            RequestBody::replaced_by(ScannedBody(Some(Box::pin(pump.next()))))
        });
        return Ok(LateRefusal(Some(refusal)));
    }
    let sent = source.gather(&scan_context.run.gather_slots).await?;
    if let Some(trailers) = source.trailers() {
        head::strip_trailers(&mut scan_context, trailers, remedy)?;
    }
    let (length, is_model) = (sent.len(), remedy == Remedy::OnlyStrip);
    let (is_short, may_be_plain) = (length <= MAX_INLINE_PLAIN_BYTES, coding.is_none() && !is_model);
    if may_be_plain && is_short && scan_context.scanner.is_plain(&sent) {
        return Ok(LateRefusal(None));
    }
    let cost = if coding.is_some() { Cost::of_opening(length) } else { Cost::of_scanning(&sent) };
    let names_hosts = is_model && length > 0 && coding::declared(&head.headers).is_ok();
    let fetch_check =
        names_hosts.then(|| ProviderFetchCheck::at(&scan_context.run, head.uri.path())).flatten();
    let is_fetch_checked = fetch_check.is_some();
    let search = move || match may_be_plain && !is_short && scan_context.scanner.is_plain(&sent) {
        true => Ok(sent),
        false => WholeScan { scan_context, coding, remedy, fetch_check }.strip(sent),
    };
    // The search edits the data in place if nobody else holds it.
    source.replace(Bytes::new());
    let clean = off_thread(cost, search).await?;
    if let Some(declared) = head.headers.get_mut(CONTENT_LENGTH).filter(|_| clean.len() != length) {
        *declared = clean.len().into();
    }
    source.replace(clean);
    source.is_fetch_checked = is_fetch_checked;
    Ok(LateRefusal(None))
}

/// Whether the server would notice an edit, and reject the body.
fn is_sealed(head: &Parts) -> bool {
    let digests = [
        "content-md5",
        "digest",
        "content-digest",
        "repr-digest",
        "x-amz-trailer",
        "x-goog-hash",
        "x-ms-content-crc64",
        "x-ms-content-sha256",
        "x-hub-signature-256",
    ];
    let is_digest = |name: &str| {
        digests.contains(&name) || name.starts_with("x-amz-checksum-") || name.starts_with("x-checksum-")
    };
    let is_hashed = match head.headers.get("x-amz-content-sha256") {
        Some(hash) => hash != "UNSIGNED-PAYLOAD",
        None => SigV4Header::of(head).is_some(),
    };
    // Git LFS and container registries name what is put by its SHA-256.
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let is_named_by_hash = head.method == Method::PUT
        && target
            .replace("%3A", ":")
            .split(['/', ':', '?', '&'])
            .any(|word| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
    is_hashed || is_named_by_hash || head.headers.keys().any(|name| is_digest(name.as_str()))
}

type Step = Option<io::Result<(Frame<Bytes>, Option<BodyScanner>)>>;

/// A body that is searched as it is read. It ends in an error if it is refused, and so never looks whole.
struct ScannedBody(Option<Pin<Box<dyn Future<Output = Step> + Send + Sync>>>);

impl Body for ScannedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(next) = &mut self.0 else { return Poll::Ready(None) };
        let step = ready!(next.as_mut().poll(context));
        self.0 = None;
        Poll::Ready(step.map(|step| {
            let (frame, pump) = step?;
            if let Some(pump) = pump {
                self.0 = Some(Box::pin(pump.next()));
            }
            Ok(frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

/// Reads the client's body, and gives out each piece once it has been searched.
struct BodyScanner {
    source: RequestBody,
    /// Gone once all data is out.
    stream_scan: Option<Box<StreamScan>>,
    remedy: Remedy,
    messages: Option<GrpcFraming>,
    late_refusal: oneshot::Sender<Refusal>,
    /// The trailers, searched.
    last: Option<Frame<Bytes>>,
}

impl BodyScanner {
    async fn next(mut self) -> Step {
        let mut paused = false;
        while let Some(stream_scan) = self.stream_scan.take() {
            let wait = if paused { LONG_PAUSE } else { SHORT_PAUSE };
            let arrived = match stream_scan.held() {
                0 => Ok(self.source.frame().await),
                _ => timeout(wait, self.source.frame()).await,
            };
            let was_paused = std::mem::replace(&mut paused, arrived.is_err());
            let scan_context = stream_scan.scan_context.clone();
            let passed = match arrived.map(Option::transpose) {
                Ok(Ok(frame)) => self.take(stream_scan, frame).await,
                Ok(Err(error)) => return Some(Err(error)),
                // The client may be waiting for an answer to what is held.
                Err(_) => {
                    self.pass(
                        stream_scan,
                        Bytes::new(),
                        Some(if was_paused { Keep::Nothing } else { Keep::Word }),
                    )
                    .await
                }
            };
            match passed {
                Ok(out) if out.is_empty() => {}
                Ok(out) => {
                    let has_more = self.stream_scan.is_some() || self.last.is_some();
                    return Some(Ok((Frame::data(out.into()), has_more.then_some(self))));
                }
                Err(refusal) => {
                    drain(self.source);
                    // The reply has begun, and the request is logged already.
                    if let Err(refusal) = self.late_refusal.send(refusal) {
                        scan_context.log_refusal(refusal);
                    }
                    return Some(Err(io::ErrorKind::PermissionDenied.into()));
                }
            }
        }
        self.last.map(|trailers| Ok((trailers, None)))
    }

    async fn take(
        &mut self,
        mut stream_scan: Box<StreamScan>,
        frame: Option<Frame<Bytes>>,
    ) -> Result<Vec<u8>, Refusal> {
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) if !self.source.is_end_stream() => {
                let ends_message = self.messages.as_mut().is_some_and(|messages| messages.end_with(&data));
                return self.pass(stream_scan, data, ends_message.then_some(Keep::Nothing)).await;
            }
            Some(Ok(data)) => data,
            Some(Err(mut frame)) => {
                if let Some(trailers) = frame.trailers_mut() {
                    head::strip_trailers(&mut stream_scan.scan_context, trailers, self.remedy)?;
                }
                self.last = Some(frame);
                Bytes::new()
            }
            None => Bytes::new(),
        };
        let (mut stream_scan, out) = stream_scan.pass(data, Some(Keep::Nothing)).await?;
        stream_scan.finish().map(|()| out)
    }

    async fn pass(
        &mut self,
        stream_scan: Box<StreamScan>,
        data: Bytes,
        keep: Option<Keep>,
    ) -> Result<Vec<u8>, Refusal> {
        let (stream_scan, out) = stream_scan.pass(data, keep).await?;
        self.stream_scan = Some(stream_scan);
        Ok(out)
    }
}
