//! `diff --run` and `undo --run`.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::world::*;

const UNDO: &str = "egressjail undo --run last";
/// Every name, type, mode, target and content outside git's folders.
const TREE: &str = r"find . -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec sha1sum {} \; | sort";
const REMOVE: &str =
    r#"remove() { python3 -c 'import shutil, sys; [shutil.rmtree(p, True) for p in sys.argv[1:]]' "$@"; }"#;

#[test]
fn a_file_that_only_moved_is_not_reported_as_lost() {
    world(|w| {
        w.outside("mkdir data; echo rows > data/dev.db; echo plan > notes");
        assert_has(&w.jail(&["--report"], "mv data store; rm notes").stderr, "git cannot bring back notes;");
    });
}

#[test]
fn a_run_is_shown_reversed_and_reversed_again() {
    world(|w| {
        w.outside("mkdir data; echo '*.db' > .gitignore; echo rows > data/dev.db; echo plan > notes; ln -s notes link");
        let before = w.outside(TREE);
        let out = w.jail(
            &["--report"],
            "rm data/dev.db link; rmdir data; echo two > file.txt; chmod +x notes; echo x > stray",
        );
        let after = w.outside(TREE);
        assert_has(&out.stderr, "git cannot bring back data/dev.db; `egressjail undo --run ");
        let patch = w.outside("egressjail diff --run last");
        ["-rows", "-one\n+two", "new mode 100755", "b/stray"]
            .iter()
            .for_each(|part| assert_has(&patch, part));
        assert_lacks(&w.outside("egressjail diff --run last file.txt"), "stray");

        w.outside(out.stderr.split('`').nth(1).expect("a command"));
        assert_eq!(w.outside(TREE), before);
        w.outside(UNDO);
        assert_eq!(w.outside(TREE), after);
        w.egressjail(&["undo", "--run", "nothing"]).run().assert_refused(&["no restore point"]);
    });
}

#[test]
fn the_report_names_no_undo_for_what_git_has() {
    world(|w| {
        w.outside("sleep 0.05; git status");
        let out = w.jail(&["--report"], "rm file.txt");
        assert_has(&out.stderr, "deleted (1): file.txt");
        assert_lacks(&out.stderr, "undo");
    });
}

#[test]
fn later_edits_are_kept_and_a_conflict_is_left_alone() {
    world(|w| {
        w.outside("seq 20 > merged; seq 20 > clashing");
        w.jail(&[], "sed -i s/^2$/agent/ merged clashing; echo x | tee new edited").success();
        w.outside(
            "sed -i s/^19$/mine/ merged; sed -i s/agent/mine/ clashing; echo mine | tee -a edited file.txt",
        );
        let out = w.shell(UNDO).run();
        assert_eq!(out.code, 1);
        assert_has(&out.stderr, "left clashing as it is");
        let seen = w.outside("ls; sed -n '2p;19p' merged; sed -n 2p clashing; tail -qn1 edited file.txt");
        assert_eq!(seen, "clashing\nedited\nfile.txt\nmerged\n2\nmine\nmine\nmine\nmine\n");
    });
}

#[test]
fn refs_and_the_index_come_back_and_the_users_later_commit_stays() {
    world(|w| {
        w.policy("shell.mode = 'off'");
        w.outside(
            "git switch -qc old; git commit -q --allow-empty -m old; git switch -q main; git tag v1
            echo s > file.txt; git stash -q; echo staged > new; git add new",
        );
        let state =
            format!("git show-ref --head; git status -sb; git stash list; git fsck --no-dangling; {TREE}");
        let before = w.outside(&state);
        let script =
            "git switch -qc work; git commit -qm work; git branch -qD old; git tag -d v1; git stash clear
            git reflog expire --expire=now --all; git gc -q --prune=now";
        w.jail(&[], script).success();
        assert_has(&w.egressjail(&["diff", "--run", "last"]).run().stderr, "branch old was deleted");
        w.outside(UNDO);
        assert_eq!(w.outside(&state), before);

        w.outside("git init -q inner; git -C inner commit -qm first --allow-empty");
        for (start, log) in [
            ("cd inner", "lost\n"),
            ("git switch -q --detach", "lost\n"),
            ("git switch -qc new", "lost\nfirst\n"),
            (":", "lost\n"),
        ] {
            w.jail(&[], &format!("{start}; git commit -qm lost --allow-empty")).success();
            let said = w.shell(UNDO).run().stderr;
            assert_eq!(w.outside(&format!("{} --format=%s", said.split('`').nth(1).unwrap())), log);
        }
        w.outside("rm -rf inner");

        w.jail(&[], "git commit -qm agent").success();
        w.outside("git commit -q --allow-empty -m mine");
        assert_eq!(w.shell(UNDO).run().code, 1);
        assert_eq!(w.outside("git log --format=%s; git status --short"), "mine\nagent\nfirst\n");
    });
}

#[test]
fn deleted_repositories_come_back_with_the_files_that_only_git_had_kept() {
    world(|w| {
        // Enough files that git's objects serve in place of copies.
        w.outside("mkdir src; for n in {1..600}; do echo $n > src/$n; done; sleep 0.05; git add .; git commit -qm many; git gc -q
            git init -q sub; echo x > sub/x; git -C sub add x; git -C sub commit -qm one");
        let state = format!(
            "for d in . sub; do git -C $d log; git -C $d status -s; git -C $d fsck; cat $d/.git/config; done; {TREE}"
        );
        let before = w.outside(&state);
        w.jail(&[], &format!("{REMOVE}; remove src sub .git")).success();
        assert_ne!(w.shell("git log").run().code, 0);
        assert!(
            w.outside("ls ~/.local/state/egressjail/points/*/contents").lines().count() < 100,
            "unneeded copies were kept"
        );
        w.outside(UNDO);
        assert_eq!(w.outside(&state), before);
    });
}

#[test]
fn a_stash_of_untracked_settings_and_closed_modes_are_undone() {
    world(|w| {
        w.outside("mkdir .claude src; echo mine | tee .claude/settings.local.json src/a");
        let before = w.outside(TREE);
        for script in ["git stash -qu", "echo x | tee -a src/a new; chmod 0 src/a src new file.txt"] {
            assert_eq!(w.jail(&[], script).stderr, "");
            w.outside(UNDO);
            assert_eq!(w.outside(TREE), before, "{script}");
        }
    });
}

#[test]
fn stashes_are_undone_entry_by_entry_and_the_users_later_ones_stay() {
    world(|w| {
        w.policy("shell.mode = 'off'");
        let stash = |name: &str| format!("echo {name} > file.txt; git stash push -qm {name}");
        let list = || w.outside("git fsck --no-dangling; git stash list --format=%s | cut -d' ' -f3 | xargs");
        w.outside(&format!("{}; {}; {}", stash("a"), stash("b"), stash("c")));
        w.jail(
            &[],
            &format!("git stash drop -q stash@{{1}}; {}; git stash pop -q stash@{{1}}", stash("jail")),
        )
        .success();
        w.outside("echo mine > other; git add other; git stash push -qm mine other");
        assert_eq!(list(), "mine jail a\n");
        w.outside(UNDO);
        assert_eq!((list(), w.outside("git status -s")), ("mine c b a\n".into(), String::new()));
        w.outside(UNDO);
        assert_eq!((list(), w.read("file.txt")), ("mine jail a\n".into(), "c\n".into()));

        w.jail(&[], "git stash drop -q stash@{1}").success();
        assert_has(&w.shell(UNDO).run().stderr, "undid 1 change ");
        assert_eq!(
            w.outside("git checkout -q .; git stash pop -q; git stash pop -q; cat file.txt"),
            "jail\n"
        );
    });
}

#[test]
fn what_has_no_copy_is_moved_back_after_a_rename() {
    world(|w| {
        w.outside("mkdir -p web/node_modules/a; touch web/node_modules/a/i.js web/s; chmod 750 web; truncate -s 150M web/big");
        let listing = "find . -name .git -prune -o -printf '%p %m %y\\n' | sort; stat -c %s */big";
        let before = w.outside(listing);
        w.jail(&[], "mv web frontend").success();
        let after = w.outside(listing);
        for expected in [before, after] {
            w.outside(UNDO);
            assert_eq!(w.outside(listing), expected);
        }
    });
}

#[test]
fn an_undo_names_the_files_that_it_removes_and_the_commits_that_stay() {
    world(|w| {
        w.jail(&[], "git switch -qc work; echo x > notes; git add notes; git commit -qm work").success();
        w.outside("git switch -q main; git merge -q work");
        let said = w.shell(UNDO).run().stderr;
        assert_has(&said, "removed what was made during the run: notes\n");
        assert_has(&said, "branch main still has the run's commits");

        // A branch that only regains commits has lost none.
        w.outside("git reset -q --hard; git tag kept");
        w.jail(&[], "git reset -q --hard HEAD~").success();
        assert_lacks(&w.shell(UNDO).run().stderr, "commits");
    });
}

#[test]
fn an_undo_reverses_only_that_runs_change_to_what_is_pending() {
    world(|w| {
        w.jail(&[], "echo first > .envrc").success();
        w.jail(&[], "echo second | tee -a .envrc .exrc").success();
        let added = || w.outside("egressjail diff | grep '^+[a-z]'");
        w.outside(UNDO);
        assert_eq!(added(), "+first\n");
        w.outside(UNDO);
        assert_eq!(added(), "+first\n+second\n+second\n");
    });
}

#[test]
fn a_crashed_run_in_a_folder_with_no_git_is_undone() {
    world(|w| {
        w.outside("rm -rf .git; mkdir data; echo rows > data/db");
        let before = w.outside(TREE);
        let jail = w
            .jailed(&[], &format!("{REMOVE}; remove data; echo x | tee file.txt new; echo done; read"))
            .start();
        jail.wait_for("done");
        w.shell(UNDO).run().assert_refused(&["still going on"]);
        jail.signal(Signal::KILL);
        jail.finish();
        w.outside(UNDO);
        assert_eq!(w.outside(TREE), before);
    });
}

#[test]
fn the_store_grows_by_what_changed_and_jails_shows_it() {
    world(|w| {
        let used = || {
            w.outside("egressjail jails --json | jq .undo_bytes").trim().parse::<u64>().expect("a size") >> 20
        };
        w.outside("mkdir node_modules; head -c 3M /dev/urandom | tee data > node_modules/a; echo >> node_modules/a; truncate -s 101M large");
        assert_has(&w.jail(&[], "true").stderr, "too large to keep: large");
        assert_eq!(w.jail(&[], "cp data twin").stderr, "");
        assert_eq!(used(), 3);
        for number in 0..55 {
            w.jail(&[], &format!("echo {number} > file.txt")).success();
        }
        assert_eq!(w.outside("ls ~/.local/state/egressjail/points/*/*.point | wc -l"), "50\n");
        assert_eq!(
            w.outside(
                "egressjail jails --prune --older-than 0 > /dev/null; ls ~/.local/state/egressjail/points"
            ),
            ""
        );
    });
}

fn random_script(random: &mut TestRng, length: usize) -> String {
    let path = |random: &mut TestRng| {
        let names =
            (0..random.random_range(1..4)).map(|_| ["a", "b", "c d", "e.log"][random.random_range(0..4)]);
        format!("'{}'", Vec::from_iter(names).join("/"))
    };
    let operation = |number| {
        let (one, other) = (path(random), path(random));
        match random.random_range(0..10) {
            0 | 1 => format!("mkdir -p {one}"),
            2 | 3 => format!("echo {length}.{number} >> {one}"),
            4 => format!("rm -rf {one}"),
            5 => format!("mv -T {one} {other}"),
            6 => format!("ln -sfT {other} {one}"),
            7 => format!("chmod {} {one}", ["700", "755", "751"][number % 3]),
            8 => format!("rm -rf {one}; echo {number} > {one}"),
            _ => format!("cp -aT {one} {other}"),
        }
    };
    format!("{{ {}; }} 2> /dev/null; true", Vec::from_iter((0..length).map(operation)).join("; "))
}

#[test]
fn random_file_operations_and_an_undo_give_back_the_tree() {
    world(|w| {
        w.policy("shell.mode = 'off'");
        w.write(".gitignore", "*.log\n");
        for seed in 0..16 {
            let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
            w.outside(&format!(
                "set +e; {}; git add -A a; git commit -qm more; true",
                random_script(random, 30)
            ));
            let (before, script) = (w.outside(TREE), random_script(random, 25));
            w.jail(&[], &script).success();
            let after = w.outside(TREE);
            for expected in [&before, &after, &before] {
                w.outside(UNDO);
                assert_eq!(w.outside(TREE), *expected, "seed {seed}: {script}");
            }
        }
    });
}

#[test]
fn an_undo_names_what_it_reverts_and_can_be_held_to_some_paths() {
    world(|w| {
        w.outside("mkdir -p src/deep; echo old | tee mine src/a src/deep/b; git add .; git commit -qm more");
        w.jail(&[], "echo new | tee mine src/a src/c; rm -r src/deep; git commit -qam work").success();
        assert_has(&w.shell(&format!("{UNDO} scr")).run().stderr, "changed nothing at");
        let said = w.shell(&format!("cd src; {UNDO} a deep/b")).run().stderr;
        assert_has(&said, "reverted what was changed during the run: src/a\n");
        assert_eq!(
            w.outside("cat mine src/a src/c src/deep/b; git log -1 --format=%s"),
            "new\nold\nnew\nold\nwork\n"
        );
        w.outside(UNDO);
        assert_eq!(w.outside("git status --short"), "?? src/c\n");
    });
}
