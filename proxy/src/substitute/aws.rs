//! Signs again, with the real AWS key, a request that the jail signed with its placeholder.
//!
//! The jail's signature must be right and must cover `host`. With `x-amz-content-sha256` the body streams at any size;
//! without it the body is held to be hashed.

use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use policy::{AwsPart, Permit, SecretPermit};

use crate::long_work::{Cost, off_thread};
use crate::message::body::RequestBody;
use crate::message::head::narrow_encodings;
use crate::message::sigv4::{CanonicalTarget, SigV4Header, sha256};
use crate::refusal::{Reason, Refusal};
use crate::run::RunState;
use crate::run::destination::Destination;
use crate::secrets::bound::BoundSecret;
use crate::secrets::vault::Value;

const TOKEN_HEADER: &str = "x-amz-security-token";
const HASH_HEADER: &str = "x-amz-content-sha256";

/// A request that the placeholder has signed, and that the real key may therefore sign.
pub struct VerifiedRequest<'a> {
    claim: SigV4Header,
    target: CanonicalTarget,
    payload: Vec<u8>,
    key: PermittedPart<'a>,
    key_id: Option<PermittedPart<'a>>,
    token: Option<PermittedPart<'a>>,
}

/// A part of the credentials that this request may carry.
struct PermittedPart<'a> {
    part: AwsPart,
    secret: &'a BoundSecret,
    permit: SecretPermit<'a>,
}

impl PermittedPart<'_> {
    async fn value(&self) -> Result<Arc<Value>, Refusal> {
        let value = self.secret.value(&self.permit).await;
        value.map_err(|error| Refusal::new(Reason::Secret, error.to_string()))
    }
}

fn refuse<T>(why: &str) -> Result<T, Refusal> {
    Err(Refusal::new(Reason::Signature, format!("it cannot be signed with the user's AWS key, since {why}")))
}

/// Checks the jail's signature, and reads no real value. `None` for a request that is not ours.
pub async fn verify<'a>(
    Destination { run, tls, .. }: &Destination,
    secrets: Vec<&'a BoundSecret>,
    permit: &Permit,
    head: &Parts,
    body: &mut Option<RequestBody>,
) -> Result<Option<VerifiedRequest<'a>>, Refusal> {
    let mut held = Vec::from_iter(secrets.into_iter().filter_map(|secret| {
        let part = secret.rule().places.aws?;
        let permit = secret.rule().permit(permit, *tls, head.method.as_str(), head.uri.path())?;
        Some(PermittedPart { part, secret, permit })
    }));
    let parts = |part| held.iter().filter(move |held| held.part == part);
    if parts(AwsPart::SecretKey).next().is_none() {
        return Ok(None);
    }
    let Some(claim) = SigV4Header::of(head) else {
        // The real URL would be a credential of its own, and servers quote URLs in errors and redirects.
        let is_presigned = parts(AwsPart::KeyId).any(|id| {
            let in_query = |name| {
                head.uri
                    .query()
                    .is_some_and(|query| query.contains(&format!("{name}={}", id.secret.placeholder())))
            };
            in_query("X-Amz-Credential") || in_query("AWSAccessKeyId")
        });
        return if is_presigned { refuse("it is a presigned URL") } else { Ok(None) };
    };
    let key_id = parts(AwsPart::KeyId).find(|id| id.secret.placeholder() == claim.key_id);
    let unfit = |why| if key_id.is_some() { refuse(why) } else { Ok(None) };
    if !claim.is_hmac() {
        return unfit("it uses SigV4A");
    }
    if !claim.signs("host") {
        return unfit("its signature leaves out the host, and would be good on any other");
    }
    let payload = match (head.headers.get(HASH_HEADER), body) {
        (Some(declared), _) => declared.as_bytes().to_vec(),
        (None, Some(body)) => hash_of(run, body).await?.into(),
        (None, None) => sha256(b"").into(),
    };
    if payload.starts_with(b"STREAMING-AWS4-") {
        return unfit("each chunk of its body has a signature of its own");
    }
    let targets = CanonicalTarget::spellings(head);
    let signer = parts(AwsPart::SecretKey).find_map(|key| {
        let verifies = |target: &&CanonicalTarget| {
            claim.sign(head, target, &payload, key.secret.placeholder()) == claim.signature
        };
        Some((key, targets.iter().find(verifies)?))
    });
    let Some((key, target)) = signer else {
        return unfit("its signature was not made with the secret key's placeholder");
    };

    let sent_token = head.headers.get(TOKEN_HEADER);
    let token = parts(AwsPart::SessionToken)
        .find(|token| sent_token.is_some_and(|sent| sent == token.secret.placeholder()));
    let (key, target) = (key.secret, target.clone());
    let (key_id, token) = (key_id.map(|it| it.secret), token.map(|it| it.secret));
    let mut take = |secret: &BoundSecret| {
        let at = held.iter().position(|it| std::ptr::eq(it.secret, secret))?;
        Some(held.swap_remove(at))
    };
    let (key_id, token) = (key_id.and_then(&mut take), token.and_then(&mut take));
    Ok(take(key).map(|key| VerifiedRequest { claim, target, payload, key, key_id, token }))
}

impl<'a> VerifiedRequest<'a> {
    /// The secret that will sign.
    pub fn signer(&self) -> &'a BoundSecret {
        self.key.secret
    }

    /// The service that will accept the signature.
    pub fn service(&self) -> &str {
        self.claim.service()
    }

    /// Has the signature cover the body as it is after the scan.
    pub async fn hash_again(
        &mut self,
        run: &RunState,
        head: &mut Parts,
        body: &mut RequestBody,
    ) -> Result<(), Refusal> {
        let hash = hash_of(run, body).await?;
        if let Some(declared) = head.headers.get_mut(HASH_HEADER) {
            *declared = sensitive(&hash)?;
        }
        self.payload = hash.into();
        Ok(())
    }

    /// Puts in the real signature, and returns the values that made it.
    pub async fn sign(mut self, head: &mut Parts) -> Result<Vec<Arc<Value>>, Refusal> {
        let secret_key = self.key.value().await?;
        let (mut key_id, mut token) = (None, None);
        if let Some(identity) = &secret_key.aws {
            (key_id, token) = (Some(identity.key_id.clone()), identity.session_token.clone());
        } else {
            for (part, value) in [(&self.key_id, &mut key_id), (&self.token, &mut token)] {
                if let Some(part) = part {
                    *value = Some(part.value().await?);
                }
            }
        }
        if let Some(token) = &token {
            head.headers.insert(TOKEN_HEADER, sensitive(token.expose())?);
            self.claim.cover(TOKEN_HEADER);
        }
        // Before signing, since a client may sign this header too.
        narrow_encodings(&mut head.headers);
        let Self { claim, target, payload, .. } = &self;
        let signature = claim.sign(head, target, payload, secret_key.expose());
        let named = key_id.as_ref().map_or(&*claim.key_id, |id| id.expose());
        head.headers.insert(AUTHORIZATION, sensitive(&claim.header(named, &signature))?);
        Ok([Some(secret_key), key_id, token].into_iter().flatten().collect())
    }
}

async fn hash_of(run: &RunState, body: &mut RequestBody) -> Result<String, Refusal> {
    let sent = body.gather(&run.gather_slots).await?;
    off_thread(Cost::of_reading(sent.len()), move || Ok(sha256(&sent))).await
}

fn sensitive(text: &str) -> Result<HeaderValue, Refusal> {
    let mut value =
        HeaderValue::try_from(text).or_else(|_| refuse("a part of that key fits in no header"))?;
    value.set_sensitive(true);
    Ok(value)
}
