//! A socket beneath TLS, with buffers that it holds only while there is something in them.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::limits::{MAX_SPARE_BUFFERS, TLS_BUFFER_BYTES};

thread_local! {
    static SPARE: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// A queue of bytes. Its block has served other connections, so only what [`Buffer::fill`] reports is ever shown.
#[derive(Default)]
pub struct Buffer {
    block: Box<[u8]>,
    held: Range<usize>,
}

impl Buffer {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn held(&mut self) -> &mut [u8] {
        &mut self.block[self.held.clone()]
    }

    /// `write` gets all the room that is left, and returns how much of it it has used.
    pub fn fill<E>(&mut self, write: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<usize, E> {
        if self.block.is_empty() {
            self.block = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; TLS_BUFFER_BYTES].into());
        } else if self.held.start > 0 {
            self.block.copy_within(self.held.clone(), 0);
        }
        self.held = 0..self.held.len();
        let written = write(&mut self.block[self.held.end..]);
        self.held.end += written.as_ref().unwrap_or(&0);
        self.discard(0);
        written
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.fill(|mut room| io::Write::write_all(&mut room, bytes).map(|()| bytes.len())).map(drop)
    }

    pub fn discard(&mut self, count: usize) {
        self.held.start += count.min(self.held.len());
        if self.held.is_empty() && !self.block.is_empty() {
            let Self { block, .. } = std::mem::take(self);
            SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE_BUFFERS).then_some(block)));
        }
    }
}

pub struct Wire {
    pub socket: TcpStream,
    pub incoming: Buffer,
    pub outgoing: Buffer,
}

impl From<TcpStream> for Wire {
    fn from(socket: TcpStream) -> Self {
        Self { socket, incoming: Buffer::default(), outgoing: Buffer::default() }
    }
}

impl Wire {
    /// Adds to `incoming`, and returns how much. 0 is the end.
    pub fn poll_receive(&mut self, context: &mut Context) -> Poll<io::Result<usize>> {
        if self.incoming.held.len() == TLS_BUFFER_BYTES {
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, "a TLS message is too large")));
        }
        let mut outcome = Poll::Pending;
        let read = self.incoming.fill(|room| {
            let mut room = ReadBuf::new(room);
            outcome = Pin::new(&mut self.socket).poll_read(context, &mut room);
            io::Result::Ok(room.filled().len())
        })?;
        outcome.map_ok(|()| read)
    }

    /// Ready once `outgoing` is empty.
    pub fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.outgoing.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, self.outgoing.held()))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                sent => self.outgoing.discard(sent),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// For a reader, which must not take the writer's place in the wait for the socket. The rest goes with the next write.
    pub fn send_what_fits(&mut self) {
        if !self.outgoing.is_empty()
            && let Ok(sent) = self.socket.try_write(self.outgoing.held())
        {
            self.outgoing.discard(sent);
        }
    }
}
