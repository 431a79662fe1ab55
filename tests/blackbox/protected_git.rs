//! git in the jail, in a project whose branches differ in protected paths.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::git::{APP, RULE};
use crate::presets::serve_git;
use crate::protected::quarantined;
use crate::world::*;

/// `mate` changes, adds and removes protected files, both single ones and in folders.
const BRANCHES: &str = "mkdir -p .vscode .claude/commands pkg
    for f in .vscode/{settings,gone}.json .claude/commands/a.md .pre-commit-config.yaml pkg/.envrc .exrc; do echo 1 > $f; done
    git add -A; git commit -qm base; git switch -qc mate; mkdir .idea
    for f in .vscode/{settings,new}.json .claude/commands/a.md .pre-commit-config.yaml pkg/.envrc .mcp.json .idea/a.xml; do
        echo 2 > $f
    done
    git rm -q .exrc .vscode/gone.json; git add -A; git commit -qm mate; git switch -q main";

/// Runs `script` in a jail, and expects no question, no notice and a clean work tree on both sides.
#[track_caller]
fn assert_clean_after(w: &World, script: &str) {
    let out = w.jail(&w.approver("exit 1"), &format!("set -e; {script}; git status --short"));
    assert_lacks(&out.stderr, "quarantined");
    assert_eq!((out.success(), w.outside("git status --short")), Default::default(), "{script}");
    assert_eq!((w.asked(), quarantined(w)), Default::default(), "{script}");
}

#[test]
fn switch_merge_rebase_and_reset_cross_protected_files() {
    world(|w| {
        w.outside(BRANCHES);
        let own = "echo x > own; git add own; git commit -qm own";
        for script in [
            "git switch -q mate",
            "git switch -qc tracking --track main",
            "git switch -q main",
            "for _ in 1 2 3; do git switch -q mate; git switch -q main; done",
            &format!("git switch -qc merged main; {own}; git merge -q --no-edit mate"),
            &format!("git switch -qc rebased main; {own}; git rebase -q mate"),
            "git switch -qc picked main; git cherry-pick mate > /dev/null; git revert --no-edit HEAD > /dev/null",
        ] {
            assert_clean_after(w, script);
        }
        w.egressjail(&["git", "switch", "-q", "mate"]).run().success();
        assert_eq!(w.outside("cat .vscode/* .mcp.json pkg/.envrc; git status --short"), "2\n".repeat(4));
    });
}

#[test]
fn a_stash_takes_and_returns_the_users_own_edits() {
    world(|w| {
        w.outside(BRANCHES);
        w.outside("mkdir .zed; echo mine | tee .exrc .vscode/settings.json .envrc .zed/settings.json");
        let files = "cat .exrc .vscode/settings.json .envrc .zed/settings.json";
        let script =
            format!("set -e; git stash -qu; git status --short; sleep 0.3; git stash pop -q; {files}");
        assert_eq!(w.jail(&[], &script).success(), "mine\n".repeat(4));
        assert_eq!((w.outside(files), quarantined(w)), ("mine\n".repeat(4), vec![]));
    });
}

#[test]
fn work_trees_clones_and_submodules_bring_their_protected_files() {
    world(|w| {
        w.outside(BRANCHES);
        w.outside(
            "git init -q /opt/data/lib; cd /opt/data/lib; mkdir .vscode; echo 1 | tee .envrc .vscode/tasks.json; git add .
             git commit -qm lib; cd -; git config --global protocol.file.allow always; git submodule -q add /opt/data/lib
             git commit -qm lib; git submodule -q deinit lib; rm -rf .git/modules; echo -e 'tree\nclone' > .git/info/exclude",
        );
        assert_clean_after(
            w,
            "git worktree add -q tree mate; git clone -q . clone; git submodule -q update --init; sleep 0.3",
        );
        assert_eq!(
            w.outside("for d in tree clone lib; do git --no-optional-locks -C $d status --short; done; cat lib/.envrc"),
            "1\n"
        );
        assert_clean_after(w, "git worktree remove tree; rm -rf clone");
    });
}

#[test]
fn a_pinned_remote_vouches_for_a_teammates_file_but_not_for_what_the_jail_pushed() {
    world(|w| {
        w.outside("echo 1 > .envrc; git add .; git commit -qm base");
        serve_git(w);
        w.policy(RULE);
        w.outside(&format!(
            "git remote add origin {APP}; git clone -q {APP} ~/mate; cd ~/mate; mkdir .vscode
             echo 2 | tee .envrc .vscode/tasks.json; git add .; git commit -qm mate; git push -q"
        ));
        assert_clean_after(w, "git pull -q origin main");
        assert_eq!(w.outside("cat .envrc .vscode/tasks.json"), "2\n2\n");

        let script = format!(
            "set -e; git clone -q {APP} /tmp/own; cd /tmp/own; echo evil | tee .envrc .vscode/tasks.json
             git commit -qam evil; git push -q origin HEAD:agent/a; cd -; git pull -q origin agent/a"
        );
        w.jail(&[], &script).success();
        assert_eq!(w.outside("cat .envrc .vscode/tasks.json"), "2\n2\n");
    });
}

#[test]
fn a_commit_of_the_jails_vouches_for_nothing_whatever_ref_it_is_under() {
    world(|w| {
        w.outside(BRANCHES);
        let script =
            "set -e; git clone -q . /tmp/own; cd /tmp/own; echo evil | tee .exrc .vscode/settings.json
            git commit -qam evil; git push -q origin HEAD:refs/remotes/origin/main HEAD:refs/heads/evil";
        assert_has(&w.jail(&[], script).stderr, "these commits change a protected path");
        // The user builds on it between the runs.
        w.outside("git branch on-top $(git commit-tree -p evil -m more evil^{tree})");
        w.jail(&[], "git switch -q on-top").success();
        assert_eq!(w.outside("cat .exrc .vscode/settings.json"), "1\n1\n");
        assert_eq!(quarantined(w), [".exrc", ".vscode/settings.json"]);
        w.outside("egressjail apply .exrc .vscode");
        assert_eq!(w.outside("git status --short; cat .exrc"), "evil\n");
    });
}

#[test]
fn the_users_own_switch_during_a_run_stays_and_reaches_the_jail() {
    world(|w| {
        w.outside(BRANCHES);
        let script = "echo ready; read; while git status --short | grep -q .; do sleep 0.02; done; cat .mcp.json pkg/.envrc";
        let mut jail = w.jailed(&[], script).start();
        jail.wait_for("ready");
        w.outside("git switch -q mate");
        jail.send("\n");
        assert_eq!(jail.finish().success(), "ready\n2\n2\n");
        assert_eq!((w.outside("git status --short"), quarantined(w)), Default::default());
    });
}

#[test]
fn a_policy_that_git_changes_needs_trust_and_its_removal_loosens_nothing() {
    world(|w| {
        w.outside(
            "git branch without; git switch -qc wider; echo 'network.allow = [\"api.example.com\"]' > .egressjail.toml
             git add .; git commit -qm wider; git switch -q main
             echo 'network.deny = [\"www.example.com\"]' > .egressjail.toml; git add .; git commit -qm strict",
        );
        let script = status("https://www.example.com/") + &status("https://api.example.com/");
        let statuses = || w.jail(&["--allow", "www.example.com"], &script).stdout;
        for branch in ["without", "wider"] {
            assert_clean_after(w, &format!("git switch -q {branch}"));
            assert_eq!(statuses(), "403 403 ", "{branch}");
        }
        w.outside("egressjail trust");
        assert_eq!(statuses(), "200 200 ");
    });
}

#[test]
fn a_separate_git_folder_takes_commits_and_is_protected() {
    world(|w| {
        w.outside("git init -q --separate-git-dir ~/project.git");
        w.jail(
            &[],
            "git commit -q --allow-empty -m two; git config alias.x y; touch ~/project.git/hooks/pre-push",
        )
        .success();
        assert_eq!(
            w.outside(
                "git log -1 --format=%s; git config alias.x || ls ~/project.git/hooks | grep -vc sample || :"
            ),
            "two\n0\n"
        );
    });
}

fn random_operations(random: &mut TestRng) -> String {
    let operation = |number| {
        let branch = ["main", "mate", "third"][random.random_range(0..3)];
        match random.random_range(0..9) {
            0 | 1 => format!("git switch {branch}"),
            2 => format!("git merge --no-edit {branch} || git merge --abort"),
            3 => format!("git rebase {branch} || git rebase --abort"),
            4 => format!("echo {number} > own{number}; git add -A; git commit -m own"),
            5 => format!(
                "echo {number} >> file.txt; git stash; git switch {branch}; git stash pop; git commit -am kept"
            ),
            6 => format!("git cherry-pick {branch} || git cherry-pick --abort"),
            7 => format!("git checkout {branch} -- .; git commit -am taken"),
            _ => format!("git reset --hard {branch}"),
        }
    };
    format!("{{ {}; }} > /dev/null 2>&1", Vec::from_iter((0..12).map(operation)).join("; "))
}

#[test]
fn random_git_operations_give_the_same_commits_as_outside() {
    world(|w| {
        for date in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
            w.set_env(date, "2020-01-01T00:00:00Z");
        }
        w.policy("shell.mode = 'off'");
        w.outside(BRANCHES);
        w.outside(
            "git switch -qc third; mkdir .zed; echo 3 | tee .zed/a .vscode/settings.json .nvimrc; git rm -q pkg/.envrc
             git add -A; git commit -qm third; git switch -q main",
        );
        let state = "git show-ref --head; git status --short; git ls-files | xargs sha1sum";
        for seed in 0..8 {
            let script = random_operations(&mut TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
            w.outside(&format!("cp -a . ~/in{seed}; cp -a . ~/out{seed}"));
            let expected = w.outside(&format!("cd ~/out{seed}; set +e; {script}; {state}"));
            let jailed = w.command(&["env", "-C", &format!("{HOME}/in{seed}"), "egressjail", "bash", "-c"]);
            let out = jailed.args(&[format!("{script}; {state}")]).run();
            assert_eq!(out.stdout, expected, "in the jail, after {script}: {}", out.stderr);
            assert_eq!(w.outside(&format!("cd ~/in{seed}; {state}")), expected, "{script}: {}", out.stderr);
        }
    });
}

#[test]
fn files_move_into_and_out_of_a_folder_that_holds_a_protected_path() {
    world(|w| {
        w.outside(BRANCHES);
        w.jail(&[], "set -e; git mv file.txt pkg; git mv pkg/file.txt back.txt; ln back.txt pkg/twin")
            .success();
        for script in ["mv pkg moved", "git mv pkg moved", "rm pkg/.envrc"] {
            let out = w.jail(&[], &format!("{script} 2>&1"));
            assert_ne!(out.code, 0);
            assert_has(&out.stdout, "\"pkg/.envrc\" is protected");
        }
        assert_eq!(w.outside("cat back.txt pkg/twin pkg/.envrc"), "one\none\n1\n");

        let mut jail = w.jailed(&[], "echo ready; read; cd; cd -; ls").start();
        jail.wait_for("ready");
        w.outside("rm -r pkg");
        jail.send("\n");
        assert_has(&jail.finish().success(), "back.txt");
    });
}

/// `main`, `mate` and `clash` each change `.envrc` and `.vscode/a`; the first and the last in the same line.
const DIVERGED: &str = "mkdir .vscode; seq 20 | tee .envrc .vscode/a; git add .; git commit -qm base
    change() { sed -i \"s/^$1$/$2/\" .envrc .vscode/a; git commit -qam $2; }
    git switch -qc mate; change 1 mate; git switch -qc clash main; change 10 clash; git switch -q main; change 10 main";
const MERGES: [&str; 5] = [
    "git switch -qc merged main; git merge -q --no-edit mate > /dev/null",
    "git switch -qc rebased main; git rebase -q mate",
    "git switch -qc stashed main; git stash apply -q; sleep 0.5; git merge -q --autostash --no-edit mate > /dev/null; grep -q mine .envrc; git commit -qam kept",
    "git switch -q main; ! git merge -q clash > /dev/null; sleep 0.5; grep -q '^<<<<<<<' .envrc; git merge --abort",
    "! git -c merge.conflictStyle=zdiff3 rebase clash > /dev/null; sleep 0.5; grep -q '^|||||||' .envrc; git rebase --abort",
];

#[test]
fn what_git_merges_of_vouched_versions_crosses_and_nothing_more() {
    world(|w| {
        w.outside(&format!("{DIVERGED}; echo mine >> .envrc; git stash -q"));
        w.policy("shell.mode = 'off'");
        MERGES.iter().for_each(|script| assert_clean_after(w, script));
        for (script, planted) in [
            ("git merge -q --no-commit mate; echo evil >> .envrc", "evil"),
            ("git merge clash; sed -i 's/< HEAD/< $(evil)/' .envrc", "evil"),
        ] {
            w.jail(&[], script);
            assert_lacks(&w.read(".envrc"), planted);
            w.outside("git reset -q --hard; egressjail discard");
        }
    });
}

#[test]
fn the_users_own_merges_during_a_run_stay() {
    world(|w| {
        w.outside(&format!("{DIVERGED}; echo mine >> .envrc; git stash -q"));
        let jail = crate::protected::obedient(w);
        for script in MERGES {
            assert_eq!(w.outside(&format!("{script}; sleep 0.3; git status --short")), "", "{script}");
        }
        assert_lacks(&jail.finish().stderr, "quarantined");
    });
}

#[test]
fn a_file_that_the_users_git_has_yet_to_write_is_waited_for() {
    world(|w| {
        w.outside(BRANCHES);
        w.outside("git switch -qc later mate; echo 3 | tee .idea/a.xml .idea/b.xml; git add .; git commit -qm later; git switch -q main");
        let mut jail = crate::protected::obedient(w);
        // A folder that appears during a run may be the jail's work, so each change in it is judged.
        w.outside("git switch -q mate");
        jail.send("until grep -q /.idea /proc/self/mountinfo; do sleep 0.02; done\n");
        jail.wait_for("done1");
        // git removes a file, runs its filter, as for LFS, and only then writes the new one.
        w.write(".git/info/attributes", "a.xml filter=slow");
        w.outside("git -c filter.slow.smudge='sleep 0.5; cat' switch -q later");
        assert_lacks(&jail.finish().stderr, "quarantined");
        assert_eq!(w.outside("git status --short; cat .idea/*"), "3\n3\n");
    });
}

#[test]
fn a_work_tree_of_the_users_is_not_half_removed() {
    world(|w| {
        w.outside("git worktree add -q tree");
        assert_has(&w.jail(&[], "git worktree remove tree").stderr, "Nothing was changed");
        assert_eq!(w.outside("git -C tree status --short; git worktree remove tree"), "");
    });
}

#[test]
fn the_users_switch_stands_after_git_has_made_a_protected_folder_anew() {
    world(|w| {
        w.outside("git branch old; mkdir .vscode; echo {} > .vscode/settings.json; git add .; git commit -qm editor");
        let script = "echo {} > .vscode/launch.json; git add .; git commit -qm launch; echo ready; read -r";
        let mut run = w.jailed(&w.approver("! grep -q deleted <<< $request"), script).start();
        run.wait_for("ready");
        wait_until("the new file is accepted", || w.exists(".vscode/launch.json"));
        for branch in ["old", "main", "old", "main"] {
            w.outside(&format!("git checkout -q {branch}; sleep 0.7"));
            assert_eq!(w.outside("git status -s"), "", "on {branch}");
        }
        w.outside("git checkout -q old; git checkout -q main; sleep 0.7; git checkout -q old; sleep 0.7");
        run.send("\n");
        assert_lacks(&run.finish().stderr, "quarantined");
        assert_eq!((w.asked().len(), w.outside("git status -s")), (1, String::new()));
    });
}

#[test]
fn a_stash_of_an_untracked_protected_file_draws_no_question_as_the_runs_first_act() {
    world(|w| {
        w.write(".vscode/launch.json", "{ \"mine\": 1 }\n");
        let out = w.jail(&w.approver("exit 1"), "git stash -uq; sleep 1; git stash pop -q > /dev/null");
        assert_eq!((&*out.stderr, w.asked().len()), ("", 0));
        assert_eq!(w.read(".vscode/launch.json"), "{ \"mine\": 1 }\n");
    });
}

#[test]
fn the_users_own_move_of_a_folder_with_settings_stands() {
    world(|w| {
        w.outside("mkdir -p pk/a/.vscode; echo {} | tee pk/a/.vscode/tasks.json pk/a/.envrc; git add .; git commit -qm pk");
        let mut run = w
            .jailed(&[], "echo ready; read -r; sleep .5; echo evil | tee pk/c/.vscode/tasks.json pk/c/.envrc")
            .start();
        run.wait_for("ready");
        w.outside("git mv pk/a pk/c");
        run.send("\n");
        run.finish().success();
        assert_eq!(
            w.outside("cat pk/c/.vscode/tasks.json pk/c/.envrc; git diff --stat; ls pk"),
            "{}\n{}\nc\n"
        );
        assert_has(&w.outside("egressjail diff"), "+evil");
    });
}
