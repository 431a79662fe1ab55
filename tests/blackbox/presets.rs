//! Fetching from the project's remotes, and the forges' presets.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::world::{DATA, Reply, Request, World, assert_has, assert_lacks, status, world};

/// Serves the project as /team/app.git and /team/other.git at every host.
pub fn serve_git(w: &World) {
    w.outside(&format!("for name in app other; do git clone -q --bare . {DATA}/team/$name.git; done"));
    w.write(format!("{DATA}/gitconfig"), "[safe]\ndirectory = *\n");
    w.route("/team/", git_backend);
}

pub fn git_backend(request: &Request) -> Reply {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let mut backend = Command::new("/usr/bin/git")
        .arg("http-backend")
        .envs([("GIT_PROJECT_ROOT", DATA), ("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "dev")])
        .envs([("PATH_INFO", path), ("QUERY_STRING", query), ("REQUEST_METHOD", &request.method)])
        .env("CONTENT_TYPE", request.header("content-type"))
        .env("HTTP_CONTENT_ENCODING", request.header("content-encoding"))
        .env("GIT_PROTOCOL", request.header("git-protocol"))
        .env("GIT_CONFIG_GLOBAL", format!("{DATA}/gitconfig"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("git is installed");
    backend.stdin.take().expect("stdin is piped").write_all(&request.body).expect("git reads");
    let output = backend.wait_with_output().expect("git ends").stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("a head");
    let head = String::from_utf8_lossy(&output[..end]);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.fold(Reply::ok(output[end + 4..].to_vec()), |reply, (name, value)| reply.header(name, value))
}

#[test]
fn the_first_runs_remotes_can_be_fetched_and_nothing_else() {
    world(|w| {
        serve_git(w);
        let app = "https://git.example.com/team/app.git";
        w.outside(&format!(
            "git remote add origin {app}; git remote add ssh git@ssh.example.com:team/app.git"
        ));
        w.jail(&[], &format!("git fetch origin && git clone {app} /tmp/copy")).success();
        assert_has(
            &w.egressjail(&["explain", "--method", "POST", &format!("{app}/git-upload-pack")])
                .run()
                .success(),
            "origin",
        );

        w.outside("git remote add later https://later.example.com/team/app.git");
        for command in [
            "git fetch later",
            "git ls-remote https://git.example.com/team/other.git",
            "git ls-remote https://ssh.example.com/team/app.git",
            "git init -q inner; git -C inner remote add origin https://later.example.com/team/app.git; git fetch later",
        ] {
            assert_has(&w.jail(&[], command).stderr, "403");
        }
        assert_has(&w.jail(&[], "git push origin main:new").stderr, "[remote rejected]");
        w.policy("network.defaults = false");
        assert_has(&w.jail(&[], "git fetch origin").stderr, "403");
        w.policy("include = ['preset:remotes']\nnetwork.unlisted = 'deny'");
        w.jail(&[], "git fetch origin").success();

        w.cd("inner");
        assert_has(&w.jail(&[], "git fetch origin").stderr, "could have added");
        assert_lacks(&w.questions().join("\n"), "later");
        assert_lacks(&w.targets().join("\n"), "/git-receive-pack");
        w.jail(&["--allow", "later.example.com"], "git fetch origin").success();
    });
}

#[test]
fn a_remote_that_a_jail_added_stays_shut_in_the_main_work_tree_and_after_a_move() {
    world(|w| {
        serve_git(w);
        w.outside("git remote add origin https://git.example.com/team/app.git; git worktree add -q ../side");
        w.cd("~/side");
        w.jail(&[], "git remote add later https://later.example.com/team/app.git").success();
        for (change, folder) in [("true", "~/project"), ("mv ~/project ~/moved", "~/moved")] {
            w.outside(change);
            w.cd(folder);
            assert_has(&w.jail(&[], "git fetch later").stderr, "403");
            w.jail(&[], "git fetch origin").success();
        }
        w.outside("rm ~/.local/state/egressjail/remotes/*");
        w.jail(&[], "git fetch later").success();
    });
}

#[test]
fn a_forges_preset_reads_once_it_is_trusted() {
    world(|w| {
        serve_git(w);
        for (preset, host) in [("github", "github.com"), ("gitlab", "gitlab.com")] {
            let script = format!("git clone -q https://{host}/team/app.git /tmp/copy && echo cloned\n")
                + &status(&format!("https://{host}/a%2Fb"))
                + &status(&format!("-d x https://{host}/issues"));
            w.write(".egressjail.toml", format!("include = ['preset:{preset}']"));
            assert_eq!(w.jail(&[], &script).stdout, "403 403 ");
            assert_has(&w.egressjail(&["trust"]).run().success(), preset);
            assert_eq!(w.jail(&[], &script).stdout, "cloned\n200 403 ");
        }
    });
}

#[test]
fn an_include_that_names_nothing_usable_is_refused() {
    world(|w| {
        for (item, words) in [
            ("'preset:gihtub'", "preset:github"),
            ("'../base.toml'", "no such file"),
            ("{ url = 'https://www.example.com/base.toml' }", "sha256"),
        ] {
            w.policy(&format!("include = [{item}]"));
            w.egressjail(&["true"]).run().assert_refused(&["policy.toml:1", words]);
        }
    });
}
