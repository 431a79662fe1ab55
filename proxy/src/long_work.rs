//! Keeps long work from stalling other traffic, since all connections share one thread.
//!
//! Work that needs all its input at once goes [`off_thread`]. Work that comes in pieces stays, and [`poll_pace`] has it
//! give way between them.

use std::io;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::coop::poll_proceed;

use crate::limits::{
    MAX_INLINE_SCAN_BYTES, MAX_JOBS_AT_ONCE, MAX_SMALL_BODY_BYTES, PACE_BYTES, TURNS_BETWEEN_POLLS,
};
use crate::refusal::{Reason, Refusal};

/// tokio lets a task take this many steps before the others have their turn.
const STEPS_IN_A_TURN: usize = 128;

/// The runtime that a proxy is meant to serve on.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().event_interval(TURNS_BETWEEN_POLLS).build()
}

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

/// Counts `bytes` that are about to be handled against the task's turn. It is pending if that turn is over.
pub fn poll_pace(context: &mut Context, bytes: usize) -> Poll<()> {
    // At most half a turn, so that the next one is sure to be enough.
    for _ in 0..(bytes * STEPS_IN_A_TURN / PACE_BYTES).min(STEPS_IN_A_TURN / 2) {
        ready!(poll_proceed(context)).made_progress();
    }
    Poll::Ready(())
}
