//! On a host with a bound secret, only the user's own credentials get through.

use crate::world::*;

const OTHER: &str = "sk-test-0therAccount0123456789abcdef";
const POLICY: &str = "network.allow = ['*.example.com']\n[secret.EXAMPLE_KEY]\nhosts = ['api.example.com']\n\
    header = ['authorization', 'x-pass']\nquery = 'pin'\n";

/// Arguments of curl, with the address in `$U`.
const FOREIGN: [&str; 22] = [
    r#"$U -H "Authorization: Bearer $OTHER""#,
    r#"$U -H "Authorization: Custom short""#,
    r#"$U -H "Authorization: Bearer $EXAMPLE_KEY" -H "Authorization: Bearer $OTHER""#,
    r#"$U -H "Authorization: Bearer $EXAMPLE_KEY, Bearer short""#,
    r#"$U -H "Authorization: Bearer $EXAMPLE_KEY $OTHER""#,
    r#"$U -H "Authorization: Bearer $EXAMPLE_KEY" -H "X_Api_Key: short""#,
    r#"$U -H "x-pass: short""#,
    r#"$U -H "Private-Token: short""#,
    r#"$U -H "X-Unheard-Of: $OTHER""#,
    "$U -u me:short",
    "$U -u $OTHER:",
    "$U -u $OTHER:$EXAMPLE_KEY",
    "$U -u $EXAMPLE_KEY:$OTHER",
    "$U -b anything=$OTHER",
    r#"$U -H "Cookie: __cf_bm=1, id=$OTHER""#,
    r#""$U?pin=$EXAMPLE_KEY&%50in=1""#,
    r#""$U?a=1;api%255Fkey=short""#,
    r#"-g "$U?access_token[0]=short""#,
    r#""$U?%24key=$OTHER""#,
    r#""$U?X-Amz-Credential=short""#,
    r#"$U -H "Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.short""#,
    r#"$U -H "Sec-WebSocket-Protocol: bearer, short""#,
];

const HARMLESS: [&str; 10] = [
    "$U",
    r#"$U -H "Authorization: Bearer" -H "X-Api-Key;""#,
    r#"$U -H "Idempotency-Key: 0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f" -H "X-Csrf-Token: 0123456789abcdef0123""#,
    r#""$U?key=colour&page_token=0123456789abcdef0123&max_tokens=5""#,
    r#""$U?api_key=$EXAMPLE_KEY" -H "X-Api-Key: $EXAMPLE_KEY" -b "session=$EXAMPLE_KEY""#,
    "$U -u someone.with.a.long.name@example.com:$EXAMPLE_KEY",
    "$U -u $EXAMPLE_KEY:x-oauth-basic",
    r#"$U -b "theme=dark; __cf_bm=0123456789abcdef0123456789""#,
    r#"$U -H "Sec-WebSocket-Protocol: graphql-transport-ws, v4.channel.k8s.io""#,
    r#"$U -H "Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.$EXAMPLE_KEY""#,
];

#[track_caller]
fn assert_all(w: &World, options: &[&str], host: &str, cases: &[&str], expected: &str) {
    let script = String::from_iter(cases.iter().map(|case| status(case)));
    let seen = w.jail(options, &format!("U=https://{host}/ OTHER={OTHER}\n{script}")).stdout;
    let seen = Vec::from_iter(seen.split_whitespace());
    assert_eq!(seen.len(), cases.len());
    let wrong = Vec::from_iter(cases.iter().zip(seen).filter(|(_, status)| *status != expected));
    assert!(wrong.is_empty(), "not {expected}: {wrong:#?}");
}

#[test]
fn another_key_is_refused_in_every_place_unless_the_secret_opts_out() {
    world(|w| {
        w.set_env("EXAMPLE_KEY", KEY);
        w.policy(POLICY);
        assert_all(w, &[], "api.example.com", &FOREIGN, "403");
        let said = w.jail(&[], &format!("curl -si -u me:{OTHER} https://api.example.com/")).success();
        for part in ["foreign_key", "EXAMPLE_KEY", "the authorization header", "other_keys"] {
            assert_has(&said, part);
        }
        assert_lacks(&said, OTHER);
        assert_eq!(w.connections(), [""; 0]);

        assert_all(w, &[], "www.example.com", &FOREIGN[..1], "200");
        w.policy(&format!("{POLICY}other_keys = 'allow'\n"));
        assert_all(w, &[], "api.example.com", &FOREIGN, "200");
    });
}

#[test]
fn ordinary_requests_pass() {
    world(|w| {
        w.set_env("EXAMPLE_KEY", KEY);
        w.policy(POLICY);
        assert_all(w, &[], "api.example.com", &HARMLESS, "200");
    });
}

#[test]
fn a_cookie_passes_once_that_host_has_set_it() {
    world(|w| {
        w.hold_key();
        w.route("/set", |_| Reply::ok("").header("set-cookie", "route=0123456789abcdef0123; Path=/"));
        let send = "$U -b route=0123456789abcdef0123";
        assert_all(w, &[], "api.example.com", &["${U}set", send], "200");
        let elsewhere = "https://www.example.com/set";
        let script = format!("U=https://api.example.com/\n{}{}", status(elsewhere), status(send));
        assert_eq!(w.jail(&[], &script).stdout, "200 403 ");
    });
}

#[test]
fn an_unset_secret_still_guards_its_host_but_a_passed_key_is_the_users_own() {
    world(|w| {
        w.policy(&format!("{POLICY}optional = true\n"));
        assert_all(w, &[], "api.example.com", &FOREIGN[..1], "403");
        let passed = ["--env", "EXAMPLE_KEY=my-own-key", "--env", "DEBUG=1"];
        let own = [r#"$U -H "Authorization: Bearer $EXAMPLE_KEY""#, "$U -u me:$EXAMPLE_KEY"];
        assert_all(w, &passed, "api.example.com", &own, "200");
        assert_all(w, &passed, "api.example.com", &FOREIGN[..1], "403");
    });
}
