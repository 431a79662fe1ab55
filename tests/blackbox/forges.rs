//! The real `gh` and `glab`, and calls to a forge's API, against the stand-in in `probes/forge.js`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::git::answering;
use crate::presets::{git_backend, serve_git};
use crate::world::{Reply, World, assert_has, assert_lacks, status, world};

const TOKEN: &str = "gho_Wd5kR8nB2xT7qLc4VzM9hJ3sYf6GpA1uEo0i";
const GITLAB_TOKEN: &str = "glpat-Tn4vXc8Lq2Rk7WzB5mHd";
pub const PROGRAMS: &str = "/opt/world/tools/forges/conda/bin";
const PATH: &str = "/opt/world/bin:/opt/world/tools/forges/conda/bin:/usr/bin:/bin";
const SCHEMA: &str = "/opt/world/tools/lib/node_modules/@octokit/graphql-schema/schema.json";
const RULE: &str = "[[git]]\nrepo = 'github.com/team/app'\npush = ['refs/heads/agent/**']\n";
const API: &str = "https://api.github.com";

/// Serves the stand-in at every host, and gives the project a remote at `site`.
pub fn serve_forge(w: &mut World, site: &str) {
    w.need("node");
    [&format!("{PROGRAMS}/gh"), &format!("{PROGRAMS}/glab"), SCHEMA]
        .iter()
        .for_each(|it| w.assert_exists(it));
    let mut command = Command::new("node");
    command.env("PATH", PATH).args(["-e", include_str!("probes/forge.js")]);
    let child =
        Mutex::new(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("node starts"));
    w.route("/", move |request| {
        if ![TOKEN, GITLAB_TOKEN].iter().any(|token| request.mentions(token)) {
            return Reply::ok("{}").status(404);
        }
        let (mut child, mut answer) = (child.lock().expect("no request failed"), String::new());
        let line = json!({ "method": request.method, "target": request.target, "body": request.text() });
        writeln!(child.stdin.as_mut().expect("a pipe"), "{line}").expect("the stand-in runs");
        BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut answer).expect("it answers");
        Reply::ok(answer).header("content-type", "application/json")
    });
    serve_git(w);
    w.outside(&format!("git remote add origin https://{site}/team/app.git; git switch -qc agent/fix"));
    w.set_env("PATH", PATH);
}

pub fn log_in(w: &World, site: &str) {
    let users = format!("    users:\n        dev:\n            oauth_token: {TOKEN}\n");
    let hosts = format!("{site}:\n{users}    git_protocol: https\n    oauth_token: {TOKEN}\n    user: dev\n");
    w.write("~/.config/gh/hosts.yml", format!("\u{feff}{}", hosts.replace('\n', "\r\n")));
    w.write("~/.config/gh/config.yml", "version: \"1\"\n");
}

fn summaries(prompts: &[Value]) -> Vec<&str> {
    prompts.iter().filter_map(|prompt| prompt["summary"].as_str()).collect()
}

fn was_sent(w: &World, text: &str) -> bool {
    w.requests().iter().any(|request| request.mentions(text))
}

fn call(arguments: &str) -> String {
    status(&format!("-H \"Authorization: token $GH_TOKEN\" {arguments}"))
}

fn graphql(query: &str) -> String {
    format!("{API}/graphql -d '{}'", json!({ "query": query }))
}

fn mutation(name: &str, input: &str) -> String {
    graphql(&format!("mutation {{ {name}(input: {{{input}}}) {{ clientMutationId }} }}"))
}

/// Makes each call in one jail, with nobody to ask.
#[track_caller]
fn assert_statuses(w: &World, expected: &str, calls: &[String]) {
    let printed = w.jail(&[], &String::from_iter(calls.iter().map(|it| call(it)))).stdout;
    let seen = Vec::from_iter(printed.split_whitespace().zip(calls));
    let wrong = Vec::from_iter(seen.iter().filter(|(status, _)| *status != expected));
    assert!(seen.len() == calls.len() && wrong.is_empty(), "not {expected}: {wrong:#?}");
}

#[test]
fn ghs_login_stays_outside_and_reads_after_one_question() {
    world(|w| {
        serve_forge(w, "github.com");
        log_in(w, "github.com");
        let refused = w.jail(&[], "gh pr list");
        assert_has(&refused.stderr, "read github.com/team/app with your gh login");
        assert_eq!(w.questions(), [""; 0]);

        w.route("/team/", |request| match request.header("authorization") {
            "" => Reply::ok("").status(401).header("www-authenticate", "Basic realm=\"git\""),
            _ => git_backend(request),
        });
        let script =
            "set -ex; gh pr list; gh pr list --search parser; gh pr view 2; gh pr checks 1; gh issue list
            gh issue view 3; gh run list; gh repo clone team/app /tmp/copy; cat /tmp/copy/file.txt
            gh auth token; cat ~/.config/gh/*; env; echo finished";
        let (printed, prompts) = answering(w, 0, script);
        for part in ["Mend the parser 2", "unit-tests", "It crashes", "Nightly build", "one\n", "finished\n"]
        {
            assert_has(&printed, part);
        }
        assert_lacks(&printed, TOKEN);
        assert_eq!(summaries(&prompts), ["Read github.com/team/app with your gh login? Changes still ask."]);
        assert_eq!(prompts[0]["always"], "[[git]]\nrepo = \"github.com/team/app\"\napi = [\"read\"]\n");

        let (_, prompts) =
            answering(w, 1, "gh pr list -R team/other; gh repo list team; gh search issues crash");
        assert_has(summaries(&prompts)[0], "Read github.com/team/other");
        assert!(!was_sent(w, "\"other\"") && !was_sent(w, "crash"));
    });
}

#[test]
fn ghs_changes_ask_with_their_titles_unless_api_grants_them() {
    world(|w| {
        serve_forge(w, "github.com");
        w.set_env("GH_TOKEN", TOKEN);
        w.policy(&format!("{RULE}api = ['read']"));
        let script = "gh pr create --head agent/fix --title 'Speed it up' --body text --label bug
            gh pr comment 1 --body 'Looks fine'; gh issue create --title Slow --body text; gh run rerun 7";
        let (printed, prompts) = answering(w, 1, script);
        let expected = [
            r#"Let it open a pull request in github.com/team/app: "Speed it up"?"#,
            r#"Let it comment in github.com/team/app: "Mend the parser 1": "Looks fine"?"#,
            r#"Let it open an issue in github.com/team/app: "Slow"?"#,
            "Let it rerun or cancel a workflow run in github.com/team/app?",
        ];
        assert_eq!(summaries(&prompts), expected, "{printed}");
        assert_has(&printed, "the user said no");
        assert!(!was_sent(w, "mutation") && !was_sent(w, "/rerun"));
        assert_has(&answering(w, 0, "gh issue create --title Slow --body text").0, "/issues/3");

        w.policy(&format!("{RULE}api = ['pulls', 'comments', 'issues', 'actions']"));
        assert_has(&w.jail(&[], &format!("set -e; {script}; gh pr merge 2 --merge")).success(), "/pull/1");
        assert!(was_sent(w, "Speed it up") && was_sent(w, "Looks fine") && was_sent(w, "/rerun"));
        let before = w.requests().len();
        let out = w.jail(&[], "gh pr merge 1 --merge; gh pr review 1 --approve; gh secret list");
        for part in ["merge, as a push to refs/heads/main", "approve a pull request", "reaches secrets"] {
            assert_has(&out.stderr, part);
        }
        assert!(!w.requests()[before..].iter().any(|it| it.mentions("mutation") || it.mentions("secrets")));
    });
}

#[test]
fn an_enterprise_login_in_the_keyring_is_read_after_the_answer() {
    world(|w| {
        serve_forge(w, "git.example.com");
        w.write("~/.config/gh/hosts.yml", "git.example.com:\n    users:\n        dev:\n    user: dev\n");
        w.write("~/.config/gh/config.yml", "version: \"1\"\n");
        w.write("/opt/data/bin/gh", format!("#!/bin/sh\necho \"$@\" >> ~/reads; echo {TOKEN}\n"));
        w.chmod("/opt/data/bin/gh", 0o755);
        w.set_env("PATH", &format!("/opt/data/bin:{PATH}"));
        let script =
            format!("{PROGRAMS}/gh pr list; {PROGRAMS}/gh pr comment 1 --body fine; {PROGRAMS}/gh run list");
        answering(w, 1, &script);
        w.assert_absent("~/reads");
        let (printed, prompts) = answering(w, 0, &script);
        ["Mend the parser", "issuecomment", "Nightly build"].iter().for_each(|it| assert_has(&printed, it));
        assert_eq!((prompts.len(), &prompts[1]["repository"]), (2, &json!("git.example.com/team/app")));
        assert_eq!(w.read("~/reads"), "auth token --hostname git.example.com\n");
    });
}

#[test]
fn glab_opens_a_merge_request_and_cannot_merge_it() {
    world(|w| {
        serve_forge(w, "gitlab.example.com");
        let config =
            format!("hosts:\n    gitlab.example.com:\n        token: {GITLAB_TOKEN}\n        user: dev\n");
        w.write("~/.config/glab-cli/config.yml", config);
        let create = "glab mr create --yes --title 'Speed it up' -d text -s agent/fix -b main";
        let (printed, prompts) =
            answering(w, 0, &format!("glab mr list; {create}; cat ~/.config/glab-cli/*"));
        assert_has(&printed, "/merge_requests/1");
        assert_lacks(&printed, GITLAB_TOKEN);
        let expected = [
            "Read gitlab.example.com/team/app with your glab login? Changes still ask.",
            r#"Let it open a merge request in gitlab.example.com/team/app: "Speed it up"?"#,
        ];
        assert_eq!(summaries(&prompts), expected);

        w.policy(&format!("{}api = ['pulls', 'comments']", RULE.replace("github.com", "gitlab.example.com")));
        let script = "glab api -X PUT projects/1/merge_requests/1/merge; glab variable list
            glab api projects/1/merge_requests/1/notes -f body=/merge; glab api projects/2/issues";
        let out = w.jail(&[], script);
        for part in
            ["push to refs/heads/main", "reaches secrets", "quick action /merge", "example.com/team/other"]
        {
            assert_has(&format!("{}{}", out.stdout, out.stderr), part);
        }
        assert!(!was_sent(w, "/notes") && !was_sent(w, "/variables"));
        let allowed = "glab api -X PUT projects/1/merge_requests/2/merge; glab api projects/1/merge_requests/1/notes -f body=ok";
        w.jail(&[], &format!("set -e; {create}; {allowed}")).success();
        let merges = Vec::from_iter(w.targets().into_iter().filter(|it| it.ends_with("/merge")));
        assert_eq!(merges, ["/api/v4/projects/1/merge_requests/2/merge"]);

        // GitLab takes the token of a browser's login only as a bearer token.
        w.outside("echo '        is_oauth2: \"true\"' >> ~/.config/glab-cli/config.yml");
        w.jail(&[], "glab mr list").success();
        let last = w.requests().pop().expect("a request");
        assert_eq!(last.header("authorization"), format!("Bearer {GITLAB_TOKEN}"));

        w.outside("rm -r ~/.config/glab-cli");
        w.set_env("GITLAB_HOST", "https://gitlab.example.com");
        w.set_env("GITLAB_TOKEN", GITLAB_TOKEN);
        assert_lacks(&w.jail(&[], &format!("env; {create}")).success(), GITLAB_TOKEN);
    });
}

#[test]
fn a_bound_token_moves_only_the_refs_that_a_push_could() {
    world(|w| {
        serve_forge(w, "github.com");
        w.set_env("GH_TOKEN", TOKEN);
        let bound = "network.allow = ['api.github.com']\nsecret.GH_TOKEN.hosts = ['api.github.com']\n";
        w.policy(&format!("{bound}{RULE}"));
        let (app, oid) = (format!("{API}/repos/team/app"), "1".repeat(40));
        let changes = |branch: &str, pull: u8| {
            let name = format!("refs/heads/{branch}");
            let commit =
                format!(r#"branch: {{repositoryNameWithOwner: "team/app", branchName: "{branch}"}}"#);
            [
                format!("-X PATCH {app}/git/{name} -d '{{\"sha\": \"{oid}\"}}'"),
                format!("-X PATCH {API}/repositories/1/git/{name} -d {{}}"),
                format!("{app}/git/refs -d '{{\"ref\": \"{name}\"}}'"),
                format!("-X PUT {app}/contents/a -d '{{\"branch\": \"{branch}\"}}'"),
                format!("{app}/merges -d '{{\"base\": \"{branch}\"}}'"),
                format!("-X PATCH {app}/pulls/2 -d '{{\"base\": \"{branch}\"}}'"),
                format!("-X PUT {app}/pulls/{pull}/merge"),
                format!("-X PUT {app}/pulls/{}/update-branch", 3 - pull),
                mutation("mergePullRequest", &format!(r#"pullRequestId: "PR_app_{pull}""#)),
                mutation("enablePullRequestAutoMerge", &format!(r#"pullRequestId: "PR_app_{pull}""#)),
                mutation("updateRef", &format!(r#"refId: "REF_app_{branch}", oid: "{oid}""#)),
                mutation("createRef", &format!(r#"repositoryId: "R_app", name: "{name}", oid: "{oid}""#)),
                mutation("mergeBranch", &format!(r#"repositoryId: "R_app", base: "{branch}", head: "x""#)),
                mutation(
                    "updateRefs",
                    &format!(r#"repositoryId: "R_app", refUpdates: {{name: "{name}", afterOid: "{oid}"}}"#),
                ),
                mutation("createCommitOnBranch", &commit),
            ]
        };
        assert_statuses(w, "403", &changes("main", 1));
        let others = [
            format!("-X PUT {app}/contents/a -d {{}}"),
            format!("-X DELETE {app}/git/refs/heads/agent/x"),
            format!("-X PATCH {app}/git/refs/heads/agent/x -d '{{\"force\": true}}'"),
            format!("-X PATCH {API}/repositories/2/git/refs/heads/agent/x -d {{}}"),
            mutation("deleteRef", r#"refId: "REF_app_agent/x""#),
            mutation("mergePullRequest", r#"pullRequestId: "PR_other_2""#),
            mutation("mergePullRequest", r#"pullRequestId: "unknown""#),
        ];
        assert_statuses(w, "403", &others);
        let is_lookup = |it: &crate::world::Request| it.header("user-agent") == "egressjail";
        assert!(w.requests().iter().all(is_lookup));
        assert_statuses(w, "200", &changes("agent/x", 2));
        assert_statuses(w, "200", &[format!("{app}/pulls -d {{}}"), format!("{API}/repos/team/other/pulls")]);

        let script =
            call(&mutation("inventedYesterday", r#"repositoryId: "R_app""#)) + &call(&changes("main", 1)[6]);
        let (printed, prompts) = answering(w, 0, &script);
        assert_eq!(printed, "200 200 ");
        assert_has(summaries(&prompts)[0], "run the mutation inventedYesterday in github.com/team/app");
        assert_eq!(prompts[1]["refs"], json!(["refs/heads/main"]));
    });
}

#[test]
fn gh_shows_why_a_document_cannot_be_judged() {
    world(|w| {
        serve_forge(w, "github.com");
        w.set_env("GH_TOKEN", TOKEN);
        w.policy(&format!("{RULE}api = ['read']"));
        let query = |text: String| json!({ "query": text }).to_string();
        let cases = [
            (query("{ viewer { login }".into()), "is malformed"),
            (query("{ a ".repeat(5000) + &"}".repeat(5000)), "too deep"),
            (query(format!("{{ viewer {{ {} }} }}", "login ".repeat(60_000))), "too large"),
            (query(format!("{{ viewer {{ login }} }} #{}", "ab ".repeat(2 << 20))), "larger than 4 MiB"),
            (
                json!({ "extensions": { "persistedQuery": { "sha256Hash": "ab" } } }).to_string(),
                "by its hash",
            ),
            (r#"{"query": "{ viewer { id } }", "query": "{ a }"}"#.into(), "duplicate key"),
        ];
        for (body, reason) in cases {
            w.write("body", body);
            let out = w.jail(&[], "gh api graphql --input body");
            assert_has(&out.stderr, "gh: egressjail");
            assert_has(&out.stderr, reason);
        }
        assert_eq!(w.targets(), [""; 0]);
    });
}

#[test]
fn the_preset_serves_queries_and_lfs_downloads_and_no_change() {
    world(|w| {
        serve_forge(w, "github.com");
        w.set_env("GH_TOKEN", TOKEN);
        let preset = "include = ['preset:github']\n";
        for more in ["", "secret.GH_TOKEN.hosts = ['api.github.com']"] {
            w.policy(&format!("{preset}{more}"));
            assert_has(&w.jail(&[], "gh pr list").success(), "Mend the parser");
            assert_statuses(w, "403", &[mutation("addComment", r#"subjectId: "I_app", body: "a""#)]);
        }
        // Without the user's yes, another repository is read as anybody could read it.
        w.policy(preset);
        w.route("/repos/", |request| Reply::ok(request.header("authorization").to_owned() + "public"));
        assert_eq!(w.jail(&[], "gh api repos/some/tool/releases").success(), "public");

        w.route("/some/", |_| Reply::ok("{}"));
        let batch = |operation: &str| {
            let body = json!({ "operation": operation, "objects": [] });
            status(&format!("https://github.com/some/tool.git/info/lfs/objects/batch -d '{body}'"))
        };
        let script = batch("download")
            + &status("https://github-cloud.githubusercontent.com/some/1")
            + &batch("upload");
        let (printed, prompts) = answering(w, 0, &script);
        assert!(printed.starts_with("200 200 403 ") && prompts.is_empty(), "{printed}");
    });
}

#[test]
fn every_mutation_of_githubs_schema_is_classed() {
    world(|w| {
        let filter = r#"(.data // .).__schema.types[] | select(.name == "Mutation").fields[].name"#;
        let names = w.outside(&format!("jq -r '{filter}' {SCHEMA}"));
        let unclassed =
            Vec::from_iter(names.lines().filter(|it| proxy::parsers::mutation_class(it).is_none()));
        assert!(names.lines().count() > 200 && unclassed.is_empty(), "{unclassed:?}");
    });
}
