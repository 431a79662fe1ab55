//! Certificates on both sides of the proxy: the authority that the jail trusts, and the check of upstreams.

mod authority;
mod der;
mod sqlite;
mod stores;
mod supplied;
mod upstream;

pub use authority::Authority;
pub use stores::Roots;
pub use upstream::UpstreamVerifier;

/// The cryptography of every TLS connection.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot use the certificate's key: {0}")]
    Key(#[from] rustls::Error),
    #[error("cannot use the CA: {0}")]
    Supplied(&'static str),
    #[error("the system gave no random bytes")]
    Random,
    #[error("no trusted root certificates{0}; install ca-certificates, or set SSL_CERT_FILE")]
    NoRoots(String),
}
