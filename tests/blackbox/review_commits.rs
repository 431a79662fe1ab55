//! Under `--review`, the agent's commits reach the host as commits, and nothing else of its git folder does.

use crate::world::{World, assert_has, assert_lacks, world};

/// `add NAME` commits a new file.
const ADD: &str = "set -e; add() { echo $1 > $1; git add -f $1; git commit -qm $1; }";
const STATE: &str = "git status -sb; git for-each-ref; git ls-files -s";

fn agent(w: &World, script: &str) -> String {
    w.jail(&["--review"], &format!("{ADD}\n{script}")).success()
}

fn user(w: &World, script: &str) -> String {
    w.outside(&format!("{ADD}\n{script}"))
}

fn apply(w: &World) -> String {
    w.outside("egressjail apply 2>&1 && git fsck --strict --no-dangling")
}

fn subjects(w: &World, name: &str) -> String {
    w.outside(&format!("git log --format=%s {name} -- | xargs")).trim().into()
}

#[test]
fn commits_branches_and_tags_come_across_and_undo_takes_them_back() {
    world(|w| {
        let before = w.outside(STATE);
        agent(
            w,
            "add a; git tag -am one v1; git switch -qc topic/x; add b; git gc -q; add c; echo more >> a",
        );
        assert_eq!(w.outside(STATE), before);
        assert_has(&w.outside("egressjail diff 2>&1"), "new branch topic/x");
        for _ in 0..2 {
            assert_has(&apply(w), "branch main gains 1 commit");
            assert_eq!(w.outside("git status -sb"), "## topic/x\n M a\n");
            assert_eq!(subjects(w, "HEAD"), "c b a first");
            assert_eq!(subjects(w, "v1"), "a first");
            w.outside("git gc -q; egressjail undo");
            assert_eq!(w.outside(STATE), before);
        }
        apply(w);
        user(w, "add later");
        assert_eq!(agent(w, "git status -sb; git log -1 --format=%s"), "## topic/x\n M a\nlater\n");
    });
}

#[test]
fn an_index_that_an_earlier_run_left_does_not_undo_the_users_commit() {
    world(|w| {
        agent(w, "echo more >> file.txt; git stash -q; git stash pop -q");
        agent(w, "git switch -qc side; git switch -q main; git add file.txt");
        user(w, "touch file.txt; git status");
        assert_eq!(agent(w, "git status -s"), "M  file.txt\n");
        user(w, "add mine");
        agent(w, "add a");
        assert_lacks(&apply(w), "may undo");
        assert_eq!(w.outside("git status -s; git show --format= --name-only"), " M file.txt\na\n");
    });
}

const LINES: &str = "seq 20 | tee both > other; git add .; git commit -qm lines";

/// The files that `diff` or `apply` says the agent's commits may undo.
fn undone(printed: &str) -> String {
    let paths = printed.lines().filter_map(|line| Some(line.split_once("may undo your change to ")?.1));
    Vec::from_iter(paths).join(" ")
}

/// Runs `before` in the jail, then `meanwhile` outside, then `after` in the same jail.
fn interleave(w: &World, before: &str, meanwhile: &str, after: &str) {
    let mut jail = w.jailed(&["--review"], &format!("{ADD}\n{before}\necho ready; read go\n{after}")).start();
    jail.wait_for("ready");
    user(w, meanwhile);
    jail.send("go\n");
    jail.finish().success();
}

#[test]
fn the_users_commit_is_merged_into_the_jails_copy_before_the_next_run() {
    world(|w| {
        user(w, LINES);
        agent(w, "sed -i 1s/1/one/ both; sed -i 1s/1/same/ other");
        user(w, "sed -i 20s/20/twenty/ both; chmod +x both; sed -i 1s/1/same/ other; git commit -qam mine");
        assert_eq!(agent(w, "git status -s; sed -n '1p;$p' both; test -x both"), " M both\none\ntwenty\n");
        assert_lacks(&w.outside("egressjail diff"), "twenty");
        // The agent has seen the user's line, and may change it.
        agent(w, "git commit -qam first-line; sed -i s/twenty/score/ both; git commit -qam last-line");
        assert_has(&apply(w), "branch main gains 2 commits");
        assert_eq!(w.outside("git status -s; git show HEAD~:both | sed -n '1p;$p'"), "one\ntwenty\n");
    });
}

#[test]
fn an_edit_to_a_file_that_is_now_hidden_is_not_merged_into_the_jails_copy() {
    world(|w| {
        user(w, LINES);
        agent(w, "sed -i 1s/1/one/ both");
        user(w, "echo private >> both");
        w.jail(&["--review", "--hide", "both"], "true").success();
        assert_eq!(w.outside("tail -n1 ~/.local/state/egressjail/jails/*/review/files/upper/both"), "20\n");
    });
}

#[test]
fn a_branch_that_may_undo_the_users_commit_is_kept_aside() {
    world(|w| {
        user(w, &format!("mkdir docs; add docs/old; {LINES}"));
        agent(w, "sed -i 1s/1/one/ both other; rm -r docs; mkdir docs");
        user(
            w,
            "sed -i 1s/1/uno/ both; sed -i 20s/20/x/ other; git add .; add docs/mine; echo later >> both",
        );
        agent(w, "echo new > added; git add -A; git commit -qm all");
        assert_eq!(undone(&w.outside("egressjail diff 2>&1")), "both docs/mine");
        for _ in 0..2 {
            let said = w.egressjail(&["apply"]).run().stderr;
            assert_eq!(undone(&said), "both docs/mine");
            assert_has(&said, "is kept as egressjail/main");
            assert_eq!(subjects(w, "-1 main"), "docs/mine");
            assert_eq!(subjects(w, "-1 egressjail/main"), "all");
            w.outside("egressjail undo");
        }
    });
}

#[test]
fn a_commit_made_during_the_run_is_not_undone_by_the_jails_index() {
    world(|w| {
        interleave(w, "echo a > a; git add a", "add mine", "git commit -qm stale");
        agent(w, "true");
        assert_eq!(undone(&apply(w)), "mine");
        assert_eq!(subjects(w, "HEAD"), "mine first");

        interleave(w, "echo b > b; git add b", "add more", "git switch -qc topic; git commit -qm stale");
        assert_has(&apply(w), "HEAD stays");
        assert_eq!(subjects(w, "HEAD"), "more mine first");
    });
}

#[test]
fn a_commit_made_during_the_run_can_be_built_on() {
    world(|w| {
        user(w, LINES);
        let edit = "sed -i 1s/1/one/ both; git rm -q --cached other; git commit -qam agent";
        interleave(w, "true", "sed -i 20s/20/twenty/ both; git commit -qam mine", edit);
        assert_has(&w.outside("egressjail diff 2>&1"), "branch main gains 1 commit");
    });
}

#[test]
fn a_commit_in_a_nested_repository_is_not_undone() {
    world(|w| {
        w.outside("git clone -q . nested");
        agent(w, "echo agent > nested/file.txt");
        user(w, "cd nested; add file.txt");
        agent(w, "cd nested; git commit -qam stale");
        assert_eq!(undone(&w.egressjail(&["apply"]).run().stderr), "file.txt");
        assert_eq!(w.outside("git -C nested log --format=%s"), "file.txt\nfirst\n");
    });
}

#[test]
fn a_commit_that_the_user_dropped_does_not_come_back() {
    world(|w| {
        user(w, "add regret");
        agent(w, "add a");
        user(w, "git reset -q --hard HEAD~");
        assert_has(&apply(w), "is kept as egressjail/main");
        assert_eq!(subjects(w, "HEAD"), "first");
    });
}

#[test]
fn a_branch_or_tag_that_the_user_deleted_stays_deleted() {
    world(|w| {
        let names = || w.outside("git for-each-ref --format='%(refname:short)' | xargs");
        user(w, "for name in early late worked reused; do git branch $name; done; git tag v1");
        agent(w, "true");
        user(w, "git branch -qD reused");
        let work = "git switch -q worked; add w; git switch -q main; git branch reused; git gc -q";
        interleave(w, work, "git branch -qD early", "true");
        agent(w, "true");
        user(w, "git branch -qD late worked; git tag -d v1");
        for _ in 0..2 {
            assert_has(&apply(w), "you deleted yours");
            assert_eq!(names(), "egressjail/worked main reused\n");
            w.outside("egressjail undo");
        }
    });
}

#[test]
fn an_applied_branch_that_the_user_deleted_is_not_applied_again() {
    world(|w| {
        // The replace ref keeps the jail's packed-refs in the layer.
        agent(
            w,
            "add a; git branch topic; git update-ref refs/replace/$(git rev-parse @:a) @:file.txt; git pack-refs --all",
        );
        assert_has(&apply(w), "new branch topic");
        user(w, "git branch -qD topic");
        assert_lacks(&apply(w), "topic");
    });
}

#[test]
fn a_layer_whose_record_of_the_refs_is_missing_or_damaged_still_applies() {
    world(|w| {
        for (name, harm) in [("a", "rm"), ("b", "truncate -s 9")] {
            agent(w, &format!("add {name}"));
            w.outside(&format!("{harm} ~/.local/state/egressjail/jails/*/review/git/baseline.json"));
            assert_has(&apply(w), "branch main gains 1 commit");
        }
    });
}

#[test]
fn an_untracked_file_that_moved_to_an_ignored_folder_is_named() {
    world(|w| {
        w.outside("echo build > .gitignore; echo draft > notes; echo other > gone");
        agent(w, "mkdir build; mv notes file.txt build; rm gone");
        let printed = apply(w);
        assert_has(&printed, "notes was moved to build/notes");
        assert_eq!(printed.matches("was moved").count(), 1);
        w.outside("echo draft > second");
        agent(w, "mv second renamed");
        assert_has(&w.outside("egressjail apply second 2>&1"), "second was moved to renamed");
    });
}

#[test]
fn the_users_staged_work_survives() {
    world(|w| {
        user(w, "add shared; git update-index --split-index");
        agent(w, "add a; echo agent > shared; git commit -qam edit");
        user(w, "echo mine > mine; echo staged > shared; git add .; echo shared > shared");
        assert_has(&apply(w), "what you staged for shared stays staged");
        assert_eq!(w.outside("git status -s; git show :shared"), "A  mine\nMM shared\nstaged\n");
    });
}

#[test]
fn nothing_is_lost_when_histories_differ() {
    world(|w| {
        user(w, "git branch doomed; git switch -qc old; add o; git switch -q main; git tag v1");
        agent(
            w,
            "git switch -q old; git commit -q --amend -m amended; git switch -q main; git branch -qD doomed
             add a; git tag -f v1; echo wip >> a; git stash -q; git switch -q --detach; add d",
        );
        user(w, "add mine");
        let said = apply(w);
        assert_has(&said, "is kept as egressjail/main");
        assert_has(&said, "HEAD stays");
        for (name, history) in [
            ("HEAD", "mine first"),
            ("egressjail/main", "a first"),
            ("old", "o first"),
            ("egressjail/old", "amended first"),
            ("doomed", "first"),
            ("v1", "first"),
            ("egressjail/v1", "a first"),
            ("egressjail/detached", "d a first"),
        ] {
            assert_eq!(subjects(w, name), history, "{name}");
        }
        let stash = "git stash show -p $(git for-each-ref --format='%(refname)' refs/egressjail)";
        assert_has(&w.outside(stash), "+wip");
    });
}

#[test]
fn hooks_config_and_replace_refs_stay_behind_and_committed_ignored_files_are_named() {
    world(|w| {
        user(w, "echo built > .gitignore; git add .; git commit -qm rules");
        let config = w.read(".git/config");
        agent(
            w,
            "add built; git replace HEAD~ HEAD~2; git config core.fsmonitor 'touch ~/ran' || true
             printf '#!/bin/sh\\ntouch ~/ran' > /tmp/hook
             install /tmp/hook .git/hooks/reference-transaction || true",
        );
        let said = apply(w);
        assert_has(&said, "a commit holds built");
        assert_has(&said, "stays in the layer: ");
        assert_eq!(subjects(w, "HEAD"), "built rules first");
        assert_eq!(w.outside("git status -s; git replace -l"), " D built\n");
        assert_eq!(w.read(".git/config"), config);
        w.assert_absent(".git/hooks/reference-transaction");
        w.assert_absent("~/ran");
    });
}

#[test]
fn damaged_objects_and_refs_are_named_and_the_sound_ones_still_come() {
    world(|w| {
        w.write("~/outside", w.outside("git rev-parse HEAD"));
        agent(
            w,
            r#"file() { git rev-parse $1 | sed 's|..|.git/objects/&/|'; }
               git switch -qc forged; add f; git switch -q main; add a
               tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD^{tree}) | git mktree)
               git branch malformed $(git commit-tree -m bad $tree)
               cp -f $(file main:a) $(file forged:f); cp -f $(file main:a) $(file main:file.txt)
               cd .git/refs/heads; ln -s ~/outside link; mkfifo pipe; cp main $'\e[2Jname'"#,
        );
        let out = w.egressjail(&["apply"]).run();
        assert_ne!(out.code, 0);
        let said = out.stdout + &out.stderr;
        for name in ["forged", "malformed", "link", "pipe", "[2Jname"] {
            assert_has(&said, &format!("{name} stays in the layer"));
        }
        assert_lacks(&said, "\x1b");
        assert_eq!(w.outside("git fsck --strict; git branch; git status -s"), "* main\n");
        assert_eq!(subjects(w, "HEAD"), "a first");
        assert_eq!(w.outside("git show HEAD:file.txt"), w.read("file.txt"));
        assert_eq!(agent(w, "git log -1 --format=%s forged"), "f\n");
    });
}

#[test]
fn an_apply_that_git_holds_up_can_be_run_again() {
    world(|w| {
        let before = w.outside(STATE);
        agent(w, "add a; git switch -qc topic; add b");
        w.write(".git/refs/heads/topic.lock", "");
        w.egressjail(&["apply"]).run().assert_refused(&["topic.lock"]);
        w.outside("rm .git/refs/heads/topic.lock");
        apply(w);
        assert_eq!(w.outside("git status -sb"), "## topic\n");
        w.outside("egressjail undo");
        assert_eq!(w.outside(STATE), before);
    });
}

#[test]
fn a_linked_work_tree_moves_its_own_head_and_no_other() {
    world(|w| {
        w.outside("git worktree add -q ~/linked -b side");
        w.cd("/home/dev/linked");
        agent(w, "add a; git update-ref refs/heads/main HEAD; git switch -qc next; add b");
        assert_has(&apply(w), "another work tree");
        assert_eq!(w.outside("git status -sb; git -C ~/project status -sb"), "## next\n## main\n");
        assert_eq!(subjects(w, "side"), "a first");
        assert_eq!(subjects(w, "main"), "first");
    });
}

#[test]
fn a_first_commit_comes_across_in_a_new_or_unborn_repository() {
    world(|w| {
        let init = "git init -qb main --object-format=sha256";
        for (folder, by_user, by_agent) in [("new", "true", init), ("unborn", init, "true")] {
            w.mkdir(format!("~/{folder}"));
            w.cd(format!("/home/dev/{folder}"));
            user(w, by_user);
            agent(w, &format!("{by_agent}; add a"));
            apply(w);
            assert_eq!(w.outside("git status -sb; git log --format=%s"), "## main\na\n");
            assert_eq!(agent(w, "git status -sb"), "## main\n");
        }
        w.assert_absent("~/new/.git/hooks");
    });
}

#[test]
fn a_reftable_is_refused_and_kept() {
    world(|w| {
        // git before 2.45 cannot make one, and the folder is all that is looked at.
        agent(w, "add a; mkdir .git/reftable");
        let out = w.egressjail(&["apply"]).run();
        assert_ne!(out.code, 0);
        assert_has(&(out.stdout + &out.stderr), "reftable");
        assert_eq!(agent(w, "git log -1 --format=%s"), "a\n");
    });
}

#[test]
fn submodules_nested_repositories_and_large_files_come_across() {
    world(|w| {
        user(
            w,
            "git clone -q . ~/library; git -c protocol.file.allow=always submodule -q add ~/library lib
             git lfs install >&2; git lfs track big >&2; git add .; git commit -qm lib
             git clone -q ~/library nested; echo nested >> .git/info/exclude",
        );
        agent(w, "(cd lib; add a); (cd nested; git commit -q --allow-empty -m n); git add lib; add big");
        apply(w);
        assert_eq!(w.outside("git status -s; git -C lib log --format=%s"), "a\nfirst\n");
        assert_eq!(w.outside("git -C nested log --format=%s"), "n\nfirst\n");
        assert_eq!(w.outside("rm big; git checkout -q big; cat big"), "big\n");
    });
}

#[test]
fn a_commit_with_a_protected_file_waits_for_a_yes() {
    world(|w| {
        w.outside("mkdir .husky; touch .husky/pre-commit; git add .; git commit -qm hooks; git config core.hooksPath .husky");
        let script = r"printf '#!/bin/sh\ntouch ~/ran\n' > .husky/post-checkout; chmod +x .husky/post-checkout
            echo two > file.txt; git add -A; git commit -qm work";
        w.jail(&["--review"], script).success();
        let out = w.egressjail(&["apply"]).run();
        assert_has(&out.stderr, "its commits change .husky/post-checkout");
        assert_eq!((out.code, &*w.read("file.txt")), (1, "two\n"));
        w.outside("git stash -q; git checkout -q .; git stash pop -q");
        w.assert_absent("~/ran");

        w.egressjail(&["apply", "-i"]).stdin("y\n").run().success();
        w.outside("git checkout -q .; git checkout -q main");
        w.assert_exists("~/ran");
    });
}

#[test]
fn a_commit_with_a_protected_file_of_the_users_own_needs_no_yes() {
    world(|w| {
        w.outside("git switch -qc mate; echo 1 > .envrc; git add .; git commit -qm mate; git switch -q main; echo mine > .exrc");
        w.jail(&["--review"], "git add .exrc; git commit -qm own; git cherry-pick mate").success();
        w.outside("egressjail apply");
        assert_eq!(w.outside("git log --format=%s"), "mate\nown\nfirst\n");
    });
}

#[test]
fn a_run_that_only_commits_says_that_there_is_something_to_review() {
    world(|w| {
        w.write("file.txt", "mine\n");
        assert_eq!(w.jail(&["--review"], "git status -s > /dev/null").stderr, "");
        assert_has(&w.jail(&["--review"], "git commit -qam mine").stderr, "commits to review");
    });
}

#[test]
fn a_commit_made_while_the_user_was_on_another_branch_does_not_move_theirs() {
    world(|w| {
        user(w, "git switch -qc other; add others; git switch -q main");
        let script = format!(
            "{ADD}\ngit status; echo ready; read -r; sleep 1.1; echo a > a; git add -A; git commit -qm agent"
        );
        let mut run = w.jailed(&["--review"], &script).start();
        run.wait_for("ready");
        user(w, "git switch -q other");
        run.send("\n");
        run.finish().success();
        user(w, "git switch -q main");
        assert_has(&apply(w), "may hold another branch's work");
        assert_eq!(
            w.outside("git ls-tree --name-only main others; git log -1 --format=%s egressjail/main"),
            "agent\n"
        );
    });
}
