//! Scrubs what a WebSocket server sends. A message is never gathered, and never waits for the next.

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::frames::{CONTINUATION, Header, Piece, Reader};
use crate::limits::TUNNEL_BUFFER_BYTES;
use crate::scrub::Scrubber;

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
