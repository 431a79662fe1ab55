//! Kills a command at a random moment. The moment is counted in changes to files, and not in time, so kills land
//! between two steps of the work however fast the machine is.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use host::process::Process;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Cmd, Output, Signal, World, wait_until};

const DEFAULT_KILLS: usize = 5;
/// Folders in which there are many changes and no decisions.
const UNWATCHED: [&str; 4] = ["objects", "contents", "log", "home"];

/// The seeded source of one test's kills.
pub struct Killer {
    random: TestRng,
    folders: &'static [&'static str],
    depth: usize,
    /// How many changes the command made when it last ran to its end.
    changes: Option<usize>,
    kills: usize,
}

impl Killer {
    /// Changes in `folders` count, and those up to `depth` folders below them.
    pub fn new(folders: &'static [&'static str], depth: usize) -> Self {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[0; 32]);
        Self { random, folders, depth, changes: None, kills: 0 }
    }

    /// Whether the test has had fewer kills than `EGRESSJAIL_TEST_KILLS` asks for.
    pub fn wants_more(&self) -> bool {
        let wanted = std::env::var("EGRESSJAIL_TEST_KILLS");
        self.kills < wanted.map_or(DEFAULT_KILLS, |count| count.parse().expect("the kills are a number"))
    }

    /// Runs `command`, the first time to its end and then until a kill. Returns when none of its processes is left.
    #[track_caller]
    pub fn run(&mut self, w: &World, command: Cmd) -> Output {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).expect("inotify works");
        self.folders.iter().for_each(|folder| watch(&events, &w.path(folder), self.depth));
        let moment = self.changes.map(|changes| self.random.random_range(1..=changes));
        let (others, running) = (live_processes(), command.start());
        let process = Process::open(running.pid()).expect("it has not been reaped");
        let seen = count_changes(&events, &process, moment.unwrap_or(usize::MAX));
        running.signal(Signal::KILL);
        let output = running.finish();
        wait_until("no process of the command is left", || live_processes().is_subset(&others));
        if output.code == -Signal::KILL.as_raw() {
            self.kills += 1;
            eprintln!("kill {} came after change {moment:?} of {:?}", self.kills, self.changes);
        } else {
            assert!(output.code == 0 && seen > 0, "{output:#?}");
            self.changes = Some(seen);
        }
        output
    }

    pub fn flip_coin(&mut self) -> bool {
        self.random.random()
    }
}

fn watch(events: &OwnedFd, folder: &Path, depth: usize) {
    let changes = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::MOVED_TO | WatchFlags::DELETE;
    if !UNWATCHED.iter().any(|name| folder.ends_with(name))
        && inotify::add_watch(events, folder, changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW).is_ok()
        && depth > 0
    {
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|entry| watch(events, &entry.path(), depth - 1));
    }
}

/// Waits until there have been `most` changes, or the process has ended.
fn count_changes(events: &OwnedFd, process: &Process, most: usize) -> usize {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut reader, mut seen) = (inotify::Reader::new(events, &mut buffer), 0);
    while seen < most {
        let has_ended = process.has_ended();
        match reader.next() {
            Ok(_) => seen += 1,
            Err(_) if has_ended => break,
            Err(_) => {
                _ = poll(&mut [PollFd::new(events, PollFlags::IN), PollFd::new(process, PollFlags::IN)], None)
            }
        }
    }
    seen
}

/// The world has a /proc of its own, in which a process that has ended has no command line.
fn live_processes() -> BTreeSet<u32> {
    let entries = std::fs::read_dir("/proc").expect("/proc is mounted").flatten();
    let live =
        entries.filter(|entry| std::fs::read(entry.path().join("cmdline")).is_ok_and(|it| !it.is_empty()));
    live.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
