//! Cuts an input up as a network might. The cuts depend on the input alone, so a failure can be repeated.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::runtime::{Builder, Runtime};

pub struct Dice(u64);

impl Dice {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(0, |sum: u64, byte| sum.wrapping_mul(31).wrapping_add((*byte).into())))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}

pub struct Pieces<'a> {
    rest: &'a [u8],
    dice: Dice,
    longest: usize,
}

impl<'a> Pieces<'a> {
    /// From single bytes up, but into no more than a few hundred pieces.
    pub fn of(bytes: &'a [u8]) -> Self {
        let mut dice = Dice::of(bytes);
        Self { rest: bytes, longest: (1 + bytes.len() / 128) << dice.below(7), dice }
    }

    fn up_to(&mut self, room: usize) -> &'a [u8] {
        let length = (1 + self.dice.below(self.longest)).min(self.rest.len()).min(room);
        self.rest.split_off(..length).unwrap()
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        Some(self.up_to(usize::MAX)).filter(|piece| !piece.is_empty())
    }
}

impl AsyncRead for Pieces<'_> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        into.put_slice(self.up_to(into.remaining()));
        Poll::Ready(Ok(()))
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    thread_local!(static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap());
    RUNTIME.with(|runtime| runtime.block_on(work))
}
