//! Stops git in the jail from putting a work tree outside the project out of step with the repository.

use std::path::Path;

use policy::Policy;

use super::Obstacle;
use crate::git::command::parse;
use host::git::git_folder;
use host::helper::Helpers;
use host::places::Places;
use host::resolve::absolute;
use host::worktrees::WorkTrees;

/// The subcommands that move a branch or write the index, beside the files.
const WORK_TREE_WRITERS: &str =
    "add am apply checkout cherry-pick commit merge mv pull rebase reset restore revert rm stash switch";

/// What to tell a git that is about to touch a work tree of the project whose files the jail does not share with the
/// host. The repository is shared, so the two would fall out of step. `jail_has` says whether the jail sees a path.
pub fn work_tree_obstacle(
    (places, policy): (&Places, &Policy),
    (arguments, folder): (&[String], &Path),
    jail_has: impl Fn(&Path) -> bool,
) -> Option<Obstacle> {
    let ((git, folder), root) = (parse(arguments, folder)?, &places.project.root);
    let is_shared = |path: &Path| Helpers::new(places, policy).jail_can_change(path);
    let (why, is_fatal) = match (&*git.subcommand, git.arguments.first().map(String::as_str)) {
        ("worktree", Some("add")) if folder.starts_with(root) => {
            let is_operand = |pair: &&[String]| {
                !pair[1].starts_with('-') && !matches!(&*pair[0], "-b" | "-B" | "--reason")
            };
            let path = absolute(&folder, git.arguments.windows(2).find(is_operand)?[1].as_ref());
            (!is_shared(&path)).then_some(())?;
            let why = format!(
                "{path:?} is outside the project, so the user will get the commits made there and none of its files. For \
                 work that they should see, put the work tree inside the project, as in .worktrees/NAME"
            );
            (why, false)
        }
        ("worktree", Some("prune"))
            if folder.starts_with(root)
                && !git.arguments.iter().any(|it| it == "-n" || it == "--dry-run") =>
        {
            let unseen = WorkTrees::of(&places.project).dot_gits().find(|dot_git| !jail_has(dot_git))?;
            let why = format!(
                "the user has made the work tree {:?} during this run. The jail cannot see it, so git would drop its \
                 record. Nothing was changed; `git worktree remove PATH` drops one of the jail's own",
                unseen.parent()?
            );
            (why, true)
        }
        ("stash", Some("list" | "show")) => return None,
        (subcommand, _)
            if !folder.starts_with(root) && WORK_TREE_WRITERS.split(' ').any(|it| it == subcommand) =>
        {
            let top = folder.ancestors().find(|above| above.join(".git").symlink_metadata().is_ok())?;
            (git_folder::of(top)?.common == git_folder::of(root)?.common && !is_shared(top)).then_some(())?;
            let why = format!(
                "{top:?} is another work tree of this repository, and the jail cannot change its files, so they would no \
                 longer match its branch. Nothing was changed. The user can run this there, or start the jail with --rw {top:?}"
            );
            (why, true)
        }
        _ => return None,
    };
    Some(Obstacle { why, is_fatal })
}
