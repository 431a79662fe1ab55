//! `--review`: the project is an overlay, and its changes wait in a layer until the user applies or drops them.
//!
//! The first write to a file copies it whole and parts it from its hard links, so a file of another user or group
//! cannot be changed. The jail sees the user's later edits (see `live`), except in a directory that it once removed.

pub mod apply;
mod bare;
mod bases;
mod changes;
pub(crate) mod commits;
pub mod diff;
pub(crate) mod env_edits;
mod forget;
mod layer;
mod live;
mod names;
mod protection;

use std::fs;

use anyhow::Result;
use host::text::counted;

use crate::files::folder;
use crate::home::layer::HomeLayer;
use host::notices::say;
use host::places::Places;
pub use layer::Layer;
pub use live::LiveEdits;
pub(crate) use names::select;

/// Takes the layer for a `--review` run.
pub fn before_run(places: &Places, policy: &std::sync::Arc<policy::Policy>) -> Result<Layer> {
    let mut layer = Layer::open(places)?;
    layer.protection = Some(protection::ProtectionLookup::new(Some(policy)));
    drop_stale_index(places, &layer);
    Ok(layer)
}

/// Even `git status` rewrites the index. Unless the jail is at a commit of its own, the host's newer index is the
/// one that fits the commit which it sees.
fn drop_stale_index(places: &Places, layer: &Layer) -> Option<()> {
    let own = host::git::git_folder::of(layer.root())?.own;
    let common = places.project.git_folder().ok()??;
    let inside = own.strip_prefix(&common).ok()?;
    let upper = folder::Folder::open(layer.git_upper()).ok()?;
    let (_, copy) = upper.look(&inside.join("index")).ok()??;
    let moved = ["HEAD", "logs/HEAD", "COMMIT_EDITMSG"].map(|name| upper.state(&inside.join(name)));
    let is_newer = |name| {
        own.join(name).symlink_metadata().is_ok_and(|it| bases::changed_at(&it) > bases::changed_at(&copy))
    };
    let follows_host = || {
        moved.iter().all(|state| matches!(state, Ok(None)))
            || is_newer("logs/HEAD") && commits::is_at_hosts_commit(&common, &upper.path, inside)
    };
    (is_newer("index") && follows_host()).then_some(())?;
    fs::remove_file(upper.path.join(inside).join("index")).ok()
}

/// Saves the bases while the host still has them. The jail must have ended.
pub fn after_run(places: &Places, policy: &policy::Policy, layer: &Layer) {
    let changes = folder::set_mode(&layer.upper.path, 0o700)
        .and_then(|()| live::remove_copies(layer.folder(), &layer.upper))
        .map_err(anyhow::Error::from)
        .and_then(|()| Ok(layer.changes()?.len() + env_edits::EnvEdits::of(places).all()?.len()));
    let has_commits =
        || commits::Commits::new(places, policy, layer).plan().is_ok_and(|plan| !plan.is_empty());
    let mention =
        |what: &str| say(format_args!("{what} to review: `egressjail diff`, then `apply` or `discard`"));
    match changes {
        Ok(0) if has_commits() => mention("commits"),
        Ok(0) => {}
        Ok(count) => mention(&counted(count, "change")),
        Err(cause) => say(format_args!("{cause:#}")),
    }
    if let Err(cause) = commits::baseline::update(layer) {
        say(format_args!("{cause:#}"));
    }
}

/// Tells a run without `--review`, once, of the changes that it does not see.
pub fn mention_pending(places: &Places, home_layer: &HomeLayer) {
    if let Ok(Some(metadata)) = Layer::peek(places)
        && (metadata.pending > 0 || !metadata.settled)
        && let Ok(changes) = match metadata.settled {
            true => Ok(metadata.pending),
            false => Layer::open_to_read(places).and_then(|layer| Ok(layer.changes()?.len())),
        }
        && changes > 0
        && home_layer.mark_notice_shown(&format!("review {:?}", metadata.started))
    {
        say(format_args!(
            "this run does not see the {} from --review; `egressjail diff`, then `apply` or `discard`",
            counted(changes, "pending change")
        ));
    }
}

/// `egressjail discard`.
pub fn discard(places: &std::sync::Arc<Places>) -> Result<u8> {
    let (protected, has_layer) =
        (crate::protect::pending::Changes::of(places)?, Layer::peek(places)?.is_some());
    if !has_layer && protected.all.is_empty() {
        say("there are no changes to discard");
        return Ok(0);
    }
    if has_layer {
        Layer::open(places)?.discard()?;
    }
    protected.drop(&protected.all)?;
    say("discarded the jail's changes to the project");
    Ok(0)
}

/// The policy of a run with no options.
fn policy(places: &Places) -> Result<policy::Policy> {
    config::layers::load(places, &Default::default(), None)
}
