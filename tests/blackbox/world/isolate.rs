//! Runs one test again, alone, in new namespaces.
//!
//! A threaded process cannot enter a user namespace, so the test binary executes itself under `unshare`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

const SCRATCH: &str = "EGRESSJAIL_WORLD_SCRATCH";
const REAL_ROOT: &str = "EGRESSJAIL_WORLD_REAL_ROOT";
/// A filter that matches no test also exits 0, so success is said aloud.
const PASSED: &str = "the test ran to its end in its world";
const LONGEST_TEST: Duration = Duration::from_secs(360);

pub struct Inside {
    /// An empty folder on disk, removed when the test ends.
    pub scratch: PathBuf,
    /// Whether the tests were started by root, so that other uids exist.
    pub real_root: bool,
}

pub fn inside() -> Option<Inside> {
    let scratch = env::var_os(SCRATCH)?.into();
    thread::spawn(|| {
        let longest = LONGEST_TEST * super::slowdown();
        thread::sleep(longest);
        eprintln!("the test took more than {longest:?}");
        std::process::exit(1);
    });
    Some(Inside { scratch, real_root: env::var(REAL_ROOT).is_ok_and(|value| value == "true") })
}

pub fn report_success() {
    println!("{PASSED}");
}

pub fn rerun_this_test() {
    let name = thread::current().name().expect("the harness names a thread after its test").to_owned();
    let real_root = rustix::process::geteuid().is_root();
    let parent = env::var_os("EGRESSJAIL_TEST_SCRATCH").unwrap_or_else(|| "/var/tmp".into());
    let scratch =
        Path::new(&parent).join(format!("egressjail-{}-{name}", std::process::id()).replace("::", "-"));
    fs::create_dir(&scratch).unwrap_or_else(|error| panic!("cannot make {}: {error}", scratch.display()));

    // Every process of the world dies with its PID 1, a shell that reaps orphans meanwhile.
    let result = Command::new("setpriv")
        .args(["--pdeathsig=KILL", "unshare"])
        .args((!real_root).then_some("--map-root-user"))
        .args(["--mount", "--net", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"])
        .args(["env", "--default-signal", "setsid", "sh", "-c", "umask 022; \"$@\"; exit", "world"])
        .arg(env::current_exe().expect("the test binary has a path"))
        .args(["--exact", &name, "--nocapture", "--quiet"])
        .env(SCRATCH, &scratch)
        .env(REAL_ROOT, real_root.to_string())
        .stdin(Stdio::null())
        .output();
    remove(&scratch);

    let output = result.expect("the tests need `setpriv` from util-linux");
    let stdout = String::from_utf8_lossy(&output.stdout);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains(PASSED), "failed in its world ({})", output.status);
}

fn remove(scratch: &Path) {
    if fs::remove_dir_all(scratch).is_err() {
        // An overlay leaves a work folder of mode 000.
        Command::new("chmod").args(["-R", "u+rwX"]).arg(scratch).status().expect("the tests need `chmod`");
        // Unlike the above, `rm` needs no descriptor for each level of a deep tree.
        let removed = Command::new("rm").arg("-rf").arg(scratch).status();
        assert!(removed.is_ok_and(|status| status.success()), "the world's files can be removed");
    }
}
