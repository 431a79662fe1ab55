//! Relays a WebSocket message by message: scrubbing the server's, and checking the client's.

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::frames::{CONTINUATION, Header, Piece, Reader};
use crate::limits::{MAX_GATHERED_BYTES, TUNNEL_BUFFER_BYTES};
use crate::scrub::Scrubber;

/// A message is never gathered, and never waits for the next.
pub async fn copy_scrubbed(
    server: &mut (impl AsyncRead + Unpin),
    client: &mut (impl AsyncWrite + Unpin),
    scrubber: &Scrubber,
) -> io::Result<()> {
    let (mut reader, mut input, mut held) = (Reader::default(), BytesMut::new(), Vec::new());
    loop {
        input.reserve(TUNNEL_BUFFER_BYTES);
        if server.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        let mut out = Vec::with_capacity(input.len());
        while let Some(piece) = reader.next(&mut input)? {
            pass(piece, scrubber, &mut held, &mut out);
        }
        client.write_all(&out).await?;
        client.flush().await?;
    }
}

/// A message in one frame stays one frame. In a message of several, an end that could begin a value
/// moves to the next fragment, so that a ping between the two need not wait for it.
fn pass(piece: Piece, scrubber: &Scrubber, held: &mut Vec<u8>, out: &mut Vec<u8>) {
    let Piece { header, payload, is_first, is_last } = piece;
    if header.is_control() {
        header.write(out);
        return out.extend(scrubber.replace(&payload).as_deref().unwrap_or(&payload));
    }
    if header.fin && is_first {
        Header { length: header.length + held.len() as u64, ..header }.write(out);
    }
    let clean = scrubber.piece(held, payload.freeze());
    if !header.fin {
        let opcode = if is_first { header.opcode } else { CONTINUATION };
        Header { fin: false, opcode, length: clean.len() as u64 }.write(out);
    }
    out.extend_from_slice(&clean);
    if header.fin && is_last {
        out.extend(scrubber.rest(held));
    }
}

/// Passes on what a client sends, each message only when all of it has arrived and `admit` has accepted it.
pub async fn copy_admitted(
    mut client: impl AsyncRead + Unpin,
    server: &mut (impl AsyncWrite + Unpin),
    admit: impl Fn(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut reader, mut input) = (Reader::default(), BytesMut::new());
    let (mut opcode, mut message) = (CONTINUATION, Vec::new());
    loop {
        input.reserve(TUNNEL_BUFFER_BYTES);
        if client.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        while let Some(Piece { header, payload, is_first, is_last }) = reader.next(&mut input)? {
            if header.is_control() {
                send_masked(server, header.opcode, &payload).await?;
                continue;
            }
            if is_first && header.opcode != CONTINUATION {
                opcode = header.opcode;
            }
            if message.len() + payload.len() > MAX_GATHERED_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            message.extend(payload);
            if header.fin && is_last {
                admit(&message)?;
                send_masked(server, opcode, &std::mem::take(&mut message)).await?;
            }
        }
    }
}

/// A mask protects caches that can read the stream. This one is in TLS, so a mask of zeros will do.
async fn send_masked(server: &mut (impl AsyncWrite + Unpin), opcode: u8, payload: &[u8]) -> io::Result<()> {
    let mut head = Vec::new();
    Header { fin: true, opcode, length: payload.len() as u64 }.write(&mut head);
    head[1] |= 0x80;
    head.extend([0; 4]);
    server.write_all(&head).await?;
    server.write_all(payload).await?;
    server.flush().await
}
