//! Relays a WebSocket message by message: scrubbing the server's, and checking the client's.

use std::io;

use bytes::BytesMut;
use scan::Keep;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::upgrade::ClientChecks;
use crate::exfil::stream_scan::StreamScan;
use crate::exfil::{Remedy, model};
use crate::limits::{MAX_GATHERED_BYTES, SENT_PIECE_BYTES, TUNNEL_BUFFER_BYTES};
use crate::long_work::{Cost, Pace, off_thread};
use crate::message::body::append_up_to;
use crate::message::frames::{CONTINUATION, FramePiece, FrameReader, Header, apply_mask};
use crate::refusal::{Reason, Refusal};
use crate::secrets::scrub::Scrubber;

const PLACE: &str = "a WebSocket message";

/// A message is never gathered, and never waits for the next.
pub async fn copy_scrubbed(
    server: &mut (impl AsyncRead + Unpin),
    client: &mut (impl AsyncWrite + Unpin),
    scrubber: &Scrubber,
) -> io::Result<()> {
    let (mut reader, mut input, mut held) = (FrameReader::default(), BytesMut::new(), Vec::new());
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
fn pass(piece: FramePiece, scrubber: &Scrubber, held: &mut Vec<u8>, out: &mut Vec<u8>) {
    let FramePiece { header, payload, is_first, is_last, .. } = piece;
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

/// Passes on what a client sends, without its secrets. A clean message in one frame goes out byte for byte.
pub async fn copy_checked(
    mut client: impl AsyncRead + Unpin,
    server: &mut (impl AsyncWrite + Unpin),
    checks: &ClientChecks,
) -> io::Result<()> {
    let (mut reader, mut input) = (FrameReader::default(), BytesMut::new());
    let mut stream_scan = StreamScan::new(checks.scan_context.clone(), PLACE, checks.remedy, None);
    let (mut writer, mut message) = (FrameWriter::default(), Vec::new());
    let needs_whole = checks.check.is_some() || checks.remedy == Remedy::OnlyStrip;
    let refused = |refusal| checks.refused(refusal);
    loop {
        input.reserve(TUNNEL_BUFFER_BYTES);
        if client.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        let unreadable = |_: &io::Error| {
            refused(Refusal::new(Reason::Protocol, "it sent something other than plain WebSocket frames"));
        };
        while let Some(piece) = reader.next(&mut input).inspect_err(unreadable)? {
            let FramePiece { header, mut payload, mask, is_first, is_last } = piece;
            let ends = header.fin && is_last;
            if header.is_control() {
                stream_scan.scan_context.clean(&mut payload, PLACE, checks.remedy).map_err(refused)?;
                let mut control = FrameWriter { opcode: header.opcode, ..FrameWriter::default() };
                control.begin(true, header.length, mask);
                control.send(&payload, server).await?;
                continue;
            }
            if is_first && header.opcode != CONTINUATION {
                writer.opcode = header.opcode;
            }
            if needs_whole {
                append_up_to(&mut message, &payload, MAX_GATHERED_BYTES)?;
                if ends {
                    let clean = whole(checks, &mut stream_scan, std::mem::take(&mut message))
                        .await
                        .map_err(refused)?;
                    writer.begin(true, clean.len() as u64, mask);
                    writer.send(&clean, server).await?;
                }
                continue;
            }
            // What earlier fragments left held moves to the last, so that a ping between them need not wait.
            if header.fin && is_first {
                writer.begin(true, header.length + stream_scan.held() as u64, mask);
            }
            let clean;
            (stream_scan, clean) =
                stream_scan.pass(payload.freeze(), ends.then_some(Keep::Nothing)).await.map_err(refused)?;
            if !header.fin && !clean.is_empty() {
                writer.begin(false, clean.len() as u64, mask);
            }
            if ends || !clean.is_empty() {
                writer.send(&clean, server).await?;
            }
            if ends {
                stream_scan.restart();
            }
        }
    }
}

/// Checks and strips a message to a model.
async fn whole(
    checks: &ClientChecks,
    stream_scan: &mut StreamScan,
    mut message: Vec<u8>,
) -> Result<Vec<u8>, Refusal> {
    let (mut scan_context, check) = (stream_scan.scan_context.clone(), checks.check.clone());
    (stream_scan.scan_context, message) = off_thread(Cost::of_scanning(&message), move || {
        model::strip(&mut scan_context, &mut message, PLACE)?;
        check.iter().try_for_each(|check| check.message(&message))?;
        Ok((scan_context, message))
    })
    .await?;
    Ok(message)
}

/// Writes a client's frames.
#[derive(Default)]
struct FrameWriter {
    /// Of the next frame.
    opcode: u8,
    /// A header that goes out with the first of its payload.
    head: Vec<u8>,
    mask: Option<[u8; 4]>,
    sent: u64,
    pace: Pace,
}

impl FrameWriter {
    fn begin(&mut self, fin: bool, length: u64, mask: Option<[u8; 4]>) {
        self.head.clear();
        Header { fin, opcode: std::mem::replace(&mut self.opcode, CONTINUATION), length }
            .write(&mut self.head);
        if let Some(mask) = mask {
            self.head[1] |= 0x80;
            self.head.extend(mask);
        }
        (self.mask, self.sent) = (mask, 0);
    }

    /// A large payload goes in pieces, between which other traffic has its turn.
    async fn send(&mut self, payload: &[u8], server: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let mut out = std::mem::take(&mut self.head);
        for piece in payload.chunks(SENT_PIECE_BYTES) {
            self.pace.after(piece.len()).await;
            let start = out.len();
            out.extend_from_slice(piece);
            apply_mask(&mut out[start..], self.mask, self.sent);
            self.sent += piece.len() as u64;
            server.write_all(&out).await?;
            out.clear();
        }
        // The header is still here if its frame is empty.
        server.write_all(&out).await?;
        server.flush().await
    }
}
