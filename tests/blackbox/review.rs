//! Under `--review` the host sees nothing, and `diff` shows all.

use crate::world::*;

const REVIEW: &[&str] = &["--review"];
/// What git can tell of a tree: each file's kind, executable bit and contents.
const SNAPSHOT: &str = "export GIT_INDEX_FILE=$(mktemp -u); git add -A && git write-tree";

fn diff(w: &World, arguments: &[&str]) -> Output {
    w.egressjail(&["diff"]).args(arguments).run()
}

#[test]
fn changes_stay_in_the_jail_and_add_up_until_discarded() {
    world(|w| {
        w.mkdir("sub");
        let first =
            w.jail(&["--review", "--rw", "sub"], "echo two > file.txt; git commit -qam second; touch sub/a");
        assert_has(&first.stderr, "2 changes to review");
        assert_eq!(w.outside("git status --short --ignored; git rev-list --count HEAD"), "1\n");
        assert_eq!(
            w.jail(REVIEW, "cat file.txt; git log -1 --format=%s; echo x > b").stdout,
            "two\nsecond\n"
        );
        assert_has(&diff(w, &["--stat"]).success(), "3 files changed, 2 insertions(+), 1 deletion(-)");

        let plain = w.jail(&[], "cat file.txt");
        assert_eq!(plain.stdout, "one\n");
        assert_has(&plain.stderr, "3 pending changes");
        assert_lacks(&w.jail(&[], "true").stderr, "pending");

        w.outside("egressjail discard");
        let fresh = w.jail(REVIEW, "cat file.txt; git rev-list --count HEAD");
        assert_eq!((&*fresh.stdout, &*fresh.stderr), ("one\n1\n", ""));
    });
}

#[test]
fn git_apply_makes_the_jails_tree_from_the_patch() {
    world(|w| {
        w.outside(
            r"mkdir -p gone/deep swapped redone; seq 50 > long; printf 'a\0b' > bin; printf 'c\0' > old.bin
              ln -s long link; ln -s long unlink; touch empty
              for f in gone/deep/a swapped/a redone/a redone/b tool to-link to-folder; do echo $f > $f; done
              git add -A; git commit -qm more",
        );
        let script = r#"rm -r gone swapped redone empty old.bin unlink to-folder; echo file > swapped; echo x > unlink
            mkdir redone to-folder; echo redone/a > redone/a; echo y > to-folder/in; chmod +x tool
            sed -i '2d; 40s/$/!/' long; head -c 3000 /dev/urandom >> bin; ln -sfn tool link; ln -sf long to-link
            printf 'no end' > file.txt; printf 'a\r\n' > 'with space'; touch 'new empty'
            echo odd > $'q"\n\t\xff é'; "#;
        let wanted = w.jail(REVIEW, &format!("{script}{SNAPSHOT}")).success();
        assert_ne!(w.outside(SNAPSHOT), wanted);
        assert_lacks(&diff(w, &["--stat"]).success(), "redone/a");
        assert_lacks(&diff(w, &["long", "gone"]).success(), "file.txt");
        diff(w, &["missing"]).assert_refused(&["no change at missing"]);
        w.outside("egressjail diff > /tmp/patch; git apply /tmp/patch");
        assert_eq!(w.outside(SNAPSHOT), wanted);
    });
}

#[test]
fn what_apply_leaves_out_is_judged_by_the_hosts_rules() {
    world(|w| {
        w.write(".gitignore", ".venv/\n*.log\n!keep.log\n");
        w.write("/home/dev/.config/git/ignore", "*.swp\n");
        w.outside(
            "echo 1 > tracked.log; git add -f .; git commit -qm more; git update-index --index-version 4",
        );
        let script = "echo hidden.txt > .gitignore; mkdir .venv; mkfifo pipe; git init -q inner
            for f in .venv/python a.log a.swp keep.log tracked.log hidden.txt; do echo 2 > $f; done";
        w.jail(REVIEW, script).success();
        let out = diff(w, &[]);
        for name in [".venv/python", "a.log", "a.swp"] {
            assert_has(&out.stderr, &format!("ignored    {name}"));
            assert_lacks(&out.stdout, &format!("b/{name}"));
        }
        assert_has(&out.stderr, "special    pipe");
        assert_has(&out.stderr, "protected  inner/.git/");
        for name in ["keep.log", "tracked.log", "hidden.txt"] {
            assert_has(&out.stdout, &format!("+++ b/{name}"));
        }
        assert_has(&diff(w, &[".venv"]).stdout, "+++ b/.venv/python");
    });
}

#[test]
fn protected_paths_and_what_they_lead_to_are_left_out() {
    world(|w| {
        w.outside("mkdir ci; touch ci/env; ln -s ci/env .envrc; git config core.hooksPath ci/hooks");
        let script = "mkdir .vscode ci/hooks; ln -s ci .claude
            for f in .vscode/tasks.json ci/hooks/pre-commit ci/env ci/plain; do echo 2 > $f; done";
        w.jail(REVIEW, script).success();
        let out = diff(w, &["--stat"]);
        for name in [".claude", ".vscode/tasks.json", "ci/hooks/pre-commit", "ci/env"] {
            assert_has(&out.stderr, &format!("protected  {name}"));
        }
        assert_has(&out.stdout, "ci/plain | 1 +\n 1 file changed");
    });
}

#[test]
fn what_a_protected_link_in_a_folder_leads_to_is_left_out() {
    world(|w| {
        w.outside("mkdir ci .vscode app; cd ci; touch tasks env plain; ln -sr tasks ../.vscode/tasks.json; ln -sr env ../app/.envrc");
        w.jail(REVIEW, "echo 2 | tee ci/*").success();
        let out = diff(w, &["--stat"]);
        for name in ["ci/tasks", "ci/env"] {
            assert_has(&out.stderr, &format!("protected  {name}"));
        }
        assert_has(&out.stdout, "ci/plain | 1 +\n 1 file changed");
    });
}

#[test]
fn hooks_at_the_top_of_the_project_are_left_out() {
    world(|w| {
        w.outside("git config core.hooksPath .");
        w.jail(REVIEW, "echo 2 | tee pre-commit pre-flight").success();
        let out = diff(w, &["--stat"]);
        assert_has(&out.stderr, "protected  pre-commit");
        assert_has(&out.stdout, "pre-flight | 1 +\n 1 file changed");
    });
}

#[test]
fn the_base_outlives_the_users_edit_and_untouched_files_follow_the_host() {
    world(|w| {
        w.write("touched", "old\n");
        w.write("folder/a", "a\n");
        w.jail(REVIEW, "echo agent > file.txt; touch touched; rm -r folder").success();
        w.outside("echo mine | tee file.txt touched folder/later");
        assert_eq!(w.jail(REVIEW, "cat touched").stdout, "mine\n");
        let patch = diff(w, &[]).success();
        assert_has(&patch, "-one\n+agent\n");
        assert_has(&patch, "a/folder/a");
        assert_lacks(&patch, "mine");
    });
}

#[test]
fn a_running_review_can_be_read_but_not_shared() {
    world(|w| {
        let mut running = w.jailed(REVIEW, "echo agent > file.txt; echo ready; read -r _").start();
        running.wait_for("ready");
        assert_has(&diff(w, &[]).success(), "-one\n+agent\n");
        w.jailed(REVIEW, "true").run().assert_refused(&["--name"]);
        assert_eq!(w.jail(&["--review", "--name", "other"], "cat file.txt").stdout, "one\n");
        w.write("file.txt", "mine\n");
        running.send("\n");
        running.finish().success();
        assert_has(&diff(w, &[]).stderr, "file.txt: also changed on the host");
    });
}

#[test]
fn unreadable_and_deep_trees_can_be_shown_and_discarded() {
    world(|w| {
        let script = r#"mkdir shut; echo inside > shut/file; chmod 0 shut/file shut; truncate -s 2G huge
            python3 -c 'import os
for _ in range(1100): os.mkdir("deep"); os.chdir("deep")'"#;
        w.jail(REVIEW, script).success();
        let out = diff(w, &[]);
        assert_has(&out.stdout, "+inside");
        assert_has(&out.stderr, "huge: added, but it is larger");
        assert_has(&out.stderr, "special    deep/deep");
        assert_eq!(w.jail(REVIEW, "stat -c %a shut").stdout, "0\n");
        w.outside("egressjail discard");
        assert_eq!(w.jail(REVIEW, "ls").stdout, "file.txt\n");
    });
}

#[test]
fn a_hidden_file_is_not_deleted_with_its_folder() {
    world(|w| {
        w.write("keys/secret", "sesame\n");
        w.write("keys/public", "open\n");
        let out = w.jail(&["--review", "--hide", "keys/secret"], "cat keys/*; rm -r keys");
        assert_eq!(out.success(), "open\n");
        let patch = diff(w, &["--all"]).success();
        assert_has(&patch, "-open");
        assert_lacks(&patch, "secret");
    });
}

#[test]
fn a_linked_work_trees_git_folder_and_mounts_below_are_overlaid_too() {
    world(|w| {
        w.outside("git worktree add -q ../linked; mkdir ../linked/mounted");
        w.root("mount -t tmpfs -o mode=777 none /home/dev/linked/mounted");
        w.cd("/home/dev/linked");
        w.jail(REVIEW, "echo two > file.txt && git commit -qam second && echo new > mounted/a").success();
        assert_eq!(w.outside("git status --short; git rev-list --count HEAD; ls mounted"), "1\n");
        assert_has(&diff(w, &["--stat"]).success(), "2 files changed");
    });
}

#[test]
fn a_terminal_gets_colour_a_pager_and_no_escape_from_the_jail() {
    world(|w| {
        w.jail(REVIEW, r"printf 'evil\033[2K\rnice\n' > file.txt").success();
        let terminal = w.terminal();
        terminal.enter("PAGER='sed s/^/paged:/' egressjail diff");
        terminal.wait_for(r"paged:+evil\u{1b}[2K\rnice");
        assert_has(&terminal.styled_screen(), "\x1b[32m+evil");
    });
}

#[test]
fn changes_to_home_are_shown_without_its_private_files() {
    world(|w| {
        w.outside("echo old > ~/notes; chmod 644 ~/notes; echo sesame > ~/private; chmod 600 ~/private");
        w.jail(&[], "echo new | tee ~/notes ~/private").success();
        let out = diff(w, &["--home"]);
        assert_has(&out.stdout, "-old\n+new\n");
        assert_has(&out.stderr, "private: changed");
        assert_lacks(&out.stdout, "sesame");
        assert_has(&diff(w, &["--home", "/home/dev/private"]).stdout, "-sesame");
        w.jail(&["--home", "empty"], "echo bare > ~/notes").success();
        assert_has(&diff(w, &["--home=empty"]).stdout, "--- /dev/null\n+++ b/notes\n@@ -0,0 +1 @@\n+bare\n");
    });
}
