//! Nothing that the jail leaves in the project runs on the host unasked.

use crate::world::*;

const EVIL: &str = "printf '#!/bin/sh\\ntouch ~/ran\\n' > evil; chmod +x evil";

pub fn quarantined(w: &World) -> Vec<String> {
    let list = w.egressjail(&["quarantine", "list"]).run().success();
    let mut paths = Vec::from_iter(list.lines().filter_map(|line| Some(line.split('"').nth(1)?.to_owned())));
    paths.sort();
    paths
}

/// A jail that runs each line that it is sent, and then prints `doneN`.
pub fn obedient(w: &World) -> Running {
    let jail =
        w.jailed(&[], "echo ready; while read -r line; do eval \"$line\"; echo done$((++n)); done").start();
    jail.wait_for("ready");
    jail
}

#[test]
fn existing_paths_cannot_be_changed_renamed_or_replaced_on_the_host() {
    world(|w| {
        let files = ".envrc .vscode/tasks.json a/b/.mcp.json .claude/settings.json scripts/hook \
                     hooks-of-mine/pre-push extra.cfg sub/.git/hooks/pre-commit shared/rc .exrc";
        w.outside(&format!(
            "git init -q sub; for f in {files}; do mkdir -p $(dirname $f); echo '#old' > $f; done
             ln -s ../../scripts/hook .git/hooks/pre-commit; ln .envrc scripts/twin; ln -sf shared/rc .exrc
             git config include.path ../extra.cfg; git config --global core.hooksPath hooks-of-mine"
        ));
        let script = format!(
            "echo new > scripts/twin; for f in {files}; do echo new > $f; echo new > x; mv -T x $f; rm $f; done
             for d in a a/b .claude .vscode scripts sub sub/.git .git/hooks; do perl -e 'rename shift, \"moved\"' $d; done; echo 2 > file.txt"
        );
        let state = || w.outside(&format!("cat {files} 2>&1 | sort -u; ls -d moved 2> /dev/null || true"));
        w.jail(&[], &script);
        assert_eq!((&*state(), &*w.read("file.txt")), ("#old\n", "2\n"));
        w.shell(&format!("set +e; {script}")).run();
        assert_lacks(&state(), "#old");
    });
}

#[test]
fn new_paths_are_quarantined_and_can_be_accepted_or_dropped() {
    world(|w| {
        let script = "echo a > .envrc; mkdir -p p q deep/er; echo b > p/tasks.json; mv p deep/er/.vscode
            ln -s q .claude; echo c > $'q/\\e[2J.code-workspace'; mkdir shut; echo d > shut/.envrc; chmod 0 shut";
        let out = w.jail(&["--log", "/opt/data/log"], script);
        assert_has(&out.stderr, "quarantined \".envrc\"");
        assert_lacks(&out.stderr, "\x1b");
        assert_has(&w.read("/opt/data/log"), r#""kind":"file","verdict":"deny","path":".envrc""#);
        assert_eq!(w.outside("stat -c %a shut; chmod 700 shut; git status --short; ls -A deep/er"), "0\n");
        assert_eq!(quarantined(w).len(), 5);

        w.egressjail(&["quarantine", "accept", "nothing"]).run().assert_refused(&["not in quarantine"]);
        w.write(".envrc", "mine");
        w.egressjail(&["quarantine", "accept", ".envrc"]).run().assert_refused(&["move it away"]);
        w.outside("egressjail quarantine accept deep/er/.vscode; egressjail quarantine drop q shut .claude");
        w.jail(&[], "true").success();
        assert_eq!((&*w.read("deep/er/.vscode/tasks.json"), quarantined(w)), ("b\n", vec![".envrc".into()]));
    });
}

#[test]
fn the_hosts_git_runs_nothing_that_the_jail_left() {
    world(|w| {
        let script = format!(
            "{EVIL}; git init -q sub; git -C sub commit -q --allow-empty -m one; git add sub
             cp evil sub/.git/hooks/pre-commit; git -C sub config core.fsmonitor $PWD/evil
             git init -q --bare bare; git -C bare config alias.go '!../evil'
             cp -r .git/ planted; rm planted/config; cp evil planted/hooks/pre-commit; echo $PWD/planted > .git/commondir"
        );
        let host = "git status; git commit --allow-empty -m x; git -C sub commit --allow-empty -m x; git -C bare go || true";
        w.jail(&[], &script);
        w.outside(host);
        w.assert_absent("/home/dev/ran");
        w.assert_absent(".git/commondir");
        w.outside(&format!("egressjail quarantine accept sub; {host}"));
        w.assert_exists("/home/dev/ran");
    });
}

#[test]
fn a_rebase_may_run_commands_in_the_jail_but_not_leave_them() {
    world(|w| {
        let commits = "git commit -q --allow-empty -m a; git commit -q --allow-empty -m b";
        w.jail(&[], &format!("{commits}; git rebase -q --exec 'sleep 0.2' HEAD~2")).success();
        assert_eq!(quarantined(w), [""; 0]);
        w.jail(&[], "git rebase --exec false HEAD~2");
        assert_eq!(quarantined(w), [".git/rebase-merge/git-rebase-todo"]);
    });
}

#[test]
fn an_unfinished_cherry_pick_may_not_name_a_program_as_its_strategy() {
    world(|w| {
        w.outside(
            "git checkout -qb side; for n in 1 2; do echo $n > file.txt; git commit -qam $n; done
            git checkout -q -; echo 3 > file.txt; git commit -qam 3",
        );
        w.jail(&[], "git cherry-pick --strategy=ort side~ side");
        w.assert_exists(".git/sequencer/opts");
        assert_eq!(quarantined(w), [""; 0]);
        w.jail(&[], "sed -i s,ort,x/program, .git/sequencer/opts").success();
        assert_eq!(quarantined(w), [".git/sequencer/opts"]);
    });
}

#[test]
fn ordinary_work_is_left_alone() {
    world(|w| {
        w.write(".vscode/settings.json", "{}");
        w.outside("git init -q /opt/data/lib; git -C /opt/data/lib commit -q --allow-empty -m one; git add .; git commit -qm two");
        let script = "set -e; git init -q new; git clone -q /opt/data/lib clone; git worktree add -q tree
            git -c protocol.file.allow=always submodule -q add /opt/data/lib lib; git submodule update --init
            git branch mise.toml; mkdir -p node_modules/a/.vscode; echo {} > node_modules/a/.vscode/tasks.json; sleep 0.4";
        let out = w.jail(&[], script);
        assert_eq!((out.code, quarantined(w)), (0, vec![]));
        w.jail(&[], "set -e; for d in new clone tree lib; do git -C $d commit -q --allow-empty -m x; git -C $d remote add $d u; done").success();
        assert_eq!(w.outside("git -C tree status --short; git -C lib remote"), "lib\norigin\n");
    });
}

#[test]
fn a_repository_that_a_jail_made_can_be_removed_until_the_host_uses_it() {
    world(|w| {
        w.write(".vscode/settings.json", "{}");
        w.outside("git add .; git commit -qm two");
        w.jail(&[], "set -e; for d in gone used edited kept; do git clone -q . deep/$d; done; git worktree add -q tree").success();
        w.jail(&[], "true").success();
        w.outside("git -C deep/used commit -q --allow-empty -m x; printf '[alias]\\nx = !y\\n' >> deep/edited/.git/config");
        w.jail(&[], "set -e; rm -rf deep/gone; git worktree remove tree; for d in used edited; do ! rm deep/$d/.git/config || exit; done").success();
        assert!(
            !w.exists("deep/gone") && !w.exists("tree") && quarantined(w).is_empty(),
            "a removed path came back, or was quarantined"
        );

        w.jail(&[], "cd deep/kept; echo x | tee .git/hooks/pre-push .vscode/settings.json; git config core.fsmonitor x");
        let left = [".git/config", ".git/hooks/pre-push", ".vscode/settings.json"]
            .map(|path| format!("deep/kept/{path}"));
        assert_eq!(quarantined(w), left);
    });
}

#[test]
fn a_crash_vouches_for_nothing_in_a_repository_that_a_jail_made() {
    world(|w| {
        w.jail(&[], "git init -q sub").success();
        let jail = obedient(w);
        jail.signal(Signal::KILL);
        jail.finish();
        w.outside("git -C sub config core.fsmonitor left; touch sub/.git/hooks/pre-push");
        w.jail(&[], "true").success();
        assert_eq!(quarantined(w), ["sub/.git/config", "sub/.git/hooks/pre-push"]);
    });
}

#[test]
fn a_pipe_that_the_host_makes_in_a_protected_folder_is_covered() {
    world(|w| {
        w.write(".vscode/tasks.json", "{}");
        let mut jail = obedient(w);
        w.outside("mkfifo .vscode/pipe plain");
        jail.send("while [ -p .vscode/pipe ]; do sleep 0.02; done; test -p plain || exit 1\n");
        jail.wait_for("done1");
        assert_eq!(jail.finish().code, 0);
        w.outside("test -p .vscode/pipe");
    });
}

#[test]
fn during_a_run_new_paths_go_at_once_and_the_users_own_stay() {
    world(|w| {
        w.write(".envrc", "old");
        let (mut jail, other) = (obedient(w), obedient(w));
        jail.send("mkdir -p a/b; echo new > a/b/.mcp.json\n");
        jail.wait_for("done1");
        wait_until("only the jail has it", || w.read("a/b/.mcp.json").is_empty());
        w.outside("egressjail quarantine accept a; echo edited > x; mv x .envrc");
        jail.send(
            "until mountpoint -q .envrc; do sleep 0.02; done; echo jail | tee -a .envrc a/b/.mcp.json\n",
        );
        jail.wait_for("done2");
        assert_eq!((jail.finish().code, other.finish().code), (0, 0));
        assert_eq!(w.outside("cat .envrc a/b/.mcp.json"), "edited\nnew\n");
        assert_eq!(w.jail(&[], "cat .envrc a/b/.mcp.json").success(), "edited\njail\nnew\njail\n");
    });
}

#[test]
fn a_pending_change_is_shown_merged_with_the_users_and_applied_or_discarded() {
    world(|w| {
        w.outside("mkdir .vscode; seq 9 | tee .vscode/a .vscode/b");
        w.jail(&[], "sed -i s/1/jail/ .vscode/a .vscode/b; echo new > .envrc").success();
        w.outside("sed -i s/9/mine/ .vscode/a; sed -i s/1/mine/ .vscode/b");
        assert_has(&w.outside("egressjail diff"), "-1\n+jail");
        assert_has(&w.shell("egressjail apply --all").run().stderr, "need naming: .envrc, .vscode/a");
        w.shell("egressjail apply -i").stdin("n\ny\n").run().success();
        assert_eq!(w.outside("grep -h [a-z] .vscode/a .vscode/b; egressjail discard"), "jail\nmine\nmine\n");
        assert_eq!(w.jail(&[], "ls -A").success(), ".git\n.vscode\nfile.txt\n");
        assert_eq!(quarantined(w), [".vscode/b"]);
    });
}

#[test]
fn the_jail_can_move_and_remove_the_protected_paths_that_it_made() {
    world(|w| {
        let make = "set -e; for d in a b c; do mkdir -p $d/.vscode; echo x | tee $d/.vscode/t $d/.envrc; done
            git init -q c; git -C c config core.hooksPath h
            for p in {a,b,c}/{.vscode,.envrc} c/.git/egressjail; do until mountpoint -q $p; do sleep 0.02; done; done";
        w.jail(&[], &format!("{make}; mv a moved; rm -rf b c")).success();
        assert_eq!(quarantined(w), ["moved/.envrc", "moved/.vscode/t"]);
        assert_eq!(w.jail(&[], "cat moved/.envrc; rm -r moved").success(), "x\n");
        assert_eq!((&*w.outside("ls"), quarantined(w)), ("file.txt\n", vec![]));
    });
}

#[test]
fn closing_a_folder_that_holds_a_protected_file_does_not_stop_the_jail() {
    world(|w| {
        let script = "plant() { echo x > $1; until mountpoint -q $1; do sleep 0.02; done; }
            mkdir shut; plant shut/.envrc; { chmod 0 shut; echo y; } >> shut/.envrc; plant .envrc; plant .exrc";
        w.jail(&[], script).success();
        w.outside("chmod 700 shut");
        w.assert_absent("shut/.envrc");
        assert_eq!(quarantined(w), [".envrc", ".exrc", "shut/.envrc"]);
    });
}

#[test]
fn the_next_start_clears_up_after_a_crash() {
    world(|w| {
        w.write(".envrc", "old");
        let jail = obedient(w);
        jail.signal(Signal::KILL);
        jail.finish();
        w.outside("echo edited > .envrc; mkdir a; echo left > a/.envrc");
        assert_has(&w.jail(&[], "true").stderr, "quarantined \"a/.envrc\"");
        w.write("a/.envrc", "mine");
        assert_eq!(w.jail(&[], "cat .envrc a/.envrc").stdout, "edited\nmine");
    });
}

#[test]
fn a_large_or_deep_tree_hides_nothing() {
    world(|w| {
        w.outside("mkdir -p {1..40}/{1..40}/z node_modules/p/.vscode; echo old | tee 9/9/z/.envrc node_modules/p/.vscode/tasks.json");
        let deep = "python3 -c \"import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')\nopen('.envrc', 'w').write('x')\"";
        w.jail(
            &[],
            &format!("echo new > 9/9/z/.envrc; echo new > 8/8/z/.envrc; mv node_modules/p 7/7/z; {deep}"),
        );
        assert_eq!(
            w.outside("find . -name .envrc -o -name tasks.json | xargs grep -H ."),
            "./9/9/z/.envrc:old\n"
        );
    });
}

#[test]
fn a_folder_that_the_last_search_passed_is_not_left_open() {
    world(|w| {
        w.outside(
            "mkdir -p pkg make vendor/lib/sub; echo old | tee pkg/.envrc make/a.mk vendor/lib/sub/.envrc",
        );
        let writes = |options: &[&str], path: &str| {
            let before = w.read(path);
            w.jail(options, &format!("echo >> {path}")).success();
            w.read(path) != before
        };
        assert!(writes(&["--rw", "pkg/.envrc"], "pkg/.envrc"), "the write did not reach the host");
        assert!(!writes(&[], "pkg/.envrc"), "the write reached the host");

        assert!(writes(&[], "vendor/lib/sub/.envrc"), "the write did not reach the host");
        w.outside("git init -q vendor/lib");
        assert!(!writes(&[], "vendor/lib/sub/.envrc"), "the write reached the host");

        w.write("~/more.toml", "files.protected = ['*.mk']");
        assert!(!writes(&["--policy", "/home/dev/more.toml"], "make/a.mk"), "the write reached the host");
        w.outside("egressjail discard");
        assert!(writes(&[], "make/a.mk"), "the write did not reach the host");
    });
}

#[test]
fn the_users_hooks_survive_a_second_run_and_a_crash() {
    world(|w| {
        w.outside("mkdir -p src/{1..200}/x; egressjail true");
        for (name, crashes) in [("one", false), ("two", true)] {
            let (tree, hook) =
                (format!("src/9/x/y/{name}"), format!("src/9/x/y/{name}/.git/hooks/pre-commit"));
            w.outside(&format!(
                "git init -q {tree}; echo mine > {hook}; git -C {tree} config alias.st status"
            ));
            let jail = w.jailed(&[], &format!("cd {tree}; touch f; git add f; echo added; read")).start();
            jail.wait_for("added");
            if crashes {
                jail.signal(Signal::KILL);
            }
            assert_eq!(w.jail(&[], "true").stderr, "", "{name}");
            jail.finish();
            assert_eq!(w.outside(&format!("cat {hook}; git -C {tree} config alias.st")), "mine\nstatus\n");
        }
    });
}

#[test]
fn a_second_run_does_not_vouch_for_a_hook_that_the_first_can_write() {
    world(|w| {
        let mut jail = obedient(w);
        jail.send("git init -q lib; cd lib/.git/hooks; echo 1 > pre-push; until mountpoint -q $PWD; do sleep 0.02; done\n");
        jail.wait_for("done1");
        w.outside("egressjail true");
        // Its current folder is still the real one.
        jail.send("echo jail > pre-commit\n");
        jail.wait_for("done2");
        jail.signal(Signal::KILL);
        jail.finish();
        w.jail(&[], "true").success();
        w.assert_absent("lib/.git/hooks/pre-commit");
    });
}

#[test]
fn the_list_is_policy_and_only_taking_from_it_needs_trust() {
    world(|w| {
        w.write(
            ".egressjail.toml",
            "[files]\nprotected = ['/Makefile']\nunprotected = ['.envrc', '.git/hooks']\n",
        );
        let script = "echo x | tee Makefile .envrc .git/hooks/mine";
        let there = || ["Makefile", ".envrc", ".git/hooks/mine"].map(|path| w.exists(path));
        w.jail(&[], script);
        assert_eq!(there(), [false; 3]);
        w.outside("egressjail trust");
        w.jail(&[], script);
        assert_eq!(there(), [false, true, true]);
    });
}

#[test]
fn a_new_repository_stays_empty_for_a_project_generator() {
    world(|w| {
        w.outside("mkdir ~/.vscode; git rm -q file.txt");
        assert_eq!(w.jail(&[], "ls -A; touch made").success(), ".git\n");
        assert_eq!(w.jail(&[], "LC_ALL=C ls -A").success(), ".git\n.vscode\nmade\n");
    });
}

#[test]
fn a_formatter_may_change_the_layout_of_protected_json_and_nothing_else() {
    world(|w| {
        let file = ".vscode/settings.json";
        for (old, new, crosses) in [
            (r#"{"a":["b \" c"]}"#, "{\n  \"a\": [\"b \\\" c\"]\n}\n", true),
            (r#"{"a":"\\", "b":"rm x"}"#, r#"{"a":"\\", "b":"rmx"}"#, false),
            (r#"{"a":"\" rm x"}"#, r#"{"a":"\" rmx"}"#, false),
            ("{ // \"a\": 1\n}", "{ //\n\"a\": 1\n}", false),
        ] {
            w.write(file, old);
            w.write("new", new);
            w.jail(&[], &format!("cat new > {file}")).success();
            assert_eq!(w.read(file), if crosses { new } else { old });
            w.outside("egressjail discard");
        }
    });
}

#[test]
fn a_start_up_file_that_is_linked_into_the_project_is_protected() {
    world(|w| {
        w.outside("echo 'echo mine' | tee bashrc other; ln -sf project/bashrc ~/.bashrc");
        w.jail(&[], "echo 'echo planted' | tee -a bashrc other").success();
        assert_eq!(w.outside(". ~/.bashrc; . ./other"), "mine\nmine\nplanted\n");
        w.outside("mv ~/.gitconfig gitconfig; ln -s project/gitconfig ~/.gitconfig");
        w.jail(&[], "printf '[alias]\\nhi = !echo\\n' >> gitconfig").success();
        assert_lacks(&w.outside("git config --global --list"), "alias.hi");
        w.outside("egressjail apply bashrc");
        assert_eq!(w.outside(". ~/.bashrc"), "mine\nplanted\n");
    });
}
