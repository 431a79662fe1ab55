//! Tells which protocol a connection from the jail must speak, and serves it in that protocol.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Host, Permit, Request, Verdict};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::listen::Serving;
use super::refused_name::refuse_host_name;
use super::short_name::full_name;
use super::{http1, http2, passthrough, tunnel};
use crate::api::Proxy;
use crate::database::{self, Route};
use crate::decide::consent::ConsentRequest;
use crate::exchange::connection::Connection;
use crate::limits::{CLIENT_IDLE, FIRST_BYTES_WAIT, SSH_GREETING_WAIT};
use crate::refusal::{Refusal, decide};
use crate::run::check_host_name;
use crate::run::record::PendingEvent;
use crate::ssh;
use crate::tls::{FromJail, TLS_HANDSHAKE};

/// The jail's end of a connection, with or without TLS.
pub trait JailStream: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    fn socket(&self) -> &TcpStream;
}

impl JailStream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl JailStream for FromJail {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0.get_ref()
    }
}

#[derive(PartialEq)]
enum Protocol {
    Tls,
    Http,
    /// The client has sent nothing so far.
    Silent,
    /// The client left without sending anything.
    Gone,
    Other,
}

/// Boxed, so that the request path is compiled once, here, and not again in each crate that awaits it.
pub fn serve(proxy: Arc<Proxy>, client: TcpStream, dialled: Host, port: u16) -> Serving {
    Box::pin(async move {
        proxy.run.refresh_indexes().await;
        let host = full_name(&proxy, &dialled, port).await.unwrap_or_else(|| dialled.clone());
        let serving = std::pin::pin!(serve_by_protocol(proxy.clone(), client, host.clone(), dialled, port));
        proxy.while_allowed(&host, port, serving).await;
    })
}

async fn serve_by_protocol(proxy: Arc<Proxy>, client: TcpStream, host: Host, dialled: Host, port: u16) {
    let opened = Instant::now();
    if let Some(found) = check_host_name(&proxy.run, &host, port) {
        return Box::pin(refuse_host_name(&proxy, client, &host, port, found)).await;
    }
    if is_ssh(&proxy, &client, &host, port).await {
        return Box::pin(ssh::serve(proxy.ssh.clone(), client, host, port)).await;
    }
    if proxy.policy().is_passthrough(&host, port)
        && let Ok(permit) = decide(&proxy.policy(), &host, port)
    {
        return Box::pin(passthrough::serve(&proxy.dialer, client, &permit, &dialled)).await;
    }
    let logins = proxy.run.vault.databases.at(&dialled, port);
    if !logins.is_empty() && !proxy.policy().inspects(&host, port) {
        let route = Route::Remote { opened, permit: None };
        return Box::pin(database::serve(&proxy, client, &host, &logins, route)).await;
    }
    let tls = match port {
        443 => true,
        80 => false,
        _ => match decide(&proxy.policy(), &host, port) {
            Ok(_)
                if proxy.run.binds(&host, port)
                    || proxy.policy().inspects(&host, port)
                    || proxy.registries.expects(&host, port) =>
            {
                sniff_protocol(&client, CLIENT_IDLE).await == Protocol::Tls
            }
            Ok(permit) => return Box::pin(tunnel::serve(&proxy.dialer, client, &permit, &[])).await,
            Err(refusal) => {
                let mut protocol = sniff_protocol(&client, FIRST_BYTES_WAIT).await;
                // A registry never speaks first, so this is a spare connection that may be used later.
                if protocol == Protocol::Silent && proxy.has_grant(&host, port) {
                    protocol = sniff_protocol(&client, CLIENT_IDLE).await;
                }
                // Plain HTTP is asked about when its request has been read. TLS may hold any protocol.
                let consent = match protocol {
                    Protocol::Gone => return,
                    Protocol::Http => None,
                    _ => {
                        Box::pin(consent_to_tunnel(&proxy, &host, port, opened, protocol == Protocol::Tls))
                            .await
                    }
                };
                match (consent.unwrap_or(Err(refusal)), protocol) {
                    (Ok(permit), _) => {
                        return Box::pin(tunnel::serve(&proxy.dialer, client, &permit, &[])).await;
                    }
                    (Err(refusal), Protocol::Other | Protocol::Silent) => {
                        PendingEvent::new(&proxy.run, &host, port).refusal = Some(refusal);
                        return tunnel::reset(client);
                    }
                    (Err(_), protocol) => protocol == Protocol::Tls,
                }
            }
        },
    };
    proxy.warm_up();
    let mut connection = Box::new(Connection::new(proxy, host, port, tls, opened));
    connection.dialled = dialled;
    if !tls {
        return Box::pin(serve_http(connection, client)).await;
    }
    // Boxed, so that the handshake's state is freed while the connection lives on.
    let serving = match Box::pin(connection.proxy.tls.accept(client, &connection.dialled)).await {
        Ok((stream, sni)) => {
            connection.sni = sni;
            Box::pin(serve_http(connection, stream))
        }
        // It left with no word on our certificate, as a client does that only tries the port or had it to spare.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::UnexpectedEof
                    | ErrorKind::ConnectionReset
                    | ErrorKind::BrokenPipe
                    | ErrorKind::TimedOut
            ) && error.get_ref().is_none() =>
        {
            return connection.log_unserved(None);
        }
        Err(error) => return connection.log_unserved(Some(Refusal::handshake(&error))),
    };
    serving.await;
}

/// Whether the connection is SSH that the proxy ends. An allowed tunnel is never looked into.
async fn is_ssh(proxy: &Proxy, client: &TcpStream, host: &Host, port: u16) -> bool {
    if matches!(port, policy::SSH_PORT | ssh::NO_PORT) {
        return true;
    }
    let is_read =
        || matches!(port, 80 | 443) || proxy.run.binds(host, port) || proxy.policy().inspects(host, port);
    if (proxy.policy().is_passthrough(host, port) || !is_read())
        && decide(&proxy.policy(), host, port).is_ok()
    {
        return false;
    }
    let mut start = [0; 4];
    timeout(SSH_GREETING_WAIT, client.peek(&mut start)).await.is_ok() && start == *b"SSH-"
}

/// Looks at the client's first bytes without taking them.
async fn sniff_protocol(client: &TcpStream, wait: Duration) -> Protocol {
    let mut start = [0; 16];
    let Ok(peeked) = timeout(wait, client.peek(&mut start)).await else { return Protocol::Silent };
    let Ok(length @ 1..) = peeked else { return Protocol::Gone };
    let method = start.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    match (method, &start[method..length]) {
        (0, [TLS_HANDSHAKE, ..]) => Protocol::Tls,
        (3.., [b' ', b'/' | b'*', ..]) => Protocol::Http,
        _ => Protocol::Other,
    }
}

/// The version is told by the first bytes: some clients offer HTTP/2 in TLS and then do not use it.
async fn serve_http(mut connection: Box<Connection>, client: impl JailStream) {
    let mut client = BufReader::with_capacity(http2::PREFACE.len(), client);
    match timeout(CLIENT_IDLE, client.fill_buf()).await {
        Ok(Ok(http2::PREFACE)) => {
            connection.upstream.prefer_http2();
            Box::pin(http2::serve(Arc::from(connection), client)).await;
        }
        Ok(Ok([_, ..])) => Box::pin(http1::serve(&connection, client)).await,
        _ => connection.log_end(None),
    }
}

/// Asks about a connection that would be relayed unread. `None` if the policy does not leave that to the user.
async fn consent_to_tunnel(
    proxy: &Arc<Proxy>,
    host: &Host,
    port: u16,
    opened: Instant,
    may_be_http: bool,
) -> Option<Result<Permit, Refusal>> {
    let Verdict::Ask(question) = proxy.policy().decide(host, port) else { return None };
    if proxy.run.binds(host, port) || proxy.policy().needs_requests(host, port) {
        return None;
    }
    if may_be_http {
        if !proxy.can_ask() {
            return None;
        }
        // A company's registry may be on any port, and only discovery can tell.
        let _ = proxy.judge(host, port, &Request::new("GET", "/", false)).await;
        if proxy.has_grant(host, port) {
            return None;
        }
    }
    let mut record = PendingEvent::new(&proxy.run, host, port);
    let outcome = proxy
        .consent
        .ask(question, ConsentRequest { host, port, opened, request: None, next: None }, &mut record)
        .await;
    record.discard();
    Some(outcome)
}
