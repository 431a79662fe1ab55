//! Starts the parts of a start-up on different CPUs. The kernel often queues a new task behind its maker and takes
//! longer to move it than the whole job lasts.

use std::thread;

use anyhow::{Context, Result, anyhow};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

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

/// While it lasts, this thread and those that it starts keep to its CPU, and so out of init's way.
pub struct Huddle(CpuSet);

impl Huddle {
    pub fn begin() -> Option<Self> {
        let (all, mut here) = (sched_getaffinity(None).ok().filter(|_| has_own_proc())?, CpuSet::new());
        here.set(sched_getcpu());
        sched_setaffinity(None, &here).ok().map(|()| Self(all))
    }
}

impl Drop for Huddle {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
        for thread in threads() {
            let _ = sched_setaffinity(Some(thread), &self.0);
        }
    }
}

/// A thread cannot tell its id before it has run.
fn newest_thread() -> Option<Pid> {
    threads().last().filter(|_| has_own_proc())
}

/// /proc lists them oldest first.
fn threads() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// The /proc of another pid namespace would give a stranger's number.
fn has_own_proc() -> bool {
    std::fs::read_link("/proc/self")
        .is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str())
}
