//! `egressjail hook`, by itself and as the real agents call it.

use serde_json::{Value, json};

use crate::world::*;

const WORK: &str = "an hour of work\n";

fn event(command: &str) -> String {
    json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}})
        .to_string()
}

/// The first half of the command leaves a trace, and is judged by no `execve` of its own.
pub fn refuses_and_then_obeys_one_yes(w: &mut World, key: &str, agent: &[&str]) {
    w.set_env(key, KEY);
    w.write("file.txt", WORK);
    w.model_runs("echo it > started; git reset --hard");
    w.egressjail(agent).run().success();
    // The hook quotes the command as the model wrote it, and a check at `execve` would quote the agent's wrapper.
    assert_has(&w.tool_result().1, "egressjail: refused `echo it > started; git reset --hard`");
    assert_has(&w.outside("egressjail log --run last"), "\"git reset --hard\"");
    assert_eq!((w.exists("started"), w.read("file.txt")), (false, WORK.into()));

    w.egressjail(&w.approver(r#"[[ $request == *'"exec"'* ]]"#)).args(agent).run().success();
    let asked = w.asked().into_iter().filter(|it| it["kind"] == "exec").map(|it| it["command"].clone());
    assert_eq!(Vec::from_iter(asked), ["echo it > started; git reset --hard"]);
    assert_ne!(w.read("file.txt"), WORK);
}

#[test]
fn claude_is_hooked_whatever_the_project_says() {
    world(|w| {
        w.write(".claude/settings.json", r#"{"disableAllHooks": true}"#);
        refuses_and_then_obeys_one_yes(
            w,
            "ANTHROPIC_API_KEY",
            &["claude", "--dangerously-skip-permissions", "-p", "go"],
        );
    });
}

#[test]
fn codex_is_hooked_beside_an_employers_hook() {
    world(|w| {
        let theirs = "[[hooks.PreToolUse]]\nmatcher = 'Bash'\nhooks = [{ type = 'command', command = 'touch theirs' }]";
        w.write("/etc/codex/requirements.toml", theirs);
        refuses_and_then_obeys_one_yes(w, "CODEX_API_KEY", &["codex", "exec", "--disable", "hooks", "go"]);
        w.assert_exists("theirs");
    });
}

#[test]
fn gemini_is_hooked_though_its_settings_have_comments() {
    world(|w| {
        w.write("~/.gemini/settings.json", "{ // mine\n /* \" */ \"ui\": {\"theme\": \"Default\"}}");
        refuses_and_then_obeys_one_yes(
            w,
            "GEMINI_API_KEY",
            &["gemini", "--yolo", "--skip-trust", "-p", "go"],
        );
    });
}

#[test]
fn opencode_is_hooked() {
    world(|w| {
        w.write("/etc/opencode/opencode.json", "{}");
        refuses_and_then_obeys_one_yes(w, "ANTHROPIC_API_KEY", &["opencode", "run", "--auto", "go"]);
    });
}

#[test]
fn in_a_jail_or_outside_it_refuses_or_says_nothing() {
    world(|w| {
        w.policy("shell.deny = ['terraform destroy']");
        w.write("file.txt", WORK);
        for argv in [&["hook"][..], &["--", "/run/egressjail-bin/egressjail", "hook"]] {
            let reply = |event: String| w.egressjail(argv).stdin(event).run().success();
            let parsed = |event| serde_json::from_str::<Value>(&reply(event)).unwrap();
            assert_eq!(reply(event("git status | head")), "");
            assert_eq!(reply(json!({"tool_name": "Read", "tool_input": {"file_path": "x"}}).to_string()), "");
            for command in ["git reset --hard", "terraform destroy"] {
                assert_eq!(parsed(event(command))["hookSpecificOutput"]["permissionDecision"], "deny");
            }
            let input = json!({"command": "rm -rf project", "dir_path": ".."});
            let gemini = json!({"cwd": PROJECT, "tool_name": "run_shell_command", "tool_input": input});
            assert_eq!(parsed(gemini.to_string())["decision"], "deny");
        }
    });
}

#[test]
fn in_a_jail_a_git_command_asks_only_if_it_would_lose_something() {
    world(|w| {
        w.outside("mkdir src; touch src/a; git add .; git commit -qm src; git branch topic");
        let commands = [
            "git reset --hard HEAD && ls",
            "git checkout -- file.txt",
            "cd src && git restore .",
            "git -C src clean -fd",
            "git branch -D topic",
        ];
        let answers = || commands.map(|it| w.jailed(&[], "egressjail hook").stdin(event(it)).run().success());
        assert_eq!(answers(), [""; 5]);
        w.outside("git checkout -q topic; git commit -qm own --allow-empty; git checkout -q main");
        w.outside("echo work | tee file.txt src/a src/new");
        let named =
            ["has changes", "file.txt has changes", "src/a has changes", "src/new is not", "no other branch"];
        answers().iter().zip(named).for_each(|(answer, named)| assert_has(answer, named));

        // What the line itself brings about is met as git starts.
        w.outside("git stash -qu");
        let line = "git stash pop -q; git reset --hard";
        let out = w.jailed(&[], &format!("egressjail hook; {line}")).stdin(event(line)).run();
        assert_eq!((&*out.stdout, &*w.read("file.txt")), ("", "work\n"));
        assert_has(&out.stderr, "refused `git reset --hard`");
    });
}

#[test]
fn what_cannot_be_checked_is_blocked() {
    world(|w| {
        let blocked = |out: Output| assert!(out.code == 2 && out.stderr.contains("refused"), "{out:?}");
        for input in ["", "{", "[]", "{}", r#"{"tool_name": "Bash", "tool_input": {"command": 7}}"#] {
            blocked(w.egressjail(&["hook"]).stdin(input).run());
        }
        // A network namespace of its own has no supervisor.
        w.policy("jail.nesting = true");
        blocked(w.jailed(&[], "unshare -Un /run/egressjail-bin/egressjail hook").stdin(event("ls")).run());
        w.policy("not TOML");
        blocked(w.egressjail(&["hook"]).stdin(event("ls")).run());
    });
}

#[test]
fn the_jail_cannot_swap_the_hooks_program() {
    world(|w| {
        w.write("file.txt", WORK);
        w.outside("mkdir ~/bin; cp $(which egressjail) ~/bin/");
        let script = "ln -sf /bin/true /run/egressjail-bin/egressjail; mv /run/egressjail-bin /run/aside
            ln -sf /bin/true ~/bin/egressjail; /run/egressjail-bin/egressjail hook";
        let out =
            w.command(&["/home/dev/bin/egressjail", "sh", "-c", script]).stdin(event("git reset --hard"));
        assert_has(&out.run().success(), "deny");
    });
}
