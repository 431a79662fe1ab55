//! The project during a run without `--review`, which the jail shares live with the host: the baseline that lets the
//! run be undone, and the guard on the protected paths.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use jail::StartingJail;

use crate::baseline::tree::Snapshot;
use crate::baseline::{Baseline, Outcome, Scope, Walk, links};
use crate::covers;
use crate::protect::{
    FileChangePrompter, Obstacle, ProtectedMount, ProtectedPathGuard, ShadowKeeper, Watcher,
};
use audit::AuditLog;
use host::notices::say;
use host::text::counted;

/// From this many on, parting files from their links takes long enough to need a word.
const MANY_LINKS: usize = 2000;
/// Files and folders that are made read-only because they could not be parted.
const MAX_UNPARTED: usize = 200;

/// The project during one ordinary run. Dropping it before the jail has started takes away what was put in the project.
pub struct Workspace {
    /// Keeps the protected paths in order.
    pub guard: Arc<ProtectedPathGuard>,
    baseline: Option<Baseline>,
    watcher: Option<(Watcher, FileChangePrompter)>,
    unparted: Vec<PathBuf>,
    /// The files whose names say that they may hold secrets.
    pub secret_files: Vec<PathBuf>,
    /// Lines that the user is to see once.
    pub notices: Vec<String>,
}

impl Workspace {
    /// Saves a restore point and gives each protected path its shadow. `secrets` are the files of which the jail gets
    /// no real version.
    pub fn open(scope: Scope, secrets: Vec<PathBuf>, log: &Arc<AuditLog>) -> Result<Self> {
        let (scope, run) = (Arc::new(scope), log.run_id()?);
        let (mut keeper, mut unparted) = (ShadowKeeper::new(&scope, &run, log), Vec::new());
        let skipped = [secrets, scope.closed.clone()].concat();
        let begun = Baseline::begin(&scope, run, skipped.clone(), |walk, tree| {
            unparted = part_links(&scope, &skipped, walk, tree)?;
            keeper.start(walk, tree)
        });
        let (baseline, tree, warning) = begun.inspect_err(|_| keeper.dismiss())?;
        let inherited = keeper.inherited();
        let pending = (!inherited.is_empty()).then(|| {
            format!(
                "the jail has its own version of {}; `egressjail diff`, then `apply PATH` or `discard`",
                host::text::named(inherited.iter().map(PathBuf::as_path))
            )
        });
        let notices = warning.into_iter().chain(pending).collect();
        Ok(Self {
            secret_files: covers::candidates_at_start(&tree, &scope.places),
            guard: ProtectedPathGuard::new(keeper, tree)?,
            baseline: Some(baseline),
            watcher: None,
            unparted,
            notices,
        })
    }

    /// The mounts that the jail must start with. `closed` is what its view hides or makes read-only already.
    pub fn holds(&self, closed: Vec<PathBuf>) -> Vec<(PathBuf, ProtectedMount)> {
        self.guard.with_keeper(|keeper| keeper.note_view(closed));
        let unparted = self.unparted.iter().map(|path| (path.clone(), ProtectedMount::ReadOnly));
        unparted.chain(self.guard.with_keeper(|keeper| keeper.holds())).collect()
    }

    /// Starts to watch the protected paths. Call it before `command` starts; it fails if that would break at a mount.
    pub fn serve(
        &mut self,
        starting: &StartingJail,
        command: &jail::Command,
        prompter: FileChangePrompter,
    ) -> Result<()> {
        let start = self.baseline.as_ref().and_then(Baseline::start_file);
        self.watcher = Some((
            self.guard.watch(starting.init_channel(), prompter.clone(), start, starting.ender())?,
            prompter,
        ));
        self.guard.before_exec(None, &command.words(), &command.folder).map_or(Ok(()), Obstacle::report)
    }

    /// Settles the protected paths and says what the run changed. The jail must have ended. If this fails, the next run
    /// tries again.
    pub fn finish(&mut self, names_generated: bool) -> (Option<Outcome>, Result<()>) {
        let Some(((watcher, prompter), baseline)) =
            self.watcher.take().and_then(|it| Some((it, self.baseline.take()?)))
        else {
            return (None, Ok(()));
        };
        let served = watcher.stop(&prompter);
        let finish = |walk: &Walk, tree: &mut Snapshot| {
            self.guard.with_keeper(|keeper| keeper.finish(walk, tree, &prompter))
        };
        match baseline.end(names_generated, finish) {
            Ok(outcome) => (Some(outcome), served),
            Err(cause) => (None, served.and(Err(cause))),
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // With a watcher, the jail may yet be dying, and all is left to the next run.
        if let (None, Some(baseline)) = (&self.watcher, self.baseline.take()) {
            self.guard.with_keeper(ShadowKeeper::dismiss);
            baseline.dismiss();
        }
    }
}

/// Returns what must be read-only instead: a file, or the generated folder that holds it.
fn part_links(scope: &Scope, skipped: &[PathBuf], walk: &Walk, tree: &mut Snapshot) -> Result<Vec<PathBuf>> {
    let mut shared = links::shared_files(tree, scope);
    shared.retain(|file| !skipped.iter().any(|skipped| file.starts_with(skipped)));
    if shared.len() >= MANY_LINKS {
        say(format_args!(
            "copying {}, which are hard links to files outside the project, so that the jail cannot change those",
            counted(shared.len(), "file")
        ));
    }
    let mut unparted = Vec::new();
    for file in &shared {
        let Err(cause) = links::part(file) else { continue };
        let generated =
            file.ancestors().filter(|above| tree.folder(above).is_some_and(|folder| folder.is_generated));
        let top = generated.last().unwrap_or(file);
        if cause.kind() != std::io::ErrorKind::NotFound && !unparted.iter().any(|known| known == top) {
            if unparted.len() == MAX_UNPARTED || host::shortage::is_of_descriptors(&cause) {
                bail!(
                    "cannot part {file:?} from its hard links outside the project: {cause}; mend that, or use --review"
                );
            }
            say(format_args!(
                "{top:?} is read-only in the jail, since {file:?} cannot be parted from its hard links: {cause}"
            ));
            unparted.push(top.to_owned());
        }
    }
    if !shared.is_empty() {
        walk.all(tree)?;
    }
    Ok(unparted)
}
