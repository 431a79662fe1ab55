//! A socket beneath TLS. rustls reads 4 KiB at a time, so this reads ahead, into a buffer that it holds only while
//! there is something in it.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::limits::{MAX_SPARE_BUFFERS, READ_AHEAD_BYTES};

thread_local! {
    static SPARE: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

pub struct Wire {
    pub socket: TcpStream,
    ahead: Option<(Box<[u8]>, Range<usize>)>,
}

impl From<TcpStream> for Wire {
    fn from(socket: TcpStream) -> Self {
        Self { socket, ahead: None }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (buffer, mut unread, outcome) = match self.ahead.take() {
            Some((buffer, unread)) => (buffer, unread, Poll::Ready(Ok(()))),
            None => {
                let mut buffer =
                    SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; READ_AHEAD_BYTES].into());
                let mut space = ReadBuf::new(&mut buffer);
                let outcome = Pin::new(&mut self.socket).poll_read(context, &mut space);
                let read = space.filled().len();
                (buffer, 0..read, outcome)
            }
        };
        let given = unread.len().min(into.remaining());
        into.put_slice(&buffer[unread.start..][..given]);
        unread.start += given;
        if unread.is_empty() {
            SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE_BUFFERS).then_some(buffer)));
        } else {
            self.ahead = Some((buffer, unread));
        }
        outcome
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match slices {
            // `send` passes fewer of the kernel's layers than `writev`.
            [only] => self.poll_write(context, only),
            _ => Pin::new(&mut self.socket).poll_write_vectored(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
