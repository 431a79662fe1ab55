//! Stops a git command that would fail halfway at a covered file, with the other files already reset.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Covers;
use super::cover::Content;
use crate::git::lookup::IndexLookup;
use crate::git::objects::object_id;
use crate::git::{command, ignore, refs};
use crate::protect::Obstacle;
use host::git::git_folder;
use host::resolve::absolute;
use host::store;
use host::text::{command_line, escaped};

/// The files that a git command takes from the work tree, or resets.
struct Reset {
    /// With none, the whole work tree around `folder`.
    paths: Vec<PathBuf>,
    folder: PathBuf,
    /// The only word of a `git checkout`, which may be a branch.
    switch_to: Option<String>,
    takes_untracked: bool,
    takes_ignored: bool,
}

impl Reset {
    fn of(arguments: &[String], folder: &Path) -> Option<Self> {
        let (git, folder) = command::parse(arguments, folder)?;
        let (paths, [takes_untracked, takes_ignored]) = git.reset_paths()?;
        // Such a pathspec may leave the file out, and only git can tell.
        if paths.iter().any(|path| path.starts_with(':')) {
            return None;
        }
        let is_switch =
            git.subcommand == "checkout" && paths.len() == 1 && !git.arguments.contains(&"--".into());
        let switch_to = is_switch.then(|| paths[0].clone());
        let paths = paths.iter().map(|path| absolute(&folder, path.as_ref())).collect();
        Some(Self { paths, folder, switch_to, takes_untracked, takes_ignored })
    }
}

impl Covers {
    /// Why a program that is about to start in `folder` must not, if so.
    pub fn obstacle(&self, arguments: &[String], folder: &Path) -> Option<Obstacle> {
        let reset = Reset::of(arguments, folder)?;
        let is_top = |above: &&Path| above.join(".git").symlink_metadata().is_ok();
        let top = reset.folder.ancestors().find(is_top)?;
        let is_reached = |path: &Path| {
            path.ancestors().skip(1).find(is_top) == Some(top)
                && (reset.paths.is_empty() || reset.paths.iter().any(|above| path.starts_with(above)))
        };
        let covered = {
            let state = self.state.lock();
            let covers = state.covers.iter().filter(|(path, cover)| {
                matches!(cover.content, Content::Editable(_)) && cover.is_on(path) && is_reached(path)
            });
            Vec::from_iter(covers.map(|(path, cover)| (path.clone(), cover.content.shown())))
        };
        covered.first()?;
        let git = git_folder::of(top)?;
        // git takes such a word for the branch.
        let is_ref = |name| {
            ["heads", "tags"].iter().any(|kind| {
                refs::one(&git.common, &format!("refs/{kind}/{name}")).is_ok_and(|it| it.is_some())
            })
        };
        if reset
            .switch_to
            .as_deref()
            .is_some_and(|name| refs::is_valid(&format!("refs/heads/{name}")) && is_ref(name))
        {
            return None;
        }
        let names =
            covered.iter().filter_map(|(path, _)| Some(path.strip_prefix(top).ok()?.as_os_str().as_bytes()));
        let index = store::open_no_follow(&git.own.join("index"), OFlags::RDONLY).ok()?;
        let index = IndexLookup::default().entries(&index, &Vec::from_iter(names))?;
        let is_ignored = ignore::ignorer(&self.places);
        covered.iter().find_map(|(path, shown)| {
            let inside = path.strip_prefix(top).ok()?.as_os_str().as_bytes();
            let name = self.name(path);
            let fix = match index.iter().find(|entry| entry.name == inside) {
                Some(entry) if entry.is_skipped || entry.id == object_id("blob", shown, entry.id.len()) => {
                    return None;
                }
                Some(_) => {
                    let words = ["git", "update-index", "--skip-worktree", &path.to_string_lossy()].map(String::from);
                    format!("After `{}`, git leaves it alone", escaped(&command_line(&words)))
                }
                None if reset.takes_ignored => "`git stash -u` leaves ignored files alone".into(),
                None if !reset.takes_untracked => return None,
                None if is_ignored(path.strip_prefix(&self.places.project.root).ok()?) => return None,
                None => "Once a committed .gitignore names it, git leaves it alone".into(),
            };
            let why = format!(
                "{name} holds secrets of the user's that git does not have, so git cannot reset it or take it away in \
                 the jail. Nothing was changed. {fix}"
            );
            Some(Obstacle { why, is_fatal: true })
        })
    }
}
