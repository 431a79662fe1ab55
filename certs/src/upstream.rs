//! Verifies upstream servers against the host's roots. The checks are rustls's own; this adds the issuer's
//! name to a failure, which is how a user recognises a company's TLS inspection.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::der::element;
use crate::{Error, provider};

const SYSTEM_FOLDER: &str = "/etc/ssl/certs";
const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The server chooses the issuer's name, and it ends up in a message.
const MAX_ISSUER_CHARS: usize = 200;

/// Reads the roots as OpenSSL would.
pub(crate) fn host_roots() -> rustls_native_certs::CertificateResult {
    let mut found = rustls_native_certs::load_native_certs();
    // SSL_CERT_FILE replaces the system's bundle, but only SSL_CERT_DIR replaces its folder.
    if std::env::var_os("SSL_CERT_FILE").is_some() && std::env::var_os("SSL_CERT_DIR").is_none() {
        let folder = rustls_native_certs::load_certs_from_paths(None, Some(Path::new(SYSTEM_FOLDER)));
        found.certs.extend(folder.certs);
    }
    found
}

/// The part of [`host_roots`] that is in one file, which is several times quicker to read than a folder of them.
fn bundled_roots() -> Vec<CertificateDer<'static>> {
    let system = || std::env::var_os("SSL_CERT_DIR").is_none().then(|| SYSTEM_BUNDLE.into());
    let bundle = std::env::var_os("SSL_CERT_FILE").or_else(system);
    rustls_native_certs::load_certs_from_paths(bundle.as_deref().map(Path::new), None).certs
}

fn verifier(certificates: Vec<CertificateDer<'static>>) -> Option<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok()
}

/// rustls's own check of a server's certificate, with the issuer named in each failure.
#[derive(Debug)]
pub struct UpstreamVerifier {
    first: Arc<WebPkiServerVerifier>,
    /// With all the host's roots, which are read when `first` refuses a server. It holds `None` if there are no more.
    wider: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
}

impl UpstreamVerifier {
    /// Trusts the host's roots. Reading them takes milliseconds, so call it at first use.
    pub fn from_system() -> Result<Self, Error> {
        if let Some(first) = verifier(bundled_roots()) {
            return Ok(Self { first, wider: OnceLock::new() });
        }
        let found = host_roots();
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        Self::new(found.certs).map_err(|_| Error::NoRoots(cause))
    }

    /// Trusts only these roots. It fails if none of them can be parsed.
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        let first = verifier(certificates).ok_or(Error::NoRoots(String::new()))?;
        Ok(Self { first, wider: None.into() })
    }
}

impl ServerCertVerifier for UpstreamVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verify = |with: &WebPkiServerVerifier| with.verify_server_cert(leaf, chain, name, ocsp, now);
        let verified = verify(&self.first).or_else(|refusal| {
            self.wider.get_or_init(|| verifier(host_roots().certs)).as_deref().map_or(Err(refusal), verify)
        });
        verified.map_err(|error| {
            let issuer = issuer(leaf).unwrap_or_else(|| "unreadable".into());
            rustls::Error::General(format!("{error} (issuer: {issuer:?})"))
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.first.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.first.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.first.supported_verify_schemes()
    }
}

/// The values of the issuer's name, which is a list of `SET { SEQUENCE { type, value } }`.
fn issuer(leaf: &CertificateDer) -> Option<String> {
    let certificate = webpki::EndEntityCert::try_from(leaf).ok()?;
    let (mut rest, mut values) = (certificate.issuer(), Vec::new());
    while let Some((set, after)) = element(rest) {
        let (_type, value) = element(element(set)?.0)?;
        values.push(String::from_utf8_lossy(element(value)?.0));
        rest = after;
    }
    Some(values.join(", ").chars().take(MAX_ISSUER_CHARS).collect())
}
