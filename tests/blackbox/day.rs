//! Steps of an ordinary working day, which must need no extra question, refusal or notice.

use serde_json::json;

use crate::git::{APP, COMMIT, RULE, answering, served};
use crate::presets::serve_git;
use crate::protected::{obedient, quarantined};
use crate::world::*;

/// A shell command that passes `command` to the agents' hook, and runs it unless that objects.
fn as_agent(command: &str) -> String {
    let event = json!({"tool_name": "Bash", "tool_input": {"command": command}});
    format!("egressjail hook <<< '{event}' | grep deny || {command}")
}

#[test]
fn after_always_a_force_still_asks_and_only_once() {
    world(|w| {
        serve_git(w);
        w.outside(&format!("git remote add origin {APP}; {COMMIT}"));
        let (_, prompts) = answering(w, 0, "git push origin HEAD:agent/a");
        let saved = prompts[0]["always"].as_str().expect("a rule");
        w.policy(saved);
        let (_, prompts) = answering(w, 1, &format!("{COMMIT}; git push origin HEAD:agent/a"));
        assert_eq!((prompts.len(), served(w, "rev-parse agent/a")), (0, w.outside("git rev-parse HEAD")));

        let force = as_agent("git push --force-with-lease origin HEAD~:agent/a");
        let (_, prompts) = answering(w, 1, &format!("{force}; git push origin :agent/a"));
        assert_eq!((prompts.len(), served(w, "rev-parse agent/a")), (2, w.outside("git rev-parse HEAD")));

        // A rule that the user wrote still refuses.
        w.policy(&format!("{saved}{RULE}"));
        let (printed, prompts) = answering(w, 0, &force);
        assert_has(&printed, "force is not allowed");
        assert!(prompts.is_empty());

        w.policy(saved);
        let (_, prompts) = answering(w, 0, &force);
        assert_eq!((prompts.len(), served(w, "rev-parse agent/a")), (1, w.outside("git rev-parse HEAD~")));
        assert_has(&prompts[0]["summary"].to_string(), "refs/heads/agent/a (force)");
    });
}

#[test]
fn a_force_that_passes_no_proxy_asks_as_git_starts_and_a_denial_holds_at_the_hook() {
    world(|w| {
        w.outside("git init -q --bare up; git remote add origin ./up");
        let force = as_agent("git push -f origin main");
        let (_, prompts) = answering(w, 1, &force);
        assert_eq!((prompts.len(), w.outside("git -C up for-each-ref")), (1, String::new()));
        w.policy("shell.checks.destructive = 'deny'");
        assert_has(&answering(w, 0, &force).0, "permissionDecision");
    });
}

/// A project whose remote has a teammate's clone at `~/mate`.
fn with_teammate(w: &mut World) {
    w.outside("echo 1 > .envrc; git add .; git commit -qm base; git branch old");
    serve_git(w);
    w.outside(&format!("git remote add origin {APP}; git fetch -q; git clone -q {APP} ~/mate"));
}

fn teammate_pushes(w: &World, file: &str, text: &str) {
    w.outside(&format!("cd ~/mate; echo {text} > {file}; git add .; git commit -qm {text}; git push -q"));
}

#[test]
fn a_teammates_file_counts_though_the_remote_has_moved_on_since_the_fetch() {
    world(|w| {
        with_teammate(w);
        teammate_pushes(w, ".envrc", "2");
        let mut jail = obedient(w);
        jail.send("git fetch -q\n");
        jail.wait_for("done1");
        teammate_pushes(w, "other", "3");
        jail.send("git merge -q origin/main; git status --short\n");
        jail.wait_for("done2");
        // The same, for a file that is only fetched when the run ends.
        teammate_pushes(w, ".envrc", "4");
        jail.send("git fetch -q\n");
        jail.wait_for("done3");
        teammate_pushes(w, "other", "5");
        assert_lacks(&jail.finish().stderr, "egressjail");
        assert_eq!((w.read(".envrc"), quarantined(w)), ("2\n".into(), vec![]));
        let newest = served(w, "rev-parse main");
        assert_eq!(w.outside(&format!("git cat-file -e {} || echo absent", newest.trim())), "absent\n");

        // A remote that has moved on does not vouch for a ref that the jail forged.
        let forge = "git clone -q . /tmp/own; cd /tmp/own; echo evil > .envrc; git commit -qam evil
            git push -qf origin HEAD:refs/remotes/origin/forged; cd -; git merge -q origin/forged";
        w.jail(&w.approver(r#"[[ $request == *'"exec"'* ]]"#), forge).success();
        assert_eq!((w.read(".envrc"), quarantined(w)), ("2\n".into(), vec![".envrc".to_owned()]));
    });
}

#[test]
fn a_switch_away_and_back_after_a_pull_needs_no_remote() {
    world(|w| {
        with_teammate(w);
        teammate_pushes(w, ".envrc", "2");
        let mut jail = obedient(w);
        jail.send("git pull -q origin main; git status --short\n");
        jail.wait_for("done1");
        wait_until("the host has it", || w.read(".envrc") == "2\n");
        w.outside(&format!("cd ~/mate; git push -qf {APP} HEAD~:main"));
        jail.send("git switch -q old; git switch -q main\n");
        jail.wait_for("done2");
        assert_lacks(&jail.finish().stderr, "quarantined");
        assert_eq!(w.read(".envrc"), "2\n");
    });
}

#[test]
fn huskys_files_get_one_line_once_and_the_command_in_it_takes_them() {
    world(|w| {
        w.need("husky");
        w.write(".husky/pre-commit", "true\n");
        w.outside("git add .; git commit -qm hooks");
        let first = w.jail(&[], "husky").stderr;
        assert_eq!(first.matches("quarantined").count(), 1, "{first}");
        assert_has(&first, "egressjail apply .husky/_\n");
        assert_eq!(w.jail(&[], "husky; : > .husky/_/h; sleep 0.1; husky").stderr, "");
        w.assert_absent(".husky/_/h");
        w.outside("egressjail apply .husky/_ .git/config");
        assert_eq!((w.exists(".husky/_/h"), quarantined(w)), (true, vec![]));
    });
}

#[test]
fn signatures_are_verified_against_a_list_in_the_ssh_folder_and_nothing_else_there_shows() {
    world(|w| {
        w.outside(
            r#"mkdir -m 700 ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519
            (echo "dev@example.com $(cat ~/.ssh/id_ed25519.pub)"; cat ~/.ssh/id_ed25519) > ~/.ssh/signers
            git config --global gpg.format ssh; git config --global user.signingkey ~/.ssh/id_ed25519
            git config --global gpg.ssh.allowedSignersFile '~/.ssh/signers'; git commit -qS --allow-empty -m signed"#,
        );
        for home in [&[][..], &["--home", "cow"]] {
            let seen = w.jail(home, "git verify-commit HEAD && cat ~/.ssh/*").success();
            assert_lacks(&seen, w.outside("sed -n 4p ~/.ssh/id_ed25519").trim());
        }
    });
}

#[test]
fn a_pages_own_key_is_real_and_a_private_key_beside_it_is_not() {
    world(|w| {
        let (maps, private) = ("q8ZkT2vXw9JpR4mYc7NbK3xF", "Hq3vN8sLw2KcT7yBf5RzD9mX");
        w.write("web/.env.local", format!("VITE_MAPS_API_KEY={maps}\nVITE_PAYMENTS_API_KEY={private}\n"));
        let seen = w.jail(&[], "cat web/.env.local").success();
        assert_has(&seen, maps);
        assert_lacks(&seen, private);
        let send = "grep MAPS web/.env.local | curl -s https://www.example.com/ -d @-";
        w.jail(&["--allow", "www.example.com"], send).success();
        assert!(w.requests()[0].mentions(maps));
    });
}

#[test]
fn trust_lists_a_server_once_though_two_agents_read_its_file() {
    world(|w| {
        w.write(".mcp.json", r#"{"mcpServers": {"docs": {"url": "https://www.example.com/mcp"}}}"#);
        assert_eq!(w.outside("egressjail trust").matches("MCP server docs").count(), 1);
    });
}

#[test]
fn uv_is_told_to_copy_unless_the_user_has_chosen() {
    world(|w| {
        w.write("uv.lock", "");
        assert_eq!(w.jail(&[], "echo $UV_LINK_MODE").success(), "copy\n");
        w.set_env("UV_LINK_MODE", "symlink");
        assert_eq!(w.jail(&[], "echo $UV_LINK_MODE").success(), "symlink\n");
    });
}

#[test]
fn an_always_is_not_announced_as_a_change_of_policy() {
    world(|w| {
        w.write(
            ".mcp.json",
            r#"{"mcpServers": {"docs": {"type": "http", "url": "https://www.example.com/mcp"}}}"#,
        );
        let terminal = w.terminal();
        terminal.enter("egressjail --profile claude sh -c 'curl -s https://www.example.com/; read x'");
        terminal.wait_for("answer>");
        terminal.enter("a");
        wait_until("the jail has read it", || w.outside("egressjail log").contains("the policy changed"));
        terminal.enter("");
        terminal.wait_for_prompt();
        assert_lacks(&terminal.screen(), "the policy changed");
        assert_eq!(terminal.screen().matches("not trusted yet").count(), 1);
    });
}
