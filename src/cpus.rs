//! Starts the parts of a start-up on different CPUs. The kernel often queues a new task behind its maker and takes
//! longer to move it than the whole job lasts.

use std::thread;

use anyhow::{Context, Result, anyhow};
use rustix::process::Pid;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Moves a task that this thread has just made to another CPU, if there is one. It stays free to use them all.
pub fn send_elsewhere(task: Pid) {
    let Ok(all) = sched_getaffinity(None) else { return };
    let mut others = all;
    others.unset(sched_getcpu());
    if sched_setaffinity(Some(task), &others).is_ok() {
        let _ = sched_setaffinity(Some(task), &all);
    }
}

/// Runs `aside` on a thread of its own. Both run to their ends, even if one fails.
pub fn side_by_side<A: Send, B>(
    aside: impl FnOnce() -> Result<A> + Send,
    here: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let aside = thread::Builder::new().spawn_scoped(scope, aside).context("cannot start a thread")?;
        newest_thread().into_iter().for_each(send_elsewhere);
        let (here, aside) = (here(), aside.join().map_err(|_| anyhow!("a part of the planning crashed")));
        here.and_then(|here| Ok((aside??, here)))
    })
}

/// A thread cannot tell its id before it has run. /proc lists them oldest first.
fn newest_thread() -> Option<Pid> {
    let newest = std::fs::read_dir("/proc/self/task").ok()?.last()?.ok()?;
    let id = Pid::from_raw(newest.file_name().to_str()?.parse().ok()?)?;
    // The /proc of another pid namespace would give a stranger's number.
    let own = std::fs::read_link("/proc/self").ok()?;
    (own.to_str()? == std::process::id().to_string()).then_some(id)
}
