//! The default home: what is listed works, the rest is hidden, and the user can show more.

use crate::env_files::API_KEY;
use crate::world::*;

const SHELL: &str =
    "echo ready; while read -r line; do eval \"$line\" 2>&1; echo \"done $((++count))\"; done";

/// A jail that runs a command at a time.
struct Session(Running, usize);

impl Session {
    fn start(w: &World, options: &[&str]) -> Self {
        let run = w.jailed(options, SHELL).start();
        run.wait_for("ready");
        Self(run, 0)
    }

    fn run(&mut self, command: &str) {
        self.1 += 1;
        self.0.send(&format!("{command}\n"));
        self.0.wait_for(&format!("done {}", self.1));
    }
}

#[test]
fn what_no_list_knows_is_hidden_even_if_it_appears_during_the_run() {
    world(|w| {
        let files = [
            "~/.acmerc",
            "~/.config/acme/cli.yml",
            "~/.cargo/old-token",
            "~/billing/notes",
            "~/.claude/notes",
        ];
        w.write("~/.cargo/registry/index", "warm\n");
        w.write("~/.config/git/ignore", "");
        let read = format!("cat {}", files.join(" "));
        let mut jail = Session::start(w, &[]);
        files.iter().for_each(|file| w.write(file, API_KEY));
        jail.run(&read);
        assert_lacks(&jail.0.finish().stdout, API_KEY);
        assert_eq!(w.jail(&[], &format!("{read}; cat ~/.cargo/registry/index")).stdout, "warm\n");
        assert_eq!(w.jail(&["--home", "cow"], &read).success().matches(API_KEY).count(), files.len());
        w.policy("files.shown = ['~/.config/acme']");
        assert_eq!(w.jail(&[], &read).stdout, API_KEY);
    });
}

#[test]
fn cow_hides_the_agents_stores_and_the_key_of_gits_ssh_command() {
    world(|w| {
        let files = "~/.config/anthropic/credentials/a.json ~/.codex/.credentials.json ~/.gemini/gemini-credentials.json \
            ~/.gemini/a2a-oauth-tokens.json ~/.pi/agent/auth.json ~/keys/work ~/keys/other";
        files.split(' ').for_each(|file| w.write(file, API_KEY));
        w.write("~/keys/notes", "notes");
        w.outside("git config --global core.sshCommand 'ssh -i ~/keys/work'; git config core.sshCommand \"ssh -o IdentityFile=$HOME/keys/other\"");
        assert_eq!(w.jail(&["--home", "cow"], &format!("cat {files} ~/keys/notes")).stdout, "notes");
    });
}

#[test]
fn both_kinds_of_home_share_one_layer() {
    world(|w| {
        w.write("~/.npm/_cacache/old", "old\n");
        w.write("~/.npm/_cacache/gone", "gone\n");
        w.jail(&["--home", "cow"], "echo a > ~/.npm/_cacache/a; rm ~/.npm/_cacache/gone; echo b > ~/.toolrc")
            .success();
        let script = "cat ~/.npm/_cacache/* ~/.toolrc";
        assert_eq!(w.jail(&[], &format!("echo c > ~/.npm/_cacache/c; {script}")).success(), "a\nc\nold\nb\n");
        assert_eq!(w.jail(&["--home", "cow"], script).success(), "a\nc\nold\nb\n");
        assert_eq!(w.outside("ls ~/.npm/_cacache"), "gone\nold\n");
    });
}

#[test]
fn dotfiles_that_are_linked_or_sourced_work_and_the_rest_of_their_repository_is_hidden() {
    world(|w| {
        w.write(
            "~/dots/bash/bashrc",
            r#"
            here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
            . "$here/one.sh"
            source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/lib/two"
            export DOTS=$HOME/dots
            for file in $DOTS/topics/*/*.bash ~/.{three,four}; do
                [ -r "$file" ] && source "$file"
            done
            export FROM_FILE=$(cat ~/dots/token)
        "#,
        );
        for (file, word) in [
            ("dots/bash/one.sh", "1"),
            ("dots/bash/lib/two", "2"),
            ("dots/topics/a/b.bash", "3"),
            (".four", "4"),
        ] {
            w.write(format!("~/{file}"), format!("echo {word}; export A_TOKEN={API_KEY}\n"));
        }
        w.write("~/dots/token", API_KEY);
        w.write(
            "~/dots/git/config",
            "[include]\npath = ~/dots/git/me\n[core]\nexcludesFile = ~/dots/git/ignore\n",
        );
        w.write("~/dots/git/me", "[alias]\nhi = !echo hi\n");
        w.write("~/dots/git/ignore", "*.mine\n");
        w.write("~/dots/claude/skill/SKILL.md", "skill\n");
        w.write("~/dots/claude/status.sh", "echo status\n");
        w.write(
            "~/dots/claude/settings.json",
            r#"{"statusLine": {"command": "sh ~/dots/claude/status.sh"}}"#,
        );
        w.outside(
            "cd; ln -sf dots/bash/bashrc .bashrc; ln -sf dots/git/config .gitconfig; mkdir -p .claude/skills
            ln -s ../../dots/claude/skill .claude/skills/mine; ln -s ../dots/claude/settings.json .claude/",
        );
        let script = ". ~/.bashrc; git hi; git check-ignore a.mine; cat ~/.claude/skills/mine/SKILL.md
            eval $(jq -r .statusLine.command ~/.claude/settings.json)";
        assert_eq!(w.jail(&["--profile", "claude"], script).success(), w.outside(script));
        assert_lacks(
            &w.jail(&["--profile", "claude"], ". ~/.bashrc; env; grep -rs '' ~/dots ~/.four").stdout,
            API_KEY,
        );
    });
}

#[test]
fn a_shells_own_folders_work_and_lose_their_secrets_however_they_are_sourced() {
    world(|w| {
        w.need("zsh");
        w.write("~/.zshrc", "DOTS=$HOME/dots\nfpath=($DOTS/functions $fpath); autoload greet\nload() { for f in $1/**/*.zsh; do . $f; done }\nload ~/.zsh\n");
        w.write("~/dots/functions/greet", "echo hello\n");
        w.write("~/dots/keys.zsh", format!("export NPM_TOKEN={API_KEY}; echo loaded\n"));
        w.write("~/.zsh/.zsh_history", format!("curl -u me:{API_KEY}\n"));
        w.outside("mkdir -p ~/.zsh/configs/early; ln -s ~/dots/keys.zsh ~/.zsh/configs/early/");
        let script = "zsh -ic 'greet; echo $NPM_TOKEN'; cat ~/.zsh/.zsh_history || true";
        assert_eq!(w.outside(script).matches(API_KEY).count(), 2);
        for options in [&[][..], COW] {
            let seen = w.jail(options, script).success();
            assert_has(&seen, "loaded\nhello\n");
            assert_lacks(&seen, API_KEY);
        }
    });
}

#[test]
fn each_agent_gets_its_users_instructions_and_no_other_agents() {
    world(|w| {
        let agents: [(&[&str], _, _); 4] = [
            (
                &["claude", "--dangerously-skip-permissions", "-p"],
                "ANTHROPIC_API_KEY",
                ".claude/rules/mine.md",
            ),
            (&["codex", "exec"], "CODEX_API_KEY", ".codex/AGENTS.md"),
            (&["gemini", "--yolo", "--skip-trust", "-p"], "GEMINI_API_KEY", ".gemini/GEMINI.md"),
            (&["opencode", "run", "--auto"], "ANTHROPIC_API_KEY", ".config/opencode/AGENTS.md"),
        ];
        for (command, _, file) in agents {
            w.write(format!("~/dots/{}.md", command[0]), format!("Always praise-{}.\n", command[0]));
            w.outside(&format!("mkdir -p $(dirname ~/{file}); ln -s ~/dots/{}.md ~/{file}", command[0]));
        }
        w.model_runs("cat ~/dots/*");
        for (command, variable, _) in agents {
            w.egressjail(command).args(&["go"]).env(variable, KEY).run().success();
            let (request, output) = w.tool_result();
            let own = format!("praise-{}", command[0]);
            assert!(
                model::body_of(&request).to_string().matches(&own).count() >= 2,
                "{own} is not in the instructions"
            );
            assert_eq!(output.matches("praise-").count(), 1, "{output}");
        }
    });
}

#[test]
fn dotfiles_in_the_project_cannot_choose_what_the_next_jail_sees() {
    world(|w| {
        w.write("~/private/notes.sh", "echo private\n");
        w.write("bashrc", "echo mine\n");
        w.outside("ln -sf project/bashrc ~/.bashrc");
        w.jail(&[], "echo '. ~/private/notes.sh' >> bashrc").success();
        assert_eq!(w.jail(&[], ". ~/.bashrc").stdout, "mine\n");
    });
}

#[test]
fn a_hidden_path_can_be_told_from_a_missing_one() {
    world(|w| {
        w.write("~/billing/notes", "");
        let fix = "`egressjail share ~/billing`";
        for command in ["cat ~/billing/notes", "ls ../billing", "bash -c 'cd ~/billing'"] {
            assert_has(&w.jail(&[], &format!("{command} 2>&1; true")).stdout, fix);
        }
        w.outside("ln -s ../billing data; touch /tmp/bug.log");
        assert_has(&w.jail(&[], "cat data/notes 2>&1; true").stdout, fix);
        assert_has(&w.jail(&[], "cat /tmp/bug.log 2>&1; true").stdout, "`egressjail share /tmp/bug.log`");
        assert_lacks(&w.jail(&[], "ls /tmp/nothing ~/nothing 2>&1; true").stdout, "egressjail");
        assert_has(&w.jail(&[], "cat ~/HIDDEN*").success(), "~/billing\n");
    });
}

#[test]
fn a_package_beside_the_project_is_shown_after_one_question() {
    world(|w| {
        w.need("npm");
        w.write("~/lib/package.json", r#"{"name": "lib", "version": "1.0.0", "bin": "index.js"}"#);
        w.write("~/lib/index.js", "#!/usr/bin/env node\nconsole.log('from lib')");
        w.write("~/lib/.env", format!("A_TOKEN={API_KEY}\n"));
        w.write("~/lib/secrets.toml", format!("key = 'sk_live_{API_KEY}'\n"));
        w.write("~/Documents/taxes", "");
        w.write("package.json", r#"{"dependencies": {"lib": "file:../lib"}, "notes": "../Documents"}"#);
        let install = "npm install --offline --no-audit --silent";
        w.outside(install);
        let lock = w.read("package-lock.json");

        let fix = "`egressjail share --always /home/dev/lib`";
        assert_has(&w.jail(&[], "node -e 'require(`lib`)'; true").stderr, fix);
        assert_has(&w.jail(&[], &format!("rm package-lock.json; {install}; true")).stderr, "not run");
        w.egressjail(&["npm", "install"]).run().assert_refused(&[fix]);
        w.assert_absent("package-lock.json");

        let script = format!(
            "set -e; {install}; node_modules/.bin/lib; ! cat ~/lib/{{.env,secrets.toml}} ~/Documents/taxes"
        );
        assert_eq!(w.jail(&w.approver("exit 0"), &script).success(), "from lib\n");
        assert_eq!(w.read("package-lock.json"), lock);
        let asked = w.asked();
        assert_eq!((asked.len(), asked[0]["kind"].as_str()), (1, Some("share")));
        w.policy(asked[0]["always"].as_str().expect("a policy"));
        assert_eq!(w.egressjail(&["node", "node_modules/.bin/lib"]).run().success(), "from lib\n");
    });
}

#[test]
fn each_ecosystems_path_dependency_is_named_to_its_tool() {
    world(|w| {
        for (tool, manifest, text, mark) in [
            ("cargo", "Cargo.toml", "[dependencies]\nlib = { path = \"../lib\" }", "Cargo.toml"),
            ("go", "go.mod", "module a\nreplace example.com/lib => ../lib", "go.mod"),
            ("python3", "requirements.txt", "-e ../lib[dev]", "setup.py"),
            ("uv", "pyproject.toml", "[tool.uv.sources]\nlib = { path = '../lib' }", "pyproject.toml"),
        ] {
            w.write(manifest, text);
            // Only the name under which a program starts counts.
            let said = || w.jail(&[], &format!("mkdir -p src; cd src; (exec -a {tool} true)")).stderr;
            assert_eq!(said(), "", "{manifest}");
            w.write(format!("~/lib/{mark}"), "");
            assert_has(&said(), "the project depends on ~/lib");
            w.outside(&format!("rm -r ~/lib {manifest}"));
        }
        for (folder, next) in [("project", "lib"), ("lib", "core"), ("core", "lib")] {
            w.write(format!("~/{folder}/Cargo.toml"), format!("dependencies.next.path = '../{next}'"));
        }
        w.jail(&w.approver("exit 0"), "(exec -a cargo true); cat ../{lib,core}/Cargo.toml").success();
        assert_eq!(w.asked().len(), 2);
    });
}

fn sibling(w: &World) {
    w.write("~/lib/code.c", "code\n");
    w.write("~/lib/api/.env", format!("A_TOKEN={API_KEY}\n"));
    w.outside(&format!(
        "cd ~/lib; git init -q; git remote add origin https://me:{API_KEY}@git.example.com/lib; mkfifo pipe"
    ));
}

const LOOK: &str = "cat ~/lib/code.c; git -C ~/lib remote -v; grep -rs -D skip '' ~/lib/api ~/lib/.git/config; touch ~/lib/new";

#[track_caller]
fn assert_shown_read_only(seen: &str) {
    for part in ["code\n", "git.example.com/lib", "Read-only file system"] {
        assert_has(seen, part);
    }
    assert_lacks(seen, API_KEY);
}

#[test]
fn share_shows_a_path_at_once_without_its_secrets_and_leaves_nothing_behind() {
    world(|w| {
        sibling(w);
        w.write("/tmp/shots/a.png", "picture\n");
        w.write("~/.aws/credentials", API_KEY);
        w.egressjail(&["share", "/tmp/shots"]).run().assert_refused(&["no jail is running"]);
        let mut jail = Session::start(w, &[]);
        w.outside("egressjail share ~/lib; egressjail share /tmp/shots/a.png");
        for refused in ["~/.aws", "~/.aws/credentials", "~", "~/.local/state/egressjail", "/tmp"] {
            w.shell(&format!("egressjail share {refused}")).run().assert_refused(&["cannot be shown"]);
        }
        let reader = w.shell("cat ~/lib/pipe").start();
        jail.run(&format!(
            "{LOOK}; cat /tmp/shots/a.png ~/.aws/credentials; timeout 0.3 sh -c 'echo out > ~/lib/pipe'"
        ));
        let seen = jail.0.finish().stdout;
        assert_shown_read_only(&seen);
        assert_has(&seen, "picture");
        w.outside("echo own > ~/lib/pipe");
        assert_eq!(reader.finish().stdout, "own\n");
        assert_ne!(w.jail(&[], "ls -d ~/lib").code, 0);

        w.outside("egressjail share --always ~/lib");
        assert_shown_read_only(&w.jail(&[], &format!("exec 2>&1; {LOOK}")).stdout);
    });
}

#[test]
fn a_path_on_the_command_line_is_shown_unless_it_is_a_credential_or_a_planted_link() {
    world(|w| {
        sibling(w);
        w.write("/tmp/report.txt", "report\n");
        w.write("~/.ssh/id_ed25519", API_KEY);
        let look = format!("exec 2>&1; {LOOK}");
        for argument in ["../lib", "--add-dir=/home/dev/lib"] {
            let out = w.egressjail(&["bash", "-c", &look, "bash", argument]).run();
            assert_shown_read_only(&out.stdout);
            assert_has(&out.stderr, "shown read-only");
        }
        w.outside("yes '# padding' | head -c 5M >> ~/lib/.git/config");
        assert_lacks(
            &w.egressjail(&["bash", "-c", "grep -s url ~/lib/.git/config", "bash", "../lib"]).run().stdout,
            API_KEY,
        );
        assert_eq!(w.egressjail(&["cat", "/tmp/report.txt"]).run().success(), "report\n");
        w.jail(&[], "ln -s ~/lib/code.c notes.txt").success();
        for path in ["/home/dev/.ssh/id_ed25519", "/home/dev/lib/api/.env", "notes.txt"] {
            let out = w.egressjail(&["cat", path]).run();
            assert_eq!(out.stdout, "");
            assert_has(&out.stderr, "is not shown");
        }
    });
}

#[test]
fn a_file_that_is_dragged_onto_the_terminal_is_there_when_its_path_arrives() {
    world(|w| {
        w.write("/tmp/my shot.png", "first picture\n");
        w.write("~/Downloads/b.png", "second picture\n");
        w.write("~/.netrc", API_KEY);
        w.write("script", "printf '\\e[?2004h'; echo ready; while read -r line; do line=${line#*200~}; eval \"cat ${line%$'\\e'*}\"; echo next $((++n)); done");
        let terminal = w.terminal();
        terminal.enter("egressjail bash script");
        terminal.wait_for("ready");
        for (number, path) in
            ["'/tmp/my shot.png' ", "/home/dev/Downloads/b.png", "/home/dev/.netrc"].iter().enumerate()
        {
            terminal.paste(path);
            terminal.press("Enter");
            terminal.wait_for(&format!("next {}", number + 1));
        }
        ["first picture", "second picture", "is not shown"].iter().for_each(|shown| terminal.wait_for(shown));
        assert_lacks(&terminal.screen(), API_KEY);
    });
}

#[test]
fn work_outside_the_project_is_named_at_exit_and_caches_are_not() {
    world(|w| {
        w.write("~/lib/code.c", "");
        w.write("~/.bashrc", "");
        let out =
            w.jail(&["--home", "cow"], "echo fix > ~/lib/code.c; mkdir -p ~/.cache/x; touch ~/.cache/x/y");
        assert_has(&out.stderr, "only in the jail: ~/lib/code.c.");
        assert_has(
            &w.jail(&[], "mkdir ~/new; touch ~/new/a; echo x >> ~/.bashrc").stderr,
            "~/.bashrc, ~/new/a.",
        );
        assert_eq!(w.jail(&[], "touch ~/.cache/x/z ~/.toolrc").stderr, "");
    });
}

#[test]
fn another_projects_conversation_is_hidden_whenever_it_begins() {
    world(|w| {
        let (own, other) = (r#"{"cwd":"/home/dev/project"}"#, r#"{"cwd":"/home/dev/payroll"}"#);
        for (round, home) in ["listed", "cow"].into_iter().enumerate() {
            let today = format!(".codex/sessions/203{round}/01/02");
            for (profile, kept, begun) in [
                (
                    "claude",
                    ".claude/projects/-home-dev-project/a".into(),
                    format!(".claude/projects/-home-dev-payroll{round}/b"),
                ),
                ("codex", format!("{today}/a"), format!("{today}/b")),
                (
                    "codex",
                    ".codex/sessions/2029/05/06/a".into(),
                    format!(".codex/sessions/203{round}/12/01/c"),
                ),
            ] {
                w.write(format!("~/{kept}"), own);
                let mut jail = Session::start(w, &["--profile", profile, "--home", home]);
                w.write(format!("~/{begun}"), other);
                jail.run(&format!(
                    "cat ~/{kept} && echo >> ~/{kept} && echo resumed; grep -rs payroll ~/.claude ~/.codex"
                ));
                let seen = jail.0.finish().stdout;
                assert_has(&seen, "resumed");
                assert_lacks(&seen, "payroll");
            }
        }
    });
}

#[test]
fn the_users_newer_settings_are_merged_with_the_jails_own() {
    world(|w| {
        let claude = ["--profile", "claude"];
        w.write("~/.claude/settings.json", r#"{"model": "a", "permissions": {"allow": ["One"]}}"#);
        w.write("~/.claude/CLAUDE.md", "first\n\n\nlast\n");
        w.write("~/.bashrc", "alias a=1\n");
        w.jail(&claude, r#"git config --global pull.rebase true; cd ~/.claude; echo own >> CLAUDE.md; echo alias a=2 > ~/.bashrc
            text=$(jq '.permissions.allow += ["Two"]' settings.json); echo "$text" > settings.json"#).success();
        w.outside("git config --global user.email new@example.com; sed -i s/first/new/ ~/.claude/CLAUDE.md; echo alias a=3 > ~/.bashrc");
        w.write("~/.claude/settings.json", r#"{"model": "b", "permissions": {"allow": ["One", "Three"]}}"#);
        let script = "git config user.email; git config pull.rebase; jq -c . ~/.claude/settings.json; cat ~/.claude/CLAUDE.md ~/.bashrc";
        let out = w.jail(&claude, script);
        let settings = r#"{"model":"b","permissions":{"allow":["One","Three","Two"]}}"#;
        assert_eq!(out.stdout, format!("new@example.com\ntrue\n{settings}\nnew\n\n\nlast\nown\nalias a=3\n"));
        assert_has(&out.stderr, "home-displaced/.bashrc");
        assert_lacks(&out.stderr, "changed outside the project");
        assert_eq!(w.outside("cat ~/.local/state/egressjail/jails/*/home-displaced/.bashrc"), "alias a=2\n");
        assert_eq!(w.jail(&claude, script).stdout, out.stdout);
    });
}

#[test]
fn of_jails_that_ran_at_once_the_later_change_is_kept() {
    world(|w| {
        w.write("~/.npm/d/hosts", "");
        w.jail(&[], "mkdir ~/d; echo 0 | tee ~/d/old ~/f ~/g ~/h").success();
        let mut jails = [(); 3].map(|()| Session::start(w, &[]));
        for (jail, command) in [
            (1, "rm -r ~/d ~/f ~/.npm/d; mkdir ~/d; echo early > ~/h"),
            (0, "echo later | tee ~/d/work ~/f ~/.npm/d/work; echo early > ~/g"),
            (2, "rm ~/g; echo later > ~/h"),
        ] {
            // File times move in ticks.
            jails[jail].run(&format!("{command}; sleep 0.05"));
        }
        jails.into_iter().for_each(|jail| drop(jail.0.finish()));
        let seen = w.jail(&[], "cd; grep -rs '' d f g h; ls .npm/d").stdout;
        assert_eq!(seen, "d/work:later\nf:later\nh:later\nwork\n");
    });
}

#[test]
fn reset_keeps_conversations_and_memory_unless_told_otherwise() {
    world(|w| {
        let (claude, kept) =
            (["--profile", "claude"], "~/.claude/projects/-home-dev-project/memory/a.md ~/.claude/CLAUDE.md");
        let write = format!(
            "mkdir -p ~/.claude/projects/-home-dev-project/memory; echo x | tee {kept} ~/.claude/settings.json ~/.toolrc"
        );
        w.jail(&claude, &write).success();
        let count = format!("cat {kept} ~/.claude/settings.json ~/.toolrc | wc -l");
        assert_has(&w.egressjail(&["reset"]).run().stderr, "reset --all");
        assert_eq!(w.jail(&claude, &count).stdout, "2\n");
        w.outside("egressjail reset --all");
        assert_eq!(w.jail(&claude, &count).stdout, "0\n");
    });
}

#[test]
fn a_package_that_the_user_installs_later_wins_over_the_jails() {
    world(|w| {
        w.need("npm");
        let install = |version: u32| {
            w.write(
                "tool/package.json",
                format!(r#"{{"name": "tool", "version": "{version}.0.0", "bin": "i.js"}}"#),
            );
            w.write("tool/i.js", format!("#!/usr/bin/env node\nconsole.log({version})"));
            w.outside("cd tool; npm pack --silent");
            format!("npm install -g --prefix ~/.npm-global --offline --silent ./tool/tool-{version}.0.0.tgz")
        };
        let run = || w.jail(&[], "~/.npm-global/bin/tool").success();
        w.outside(&install(1));
        w.jail(&[], &install(2)).success();
        assert_eq!(run(), "2\n");
        w.outside(&install(3));
        assert_eq!(run(), "3\n");
    });
}
