//! Both sides against tokio-rustls, through a relay that splits, damages or cuts what it sends.

use std::io::{ErrorKind, IoSlice};
use std::sync::Arc;

use certs::{Authority, UpstreamVerifier};
use policy::Host;
use rustls::crypto::ring::DEFAULT_KX_GROUPS;
use rustls::crypto::ring::kx_group::{SECP384R1, X25519};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Tls, client_config, server_name};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Peer = tokio_rustls::TlsStream<TcpStream>;

#[derive(Clone, Copy, Debug)]
struct Case {
    we_serve: bool,
    version: &'static SupportedProtocolVersion,
    /// Of the peer's records, and of the pieces in which they arrive.
    sizes: (Option<usize>, usize),
    /// The peer's, best first.
    groups: &'static [&'static dyn SupportedKxGroup],
}

fn cases(sizes: (Option<usize>, usize)) -> impl Iterator<Item = Case> {
    [true, false].into_iter().flat_map(move |we_serve| {
        [&TLS12, &TLS13].map(|version| Case { we_serve, version, sizes, groups: DEFAULT_KX_GROUPS })
    })
}

async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let far = listener.accept().await.unwrap().0;
    [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
    (near, far)
}

/// Our socket and the peer's.
async fn relayed(piece: usize) -> (TcpStream, TcpStream) {
    let ((ours, near), (far, theirs)) = (sockets().await, sockets().await);
    let ((mut from_us, mut to_us), (mut from_them, mut to_them)) = (near.into_split(), far.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_us, &mut to_them).await });
    tokio::spawn(async move {
        let mut buffer = vec![0; piece];
        while let Ok(count @ 1..) = from_them.read(&mut buffer).await
            && to_us.write_all(&buffer[..count]).await.is_ok()
        {
            tokio::task::yield_now().await;
        }
    });
    (ours, theirs)
}

async fn connected(
    Case { we_serve, version, sizes: (record, piece), groups }: Case,
) -> (Box<dyn Stream>, Peer) {
    let (authority, host) = (Arc::new(Authority::new().unwrap()), Host::parse("localhost").unwrap());
    let root = CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap();
    let verifier = || UpstreamVerifier::new(vec![root.clone()]).unwrap();
    let (tls, (ours, theirs)) = (Tls::new(authority), relayed(piece).await);
    let provider =
        Arc::new(CryptoProvider { kx_groups: groups.into(), ..Arc::unwrap_or_clone(certs::provider()) });
    if we_serve {
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
        let builder = builder.unwrap().dangerous().with_custom_certificate_verifier(Arc::new(verifier()));
        let mut config = builder.with_no_client_auth();
        config.max_fragment_size = record;
        let peer = TlsConnector::from(Arc::new(config)).connect(server_name(&host).unwrap(), theirs);
        let (ours, peer) = tokio::try_join!(tls.accept(ours, &host), peer).unwrap();
        assert_eq!(ours.1.as_ref(), Some(&host));
        return (Box::new(ours.0), peer.into());
    }
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
    let leaf = tls.server_config(&host, false).unwrap().cert_resolver;
    let mut config = builder.unwrap().with_no_client_auth().with_cert_resolver(leaf);
    config.max_fragment_size = record;
    tls.client.get_or_init(|| client_config(verifier()));
    let (ours, peer) =
        tokio::join!(tls.connect(ours, &host, &[]), TlsAcceptor::from(Arc::new(config)).accept(theirs));
    (Box::new(ours.ok().flatten().unwrap()), peer.unwrap().into())
}

fn text(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// Sends `text` in slices of many sizes and closes, while it reads in pieces of many sizes.
async fn exchange(stream: impl Stream + 'static, text: Vec<u8>) -> Vec<u8> {
    const SIZES: [usize; 9] = [1, 0, 200, 16_183, 16_384, 5, 40_000, 16_385, 300_000];
    let (mut reader, mut writer) = tokio::io::split(stream);
    let writing = tokio::spawn(async move {
        let (mut rest, mut sizes) = (&text[..], SIZES.iter().cycle());
        while !rest.is_empty() {
            let mut ahead = rest;
            let slices =
                sizes.by_ref().take(4).map(|size| ahead.split_off(..ahead.len().min(*size)).unwrap());
            rest = &rest[writer.write_vectored(&Vec::from_iter(slices.map(IoSlice::new))).await.unwrap()..];
        }
        writer.shutdown().await.unwrap();
    });
    let mut read = Vec::new();
    for size in SIZES.iter().cycle().filter(|size| **size > 0) {
        let mut buffer = vec![0; *size];
        match reader.read(&mut buffer).await.unwrap() {
            0 => break,
            count => read.extend(&buffer[..count]),
        }
    }
    writing.await.unwrap();
    read
}

#[tokio::test]
async fn bytes_arrive_whole_both_ways_at_once_however_they_are_split() {
    for (sizes, length) in [((Some(32), 1), 500), ((Some(100), 333), 50_000), ((None, 1 << 20), 12 << 20)] {
        for case in cases(sizes) {
            let ((ours, peer), text) = (connected(case).await, text(length));
            let (we_read, they_read) =
                tokio::join!(exchange(ours, text.clone()), exchange(peer, text.clone()));
            assert!(we_read == text && they_read == text, "{case:?}");
        }
    }
}

#[tokio::test]
async fn the_slow_group_is_used_only_with_a_client_that_has_no_other() {
    static SLOW_FIRST: [&dyn SupportedKxGroup; 2] = [SECP384R1, X25519];
    for (groups, agreed) in [(&SLOW_FIRST[..], X25519), (&SLOW_FIRST[..1], SECP384R1)] {
        for case in cases((Some(32), 3)).map(|case| Case { groups, ..case }) {
            let (ours, peer) = connected(case).await;
            let group = peer.get_ref().1.negotiated_key_exchange_group().map(|group| group.name());
            // An upstream chooses for itself.
            assert!(!case.we_serve || group == Some(agreed.name()), "{case:?}");
            assert_eq!(tokio::join!(exchange(ours, text(9)), exchange(peer, text(5))), (text(5), text(9)));
        }
    }
}

#[tokio::test]
async fn a_peer_may_change_its_keys_and_ask_for_new_ones() {
    for case in cases((None, 7)).filter(|case| case.version == &TLS13) {
        let (mut ours, mut peer) = connected(case).await;
        for round in 0..3 {
            match &mut peer {
                Peer::Client(peer) => peer.get_mut().1.refresh_traffic_keys().unwrap(),
                Peer::Server(peer) => peer.get_mut().1.refresh_traffic_keys().unwrap(),
            }
            peer.write_u8(round).await.unwrap();
            let heard = ours.read_u8().await.unwrap();
            ours.write_u8(heard).await.unwrap();
            assert_eq!(peer.read_u8().await.unwrap(), round, "{case:?}");
        }
    }
}

#[tokio::test]
async fn a_cut_or_a_forged_record_is_an_error_after_what_came_before_it() {
    let forged = [&[23, 3, 3, 0, 40][..], &[7; 40]].concat();
    let endings = [
        (&[][..], ErrorKind::UnexpectedEof),
        (&forged[..20], ErrorKind::UnexpectedEof),
        (&forged, ErrorKind::InvalidData),
        // A closing message that is not encrypted.
        (&[21, 3, 3, 0, 2, 1, 0], ErrorKind::InvalidData),
        (b"GET / HTTP/1.1\r\n\r\n", ErrorKind::InvalidData),
    ];
    for (case, (ending, kind)) in cases((None, 1 << 20)).flat_map(|case| endings.map(|it| (case, it))) {
        let (mut ours, mut peer) = connected(case).await;
        peer.write_all(b"genuine").await.unwrap();
        let socket = peer.get_mut().0;
        socket.write_all(ending).await.unwrap();
        socket.shutdown().await.unwrap();
        let mut read = Vec::new();
        for _ in 0..2 {
            assert_eq!(ours.read_to_end(&mut read).await.unwrap_err().kind(), kind, "{case:?} {ending:?}");
        }
        assert_eq!(read, b"genuine");
        if kind == ErrorKind::InvalidData {
            assert!(ours.write_u8(1).await.is_err());
            assert!(peer.read_u8().await.unwrap_err().to_string().contains("received fatal alert"));
        }
    }
}

#[tokio::test]
async fn we_can_still_write_after_the_peer_has_closed_but_not_after_we_have() {
    for case in cases((None, 1 << 20)) {
        let (mut ours, mut peer) = connected(case).await;
        peer.shutdown().await.unwrap();
        assert_eq!(ours.read(&mut [0]).await.unwrap(), 0);
        ours.write_all(b"late").await.unwrap();
        ours.shutdown().await.unwrap();
        assert_eq!(ours.write_u8(1).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        let mut read = Vec::new();
        peer.read_to_end(&mut read).await.unwrap();
        assert_eq!(read, b"late", "{case:?}");
    }
}

#[tokio::test]
async fn a_handshake_message_without_end_fails() {
    let (tls, host) = (Tls::new(Arc::new(Authority::new().unwrap())), Host::parse("localhost").unwrap());
    let root = CertificateDer::from_pem_slice(tls.authority.pem().as_bytes()).unwrap();
    tls.client.get_or_init(|| client_config(UpstreamVerifier::new(vec![root])?));
    for we_serve in [true, false] {
        let (ours, mut theirs) = sockets().await;
        // A hello of 65,000 bytes, at one byte a record.
        let hello = [if we_serve { 1 } else { 2 }, 0, 0xfd, 0xe8].into_iter().chain([0; 60_000]);
        let records = Vec::from_iter(hello.flat_map(|byte| [22, 3, 3, 0, 1, byte]));
        let sending = tokio::spawn(async move { (theirs.write_all(&records).await, theirs) });
        match we_serve {
            true => {
                assert!(tls.accept(ours, &host).await.is_err_and(|it| it.kind() == ErrorKind::InvalidData))
            }
            false => assert!(
                tls.connect(ours, &host, &[]).await.is_err_and(|it| format!("{it:?}").contains("too large"))
            ),
        }
        sending.abort();
    }
}
