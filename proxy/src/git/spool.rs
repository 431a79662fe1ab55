//! Holds a whole push in a file while it is judged. The server later gets the bytes that were read, and no others.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_blocking;

use super::commands::Commands;
use super::limits::{MAX_PUSH_BYTES, PIECE_BYTES};
use super::{GitGate, malformed, pack};
use crate::refusal::{Reason, Refusal, with_causes};

/// A whole push, on disk, with its commands parsed.
pub struct Push {
    pub commands: Commands,
    file: File,
    pack_at: u64,
    length: u64,
    _turn: OwnedSemaphorePermit,
}

/// An allowed push on its way to the server.
pub struct PushReplay {
    push: std::sync::Arc<Push>,
    sent: u64,
}

impl Push {
    /// `feed` sends the client's bytes, and is dropped once the push is whole.
    pub async fn receive<F: Future<Output = io::Result<()>>>(
        git: &GitGate,
        feed: impl FnOnce(mpsc::Sender<Bytes>) -> F,
    ) -> Result<Self, Refusal> {
        let received = async {
            let project = git.project.clone().ok_or(io::ErrorKind::Unsupported)?;
            let turn = git.turns.clone().acquire_owned().await.map_err(io::Error::other)?;
            let (sender, pieces) = mpsc::channel(1);
            let mut reading = spawn_blocking(move || {
                Self::read(Tee { pieces, piece: Bytes::new(), file: project.scratch_file()?, read: 0 }, turn)
            });
            tokio::select! {
                push = &mut reading => push?,
                fed = feed(sender) => { fed?; reading.await? }
            }
        };
        received.await.map_err(|error: io::Error| {
            let error = match error.kind() {
                io::ErrorKind::UnexpectedEof => malformed("it ends too soon"),
                _ => error,
            };
            Refusal::new(Reason::Protocol, with_causes("the push cannot be checked", &error))
        })
    }

    fn read(mut source: Tee, turn: OwnedSemaphorePermit) -> io::Result<Self> {
        let commands = Commands::read(&mut source)?;
        let pack_at = source.read;
        if commands.has_pack() {
            pack::Reader::new(commands.hash()).skim(&mut source)?;
        }
        Ok(Self { commands, file: source.file, pack_at, length: source.read, _turn: turn })
    }

    /// All that precedes the pack, as it was sent.
    pub fn head(&self) -> io::Result<Vec<u8>> {
        let mut head = vec![0; self.pack_at as usize];
        self.file.read_exact_at(&mut head, 0).map(|()| head)
    }

    /// The file, standing at the start of the pack.
    pub fn pack(&self) -> io::Result<&File> {
        (&self.file).seek(io::SeekFrom::Start(self.pack_at)).map(|_| &self.file)
    }
}

impl PushReplay {
    /// Only the gate calls this.
    pub(super) fn of(push: std::sync::Arc<Push>) -> Self {
        Self { push, sent: 0 }
    }

    pub fn left(&self) -> u64 {
        self.push.length - self.sent
    }
}

impl Iterator for PushReplay {
    type Item = Bytes;

    /// If the file fails, the push ends short, and the server drops it.
    fn next(&mut self) -> Option<Bytes> {
        let mut piece = vec![0; self.left().min(PIECE_BYTES as u64) as usize];
        self.push.file.read_exact_at(&mut piece, self.sent).ok()?;
        self.sent += piece.len() as u64;
        (!piece.is_empty()).then(|| piece.into())
    }
}

/// Writes to the file all that it is given to read.
struct Tee {
    pieces: mpsc::Receiver<Bytes>,
    piece: Bytes,
    file: File,
    read: u64,
}

impl BufRead for Tee {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.piece.is_empty() {
            let Some(piece) = self.pieces.blocking_recv() else { break };
            if self.read + piece.len() as u64 > MAX_PUSH_BYTES {
                let limit = MAX_PUSH_BYTES >> 30;
                return Err(malformed(format!(
                    "it is larger than {limit} GiB; push fewer commits at a time"
                )));
            }
            self.file.write_all(&piece)?;
            self.piece = piece;
        }
        Ok(&self.piece)
    }

    fn consume(&mut self, count: usize) {
        self.piece.advance(count);
        self.read += count as u64;
    }
}

impl Read for Tee {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

impl Body for PushReplay {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.next().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.left() == 0
    }
}
