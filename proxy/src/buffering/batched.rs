//! h2 flushes after each frame of data, which costs a TLS record, a system call and a packet. This sends together the
//! frames that are ready together.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits::HTTP2_BATCH_BYTES;

/// A stream whose writes go out when its task next reads, which the first write wakes it to do. No timer is involved.
///
/// It suits only HTTP/2, where an endpoint must keep reading for as long as the connection is open.
pub struct Batched<S> {
    stream: S,
    batch: BytesMut,
    /// Something has been written that the stream has not yet flushed.
    is_unflushed: bool,
}

impl<S: AsyncWrite + Unpin> Batched<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, batch: BytesMut::new(), is_unflushed: false }
    }

    fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.batch.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.batch))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.batch.advance(written),
            }
        }
        self.batch = BytesMut::new();
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.is_unflushed = false;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.is_unflushed {
            // A peer that takes nothing for now is still read.
            let _ = self.poll_send(context)?;
        }
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.batch.len() >= HTTP2_BATCH_BYTES {
            ready!(self.poll_send(context))?;
        }
        if !self.is_unflushed {
            self.is_unflushed = true;
            context.waker().wake_by_ref();
        }
        let before = self.batch.len();
        for slice in slices {
            self.batch.extend_from_slice(slice);
        }
        Poll::Ready(Ok(self.batch.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_task_that_writes_after_its_read_is_woken_to_send() {
        let (near, mut far) = duplex(3);
        let (mut near, mut words) = (Batched::new(near), vec![&b"two"[..], b"one "]);
        // This is the order in which h2 works.
        tokio::spawn(poll_fn(move |context| {
            let read = Pin::new(&mut near).poll_read(context, &mut ReadBuf::new(&mut [0]));
            while let Some(word) = words.pop() {
                assert!(Pin::new(&mut near).poll_write(context, word).is_ready());
                assert!(Pin::new(&mut near).poll_flush(context).is_ready());
            }
            read
        }));
        let mut received = [0; 7];
        far.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"one two");
    }

    #[tokio::test]
    async fn a_slow_peer_holds_the_writer_back_and_gets_everything() {
        let (near, mut far) = duplex(1000);
        let (mut near, sent) =
            (Batched::new(near), Vec::from_iter((0..1_000_000).map(|at| (at % 251) as u8)));
        let send = async {
            for frame in sent.chunks(5000) {
                near.write_all(frame).await.unwrap();
                assert!(near.batch.len() < HTTP2_BATCH_BYTES + 5000);
            }
            near.shutdown().await.unwrap();
        };
        let mut received = Vec::new();
        tokio::join!(send, far.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
    }
}
