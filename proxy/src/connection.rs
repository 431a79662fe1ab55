//! One connection from the jail: which protocol it must speak, and serving it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use policy::Host;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::limits::{CLIENT_IDLE, FIRST_BYTES_WAIT, MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::log::Record;
use crate::refusal::{Reason, Refusal, decide, with_causes};
use crate::upstream::Upstream;
use crate::{Proxy, exchange, passthrough, tunnel};

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// What the requests of one connection share.
pub struct Connection {
    pub proxy: Arc<Proxy>,
    /// The host whose address the client dialled.
    pub host: Host,
    pub port: u16,
    pub tls: bool,
    pub sni: Option<Host>,
    pub upstream: Upstream,
    had_request: AtomicBool,
}

#[derive(PartialEq)]
enum Opening {
    Tls,
    Http,
    Other,
}

pub async fn serve(proxy: Arc<Proxy>, client: TcpStream, host: Host, port: u16) {
    if proxy.policy.is_passthrough(&host, port)
        && let Ok(permit) = decide(&proxy.policy, &host, port)
    {
        return Box::pin(passthrough::serve(&proxy, client, &permit)).await;
    }
    let tls = match port {
        443 => true,
        80 => false,
        _ => match decide(&proxy.policy, &host, port) {
            Ok(_) if proxy.binds(&host, port) || proxy.policy.inspects(&host, port) => {
                opening(&client, CLIENT_IDLE).await == Opening::Tls
            }
            Ok(permit) => return tunnel::serve(&proxy, client, &permit, &[]).await,
            Err(refusal) => match opening(&client, FIRST_BYTES_WAIT).await {
                Opening::Other => {
                    Record::new(&proxy, &host, port).refusal = Some(refusal);
                    return tunnel::reset(client);
                }
                opening => opening == Opening::Tls,
            },
        },
    };
    let upstream = Upstream::new(proxy.clone(), (host.clone(), port, tls));
    let mut connection =
        Connection { proxy, host, port, tls, sni: None, upstream, had_request: false.into() };
    if !tls {
        return connection.serve_http(client).await;
    }
    // Boxed, so that the handshake's state is freed while the connection lives on.
    match Box::pin(connection.proxy.tls.accept(client, &connection.host)).await {
        Ok((stream, sni)) => {
            connection.sni = sni;
            connection.serve_http(stream).await;
        }
        Err(error) => connection.log_unserved(Some(Refusal::handshake(&error))),
    }
}

/// Looks at the client's first bytes without taking them.
async fn opening(client: &TcpStream, wait: Duration) -> Opening {
    let mut start = [0; 16];
    let Ok(Ok(length)) = timeout(wait, client.peek(&mut start)).await else { return Opening::Other };
    let method = start.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    match (method, &start[method..length]) {
        (0, [TLS_HANDSHAKE, ..]) => Opening::Tls,
        (3.., [b' ', b'/', ..]) => Opening::Http,
        _ => Opening::Other,
    }
}

impl Connection {
    async fn serve_http(&self, client: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| async move {
            self.had_request.store(true, Ordering::Relaxed);
            Ok::<_, Infallible>(exchange::serve(self, request).await)
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(CLIENT_IDLE)
            .max_buf_size(MAX_BUFFER_BYTES)
            .max_header_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service)
            .await;
        match served {
            Err(error) if error.is_parse() => self
                .log_unserved(Some(Refusal::new(Reason::Protocol, with_causes("it is not HTTP/1", &error)))),
            _ if !self.had_request.load(Ordering::Relaxed) => self.log_unserved(None),
            _ => {}
        }
    }

    /// Logs what never became a request. An allowed client that connects and says nothing is no event.
    fn log_unserved(&self, fault: Option<Refusal>) {
        let refused = decide(&self.proxy.policy, &self.host, self.port).err();
        if let Some(refusal) = refused.or(fault) {
            Record::new(&self.proxy, &self.host, self.port).refusal = Some(refusal);
        }
    }
}
