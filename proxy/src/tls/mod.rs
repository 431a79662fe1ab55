//! TLS with the jail, under the run's authority, and with upstreams, under the host's roots.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::{Arc, OnceLock};

use certs::{Authority, UpstreamVerifier};
use parking_lot::Mutex;
use policy::Host;
use rustls::pki_types::ServerName;
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert};
use rustls::sign::SingleCertAndKey;
use rustls::{AlertDescription, ClientConfig, NamedGroup, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, client, server};

use crate::buffering::ReadAhead;
use crate::limits::{CLIENT_IDLE, DIAL_WAIT, MAX_NAMES, TLS_WRITE_BYTES};
use crate::refusal::{Reason, Refusal};

/// Boxed, since each future that a stream passes through would keep room for it.
pub type FromJail = Box<server::TlsStream<ReadAhead<TcpStream>>>;
pub type ToUpstream = Box<client::TlsStream<ReadAhead<TcpStream>>>;

/// The first byte of a TLS handshake.
pub const TLS_HANDSHAKE: u8 = 0x16;

pub const H2: &[u8] = b"h2";
pub const HTTP1: &[u8] = b"http/1.1";
/// Best first.
const PROTOCOLS: [&[u8]; 3] = [H2, HTTP1, b"http/1.0"];

/// A server takes the client's favourite group. Some clients put P-384 first, whose handshake costs six times as much.
const QUICK_GROUPS: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

/// The TLS configurations of a run, each built at first use.
pub struct Tls {
    authority: Arc<Authority>,
    /// With all groups, and with only the quick ones.
    server: [OnceLock<Result<ServerConfig, rustls::Error>>; 2],
    /// The fingerprint of each client that has accepted a host's certificate.
    trusting: Mutex<HashSet<u64>>,
    pub upstream: UpstreamTls,
}

/// The client's side, which reads the system's roots at first use.
#[derive(Default)]
pub struct UpstreamTls {
    pub config: OnceLock<Result<Arc<ClientConfig>, certs::Error>>,
}

impl Tls {
    pub fn new(authority: Arc<Authority>) -> Self {
        Self {
            authority,
            server: Default::default(),
            trusting: Mutex::default(),
            upstream: UpstreamTls::default(),
        }
    }

    /// Completes the handshake for whatever name the client asks for, so that a refusal can be read.
    /// Returns that name, which the caller must compare with `dialled`.
    pub async fn accept(&self, client: TcpStream, dialled: &Host) -> io::Result<(FromJail, Option<Host>)> {
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), ReadAhead::new(client)).await?;
            let sni =
                start.client_hello().server_name().map(Host::parse).transpose().map_err(io::Error::other)?;
            let groups = start.client_hello().named_groups().unwrap_or_default();
            let is_quick = groups.iter().any(|group| QUICK_GROUPS.contains(group));
            let mut config = self.server_config(sni.as_ref().unwrap_or(dialled), is_quick)?;
            // To a client that offers none of these, no protocol is named: it may still speak HTTP.
            if start
                .client_hello()
                .alpn()
                .is_some_and(|mut offers| offers.any(|offer| PROTOCOLS.contains(&offer)))
            {
                config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
            }
            let fingerprint = fingerprint(&start.client_hello(), dialled);
            let stream = start.into_stream(Arc::new(config)).into_fallible().await;
            let mut stream =
                stream.map_err(|(error, socket)| self.blame(error, socket.get_ref(), fingerprint))?;
            stream.get_mut().1.set_buffer_limit(Some(TLS_WRITE_BYTES));
            let mut trusting = self.trusting.lock();
            if trusting.len() < MAX_NAMES {
                trusting.insert(fingerprint);
            }
            Ok((Box::new(stream), sni))
        };
        timeout(CLIENT_IDLE, handshake).await?
    }

    /// Hanging up is how Node rejects a certificate, and also how any client drops a spare connection. The latter becomes
    /// a bare end of input, like that of a client which never began.
    fn blame(&self, error: io::Error, socket: &TcpStream, fingerprint: u64) -> io::Error {
        // A socket that was closed before the certificate came has answered it with a reset.
        let never_saw_it = matches!(socket.take_error(), Ok(Some(_)));
        let is_spare = never_saw_it || self.trusting.lock().contains(&fingerprint);
        if error.kind() == io::ErrorKind::UnexpectedEof && is_spare { error.kind().into() } else { error }
    }

    fn server_config(&self, host: &Host, is_quick: bool) -> io::Result<ServerConfig> {
        let leaf = self.authority.leaf(&server_name(host)?.to_str()).map_err(io::Error::other)?;
        let leaf: Arc<dyn ResolvesServerCert> = Arc::new(SingleCertAndKey::from(leaf));
        // Clones share one session cache, so clients can resume.
        let shared = self.server[usize::from(is_quick)].get_or_init(|| {
            let mut provider = Arc::unwrap_or_clone(certs::provider());
            provider.kx_groups.retain(|group| !is_quick || QUICK_GROUPS.contains(&group.name()));
            let builder = ServerConfig::builder_with_provider(provider.into());
            let builder = builder.with_safe_default_protocol_versions()?;
            Ok(builder.with_no_client_auth().with_cert_resolver(leaf.clone()))
        });
        let mut config = shared.clone().map_err(io::Error::other)?;
        config.cert_resolver = leaf;
        Ok(config)
    }
}

impl UpstreamTls {
    /// The first call reads the system's roots, which takes milliseconds.
    pub fn config(&self) -> Result<Arc<ClientConfig>, Refusal> {
        let config = self.config.get_or_init(|| client_config(UpstreamVerifier::from_system()?)).as_ref();
        config.cloned().map_err(|error| Refusal::upstream("cannot verify it", error))
    }

    /// `None` if the server speaks none of `protocols`.
    pub async fn connect(
        &self,
        stream: TcpStream,
        host: &Host,
        protocols: &[&[u8]],
    ) -> Result<Option<ToUpstream>, Refusal> {
        let config = self.config()?;
        let protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let handshake = async {
            let connecting = TlsConnector::from(config)
                .with_alpn(protocols)
                .connect(server_name(host)?, ReadAhead::new(stream));
            let mut stream = timeout(DIAL_WAIT, connecting).await??;
            stream.get_mut().1.set_buffer_limit(Some(TLS_WRITE_BYTES));
            io::Result::Ok(Box::new(stream))
        };
        handshake.await.map(Some).or_else(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => Ok(None),
            Some(rustls::Error::General(verdict)) => Err(Refusal::new(
                Reason::Upstream,
                format!(
                    "{verdict}; nothing was sent. The user can trust an issuer by naming it in SSL_CERT_FILE"
                ),
            )),
            _ => Err(Refusal::upstream("the TLS handshake failed", &error)),
        })
    }
}

pub fn client_config(verifier: UpstreamVerifier) -> Result<Arc<ClientConfig>, certs::Error> {
    let config = ClientConfig::builder_with_provider(certs::provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config))
}

/// Tells one TLS library, as one program sets it up, from another, for one host.
fn fingerprint(hello: &ClientHello, host: &Host) -> u64 {
    // Browsers add a random value of this form to each list.
    let is_grease = |value: &u16| value & 0x0f0f == 0x0a0a;
    let suites = hello.cipher_suites().iter().map(|suite| u16::from(*suite));
    let schemes = hello.signature_schemes().iter().map(|scheme| u16::from(*scheme));
    let offers = Vec::from_iter(suites.chain(schemes).filter(|value| !is_grease(value)));
    let protocols = Vec::from_iter(hello.alpn().into_iter().flatten());
    let mut hasher = DefaultHasher::new();
    (host, offers, protocols).hash(&mut hasher);
    hasher.finish()
}

pub fn server_name(host: &Host) -> io::Result<ServerName<'static>> {
    match host.ip() {
        Some(address) => Ok(address.into()),
        None => ServerName::try_from(host.to_string()).map_err(io::Error::other),
    }
}
