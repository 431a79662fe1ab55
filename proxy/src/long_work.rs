//! Keeps long work from stalling other traffic, since all connections share one thread.
//!
//! Work that needs all its input at once goes [`off_thread`]. Work that comes in pieces stays, and a [`Pace`] has it
//! give way between them.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::thread::available_parallelism;

use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, yield_now};

use crate::limits::{MAX_INLINE_SCAN_BYTES, MAX_JOBS_AT_ONCE, MAX_SMALL_BODY_BYTES, PACE_BYTES};
use crate::refusal::{Reason, Refusal};

/// How long a piece of work may take, which decides where it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    /// Less than waking a thread takes.
    Slight,
    /// It has a thread, and never waits behind large work.
    Moderate,
    /// It has a thread once a core is free. More at once would only crowd out the proxy's own, and take more memory.
    Large,
}

impl Cost {
    /// Of reading this many bytes.
    pub fn of_reading(length: usize) -> Self {
        if length <= MAX_INLINE_SCAN_BYTES { Self::Slight } else { Self::of_opening(length) }
    }

    /// Of decompressing this many. A few bytes can be a bomb.
    pub fn of_opening(length: usize) -> Self {
        if length as u64 <= MAX_SMALL_BODY_BYTES { Self::Moderate } else { Self::Large }
    }

    /// Of the search for secrets, which opens what is not text.
    pub fn of_scanning(bytes: &[u8]) -> Self {
        match Self::of_reading(bytes.len()) {
            Self::Slight if str::from_utf8(bytes).is_err() => Self::Moderate,
            cost => cost,
        }
    }
}

/// Runs `work` where it keeps no other traffic waiting.
pub async fn off_thread<T: Send + 'static>(
    cost: Cost,
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    static MODERATE: Semaphore = Semaphore::const_new(MAX_JOBS_AT_ONCE);
    static LARGE: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(available_parallelism().map_or(0, usize::from).clamp(2, MAX_JOBS_AT_ONCE))
    });
    let turns = match cost {
        Cost::Slight => return work(),
        Cost::Moderate => &MODERATE,
        Cost::Large => &LARGE,
    };
    let turn = turns.acquire().await;
    let done = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
    done.unwrap_or_else(|_| Err(Refusal::new(Reason::Unreadable, "the check of its content did not finish")))
}

/// Has one transfer stand back after each [`PACE_BYTES`], until the other connections have done all that they can.
///
/// To go to the end of the queue would not do. Each event of a stream takes two turns, so beside a few uploads the
/// events would come in faster than they go out.
#[derive(Default)]
pub struct Pace {
    handled: usize,
    /// A task of its own, since the two ends of a transfer keep waking each other, which would end a plain yield.
    pause: Option<JoinHandle<()>>,
}

impl Pace {
    /// Notes that the transfer has handled this much more.
    pub fn count(&mut self, bytes: usize) {
        self.handled += bytes;
    }

    /// Ready when the transfer may go on.
    pub fn poll_turn(&mut self, context: &mut Context) -> Poll<()> {
        if self.handled >= PACE_BYTES {
            let pause = self.pause.get_or_insert_with(|| tokio::spawn(yield_now()));
            let _ = ready!(Pin::new(pause).poll(context));
            *self = Self::default();
        }
        Poll::Ready(())
    }

    /// Counts `bytes`, and waits for the next turn.
    pub async fn after(&mut self, bytes: usize) {
        self.count(bytes);
        std::future::poll_fn(|context| self.poll_turn(context)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_burst_of_events_passes_while_a_transfer_takes_one_turn() {
        let turns = Arc::new(AtomicUsize::new(0));
        let counted = turns.clone();
        tokio::spawn(async move {
            let mut pace = Pace::default();
            loop {
                counted.fetch_add(1, Ordering::Relaxed);
                let mut turn = std::pin::pin!(pace.after(PACE_BYTES));
                // As its other end would wake it.
                let waker = std::future::poll_fn(|context| Poll::Ready(context.waker().clone())).await;
                waker.wake();
                turn.as_mut().await;
            }
        });
        let (events, mut arrived) = mpsc::channel(1);
        tokio::spawn(async move {
            for event in 0..20 {
                events.send(event).await.unwrap();
            }
        });
        let reader = tokio::spawn(async move {
            while arrived.recv().await.is_some() {}
            turns.load(Ordering::Relaxed)
        });
        assert_eq!(reader.await.unwrap(), 1);
    }
}
