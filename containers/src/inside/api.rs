//! Calls podman's own API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::Value;

use crate::clients::SOCKET;

/// The last line of the reply to `method` on `endpoint`, unless the call has failed. In HTTP/1.0 it comes whole.
pub(super) fn call(method: &str, endpoint: &str) -> Option<Value> {
    call_at(SOCKET.as_ref(), method, endpoint)
}

/// The same, on another socket than the clients'.
pub(super) fn call_at(socket: &Path, method: &str, endpoint: &str) -> Option<Value> {
    let (mut socket, mut reply) = (UnixStream::connect(socket).ok()?, String::new());
    let request = format!("{method} /v4.0.0/libpod/{endpoint} HTTP/1.0\r\nContent-Length: 0\r\n\r\n");
    socket.write_all(request.as_bytes()).and_then(|()| socket.read_to_string(&mut reply)).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let last = body.lines().last().and_then(|line| serde_json::from_str(line).ok());
    head.split(' ').nth(1)?.starts_with('2').then(|| last.unwrap_or_default())
}
