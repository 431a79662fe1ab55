//! Each version and habit of HTTP, and what rides on it, works through the proxy.

use hyper::Version;

use crate::world::*;

const WWW: &[&str] = &["--allow", "www.example.com"];
const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];

/// Starts `server.py` for api.example.com, whose ports 8080 and 8443 are allowed and bound to the key.
fn serve(w: &mut World, source: &str) -> Running {
    serve_with(w, "python3", "server.py", source)
}

/// Makes cert.pem and key.pem for api.example.com, and has the proxy trust them.
pub fn certify(w: &mut World) {
    w.outside(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
         -subj /CN=api -addext subjectAltName=DNS:api.example.com -addext basicConstraints=CA:FALSE",
    );
    w.set_env("SSL_CERT_FILE", &format!("{PROJECT}/cert.pem"));
}

fn serve_with(w: &mut World, program: &str, file: &str, source: &str) -> Running {
    w.write(file, source);
    certify(w);
    w.set_env("EXAMPLE_KEY", KEY);
    let hosts = "['api.example.com:8080', 'api.example.com:8443']";
    w.policy(&format!("network.allow = {hosts}\nsecret.EXAMPLE_KEY.hosts = {hosts}"));
    let server = w.command(&[program, file, "serve"]).start();
    server.wait_for("ready");
    server
}

/// What comes back for `request`, sent as it is and followed by a half-close.
fn raw(w: &World, destination: &str, request: &str) -> String {
    w.write("raw.py", include_str!("probes/raw_client.py"));
    w.jailed(WWW, &format!("python3 raw.py {destination}")).stdin(request).run().success()
}

#[test]
fn every_mix_of_versions_carries_the_same_request() {
    world(|w| {
        w.route("/", |request| Reply::ok(request.body.clone()));
        let send = |version| {
            let script = format!(
                "echo -n body | curl -sS {version} -X GET -T - -H 'Cookie: a=1' -H 'Cookie: b=2' \
                 -w ' %{{http_version}}' 'https://www.example.com/@a%2fb/c?q=%20+'"
            );
            let (reply, request) = (w.jail(WWW, &script).success(), w.requests().pop().unwrap());
            assert_eq!(request.target, "/@a%2fb/c?q=%20+");
            (reply, request)
        };
        let (reply, request) = send("--http2");
        assert_eq!((&*reply, request.version), ("body 2", Version::HTTP_11));
        assert_eq!([request.header("host"), request.header("cookie")], ["www.example.com", "a=1; b=2"]);
        w.offer_h2();
        for (flag, shown, version) in
            [("--http2", "body 2", Version::HTTP_2), ("--http1.1", "body 1.1", Version::HTTP_11)]
        {
            let (reply, request) = send(flag);
            assert_eq!((&*reply, request.version), (shown, version));
        }
        w.offer_only_h2();
        let (reply, request) = send("--http1.1");
        assert_eq!((&*reply, request.version), ("body 1.1", Version::HTTP_2));
    });
}

#[test]
fn each_stream_must_name_the_host_of_its_connection() {
    let script = r#"node -e '
const session = require("http2").connect("https://www.example.com");
const ask = headers => new Promise(done => session.request(headers).on("response", h => done(h[":status"])).resume());
Promise.all([{}, {":authority": "other.example.com"}, {host: "other.example.com"}, {":scheme": "http"}, {}].map(ask))
    .then(all => { console.log(all.join()); session.destroy() })'"#;
    world(|w| {
        w.offer_h2();
        assert_eq!(w.jail(&["--allow", "*.example.com"], script).success(), "200,403,403,403,200\n");
        assert_eq!((w.requests().len(), w.connections().len()), (2, 1));
    });
}

#[test]
fn streams_run_side_by_side_on_either_kind_of_upstream() {
    world(|w| {
        let all = std::sync::Barrier::new(30);
        w.route("/", move |_| Reply::ok(if all.wait().is_leader() { "x" } else { "" }));
        let script = "curl -sS --http2 -Z --no-progress-meter 'https://www.example.com/[1-30]'";
        assert_eq!(w.jail(WWW, script).success(), "x");
        w.offer_h2();
        assert_eq!(w.jail(WWW, script).success(), "x");
        assert_eq!(w.connections().len(), 31);
    });
}

#[test]
fn large_bodies_arrive_whole_side_by_side_in_every_mix_of_versions() {
    world(|w| {
        w.route("/", |request| Reply::ok(request.body.clone()));
        let echo = |version| {
            let script = format!(
                "cd /tmp && seq -f 'line %g' 150000 >sent && curl -sS {version} -Z --no-progress-meter -H Expect: \
                 --data-binary @sent -o 'got#1' 'https://www.example.com/[1-3]' && cat got1 got2 got3 >got && \
                 cat sent sent sent | cmp - got"
            );
            w.jail(WWW, &script).success();
        };
        echo("--http2");
        w.offer_h2();
        for version in VERSIONS {
            echo(version);
        }
    });
}

#[test]
fn grpc_streams_both_ways_with_trailers_and_the_key() {
    world(|w| {
        let server = serve(w, include_str!("probes/grpc_echo.py"));
        assert_eq!(w.jail(&[], "python3 server.py call").success(), "OK no such thing\n".repeat(2));
        server.wait_for(KEY);
    });
}

#[test]
fn a_websocket_gets_the_key_and_never_returns_it() {
    world(|w| {
        let server = serve(w, include_str!("probes/websocket_echo.py"));
        assert_eq!(w.jail(&[], "python3 server.py call").success(), "4000 True []\n");
        server.wait_for(KEY);
    });
}

#[test]
fn a_websocket_message_cannot_send_the_provider_to_another_host() {
    world(|w| {
        let _server = serve(w, include_str!("probes/websocket_echo.py"));
        assert_has(&w.jail(&[], "python3 server.py name_hosts").success(), "drop.example.net");
        w.write("models.toml", "include = ['preset:model-apis']");
        let out = w.jail(&["--policy", "models.toml"], "python3 server.py name_hosts");
        assert_eq!(out.stdout, "{\"tools\": [{\"server_url\": \"https://api.example.com:8443/\"}]}\n");
        assert_has(&out.stderr, "connect to drop.example.net");
    });
}

#[test]
fn a_secret_is_stripped_from_websocket_messages() {
    world(|w| {
        let _server = serve(w, include_str!("probes/websocket_echo.py"));
        w.write("sender.py", include_str!("probes/websocket_sender.py"));
        let secret = "q7Vd2mXk9LpR4sTz8WbN3cYh6JfG";
        let echoes = |text: &str| format!("a {text} b\n{text}\nb'\\xff{text}'\n");
        let script = format!("python3 sender.py {secret}");
        assert_eq!(w.jail(&[], &script).success(), echoes(secret));
        w.write(".env", format!("SECRET_KEY={secret}"));
        assert_eq!(w.jail(&[], &script).success(), echoes("REDACTEDbyEGRESSJAILXXXXXXXX"));
    });
}

#[test]
fn a_frame_in_the_same_write_as_the_101_arrives() {
    world(|w| {
        let _server = serve(w, include_str!("probes/scripted_origin.py"));
        let request = "GET /greeting HTTP/1.1\r\nHost: api.example.com\r\nUpgrade: websocket\r\n\r\n";
        assert_has(&raw(w, "api.example.com 8080", request), "\x03yes");
    });
}

#[test]
fn another_upgrade_is_relayed_only_where_nothing_is_inspected() {
    world(|w| {
        w.hold_key();
        w.route("/", |request| match request.header("upgrade") {
            "" => Reply::ok("not offered"),
            offer => Reply::ok("").status(101).header("upgrade", offer),
        });
        let ask = |host: &str, protocol: &str| {
            let head = format!(
                "GET / HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"
            );
            raw(w, &format!("{host} 80"), &(head + "sent early"))
        };
        assert_has(&ask("www.example.com", "SPDY/3.1"), "\r\n\r\nsent early");
        assert_has(&ask("api.example.com", "SPDY/3.1"), "x-egressjail-denied: protocol");
        assert_has(&ask("www.example.com", "h2c"), "not offered");
    });
}

#[test]
fn ambiguous_framing_is_refused() {
    world(|w| {
        let post = |headers: &str| {
            let request = format!("POST / HTTP/1.1\r\nHost: www.example.com\r\n{headers}\r\n\r\n0\r\n\r\n");
            raw(w, "www.example.com 80", &request)
        };
        for headers in [
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked\r\nContent-Length: 5",
            "Content-Length: 5\r\nContent-Length: 4",
            "Content-Length: +5",
            "Transfer-Encoding: chunked, chunked",
            "Transfer-Encoding: identity",
            "Transfer-Encoding : chunked",
            "X: y\r\n Transfer-Encoding: chunked",
        ] {
            assert!(post(headers).starts_with("HTTP/1.1 40"), "{headers}");
        }
        assert!(w.connections().is_empty(), "a connection left the jail");
        assert_has(&post("Content-Length: 5"), "hello");
        assert_has(&post("Transfer-Encoding: chunked"), "hello");
    });
}

#[test]
fn old_and_unusual_clients_are_served() {
    world(|w| {
        assert_has(&raw(w, "www.example.com 80", "GET / HTTP/1.0\r\n\r\n"), "hello");
        assert_eq!(w.requests()[0].header("host"), "www.example.com");
        let pipelined = "GET / HTTP/1.1\r\nHost: www.example.com\r\n\r\n".repeat(3);
        assert_eq!(raw(w, "www.example.com 80", &pipelined).matches("hello").count(), 3);
        let script = r"printf 'GET / HTTP/1.0\r\n\r\n' | openssl s_client -quiet -alpn odd -connect www.example.com:443";
        assert_has(&w.jail(WWW, script).success(), "hello");
    });
}

#[test]
fn replies_without_a_plain_body_pass_unchanged() {
    world(|w| {
        w.hold_key();
        w.route("/204", |_| Reply::stream(|_| ()).status(204));
        w.route("/304", |_| Reply::stream(|_| ()).status(304));
        w.route("/range", |request| Reply::ok(request.header("range").to_owned()).status(206));
        w.route("/packed", |_| Reply::ok("opaque").header("content-encoding", "compress"));
        for _ in ["an HTTP/1.1 upstream", "an HTTP/2 upstream"] {
            for version in VERSIONS {
                let script = format!(
                    "get() {{ curl -sS {version} -w ' %{{http_code}} ' \"$@\"; }}; at=https://api.example.com
                     get -r 1-2 $at/{{204,304,range,packed}}; get -I $at/ | grep -ic 'content-length: 5'"
                );
                assert_eq!(w.jail(&[], &script).success(), " 204  304 bytes=1-2 206 opaque 200 1\n");
            }
            w.offer_h2();
        }
    });
}

#[test]
fn an_early_reply_reaches_a_client_that_is_still_sending() {
    world(|w| {
        let _server = serve(w, include_str!("probes/scripted_origin.py"));
        let put = |options: &str, report: &str| {
            let url = "https://api.example.com:8443/early";
            w.jail(
                &[],
                &format!("truncate -s 50M /tmp/b; curl -sS {options} -T /tmp/b -w ' %{{{report}}}' {url}"),
            )
            .success()
        };
        for version in VERSIONS {
            assert_eq!(put(&format!("{version} -H Expect:"), "http_code"), "big 413");
        }
        assert_eq!(put("--http1.1 -H 'Expect: 100-continue' --expect100-timeout 30", "size_upload"), "big 0");
    });
}

#[test]
fn a_client_that_expects_100_continue_gets_it() {
    world(|w| {
        let script = "curl -sSi --http1.1 -H 'Expect: 100-continue' -d body https://www.example.com/";
        assert!(
            w.jail(WWW, script).success().starts_with("HTTP/1.1 100 Continue"),
            "the interim reply did not come first"
        );
        assert_eq!(w.requests()[0].text(), "body");
    });
}

#[test]
fn a_cut_reply_is_an_error_in_every_version() {
    world(|w| {
        let _server = serve(w, include_str!("probes/scripted_origin.py"));
        for version in ["--http1.0", "--http1.1", "--http2"] {
            let get = |path| w.jail(&[], &format!("curl -sS {version} https://api.example.com:8443/{path}"));
            for (path, is_whole) in
                [("length", false), ("chunks", false), ("unframed", false), ("whole", true), ("events", true)]
            {
                let out = get(path);
                assert_eq!((&*out.stdout, out.code == 0), ("123", is_whole), "{version} {path}");
            }
            assert_has(&get("silent").stdout, "it gave no valid reply");
        }
        assert_ne!(w.jail(&[], "curl -s --http1.0 http://api.example.com:8080/chunks").code, 0);
        assert_eq!(w.jail(&[], "curl -sS http://api.example.com:8080/unframed").success(), "123");
    });
}

#[test]
fn an_http2_upstream_may_reply_early_reset_a_stream_or_go_away() {
    world(|w| {
        let _server = serve_with(w, "node", "server.js", include_str!("probes/h2_origin.js"));
        for version in VERSIONS {
            let curl = |rest| {
                let start = "truncate -s 50M /tmp/b; at=https://api.example.com:8443; curl -sS";
                w.jail(&[], &format!("{start} {version} {rest}"))
            };
            assert_eq!(curl("-H Expect: -T /tmp/b -w ' %{http_code}' $at/early").success(), "123 413");
            assert_ne!(curl("$at/reset").code, 0);
            assert_eq!(curl("$at/goaway $at/goaway $at/").success(), "123".repeat(3));
        }
    });
}

#[test]
fn quic_is_refused_rather_than_ignored() {
    let script = r#"python3 -c '
import socket
udp = socket.socket(type=socket.SOCK_DGRAM); udp.settimeout(30)
udp.connect(("www.example.com", 443)); udp.send(bytes(1200)); udp.recv(1)'"#;
    world(|w| assert_has(&w.jail(WWW, script).stderr, "ConnectionRefusedError"));
}

#[test]
fn an_upstream_is_reached_by_whichever_family_works() {
    world(|w| {
        w.root("ip address add 2001:db8::10/128 dev lo nodad");
        // The world has no route to the first address of the last two.
        for addresses in [&["2001:db8::10"][..], &["192.0.2.1", "2001:db8::10"], &["2001:db8:1::1", WEB]] {
            w.resolve("www.example.com", addresses);
            assert_eq!(w.jail(WWW, "curl -sS https://www.example.com/").success(), "hello");
        }
        assert_eq!(w.connections(), ["2001:db8::10:443", "2001:db8::10:443", &format!("{WEB}:443")]);
    });
}
