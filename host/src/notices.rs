//! Lines for the user. During a run they wait here until the terminal can take them.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::Location;

use anyhow::Context;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

/// More than this of one kind in one run is a flood, which nobody would read.
const MAX_NOTICES: usize = 200;

/// Tells the user now. A closed stderr is no reason to fail.
pub fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("egressjail: {line}\n").as_bytes());
}

/// Prints a subcommand's result. A reader that has left, as `head` does, is no failure.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause).context("cannot print"),
        _ => Ok(()),
    }
}

/// A queue of lines for the user. Its descriptor is readable while a line may be waiting.
pub struct Notices {
    queue: Mutex<Queue>,
    wakeup: Wakeup,
}

#[derive(Default)]
struct Queue {
    /// By kind, which is the place in the code that gives them.
    subjects: HashMap<&'static Location<'static>, HashSet<String>>,
    /// Each with its topic, if it is advice.
    lines: Vec<(Option<&'static str>, String)>,
}

impl Notices {
    /// An empty queue.
    pub fn new() -> io::Result<Self> {
        Ok(Self { queue: Mutex::default(), wakeup: Wakeup::new()? })
    }

    /// Queues a line, unless there has been one on this subject. Each kind has a limit of its own, so that the jail
    /// cannot bury one under a flood of another.
    #[track_caller]
    pub fn once(&self, subject: String, line: impl FnOnce() -> String) {
        let mut queue = self.queue.lock();
        let subjects = queue.subjects.entry(Location::caller()).or_default();
        if subjects.len() > MAX_NOTICES || !subjects.insert(subject) {
            return;
        }
        let flood = subjects.len() > MAX_NOTICES;
        let line = if flood {
            "further notices of that kind are not shown; `egressjail log` has every refusal".into()
        } else {
            line()
        };
        queue.lines.push((None, line));
        self.wakeup.ring();
    }

    /// Queues a line that no flood may hide.
    pub fn always(&self, line: String) {
        self.queue.lock().lines.push((None, line));
        self.wakeup.ring();
    }

    /// Queues advice, which a full-screen program may keep waiting until the user no longer needs it. The desktop is then
    /// shown `topic`, which is a sentence.
    pub fn advise(&self, topic: &'static str, line: String) {
        self.queue.lock().lines.push((Some(topic), line));
        self.wakeup.ring();
    }

    /// The topic of the first advice that is waiting.
    pub fn waiting_topic(&self) -> Option<&'static str> {
        self.queue.lock().lines.iter().find_map(|(topic, _)| *topic)
    }

    /// Drops the advice on `topic` that is still waiting.
    pub fn withdraw(&self, topic: &'static str) {
        self.queue.lock().lines.retain(|(own, _)| *own != Some(topic));
    }

    /// Makes the descriptor unreadable until the next line comes.
    pub fn clear_wakeup(&self) {
        self.wakeup.silence();
    }

    /// Whether any line is queued.
    pub fn waiting(&self) -> bool {
        !self.queue.lock().lines.is_empty()
    }

    /// Empties the queue, oldest line first.
    pub fn take(&self) -> Vec<String> {
        self.queue.lock().lines.drain(..).map(|(_, line)| line).collect()
    }
}

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}

/// Wakes a thread that polls it.
pub struct Wakeup(OwnedFd);

impl Wakeup {
    /// An eventfd that is not yet readable.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes the descriptor readable.
    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes it unreadable again.
    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_that_is_withdrawn_is_not_shown() {
        let notices = Notices::new().expect("an eventfd");
        notices.advise("publish", "how to publish".into());
        notices.advise("share", "how to share".into());
        notices.withdraw("publish");
        assert_eq!(notices.take(), ["how to share"]);
    }

    #[test]
    fn a_flood_of_one_kind_hides_no_other() {
        let notices = Notices::new().expect("an eventfd");
        (0..2 * MAX_NOTICES).for_each(|host| notices.once(host.to_string(), || "refused".into()));
        assert_eq!(notices.take().len(), MAX_NOTICES + 1);
        notices.once("login".into(), || "a new login was saved".into());
        assert_eq!(notices.take(), ["a new login was saved"]);
    }
}
