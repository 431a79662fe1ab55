//! The web: HTTP on port 80 and HTTPS on port 443, for every name and at every address of the world.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderName};
use hyper::{Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::LazyConfigAcceptor;

use super::authority::Authority;
use super::{FORGED, Internet, World};

pub type Route = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Request {
    /// An index into [`World::connections`].
    pub connection: usize,
    /// The name in the TLS handshake; `None` over plain HTTP.
    pub sni: Option<String>,
    pub version: Version,
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    pub headers: HeaderMap,
    /// As much as has arrived. A route is called once it is whole.
    pub body: Vec<u8>,
}

pub struct Reply(Response<Chunks>);

struct Chunks(mpsc::Receiver<Bytes>);

impl World {
    /// Answers requests whose target starts with `prefix`. The latest route wins; the rest get `hello`.
    pub fn route(&self, prefix: &str, route: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.internet.routes.lock().push((prefix.into(), Arc::new(route)));
    }

    /// Makes later TLS handshakes offer HTTP/2 as well.
    pub fn offer_h2(&self) {
        *self.internet.offers_h2.lock() = true;
    }

    pub fn offer_only_h2(&self) {
        self.offer_h2();
        *self.internet.refuses_http1.lock() = true;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.internet.requests.lock().clone()
    }

    /// The target of each request so far.
    pub fn targets(&self) -> Vec<String> {
        self.internet.requests.lock().iter().map(|request| request.target.clone()).collect()
    }
}

impl Request {
    /// A header's value; empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Whether `text` is anywhere in the target, the headers or the body.
    pub fn mentions(&self, text: &str) -> bool {
        let in_header = |value: &[u8]| String::from_utf8_lossy(value).contains(text);
        self.target.contains(text)
            || self.text().contains(text)
            || self.headers.values().any(|value| in_header(value.as_bytes()))
    }
}

impl Reply {
    /// Status 200, with a declared length.
    pub fn ok(body: impl Into<Bytes>) -> Self {
        let body = body.into();
        let length = body.len().to_string();
        Self::stream(move |send| send(&body)).header(CONTENT_LENGTH.as_str(), &length)
    }

    /// Status 200. `produce` runs on its own thread, and each piece that it sends goes out at once.
    pub fn stream(produce: impl FnOnce(&dyn Fn(&[u8])) + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        // A client may hang up early.
        let send = move |piece: &[u8]| drop(sender.blocking_send(Bytes::copy_from_slice(piece)));
        std::thread::spawn(move || produce(&send));
        Self(Response::new(Chunks(receiver)))
    }

    pub fn status(mut self, code: u16) -> Self {
        *self.0.status_mut() = code.try_into().expect("a status code");
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().expect("a header name");
        self.0.headers_mut().append(name, value.parse().expect("a header value"));
        self
    }
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|piece| piece.map(|bytes| Ok(Frame::data(bytes))))
    }
}

struct Origin {
    internet: Arc<Internet>,
    trusted: Authority,
    forged: Authority,
}

pub fn serve(internet: Arc<Internet>, trusted: Authority) {
    let origin = Arc::new(Origin { internet, trusted, forged: Authority::new("Forged CA") });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    for port in [80, 443] {
        // The IPv6 wildcard takes IPv4 too; the second address serves a kernel without IPv6.
        let listener = runtime.block_on(async {
            match TcpListener::bind(("::", port)).await {
                Ok(listener) => listener,
                Err(_) => TcpListener::bind(("0.0.0.0", port)).await.expect("the world's ports are free"),
            }
        });
        let origin = origin.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(origin.clone().accept(stream));
            }
        });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
}

impl Origin {
    async fn accept(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let local = stream.local_addr()?;
        let address = local.ip().to_canonical().to_string();
        let connection = {
            let mut connections = self.internet.connections.lock();
            connections.push(format!("{address}:{}", local.port()));
            connections.len() - 1
        };
        if local.port() == 80 {
            return self.speak_http(stream, connection, None).await;
        }
        let handshake = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let name = handshake.client_hello().server_name().unwrap_or(&address).to_owned();
        let mut config = if address == FORGED { &self.forged } else { &self.trusted }.server(&name);
        if *self.internet.offers_h2.lock() {
            config.alpn_protocols.push(b"h2".into());
        }
        if !*self.internet.refuses_http1.lock() {
            config.alpn_protocols.push(b"http/1.1".into());
        }
        let stream = handshake.into_stream(Arc::new(config)).await?;
        self.speak_http(stream, connection, Some(name)).await
    }

    async fn speak_http(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        connection: usize,
        sni: Option<String>,
    ) -> io::Result<()> {
        let service =
            hyper::service::service_fn(move |request| self.clone().answer(request, connection, sni.clone()));
        let builder = auto::Builder::new(TokioExecutor::new());
        builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    async fn answer(
        self: Arc<Self>,
        mut request: hyper::Request<Incoming>,
        connection: usize,
        sni: Option<String>,
    ) -> io::Result<Response<Chunks>> {
        // After a 101, whatever arrives is sent back.
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
            tokio::io::copy(&mut from, &mut to).await.ok()
        });
        let (head, mut body) = request.into_parts();
        let target = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        let (version, method, headers) = (head.version, head.method.to_string(), head.headers);
        let index = {
            let mut requests = self.internet.requests.lock();
            requests.push(Request { connection, sni, version, method, target, headers, body: Vec::new() });
            requests.len() - 1
        };
        while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            if let Some(data) = frame.map_err(io::Error::other)?.data_ref() {
                self.internet.requests.lock()[index].body.extend_from_slice(data);
            }
        }
        let request = self.internet.requests.lock()[index].clone();
        let matches = |(prefix, _): &&(String, Route)| request.target.starts_with(prefix);
        let route = self.internet.routes.lock().iter().rfind(matches).map(|(_, route)| route.clone());
        // A route may block, to wait for the test.
        let reply =
            tokio::task::spawn_blocking(move || route.map_or_else(|| Reply::ok("hello"), |r| r(&request)));
        Ok(reply.await?.0)
    }
}
