//! What follows a repository into its linked worktrees, and what cannot be made to.

use crate::world::*;

const WIKI: &str = "[network]\nallow = ['wiki.example.com']\n";
const MEMORY: &str = "~/.claude/projects/-home-dev-project/memory";

fn reaches(w: &mut World, folder: &str, host: &str) -> bool {
    w.cd(folder);
    w.jail(&[], &status(&format!("https://{host}.example.com/"))).stdout == "200 "
}

/// The user's own policy for exactly this folder, which has had a jail.
fn saved_policy(w: &World, name: &str) -> String {
    let id = w.outside(&format!("cd ~/.local/state/egressjail/jails; echo {name}-*"));
    format!("~/.config/egressjail/projects/{}.toml", id.trim())
}

#[test]
fn trust_follows_the_same_files_and_no_others() {
    world(|w| {
        w.write(".egressjail.toml", "include = ['team/base.toml']\n");
        w.write("team/base.toml", WIKI);
        w.outside("git add -A; git commit -qm policy; egressjail trust; git clone -q . ~/clone");
        w.outside("for tree in ~/same ~/edited ~/included .claude/worktrees/inner; do git worktree add -q $tree; done");
        w.write(
            "~/edited/.egressjail.toml",
            "include = ['team/base.toml']\nnetwork.allow = ['more.example.com']\n",
        );
        w.write("~/included/team/base.toml", "network.allow = ['wiki.example.com', 'more.example.com']\n");
        let folders =
            ["~/project", "~/same", "~/project/.claude/worktrees/inner", "~/edited", "~/included", "~/clone"];
        assert_eq!(folders.map(|folder| reaches(w, folder, "wiki")), [true, true, true, false, false, false]);

        // What is trusted in one worktree counts in another once it has the same file.
        w.outside("cd ~/edited; egressjail trust");
        assert_eq!(["~/edited", "~/project"].map(|folder| reaches(w, folder, "more")), [true, false]);
        w.outside("cp ~/edited/.egressjail.toml ~/project");
        assert!(reaches(w, "~/project", "more"), "the main worktree asks for trust again");
    });
}

#[test]
fn a_version_that_the_user_has_replaced_does_not_come_back_from_another_worktree() {
    world(|w| {
        w.write(".egressjail.toml", WIKI);
        w.outside("git add -A; git commit -qm policy; egressjail trust; git worktree add -q ~/side");
        assert!(reaches(w, "~/side", "wiki"), "trust did not follow");
        w.outside(
            "echo 'version = 1' > .egressjail.toml; egressjail trust; git checkout -q .egressjail.toml",
        );
        assert!(!reaches(w, "~/side", "wiki"), "the older version is in force");
    });
}

#[test]
fn answers_are_shared_and_a_worktrees_own_file_still_applies() {
    world(|w| {
        w.outside("git worktree add -q ~/side; egressjail true; cd ~/side; egressjail true");
        w.write(saved_policy(w, "project"), format!("{WIKI}deny = ['paste.example.com']\n"));
        w.write(saved_policy(w, "side"), "network.allow = ['own.example.com', 'paste.example.com']\n");
        assert_eq!(["wiki", "own", "paste"].map(|host| reaches(w, "~/side", host)), [true, true, false]);
        assert!(!reaches(w, "~/project", "own"), "a worktree's own file applies elsewhere");

        w.cd("~/side");
        w.jail(&[], "echo /nowhere/.git > ~/project/.git/worktrees/side/gitdir").success();
        assert!(!reaches(w, "~/side", "paste"), "a broken pointer shed the repository's deny");
    });
}

#[test]
fn the_worktrees_of_a_bare_repository_share_trust() {
    world(|w| {
        w.write(".egressjail.toml", WIKI);
        w.outside(
            "git add -A; git commit -qm policy; git clone -q --bare . ~/bare.git; cd ~/bare.git
             git worktree add -q ~/one; git worktree add -q ~/two; cd ~/one; egressjail trust",
        );
        assert_eq!(["~/two", "~/project"].map(|folder| reaches(w, folder, "wiki")), [true, false]);
    });
}

#[test]
fn pointers_that_another_projects_jail_could_have_written_inherit_nothing() {
    world(|w| {
        w.write(".egressjail.toml", WIKI);
        w.outside("git add -A; git commit -qm policy; egressjail trust; egressjail true; git worktree add -q ~/real");
        w.write(saved_policy(w, "project"), "network.allow = ['saved.example.com']\n");

        // Only one of the pointers.
        w.outside("mkdir ~/half; cp ~/real/.git ~/real/.egressjail.toml ~/half");
        // Both, in a folder that was another project's, or lies in one.
        w.outside(
            "git init -q ~/other; mkdir ~/plain; for it in other plain; do (cd ~/$it; egressjail true); done",
        );
        w.outside("git worktree add -q ~/other/inner; git worktree add -q ~/plain");
        w.cd("~/plain");
        assert_has(&w.jail(&[], "true").stderr, "does not share its repository's trust");
        for host in ["wiki", "saved"] {
            let folders = ["~/real", "~/half", "~/other/inner", "~/plain"];
            assert_eq!(folders.map(|folder| reaches(w, folder, host)), [true, false, false, false]);
        }
    });
}

#[test]
fn memory_is_merged_between_worktrees_and_the_rest_of_home_is_not() {
    world(|w| {
        w.outside("git worktree add -q ~/side; git clone -q . ~/clone");
        let mut run = |folder: &str, script: &str| {
            w.cd(folder);
            w.jail(&[], &format!("mkdir -p {MEMORY}; cd {MEMORY}; {script}; true")).success()
        };
        run("~/project", "echo first > MEMORY.md; touch old.md ~/other; ln -s ~/.gitconfig link.md");
        assert_eq!(run("~/side", "ls; ls ~/other; rm old.md; echo side >> MEMORY.md"), "MEMORY.md\nold.md\n");
        assert_eq!(run("~/project", "ls; cat MEMORY.md"), "MEMORY.md\nlink.md\nfirst\nside\n");
        assert_eq!(run("~/clone", "ls"), "");

        w.cd("~/project");
        let mut main = w.jailed(&[], &format!("echo main >> {MEMORY}/MEMORY.md; echo ready; read")).start();
        main.wait_for("ready");
        w.cd("~/side");
        w.jail(&[], &format!("echo again >> {MEMORY}/MEMORY.md")).success();
        main.send("\n");
        main.finish().success();
        assert_eq!(w.jail(&[], &format!("cat {MEMORY}/MEMORY.md")).stdout, "first\nside\nmain\nagain\n");
    });
}

#[test]
fn claude_remembers_in_a_worktree_what_it_noted_on_the_host_and_in_a_jail() {
    world(|w| {
        w.need("claude");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.model_runs("ls ~/.claude/projects/-home-dev-project");
        w.write(format!("{MEMORY}/MEMORY.md"), "- noted-on-the-host\n");
        w.write(format!("{}/chat.jsonl", MEMORY.trim_end_matches("/memory")), "{}\n");
        w.outside("git worktree add -q ~/side");
        w.jail(&["--profile", "claude"], "echo noted-in-a-jail > ~/.claude/CLAUDE.md").success();
        w.cd("~/side");
        w.egressjail(&["claude", "--dangerously-skip-permissions", "-p", "go"]).run().success();
        let (request, output) = w.tool_result();
        assert_has(&request.text(), "noted-on-the-host");
        assert_has(&request.text(), "noted-in-a-jail");
        assert_has(&output, "memory");
        assert_lacks(&output, "chat.jsonl");
    });
}

#[test]
fn the_agent_is_told_at_once_that_a_work_tree_outside_the_project_stays_in_the_jail() {
    world(|w| {
        let said = |path: &str| {
            w.jail(&["--rw", "/opt/data"], &format!("git worktree add -q -B b$$$RANDOM {path}; true")).stderr
        };
        assert_has(&said("../beside"), "the user will get the commits made there and none of its files");
        assert_eq!([said(".worktrees/a"), said("/opt/data/open")], ["", ""]);
    });
}

#[test]
fn git_is_stopped_before_it_moves_the_branch_of_a_work_tree_whose_files_it_cannot_change() {
    world(|w| {
        w.outside("git worktree add -q ../topic");
        w.cd("~/topic");
        w.jail(&[], "echo new > added; git add added; git commit -qm added").success();
        let merge = ["git", "-C", "../project", "merge", "-q", "topic"];
        for out in [w.jail(&[], &merge.join(" ")), w.egressjail(&merge).run()] {
            assert_has(&out.stderr, "is another work tree of this repository");
        }
        assert_eq!(w.outside("cd ../project; git status --short; git ls-files added"), "");
        w.jail(&["--rw", "/home/dev/project"], &merge.join(" ")).success();
        assert_eq!(w.outside("cd ../project; git status --short; cat added"), "new\n");
    });
}

#[test]
fn a_work_tree_that_the_user_makes_during_a_run_outlives_a_prune_and_an_undo() {
    world(|w| {
        let mut run = w
            .jailed(&[], "git worktree prune; echo x > stray; echo ready; read -r; git worktree prune")
            .start();
        run.wait_for("ready");
        w.outside("git worktree add -q ../hot; cd ../hot; echo fix > fix; git add fix");
        run.send("\n");
        assert_eq!(run.finish().stderr.matches("git would drop its record").count(), 1);
        w.shell("egressjail undo --run last").run();
        assert!(!w.exists("stray"));
        assert_eq!(w.outside("git -C ../hot status -sb"), "## hot\nA  fix\n");
    });
}
