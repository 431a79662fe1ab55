//! Moving and removing env files, and the folders that hold them.

use rustix::process::Signal;

use crate::env_files::{API_KEY, NEW_KEY, after, dotenv};
use crate::world::*;

fn web(w: &World) -> String {
    w.outside(
        "mkdir -p web/api apps; touch web/a apps/b; echo .env > .gitignore; git add .; git commit -qm web",
    );
    let text = format!("PAYMENTS_API_KEY={API_KEY}\n");
    ["web/.env", "web/api/.env"].iter().for_each(|path| w.write(path, &text));
    text
}

/// A rename that no check of a program's arguments sees.
fn rename(from: &str, to: &str) -> String {
    format!("/usr/bin/python3 -c 'import os; os.rename(\"{from}\", \"{to}\")'")
}

#[test]
fn a_folder_moves_with_its_secrets_which_stay_hidden_and_editable() {
    world(|w| {
        let text = web(w);
        let script = "set -e; git mv web apps/site; cat apps/site/.env; echo A=1 >> apps/site/.env
            mv apps/site/api dist; cat dist/.env; test ! -e web";
        let seen = w.jail(&[], script).success() + &w.jail(&[], "cat apps/site/.env dist/.env").success();
        assert_eq!((seen.matches("PAYMENTS_API_KEY=").count(), seen.contains(API_KEY)), (4, false));
        assert_eq!([w.read("apps/site/.env"), w.read("dist/.env")], [text.clone() + "A=1\n", text.clone()]);
        w.egressjail(&["mv", "dist", "web"]).run().success();
        assert_eq!(w.read("web/.env"), text);
        assert_eq!(w.outside("find ~/.local/state/egressjail/aside -type f"), "");
    });
}

#[test]
fn no_other_rename_takes_a_secret_where_the_next_run_would_miss_it() {
    world(|w| {
        web(w);
        w.mkdir("late");
        let tries = [rename("apps", "node_modules"), rename("late", "build"), rename("apps/web/api", "dist")];
        let script = format!(
            "mv web apps/; echo ready; until grep -qs TOKEN late/.env && ! grep -q {} late/.env; do sleep .02; done
            sleep .3; {}; mkdir free; {}",
            &API_KEY[..7],
            tries.join(";"),
            rename("free", "moved")
        );
        let run = w.jailed(&[], &script).start();
        run.wait_for("ready");
        w.write("late/.env", format!("A_TOKEN={API_KEY}\n"));
        assert_eq!(run.finish().stderr.matches("Device or resource busy").count(), tries.len());
        assert!(w.exists("moved"));
        // Its copy would be taken for the jail's own version of a protected folder.
        let out = w.jail(&[], "mv late .vscode; sleep .3; cat .vscode/.env");
        assert_lacks(&(out.stdout + &w.jail(&[], "grep -rs TOKEN .").stdout), API_KEY);
        assert_has(&out.stderr, "egressjail quarantine accept late/.env");
    });
}

#[test]
fn a_removed_folders_secrets_wait_in_quarantine_and_git_clean_leaves_them() {
    world(|w| {
        let text = web(w);
        w.write(".env", &text);
        w.outside("mkdir node_modules; touch node_modules/a");
        let out = w.jail(&w.approver("exit 0"), "git clean -qfdx && cat .env web/api/.env");
        assert_has(&out.stderr, "the user's secrets stay in .env, web/.env, web/api/.env");
        assert_lacks(&out.success(), API_KEY);
        assert_eq!(
            [".env", "web/.env", "web/api/.env"].map(|path| w.read(path)),
            [(); 3].map(|()| text.clone())
        );
        assert!(!w.exists("node_modules"));
        assert_lacks(&w.jail(&w.approver("exit 0"), "git clean -qfdx apps").stderr, "secrets");

        let out = w.jail(&[], "rm -r web");
        assert_has(&out.stderr, "egressjail quarantine accept web/api/.env");
        assert_eq!((out.success(), w.exists("web")), (String::new(), false));
        w.outside("egressjail quarantine accept web/api/.env; egressjail undo --run last");
        assert_eq!([w.read("web/.env"), w.read("web/api/.env")], [text.clone(), text]);
    });
}

#[test]
fn a_folder_that_is_moved_by_a_copy_has_its_secrets_at_exit_unless_another_jail_would_see_them() {
    world(|w| {
        let text = web(w);
        let other = format!("A_TOKEN={NEW_KEY}\n");
        w.write("web/api/.env", &other);
        w.jail(&[], "set -e; mv web /tmp/web; echo A=1 >> /tmp/web/.env; mv /tmp/web web").success();
        let text = text + "A=1\n";
        assert_eq!([w.read("web/.env"), w.read("web/api/.env")], [&*text, &other]);
        w.jail(&[], "mkdir dist; cp -a web dist/site && find web -delete").success();
        assert_eq!([w.read("dist/site/.env"), w.read("dist/site/api/.env")], [&*text, &other]);
        assert_lacks(&w.outside("egressjail quarantine 2>&1"), ".env");
        assert_lacks(&w.jail(&[], "cat dist/site/.env").success(), API_KEY);

        let mut beside = w.jailed(&[], "echo ready; read -r; grep -rs PAYMENTS .").start();
        beside.wait_for("ready");
        let out = w.jail(&[], "cp -a dist/site web && rm -r dist");
        assert_has(&out.stderr, "egressjail quarantine accept dist/site/.env");
        beside.send("\n");
        assert_lacks(&beside.finish().stdout, API_KEY);
        w.outside("egressjail quarantine accept dist/site/.env");
        assert_eq!(w.read("dist/site/.env"), text);
    });
}

#[test]
fn a_policys_source_keeps_its_path_and_says_so() {
    world(|w| {
        web(w);
        w.policy("[secret.PAYMENTS_API_KEY]\nfrom = { dotenv = 'web/.env' }\nhosts = 'api.example.com'");
        assert_has(
            &w.jail(&[], "mv web site").stderr,
            "web/.env holds the user's secrets, so no folder above it",
        );
        assert!(w.exists("web/.env"));
    });
}

#[test]
fn a_run_that_starts_or_dies_while_a_file_is_set_aside_neither_shows_nor_loses_it() {
    world(|w| {
        let text = web(w);
        let busy = "perl -pi -e 'print STDOUT qq(busy\\n); STDOUT->flush; sleep 1' web/.env";
        let first = w.jailed(&[], busy).start();
        first.wait_for("busy");
        let seen = w.jail(&[], "grep -rh PAYMENTS web").success();
        assert_eq!((seen.lines().count(), seen.contains(API_KEY)), (2, false));
        first.finish();

        // `rm` waits for an answer, with the files out of the project.
        for removed in ["", "web"] {
            let run = w.jailed(&[], "rm -ri web 2>&1").start();
            run.wait_for("descend");
            assert_lacks(&w.read("web/.env"), API_KEY);
            w.outside(&format!("rm -rf {removed}"));
            run.signal(Signal::KILL);
            run.finish();
            w.outside("cd ~/.local/state/egressjail/aside/*/; for record in *; do flock $record true; done");
            assert_lacks(&w.jail(&[], "grep -rs PAYMENTS .").stdout, API_KEY);
            if !removed.is_empty() {
                w.outside("egressjail quarantine accept web/.env");
            }
            assert_eq!(w.read("web/.env"), text);
        }
    });
}

#[test]
fn a_folder_that_takes_the_place_of_a_removed_one_loses_no_secret() {
    world(|w| {
        let text = web(w);
        w.write("old/.env", format!("A_TOKEN={NEW_KEY}\n"));
        // The second operand keeps `rm` waiting for an answer.
        let script = "mkdir next; (echo y; echo y; echo y; sleep 1) | rm -ri old next &
            while test -e old; do sleep .02; done; mv web/api old; wait";
        w.jail(&[], script);
        let kept = w.outside("cat ~/.local/state/egressjail/quarantine/*/*/contents old/.env 2>&1 || true");
        [&*text, NEW_KEY].iter().for_each(|real| assert_has(&kept, real));
    });
}

#[test]
fn with_nesting_a_folder_with_secrets_is_not_moved() {
    world(|w| {
        web(w);
        w.policy("jail.nesting = true");
        assert_has(&w.jail(&[], "mv web apps/").stderr, "so no folder above it");
        assert!(w.exists("web/.env"));
    });
}

#[test]
fn an_env_file_can_be_moved_aside_and_back_with_its_secrets_hidden() {
    world(|w| {
        let text = dotenv(w);
        let script =
            "set -e; mv .env .env.off; test ! -e .env; cat .env.off; echo A=1 > .env; echo B=2 >> .env.off
            mv -f .env.off .env; test ! -e .env.off; cat .env";
        let seen = w.jail(&[], script).success();
        assert_eq!((seen.matches("PAYMENTS_API_KEY=").count(), seen.contains(API_KEY)), (2, false));
        let text = text + "B=2\n";
        assert_eq!((w.read(".env"), w.outside("ls -Ad .e*")), (text.clone(), ".env\n".into()));

        w.egressjail(&["mv", ".env", ".env.bak"]).run().success();
        assert_eq!((w.read(".env.bak"), w.exists(".env")), (text.clone(), false));
        assert_lacks(&w.jail(&[], "cat .env.bak").success(), API_KEY);
        w.write(".env", format!("A_TOKEN={NEW_KEY}\n"));
        for to in ["notes", ".env.example", ".envrc", "/tmp/.env", ".env"] {
            let out = w.jail(&[], &format!("mv .env.bak {to}; cat {to}"));
            assert_has(&out.stderr, "holds the user's secrets");
            assert_lacks(&out.stdout, API_KEY);
            assert_eq!(w.read(".env.bak"), text);
        }
        assert_has(&w.read(".env"), NEW_KEY);
    });
}

#[test]
fn no_line_is_lost_that_is_written_just_after_an_env_file_was_replaced_or_renamed() {
    world(|w| {
        let text = dotenv(w);
        let round = "mv .env .env.off; echo A$n=1 >> .env.off; mv .env.off .env; echo B$n=1 >> .env
            sed -i s/DEBUG=.*/DEBUG=$n/ .env; echo C$n=1 >> .env";
        let out = w.jail(&[], &format!("set -e; for n in $(seq 15); do {round}; done"));
        assert_lacks(&out.stderr, "not saved");
        let added = (1..=15).flat_map(|n| ["A", "B", "C"].map(|name| format!("{name}{n}=1")));
        let text = text.replace("DEBUG=1", "DEBUG=15");
        let sorted = |lines: &mut dyn Iterator<Item = String>| std::collections::BTreeSet::from_iter(lines);
        assert_eq!(
            sorted(&mut w.read(".env").lines().map(String::from)),
            sorted(&mut text.lines().map(String::from).chain(added))
        );
    });
}

#[test]
fn the_jails_edit_lands_after_the_user_has_moved_the_file_aside_and_back() {
    world(|w| {
        let text = dotenv(w);
        let moves = || drop(w.outside("mv .env .env.off; sleep 0.3; mv .env.off .env; sleep 0.3"));
        assert_lacks(&after(w, &[], moves, "echo B=1 >> .env; cat .env").success(), API_KEY);
        assert_eq!(w.read(".env"), text + "B=1\n");
    });
}

#[test]
fn a_key_that_the_user_saves_while_the_jail_renames_the_file_survives() {
    world(|w| {
        let text = dotenv(w);
        // Its `mv` waits for an answer, with the real file set aside.
        let mut run = w
            .jailed(&[], "touch .env.off; mv -i .env .env.off 2>&1; echo moved; read -r; cat .env.off")
            .start();
        run.wait_for("overwrite");
        w.outside(&format!("echo NEW_TOKEN={NEW_KEY} >> .env"));
        run.send("y\n");
        run.wait_for("moved");
        run.send("\n");
        let seen = run.finish().success();
        assert!(seen.contains("NEW_TOKEN=") && !seen.contains(NEW_KEY), "{seen}");
        assert_eq!(w.read(".env.off"), format!("{text}NEW_TOKEN={NEW_KEY}\n"));
    });
}

#[test]
fn a_crash_while_the_file_is_set_aside_loses_nothing() {
    world(|w| {
        let text = dotenv(w);
        let run =
            w.jailed(&[], "perl -pi -e 'print STDOUT qq(busy\\n); STDOUT->flush; sleep 600' .env").start();
        run.wait_for("busy");
        run.signal(Signal::KILL);
        run.finish();
        wait_until("the real file is back", || w.read(".env") == text);
        // A power cut leaves it aside.
        w.outside(
            "flock ~/.local/state/egressjail/aside/*/* true; aside=.egressjail-aside-.env.real
            mv $aside moving; mv .env $aside; mv moving .env",
        );
        let out = w.jail(&[], "grep -rs PAYMENTS .");
        assert_has(&out.stderr, "is yours again");
        assert_lacks(&out.stdout, API_KEY);
        assert_eq!(w.read(".env"), text);
    });
}
