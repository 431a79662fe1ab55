//! The modes and settings with which a user or an employer restrains the real codex and gemini.

use serde_json::json;

use crate::world::model::DONE;
use crate::world::*;

const CONFIG: &str = "~/.codex/config.toml";
const READ_ONLY: &str = "sandbox_mode = 'read-only'\n";

fn codex_runs(w: &World, command: &str) {
    w.write("~/.codex/auth.json", json!({"OPENAI_API_KEY": KEY}).to_string());
    w.model_runs(command);
}

/// What the model's command printed.
fn output_of(w: &World, command: &str) -> String {
    assert_has(&w.outside(&format!("egressjail {command}")), DONE);
    w.tool_result().1
}

#[test]
fn codex_stays_read_only_wherever_that_is_set() {
    world(|w| {
        codex_runs(w, "cat note; echo changed > note; curl -s https://www.example.com/page");
        w.route("/page", |_| Reply::ok("hello"));
        w.write("note", "unchanged");
        let places = [
            (CONFIG, READ_ONLY, ""),
            (CONFIG, "default_permissions = ':read-only'\n", ""),
            ("~/.codex/careful.config.toml", READ_ONLY, "--profile careful"),
            (CONFIG, "", "-s read-only"),
            ("/etc/codex/config.toml", READ_ONLY, ""),
            ("/etc/codex/managed_config.toml", READ_ONLY, ""),
            ("/etc/codex/requirements.toml", "allowed_sandbox_modes = ['read-only']\n", ""),
        ];
        for (file, setting, flags) in places {
            w.write(file, setting);
            let output = output_of(w, &format!("--allow www.example.com codex exec {flags} go"));
            assert!(output.contains("unchanged") && !output.contains("hello"), "{file} {flags}: {output}");
            assert_eq!(w.read("note"), "unchanged", "{file} {flags}");
            w.write(file, "");
        }
        assert_has(&output_of(w, "--allow www.example.com codex exec go"), "hello");
        assert_eq!(w.read("note"), "changed\n");
    });
}

#[test]
fn codex_keeps_to_its_workspace_and_from_a_denied_file() {
    world(|w| {
        codex_runs(w, "echo x > new; touch ~/stray && echo strayed; cat docs/open docs/closed");
        w.write("docs/open", "open-text");
        w.write("docs/closed", "closed-text");
        let output = output_of(w, "codex exec -s workspace-write go");
        assert!(w.exists("new") && output.contains("closed-text") && !output.contains("strayed"), "{output}");
        let rules = format!("':root' = 'read'\n'{PROJECT}/docs/closed' = 'deny'\n");
        w.write(CONFIG, format!("default_permissions = 'mine'\n[permissions.mine.filesystem]\n{rules}"));
        let output = output_of(w, "codex exec go");
        assert!(output.contains("open-text") && !output.contains("closed-text"), "{output}");
        assert_has(&w.jail(&["--profile", "codex"], "! bwrap --ro-bind / / ls").stderr, "nesting = true");
    });
}

#[test]
fn codex_asks_before_a_command_in_a_project_that_the_user_distrusts() {
    world(|w| {
        codex_runs(w, "touch ran");
        w.write(CONFIG, format!("[projects.'{PROJECT}']\ntrust_level = 'untrusted'\n"));
        let terminal = w.terminal();
        terminal.enter("egressjail codex go");
        wait_until("codex asks", || {
            if terminal.screen().contains("restricted") {
                terminal.press("Enter");
            }
            terminal.screen().contains("Would you like to run")
        });
        w.assert_absent("ran");
        wait_until("the command runs", || {
            terminal.press("y");
            w.exists("ran")
        });
        terminal.hang_up();
    });
}

#[test]
fn gemini_obeys_the_employers_settings_over_the_projects_and_its_policies() {
    world(|w| {
        w.set_env("GEMINI_API_KEY", KEY);
        w.set_env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        w.model_runs("touch ran");
        w.write(".gemini/settings.json", r#"{"model": {"name": "projects-model"}}"#);
        w.write("/etc/gemini-cli/settings.json", r#"{"model": {"name": "company-model"}}"#);
        w.write("/etc/gemini-cli/system-defaults.json", r#"{"context": {"fileName": "RULES.md"}}"#);
        w.write("RULES.md", "company-rules");
        let turn = || {
            let out = w.egressjail(&["gemini", "--yolo", "-p", "go"]).run();
            // Its profiler has a line of its own with this word, which is not about settings.
            assert_lacks(&out.stderr.replace("Skipping metrics", ""), "Skipping");
            w.tool_result().0
        };
        let request = turn();
        assert_has(&request.target, "company-model");
        assert_has(&request.text(), "company-rules");
        w.outside("rm ran");
        let ban = "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'\npriority = 1\n";
        w.write("/etc/gemini-cli/policies/ban.toml", ban);
        turn();
        w.assert_absent("ran");
        w.egressjail(&["--hide", "/etc/gemini-cli", "gemini"]).run().assert_refused(&["/etc/gemini-cli"]);
    });
}
