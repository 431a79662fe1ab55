//! Keeps the jail from leaving anything in the project that the host would run unasked. Protected paths that exist
//! are held by mounts, and new ones are moved to a quarantine.

pub mod command;
pub mod cover;
pub mod git_config;
mod held;
pub mod inotify;
mod judge;
mod ledger;
mod left_policy;
mod made;
mod named;
mod quarantine;
mod report;
mod role;
mod survey;
mod unlock;
mod watch;

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use policy::Policy;

use crate::places::{Places, absolute_variable};
use crate::record::Record;
use crate::store;
use cover::Cover;
use ledger::{Ledger, Mark, Time};
pub use left_policy::LeftPolicy;
pub use named::hooks_in;
pub use quarantine::Quarantine;
use report::Report;
use role::{Role, Scope};
use survey::{Phase, Survey};
use watch::Watcher;

/// A larger file is not read, and so is not found harmless.
const MAX_JUDGED_BYTES: usize = 4 << 20;
/// The entries that are read before the jail starts, beyond the root, git's folders and the places last seen.
const START_BUDGET: usize = 1_000;
const FIRST_START_BUDGET: usize = 10_000;

enum Finding {
    /// What the ledger keeps has changed.
    Held,
    /// A named pipe, which a read-only mount would leave writable.
    Pipe(PathBuf),
    /// The running jail must be kept from this path.
    Cover(PathBuf),
    Confined {
        path: PathBuf,
        reason: &'static str,
        /// Where it is now.
        outcome: io::Result<PathBuf>,
    },
}

/// What the plan must do about a path.
pub enum Hold {
    Seal,
    /// A mount on the symlink itself.
    PinLink,
    GitConfig,
    Mask,
}

/// The search, and what is done with its findings.
struct Keeper {
    survey: Survey,
    report: Report,
    /// The project's folder in the state folder.
    folder: PathBuf,
    saved: Ledger,
    /// It began beside another jail, which may still be able to write what only this one holds.
    has_company: bool,
}

/// Dropping it finishes the search, so a run that fails to start does not look like a crash.
pub struct Guard {
    keeper: Option<Keeper>,
    watcher: Option<Watcher>,
    mark: Mark,
    /// Whether the next run could go without what this one learns.
    is_small: bool,
}

impl Guard {
    /// Clears up after runs that crashed, and finds what to hold. `opened` is what the user named as writable.
    pub fn start(
        places: &Places,
        policy: &Arc<Policy>,
        opened: Vec<PathBuf>,
        log: &Arc<Record>,
    ) -> Result<Self> {
        let folder = folder(places);
        Self::open(Arc::new(scope(places, policy, opened)), Quarantine::of(places), &folder, log)
            .with_context(|| format!("cannot use {folder:?}; XDG_STATE_HOME chooses another place"))
    }

    fn open(scope: Arc<Scope>, quarantine: Quarantine, folder: &Path, log: &Arc<Record>) -> Result<Self> {
        store::create_folders(folder)?;
        let one_at_a_time = File::open(folder)?;
        one_at_a_time.lock()?;
        let (crashed, live) = Mark::others(folder)?;
        let begin = |marks: &[Mark], phase| {
            let saved = Ledger::read(folder);
            let mut past = Ledger { in_force: !marks.is_empty(), ..saved.clone() };
            if past.list != scope.policy.protected().to_string() {
                (past.walked, past.ended) = (0, 0);
            }
            let since = marks.iter().map(|mark| mark.made).min().unwrap_or(Time::MAX);
            let survey = Survey::new(scope.clone(), quarantine.clone(), past, since, phase);
            let (report, has_company) = (Report::new(log.clone()), !marks.is_empty());
            Keeper { survey, report, folder: folder.to_owned(), saved, has_company }
        };
        if !crashed.is_empty() {
            begin(&crashed, Phase::After).finish(false)?;
            crashed.iter().for_each(Mark::remove);
        }
        let mut keeper = begin(&live, Phase::Before);
        keeper.survey.advance(if keeper.survey.past.walked == 0 { FIRST_START_BUDGET } else { START_BUDGET });
        keeper.act(None)?;
        keeper.save(keeper.ledger())?;
        let mark = Mark::make(folder)?;
        keeper.survey.since = keeper.survey.since.min(mark.made);
        keeper.survey.past.in_force = false;
        let is_small = keeper.survey.is_complete() && keeper.survey.folders.len() < START_BUDGET / 10;
        Ok(Self { keeper: Some(keeper), watcher: None, mark, is_small })
    }

    /// Before the jail starts.
    pub fn holds(&self) -> Vec<(&Path, Hold)> {
        let Some(Keeper { survey, .. }) = &self.keeper else { return Vec::new() };
        let held = survey.held.iter().map(|(path, held)| match held.role {
            _ if held.is_link => (&**path, Hold::PinLink),
            Role::Config => (&**path, Hold::GitConfig),
            _ => (&**path, Hold::Seal),
        });
        let elsewhere = survey.named.paths().filter(|path| !survey.scope.contains(path) && path.exists());
        let pipes = survey.pipes.keys().map(|path| (&**path, Hold::Mask));
        held.chain(elsewhere.map(|path| (&**path, Hold::Seal))).chain(pipes).collect()
    }

    /// Goes on searching, on a thread. `private` are the configs that another part keeps covered. It ends the jail
    /// if a path cannot be covered.
    pub fn serve(
        &mut self,
        cover: Cover,
        private: Vec<PathBuf>,
        end_jail: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        if let Some(keeper) = self.keeper.take() {
            self.watcher = Some(Watcher::start(keeper, Covers { cover, private }, end_jail)?);
        }
        Ok(())
    }

    /// For a run whose jail cannot write to the project.
    pub fn dismiss(&mut self) {
        self.keeper = None;
        self.mark.remove();
    }

    /// After the jail has ended. If this fails, the next run tries again.
    pub fn finish(&mut self) -> Result<()> {
        let (keeper, served) = match (self.keeper.take(), self.watcher.take()) {
            (Some(keeper), _) => (keeper, Ok(())),
            (_, Some(watcher)) => watcher.stop()?,
            _ => return Ok(()),
        };
        keeper.finish(self.is_small)?;
        self.mark.remove();
        served
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // With a watcher, the jail may yet be dying, and the search is left to the next run.
        if self.keeper.is_some() {
            let _ = self.finish();
        }
    }
}

struct Covers {
    cover: Cover,
    private: Vec<PathBuf>,
}

impl Keeper {
    fn act(&mut self, covers: Option<&Covers>) -> Result<()> {
        let (mut is_news, mut covered) = (false, Ok(()));
        for finding in std::mem::take(&mut self.survey.findings) {
            match finding {
                Finding::Held => is_news = true,
                Finding::Confined { path, reason, outcome } => {
                    self.report.confined(self.survey.scope.relative(&path), reason, &outcome);
                }
                Finding::Cover(path) => {
                    let covers = covers.filter(|covers| !covers.private.contains(&path));
                    covered = covered.and(covers.map_or(Ok(()), |covers| show(&covers.cover, &path, &path)));
                }
                Finding::Pipe(path) => {
                    let null = Path::new("/dev/null");
                    covered = covered.and(covers.map_or(Ok(()), |covers| show(&covers.cover, null, &path)));
                }
            }
        }
        if is_news && covers.is_some() {
            // Only a crash would need it, and it would then quarantine too much, not too little.
            let _ = self.save(self.ledger());
        }
        if let Some((path, cause)) = self.survey.missed.take() {
            return Err(cause).with_context(|| format!("cannot search {path:?} for protected paths"));
        }
        covered
    }

    fn finish(mut self, is_small: bool) -> Result<()> {
        self.survey.finish();
        self.act(None)?;
        self.report.finish(&self.survey.scope.roots[0])?;
        let mut ledger = self.ledger();
        let list = self.survey.scope.policy.protected().to_string();
        if !is_small || ledger.list != list || ledger.walked == 0 {
            (ledger.list, ledger.walked, ledger.ended) = (list, self.survey.since, ledger::now());
        }
        // Without it the next start is slower, and no less safe.
        let _ = self.save(ledger);
        Ok(())
    }

    fn ledger(&self) -> Ledger {
        let mut ledger = self.saved.clone();
        let held = self.survey.held.keys().map(Into::into);
        (ledger.held, ledger.late) =
            held.partition(|path| !self.has_company || self.survey.past.held.contains(path));
        ledger.late.extend(self.survey.late.iter().map(Into::into));
        ledger.made = made::stamped(&self.survey.made);
        let scope = &self.survey.scope;
        ledger.opened = scope.opened.iter().filter(|path| scope.contains(path)).map(Into::into).collect();
        ledger.judged.clone_from(&self.survey.judged);
        // `held` now goes by another list than the last walk did.
        if self.survey.past.walked == 0 {
            ledger.walked = 0;
        }
        ledger
    }

    fn save(&mut self, ledger: Ledger) -> io::Result<()> {
        if ledger != self.saved {
            ledger.write(&self.folder)?;
            self.saved = ledger;
        }
        Ok(())
    }
}

/// The jail must not go on unwatched, whether `watch` fails or panics.
fn or_end(end_jail: impl FnOnce(), watch: impl FnOnce() -> Result<()>) -> Result<()> {
    let watched = catch_unwind(AssertUnwindSafe(watch));
    if !matches!(watched, Ok(Ok(()))) {
        end_jail();
    }
    watched.unwrap_or_else(|panic| resume_unwind(panic))
}

/// The protected paths that the last run's search found. `folder` is the project's.
pub fn last_held(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    Ledger::read(folder).held.into_iter().map(PathBuf::from)
}

/// Holds the ledger and the marks.
pub fn folder(places: &Places) -> PathBuf {
    places.state.join("protected").join(places.project.id())
}

fn show(cover: &Cover, source: &Path, path: &Path) -> Result<()> {
    match cover.show(source, path) {
        // It is hidden from the jail, or has gone since.
        Err(gone) if matches!(gone.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        other => other.with_context(|| format!("cannot protect {path:?}, so the jail was stopped")),
    }
}

fn scope(places: &Places, policy: &Arc<Policy>, opened: Vec<PathBuf>) -> Scope {
    let root = &places.project.root;
    let elsewhere = places.project.git_folder().ok().flatten().filter(|git| !git.starts_with(root));
    let usual = [
        places.home.join(".gitconfig"),
        places.config.with_file_name("git").join("config"),
        "/etc/gitconfig".into(),
    ];
    let chosen = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(absolute_variable);
    Scope {
        policy: policy.clone(),
        roots: [root.clone()].into_iter().chain(elsewhere).collect(),
        opened,
        git_configs: usual.into_iter().chain(chosen).collect(),
        home: places.home.clone(),
        state: crate::view::resolve::resolve(&places.lasting_state).path,
    }
}
