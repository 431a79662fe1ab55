//! At `execve`, a program is refused for what it would lose, and for nothing else.

use crate::world::*;

/// Leaves changed, untracked, ignored and committed files, a stash and a branch.
pub const WORK: &str =
    "mkdir -p src docs/old notes cache target/debug; echo a > src/a; echo b > docs/old/b; echo cache > .gitignore
    git add .; git commit -qm more; git branch topic $(git commit-tree -p HEAD -m topic HEAD^{tree})
    echo stashed > src/a; git stash -q
    echo work > src/a; echo work > notes/n; touch cache/c target/debug/t";

/// Runs each line of `commands` in one jail, and expects all or none to be refused. They come on the standard
/// input, so that only the programs are judged and not the text.
#[track_caller]
pub fn expect(w: &World, refused: bool, commands: &str) {
    let script = r#"while read -r line; do out=$(eval "$line" 2>&1 </dev/null); code=$?
        case $out in *destructive*) echo "refused: $line: $out" | head -1;; *) echo "ran $code: $line: $out" | head -1;; esac
        done"#;
    let out = w.jailed(&[], script).stdin(format!("{commands}\n")).run().success();
    assert_eq!(out.lines().count(), commands.lines().count(), "{out}");
    let wrong = out.lines().filter(|line| !line.starts_with(if refused { "refused:" } else { "ran 0:" }));
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
fn what_would_lose_work_is_refused() {
    world(|w| {
        w.outside(WORK);
        let commands = "rm -rf ~
            rm -rf ../project
            rm -rf *
            rm -rf .git
            rm -r src
            rm -r target/../src
            ln -s $PWD /tmp/link; rm -rf /tmp/link/src/
            ln -s /bin/rm /tmp/tidy; /tmp/tidy -r src
            find . -type f -delete
            git reset --har
            (exec -a other git reset --hard)
            cd /tmp; git -C ~/project checkout src/a
            cd /tmp; GIT_DIR=~/project/.git GIT_WORK_TREE=~/project git checkout -f
            git config --global alias.undo 'reset --hard'; git undo
            cd src; git restore .
            git clean -fd
            git clean -fdX
            git clean -fdx -e notes
            git clean -fdx -e cache -e 'no*' -e '!notes'
            git clean -fdX -e '!cache' -e notes
            git stash drop
            git branch -D topic
            git init -q --bare /tmp/up; git push -f /tmp/up main
            git worktree add -q /tmp/tree topic; touch /tmp/tree/new; git worktree remove -f /tmp/tree";
        expect(w, true, commands);
        assert_eq!([w.read("src/a"), w.read("notes/n")], ["work\n"; 2]);
        w.policy("[shell]\nmode = 'off'\n");
        expect(w, false, "rm -r src");
        w.assert_absent("src");
    });
}

#[test]
fn what_loses_nothing_passes() {
    world(|w| {
        w.outside(WORK);
        let commands = "rm -rf target cache missing
            rm -r docs; git checkout docs
            mkdir -p made/x; touch made/x/y; rm -rf made
            mkdir -p ~/.cache/x /tmp/x; rm -rf ~/.cache/x /tmp/x
            ln -s src link; rm -rf link
            find . -name '*.o' -delete
            git checkout -- file.txt
            git clean -fd docs
            git clean -fd -e notes
            git clean -fdx -e /cache/ --exclude=n
            git stash -u && git stash pop
            git commit -qm empty --allow-empty; git rebase --autostash -f HEAD~
            git branch src; git checkout src && git checkout main
            git clone -q . /tmp/c; cd /tmp/c; echo x > src/a; git reset --hard HEAD~ && git clean -fdx
            git init -q --bare /tmp/up; git -C /tmp/c push -f /tmp/up main
            git clone -q . target/c; cd target/c; echo x > src/a; git reset --hard";
        expect(w, false, commands);
        assert_eq!([w.read("src/a"), w.read("notes/n")], ["work\n"; 2]);
    });
}

#[test]
fn an_untracked_folder_can_go_and_under_review_so_can_changed_files() {
    world(|w| {
        w.outside(WORK);
        w.jail(&["--review"], "rm -r src && git reset --hard").success();
        assert_eq!(w.read("src/a"), "work\n");
        expect(w, false, "rm -r notes");
    });
}

#[test]
fn a_hard_reset_passes_only_on_a_clean_tree() {
    world(|w| {
        w.outside("mkdir -p a/b a.b; touch a/b/c a/d a.b/e; ln -s a link; git add .; git commit -qm more");
        expect(w, false, "git reset --hard\ntouch file.txt; git gc -q; git reset --hard HEAD");
        expect(w, true, "git reset --hard HEAD~\necho two > file.txt; git add .; git reset --hard");
        assert_eq!(w.read("file.txt"), "two\n");
    });
}

#[test]
fn commits_may_leave_a_branch_if_another_branch_or_a_tag_has_them() {
    world(|w| {
        w.outside(
            "git commit -qm two --allow-empty; git branch merged HEAD~; git pack-refs --all
            for name in pushed own twin; do git branch $name $(git commit-tree -p HEAD -m $name HEAD^{tree}); done
            git update-ref refs/remotes/origin/pushed pushed; git branch twin2 twin",
        );
        expect(w, true, "git branch -D own\ngit branch -D merged own\ngit branch -D twin twin2");
        let kept = "git branch -D merged pushed twin2
            git branch -D missing || true
            git reset --hard origin/pushed
            git reset --hard HEAD~
            git commit -qm three --allow-empty; git tag three; git reset --hard HEAD~";
        expect(w, false, kept);
        let lost = "git branch -D twin
            git tag here; touch untracked; git reset --hard three; rm untracked
            git commit -qm four --allow-empty; git reset --hard HEAD~
            git checkout -q --detach; git commit -qm five --allow-empty; git reset --hard main
            git checkout -q own; git tag kept; echo work > file.txt; git reset --hard HEAD~";
        expect(w, true, lost);
    });
}

#[test]
fn a_named_files_changes_from_this_run_may_go_and_a_copy_is_kept() {
    world(|w| {
        w.outside("echo old | tee a b; git add .; git commit -qm more; echo mine > b");
        let event = r#"{"tool_name": "Bash", "tool_input": {"command": "git restore a"}}"#;
        let script =
            "set -e; echo first > a; egressjail hook; git restore a; echo second > a; git checkout -q -- a";
        let out = w.jailed(&[], script).stdin(event).run();
        assert_has(&out.stderr, "`egressjail quarantine` has a copy");
        assert_eq!((out.success(), w.read("a")), (String::new(), "old\n".into()));
        assert_eq!(w.outside("cat ~/.local/state/egressjail/quarantine/*/*/contents"), "first\nsecond\n");
        expect(
            w,
            true,
            "echo more >> b; git restore b\necho x > a; git restore a b\ngit restore .\ngit restore '*'",
        );
        assert_eq!(w.read("b"), "mine\nmore\n");
        expect(w, true, "git checkout HEAD -- b");
        w.jail(&[], "git add b; git show HEAD:a > a").success();
        w.jail(&[], "set -e; echo x > a; git add a; git checkout -q HEAD -- a; grep -q old a").success();
    });
}

#[test]
fn a_hook_runner_may_put_changes_aside_but_a_hook_may_not_drop_them() {
    world(|w| {
        w.need("python3");
        w.write("file.txt", "work\n");
        w.write("hook/pre-commit", "git checkout -- .\ntrue\n");
        expect(w, true, "sh hook/pre-commit");
        let runner = "from subprocess import run, check_output
patch = check_output(['git', 'diff'])
run(['git', 'checkout', '--', '.'], check=True)
run(['git', 'apply'], input=patch, check=True)";
        w.write("bin/pre-commit", runner);
        expect(w, false, "python3 bin/pre-commit");
        assert_eq!(w.read("file.txt"), "work\n");
    });
}
