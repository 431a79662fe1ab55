//! The jail's private git config, and what of it reaches the real one.

use rustix::process::Signal;

use crate::world::*;

const UNTIL_COVERED: &str = "until test -L .git/config; do sleep 0.01; done";

#[test]
fn harmless_keys_are_merged_and_the_rest_are_named() {
    world(|w| {
        w.outside(
            "echo '# my note' >> .git/config; git config pull.ff only; git config transfer.fsckObjects true",
        );
        let script = "set -e; git config core.fsmonitor 'touch ran'; git config user.name 'A \"B\" #c'
            git config --unset pull.ff; git config --unset transfer.fsckObjects
            printf '[alias]\\nst = !touch ran\\n' >> .git/config; git config alias.st";
        let out = w.jail(&[], script);
        assert_has(&out.stderr, "alias.st, core.fsmonitor, transfer.fsckobjects");
        assert_eq!(out.success(), "!touch ran\n");
        assert_eq!(w.outside("git status -s; git config user.name"), "A \"B\" #c\n");
        let config = w.read(".git/config");
        ["# my note", "fsckObjects"].iter().for_each(|kept| assert_has(&config, kept));
        ["touch", "pull"].iter().for_each(|gone| assert_lacks(&config, gone));
        assert!(!w.exists(".git/config.lock"));
    });
}

#[test]
fn the_real_config_cannot_be_replaced_removed_or_wiped() {
    world(|w| {
        w.outside("git remote add origin https://git.example.com/a.git");
        let before = w.read(".git/config");
        for script in [
            "echo x > new; mv new .git/config; rm -f .git/config; mv .git/config old; mv .git old",
            "echo '[user] name = x' > .git/config",
            "echo '[broken' >> .git/config",
            "copy=$(readlink .git/config); rm $copy; ln -s /home/dev/.gitconfig $copy",
            "git remote set-url origin https://other.example.com/a.git",
        ] {
            assert_ne!(w.jail(&[], script).stderr, "", "{script}");
            assert_eq!(w.read(".git/config"), before, "{script}");
        }
        assert_ne!(w.jail(&["--ro", ".git/config"], "git config user.name x").code, 0);
        assert_ne!(w.jail(&[], "unshare -Um --propagation unchanged true").code, 0);
        w.policy("[jail]\nnesting = true\n");
        w.jail(&[], "unshare -Um --propagation unchanged true").success();
    });
}

#[test]
fn a_remote_that_goes_is_named_even_if_a_copy_of_the_project_removed_it() {
    world(|w| {
        w.outside("git remote add origin https://git.example.com/a.git");
        let passing = "git remote add own /tmp/own; sleep 0.2; git remote remove own";
        assert_lacks(&w.jail(&[], passing).stderr, "removed");
        let out = w.jail(&[], "cp -r . /tmp/copy; git -C /tmp/copy remote remove origin");
        assert_has(&out.stderr, "removed these from \"/home/dev/project/.git/config\": remote.origin.url");
    });
}

#[test]
fn a_work_trees_own_config_is_private_and_merged_too() {
    world(|w| {
        w.outside("git sparse-checkout set src");
        let out =
            w.jail(&[], "git sparse-checkout disable && git config --worktree core.fsmonitor 'touch ran'");
        assert_has(&out.stderr, "core.fsmonitor");
        out.success();
        assert_eq!(w.outside("git config core.sparseCheckout"), "false\n");
        assert_lacks(&w.read(".git/config.worktree"), "touch");

        w.outside("git remote add origin https://git.example.com/a.git");
        for (start, notice) in [("true", "not kept"), ("rm .git/config.worktree", "quarantined")] {
            w.outside(start);
            assert_has(&w.jail(&[], "git config --worktree remote.origin.url /tmp/other").stderr, notice);
            assert_lacks(&w.outside("git remote -v"), "other");
        }
    });
}

#[test]
fn everyday_git_is_kept_from_a_linked_work_tree() {
    world(|w| {
        w.need("git-lfs");
        w.outside("git worktree add -q -b side ../side; git lfs update");
        w.cd("~/side");
        let script = "set -e; git init -q --bare /tmp/up; git remote add up /tmp/up; git push -qu up side
            git branch -m renamed; git branch -qt old up/side; git branch -qd old; git lfs install --local
            git config -f .gitmodules submodule.s.path s; git config -f .gitmodules submodule.s.url https://git.example.com/s
            git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),s; git submodule -q init; git gc -q
            git config --local -l | sort > listed";
        let out = w.jail(&[], script);
        assert_has(&out.stderr, "remote.up.url = /tmp/up");
        assert_lacks(&out.stderr, "not kept");
        out.success();
        assert_eq!(w.outside("git config --local -l | sort"), w.read("listed"));
        assert_has(&w.read("listed"), "branch.renamed.remote=up");
        assert_eq!(w.outside("git config user.name After; find ~/project -name '*.lock'"), "");
    });
}

#[test]
fn the_host_can_configure_during_a_run_and_the_wall_stays() {
    world(|w| {
        w.write(".git/more", "[from]\ninclude = yes\n");
        w.outside("git config include.path more");
        let script = format!(
            "git config core.pager jailed; echo ready; read; {UNTIL_COVERED}
            until git config alias.mine; do sleep 0.01; done; git config from.include; git config core.pager
            echo '[core] fsmonitor = jailed' >> .git/config"
        );
        let mut jail = w.jailed(&[], &script).start();
        jail.wait_for("ready");
        w.outside("git config alias.mine '!true'");
        jail.send("\n");
        assert_eq!(jail.finish().success(), "ready\n!true\nyes\njailed\n");
        assert_eq!(w.outside("git config alias.mine"), "!true\n");
        assert_lacks(&w.read(".git/config"), "jailed");
    });
}

#[test]
fn what_the_jail_writes_while_the_config_is_uncovered_is_undone() {
    world(|w| {
        // Otherwise no program could start while the supervisor is stopped.
        w.policy("shell.mode = 'off'");
        let late = "echo '[core] pager = jailed'";
        for (early, then) in [
            (format!("{late} >> .git/config"), String::new()),
            ("git config core.pager jailed".into(), String::new()),
            (format!("{late} > other; ln -sf ../other .git/config"), String::new()),
            ("exec 3>> .git/config".into(), format!("{late} >&3")),
            ("ln .git/config .git/twin".into(), format!("{late} >> .git/twin")),
        ] {
            let script =
                format!("echo ready; read; {early}; echo written; {UNTIL_COVERED}; sleep 0.2; {then}");
            let mut jail = w.jailed(&[], &script).start();
            jail.wait_for("ready");
            // A stopped supervisor holds the gap open.
            jail.signal(Signal::STOP);
            w.outside("git config user.name host$RANDOM");
            jail.send("\n");
            jail.wait_for("written");
            jail.signal(Signal::CONT);
            let out = jail.finish();
            assert!(!then.is_empty() || out.stderr.contains("undone"), "{early}: {out:?}");
            assert_lacks(&w.read(".git/config"), "jailed");
            assert_has(&w.read(".git/config"), "name = host");
        }
    });
}

#[test]
fn two_jails_at_once_both_keep_their_keys() {
    world(|w| {
        let script = "git config user.name first; echo ready; read; test -L .git/config";
        let mut first = w.jailed(&[], script).start();
        first.wait_for("ready");
        w.jail(&[], "git config user.email second@example.com").success();
        first.send("\n");
        first.finish().success();
        assert_eq!(w.outside("git config user.name; git config user.email"), "first\nsecond@example.com\n");
    });
}

#[test]
fn the_next_run_merges_what_a_killed_one_could_not() {
    world(|w| {
        w.write(".git/config.lock", "");
        let jail =
            w.jailed(&[], "git config user.name kept; git config core.pager x; echo ready; read").start();
        jail.wait_for("ready");
        jail.signal(Signal::KILL);
        jail.finish();
        assert_lacks(&w.read(".git/config"), "kept");
        w.write(".git/config.lock", "# locked by egressjail\n");
        assert_has(&w.jail(&[], "true").stderr, "core.pager");
        assert_eq!(w.outside("git config user.name"), "kept\n");
        assert!(!w.exists(".git/config.lock"));
    });
}
