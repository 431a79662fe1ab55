//! Work on the shadows by a process that has no jail: a subcommand, a dry run, or a start that has yet to read its
//! policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use policy::Policy;
use serde_json::Value;

use super::events::WorkDue;
use super::keeper::{ProtectedMount, ShadowKeeper};
use super::roots::ProtectedPaths;
use super::shadows::Shadows;
use crate::baseline;
use crate::baseline::Scope;
use crate::baseline::protected::Role;
use crate::files::version::{Version, digest};
use host::git::git_folder;
use host::places::Places;

/// Has a subcommand work on the shadows, which are in order before and after.
pub(super) fn visit<T>(scope: &Arc<Scope>, work: impl FnOnce(&mut ShadowKeeper) -> Result<T>) -> Result<T> {
    baseline::look(scope, |walk, mut tree| {
        let mut keeper = ShadowKeeper::visiting(scope);
        let done = keeper.round(walk, &mut tree, WorkDue::all()).and_then(|()| {
            keeper.report_pending(|_| true);
            let done = work(&mut keeper)?;
            keeper.round(walk, &mut tree, WorkDue::all())?;
            keeper.retry_deferred(walk, &mut tree).map(|()| done)
        })?;
        keeper.leave(walk, &mut tree).map(|()| done)
    })
}

/// The mounts that a run would start with, but for those on names that it has yet to claim. It changes nothing.
pub fn planned_mounts(scope: &Scope) -> Result<Vec<(PathBuf, ProtectedMount)>> {
    let (found, shadows) =
        (baseline::look(scope, |_, tree| ProtectedPaths::in_tree(scope, &tree))?, Shadows::of(&scope.places));
    let hold = |path: &Path, role| ProtectedMount::Shadow {
        copy: shadows.shadow(path).copy,
        is_writable: role != Role::Pointer,
        is_pinned: true,
    };
    Ok(found.roots.iter().map(|(path, role)| (path.clone(), hold(path, *role))).collect())
}

/// The scope of a subcommand, under the policy of a run with no options.
pub(crate) fn subcommand_scope(places: &Arc<Places>) -> Result<Arc<Scope>> {
    recover_policy(places)?;
    crate::covers::recover(places);
    let policy = config::layers::read_all(places, &Default::default(), None)?.policy;
    Ok(Arc::new(Scope::new(places, &Arc::new(policy))))
}

/// Puts the project in order if a run has crashed there.
pub fn recover(scope: &Arc<Scope>) -> Result<()> {
    let has_crashed = Shadows::of(&scope.places).runs()?.iter().any(|run| !run.is_live);
    if has_crashed { visit(scope, |_| Ok(())) } else { Ok(()) }
}

/// The same for the project's policy alone, before any policy is read: one that a jail left could stop every run
/// short of the rest. Returns lines for the log.
pub fn recover_policy(places: &Arc<Places>) -> Result<Vec<Value>> {
    // What is wrong with the folder is told by the start.
    if Shadows::of(places).runs().unwrap_or_default().iter().all(|run| run.is_live) {
        return Ok(Vec::new());
    }
    let (root, policy) = (&places.project.root, places.project_policy());
    let mut keeper = ShadowKeeper::visiting(&Arc::new(Scope::new(places, &Arc::new(Policy::default()))));
    keeper.found.roots.insert(policy.clone(), Role::Listed);
    keeper.found.work_trees.insert(root.clone());
    keeper.found.git_folders.extend(git_folder::of(root).map(|git| git.common));
    keeper.locked(|this, runs| this.sync(runs, &[policy]))?;
    keeper.report_pending(|_| true);
    Ok(keeper.reporter.unlogged)
}

/// Vouches for a file that the user is about to write, so that a jail that is running leaves it alone.
pub fn expect(places: &Places, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    expect_version(places, path, &Version::file(bytes.into()))
}

/// As [`expect`], for a symlink or a file of any mode.
pub fn expect_version(places: &Places, path: &Path, version: &Version) -> std::io::Result<()> {
    let shadows = Shadows::of(places);
    if shadows.runs()?.is_empty() {
        return Ok(());
    }
    let (_lock, mut record) = (shadows.lock()?, shadows.read());
    record.add_receipt(digest(path, Some(version)));
    shadows.write(&record)
}
