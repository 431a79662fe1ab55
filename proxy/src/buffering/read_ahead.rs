//! rustls asks its socket for one record at most, and often for a quarter of one. This asks for many at once.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::limits::READ_AHEAD_BYTES;

/// A stream that is read through a buffer while data arrives in bulk.
#[derive(Debug)]
pub struct ReadAhead<S> {
    stream: S,
    buffer: BytesMut,
    /// The last read took all that it had room for, so more is likely to be waiting.
    expects_more: bool,
}

impl<S> ReadAhead<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: BytesMut::new(), expects_more: false }
    }

    pub fn get_ref(&self) -> &S {
        &self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ReadAhead<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self { stream, buffer, expects_more } = self.get_mut();
        if buffer.is_empty() {
            if !*expects_more {
                ready!(Pin::new(stream).poll_read(context, into))?;
                *expects_more = into.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            let mut ahead = BytesMut::with_capacity(READ_AHEAD_BYTES);
            *expects_more = ready!(pin!(stream.read_buf(&mut ahead)).poll(context))? >= into.remaining();
            *buffer = ahead;
        }
        let length = buffer.len().min(into.remaining());
        into.put_slice(&buffer[..length]);
        buffer.advance(length);
        if buffer.is_empty() {
            *buffer = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ReadAhead<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn bytes_arrive_in_order_and_leave_no_buffer_behind() {
        let sent = Vec::from_iter((0..3 * READ_AHEAD_BYTES as u32).map(|at| (at % 251) as u8));
        for (room, step) in [(100, 7), (4096, 4096), (sent.len(), 1000), (sent.len(), 2 * READ_AHEAD_BYTES)] {
            let ((mut far, near), sent) = (tokio::io::duplex(room), &sent);
            let mut near = ReadAhead::new(near);
            let receive = async {
                let (mut received, mut piece) = (Vec::new(), vec![0; step]);
                while let length @ 1.. = near.read(&mut piece).await.unwrap() {
                    received.extend_from_slice(&piece[..length]);
                }
                received
            };
            let ((), received) = tokio::join!(async move { far.write_all(sent).await.unwrap() }, receive);
            assert!(received == *sent, "with room for {room}, in steps of {step}");
            assert_eq!(near.buffer.capacity(), 0);
        }
    }
}
