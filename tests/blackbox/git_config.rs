//! The jail's private git config, and what of it reaches the real one.

use rustix::process::Signal;

use crate::world::*;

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
        w.assert_absent(".git/config.lock");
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
fn a_copy_of_the_project_has_a_config_of_its_own() {
    world(|w| {
        w.outside("git remote add origin https://git.example.com/a.git");
        let script = "set -e; cp -r . /tmp/copy; tar cf /tmp/all.tar .; mv /tmp/all.tar .
            git -C /tmp/copy remote remove origin; git remote";
        assert_eq!(w.jail(&[], script).success(), "origin\n");
        assert_eq!(
            w.outside("git remote; mkdir ~/copy; tar xf all.tar -C ~/copy; git -C ~/copy remote"),
            "origin\norigin\n"
        );
    });
}

#[test]
fn the_jail_cannot_move_the_users_next_push() {
    world(|w| {
        w.outside("git init -q --bare /opt/data/own; git init -q --bare /opt/data/other
            git remote add origin /opt/data/own; git push -qu origin main; git commit -q --allow-empty -m private");
        let pushed = || w.outside("git push -q; git -C /opt/data/other for-each-ref");
        for script in [
            "git remote add b /opt/data/other; git config remote.pushDefault b",
            "git config branch.main.pushRemote b",
            "git config branch.main.remote /opt/data/other",
            "git remote set-url --push origin /opt/data/other",
            "git remote rename origin old; git remote rename b origin; git config branch.main.remote origin",
            "git remote remove origin; sleep 0.2; git remote add origin /opt/data/other",
        ] {
            w.outside("egressjail discard");
            w.jail(&[], script);
            assert_eq!(pushed(), "", "{script}");
        }
        w.outside("egressjail apply .git/config; git config branch.main.remote origin; git config branch.main.merge refs/heads/main");
        assert_has(&pushed(), "main");
    });
}

#[test]
fn the_host_reads_no_half_config_keeps_its_keys_and_is_left_no_lock() {
    world(|w| {
        w.outside("for n in {1..100}; do printf '[branch \"b%s\"]\\nmerge = refs/heads/b\\n' $n; done >> .git/config");
        for round in 0..4 {
            let jail = w.jailed(&[], "echo ready; while :; do git config user.name a$RANDOM; done").start();
            jail.wait_for("ready");
            let script = format!(
                "for n in {{1..25}}; do until git config alias.r{round}n$n x 2> /dev/null; do :; done
                 git config --get-regexp branch | wc -l; done | sort -u"
            );
            assert_eq!(w.outside(&script), "100\n");
            jail.signal(Signal::KILL);
            jail.finish();
            w.outside("git config core.pager less");
        }
        w.jail(&[], "true").success();
        assert_eq!(
            w.outside("git config --get-regexp alias | wc -l; find .git -name '*.lock' -o -type l"),
            "100\n"
        );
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
        for start in ["true", "rm .git/config.worktree"] {
            w.outside(&format!("egressjail discard; {start}"));
            let out = w.jail(&[], "git config --worktree remote.origin.url /tmp/other");
            assert_has(&out.stderr, "only the jail has its changes");
            assert_lacks(&w.outside("git remote -v"), "other");
        }
    });
}

#[test]
fn everyday_git_is_kept_from_a_linked_work_tree() {
    world(|w| {
        w.need("git-lfs");
        w.outside("git worktree add -q -b side ../side; git lfs update; git remote add origin /tmp/up");
        w.cd("~/side");
        let script = "set -e; git init -q --bare /tmp/up; git remote add up /tmp/up; git push -qu origin side
            git branch -m renamed; git branch -qt old origin/side; git branch -qd old; git lfs install --local
            git config -f .gitmodules submodule.s.path s; git config -f .gitmodules submodule.s.url https://git.example.com/s
            git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),s; git submodule -q init; git gc -q
            git config --local -l | sort > listed";
        let out = w.jail(&[], script);
        assert_has(&out.stderr, "remote.up.url = /tmp/up");
        assert_lacks(&out.stderr, "only the jail");
        out.success();
        assert_eq!(w.outside("git config --local -l | sort"), w.read("listed"));
        assert_has(&w.read("listed"), "branch.renamed.remote=origin");
        assert_eq!(w.outside("git config user.name After; find ~/project -name '*.lock'"), "");
    });
}

#[test]
fn the_host_can_configure_during_a_run_and_the_wall_stays() {
    world(|w| {
        w.write(".git/more", "[from]\ninclude = yes\n");
        w.outside("git config include.path more");
        let script = "git config core.pager jailed; echo ready; read
            until git config alias.mine; do sleep 0.01; done; git config from.include; git config core.pager
            echo '[core] fsmonitor = jailed' >> .git/config";
        let mut jail = w.jailed(&[], script).start();
        jail.wait_for("ready");
        w.outside("git config alias.mine '!true'");
        jail.send("\n");
        assert_eq!(jail.finish().success(), "ready\n!true\nyes\njailed\n");
        assert_eq!(w.outside("git config alias.mine"), "!true\n");
        assert_lacks(&w.read(".git/config"), "jailed");
    });
}

#[test]
fn a_jail_that_replaces_the_link_gets_no_key_across() {
    world(|w| {
        let late = "echo '[core] pager = jailed'";
        for attack in [
            format!("{late} >> .git/config"),
            format!("{{ cat .git/config; {late}; }} > other; ln -sf ../other .git/config"),
            format!("{{ cat .git/config; {late}; }} > other; mv other .git/config"),
            format!("mv .git/egressjail moved; mkdir .git/egressjail; {late} > .git/egressjail/config"),
            format!("ln -L .git/config .git/twin; {late} >> .git/twin"),
        ] {
            let mut jail = w.jailed(&[], &format!("echo ready; read; {attack}")).start();
            jail.wait_for("ready");
            w.outside("git config user.name host$RANDOM");
            jail.send("\n");
            jail.finish();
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
        let script = "echo ready; read; git config user.name kept; git config core.pager x; echo set; read";
        let mut jail = w.jailed(&[], script).start();
        jail.wait_for("ready");
        w.write(".git/egressjail/config.lock", "");
        jail.send("\n");
        jail.wait_for("set");
        jail.signal(Signal::KILL);
        jail.finish();
        assert_lacks(&w.read(".git/config"), "kept");
        w.outside("rm .git/egressjail/config.lock");
        assert_has(&w.jail(&[], "true").stderr, "its own version of .git/config");
        assert_lacks(&w.read(".git/config"), "pager");
        assert_eq!(w.outside("git config user.name"), "kept\n");
        w.assert_absent(".git/config.lock");
    });
}

#[test]
fn no_jail_starts_if_git_could_read_a_hooks_path_that_egressjail_cannot() {
    world(|w| {
        w.outside("printf '[includeIf \"gitdir:%2000s\"]\\npath = more\\n' > ~/.gitconfig");
        assert_has(
            &w.egressjail(&["touch", "started"]).run().stderr,
            "cannot tell which programs the git config",
        );
        w.outside("test ! -e started; printf '[core]\\n!broken\\n' > ~/.gitconfig");
        w.jail(&[], "touch started").success();
    });
}

#[test]
fn git_init_in_a_repository_changes_neither_the_file_mode_setting_nor_the_configs_mode() {
    world(|w| {
        let state = "git config core.filemode; stat -Lc %a .git/config";
        let before = w.outside(state);
        let script =
            format!("git init -q; touch x; chmod +x x; git add x; git ls-files -s x | cut -c-6; {state}");
        let out = w.jail(&[], &script);
        assert_eq!((&*out.stderr, &out.stdout), ("", &format!("100755\n{before}")));
        assert_eq!(w.outside(state), before);

        let mut run = w.jailed(&[], "echo ready; read -r").start();
        run.wait_for("ready");
        w.outside("git init -q");
        run.send("\n");
        assert_eq!((run.finish().stderr, w.outside(state)), (String::new(), before));

        w.jail(&[], "git config core.filemode false").success();
        assert_eq!(w.outside("git config core.filemode"), "false\n");
    });
}
