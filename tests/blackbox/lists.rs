//! What `xargs`, `parallel` and git's less usual spellings would lose, in `check`, in the hook and at `execve`.

use serde_json::json;

use crate::exec_effect::{WORK, expect};
use crate::world::*;

/// Each loses the change to `src/a`.
const LOSING: &str = r#"xargs rm -rf < folders
    xargs -a folders rm -r
    cat files | xargs rm
    xargs -a files sh -c 'rm -f "$@"; true' _
    parallel rm -rf :::: folders
    parallel rm :::: files
    parallel git checkout -q ::: src
    xargs -I{} bash -c '{}' < script
    xargs -d '\n' sh -c < script
    git diff --name-only | xargs git checkout -q
    git checkout -q src
    git -C src checkout --no-guess -m a
    git checkout --conflict merge src/a
    git add src; git reset --merge"#;

fn prepare(w: &World) {
    w.need("parallel");
    w.outside(WORK);
    w.outside("echo src > folders; echo src/a > files; echo 'git reset --hard' > script; git branch docs");
}

#[test]
fn check_and_the_hook_stop_what_loses_work() {
    world(|w| {
        prepare(w);
        // In a jail the hook looks at what there is to lose, and `reset --merge` loses only what is staged.
        w.outside("echo staged > docs/old/b; git add docs");
        let harmless = ["git checkout -q docs", "git checkout -q topic", "parallel rm -rf ::: target cache"];
        let losing = LOSING.lines().map(|line| (line.trim(), true));
        let (commands, expected): (Vec<_>, Vec<_>) = losing.chain(harmless.map(|it| (it, false))).unzip();
        let checked =
            w.egressjail(&["check", "--json", "--lines", "-"]).stdin(commands.join("\n")).run().stdout;
        assert_eq!(
            Vec::from_iter(checked.lines().map(|it| it.contains(r#""verdict":"ask""#))),
            expected,
            "{checked}"
        );

        let event =
            |command| format!("{}\n", json!({"tool_name": "Bash", "tool_input": {"command": command}}));
        let events = String::from_iter(commands.iter().map(event));
        let script = r#"while read -r event; do echo "=$(printf %s "$event" | egressjail hook)"; done"#;
        for hook in [w.shell(script), w.jailed(&[], script)] {
            let answers = hook.stdin(events.clone()).run().success();
            assert_eq!(Vec::from_iter(answers.lines().map(|it| it.contains("deny"))), expected, "{answers}");
        }
    });
}

#[test]
fn the_programs_that_they_start_are_refused() {
    world(|w| {
        prepare(w);
        expect(w, true, LOSING);
        assert_eq!(w.read("src/a"), "work\n");
    });
}

#[test]
fn each_of_them_really_loses_work_outside_the_jail() {
    world(|w| {
        prepare(w);
        for line in LOSING.lines() {
            w.outside(&format!("git reset -q --hard; echo work > src/a; {line}"));
            assert!(!w.exists("src/a") || w.read("src/a") == "a\n", "{line}");
        }
    });
}

#[test]
fn what_loses_nothing_passes() {
    world(|w| {
        prepare(w);
        let commands = "echo target > list; xargs rm -rf < list
            parallel rm -rf ::: cache missing
            echo docs/old/b notes/n | xargs rm
            git checkout -f docs/old
            echo docs | xargs -I{} sh -c 'ls {}'
            git reset --merge";
        expect(w, false, commands);
        assert_eq!(
            (w.read("src/a"), w.exists("target"), w.exists("notes/n")),
            ("work\n".into(), false, false)
        );
    });
}

#[test]
fn a_removal_reads_little_of_a_large_index() {
    large_index("sha1", 2);
}

#[test]
fn a_removal_reads_little_of_a_large_index_with_long_ids() {
    large_index("sha256", 2);
}

#[test]
fn a_removal_reads_little_of_a_large_compressed_index() {
    large_index("sha1", 4);
}

/// No change is missed, wherever its entry is. The bytes that the supervisor reads stand for its cost, since they do
/// not depend on the machine's load.
fn large_index(format: &str, version: u8) {
    world(|w| {
        w.outside(&format!(
                r#"rm -rf .git; git init -q --object-format={format}; id=$(git hash-object -w --stdin < /dev/null)
                seq 40000 | awk -v id=$id '{{ printf "100644 %s\tp/%d/f%d\n", id, $1 / 100, $1 }}' | git update-index --index-info
                mkdir -p a p/200 p/200.b zz; touch a/f p/200/f20050 zz/f; git add a zz; git write-tree
                git update-index --index-version {version}; for f in a/f p/200/f20050 zz/f; do echo work > $f; done"#
            ));
        expect(w, true, "rm -r a\nrm -r p/200\nrm -r zz\nrm -r p/200.b p\necho p/200/f20050 | xargs rm");
        expect(w, false, "rm -r p/200.b");

        let script = "remove() { mkdir -p out/t; rm -rf out; }; remove; echo first; read _
                for i in $(seq 10); do remove; done; echo second; read _";
        let mut jail = w.jailed(&[], script).start();
        let io = format!("/proc/{}/io", jail.pid());
        let bytes_read = || {
            let text = std::fs::read_to_string(&io).expect("the supervisor's counters");
            text.split_whitespace().nth(1).and_then(|it| it.parse::<u64>().ok()).expect("rchar")
        };
        jail.wait_for("first");
        let before = bytes_read();
        jail.send("\n");
        jail.wait_for("second");
        let each = (bytes_read() - before) / 10;
        jail.send("\n");
        jail.finish().success();
        assert!(each < 1 << 20, "{each} bytes for each removal, of an index of 3 MiB");
    });
}
