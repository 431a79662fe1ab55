//! `read_only`, `private`, `passthrough` and rules, as a client meets them and as `explain` tells them.

use crate::world::*;

const POLICY: &str = "[network]
allow = ['api.example.com']
read_only = ['docs.example.com']
[[network.rule]]
host = 'api.example.com'
methods = ['DELETE']
paths = ['/v1/projects/**']
action = 'deny'
[[network.rule]]
host = 'api.example.com'
paths = ['/billing']
action = 'ask'
";
/// Only the origin's own certificate satisfies it.
const PINNED: &str = "--cacert /opt/world/ca.pem --capath /nonexistent";

#[test]
fn a_refusal_gives_its_reason_and_the_fix_for_that_reason() {
    world(|w| {
        w.policy(POLICY);
        for (request, reason, fix) in [
            ("-X DELETE https://api.example.com/v1/projects/1", "denied", "policy.toml:4"),
            ("-H 'X-HTTP-Method-Override: DELETE' https://api.example.com/v1/projects/1", "denied", "narrow"),
            ("-X DELETE --path-as-is https://api.example.com/v1/x/../projects/1", "ambiguous", "plainly"),
            ("https://api.example.com/billing", "ask", "policy.toml:9"),
            ("-d x https://docs.example.com/", "read_only", "[[network.rule]]"),
            ("-X GET -d x http://docs.example.com/", "read_only", "[[network.rule]]"),
            ("-H 'Upgrade: websocket' http://docs.example.com/", "read_only", "Upgrade"),
        ] {
            let reply = w.jail(&[], &format!("curl -si {request}")).success();
            assert_has(&reply, &format!(": {reason}\r\n"));
            assert_has(&reply, fix);
        }
        assert_eq!(w.questions(), [""; 0]);
        let script =
            "curl -s -X DELETE https://api.example.com/v1/drafts/1; curl -s https://docs.example.com/a%2fb";
        let out = w.jail(&[], script);
        assert_eq!((&*out.stdout, &*out.stderr), ("hellohello", ""));
        assert_eq!(w.targets(), ["/v1/drafts/1", "/a%2fb"]);
    });
}

#[test]
fn read_only_lets_git_fetch() {
    world(|w| {
        w.policy(POLICY);
        w.route("/r/info/refs", |_| {
            Reply::ok("000eversion 2\n000cls-refs\n0000")
                .header("content-type", "application/x-git-upload-pack-advertisement")
        });
        w.route("/r/git-upload-pack", |_| Reply::ok(format!("003d{} refs/heads/main\n0000", "1".repeat(40))));
        assert_has(&w.jail(&[], "git ls-remote https://docs.example.com/r").success(), "refs/heads/main");
        assert_eq!(w.requests()[1].method, "POST");
    });
}

#[test]
fn a_port_that_read_only_names_is_no_tunnel() {
    world(|w| {
        w.listen_tcp(WEB, 8080);
        let script = "curl -s --http0.9 -d x http://db.example.com:8080/";
        w.policy("network.allow = 'db.example.com:8080'\nnetwork.read_only = 'db.example.com:8080'");
        assert_has(&w.jail(&[], script).stdout, "read_only");
        assert_eq!(w.connections(), [""; 0]);
        w.policy("network.allow = 'db.example.com:8080'");
        w.jail(&[], script);
        assert_eq!(w.connections().len(), 1);
    });
}

#[test]
fn an_untrusted_project_can_deny_but_not_open() {
    world(|w| {
        w.write(".egressjail.toml", POLICY);
        let script =
            status("-X DELETE https://api.example.com/v1/projects/1") + &status("https://docs.example.com/");
        assert_eq!(w.jail(&["--allow", "api.example.com"], &script).stdout, "403 403 ");
        assert_has(&w.egressjail(&["trust"]).run().success(), "allow reading from docs.example.com");
        assert_eq!(w.jail(&[], &script).stdout, "403 200 ");
    });
}

#[test]
fn private_opens_the_guard_for_that_name_alone_and_allows_nothing() {
    world(|w| {
        let names = ["wiki.corp.example", "other.corp.example"];
        names.iter().for_each(|name| w.resolve(name, &[PRIVATE[0]]));
        w.policy("network.private = 'wiki.corp.example'");
        let script = names.map(|name| status(&format!("https://{name}/"))).concat();
        assert_eq!(w.jail(&[], &script).stdout, "403 403 ");
        let out = w.jail(&["--allow", "*.corp.example"], &script);
        assert_eq!(out.stdout, "200 403 ");
        assert_has(&out.stderr, "add \"other.corp.example\" to `private`");
    });
}

#[test]
fn a_client_that_rejects_the_certificate_is_offered_passthrough_which_works() {
    world(|w| {
        let node = "require('https').get('https://pin.example.com/', {ca: require('fs').readFileSync('/opt/world/ca.pem')}, r => r.pipe(process.stdout))";
        for client in [
            format!("curl -s {PINNED} https://pin.example.com/"),
            format!("curl -s --tls-max 1.2 {PINNED} https://pin.example.com/"),
            format!("node -e \"{node}\""),
        ] {
            // The proxy may hear of it only after the client has gone.
            let script = format!("{client} 2>/dev/null; curl -so /dev/null https://www.example.com/");
            w.policy("network.allow = '*.example.com'");
            assert_has(&w.jail(&[], &script).stderr, "add \"pin.example.com\" to `passthrough`");
            w.policy("network.allow = 'www.example.com'\nnetwork.passthrough = 'pin.example.com'");
            let out = w.jail(&[], &script);
            assert_eq!((&*out.stdout, &*out.stderr), ("hello", ""), "{client}");
        }
    });
}

#[test]
fn passthrough_needs_the_name_that_was_dialled() {
    world(|w| {
        w.policy(&format!("network.passthrough = ['pin.example.com', '{WEB}']"));
        for (client, why) in [
            ("curl -sk --connect-to ::pin.example.com: https://other.example.com/", "another host's"),
            ("openssl s_client -noservername -connect pin.example.com:443 </dev/null", "SNI"),
            ("curl -s http://pin.example.com:443/", "only TLS"),
        ] {
            assert_has(&w.jail(&[], client).stderr, why);
        }
        assert_eq!((w.connections(), w.questions()), (vec![], vec![]));
        assert_eq!(w.jail(&[], &format!("curl -s {PINNED} https://{WEB}/")).stdout, "hello");
    });
}

#[test]
fn explain_gives_the_verdict_and_the_line_and_looks_nothing_up() {
    world(|w| {
        w.policy(POLICY);
        for (arguments, code, words) in [
            ("https://u:p@API.example.com./v1/projects/1?a#b", 0, "policy.toml:2"),
            ("--method delete api.example.com/v1/projects/1", 2, "policy.toml:4"),
            ("https://api.example.com/billing", 1, "policy.toml:9"),
            ("--method POST https://docs.example.com", 2, "policy.toml:3"),
            ("--method POST https://docs.example.com/r/git-upload-pack", 0, "policy.toml:3"),
            ("postgres://db.example.com:5432/app", 1, "--allow db.example.com:5432"),
            ("--allow api.example.com:8443 api.example.com:8443", 0, "policy.toml:4 does not apply"),
            ("--deny api.example.com api.example.com", 2, "--deny"),
            ("--profile claude api.anthropic.com", 0, "profile claude"),
            ("--allow *.co.uk bücher.co.uk", 0, "public suffix"),
            ("https://127.1/", 125, "usual form"),
            ("ftp://example.com/", 125, "port"),
        ] {
            let out = w.egressjail(&["explain"]).args(&Vec::from_iter(arguments.split(' '))).run();
            assert_eq!(out.code, code, "{arguments}: {out:?}");
            assert_has(&(out.stdout + &out.stderr), words);
        }
        assert_eq!(w.questions(), [""; 0]);
    });
}
