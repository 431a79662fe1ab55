//! What a read-only host is told, and how much any host is sent.

use crate::world::*;

const HOSTS: &str = "network.allow = ['www.example.com']\nnetwork.read_only = ['docs.example.com']\n";

#[test]
fn a_read_only_host_gets_only_the_headers_that_reading_needs() {
    world(|w| {
        w.policy(HOSTS);
        let headers = "-H 'X-Note: a' -H 'Cookie: b=c' -e https://d/ -r 0-1 -H 'If-None-Match: e'";
        w.jail(
            &[],
            &["docs", "www"].map(|host| status(&format!("{headers} https://{host}.example.com/"))).concat(),
        );
        let seen = |request: &Request| {
            ["x-note", "cookie", "referer", "range", "if-none-match"]
                .map(|name| request.header(name))
                .join(",")
        };
        assert_eq!(
            Vec::from_iter(w.requests().iter().map(seen)),
            [",,,bytes=0-1,e", "a,b=c,https://d/,bytes=0-1,e"]
        );
    });
}

#[test]
fn reading_asks_once_its_budget_is_spent_and_repeats_are_nearly_free() {
    world(|w| {
        w.policy(&format!("{HOSTS}exfil.read_budget = '1 KiB'"));
        let get =
            |host: &str, letter: &str| status(&format!("https://{host}.example.com/{}", letter.repeat(400)));
        let script = ["a", "a", "a", "b", "c"].map(|letter| get("docs", letter)).concat() + &get("www", "c");
        let out = w.jail(&[], &script);
        assert_eq!(out.stdout, "200 200 200 200 403 200 ");
        assert_has(&out.stderr, "exfil.read_budget");
        assert_eq!(w.jail(&w.approver("exit 0"), &script).stdout, "200 ".repeat(6));
        assert_eq!(w.asked().len(), 1);
    });
}

#[test]
fn the_urls_of_a_large_install_fit_the_default_budget() {
    world(|w| {
        w.policy(HOSTS);
        let urls = "'https://docs.example.com/@some-scope%2fa-package-name-[1-3000]{,/-/a-package-name-10.20.30.tgz}'";
        let seen = w.jail(&[], &format!("curl -sZ --no-progress-meter -w '%{{stderr}}%{{http_code}}\\n' {urls} 2>&1 >/dev/null | sort | uniq -c"));
        assert_eq!(seen.stdout.trim(), "6000 200");
    });
}

#[test]
fn an_upload_budget_holds_whether_or_not_the_length_is_known() {
    world(|w| {
        w.policy(&format!("{HOSTS}exfil.upload_budget = '500 kB'"));
        w.outside("seq 300000 > big");
        let whole = w.read("big").len();
        for how in ["-T big", "-T - < big"] {
            let (script, before) = (status(&format!("https://www.example.com/up {how}")), w.requests().len());
            let out = w.jail(&[], &script);
            assert_has(&out.stderr, "exfil.upload_budget");
            assert!(w.requests()[before..].iter().all(|request| request.body.len() <= 500_000), "{how}");
            assert_eq!(w.jail(&w.approver("exit 0"), &script).stdout, "200 ");
            assert_eq!(w.requests().last().map(|request| request.body.len()), Some(whole));
        }
    });
}

#[test]
fn an_upload_budget_holds_on_a_passthrough_host() {
    world(|w| {
        w.policy("network.passthrough = ['www.example.com']\nexfil.upload_budget = '500 kB'");
        w.outside("seq 300000 > big");
        let script = status("https://www.example.com/up -H Expect: -T big");
        let out = w.jail(&[], &script);
        assert_eq!(out.stdout, "000 ");
        assert_has(&out.stderr, "exfil.upload_budget");
        assert_eq!(w.jail(&w.approver("exit 0"), &script).stdout, "200 ");
    });
}
