//! Serves HTTP/2 to the jail. Each stream is a request like any other, and is judged on its own.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::BufReader;

use super::protocol::JailStream;
use crate::asker::Asker;
use crate::buffering::Batched;
use crate::exchange;
use crate::exchange::connection::Connection;
use crate::limits::{CLIENT_STREAM_WINDOW, MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_STREAMS};

/// How the connection's preface begins. No HTTP/1 method has this name.
pub const PREFACE: &[u8] = b"PRI ";

/// Extended CONNECT is not offered, so a browser opens its WebSockets over HTTP/1.1.
pub async fn serve(connection: Arc<Connection>, client: BufReader<impl JailStream>) {
    let asker = Asker::current();
    let service = service_fn(|request| {
        let connection = connection.clone();
        connection.count_request();
        Asker::scope(asker, async move { Ok::<_, Infallible>(exchange::serve(&connection, request).await) })
    });
    let server = Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_STREAMS)
        // A browser that leaves a page cancels all its streams at once.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .initial_stream_window_size(CLIENT_STREAM_WINDOW)
        // Room for every stream, so that stalled uploads never hold up the others.
        .initial_connection_window_size(CLIENT_STREAM_WINDOW * MAX_STREAMS)
        .max_send_buf_size(MAX_BUFFER_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(Batched::new(client)), service);
    let mut server = std::pin::pin!(server);
    let served = tokio::select! {
        biased;
        served = &mut server => served,
        () = connection.proxy.retired() => {
            server.as_mut().graceful_shutdown();
            server.await
        }
    };
    connection.log_end(served.as_ref().err().filter(|error| error.is_parse()));
}
