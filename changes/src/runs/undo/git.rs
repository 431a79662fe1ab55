//! What an undo does in git folders. They are files too, but they must stay sound whatever the user has done since.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use proxy::git::Id;

use super::stash;
use crate::baseline::Scope;
use crate::baseline::points::RestorePoint;
use crate::baseline::refs::RefMove;
use crate::baseline::tree::{Change, Item, Kept, Snapshot};
use crate::files::contents::Contents;
use crate::git::tracked;
use crate::git::{host_repository, objects, refs};
use host::git::git_folder;
use host::notices::say;
use host::store;
use host::text::{command_line, escaped};
use host::worktrees::dot_git_served_by;

/// For git to say whether a ref has some commits. After that it counts as not having them.
const WALK_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Repositories<'a> {
    scope: &'a Scope,
    point: &'a RestorePoint,
    /// The common folder of the project's own repository.
    own: PathBuf,
    /// The folders with a `HEAD` that the run found and left.
    lasting: BTreeSet<PathBuf>,
    /// Those that it made or deleted, which go or come back file by file.
    passing: BTreeSet<PathBuf>,
    /// Where `HEAD` and the index stay, since the user has gone on from them or they are another work tree's.
    in_use: BTreeSet<PathBuf>,
    /// The common folder and the name of each branch that is checked out in another work tree.
    elsewhere: BTreeSet<(PathBuf, String)>,
    /// What stays whole, and why.
    pub(crate) left: Vec<(PathBuf, String)>,
}

impl<'a> Repositories<'a> {
    /// `now` is the project as it is.
    pub(crate) fn new(
        scope: &'a Scope,
        point: &'a RestorePoint,
        now: &Snapshot,
        contents: &Contents,
    ) -> Self {
        let [lasting, passing, in_use] = Default::default();
        let own = git_folder::of(&scope.roots[0]).map(|git| git.common).unwrap_or_default();
        let mut this = Self {
            scope,
            point,
            own,
            lasting,
            passing,
            in_use,
            elsewhere: BTreeSet::new(),
            left: Vec::new(),
        };
        let is_in_git = |path: &Path| {
            scope.roots[1..].iter().any(|root| path.starts_with(root))
                || path.iter().any(|name| name == ".git")
        };
        let heads = point
            .changes
            .iter()
            .filter(|change| change.path().ends_with("HEAD") && change.items().count() == 1);
        let heads =
            heads.filter(|head| is_in_git(head.path()) && head.path().iter().all(|name| name != "logs"));
        // Only the user can have made a work tree outside the project, and it needs its record.
        let serves_the_user =
            |record: &Path| dot_git_served_by(record).is_some_and(|it| !scope.contains(&it));
        let folders = heads.filter_map(|head| head.path().parent());
        this.passing.extend(folders.filter(|folder| !serves_the_user(folder)).map(Path::to_owned));
        let mut own_folders = BTreeSet::new();
        now.visit(|path, folder| {
            own_folders.extend(folder.has(".git").then(|| git_folder::of(path)).flatten().map(|git| git.own));
            if folder.file("HEAD").is_some() && (folder.has("objects") || folder.has("commondir")) {
                this.lasting.insert(path.to_owned());
            }
            true
        });
        for git in std::mem::take(&mut this.lasting) {
            if !this.passing.contains(&git) {
                this.judge_head(&git, own_folders.contains(&git), contents);
                this.lasting.insert(git);
            } else if has_new_objects(now, &git, point) {
                let top = git.parent().filter(|top| git.ends_with(".git") && *top != scope.roots[0]);
                this.left.push((
                    top.unwrap_or(&git).into(),
                    "you have committed or staged something there since".into(),
                ));
            }
        }
        this
    }

    fn judge_head(&mut self, git: &Path, is_ours: bool, contents: &Contents) {
        let (common, head) = (git_folder::common_folder(git), refs::value(&git.join("HEAD")));
        let branch = refs::branch(&head);
        if !is_ours && git_folder::setting(git, "core", "bare").as_deref() != Some("true") {
            self.in_use.insert(git.to_owned());
            return self.elsewhere.extend(branch.map(|branch| (common, branch.to_owned())));
        }
        let [head_change, index_change] = ["HEAD", "index"].map(|name| {
            self.point.changes.iter().find(|change| change.path() == git.join(name) && change.after.is_some())
        });
        let text = |item| text_of(item, contents);
        let moved = self.point.refs.iter().find(|it| it.git == common && Some(&*it.name) == branch);
        // What is as it was before the run is no new work, and an undo that was interrupted leaves it so.
        let has_gone_on = head_change
            .is_some_and(|it| it.items().all(|item| text(item).trim_ascii() != head.as_bytes()))
            || moved.is_some_and(|it| {
                refs::one(&common, &it.name).is_ok_and(|now| now != it.after && now != it.before)
            })
            || index_change.is_some_and(|it| {
                let now = tracked::read(&git.join("index"));
                it.items().all(|item| !tracked::is_same(&text(item), &now))
            });
        if has_gone_on {
            self.in_use.insert(git.to_owned());
            self.left.push((
                git.join("index"),
                "you have staged, committed or switched since, so HEAD stays too".into(),
            ));
        }
    }

    pub(crate) fn is_inside(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.lasting.contains(above) || self.passing.contains(above))
    }

    /// Whether the change is to be reversed as a file's.
    pub(crate) fn takes(&self, change: &Change) -> bool {
        let path = change.path();
        if self.left.iter().any(|(top, _)| path.starts_with(top)) {
            return false;
        }
        let git = path
            .ancestors()
            .skip(1)
            .find(|above| self.lasting.contains(*above) || self.passing.contains(*above));
        let Some(git) = git.filter(|git| self.lasting.contains(*git)) else { return true };
        let inside = path.strip_prefix(git).unwrap_or(path);
        match inside.iter().next().and_then(|top| top.to_str()) {
            // Later commits may need the new objects, and the logs are the way back to the run's commits.
            Some("objects" | "lfs") => change.before.is_some(),
            Some("logs") => change.after.is_none() && inside != Path::new(stash::LOG),
            Some("config" | "hooks" | "info" | "modules" | "worktrees") => true,
            _ => !self.in_use.contains(git),
        }
    }

    /// Whether it is an index that differs from the run's in its times alone.
    pub(crate) fn is_as_left(&self, change: &Change) -> bool {
        change.path().ends_with("index") && change.after.is_some() && self.is_inside(change.path())
    }

    /// Whether any of the commits `from` leads to `tip`.
    fn leads_to<'b>(&self, git: &Path, from: impl Iterator<Item = &'b str>, tip: &str) -> bool {
        let (from, scratch) = (from.filter_map(|id| Id::parse(id.as_bytes())), self.scope.places.scratch());
        Id::parse(tip.as_bytes()).is_some_and(|tip| {
            objects::are_reachable(
                self.scope.helpers(),
                &scratch,
                &git.join("objects"),
                &[tip],
                from,
                WALK_WAIT,
            )
            .unwrap_or(false)
        })
    }

    /// The commits may be the user's own, made during the run.
    fn name_lost_commits(&self, git: &Path, what: &str, from: &str, to: Option<&str>) {
        if self.leads_to(git, to.into_iter(), from) {
            return;
        }
        let (how, range) = match to {
            Some(to) => (format!("is back at {to:.12}"), format!("{to:.12}..{from:.12}")),
            None => ("is deleted".into(), format!("{from:.12}")),
        };
        let place = (git != self.own).then(|| format!("--git-dir={}", git.display()));
        let words = Vec::from_iter(["git".into()].into_iter().chain(place).chain(["log".into(), range]));
        let line = format!("{what} {how}; `{}` shows the commits that it had", command_line(&words));
        say(format_args!("{}", escaped(&line)));
    }

    /// Says so if the user has merged the run's commits into the branch that is checked out, where they stay.
    fn name_merged_commits(&self, moved: &[&RefMove]) {
        let Some(own) = git_folder::of(&self.scope.roots[0]).map(|git| git.own) else { return };
        let head = refs::value(&own.join("HEAD"));
        let Some((name, now)) =
            refs::branch(&head).and_then(|name| Some((name, refs::one(&self.own, name).ok()??)))
        else {
            return;
        };
        let made = refs::log(&own.join("logs/HEAD"));
        let is_merged = |moved: &&RefMove| {
            moved.git == self.own
                && moved.after.as_deref().is_some_and(|tip| {
                    made.iter().any(|(id, rest)| id == tip && rest.contains("\tcommit"))
                        && self.leads_to(&self.own, [&*now].into_iter(), tip)
                })
        };
        if self.point.refs.iter().all(|it| it.name != name) && moved.iter().any(is_merged) {
            say(format_args!(
                "{} still has the run's commits, so `git status` shows their reversal as a change",
                escaped(&refs::describe(name))
            ));
        }
    }

    /// For each `HEAD` that the run left detached, and that is back where it was.
    pub(crate) fn name_detached_commits(&self, contents: &Contents) {
        for (git, change) in self.changes_to("HEAD").filter(|(git, _)| !self.in_use.contains(*git)) {
            let Some(left_at) = change.after.as_ref().map(|item| text_of(item, contents)) else { continue };
            let left_at = String::from_utf8_lossy(left_at.trim_ascii());
            if refs::branch(&left_at).is_some() {
                continue;
            }
            let common = git_folder::common_folder(git);
            let (head, all) = (refs::value(&git.join("HEAD")), refs::on_host(&common).unwrap_or_default());
            if !self.leads_to(&common, all.values().map(String::as_str), &left_at) {
                self.name_lost_commits(&common, "HEAD", &left_at, refs::resolve(&head, &all));
            }
        }
    }

    /// The run's change to the file `name` in each git folder that it found and left.
    fn changes_to(&self, name: &str) -> impl Iterator<Item = (&Path, &Change)> {
        self.lasting.iter().filter_map(move |git| {
            let at = self.point.changes.binary_search_by(|it| it.path().cmp(&git.join(name))).ok()?;
            Some((&**git, &self.point.changes[at]))
        })
    }

    /// Returns how many entries came back or went.
    pub(crate) fn reverse_stashes(&self, contents: &Contents, left: &mut Vec<(PathBuf, String)>) -> usize {
        let reversed = self.changes_to(stash::LOG).map(|(git, change)| {
            stash::reverse(git, change, contents).map_err(|cause| (git.join(stash::REF), cause.to_string()))
        });
        reversed.filter_map(|count| count.map_err(|reason| left.push(reason)).ok()).sum()
    }

    /// Returns how many moved.
    pub(crate) fn move_refs_back(&self, left: &mut Vec<(PathBuf, String)>) -> Result<usize> {
        let (mut moves, mut done) = (Vec::from_iter(&self.point.refs), Vec::new());
        moves.retain(|it| it.name != stash::REF || self.changes_to(stash::LOG).all(|(git, _)| git != it.git));
        // A ref may have taken the name of another's folder.
        moves.sort_by_key(|moved| moved.before.is_some());
        for moved in moves {
            let (git, name) = (Path::new(&moved.git), &*moved.name);
            let now = refs::one(git, name)?;
            if now == moved.before || self.elsewhere.contains(&(git.to_owned(), name.to_owned())) {
                continue;
            }
            let is_checked_out =
                || self.in_use.iter().any(|own| refs::branch(&refs::value(&own.join("HEAD"))) == Some(name));
            if now != moved.after || moved.before.is_none() && is_checked_out() {
                left.push((git.join(name), "you have used it since".into()));
                continue;
            }
            host_repository::move_ref(git, name, moved.after.as_deref(), moved.before.as_deref())?;
            if let (Some(from), Some(to), true) =
                (&moved.after, &moved.before, name.starts_with("refs/heads/"))
                && [from, to].iter().all(|id| refs::is_id(id, to.len()))
            {
                host_repository::append_log(&git.join("logs").join(name), from, to, "egressjail undo")?;
            }
            if let (Some(branch), Some(from)) = (name.strip_prefix("refs/heads/"), &moved.after) {
                self.name_lost_commits(git, &format!("the branch {branch}"), from, moved.before.as_deref());
            }
            done.push(moved);
        }
        self.name_merged_commits(&done);
        Ok(done.len())
    }
}

fn text_of(item: &Item, contents: &Contents) -> Vec<u8> {
    match &item.kept {
        Kept::Copy(name) => fs::read(contents.path(&store::hex(name))).unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn has_new_objects(now: &Snapshot, git: &Path, point: &RestorePoint) -> bool {
    let mut found = false;
    if let Some(objects) = now.folder(&git.join("objects")) {
        objects.visit(&mut git.to_owned(), &mut |path, folder| {
            let is_the_runs =
                |path: PathBuf| point.changes.binary_search_by(|it| it.path().cmp(&path)).is_ok();
            found |= folder.files.iter().any(|file| !is_the_runs(path.join(&file.name)));
            !found
        });
    }
    found
}
