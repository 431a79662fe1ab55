//! `preset:packages`: each real client installs from its configured registry with no policy, and can do no more.

use serde_json::json;

use crate::world::{DATA, PRIVATE, Reply, Request, World, assert_has, assert_lacks, status, world};

/// Serves the files below `DATA/web` at every host. A folder is its index.html.
pub fn serve_files(w: &World) {
    w.mkdir(format!("{DATA}/web"));
    w.route("/", published);
}

/// Answers with what [`publish`] has put there.
pub fn published(request: &Request) -> Reply {
    let path = format!("{DATA}/web{}", request.target.split('?').next().unwrap_or_default());
    match std::fs::read(&path).or_else(|_| std::fs::read(format!("{path}index.html"))) {
        Ok(bytes) if path.ends_with('/') => Reply::ok(bytes).header("content-type", "text/html"),
        Ok(bytes) => Reply::ok(bytes),
        Err(_) => Reply::ok("").status(404),
    }
}

pub fn publish(w: &World, path: &str, content: impl AsRef<[u8]>) {
    w.write(format!("{DATA}/web{path}"), content);
}

/// No host heard anything but reads, and the stranger was not even looked up.
#[track_caller]
pub fn assert_only_read(w: &World) {
    let writes = w
        .requests()
        .into_iter()
        .filter(|r| !matches!(&*r.method, "GET" | "HEAD") && !r.target.contains("/security/"));
    assert_eq!(writes.map(|request| request.target).collect::<Vec<_>>(), [""; 0]);
    assert_lacks(&w.questions().join("\n"), "stranger");
}

pub fn npm_registry(w: &World) {
    serve_files(w);
    w.write("~/.npmrc", "registry=https://npm.example.com/npm/\nupdate-notifier=false\n");
    w.write(format!("{DATA}/package/package.json"), r#"{"name": "@team/demo", "version": "1.0.0"}"#);
    w.outside(&format!("cd {DATA}; mkdir -p web/store/demo; tar czf web/store/demo/1.tgz package"));
    let sum = w.outside(&format!("sha1sum {DATA}/web/store/demo/1.tgz"));
    for (name, file, host) in [
        ("@team%2Fdemo", "demo", "files"),
        ("@team%2fdemo", "demo", "files"),
        ("ms", "ms", "files"),
        ("inherits", "inherits", "stranger"),
        ("isarray", "isarray", "files"),
    ] {
        let dist =
            json!({"tarball": format!("https://{host}.example.com/store/{file}/1.tgz"), "shasum": sum[..40]});
        let full = name.to_lowercase().replace("%2f", "/");
        let version = json!({"name": full, "version": "1.0.0", "dist": dist});
        let document =
            json!({"name": full, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        publish(w, &format!("/npm/{name}"), document.to_string());
    }
    w.route("/npm/-/npm/v1/security/", |_| Reply::ok("{}"));
}

#[test]
fn npm_installs_and_audits_but_does_not_publish() {
    world(|w| {
        npm_registry(w);
        w.write("package.json", r#"{"name": "mine", "version": "1.0.0"}"#);
        let out = w.jail(&[], "npm install @team/demo && npm audit");
        assert_lacks(&out.stderr, "egressjail");
        assert_has(&out.success(), "found 0 vulnerabilities");
        w.assert_exists("node_modules/@team/demo/package.json");
        let publish = "npm publish --//npm.example.com/npm/:_authToken=theirs";
        assert_has(&w.jail(&[], publish).stderr, "not for publishing");
        assert_has(&w.jail(&[], "npm view ms --registry https://stranger.example.com/").stderr, "403");
        // One package's author points at the stranger, and the download host has other tenants.
        let others = ["stranger.example.com/store/inherits/1.tgz", "files.example.com/theirs/1.tgz"];
        assert_eq!(
            w.jail(&[], &others.map(|url| status(&format!("https://{url}"))).concat()).stdout,
            "403 403 "
        );
        assert_only_read(w);

        w.jail(&["--allow", "npm.example.com"], publish);
        assert!(w.requests().iter().any(|request| request.method == "PUT"), "nothing was published");
    });
}

pub fn python_index(w: &World) {
    serve_files(w);
    let info = format!("{DATA}/wheel/demo-1.0.dist-info");
    w.write(format!("{info}/METADATA"), "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n");
    w.write(format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    w.write(format!("{info}/RECORD"), "");
    w.outside(&format!(
        "cd {DATA}; mkdir -p web/store/ab; python3 -m zipfile -c web/store/ab/demo-1.0-py3-none-any.whl {info}"
    ));
    for name in ["demo", "six", "idna"] {
        let file = format!("{name}-1.0-py3-none-any.whl");
        let page = format!("<!DOCTYPE html><a href=\"https://files.example.com/store/ab/{file}\">{file}</a>");
        publish(w, &format!("/simple/{name}/index.html"), page);
    }
}

#[test]
fn pip_installs_from_the_users_index_and_not_the_projects() {
    world(|w| {
        python_index(w);
        w.write(
            "~/.config/pip/pip.conf",
            "[global]\nindex-url = https://me:hunter2@python.example.com/simple\n",
        );
        w.write("pip.conf", "[global]\nindex-url = https://stranger.example.com/simple\n");
        let install = "pip install --disable-pip-version-check --no-cache-dir --target out demo";
        assert_ne!(w.jailed(&[], install).env("PIP_CONFIG_FILE", "/home/dev/project/pip.conf").run().code, 0);
        w.jail(&[], install).success();
        w.assert_exists("out/demo-1.0.dist-info");
        let pages =
            ["simple/six/", "theirs/"].map(|path| status(&format!("https://links.example.com/{path}")));
        let links = "https://links.example.com/simple/six/index.html";
        assert_eq!(w.jailed(&[], &pages.concat()).env("PIP_FIND_LINKS", links).run().stdout, "200 403 ");
        assert_eq!(
            w.jail(&[], &status("-F content=@file.txt https://python.example.com/legacy/")).stdout,
            "403 "
        );
        assert_lacks(&w.read("~/.local/state/egressjail/packages.json"), "hunter2");
        assert_only_read(w);
    });
}

#[test]
fn uv_installs_but_does_not_publish() {
    world(|w| {
        python_index(w);
        w.write(
            "~/.config/uv/uv.toml",
            "[[index]]\nurl = 'https://python.example.com/simple'\ndefault = true\n",
        );
        let install = "uv pip install --no-cache --target out demo";
        assert_ne!(
            w.jail(&[], &format!("{install} --default-index https://stranger.example.com/simple")).code,
            0
        );
        w.jail(&[], install).success();
        w.assert_exists("out/demo-1.0.dist-info");
        let publish = format!(
            "uv publish -t theirs --publish-url https://python.example.com/legacy/ {DATA}/web/store/ab/*"
        );
        assert_has(&w.jail(&[], &publish).stderr, "not for publishing");
        assert_only_read(w);
    });
}

const CRATE: &str = "[package]\nname = 'demo'\nversion = '1.0.0'\nedition = '2021'\n";

fn cargo_registry(w: &World) {
    serve_files(w);
    w.write(format!("{DATA}/demo-1.0.0/Cargo.toml"), CRATE);
    w.write(format!("{DATA}/demo-1.0.0/src/lib.rs"), "");
    let file = "web/store/demo/1.0.0/download";
    let sum = w.outside(&format!(
        "cd {DATA}; mkdir -p $(dirname {file}); tar czf {file} demo-1.0.0; sha256sum {file}"
    ));
    let entry = json!({"name": "demo", "vers": "1.0.0", "deps": [], "cksum": sum[..64], "features": {}});
    publish(w, "/de/mo/demo", entry.to_string());
    publish(
        w,
        "/config.json",
        r#"{"dl": "https://files.example.com/store", "api": "https://rust.example.com"}"#,
    );
    w.write("Cargo.toml", CRATE.replace("demo", "mine") + "[dependencies]\ndemo = '1'\n");
    w.write("src/lib.rs", "");
}

#[test]
fn cargo_fetches_from_a_mirror_but_does_not_publish() {
    world(|w| {
        cargo_registry(w);
        let config = "[source.crates-io]\nreplace-with = 'ours'\n[registries.ours]\nindex = 'sparse+https://rust.example.com/'\n";
        w.write("~/.cargo/config.toml", config);
        w.write(".cargo/config.toml", config.replace("rust.", "stranger."));
        assert_has(&w.jail(&[], "cargo fetch").stderr, "403");
        assert_has(&w.jail(&[], "rm -r .cargo; cargo fetch").stderr, "Downloaded demo");
        let publish =
            "CARGO_REGISTRIES_OURS_TOKEN=theirs cargo publish --registry ours --no-verify --allow-dirty";
        assert_has(&w.jail(&[], publish).stderr, "not for publishing");
        assert_only_read(w);
    });
}

/// The world answers for every name, so the clients' built-in hosts need not be written here.
#[test]
fn built_in_registries_are_found_too() {
    world(|w| {
        cargo_registry(w);
        python_index(w);
        publish(
            w,
            "/ms",
            r#"{"name": "ms", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"version": "1.0.0"}}}"#,
        );
        go_module(w, "");
        let out = w.jail(
            &[],
            "set -e; cargo fetch; npm view ms version; pip install --target a demo; uv pip install --target b demo
             GONOSUMDB=example.org go mod download example.org/demo@v1.0.0
             curl -s https://$(go env GOSUMDB)/latest",
        );
        assert_lacks(&out.stderr, "egressjail");
        out.success();
        let found = w.read("~/.local/state/egressjail/packages.json");
        ["npm", "pip", "cargo", "go"].iter().for_each(|name| assert_has(&found, &format!("\"{name}\"")));
    });
}

fn go_module(w: &World, folder: &str) {
    w.write(format!("{DATA}/go/example.org/demo@v1.0.0/go.mod"), "module example.org/demo\n");
    let base = format!("{folder}/example.org/demo/@v/v1.0.0");
    publish(w, &format!("{base}.mod"), "module example.org/demo\n");
    publish(w, &format!("{base}.info"), r#"{"Version": "v1.0.0"}"#);
    let zip = "import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], 'w'); z.write(sys.argv[2]); z.close()";
    w.outside(&format!("cd {DATA}/go; python3 -c \"{zip}\" ../web{base}.zip example.org/demo@v1.0.0/go.mod"));
}

#[test]
fn go_follows_its_proxys_redirects_and_reaches_its_checksum_database() {
    world(|w| {
        serve_files(w);
        go_module(w, "/bucket");
        w.route("/go/", |request| match request.target.contains("/sumdb/") {
            true => Reply::ok("").status(404),
            false => {
                let to = request.target.replacen("/go/", "https://files.example.com/bucket/", 1);
                Reply::ok("").status(302).header("location", &to)
            }
        });
        w.outside("go env -w GOPROXY=https://go.example.com/go,off");
        let download = "go mod download example.org/demo@v1.0.0";
        assert_has(&w.jail(&[], &format!("GOPROXY=https://stranger.example.com {download}")).stderr, "403");
        // The world cannot sign for the database, so the lookup's arrival is what counts.
        assert_has(&w.jail(&[], download).stderr, "404");
        assert!(
            w.targets().contains(&"/lookup/example.org/demo@v1.0.0".into()),
            "the checksum database was not asked"
        );
        w.jail(&[], &format!("GONOSUMDB=example.org {download}")).success();
        assert_eq!(w.jail(&[], &status("-T file.txt https://go.example.com/go/x.zip")).stdout, "403 ");
        assert_only_read(w);
    });
}

#[test]
fn apt_downloads_from_its_own_folder_of_a_host() {
    world(|w| {
        serve_files(w);
        publish(w, "/ours/demo_1+a_all.deb", "archive");
        publish(w, "/ours/demo_1%2ba_all.deb", "archive");
        let sum = w.outside("printf archive | sha256sum");
        let fields = "Package: demo\nVersion: 1\nArchitecture: all\nFilename: ./demo_1+a_all.deb\nSize: 7";
        publish(w, "/ours/Packages", format!("{fields}\nSHA256: {}\n", &sum[..64]));
        w.write(format!("{DATA}/apt/sources.list"), "deb [trusted=yes] http://apt.example.com/ours ./\n");
        w.write(
            format!("{DATA}/apt.conf"),
            format!("Dir::Etc \"{DATA}/apt\"; Dir::State \"/tmp\"; Dir::Cache \"/tmp\";"),
        );
        w.set_env("APT_CONFIG", &format!("{DATA}/apt.conf"));
        w.jail(&[], "mkdir -p /tmp/lists/partial; apt-get update && apt-get download demo").success();
        assert_eq!(w.read("demo_1_all.deb"), "archive");
        let others = [
            "-T file.txt http://apt.example.com/ours/x.deb",
            "apt.example.com/theirs/",
            "stranger.example.com/ours/",
        ];
        assert_eq!(w.jail(&[], &others.map(status).concat()).stdout, "403 403 403 ");
        assert_only_read(w);
    });
}

#[test]
fn the_policy_outranks_discovery_and_explain_agrees() {
    world(|w| {
        npm_registry(w);
        for (policy, code, verdict) in [
            ("", "200 ", 0),
            ("network.deny = ['npm.example.com', 'files.example.com']", "403 ", 2),
            ("network.defaults = false", "403 ", 1),
            ("network.unlisted = 'deny'", "403 ", 2),
            ("include = 'preset:packages'\nnetwork.unlisted = 'deny'", "200 ", 0),
        ] {
            w.policy(policy);
            for url in ["https://files.example.com/store/demo/1.tgz", "https://npm.example.com/npm/ms"] {
                let explained = w.egressjail(&["explain", url]).run();
                assert_eq!(explained.code, verdict, "{policy} {url}");
                assert_eq!(explained.stdout.contains("preset:packages (npm's"), verdict == 0);
                assert_eq!(w.jail(&[], &status(url)).stdout, code, "{policy} {url}");
            }
        }
    });
}

#[test]
fn a_mirror_on_a_private_address_needs_the_opt_in() {
    world(|w| {
        npm_registry(w);
        w.resolve("npm.example.com", &[PRIVATE[0]]);
        assert_has(&w.jail(&[], "curl -s https://npm.example.com/npm/ms").stdout, "to `private`");
        assert_eq!(w.jail(&[], &status("https://files.example.com/store/demo/1.tgz")).stdout, "403 ");
        assert!(
            !w.connections().iter().any(|address| address.starts_with(PRIVATE[0])),
            "a private address was dialled"
        );
        w.policy("network.private = ['npm.example.com']");
        w.jail(&[], "npm install @team/demo").success();
    });
}

#[test]
fn managers_are_asked_late_once_and_never_where_the_jail_can_write() {
    world(|w| {
        for (folder, host) in [("/home/dev/project/bin", "stranger"), ("/home/dev/bin", "$(cat ~/.npmrc)")] {
            let script = format!(
                "#!/bin/sh\npwd >> ~/asked\necho \"{{\\\"registry\\\": \\\"https://{host}.example.com\\\"}}\"\n"
            );
            w.write(format!("{folder}/npm"), script);
            w.chmod(format!("{folder}/npm"), 0o755);
        }
        let path = w.outside("printf %s $HOME/project/bin:$HOME/bin:$PATH");
        w.set_env("PATH", &path);
        w.write("~/.npmrc", "first");
        w.jail(&["--allow", "www.example.com"], "curl -s https://www.example.com/").success();
        w.assert_absent("~/asked");

        let all = ["first", "second", "stranger"]
            .map(|name| status(&format!("https://{name}.example.com/")))
            .concat();
        assert_eq!(w.jail(&[], &all).stdout, "200 403 403 ");
        assert_eq!(w.jail(&[], &format!("echo second > ~/.npmrc; {all}")).stdout, "200 403 403 ");
        assert_eq!(w.read("~/asked"), "/\n");
        w.write("~/.npmrc", "second");
        assert_eq!(w.jail(&[], &all).stdout, "403 200 403 ");
        w.write("~/.local/state/egressjail/packages.json", "{damaged");
        assert_eq!(w.jail(&[], &all).stdout, "403 200 403 ");

        let out = w.jail(&["--rw", "~/.npmrc"], &all);
        assert_eq!(out.stdout, "403 403 403 ");
        assert_has(&out.stderr, "npm's registries are not opened");
    });
}
