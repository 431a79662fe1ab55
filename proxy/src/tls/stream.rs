//! Carries bytes between a socket and rustls, which does all of the protocol.
//!
//! tokio-rustls does the same job with a buffer for each connection's whole life, and two of those are a sixth of
//! what an idle event stream costs. rustls's unbuffered interface leaves the buffers to its caller.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::CommonState;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, UnbufferedStatus, WriteTraffic};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::wire::{Buffer, Wire};
use crate::limits::TLS_WRITE_BYTES;

/// The most text that TLS puts in one record.
const RECORD_BYTES: usize = 16 << 10;

/// A client or a server, for which rustls has no common trait.
pub trait Side: Unpin {
    type Data;

    fn step<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
    fn state(&self) -> &CommonState;
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;

    fn step<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(incoming)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;

    fn step<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(incoming)
    }

    fn state(&self) -> &CommonState {
        self
    }
}

/// A connection whose handshake has succeeded. An end without TLS's closing message reads as `UnexpectedEof`.
pub struct TlsStream<S> {
    wire: Wire,
    side: S,
    /// Decrypted, and not yet read.
    unread: VecDeque<u8>,
    /// rustls forgets some errors, and must not be given more input after any.
    failure: Option<Box<rustls::Error>>,
    peer_has_closed: bool,
    is_shut_down: bool,
}

/// What to do once the records that have arrived are dealt with.
enum Goal<'a, 'b> {
    Handshake,
    /// Stops early if the buffer is full.
    Read(&'a mut ReadBuf<'b>),
    Write(&'a [IoSlice<'b>]),
    Close,
}

impl<S: Side> TlsStream<S> {
    /// Boxed, since each future that it is passed through would keep room for it.
    pub async fn handshake(wire: Wire, side: S) -> io::Result<Box<Self>> {
        let unread = VecDeque::new();
        let mut this =
            Box::new(Self { wire, side, unread, failure: None, peer_has_closed: false, is_shut_down: false });
        loop {
            this.advance(Goal::Handshake)?;
            poll_fn(|context| this.wire.poll_send(context)).await?;
            if !this.side.state().is_handshaking() {
                return Ok(this);
            }
            if this.peer_has_closed || poll_fn(|context| this.wire.poll_receive(context)).await? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up in the handshake"));
            }
        }
    }

    pub fn socket(&self) -> &TcpStream {
        &self.wire.socket
    }

    pub fn protocol(&self) -> Option<&[u8]> {
        self.side.state().alpn_protocol()
    }

    /// Returns how many bytes of a write it took. What is to be sent waits in the wire's buffer.
    fn advance(&mut self, mut goal: Goal) -> io::Result<usize> {
        while self.failure.is_none() {
            match self.step(&mut goal) {
                Ok(None) => {}
                Ok(Some(taken)) => return Ok(taken),
                Err(error) => self.fail(error),
            }
        }
        Err(self.failure.as_deref().cloned().map_or(ErrorKind::InvalidData.into(), invalid))
    }

    /// `None` if the goal needs another step.
    fn step(&mut self, goal: &mut Goal) -> Result<Option<usize>, rustls::Error> {
        let Wire { incoming, outgoing, .. } = &mut self.wire;
        let UnbufferedStatus { mut discard, state } = self.side.step(incoming.held());
        let outcome = state.and_then(|state| match (state, goal) {
            (ConnectionState::ReadTraffic(mut records), goal) => {
                while let Some(record) = records.next_record().transpose()? {
                    discard += record.discard;
                    let mut rest = record.payload;
                    if let (Goal::Read(into), true) = (&mut *goal, self.unread.is_empty()) {
                        let fits;
                        (fits, rest) = rest.split_at(rest.len().min(into.remaining()));
                        into.put_slice(fits);
                    }
                    self.unread.extend(rest);
                }
                Ok(matches!(goal, Goal::Read(into) if into.remaining() == 0).then_some(0))
            }
            (ConnectionState::EncodeTlsData(mut message), _) => {
                outgoing.fill(|room| message.encode(room)).map(|_| None).map_err(unsendable)
            }
            // It is in the buffer, ahead of all that is encrypted later.
            (ConnectionState::TransmitTlsData(encoded), _) => {
                encoded.done();
                Ok(None)
            }
            (ConnectionState::PeerClosed, _) => {
                self.peer_has_closed = true;
                Ok(None)
            }
            (ConnectionState::WriteTraffic(mut keys), Goal::Write(slices)) => {
                encrypt(&mut keys, slices, outgoing).map(Some).map_err(unsendable)
            }
            (ConnectionState::WriteTraffic(mut keys), Goal::Close) => {
                outgoing.fill(|room| keys.queue_close_notify(room)).map(|_| Some(0)).map_err(unsendable)
            }
            (
                ConnectionState::WriteTraffic(_)
                | ConnectionState::BlockedHandshake
                | ConnectionState::Closed,
                _,
            ) => Ok(Some(0)),
            // Such as early data, which is never offered.
            _ => Err(rustls::Error::HandshakeNotComplete),
        });
        incoming.discard(discard);
        outcome
    }

    /// Sends the alert that rustls has for the peer, if the socket has room.
    fn fail(&mut self, error: rustls::Error) {
        // While it has something to send it looks at no input.
        while self.side.state().wants_write() && self.step(&mut Goal::Handshake).is_ok() {}
        self.wire.send_what_fits();
        self.failure = Some(Box::new(error));
    }
}

/// Fills each record, so that a head and a small body travel in one. Returns how many bytes it took.
fn encrypt<Data>(
    keys: &mut WriteTraffic<Data>,
    slices: &[IoSlice],
    outgoing: &mut Buffer,
) -> io::Result<usize> {
    let mut seal = |text: &[u8]| match text {
        [] => Ok(0),
        _ => outgoing.fill(|room| keys.encrypt(text, room)).map_err(io::Error::other),
    };
    let (mut record, mut taken) = (Buffer::default(), 0);
    for slice in slices {
        let mut rest = &slice[..slice.len().min(TLS_WRITE_BYTES - taken)];
        taken += rest.len();
        let lacking = RECORD_BYTES - record.held().len();
        if !record.is_empty() && rest.len() >= lacking {
            record.put(&rest[..lacking])?;
            seal(record.held())?;
            record.discard(RECORD_BYTES);
            rest = &rest[lacking..];
        }
        let (whole, part) = rest.split_at(rest.len() - rest.len() % RECORD_BYTES);
        seal(whole)?;
        record.put(part)?;
    }
    seal(record.held())?;
    record.discard(RECORD_BYTES);
    Ok(taken)
}

pub fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

/// The keys are used up, or the peer reads nothing.
fn unsendable(_: impl std::error::Error) -> rustls::Error {
    rustls::Error::EncryptError
}

impl<S: Side> AsyncRead for TlsStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        while !self.unread.is_empty() && into.remaining() > 0 {
            let front = self.unread.as_slices().0;
            let given = front.len().min(into.remaining());
            into.put_slice(&front[..given]);
            self.unread.drain(..given);
        }
        if self.unread.is_empty() {
            self.unread = VecDeque::new();
        }
        while into.remaining() > 0 {
            let has_news = !self.wire.incoming.is_empty() || self.failure.is_some();
            let outcome = if has_news { self.advance(Goal::Read(into)) } else { Ok(0) };
            self.wire.send_what_fits();
            // What came before a failure is read first.
            if into.filled().len() > before || outcome.map(|_| self.peer_has_closed)? {
                break;
            }
            if ready!(self.wire.poll_receive(context))? == 0 {
                let cut = "the connection ended without TLS's closing message";
                return Poll::Ready(Err(io::Error::new(ErrorKind::UnexpectedEof, cut)));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Side> AsyncWrite for TlsStream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.is_shut_down {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        ready!(self.wire.poll_send(context))?;
        let taken = self.advance(Goal::Write(slices))?;
        let _ = self.wire.poll_send(context)?;
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.wire.poll_send(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_shut_down, true) {
            // After a failure there is no closing message, so the peer sees a cut.
            let _ = self.advance(Goal::Close);
        }
        ready!(self.wire.poll_send(context))?;
        match ready!(Pin::new(&mut self.wire.socket).poll_shutdown(context)) {
            Err(gone) if gone.kind() == ErrorKind::NotConnected => Poll::Ready(Ok(())),
            other => Poll::Ready(other),
        }
    }
}
