//! Judges every `execve` in the jail, on a thread of its own. Only one that is refused or asks leaves that thread.
//!
//! The command given to `run` or `exec` is exempt, but not what it starts. With `mode = "off"` each call is still
//! reported, except under `--review` or with `nesting`, since the guard on protected paths must know when git starts. A
//! signal that arrives just before the supervisor takes a call can fail it with `EINTR`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jail::{Exec, Execs, InitChannel};
use parking_lot::Mutex;
use policy::{Severity, ShellMode};
use proxy::Asker;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use shell::{Report, Verdict};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::caller::Caller;
use crate::{ShellGate, dependencies};
use changes::covers::Covers;
use changes::protect::{Obstacle, ProtectedPathGuard, work_tree_obstacle};
use host::notices::{Notices, say};
use host::text::command_line;
use view::java_trust::JavaTrust;
use view::share::PathSharer;

/// Calls that wait for the user, or for room in their stderr. More are refused without a word.
const MAX_HELD: usize = 64;
/// How soon a prompt is withdrawn when its process has died.
const LIVENESS_PAUSE: Duration = Duration::from_millis(200);

type Advise = Box<dyn Fn(&[String]) -> Option<String> + Send + Sync>;

/// The parts that hear of each program that is let start.
pub struct ExecObservers {
    /// Lifts the covers of protected files for git. There is none under `--review`.
    pub guard: Option<Arc<ProtectedPathGuard>>,
    /// Lifts the covers of env files for programs that replace them.
    pub covers: Arc<Covers>,
    /// Has advice for a program that meets a path which is hidden from the jail.
    pub sharer: Arc<PathSharer>,
    /// Gives a JDK that is new to the jail the run's roots.
    pub java: Arc<JavaTrust>,
    /// Is given the name of each program that starts.
    pub on_start: Box<dyn Fn(&str) + Send + Sync>,
    /// Is given its arguments, and may have a line for its stderr.
    pub advise: Advise,
    /// The run's own command, and its folder.
    pub command: (Vec<OsString>, PathBuf),
}

struct ExecJudge {
    gate: Arc<ShellGate>,
    observers: ExecObservers,
    runtime: Handle,
    held: Arc<Semaphore>,
    /// Python tries each folder of PATH in turn, whatever the error, and once is enough to say why.
    refused: Mutex<VecDeque<(u32, String)>>,
}

/// Starts the thread that judges each `execve` in the jail. `execs` is an error where the kernel would not report them.
pub fn watch_execs(
    gate: Arc<ShellGate>,
    observers: ExecObservers,
    runtime: Handle,
    (execs, jail): (io::Result<Execs>, InitChannel),
    mark_notice_shown: impl Fn(&str) -> bool,
) -> Result<()> {
    let execs = match execs {
        Ok(execs) => execs,
        Err(cause) => {
            let why = format!(
                "programs cannot be checked as they start, perhaps because another sandbox watches this one: {cause}"
            );
            let insists = gate.policy.shell().mode == Some(ShellMode::Enforce);
            ensure!(!insists, "{why}. To run all the same, remove `mode` under [shell]");
            mark_notice_shown(&why)
                .then(|| say(format_args!("{why}. The hooks and the walls are not affected")));
            return Ok(());
        }
    };
    gate.checked_jail.get_or_init(|| jail);
    let held = Arc::new(Semaphore::new(MAX_HELD));
    let watcher = Arc::new(ExecJudge { gate, observers, runtime, held, refused: Mutex::default() });
    let thread = std::thread::Builder::new().name("execs".into());
    thread.spawn(move || watcher.serve(execs)).context("cannot start a thread")?;
    Ok(())
}

fn as_text(arguments: &[OsString]) -> Vec<String> {
    arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

impl ExecJudge {
    fn serve(self: &Arc<Self>, execs: Execs) {
        let (mut first_pid, (arguments, folder)) = (None, &self.observers.command);
        for exec in execs {
            if exec.is_typed() {
                // The user's own command is not judged, but it may edit a covered file. Its memory cannot be read yet.
                let is_first = *first_pid.get_or_insert(exec.pid()) == exec.pid();
                if let Some(program) = arguments.first().filter(|_| is_first) {
                    self.observers.java.before_exec(exec.pid(), &folder.join(program));
                }
                let advice = is_first
                    .then(|| self.observers.covers.before_exec(exec.pid(), &as_text(arguments), folder))
                    .flatten()
                    .or_else(|| is_first.then(|| (self.observers.advise)(&as_text(arguments))).flatten());
                self.release(exec, advice.map(|why| Obstacle { why, is_fatal: false }));
            } else {
                self.judge(exec);
            }
        }
    }

    fn is_off(&self) -> bool {
        self.gate.policy.shell().mode == Some(ShellMode::Off)
    }

    fn allow(&self, exec: Exec, arguments: &[String], folder: &Path) {
        let (ExecObservers { guard, covers, sharer, on_start, advise, .. }, pid) =
            (&self.observers, exec.pid());
        let ShellGate { places, policy, is_review, .. } = &*self.gate;
        let in_work_tree =
            work_tree_obstacle((places, policy), (arguments, folder), |path| !is_missing(&exec, path));
        // Under `--review` the repository is the jail's own copy.
        let in_work_tree = in_work_tree.filter(|obstacle| !(obstacle.is_fatal && *is_review));
        if in_work_tree.as_ref().is_some_and(|obstacle| obstacle.is_fatal) {
            return self.release(exec, in_work_tree);
        }
        if let Some(program) = arguments.first() {
            on_start(program);
        }
        let obstacle = guard.as_ref().and_then(|guard| guard.before_exec(Some(pid), arguments, folder));
        let advice =
            covers.before_exec(pid, arguments, folder).or_else(|| sharer.before_exec(pid, arguments, folder));
        let advice = advise(arguments).or(advice);
        self.release(exec, obstacle.or(in_work_tree).or(advice.map(|why| Obstacle { why, is_fatal: false })));
    }

    fn release(&self, exec: Exec, obstacle: Option<Obstacle>) {
        let Some(Obstacle { why, is_fatal }) = obstacle else { return exec.allow() };
        let (notices, slot) = (self.gate.record.notices.clone(), self.held.clone().try_acquire_owned().ok());
        let answer = move |exec: Exec| if is_fatal { drop(exec) } else { exec.allow() };
        let Some(slot) = slot else { return answer(exec) };
        self.runtime.spawn_blocking(move || {
            tell(&exec, why, &notices);
            answer(exec);
            drop(slot);
        });
    }

    fn judge(self: &Arc<Self>, exec: Exec) {
        let command = match exec.command(|program| !is_missing(&exec, program)) {
            Ok(command) => command,
            Err(_) if self.is_off() => return exec.allow(),
            Err(cause) => return self.unreadable(exec, &cause),
        };
        let Some((program, arguments)) = command else { return exec.allow() };
        let (arguments, folder) = (as_text(&arguments), folder_of(&exec));
        self.observers.java.before_exec(exec.pid(), &folder.join(&program));
        // Before any question, since a yes would not help.
        if let obstacle @ Some(_) = self.observers.covers.obstacle(&arguments, &folder) {
            return self.release(exec, obstacle);
        }
        let hidden = self.observers.sharer.hidden_dependencies(&arguments, &folder);
        let slot = (!hidden.is_empty()).then(|| self.held.clone().try_acquire_owned().ok());
        let Some(slot) = slot.flatten() else { return self.check(exec, &program, arguments, folder) };
        let this = self.clone();
        self.runtime.spawn(async move {
            let offered = dependencies::offer(&this.gate, &this.observers.sharer, hidden);
            let missing = Asker::scope(Some(Asker::Process(exec.pid())), offered).await;
            tokio::task::spawn_blocking(move || {
                let obstacle = dependencies::obstacle_without(&missing, &arguments);
                if let Some(Obstacle { why, .. }) = &obstacle {
                    tell(&exec, why.clone(), &this.gate.record.notices);
                }
                drop(slot);
                if !obstacle.is_some_and(|obstacle| obstacle.is_fatal) {
                    this.check(exec, &program, arguments, folder);
                }
            });
        });
    }

    fn check(self: &Arc<Self>, exec: Exec, program: &Path, arguments: Vec<String>, folder: PathBuf) {
        if self.is_off() {
            return self.allow(exec, &arguments, &folder);
        }
        self.gate.approvals.claim(exec.pid(), &arguments);
        let caller = Caller::new(&exec, &self.gate);
        let report =
            shell::check_exec(&program.to_string_lossy(), &arguments, &self.gate.context(&folder), &caller);
        if report.findings.iter().all(|finding| finding.severity == Severity::Note)
            || (report.verdict == Verdict::Ask && self.gate.approvals.covers(exec.pid()))
        {
            return self.allow(exec, &arguments, &folder);
        }
        let call = (exec.pid(), command_line(&arguments));
        if self.refused.lock().contains(&call) {
            return;
        }
        let Ok(slot) = self.held.clone().try_acquire_owned() else { return };
        let watcher = self.clone();
        self.runtime.spawn(async move {
            watcher.hold(exec, arguments, folder, report).await;
            drop(slot);
        });
    }

    async fn hold(self: Arc<Self>, exec: Exec, arguments: Vec<String>, folder: PathBuf, report: Report) {
        let command = command_line(&arguments);
        let asker = Some(Asker::Process(exec.pid()));
        let death = async {
            while exec.is_waiting() {
                tokio::time::sleep(LIVENESS_PAUSE).await;
            }
        };
        let settled = tokio::select! {
            settled = Asker::scope(asker, self.gate.settle(&command, &folder, &report)) => settled,
            () = death => return,
        };
        let Err(why) = settled else {
            self.gate.approvals.grant(exec.pid());
            // The guard may wait for git, which the proxy's thread must not.
            return drop(tokio::task::spawn_blocking(move || self.allow(exec, &arguments, &folder)).await);
        };
        {
            let mut refused = self.refused.lock();
            refused.truncate(MAX_HELD - 1);
            refused.push_front((exec.pid(), command));
        }
        let notices = self.gate.record.notices.clone();
        let _ = tokio::task::spawn_blocking(move || tell(&exec, why, &notices)).await;
    }

    /// With a bad pointer or too much text the call fails by itself. Yama can forbid all reading.
    fn unreadable(&self, exec: Exec, cause: &io::Error) {
        if cause.kind() == io::ErrorKind::PermissionDenied {
            let insists = self.gate.policy.shell().mode == Some(ShellMode::Enforce);
            let outcome = if insists { "refused" } else { "not checked" };
            self.gate.record.notices.once("unreadable exec".into(), || {
                format!("programs whose arguments cannot be read are {outcome}; see kernel.yama.ptrace_scope")
            });
            if insists {
                return;
            }
        }
        exec.allow();
    }
}

/// It blocks while the caller's stderr is full.
fn tell(exec: &Exec, why: String, notices: &Notices) {
    if exec.tell(&format!("egressjail: {why}\n")).is_err() {
        notices.once(why.clone(), || why);
    }
}

fn folder_of(exec: &Exec) -> PathBuf {
    std::fs::read_link(exec.proc("cwd")).unwrap_or_default()
}

/// A search of PATH tries many paths that hold nothing. They are most of the calls in a build.
fn is_missing(exec: &Exec, program: &Path) -> bool {
    let program = &if program.is_absolute() { program.into() } else { folder_of(exec).join(program) };
    let (path, handle) = (OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let root = rustix::fs::open(exec.proc("root"), path, handle);
    // /proc/self would be ours.
    !program.starts_with("/proc")
        && !program.starts_with("/dev")
        && root.and_then(|root| openat2(root, program, path, handle, ResolveFlags::IN_ROOT)).err()
            == Some(Errno::NOENT)
}
