//! A small machine and a small internet for each test, in namespaces with no uplink.

pub mod anthropic;
mod approver;
mod authority;
mod command;
mod dns;
pub mod engine;
mod files;
mod google;
pub mod image_registry;
mod isolate;
mod kills;
mod listeners;
pub mod machine;
pub mod model;
mod openai;
mod origin;
pub mod sshd;
mod terminal;
mod witness;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use command::{Cmd, Output, Running};
pub use kills::Killer;
pub use origin::{Reply, Request};
pub use rustix::process::Signal;
pub use terminal::Terminal;

pub const UID: u32 = 4242;
pub const HOME: &str = "/home/dev";
pub const PROJECT: &str = "/home/dev/project";
/// A folder of the user's that is neither in home nor temporary.
pub const DATA: &str = "/opt/data";

/// Where every name points unless a test says otherwise.
pub const WEB: &str = "203.0.113.10";
/// Serves certificates from an authority that nobody trusts.
pub const FORGED: &str = "203.0.113.11";
pub const RESOLVER: &str = "203.0.113.53";
/// Addresses that the world owns and that the address guard must refuse.
pub const PRIVATE: [&str; 4] = ["10.11.12.13", "172.16.12.13", "192.168.12.13", "100.64.12.13"];

/// A made-up credential.
pub const KEY: &str = "sk-test-Vb7qLm2XcR9tWz4KpN6hJd3FyA8uGe5SxC2nMk7Q";
/// The options for a jail that sees all of home.
pub const COW: &[&str] = &["--home", "cow"];

/// Only a failing test waits this long, so it can be generous to a busy machine.
const PATIENCE: Duration = Duration::from_secs(100);
const POLL: Duration = Duration::from_millis(5);

pub struct World {
    /// The environment and folder in which the user's commands start.
    user: Cmd,
    internet: Arc<Internet>,
}

/// What the world's servers share with the test.
#[derive(Default)]
struct Internet {
    answers: Shared<Vec<(String, Vec<std::net::IpAddr>)>>,
    routes: Shared<Vec<(String, origin::Route)>>,
    offers_h2: Shared<bool>,
    refuses_http1: Shared<bool>,
    questions: Shared<Vec<String>>,
    connections: Shared<Vec<String>>,
    requests: Shared<Vec<Request>>,
}

/// A mutex that stays readable after a panic, so that the first failure is the one reported.
#[derive(Default)]
struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `test` in a world of its own. Call it once, as the whole body of a `#[test]`.
pub fn world(test: impl FnOnce(&mut World)) {
    let Some(inside) = isolate::inside() else { return isolate::rerun_this_test() };
    let authority = authority::Authority::new("World CA");
    machine::build(&inside, &authority.pem);
    let internet = Arc::new(Internet::default());
    dns::serve(internet.clone());
    origin::serve(internet.clone(), authority);
    let mut world = World { user: Cmd::for_user(inside.real_root), internet };
    world.move_in();
    test(&mut world);
    isolate::report_success();
}

/// How many times longer than usual to wait, as under an emulator.
pub fn slowdown() -> u32 {
    std::env::var("EGRESSJAIL_TEST_SLOWDOWN")
        .map_or(1, |times| times.parse().expect("the slowdown is a number"))
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "timed out waiting until {what}");
}

pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE * slowdown();
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}

/// A shell command that prints the HTTP status of one request and a space; `000` if there is none.
pub fn status(curl_arguments: &str) -> String {
    format!("curl -s -m 20 -o /dev/null -w '%{{http_code}} ' {curl_arguments}\n")
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    let lines: Vec<_> = text.lines().filter(|line| line.contains(part)).collect();
    assert!(!text.contains(part), "{part:?} must not appear, but does in: {lines:#?}");
}

impl World {
    fn move_in(&mut self) {
        let runtime = format!("/run/user/{UID}");
        for folder in [HOME, PROJECT, DATA, &runtime] {
            self.mkdir(folder);
        }
        self.chmod(HOME, 0o700);
        self.chmod(&runtime, 0o700);
        self.write(
            "~/.gitconfig",
            "[user]\nname = Dev\nemail = dev@example.com\n[maintenance]\nauto = false\n",
        );
        self.write("file.txt", "one\n");
        self.outside("git init -qb main; git add .; git commit -qm first");
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.user = self.user.clone().env(name, value);
    }

    /// Sets the folder of every later command, which relative paths also start from.
    pub fn cd(&mut self, folder: impl Into<PathBuf>) {
        self.user.cwd = self.path(folder.into());
    }

    /// Puts [`KEY`] in `$EXAMPLE_KEY`, bound to api.example.com. That host and www.example.com are allowed.
    pub fn hold_key(&mut self) {
        self.set_env("EXAMPLE_KEY", KEY);
        self.policy(
            "[network]\nallow = ['api.example.com', 'www.example.com']\n\
             [secret.EXAMPLE_KEY]\nhosts = ['api.example.com']\n",
        );
    }

    /// The local address of each connection that any server has accepted.
    pub fn connections(&self) -> Vec<String> {
        self.internet.connections.lock().clone()
    }

    /// The ids of the live processes whose arguments, joined by spaces, are `command_line`.
    pub fn processes(&self, command_line: &str) -> Vec<i32> {
        let wanted = command_line.replace(' ', "\0") + "\0";
        let entries = std::fs::read_dir("/proc").expect("/proc is mounted").flatten();
        entries
            .filter(|entry| std::fs::read(entry.path().join("cmdline")).is_ok_and(|c| c == wanted.as_bytes()))
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }
}
