use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::KEY;
use super::rig::{BOUND, Rig};

const BEARER: &str = "-H \"Authorization: Bearer $KEY\"";

fn reply(headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 200 OK\r\n{headers}Connection: keep-alive\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

fn hello(_: &str, _: usize) -> Vec<u8> {
    reply("", b"hello")
}

#[tokio::test]
async fn a_request_arrives_as_written_on_a_reused_connection() {
    let rig = Rig::start(BOUND, true, hello).await;
    let headers = "-H 'User-Agent:' -H 'Accept:' -H 'Upgrade: h2c' -H 'zZ: 1' -H 'Aa: 2'";
    let output = rig.curl(&format!("-i {headers} $URL/@a%2fb?q=1 $URL/second")).await;
    assert_eq!(output.as_bytes(), [&hello("", 0).repeat(2), &b" 0"[..]].concat());
    assert_eq!(rig.curl("$URL/third").await, "hello 0");
    let seen = rig.seen.all();
    assert_eq!(
        seen[1],
        format!("GET /@a%2fb?q=1 HTTP/1.1\r\nHost: localhost:{}\r\nzZ: 1\r\nAa: 2\r\n\r\n", rig.port)
    );
    assert_eq!(seen.len(), 4, "{seen:?}");
    assert_eq!(rig.log.all(), ["Allow /@a%2fb 200", "Allow /second 200", "Allow /third 200"]);
}

#[tokio::test]
async fn the_key_goes_only_to_its_place() {
    let rig = Rig::start(BOUND, true, hello).await;
    let basic = |pair: String| format!("Basic {}\r", BASE64_STANDARD.encode(pair));
    for (arguments, expected) in [
        (format!("{BEARER} $URL/v1/a"), format!("Bearer {KEY}\r")),
        ("-H \"authorization: token $KEY\" $URL/v1/a".into(), format!("token {KEY}\r")),
        ("-H \"authorization: $KEY\" $URL/v1/a".into(), format!(": {KEY}\r")),
        ("-u me:$KEY $URL/v1/a".into(), basic(format!("me:{KEY}"))),
        ("-u $KEY: $URL/v1/a".into(), basic(format!("{KEY}:"))),
        (format!("{BEARER} $URL/keys"), rig.placeholder.clone()),
        (format!("{BEARER} --path-as-is $URL/v1/../keys"), rig.placeholder.clone()),
        (format!("{BEARER} -X TRACE $URL/v1/a"), rig.placeholder.clone()),
        (format!("{BEARER} http://localhost:$PORT/v1/a"), rig.placeholder.clone()),
        ("-H \"X-Note: $KEY\" $URL/v1/a".into(), rig.placeholder.clone()),
    ] {
        assert_eq!(rig.curl(&arguments).await, "hello 0");
        assert!(rig.seen.all().pop().unwrap().contains(&expected), "{arguments}");
        assert_eq!(rig.log.all().pop().unwrap().ends_with(" KEY"), expected != rig.placeholder);
    }
}

#[tokio::test]
async fn a_refusal_is_readable_and_dials_nothing() {
    for (policy, arguments, reason, words) in [
        ("", "$URL", "unlisted", "--allow localhost:"),
        (
            "",
            "-H Expect: --data-binary @<(head -c 8M /dev/zero) http://localhost:$PORT",
            "unlisted",
            "useless",
        ),
        ("network.deny = 'localhost'", "$URL", "denied", "policy.toml:1"),
        (
            "network.allow = 'localhost:PORT'\nsecret.K.hosts = 'localhost:PORT'",
            "$URL",
            "address",
            "loopback",
        ),
        (BOUND, "-H 'Host: other.test' $URL", "mismatch", "Host header"),
        (BOUND, "-H 'Host: localhost:1' $URL", "mismatch", "Host header"),
        (BOUND, "-H 'Host: localhost' https://other.test:$PORT", "mismatch", "TLS server name"),
        (BOUND, "--request-target https://other.test/ $URL", "mismatch", "target"),
        (BOUND, "-X CONNECT --request-target localhost:$PORT $URL", "protocol", "CONNECT"),
    ] {
        let rig = Rig::start(policy, true, hello).await;
        let output = rig.curl(&format!("-i {arguments}")).await;
        for part in ["HTTP/1.1 403", &format!("x-egressjail-denied: {reason}"), words, "\n 0"] {
            assert!(output.contains(part), "{arguments}: {output}");
        }
        assert!(rig.seen.all().is_empty());
        assert!(matches!(&rig.log.all()[..], [line] if line.starts_with(&format!("Deny {reason}"))));
    }
}

#[tokio::test]
async fn every_request_of_a_connection_is_checked() {
    let rig = Rig::start(BOUND, true, hello).await;
    let mut client = rig.connect().await;
    let request = |more| format!("GET /a HTTP/1.1\r\nHost: localhost\r\n{more}\r\n");
    let requests = [request(""), request("Host: other.test\r\n"), request("bad header\r\n")];
    client.write_all(requests.concat().as_bytes()).await.unwrap();
    client.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(rig.log.all(), ["Allow /a 200", "Deny mismatch /a 403", "Deny protocol"]);
}

#[tokio::test]
async fn a_forged_upstream_gets_nothing() {
    let rig = Rig::start(BOUND, false, hello).await;
    let output = rig.curl(&format!("-i {BEARER} $URL/v1/a")).await;
    assert!(output.contains(" 502 ") && output.contains("issuer: \"egressjail run "), "{output}");
    assert_eq!(
        (rig.seen.all(), rig.log.all()),
        (vec!["connect".into()], vec!["Allow upstream /v1/a 502".into()])
    );
}

#[tokio::test]
async fn only_a_harmless_request_is_repeated() {
    let rig =
        Rig::start(BOUND, true, |_, earlier| if earlier == 0 { hello("", 0) } else { Vec::new() }).await;
    assert_eq!(rig.curl("$URL/a $URL/b").await, "hellohello 0");
    assert!(rig.curl("-i -X POST $URL/once").await.contains(" 502 "));
    assert_eq!(rig.seen.all().iter().filter(|head| head.contains("/once")).count(), 1);
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_reflected_key_becomes_its_placeholder() {
    let rig = Rig::start(BOUND, true, |head, _| match head.split(['/', ' ']).nth(3).unwrap() {
        "head" => format!("HTTP/1.1 200 {KEY}\r\nX-Echo: {KEY}\r\n{KEY}: 1\r\n\r\n{KEY} s").into(),
        "gzip" => reply("Content-Encoding: gzip\r\n", &gzip(format!("{KEY} ").repeat(5000).as_bytes())),
        "trailer" => format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: x\r\n\r\n0\r\nx: {KEY}\r\n\r\n"
        )
        .into(),
        "unknown" => reply("Content-Encoding: compress\r\n", b"opaque"),
        _ => reply("", head.as_bytes()),
    })
    .await;
    let fetch = async |path: &str| rig.curl(&format!("--compressed {BEARER} $URL/v1/{path}")).await;
    let shown = &rig.placeholder;
    assert_eq!(fetch("gzip").await, format!("{shown} ").repeat(5000) + " 0");
    assert!(fetch("unknown -i").await.contains(" 502 "));
    assert!(fetch("echo -H 'Accept-Encoding: dcz, gzip'").await.contains("Accept-Encoding: gzip\r"));
    assert!(fetch("trailer -i -H 'TE: trailers'").await.contains(&format!("x: {shown}")));
    let output = fetch("head -i").await;
    assert!(output.ends_with(&format!("{shown} s 0")) && !output.contains(KEY), "{output}");
    for user in ["a", "ab", "abc"] {
        let sent = BASE64_STANDARD.encode(format!("{user}:{shown}"));
        assert!(rig.curl(&format!("-u {user}:$KEY $URL/v1/echo")).await.contains(&sent), "{user}");
    }
    fetch(KEY).await;
    assert_eq!(rig.log.all().pop().unwrap(), format!("Allow /v1/{0:X<1$} 200 KEY", scan::MARKER, KEY.len()));
}

#[tokio::test]
async fn a_cut_body_never_looks_whole() {
    let rig = Rig::start(BOUND, true, |head, _| match head.split(' ').nth(1).unwrap() {
        "/length" => b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc".into(),
        "/chunks" => b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n".into(),
        _ => reply("Content-Encoding: gzip\r\n", &gzip(b"some text")[..18]),
    })
    .await;
    for path in ["length", "chunks", "gzip"] {
        assert!(!rig.curl(&format!("--compressed $URL/{path}")).await.ends_with(" 0"), "{path}");
    }
}

#[tokio::test]
async fn another_port_is_a_tunnel_or_a_reset() {
    for (policy, expected, logged) in
        [(BOUND.lines().next().unwrap(), Some("ping"), "Allow "), ("", None, "Deny unlisted")]
    {
        let rig = Rig::start(policy, true, |head, _| head.into()).await;
        let (mut client, mut answer) = (rig.connect().await, String::new());
        client.write_all(b"ping").await.unwrap();
        client.shutdown().await.unwrap();
        assert_eq!(client.read_to_string(&mut answer).await.ok().map(|_| &*answer), expected);
        assert_eq!(rig.log.all(), [logged]);
    }
}
