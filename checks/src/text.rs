//! Judges a command line, with a look at the project where its words alone cannot tell a path from a branch.

use std::path::Path;

use changes::files::folder::Folder;
use host::git::{git_folder, packed_refs};
use host::store;
use shell::{Context, Process, Report};

use crate::ShellGate;
use crate::caller::Caller;

/// A larger `packed-refs` counts as empty, so the command asks.
const MAX_REFS_BYTES: usize = 32 << 20;

/// The verdict on a command line, for `check`, and for `hook` outside a jail.
pub fn check_text(text: &str, context: &Context) -> Report {
    shell::check_with(text, context, &names_path(context.project))
}

/// The verdict for `hook` and `batch` in a jail.
pub(crate) fn check_in_jail(text: &str, folder: &Path, gate: &ShellGate) -> Report {
    let jail = gate.checked_jail.get().map(|jail| Caller::about_to_start(jail, gate));
    let jail = jail.as_ref().map(|caller| caller as &dyn Process);
    shell::check_in_jail(text, &gate.context(folder), &names_path(&gate.places.project.root), jail)
}

fn names_path(project: &Path) -> impl Fn(&Path, &str) -> bool {
    let refs = std::cell::LazyCell::new(|| Refs::of(project));
    move |folder, name| {
        is_in_project(project, &folder.join(name)) && !refs.as_ref().is_some_and(|refs| refs.has(name))
    }
}

/// The jail chooses `path`, so nothing outside the project is looked at.
fn is_in_project(project: &Path, path: &Path) -> bool {
    let look = || Folder::open(project.to_owned()).ok()?.state(path.strip_prefix(project).ok()?).ok()?;
    look().is_some()
}

/// The project's branches and tags.
struct Refs {
    folder: Folder,
    packed: String,
}

impl Refs {
    fn of(project: &Path) -> Option<Self> {
        let folder = Folder::open(git_folder::of(project)?.common.canonicalize().ok()?).ok()?;
        let packed = store::read_opened(folder.file(Path::new("packed-refs")), MAX_REFS_BYTES);
        Some(Self {
            folder,
            packed: String::from_utf8_lossy(&packed.ok().flatten().unwrap_or_default()).into(),
        })
    }

    fn has(&self, name: &str) -> bool {
        ["heads", "tags"].iter().map(|kind| format!("refs/{kind}/{name}")).any(|full| {
            self.folder.file(Path::new(&full)).is_ok()
                || packed_refs::parse(&self.packed).any(|(it, _)| it == full)
        })
    }
}
