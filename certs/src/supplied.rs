//! An authority that outlasts the process: its certificate and key come as PEM.

use rcgen::{KeyPair, SigningKey};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;

use crate::{Error, der};

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 3;
/// Object identifiers of extensions, with their tag and length.
const BASIC_CONSTRAINTS: [u8; 5] = [6, 3, 0x55, 0x1d, 0x13];
const SUBJECT_KEY_ID: [u8; 5] = [6, 3, 0x55, 0x1d, 0x0e];
const TRUE: [u8; 3] = [1, 1, 0xff];

/// The authority's certificate with any that follow it, and its key. What no client would accept is refused here,
/// where the cause can be named.
pub fn read(certificates: &str, key: &str) -> Result<(Vec<CertificateDer<'static>>, KeyPair), Error> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificates.as_bytes()).collect();
    let chain = chain.unwrap_or_default();
    let (own, names) = (chain.first().and_then(|own| Some((own, der::names(own)?))))
        .ok_or(Error::Supplied("its certificate is not PEM; convert it with `openssl x509`"))?;
    let key = KeyPair::from_pem(key).map_err(|_| {
        Error::Supplied(
            "its key is not unencrypted PKCS #8 for P-256, P-384, Ed25519 or RSA; convert it with \
             `openssl pkcs8 -topk8 -nocrypt`",
        )
    })?;
    let constraints = extension(own, BASIC_CONSTRAINTS);
    if find(own, key.public_key_raw()).is_none() {
        Err(Error::Supplied("the key belongs to another certificate; put the authority's own first"))
    } else if !constraints.is_some_and(|constraints| constraints.starts_with(&TRUE)) {
        Err(Error::Supplied("its certificate may not sign others; make one with basicConstraints=CA:TRUE"))
    } else if has_expired(names.validity).unwrap_or(false) {
        Err(Error::Supplied("its certificate has expired; make a new one"))
    } else {
        Ok((chain, key))
    }
}

pub fn key_id(certificate: &[u8]) -> Option<&[u8]> {
    extension(certificate, SUBJECT_KEY_ID)
}

/// The contents of the element that an extension wraps.
fn extension(certificate: &[u8], id: [u8; 5]) -> Option<&[u8]> {
    let rest = &certificate[find(certificate, &id)? + id.len()..];
    Some(der::element(der::element(rest.strip_prefix(&TRUE).unwrap_or(rest))?.0)?.0)
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len().max(1)).position(|window| window == part)
}

fn has_expired(validity: &[u8]) -> Option<bool> {
    let end = str::from_utf8(der::element(der::element(der::element(validity)?.0)?.1)?.0).ok()?;
    let century = if end.len() == "YYMMDDhhmmssZ".len() { "20" } else { "" };
    let now = OffsetDateTime::from(std::time::SystemTime::now());
    let today = format!("{}{:02}{:02}", now.year(), u8::from(now.month()), now.day());
    Some(format!("{century}{end}") < today)
}

/// `leaf`, signed again with the subject of `authority` as its issuer. Clients compare the two byte for byte, and
/// rcgen cannot write every name, such as one with two `DC` parts.
pub fn reissue(leaf: &[u8], authority: &[u8], key: &KeyPair) -> Option<CertificateDer<'static>> {
    let (fields, rest) = der::element(der::element(leaf)?.0)?;
    let algorithm = &rest[..rest.len() - der::element(rest)?.1.len()];
    let old = der::names(leaf)?.issuer;
    let at = find(fields, old)?;
    let fields = [&fields[..at], der::names(authority)?.subject, &fields[at + old.len()..]].concat();
    let signed = wrap(SEQUENCE, &fields)?;
    let signature = wrap(BIT_STRING, &[&[0][..], &key.sign(&signed).ok()?].concat())?;
    Some(wrap(SEQUENCE, &[&signed[..], algorithm, &signature].concat())?.into())
}

fn wrap(tag: u8, contents: &[u8]) -> Option<Vec<u8>> {
    let mut element = match u16::try_from(contents.len()).ok()?.to_be_bytes() {
        [0, length @ 0..=0x7f] => vec![tag, length],
        [0, length] => vec![tag, 0x81, length],
        [high, low] => vec![tag, 0x82, high, low],
    };
    element.extend(contents);
    Some(element)
}
