//! Plans and carries out the transfer for one repository.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::git;
use super::git::{Git, range};
use super::index::Index;
use super::moves::{RefPlacer, undone_lines};
use super::objects;
use super::objects::Pack;
use super::record::{Change, Move};
use super::repository::{Repository, setting};
use super::{HeldBack, Source, carried, head, reverts};
use crate::files::folder::open_or_create;
use crate::files::folder::{entries, exists, is_folder};
use crate::git::host_repository;
use crate::git::refs;
use crate::git::refs::Refs;
use crate::git::refs::{describe, split};

/// Names of ours for the tips that are no refs. A real ref's has `refs/` in front.
const DETACHED: &str = "detached";
const STASH: &str = "stash-";
/// How many packs are tried in search of the refs that spoil the whole.
const MAX_TRIALS: usize = 200;

pub(crate) struct Transfer {
    pub(crate) repository: Repository,
    pub(crate) change: Change,
    pub(crate) report: TransferSummary,
    git: Option<Git>,
    pack: Option<Pack>,
    large_files: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct TransferSummary {
    pub(crate) lines: Vec<String>,
    /// Commits cannot come across.
    pub(crate) refused: bool,
    /// Something that stays in the layer may need its objects and refs.
    pub(crate) keeps_objects: bool,
    /// The layer's git folder stays as it is.
    pub(crate) keeps_all: bool,
    /// The refs that are dealt with.
    pub(crate) done: Vec<String>,
}

impl TransferSummary {
    fn keep(&mut self, what: &str, why: &str) {
        self.lines.push(format!("{what} stays in the layer: {why}"));
        self.keeps_objects = true;
    }

    fn refuse(&mut self, name: &str, why: &str) {
        self.keep(&describe(name), why);
        self.refused = true;
    }
}

impl Transfer {
    pub(crate) fn plan(repository: Repository, source: &Source, held_back: HeldBack) -> Self {
        let change = Change::none(&repository);
        let report = TransferSummary::default();
        let mut this = Self { repository, change, report, git: None, pack: None, large_files: Vec::new() };
        if let Err(cause) = this.fill(source, held_back) {
            (this.change, this.git) = (Change::none(&this.repository), None);
            this.report = TransferSummary { refused: true, keeps_all: true, ..TransferSummary::default() };
            this.report.keep("the git folder", &format!("{cause:#}"));
        }
        this
    }

    fn fill(&mut self, source: &Source, held_back: HeldBack) -> Result<()> {
        let Repository { host, upper, work_tree, .. } = &self.repository;
        let is_new = !exists(&host.join("HEAD"));
        let unwanted = if !is_folder(upper) {
            Some("it was removed, or is a pointer to another folder")
        } else if is_new && self.repository.submodule {
            Some("it is a new submodule's; `git submodule update --init` fetches that")
        } else if is_new && !work_tree.as_os_str().is_empty() && held_back(work_tree, true) {
            Some("it is in an ignored or protected folder")
        } else {
            None
        };
        if let Some(why) = unwanted {
            self.report.keep("the change to .git", why);
            self.report.keeps_all = true;
            return Ok(());
        }
        if is_new && !exists(&upper.join("HEAD")) {
            return Ok(());
        }
        let is_stale = exists(&host.join("hooks")) || exists(&host.join("commondir"));
        ensure!(!exists(host) || (is_folder(host) && !(is_new && is_stale)), "your .git is no repository");
        if exists(&upper.join("reftable")) {
            bail!(
                "its refs are in a reftable, which cannot be read; `git bundle` in the jail gets commits out"
            );
        }
        self.name_the_rest(is_new)?;
        if exists(&self.repository.host.join("reftable")) {
            // A linked work tree's HEAD has a table of its own.
            ensure!(!exists(&self.repository.in_layer("reftable")), "its HEAD is in a reftable");
            return Ok(());
        }
        self.decide(source, held_back, is_new)
    }

    fn name_the_rest(&mut self, is_new: bool) -> Result<()> {
        let Self { repository, report, .. } = self;
        let Repository { host, upper, own, .. } = &*repository;
        let is_hook = |entry: &std::fs::DirEntry| !entry.file_name().as_bytes().ends_with(b".sample");
        if is_new || exists(&upper.join("config")) || entries(&upper.join("hooks"))?.iter().any(is_hook) {
            report.lines.push("the jail's hooks and config never come across".into());
        }
        for entry in entries(&upper.join("worktrees"))? {
            if entry.path() != upper.join(own) && exists(&entry.path().join("HEAD")) {
                let what = format!("work tree {}", entry.file_name().display());
                report.keep(&what, "only its branch comes across");
            }
        }
        if head::is_busy(&upper.join(own)) && !head::is_busy(&host.join(own)) {
            report.lines.push("the agent's unfinished merge or rebase comes across as plain files".into());
        }
        Ok(())
    }

    fn decide(&mut self, source: &Source, held_back: HeldBack, is_new: bool) -> Result<()> {
        let Self { repository, report, change, .. } = self;
        let format =
            setting(if is_new { &repository.upper } else { &repository.host }, "extensions", "objectformat");
        let digits = if format.as_deref() == Some("sha256") { 64 } else { 40 };
        let (theirs, agents) =
            (refs::on_host(&repository.host)?, super::repository::refs_in_jail(repository)?);
        let their_head = (!is_new).then(|| refs::value(&repository.on_host("HEAD")));
        let layer_head = Some(repository.in_layer("HEAD")).filter(|path| exists(path));
        let agent_head = layer_head.map(|path| refs::value(&path)).or(their_head.clone()).unwrap_or_default();
        let switched = their_head.as_ref() != Some(&agent_head);
        let is_branch = |name| refs::is_valid(name) && name.starts_with("refs/heads/");
        let is_sound = refs::branch(&agent_head).map_or(refs::is_id(&agent_head, digits), is_branch);
        ensure!(is_sound || !switched, "its HEAD is damaged");

        let baseline = source.baselines.of(repository);
        let mut tips = wanted(repository, &baseline.refs, &theirs, &agents, digits, report);
        if switched && refs::branch(&agent_head).is_none() {
            tips.insert(DETACHED.into(), agent_head.clone());
        }
        let (large_files, mut damaged) = objects::large_files(&repository.upper, &repository.host)?;
        if tips.is_empty() && !switched {
            report.keeps_objects |= !large_files.is_empty();
            return Ok(());
        }

        let git = Git::new(source, &repository.host, digits)?;
        let old = their_head.as_deref().and_then(|head| refs::resolve(head, &theirs));
        ensure!(old.is_none_or(|id| refs::is_id(id, digits)), "your HEAD does not lead to a commit");
        let known = BTreeSet::from_iter(theirs.values().map(String::as_str).chain(old));
        let known = Vec::from_iter(known.into_iter().filter(|id| refs::is_id(id, digits)));
        let present = known.iter().zip(git.kinds(&known)?).filter(|(_, kind)| kind != "missing");
        let known = Vec::from_iter(present.map(|(id, _)| *id));
        damaged += objects::take_in(&git, &repository.upper)?;
        if damaged > 0 {
            report.lines.push(format!("damaged object files are left out: {damaged}"));
        }
        self.pack = verify(&git, &mut tips, &known, report)?;
        let carriers = source
            .protection
            .map(|protection| carried::unvouched(&git, repository, protection, &tips, &known));
        if let Some(carriers) = carriers.transpose()?.filter(|carriers| !carriers.is_empty()) {
            for (name, paths) in &carriers {
                let paths = host::text::named(paths.iter().map(PathBuf::as_path));
                let why = format!(
                    "its commits change {paths}, which is protected and which your next checkout would write; read \
                     `egressjail diff --all`, then take them with `egressjail apply -i`"
                );
                report.refuse(name, &why);
            }
            tips.retain(|name, _| !carriers.contains_key(name));
            self.pack = verify(&git, &mut tips, &known, report)?;
        }

        let pinned = head::pinned(repository);
        let current = their_head.as_deref().and_then(refs::branch);
        let mut mover = RefPlacer {
            git: &git,
            repository,
            refs: theirs.clone(),
            pinned,
            baseline: &baseline,
            current,
            moves: vec![],
            lines: vec![],
        };
        let mut landed = BTreeMap::new();
        for (name, id) in tips.iter().filter(|(name, _)| name.starts_with("refs/")) {
            landed.insert(name.as_str(), mover.place(name, id)?);
            report.done.push(name.clone());
        }
        for (name, id) in &tips {
            if name.starts_with(STASH) {
                mover.aside(name, id, "stash")?;
            } else if name == DETACHED {
                let brought = mover.moves.iter().map(|it| it.new.as_str());
                let held = Vec::from_iter(known.iter().copied().chain(brought));
                if !git.ask(&["rev-list", "-1", "--stdin"], &range(&[id.as_str()], &held))?.is_empty() {
                    mover.aside("refs/heads/detached", id, "detached HEAD")?;
                }
            }
        }
        let RefPlacer { refs: after, pinned, moves, lines, .. } = mover;
        report.lines.extend(lines);

        // Where the agent's HEAD will be on the host, if what it points to is there.
        let agent_commit = refs::resolve(&agent_head, &agents);
        let target = match refs::branch(&agent_head) {
            Some(name) => Some(landed.get(name).cloned().flatten().unwrap_or(name.into()))
                .filter(|name| after.get(name).map(String::as_str) == agent_commit && !pinned.contains(name))
                .map(|name| format!("ref: {name}")),
            None => tips.get(DETACHED).cloned(),
        };
        if switched {
            let unusable = "the agent's branch cannot be checked out as it left it";
            let mut undone = BTreeSet::new();
            if let Some((old, new)) =
                old.zip(agent_commit).filter(|(old, new)| target.is_some() && git.contains(new, old))
            {
                undone = reverts::in_work_tree(&git, &baseline, old, new)?;
            }
            report.lines.extend(undone_lines(&undone));
            let obstacle = match &target {
                Some(_) if !undone.is_empty() => Some("the agent's may undo a commit of yours"),
                Some(_) => head::obstacle(&git, repository, old, agent_commit),
                None => Some(unusable),
            };
            ensure!(!is_new || obstacle.is_none(), "{}", report.lines.join("; "));
            match (obstacle, target) {
                (Some(why), _) => report.lines.push(format!("HEAD stays: {why}")),
                (None, Some(new)) if their_head.as_ref() != Some(&new) => {
                    let place = refs::branch(&new).map_or_else(|| new[..12].into(), describe);
                    let start = if is_new { "a new repository, on" } else { "HEAD switches to" };
                    report.lines.push(format!("{start} {place}"));
                    change.head = Some(Move { name: "HEAD".into(), old: their_head.clone(), new });
                }
                _ => {}
            }
        }
        let final_head = change.head.as_ref().map(|it| &it.new).or(their_head.as_ref());
        let new = final_head.and_then(|head| refs::resolve(head, &after));
        if new != agent_commit && moves.iter().any(|it| Some(it.new.as_str()) == agent_commit) {
            report.lines.push("your HEAD lacks the agent's commits, so their files show as changes".into());
        }
        if new != old {
            let own = repository.host.join(&repository.own);
            let index = Index::read(&git, &own)?;
            let kept;
            (change.index, kept) = index.edits(old, new)?;
            let kept = kept.iter().map(|path| String::from_utf8_lossy(path));
            report.lines.extend(kept.map(|path| format!("what you staged for {path} stays staged")));
        }
        let brought = Vec::from_iter(moves.iter().map(|it| it.new.as_str()).chain(new));
        report.lines.splice(..0, warnings(&git, &brought, &known, &repository.work_tree, held_back)?);
        (change.commits, change.digits) = ([old, new].map(|id| id.map(String::from)), digits);
        change.refs = moves;
        (self.git, self.large_files) = (Some(git), large_files);
        Ok(())
    }

    /// In an order that leaves a sound repository, and the same plan for the rest, after each step.
    pub(crate) fn carry_out(&self) -> Result<()> {
        let Some(git) = &self.git else { return Ok(()) };
        let Repository { host, upper, own, .. } = &self.repository;
        if self.change.creates() {
            for name in ["objects/pack", "refs/heads", "refs/tags"] {
                open_or_create(&host.join(name))?;
            }
            host_repository::Lock::take(&host.join("config"), git::config(git.digits).as_bytes(), None)?
                .commit()?;
        }
        self.pack.iter().try_for_each(|pack| pack.install(host))?;
        for path in &self.large_files {
            host_repository::add(&host.join(path), objects::open(&upper.join(path))?)?;
        }
        if !self.change.index.is_empty() {
            Index::read(git, &host.join(own))?.write(&self.change.index)?;
        }
        self.change.move_refs()
    }
}

/// The agent's refs that differ from the host's and are of a kind that comes across, and its stashes.
fn wanted(
    repository: &Repository,
    baseline: &Refs,
    theirs: &Refs,
    agents: &Refs,
    digits: usize,
    report: &mut TransferSummary,
) -> Refs {
    let mut tips = Refs::new();
    for (name, id) in agents.iter().filter(|(name, id)| theirs.get(*name) != Some(id)) {
        // `git gc` copies every ref into the layer, and the user may have moved or deleted theirs since. The
        // reflog knows of a commit that the user made and left again during one run.
        let is_old_copy = || {
            let was_theirs =
                |(to, rest): &(String, String)| to == id && !rest.starts_with(host_repository::AUTHOR);
            baseline.get(name) == Some(id)
                || !repository.upper.join(name).is_file()
                    && refs::log(&repository.host.join("logs").join(name)).iter().any(was_theirs)
        };
        match split(name).0 {
            _ if name == "refs/stash" => {}
            "remotes" | "prefetch" | "bisect" | "rewritten" => {}
            "replace" => report.keep(name, "it would change what other commits mean"),
            _ if !refs::is_valid(name) || !name.starts_with("refs/") => {
                report.refuse(name, "its name is unsafe")
            }
            "heads" | "tags" | "notes" if !refs::is_id(id, digits) => report.refuse(name, "it holds no id"),
            "heads" | "tags" | "notes" if is_old_copy() => {}
            "heads" | "tags" | "notes" => drop(tips.insert(name.clone(), id.clone())),
            _ => report.keep(name, "only branches, tags and notes come across"),
        }
    }
    for name in theirs.keys().filter(|name| !agents.contains_key(*name)) {
        if matches!(split(name).0, "heads" | "tags") {
            report.lines.push(format!("{} is gone in the jail; yours stays", describe(name)));
        }
    }
    let stashes = |folder: &Path, refs: &Refs| {
        let logged = refs::log(&folder.join("logs/refs/stash")).into_iter().map(|(id, _)| id);
        BTreeSet::from_iter(logged.chain(refs.get("refs/stash").cloned()))
    };
    for id in stashes(&repository.upper, agents).difference(&stashes(&repository.host, theirs)) {
        if refs::is_id(id, digits) {
            tips.insert(format!("{STASH}{}", &id[..12]), id.clone());
        }
    }
    tips
}

/// Leaves in `tips` those whose history is whole and well formed, and packs it.
fn verify(git: &Git, tips: &mut Refs, known: &[&str], report: &mut TransferSummary) -> Result<Option<Pack>> {
    let ids = |tips: &Refs| Vec::from_iter(tips.values().cloned());
    let pack = |ids: &[String]| objects::pack(git, &Vec::from_iter(ids.iter().map(String::as_str)), known);
    let mut kinds = git.kinds(&Vec::from_iter(tips.values().map(String::as_str)))?.into_iter();
    tips.retain(|name, _| {
        let kind = kinds.next().unwrap_or_default();
        let fits = kind == "commit" || (kind != "missing" && split(name).0 == "tags");
        if !fits {
            report.refuse(name, "its commit is missing or damaged");
        }
        fits
    });
    let all = ids(tips);
    if let Ok(whole) = pack(&all) {
        return Ok(whole);
    }
    let (mut groups, mut trials) = (vec![&all[..]], 0);
    while let Some(group) = groups.pop() {
        trials += 1;
        let Err(cause) = pack(group) else { continue };
        if group.len() > 1 && trials < MAX_TRIALS {
            groups.extend(<[_; 2]>::from(group.split_at(group.len() / 2)));
            continue;
        }
        for (name, _) in tips.extract_if(.., |_, id| group.contains(id)) {
            report.refuse(&name, &format!("{cause:#}"));
        }
    }
    pack(&ids(tips))
}

/// Names the protected and ignored files that the new commits add or change.
fn warnings(
    git: &Git,
    tips: &[&str],
    known: &[&str],
    work_tree: &Path,
    held: HeldBack,
) -> Result<Vec<String>> {
    let entries = carried::entries(git, tips, known)?;
    let paths =
        BTreeSet::from_iter(entries.iter().filter(|(_, entry)| entry.is_some()).map(|(path, _)| &**path));
    let warn = |path: &Path| {
        let path = path.display();
        format!(
            "a commit holds {path}, which is protected or ignored: apply writes it only if named, but git \
                 checkout, reset, stash or merge will"
        )
    };
    Ok(paths.into_iter().filter(|path| held(&work_tree.join(path), false)).map(warn).collect())
}
