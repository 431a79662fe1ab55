//! The places beyond a plain header in which real clients send a key: paths, bodies, labelled headers and `.netrc`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::env_files::{API_KEY, PASSWORD, SIGNING_KEY};
use crate::world::*;

const API: &str = "https://api.example.com";
const ALLOW: [&str; 2] = ["--allow", "api.example.com"];

fn has_key(w: &World) -> Vec<bool> {
    w.requests().iter().map(|request| request.mentions(API_KEY)).collect()
}

#[test]
fn an_oauth_secret_goes_in_its_field_on_its_path_after_one_question() {
    world(|w| {
        w.write(".env", format!("APP_CLIENT_SECRET='{API_KEY}/+'\n"));
        w.route("/", |request| Reply::ok(request.text()));
        let approver = w.approver("[ $(wc -l < $(dirname $0)/asked) = 1 ]");
        let script = format!(
            r#". ./.env; K=$APP_CLIENT_SECRET
            curl -s {API}/token -d grant_type=client_credentials -d client_secret=$K
            curl -s --http1.1 {API}/token --json "{{\"client_secret\": \"$K\", \"note\": \"$K\"}}"
            curl -s {API}/paste -d client_secret=$K
            curl -s {API}/token -d comment=$K
            curl -s {API}/token -X PUT -d client_secret=$K
            curl -s {API}/token -d "{{\"comment\": \"&client_secret=$K&\"}}""#
        );
        let seen = w.jail(&[approver, ALLOW].concat(), &script).success();
        assert_lacks(&seen, API_KEY);
        assert_eq!(has_key(w), [true, true, false, false, false, false]);
        let sent = w.requests();
        assert_eq!(sent[0].text(), format!("grant_type=client_credentials&client_secret={API_KEY}%2F%2B"));
        assert_eq!(sent[1].text().matches(&format!("\"{API_KEY}/+\"")).count(), 1);
        assert_eq!(w.asked().len(), 2);
        assert_has(&w.asked()[0]["summary"].to_string(), "the field client_secret of a POST to /token");
    });
}

#[test]
fn a_webhook_a_bot_and_a_node_get_their_keys_in_the_path() {
    world(|w| {
        for (setting, url, path) in [
            (
                format!("HOOK_URL={API}/services/T1/B2/{API_KEY}"),
                "$HOOK_URL",
                format!("/services/T1/B2/{API_KEY}"),
            ),
            (format!("RPC_URL={API}/v2/{API_KEY}?a=1"), "$RPC_URL", format!("/v2/{API_KEY}?a=1")),
            (
                format!("BOT_TOKEN=1234567:{API_KEY}"),
                &format!("{API}/bot$BOT_TOKEN/me"),
                format!("/bot1234567:{API_KEY}/me"),
            ),
        ] {
            w.write(".env", setting);
            let script = format!("cat .env; . ./.env; curl -s {url}");
            assert_lacks(&w.jail(&ALLOW, &script).stdout, API_KEY);
            assert_eq!(has_key(w).pop(), Some(false));
            assert_lacks(&w.jail(&w.approver("exit 0"), &script).success(), API_KEY);
            assert_eq!(w.requests().last().expect("it was sent").target, path);
        }
        assert_eq!(w.asked().len(), 3);
        assert_lacks(&w.outside("egressjail log"), API_KEY);
    });
}

#[test]
fn a_table_names_the_one_place_in_a_path_or_a_body() {
    world(|w| {
        w.set_env("A_KEY", API_KEY);
        w.policy("[secret.A_KEY]\nhosts = 'api.example.com'\npath_prefix = '/v2/'\nfield = '/login key'");
        let calls = [
            "v2/$A_KEY",
            "login -d key=$A_KEY",
            "files/v2/$A_KEY",
            "v2/$A_KEY.txt",
            "v2/$A_KEY/../../x",
            "v2/ -d key=$A_KEY",
        ];
        w.jail(&ALLOW, &calls.map(|call| format!("curl -s --path-as-is {API}/{call}")).join(";")).success();
        assert_eq!(has_key(w), [true, true, false, false, false, false]);
        w.policy("[secret.A_KEY]\nhosts = 'api.example.com'\nfield = 'key'");
        assert_has(&w.jailed(&[], "true").run().stderr, "/oauth/token client_secret");
    });
}

#[test]
fn a_key_of_a_known_service_is_not_offered_for_a_path() {
    world(|w| {
        w.set_env("PAYMENTS_API_KEY", &format!("sk_live_{API_KEY}"));
        let options = [w.approver("exit 0"), ["--allow", "api.stripe.com"]].concat();
        w.jail(&options, "curl -s https://api.stripe.com/files/$PAYMENTS_API_KEY").success();
        assert_eq!((has_key(w), w.asked().len()), (vec![false], 0));
    });
}

#[test]
fn a_key_may_follow_a_scheme_or_a_label_and_no_other_text() {
    world(|w| {
        w.set_env("PAYMENTS_API_KEY", API_KEY);
        let lines = [
            "GenieKey $K",
            "Token token=$K",
            r#"Token token=\"$K\""#,
            "key=$K",
            "token me:$K",
            "see my key $K",
            "$K and more",
        ];
        let call = |line: &str| format!("curl -s {API} -H \"Authorization: {line}\"");
        w.jail(
            &[w.approver("exit 0"), ALLOW].concat(),
            &format!("K=$PAYMENTS_API_KEY; {}", lines.map(call).join(";")),
        )
        .success();
        assert_eq!(has_key(w), [true, true, true, true, true, false, false]);
        assert_eq!(w.requests()[2].header("authorization"), format!("Token token=\"{API_KEY}\""));
        assert_eq!(w.asked().len(), 1);
    });
}

#[test]
fn a_login_in_netrc_or_in_npms_encoded_form_works_for_its_own_host() {
    world(|w| {
        let basic = format!("Basic {}", STANDARD.encode(format!("me:{PASSWORD}")));
        w.write("~/.netrc", format!("machine api.example.com\r\n  login me\r\n  password {PASSWORD}\r\nmachine www.example.org login {} password x\ndefault password {API_KEY}\n", &API_KEY[..16]));
        let options = [
            w.approver("[[ $request == *api.example.com* && $request != *www* ]]"),
            ["--allow", "www.example.com"],
        ]
        .concat();
        let script = format!(
            "cat ~/.netrc; curl -sn {API}; /usr/bin/python3 -c 'import requests; requests.get(\"{API}\")'
            curl -s -u me:$(awk 'NR == 1 {{print $6}}' ~/.netrc) https://www.example.com/"
        );
        let seen = w.jail(&options, &script).success();
        [PASSWORD, &API_KEY[..16]].iter().for_each(|secret| assert_lacks(&seen, secret));
        assert_eq!(
            Vec::from_iter(w.requests().iter().map(|it| it.header("authorization") == basic)),
            [true, true, false]
        );

        w.outside("rm ~/.netrc");
        w.need("npm");
        let encoded = STANDARD.encode(PASSWORD);
        w.write(
            "~/.npmrc",
            format!(
                "registry={API}/\n//api.example.com/:username=me\n//api.example.com/:_password={encoded}\n"
            ),
        );
        assert_lacks(&w.jail(&options, "cat ~/.npmrc; npm view left-pad").stdout, &encoded);
        assert!(
            w.requests().iter().any(|it| it.target == "/left-pad" && it.header("authorization") == basic)
        );
    });
}

#[test]
fn a_chunked_form_gets_its_key_and_a_slow_one_is_scanned_whole() {
    world(|w| {
        w.need("node");
        w.write(".env", format!("APP_CLIENT_SECRET={API_KEY}\nSECRET_KEY={SIGNING_KEY}\n"));
        let post = |headers: &str, pause: u32, last: &str| {
            let script = format!(
                r#". ./.env; node -e 'const last = process.argv[1];
                const headers = {{"content-type": "application/x-www-form-urlencoded", {headers}}};
                const request = require("https").request("{API}/token", {{method: "POST", headers}}, it => it.resume());
                request.write("a=1&"); setTimeout(() => request.end(last), {pause})' {last}"#
            );
            w.jail(&[w.approver("exit 0"), ALLOW].concat(), &script).success();
            w.requests().last().expect("it was sent").text()
        };
        assert_eq!(post("", 0, "client_secret=$APP_CLIENT_SECRET"), format!("a=1&client_secret={API_KEY}"));
        for (headers, pause) in [("", 300), (r#""content-length": 4 + last.length"#, 2500)] {
            let sent = post(headers, pause, "note=$SECRET_KEY");
            assert!(sent.starts_with("a=1&note=") && !sent.contains(SIGNING_KEY), "{sent}");
        }
    });
}

#[test]
fn a_login_that_two_files_have_works_for_the_host_of_each() {
    world(|w| {
        w.write("~/.npmrc", format!("registry=https://me:{PASSWORD}@www.example.com/\n"));
        w.write("~/.netrc", format!("machine api.example.com login me password {PASSWORD}\n"));
        w.jail(&[w.approver("exit 0"), ALLOW].concat(), &format!("curl -sn {API}")).success();
        let basic = format!("Basic {}", STANDARD.encode(format!("me:{PASSWORD}")));
        assert_eq!(w.requests()[0].header("authorization"), basic);
    });
}
