//! Moving and removing the folders that hold env files.

use rustix::process::Signal;

use crate::env_files::API_KEY;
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

        let out = w.jail(&[], "rm -r web");
        assert_has(&out.stderr, "egressjail quarantine accept web/api/.env");
        assert_eq!((out.success(), w.exists("web")), (String::new(), false));
        w.outside("egressjail quarantine accept web/api/.env; egressjail undo --run last");
        assert_eq!([w.read("web/.env"), w.read("web/api/.env")], [text.clone(), text]);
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
        w.write("old/.env", "A_TOKEN=Pz6Yh1Cw8Mq3Vk5Xn9Dt2Bj7Rf4Lg0Sx\n");
        // The second operand keeps `rm` waiting for an answer.
        let script = "mkdir next; (echo y; echo y; echo y; sleep 1) | rm -ri old next &
            while test -e old; do sleep .02; done; mv web/api old; wait";
        w.jail(&[], script);
        let kept = w.outside("cat ~/.local/state/egressjail/quarantine/*/*/contents old/.env 2>&1 || true");
        [&*text, "A_TOKEN=Pz6Yh1"].iter().for_each(|real| assert_has(&kept, real));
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
