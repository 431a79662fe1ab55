//! `[[git]]` rules. What takes a URL holds for both transports.

use serde_json::{Value, json};

use crate::presets::serve_git;
use crate::world::{DATA, World, assert_has, assert_lacks, world};

pub const APP: &str = "https://git.example.com/team/app.git";
pub const RULE: &str =
    "[[git]]\nrepo = 'git.example.com/team/app'\npush = ['refs/heads/agent/**', 'refs/tags/*']\n";
pub const COMMIT: &str = "git commit -q --allow-empty -m $RANDOM$RANDOM";

/// Reads the server's copy of team/app.
pub fn served(w: &World, arguments: &str) -> String {
    w.outside(&format!("git -c safe.directory='*' -C {DATA}/team/app.git {arguments}"))
}

/// Runs `script` with an approver that exits with `status`. Gives all that it printed, and the prompts.
pub fn answering(w: &World, status: u8, script: &str) -> (String, Vec<Value>) {
    w.write("~/asked", "");
    w.write("~/approver", format!("#!/bin/sh\ncat >> ~/asked; exit {status}\n"));
    w.chmod("~/approver", 0o755);
    let out = w.jail(&["--approver", "/home/dev/approver"], script);
    let asked = w.read("~/asked");
    let prompts = serde_json::Deserializer::from_str(&asked).into_iter().map(|prompt| prompt.expect("JSON"));
    (out.stdout + &out.stderr, prompts.collect())
}

pub fn rules_hold(w: &World, url: &str) {
    w.policy(RULE);
    let push = format!("git push {url}");
    let pushes = format!(
        "set -e; git clone -q {url} /tmp/copy; {COMMIT}; {push} HEAD:refs/heads/agent/a HEAD~:refs/heads/agent/b
         {COMMIT}; {COMMIT}; {push} HEAD:agent/a; {push} HEAD:agent/b; git tag v1 HEAD~; {push} v1"
    );
    w.jail(&[], &pushes).success();
    assert_eq!(served(w, "rev-parse agent/b"), w.outside("git rev-parse HEAD"));

    let everything = || served(w, "show-ref") + &served(w, "cat-file --batch-all-objects --batch-check");
    let before = everything();
    w.outside(COMMIT);
    for (refs, reason) in [
        ("HEAD:main", "HEAD -> main (egressjail: no [[git]] rule covers"),
        ("+HEAD~2:agent/a", "(egressjail: force is not allowed)"),
        ("+HEAD:refs/tags/v1", "(egressjail: force is not allowed)"),
        (":agent/a", "(egressjail: deleting is not allowed)"),
        ("HEAD:agent/a :agent/b", "agent/a (egressjail: another ref"),
    ] {
        let out = w.jail(&[], &format!("{push} {refs}"));
        assert_has(&out.stderr, reason);
        assert_eq!(out.code, 1);
    }
    assert_eq!(everything(), before);

    w.policy(&format!("{RULE}force = true\n"));
    w.jail(&[], &format!("{push} +HEAD~2:agent/a :agent/b")).success();
    assert_eq!(served(w, "rev-parse agent/a"), w.outside("git rev-parse HEAD~2"));
    assert_lacks(&served(w, "show-ref"), "agent/b");
}

/// Gives the prompt of the last push.
pub fn an_uncovered_push_asks_once(w: &World, url: &str) -> Value {
    w.outside(&format!("git remote add origin {url}; {COMMIT}"));
    let before = served(w, "show-ref");
    let (printed, prompts) = answering(w, 1, "git fetch origin && git push origin main");
    assert_has(&printed, "[remote rejected] main -> main");
    assert_eq!((prompts.len(), served(w, "show-ref")), (1, before));

    let (_, prompts) = answering(w, 0, "git push origin main main:old");
    assert_eq!(prompts[0]["refs"], json!(["refs/heads/main", "refs/heads/old"]));
    let (_, mut prompts) = answering(w, 0, "git push origin +main~:main :old");
    assert_eq!(prompts.len(), 1);
    assert_eq!(prompts[0]["repository"], "git.example.com/team/app");
    for part in ["git.example.com/team/app", "refs/heads/main (force)", "refs/heads/old (delete)"] {
        assert_has(&prompts[0]["summary"].to_string(), part);
    }
    assert_eq!(served(w, "rev-parse main"), w.outside("git rev-parse main~"));
    prompts.remove(0)
}

pub fn every_kind_of_fetch_and_push_works(w: &World, url: &str) {
    w.policy("[[git]]\nrepo = 'git.example.com/team/*'\npush = 'refs/heads/*'");
    served(w, "config receive.advertisePushOptions true");
    served(w, "config receive.certNonceSeed seed");
    let script = format!(
        "set -e; git submodule -q add {} sub; {COMMIT}; git push {url} main
         git -c protocol.version=0 clone -q --recurse-submodules {url} /tmp/full; cat /tmp/full/sub/file.txt
         git -c protocol.version=2 clone -q --depth 1 {url} /tmp/shallow; cd /tmp/shallow
         head -c 3000000 /dev/urandom > large; git add .; {COMMIT}; git push --atomic -o ci.skip
         ssh-keygen -qt ed25519 -N '' -f /tmp/key; {COMMIT}
         git -c gpg.format=ssh -c gpg.ssh.program=ssh-keygen -c user.signingKey=/tmp/key push --signed; git rev-parse HEAD",
        url.replace("app", "other")
    );
    let printed = w.jail(&[], &script).success();
    assert_eq!(printed, format!("one\n{}", served(w, "rev-parse main")));
}

#[test]
fn a_rule_opens_its_refs_and_no_more() {
    world(|w| {
        serve_git(w);
        rules_hold(w, APP);
        assert_has(&w.jail(&[], &format!("git ls-remote {}", APP.replace("app", "other"))).stderr, "403");
        assert_has(&w.jail(&["--deny", "git.example.com"], &format!("git ls-remote {APP}")).stderr, "403");
    });
}

#[test]
fn rules_hold_in_a_sha256_repository() {
    world(|w| {
        w.outside(&format!("rm -rf .git; git init -qb main --object-format=sha256; {COMMIT}"));
        serve_git(w);
        rules_hold(w, APP);
    });
}

#[test]
fn a_push_with_no_rule_asks_whatever_the_host_is_listed_as() {
    world(|w| {
        serve_git(w);
        an_uncovered_push_asks_once(w, APP);
        for list in ["allow", "read_only"] {
            w.policy(&format!("network.{list} = ['git.example.com']"));
            assert_eq!(answering(w, 0, &format!("git push origin main:{list}")).1.len(), 1);
            assert_has(&served(w, "show-ref"), list);
        }
    });
}

#[test]
fn versions_shallow_clones_submodules_options_and_certificates_work() {
    world(|w| {
        serve_git(w);
        every_kind_of_fetch_and_push_works(w, APP);
    });
}

#[test]
fn a_force_is_not_hidden_by_what_the_jail_writes_in_the_project() {
    world(|w| {
        serve_git(w);
        w.policy(RULE);
        let push = format!("git push {APP}");
        let script = format!(
            "{COMMIT}; old=$(git rev-parse HEAD); git reset -q HEAD~; {COMMIT}
             {push} $old:refs/heads/agent/a HEAD:refs/heads/agent/b
             git replace --graft HEAD $old; echo $(git rev-parse HEAD) $old > .git/info/grafts
             {push} +HEAD:agent/a"
        );
        assert_has(&w.jail(&[], &script).stderr, "force is not allowed");

        // Commits that are neither in the pack nor in the project.
        let elsewhere = format!(
            "git clone -qb agent/a {APP} /tmp/c; cd /tmp/c; {COMMIT}; {push} HEAD:refs/heads/agent/c; {push}"
        );
        let refused = w.jail(&[], &elsewhere).stderr;
        assert_has(&refused, "cannot tell whether this is a force");
        assert_has(&refused, "git fetch");
        w.jail(&[], &format!("git fetch {APP} agent/c && {push} FETCH_HEAD:agent/a")).success();
    });
}

#[test]
fn a_projects_rules_only_tighten_until_they_are_trusted() {
    world(|w| {
        serve_git(w);
        w.policy("network.allow = ['git.example.com']");
        w.write(
            ".egressjail.toml",
            format!("{RULE}[[git]]\nrepo = 'git@git.example.com:team/Other.git'\nfetch = false"),
        );
        let push = format!("git push {APP} HEAD:refs/heads/agent/a");
        let explain =
            || w.egressjail(&["explain", "--method", "POST", &format!("{APP}/git-receive-pack")]).run();
        assert_has(&w.jail(&[], &push).stderr, "[remote rejected]");
        assert_has(
            &w.jail(&[], &format!("git ls-remote {}", APP.replace("app", "other"))).stderr,
            "fetch = false",
        );
        assert_eq!(explain().code, 1);
        assert_has(&w.egressjail(&["trust"]).run().success(), "push to its refs/heads/agent/**");
        assert_has(&explain().success(), ".egressjail.toml:1");
        w.jail(&[], &push).success();

        for (rule, words) in [
            ("push = 'refs/**'", "no repository"),
            ("repo = 'git.example.com'", "git.example.com/team/app"),
            ("repo = 'a.example/b'\npush = 'main'", "refs/heads/main"),
            ("repo = 'a.example/b'\nforce = true", "need refs"),
        ] {
            w.policy(&format!("[[git]]\n{rule}"));
            w.egressjail(&["true"]).run().assert_refused(&["policy.toml:", words]);
        }
    });
}
