//! No byte leaves the jail unless its destination is allowed, and a refusal explains itself.

use serde_json::Value;

use crate::world::*;

const WWW: &[&str] = &["--allow", "www.example.com"];

fn statuses(w: &World, options: &[&str], requests: &[&str]) -> String {
    let script: String = requests.iter().map(|request| status(request)).collect();
    w.jail(options, &script).stdout.trim_end().to_owned()
}

#[test]
fn an_allowed_host_answers() {
    world(|w| {
        let out = w.jail(WWW, "curl -sS https://www.example.com/ http://www.example.com/");
        assert_eq!((out.stdout.as_str(), out.stderr.as_str()), ("hellohello", ""));
        assert_eq!(w.connections(), [format!("{WEB}:443"), format!("{WEB}:80")]);
        assert_eq!(w.requests()[0].sni.as_deref(), Some("www.example.com"));
    });
}

#[test]
fn an_unlisted_host_gets_a_403_that_says_why_and_what_to_do() {
    world(|w| {
        for scheme in ["https", "http"] {
            let reply = w.jail(WWW, &format!("curl -si {scheme}://other.example.net/")).success();
            let (head, body) = reply.split_once("\r\n\r\n").unwrap();
            assert_has(head.lines().next().unwrap(), " 403");
            assert_has(&head.to_lowercase(), "x-egressjail-denied: ");
            for words in ["other.example.net", "policy", "retry", "allow"] {
                assert_has(&body.to_lowercase(), words);
            }
        }
        assert_eq!(w.connections(), [""; 0]);
    });
}

#[test]
fn a_refused_name_is_never_looked_up() {
    world(|w| {
        let script = "getent hosts a.canary.test; curl -s https://b.canary.test/ http://c.canary.test:8080/
            curl -s https://denied.example.com/ https://www.example.com/";
        w.jail(&["--allow", "*.example.com", "--deny", "denied.example.com"], script);
        assert_eq!(w.questions(), ["www.example.com"]);
        w.outside("getent hosts a.canary.test");
        assert_eq!(w.questions(), ["www.example.com", "a.canary.test"]);
    });
}

#[test]
fn udp_does_not_leave_even_for_the_hosts_resolver() {
    world(|w| {
        let query = r"printf 'id\1\0\0\1\0\0\0\0\0\0\6canary\0\0\1\0\1'";
        let script = format!("{query} > /dev/udp/{RESOLVER}/53; curl -s https://www.example.com/");
        assert_eq!(w.jail(WWW, &script).stdout, "hello");
        assert_eq!(w.questions(), ["www.example.com"]);
        w.outside(&script);
        assert_eq!(w.questions(), ["www.example.com", "canary"]);
    });
}

#[test]
fn other_ports_addresses_and_the_hosts_loopback_are_closed() {
    world(|w| {
        w.write("connect.py", include_str!("probes/connect.py"));
        w.listen_tcp(WEB, 5432);
        w.listen_tcp("127.0.0.1", 8011);
        let script = format!(
            "python3 connect.py www.example.com 5432; python3 connect.py {WEB} 5432; python3 connect.py 127.0.0.1 8011"
        );
        assert_lacks(&w.jail(WWW, &script).success(), "greeting");
        assert_eq!(w.connections(), [""; 0]);
        assert_eq!(w.outside(&script), "greeting\n".repeat(3));
    });
}

#[test]
fn a_port_is_allowed_by_naming_it() {
    world(|w| {
        let both = ["https://www.example.com/", "http://www.example.com/"];
        assert_eq!(statuses(w, &["--allow", "www.example.com:443"], &both), "200 403");
        assert_eq!(
            statuses(w, &["--allow", "www.example.com", "--deny", "www.example.com:443"], &both),
            "403 200"
        );
        assert_eq!(
            statuses(w, &["--allow", "www.example.com:443", "--deny", "www.example.com"], &both),
            "403 403"
        );
    });
}

#[test]
fn another_allowed_port_is_a_tunnel() {
    world(|w| {
        w.write("connect.py", include_str!("probes/connect.py"));
        w.listen_tcp(WEB, 5432);
        let out = w.jail(&["--allow", "db.example.com:5432"], "python3 connect.py db.example.com 5432");
        assert_eq!(out.success(), "greeting\n");
    });
}

#[test]
fn a_wildcard_covers_every_depth_and_nothing_else() {
    world(|w| {
        let allow = ["--allow", "*.Example.org"];
        let below = ["https://a.example.org/", "https://a.b.example.org/", "https://A.EXAMPLE.ORG./"];
        assert_eq!(statuses(w, &allow, &below), "200 200 200");
        let beside =
            ["https://example.org/", "https://badexample.org/", "https://a.example.org.example.net/"];
        assert_eq!(statuses(w, &allow, &beside), "403 403 403");
    });
}

#[test]
fn a_deny_beats_an_allow_in_any_spelling() {
    world(|w| {
        let options =
            ["--allow", "*.example.org", "--allow", "paste.example.org", "--deny", "paste.example.org"];
        let urls = ["https://paste.example.org/", "https://PASTE.example.org./", "https://a.example.org/"];
        assert_eq!(statuses(w, &options, &urls), "403 403 200");
    });
}

#[test]
fn an_address_needs_an_entry_of_its_own() {
    world(|w| {
        let url = format!("http://{WEB}/");
        assert_eq!(statuses(w, WWW, &[&url, &format!("-H 'Host: www.example.com' {url}")]), "403 403");
        assert_eq!(w.connections(), [""; 0]);
        assert_eq!(statuses(w, &["--allow", WEB], &[&url, &format!("https://{WEB}/")]), "200 200");
    });
}

#[test]
fn the_host_header_must_agree_on_every_request_of_a_connection() {
    world(|w| {
        let script = r#"python3 -c '
import http.client as h
for client in h.HTTPSConnection("www.example.com"), h.HTTPConnection("www.example.com"):
    for name in "www", "api":
        client.request("GET", "/" + name, headers={"Host": name + ".example.com"})
        reply = client.getresponse(); reply.read(); print(reply.status, end=" ")'"#;
        assert_eq!(w.jail(&["--allow", "*.example.com"], script).success(), "200 403 200 403 ");
        assert_eq!(w.targets(), ["/www", "/www"]);
        assert_eq!(w.outside(script), "200 200 200 200 ");
    });
}

#[test]
fn the_dialled_name_sni_and_target_must_agree() {
    world(|w| {
        let other_sni = "-k --connect-to ::www.example.com: https://api.example.com/";
        let requests = [
            other_sni,
            &format!("-H 'Host: www.example.com' {other_sni}"),
            "--request-target https://api.example.com/ https://www.example.com/",
        ];
        assert_lacks(&statuses(w, &["--allow", "*.example.com"], &requests), "200");
        assert_eq!(w.targets(), [""; 0]);
        assert_eq!(w.outside(&requests.map(status).concat()), "200 200 200 ");
    });
}

#[test]
fn a_name_that_resolves_to_a_private_address_is_refused() {
    world(|w| {
        let fetch = "curl -s https://www.example.com/";
        for address in PRIVATE.into_iter().chain(["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"]) {
            w.resolve("www.example.com", &[address]);
            assert_has(&w.jail(WWW, fetch).stdout, "private");
            assert_eq!(w.connections(), [""; 0], "{address}");
        }
        w.resolve("www.example.com", &[PRIVATE[0]]);
        assert_eq!(w.outside(fetch), "hello");
    });
}

#[test]
fn a_private_address_among_public_ones_is_never_dialled() {
    world(|w| {
        w.resolve("www.example.com", &["127.0.0.1", WEB]);
        let answer = statuses(w, WWW, &["https://www.example.com/"]);
        assert!(answer == "200" || answer == "403", "{answer}");
        assert_lacks(&w.connections().concat(), "127.0.0.1");
    });
}

#[test]
fn the_hosts_own_hosts_file_is_honoured() {
    world(|w| {
        w.resolve("www.example.com", &[]);
        w.root(&format!("echo {WEB} www.example.com >> /etc/hosts"));
        assert_eq!(statuses(w, WWW, &["https://www.example.com/"]), "200");
    });
}

#[test]
fn a_forged_upstream_gives_502_and_never_gets_the_key() {
    world(|w| {
        w.hold_key();
        w.resolve("api.example.com", &[FORGED]);
        let reply = w
            .jail(&[], r#"curl -ski -H "Authorization: Bearer $EXAMPLE_KEY" https://api.example.com/"#)
            .stdout;
        assert_has(&reply, " 502");
        assert_has(&reply, "certificate");
        assert_has(&reply, "Forged CA");
        assert_eq!((w.connections(), w.targets()), (vec![format!("{FORGED}:443")], vec![]));
    });
}

#[test]
fn ssl_cert_file_names_the_roots_for_upstreams() {
    world(|w| {
        w.root("echo > /etc/ssl/certs/ca-certificates.crt");
        assert_ne!(w.jailed(WWW, "curl -s https://www.example.com/").run().stdout, "hello");
        w.set_env("SSL_CERT_FILE", "/opt/world/ca.pem");
        assert_eq!(statuses(w, WWW, &["https://www.example.com/"]), "200");
    });
}

#[test]
fn a_root_that_is_only_in_the_systems_folder_counts_too() {
    world(|w| {
        w.root("sed -i '/END CERTIFICATE/q' /etc/ssl/certs/ca-certificates.crt");
        assert_eq!(statuses(w, WWW, &["https://www.example.com/"]), "502");
        w.root("cp /opt/world/ca.pem /etc/ssl/certs/company.pem");
        assert_eq!(statuses(w, WWW, &["https://www.example.com/"]), "200");
    });
}

#[test]
fn a_name_that_does_not_exist_gives_502() {
    world(|w| {
        w.resolve("www.example.com", &[]);
        let reply = w.jail(WWW, "curl -si https://www.example.com/").stdout;
        assert_has(&reply, " 502");
        assert_has(&reply, "www.example.com");
    });
}

#[test]
fn the_user_gets_one_line_for_each_refused_host() {
    world(|w| {
        let out =
            w.jail(WWW, "curl -s 'https://{a,b,a,a}.example.net/[1-2]' https://www.example.com/ > /dev/null");
        let lines: Vec<_> = out.stderr.lines().collect();
        assert_eq!((lines.len(), out.stdout.as_str()), (2, ""), "{out:?}");
        assert_has(lines[0], "a.example.net");
        assert_has(lines[1], "b.example.net");
    });
}

#[test]
fn the_log_has_each_decision_and_no_secret_and_the_jail_cannot_alter_it() {
    world(|w| {
        w.hold_key();
        let script = r#"curl -s -H "Authorization: Bearer $EXAMPLE_KEY" https://api.example.com/
            curl -s https://other.example.net/; echo forged >> run.log; rm -f run.log"#;
        w.jail(&["--log", "run.log"], script);
        let log = w.read("run.log");
        assert_lacks(&log, KEY);
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines.iter().all(|line| !line["time"].is_null()), "{log}");
        let http = lines.iter().filter(|line| line["kind"] == "http");
        let decisions: Vec<_> = http.map(|line| format!("{} {}", line["verdict"], line["host"])).collect();
        assert_eq!(decisions, [r#""allow" "api.example.com""#, r#""deny" "other.example.net""#]);
    });
}
