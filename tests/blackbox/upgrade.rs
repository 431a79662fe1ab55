//! What version 1 of the stored formats left in the state folder.

use std::ffi::OsString;

use serde_json::json;

use crate::protected::quarantined;
use crate::world::*;

const STATE: &str = "~/.local/state/egressjail";

fn project_id(w: &World) -> String {
    format!("project-{}", &w.outside(&format!("printf {PROJECT} | sha256sum"))[..24])
}

fn spelled(path: &str) -> OsString {
    format!("{PROJECT}/{path}").into()
}

/// Gives the user the home and the project that `first_release/make` had that release write.
fn unpack(w: &World) {
    w.write("/opt/data/home.tar.gz", include_bytes!("first_release/home.tar.gz"));
    // The state comes last, since the user's file replaces a jail's that is older.
    w.outside(
        "rm -r .git file.txt; unpack() { tar -C ~ --xattrs --xattrs-include='user.*' -xpf /opt/data/home.tar.gz $1; }
        unpack --exclude=./.local; unpack ./.local",
    );
}

#[test]
fn its_policies_profiles_and_trust_stay_in_force() {
    world(|w| {
        unpack(w);
        let hosts = ["user", "always", "trusted", "untrusted", "denied"];
        let script = hosts.map(|host| status(&format!("https://{host}.example.com/"))).concat();
        assert_eq!(w.jail(&[], &script).stdout, "200 200 200 403 403 ");
        w.outside("egressjail trust");
        assert_eq!(w.jail(&[], &script).stdout, "200 200 200 200 403 ");
        for agent in ["claude", "codex", "gemini", "opencode"] {
            w.jail(&["--profile", &format!("my-{agent}")], "true").success();
        }
    });
}

/// The same for `first_release/make-shared`.
fn unpack_shared(w: &World) {
    w.write("/opt/data/shared.tar.gz", include_bytes!("first_release/shared.tar.gz"));
    w.outside("tar -C ~ -xpf /opt/data/shared.tar.gz");
}

#[test]
fn its_includes_apply_offline_and_its_serial_stops_a_rollback() {
    world(|w| {
        unpack_shared(w);
        let hosts = ["pinned", "signed", "trusted", "older", "untrusted"];
        let script = hosts.map(|host| status(&format!("https://{host}.example.com/"))).concat();
        w.resolve("policy.example.com", &[]);
        assert_eq!(w.jail(&[], &script).stdout, "200 200 200 403 403 ");

        w.resolve("policy.example.com", &[WEB]);
        for ending in ["toml", "toml.sig"] {
            let older = w.read(format!("~/served/older.{ending}"));
            w.route(&format!("/signed.{ending}"), move |_| Reply::ok(older.clone()));
        }
        w.outside(&format!("rm {STATE}/includes/*.json"));
        w.egressjail(&["true"]).run().assert_refused(&["rollback"]);
    });
}

#[test]
fn a_client_of_its_serve_needs_no_new_token_or_certificate() {
    world(|w| {
        unpack_shared(w);
        w.resolve("policy.example.com", &[]);
        // The certificates are compared, since a handshake would tie the test to their dates.
        let known = w.outside(". ~/client.sh; cat $SSL_CERT_FILE");
        assert!(known.contains("BEGIN") && w.outside("egressjail serve ca").starts_with(&known), "{known}");
        let _server = w.egressjail(&["serve"]).start();
        let request = format!(". ~/client.sh; {}", status("http://pinned.example.com/"));
        wait_until("the old client is served", || w.shell(&request).run().stdout == "200 ");
        let stranger =
            request.replace("client.sh;", "client.sh; http_proxy=${http_proxy/default:/default:0};");
        assert_ne!(w.shell(&stranger).run().stdout, "200 ");
    });
}

#[test]
fn its_log_is_read_and_verified() {
    world(|w| {
        unpack(w);
        let logged = "egressjail log --verify >&2; egressjail log --json | jq -r .path";
        assert_eq!(w.outside(logged), "/path\n.envrc\n.vscode/tasks.json\n");
        w.jail(&[], &status("https://user.example.com/new")).success();
        assert_eq!(w.outside(logged).lines().count(), 4);
        assert_has(&w.outside("egressjail log --summary"), "denied.example.com");
    });
}

#[test]
fn its_home_layers_and_placeholders_are_kept() {
    world(|w| {
        unpack(w);
        w.set_env("EXAMPLE_KEY", "made-up-key-of-the-release");
        let patch = w.outside("egressjail diff --home");
        ["-host\n+jail", "a/.tool/deleted", "a/.tool/folder/old"]
            .iter()
            .for_each(|part| assert_has(&patch, part));
        let script = "cd; test $EXAMPLE_KEY = $(< placeholder) && grep -r . .tool | sort";
        for options in [&[], COW] {
            assert_eq!(w.jail(options, script).success(), ".tool/changed:jail\n.tool/folder/new:jail\n");
        }
        assert_eq!(w.jail(&["--home", "empty"], "cat ~/kind").success(), "empty\n");
        assert_eq!(w.jail(&["--name", "other"], "cat ~/kind").success(), "named\n");
        assert_has(&w.outside("egressjail jails"), "other");
    });
}

#[test]
fn its_pending_changes_are_shown_continued_and_applied() {
    world(|w| {
        unpack(w);
        let patch = w.outside("egressjail diff --all");
        ["-2\n+jail", "a/deleted", "a/replaced/old", "b/replaced/new", "b/file.txt", "b/.exrc"]
            .iter()
            .for_each(|part| assert_has(&patch, part));
        let seen = w.jail(&["--review"], "git log --format=%s; ls replaced; echo more >> file.txt").success();
        assert_eq!(seen, "agent\nfirst\nnew\n");
        w.outside("egressjail apply; test ! -e .exrc; egressjail apply .exrc");
        assert_eq!(
            w.outside("git log --format=%s; ls . replaced; sed -n '2p;19p' merged; cat file.txt .exrc"),
            "agent\nfirst\n.:\napplied\nfile.txt\nmerged\nreplaced\n\nreplaced:\nnew\njail\nmine\njail\nmore\njail\n"
        );
    });
}

#[test]
fn its_last_apply_is_undone_and_all_is_applied_again() {
    world(|w| {
        unpack(w);
        assert_eq!(w.outside("egressjail undo; cat applied"), "host\n");
        assert_eq!(
            w.outside("egressjail apply; git log --format=%s; cat applied file.txt; sed -n '2p;19p' merged"),
            "agent\nfirst\njail\njail\njail\nmine\n"
        );
    });
}

#[test]
fn its_quarantine_is_listed_and_accepted() {
    world(|w| {
        unpack(w);
        assert_eq!(w.jail(&[], "git config user.name").success(), "Jail\n");
        assert_eq!(quarantined(w), [".envrc", ".vscode/tasks.json"]);
        w.outside("egressjail quarantine accept .envrc .vscode");
        assert_eq!(w.jail(&[], "cat .envrc .vscode/tasks.json").success(), "planted\ntask\n");
        assert_eq!(w.outside("egressjail quarantine list; cat .envrc .vscode/tasks.json"), "planted\ntask\n");
    });
}

#[test]
fn a_run_that_it_lost_to_a_kill_is_cleared_up_after() {
    world(|w| {
        let (id, config) = (project_id(w), w.read(".git/config"));
        let ledger = json!({"version": 1, "list": "", "walked": 0, "ended": 0, "held": [spelled(".exrc")], "late": []});
        w.write(format!("{STATE}/protected/{id}/places.json"), ledger.to_string());
        w.write(".vscode/tasks.json", "mine\n");
        w.outside("sleep 0.05");
        w.write(format!("{STATE}/protected/{id}/run-7"), "");
        w.outside("sleep 0.05; echo mine > .exrc; echo planted > .envrc");
        w.write(format!("{STATE}/git-config/v1/{id}/0/starts/0"), format!("{PROJECT}/.git/config\0{config}"));
        w.write(
            format!("{STATE}/git-config/v1/{id}/0/copies/0"),
            config + "[user]\nname = Kept\n[alias]\nx = !y\n",
        );
        w.write(".git/config.lock", "# locked by egressjail\n");

        w.jail(&[], "true").success();
        assert_eq!(quarantined(w), [".envrc"]);
        assert_eq!(
            w.outside("git config user.name; git config core.pager a; cat .exrc .vscode/*"),
            "Kept\nmine\nmine\n"
        );
        assert_lacks(&w.read(".git/config"), "alias");
    });
}
