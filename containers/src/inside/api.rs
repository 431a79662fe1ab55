//! Calls podman's own API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::clients::SOCKET;

/// The reply to `method` on one of a container's endpoints, unless the call has failed. In HTTP/1.0 it comes whole.
pub(super) fn call(method: &str, id: &str, endpoint: &str) -> Option<Value> {
    let (mut socket, mut reply) = (UnixStream::connect(SOCKET).ok()?, String::new());
    write!(
        socket,
        "{method} /v4.0.0/libpod/containers/{id}/{endpoint} HTTP/1.0\r\nContent-Length: 0\r\n\r\n"
    )
    .ok()?;
    socket.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    head.split(' ').nth(1)?.starts_with('2').then(|| serde_json::from_str(body).unwrap_or_default())
}
