//! Empty homes, named jails, `reset` and `jails`.

use crate::world::*;

const EMPTY: &[&str] = &["--home", "empty"];

fn program(w: &World, path: &str, text: &str) {
    w.write(path, text);
    w.chmod(path, 0o755);
}

fn saved(w: &World) -> Vec<serde_json::Value> {
    let lines = w.egressjail(&["jails", "--json"]).run().success();
    lines.lines().map(|line| serde_json::from_str(line).expect("each line is JSON")).collect()
}

#[test]
fn an_empty_home_has_nothing_of_the_real_one_or_of_its_copies() {
    world(|w| {
        w.write("~/notes", "private\n");
        w.write("~/.npmrc", format!("//example.com/:_authToken={KEY}\n"));
        w.write("~/.bashrc", format!("export API_TOKEN={KEY}\n"));
        assert_eq!(w.jail(COW, "echo more >> ~/notes; head -1 ~/notes").success(), "private\n");
        assert_eq!(
            w.jail(EMPTY, "echo own > ~/own; LC_ALL=C ls -A ~").success(),
            ".gitconfig\n.pki\n.ssh\nown\nproject\n"
        );
        assert_eq!(
            w.jail(&["--home", "empty", "--ro", "~/notes"], "cat ~/own ~/notes").success(),
            "own\nprivate\n"
        );
        w.assert_absent("~/own");

        w.policy("[jail]\nhome = \"empty\"");
        assert_eq!(w.jail(&[], "cat ~/own ~/notes").stdout, "own\n");
        assert_eq!(w.jail(&["--home", "cow"], "cat ~/own ~/notes").stdout, "private\nmore\n");
        w.write(".egressjail.toml", "[jail]\nhome = \"cow\"");
        assert_eq!(w.jail(&[], "cat ~/notes").stdout, "");
        w.policy("[jail]\nhome = \"bare\"");
        w.egressjail(&["true"]).run().assert_refused(&["cow", "empty"]);
    });
}

#[test]
fn toolchains_run_read_only_in_an_empty_home() {
    world(|w| {
        program(w, "~/.cargo/bin/shim", "#!/bin/sh\ncat ~/.rustup/settings.toml\n");
        w.write("~/.rustup/settings.toml", "rustup\n");
        w.write("~/.cargo/credentials.toml", KEY);
        program(w, "~/.local/share/agent/versions/1", "#!/bin/sh\ncat ~/.local/share/agent/data\n");
        w.write("~/.local/share/agent/data", "agent\n");
        w.write("~/.local/share/diary/today", KEY);
        program(w, "~/sdk/bin/tool", "#!/bin/sh\ncat ~/sdk/lib/data\n");
        w.write("~/sdk/lib/data", "sdk\n");
        w.write("~/sdk/token", KEY);
        program(w, "~/.local/bin/wrapper", "#!/bin/sh\nexec \"$HOME/sdk/bin/tool\"\n");
        program(w, "~/.aws/bin/in-hidden", "#!/bin/sh\necho hidden\n");
        program(w, "~/private/script", "#!/bin/sh\necho private\n");
        w.outside("ln -s ../share/agent/versions/1 ~/.local/bin/agent; mkdir bin; ln -s ~/private/script bin/planted");
        let path = w.outside("echo -n ~/.cargo/bin:$HOME/.local/bin:$HOME/.aws/bin:$PWD/bin:$PATH");
        w.set_env("PATH", &path);
        w.set_env("NETRC", "/home/dev/sdk/token");
        let out = w.jail(
            EMPTY,
            "shim; agent; wrapper; ~/.aws/bin/in-hidden; bin/planted
             cat ~/.cargo/credentials.toml ~/.local/share/diary/today ~/sdk/token
             touch ~/.cargo/bin/new || echo read-only; mkdir ~/.cargo/registry && echo cache",
        );
        assert_eq!(out.stdout, "rustup\nagent\nsdk\nread-only\ncache\n");
        assert_eq!(w.outside("in-hidden; planted"), "hidden\nprivate\n");
        assert_eq!(
            w.jail(&["--home", "empty", "--hide", "~/.local"], "ls ~/.local/bin; shim").stdout,
            "rustup\n"
        );
    });
}

#[test]
fn an_empty_home_keeps_the_git_identity_and_the_login() {
    world(|w| {
        w.write(
            "~/.gitconfig",
            "[user]\nname = A Dev\nemail = home@example.com\n[alias]\nst = status\n\
             [includeIf \"gitdir:~/project/\"]\npath = .work\n",
        );
        w.write("~/.work", "[user]\nemail = work@example.com\n");
        let login = serde_json::json!({"claudeAiOauth":
            {"accessToken": KEY, "refreshToken": "refresh-0123456789abcdefghij", "expiresAt": 9_999_999_999_999u64}});
        w.write("~/.claude/.credentials.json", login.to_string());
        let out = w.jail(
            &["--home", "empty", "--profile", "claude"],
            "git config user.name; git config user.email; git config alias.st; cat ~/.claude/.credentials.json",
        );
        assert!(out.stdout.starts_with("A Dev\nwork@example.com\n{"), "{out:?}");
        assert_has(&out.stdout, "accessToken");
        assert_lacks(&out.stdout, KEY);
    });
}

#[test]
fn named_jails_have_their_own_homes_until_reset() {
    world(|w| {
        w.hold_key();
        let placeholders = "env | grep _KEY=";
        let before = w.jail(&[], &format!("echo own > ~/file; {placeholders}")).success();
        w.jail(&["--name", "other"], "echo other > ~/file").success();
        w.jail(&[], "mkdir -p ~/closed/in; chmod 0 ~/closed/in ~/closed; ln -s ~/project ~/link").success();
        assert_eq!(w.jail(&[], "cat ~/file").stdout, "own\n");

        let running = w.jailed(&[], "echo up; cat").start();
        running.wait_for("up");
        w.egressjail(&["reset"]).run().assert_refused(&["running"]);
        running.finish();
        w.egressjail(&["reset"]).run().success();
        assert_eq!(w.jail(&[], &format!("cat ~/file; {placeholders}")).stdout, before);
        w.assert_exists(".git");
        assert_eq!(w.jail(&["--name", "other"], "cat ~/file").stdout, "other\n");
        w.egressjail(&["reset", "--name", "typo"]).run().assert_refused(&["typo"]);
        w.egressjail(&["reset", "--name", "../trust"]).run().assert_refused(&["letters"]);
    });
}

#[test]
fn a_newer_file_on_the_host_is_told_of_once_and_can_be_taken() {
    world(|w| {
        w.outside("cd; mkdir .claude; for f in .vimrc gone kept .claude/stats.json; do echo old > $f; done");
        w.jail(COW, "cd; rm gone; for f in .vimrc kept .claude/stats.json; do echo jail > $f; done")
            .success();
        assert_eq!(w.jail(COW, "true").stderr, "");
        w.outside("cd; for f in .vimrc gone .claude/stats.json; do echo new > $f; done");
        let told = w.jail(COW, "true").stderr;
        ["~/.vimrc", "~/gone", "home-displaced"].iter().for_each(|part| assert_has(&told, part));
        ["~/kept", "stats"].iter().for_each(|part| assert_lacks(&told, part));
        assert_eq!(w.jail(COW, "true").stderr, "");

        let read = "cd; cat .vimrc gone kept";
        assert_eq!(w.jail(COW, read).stdout, "new\nnew\njail\n");
        w.egressjail(&["reset", "~/kept"]).run().success();
        assert_eq!(w.jail(COW, &format!("{read}; echo jail > kept")).stdout, "new\nnew\nold\n");
        w.write("~/kept", "new\n");
        w.egressjail(&["reset", "--stale"]).run().success();
        let out = w.jail(COW, read);
        assert_eq!([out.stdout, out.stderr], ["new\nnew\nnew\n", ""]);
        w.mkdir("~/both");
        w.jail(COW, "rmdir ~/both; mkdir ~/both; echo work > ~/both/jails").success();
        w.write("~/both/yours", "yours\n");
        assert_has(&w.jail(COW, "true").stderr, "`egressjail reset ~/both`");
        assert_has(&w.egressjail(&["reset", "--stale"]).run().stderr, "kept ~/both");
        assert_eq!(w.jail(COW, "cat ~/both/*").stdout, "work\n");
        w.egressjail(&["reset", "~/both"]).run().success();
        assert_eq!(w.jail(COW, "cat ~/both/*").stdout, "yours\n");
        w.egressjail(&["reset", "/etc/passwd"]).run().assert_refused(&["home"]);
    });
}

#[test]
fn jails_are_listed_and_pruned_unless_they_run_or_hold_work() {
    world(|w| {
        w.mkdir("~/brief");
        w.cd("/home/dev/brief");
        w.jail(&[], "head -c 2M /dev/urandom > ~/big; mkdir -p ~/closed/in; chmod 0 ~/closed").success();
        w.cd("/home/dev/project");
        w.jail(&["--name", "work", "--review"], "echo draft > draft").success();
        w.egressjail(&["reset", "--name", "work"]).run().success();
        let running = w.jailed(&[], "echo up; cat").start();
        running.wait_for("up");
        w.outside("rmdir ~/brief");
        let jails = saved(w);
        assert!(jails[0]["bytes"].as_u64() >= Some(2 << 20) && jails[0]["project_gone"] == true, "{jails:?}");
        assert!(jails[1]["running"] == true && jails[2]["pending_review"] == true, "{jails:?}");
        assert_has(&w.egressjail(&["jails"]).run().success(), "/home/dev/brief (gone)");

        let left = |options: &[&str]| {
            w.egressjail(&["jails", "--prune"]).args(options).run().success();
            saved(w).len()
        };
        assert_eq!(left(&["--dry-run"]), 3);
        assert_eq!(left(&["--older-than", "1", "--force"]), 2);
        assert_eq!(left(&["--older-than", "0"]), 2);
        assert_eq!(left(&["--older-than", "0", "--force"]), 1);
        assert_eq!(running.finish().code, 0);
    });
}

#[test]
fn a_real_agent_takes_a_turn_in_an_empty_home() {
    world(|w| {
        w.need("claude");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.write("~/notes", "private");
        w.model_runs("echo work > result.txt; cat ~/notes >> result.txt");
        let turn = ["--home", "empty", "claude", "-p", "go", "--dangerously-skip-permissions"];
        assert_has(&w.egressjail(&turn).run().success(), anthropic::DONE);
        assert_eq!(w.read("result.txt"), "work\n");
    });
}
