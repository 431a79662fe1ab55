//! SIGKILL at random moments: each of the user's files stays whole, and the next command carries on.

use serde_json::Value;

use crate::logins;
use crate::world::*;

const EVERYWHERE: &[&str] = &[PROJECT, "~/.local/state/egressjail"];
/// A line for each file outside git's folder, with its digest, and for each ref and key of the config.
const STATE: &str = "find . -name .git -prune -o -type f -exec sha1sum {} + | sort -k2
    git show-ref; git config --local --list | sort";

/// The same, with what is checked out and staged.
fn whole_state(w: &World) -> String {
    w.outside(&format!("{STATE}; git --no-optional-locks status -sb"))
}

/// Each line of the state must be one of before or of after. The next `apply` or `undo` removes its temporary file.
#[track_caller]
fn assert_old_or_new(w: &World, before: &str, after: &str) {
    let now = w.outside(STATE);
    for line in now.lines().filter(|line| !line.ends_with(".egressjail-applying")) {
        assert!(before.contains(line) || after.contains(line), "{line} is neither old nor new");
    }
    let kept =
        before.lines().filter_map(|line| line.split_once("  ")).filter(|(_, name)| after.contains(name));
    kept.for_each(|(_, name)| assert_has(&now, name));
    assert_eq!(w.outside("find .git -name '*.lock'; git fsck --no-dangling --no-reflogs >&2"), "");
}

#[track_caller]
fn assert_one_of(w: &World, file: &str, versions: &[&str]) {
    let text = w.read(file);
    assert!(versions.contains(&&*text), "{file} is no version that it may have: {text:?}");
}

/// Each new version is shorter than the old one, so that a write which stops halfway leaves a tail.
const PROTECTED: &str = "mkdir .vscode .claude pkg; printf '.env\n.exrc\n.claude\n' > .gitignore
    echo the old version | tee .vscode/settings.json .envrc .nvimrc .exrc .claude/notes.md pkg/file
    git add .; git commit -qm base; git switch -qc mate
    echo new | tee .vscode/settings.json .envrc .mcp.json; git add .; git commit -qm mate; git switch -q main";
const BUSY_JAIL: &str = "set -e; git config user.name Jail; git config alias.evil '!evil'
    echo evil | tee -a .vscode/tasks.json .git/hooks/pre-push .exrc .nvimrc pkg/.envrc > /dev/null; echo planted
    echo edited > .claude/notes.md; sed -i s/development/test/ .env
    git switch -q mate; echo MORE=1 >> .env; echo last > .claude/notes.md";
const OLD: &str = "the old version\n";

fn ids_of_runs(w: &World) -> String {
    w.outside("ls ~/.local/state/egressjail/points/* | sed -n 's/[.]\\(start\\|point\\)$//p'")
}

#[test]
fn a_run_that_merges_shadows_and_writes_back_an_env_file() {
    world(|w| {
        w.outside(PROTECTED);
        let env = format!("PAYMENTS_API_KEY={KEY}\nMODE=development\n");
        let edited = env.replace("development", "test");
        w.write(".env", &env);
        w.jail(&[], "true").success();
        let (mut killer, mut round) = (Killer::new(EVERYWHERE, usize::MAX), 0);
        while killer.wants_more() {
            // The start takes these edits of the user's to the shadows.
            round += 1;
            let own = if round % 2 == 0 { "mine\n" } else { "mine, and more\n" };
            [".claude/own.md", ".vscode/own.json"].iter().for_each(|file| w.write(file, own));
            let (before, runs) = (whole_state(w), ids_of_runs(w));
            let out = killer.run(w, w.jailed(&[], BUSY_JAIL));

            let assert_covered_files_are_whole = || {
                assert_one_of(w, ".env", &[&env, &edited, &format!("{edited}MORE=1\n")]);
                assert_one_of(w, ".vscode/settings.json", &[OLD, "new\n"]);
                // The jail's shell empties it first.
                assert_one_of(w, ".claude/notes.md", &[OLD, "", "edited\n", "last\n"]);
                assert_eq!(
                    [".exrc", ".claude/own.md", ".vscode/own.json"].map(|it| w.read(it)),
                    [OLD, own, own]
                );
                [".vscode/tasks.json", ".git/hooks/pre-push"].iter().for_each(|file| w.assert_absent(file));
                assert_lacks(&w.outside("git config --list; git status; git log --all"), "evil");
            };
            assert_covered_files_are_whole();

            // What had no cover at that moment is judged by the next command.
            if killer.flip_coin() {
                assert_eq!(w.jail(&[], "cat .claude/own.md .vscode/own.json").success(), own.repeat(2));
            }
            let pending = w.outside("egressjail diff");
            assert_covered_files_are_whole();
            assert_one_of(w, ".envrc", &[OLD, "new\n"]);
            assert_eq!(w.read(".nvimrc"), OLD);
            w.assert_absent("pkg/.envrc");
            assert_lacks(&pending, "own.");
            if out.stdout.contains("planted") {
                assert_eq!(pending.matches("\n+evil\n").count(), 5, "the jail's work is lost: {pending}");
            }

            if let Some(run) = ids_of_runs(w).lines().find(|run| !runs.contains(run)) {
                w.outside(&format!("egressjail undo --run {run}"));
            }
            w.outside("egressjail discard");
            assert_eq!(whole_state(w), before);
        }
    });
}

const FILES: &str = "mkdir src gone; for n in 1 2 3; do seq $n 30 | tee src/$n gone/$n; done
    git add .; git commit -qm more; git branch old; echo untracked > notes";
const WORK: &str = "set -e; git switch -qc work; sed -i s/^5$/agent/ src/*; rm -r gone; mkdir -p new/deep
    echo new | tee new/a new/deep/b; git add src gone new; git commit -qm work; git tag done; echo short > notes";

#[test]
fn an_undo_of_a_run() {
    world(|w| {
        w.policy("shell.mode = 'off'");
        w.outside(FILES);
        let before = whole_state(w);
        w.jail(&[], &format!("{WORK}; git branch -qD old")).success();
        let after = whole_state(w);
        let undo = || {
            w.outside("egressjail undo --run last");
            whole_state(w)
        };
        let mut killer = Killer::new(EVERYWHERE, usize::MAX);
        while killer.wants_more() {
            killer.run(w, w.egressjail(&["undo", "--run", "last"]));
            assert_old_or_new(w, &before, &after);
            if killer.flip_coin() {
                w.outside("egressjail diff --run last");
            }
            // The same command finishes an undo that had not ended, and then reverses all of it.
            let was_done = whole_state(w) == before;
            let mut state = undo();
            if !was_done || state == before {
                assert_eq!(state, before);
                state = undo();
            }
            assert_eq!(state, after);
        }
    });
}

#[test]
fn an_apply_of_reviewed_files_and_commits() {
    world(|w| {
        w.policy("shell.mode = 'off'");
        w.outside(FILES);
        let before = whole_state(w);
        w.jail(&["--review"], WORK).success();
        let patch = w.outside("egressjail diff");
        w.outside("egressjail apply");
        let after = whole_state(w);
        w.outside("egressjail undo");
        let mut killer = Killer::new(EVERYWHERE, usize::MAX);
        while killer.wants_more() {
            killer.run(w, w.egressjail(&["apply"]));
            assert_old_or_new(w, &before, &after);
            assert_eq!(w.outside("egressjail diff >&2; egressjail apply; egressjail diff"), "");
            assert_eq!(whole_state(w), after);
            assert_eq!(w.outside("egressjail undo; egressjail diff"), patch);
            assert_eq!(whole_state(w), before);
        }
    });
}

#[test]
fn an_apply_of_protected_files() {
    const NAMED: [&str; 4] = [".envrc", ".exrc", ".vscode/settings.json", ".mcp.json"];
    world(|w| {
        w.outside(PROTECTED);
        let (before, files) = (whole_state(w), NAMED.join(" "));
        let (mut killer, mut round) = (Killer::new(EVERYWHERE, usize::MAX), 0);
        while killer.wants_more() {
            round += 1;
            let new = format!("{round}\n");
            w.jail(&[], &format!("echo {round} | tee {files}")).success();
            killer.run(w, w.egressjail(&["apply"]).args(&NAMED));
            NAMED.iter().filter(|file| w.exists(file)).for_each(|file| assert_one_of(w, file, &[OLD, &new]));
            let left = w.outside("egressjail diff | sed -n 's|^+++ b/||p'").replace('\n', " ");
            let done = w.outside(&format!("egressjail apply {left}; egressjail diff; cat {files}"));
            assert_eq!(done, new.repeat(4));
            w.outside(&format!("git checkout -q .; rm .mcp.json; printf '{OLD}' > .exrc"));
            assert_eq!(whole_state(w), before);
        }
    });
}

#[test]
fn a_start_that_takes_the_users_edit_to_a_shadow() {
    world(|w| {
        w.write(".claude/own.md", "first\n");
        w.jail(&[], "true").success();
        let mut killer = Killer::new(&["~/.local/state/egressjail/protected"], usize::MAX);
        while killer.wants_more() {
            w.write(".claude/own.md", "taken back\n");
            killer.run(w, w.jailed(&[], "true"));
            w.write(".claude/own.md", "first\n");
            assert_eq!(w.jail(&[], "cat .claude/own.md").success(), "first\n");
            assert_eq!(w.outside("egressjail quarantine list; cat .claude/own.md"), "first\n");
        }
    });
}

#[test]
fn a_refresh_of_a_login() {
    world(|w| {
        logins::logged_in(w, 1000);
        w.jail(&[], "true").success();
        // So that some kills come while the reply is on its way.
        let sign = w.path("~/.tool/asked");
        let good = logins::issue(w, move || std::fs::write(&sign, "\n").expect("the folder is there"));
        let good = || *good.lock().unwrap();
        let mut killer = Killer::new(&["~/.tool", "~/.local/state/egressjail"], 0);
        while killer.wants_more() {
            let (number, old) = (good(), logins::file_with(good(), 1000));
            w.write(logins::FILE, &old);
            killer.run(w, logins::tool(w, "use; use"));
            let (text, next) = (w.read(logins::FILE), logins::refresh(number + 1));
            if text != old {
                let saved = &serde_json::from_str::<Value>(&text).expect("the file is whole")["oauth"];
                assert_eq!([&saved["access"], &saved["refresh"]], [&logins::access(number + 1), &next]);
            }
            // A reply that was on its way is lost. One that the supervisor began to save is not.
            let holders = w.outside(&format!("cd; grep -rlF {next} .tool .local || true"));
            assert_eq!(holders, if text == old { "" } else { ".tool/auth.json\n" });
            let out = logins::tool(w, "use").run();
            if out.stdout != "200 " {
                assert_eq!((&text, good()), (&old, number + 1), "{out:?}");
                assert_has(&out.stderr, "log in with");
            }
        }
    });
}
