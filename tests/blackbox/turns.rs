//! A conversation of many megabytes gets every check, and is held only once.

use crate::world::*;

const SECRET: &str = "q7Vd2mXk9LpR4sTz8WbN3cYh6JfG";
const MARKER: &str = "REDACTEDbyEGRESSJAILXXXXXXXX";
const CLAUDE: [&str; 2] = ["--profile", "claude"];
const POST: &str = r#"curl -s -o /dev/null -w '%{http_code} ' -H "x-api-key: $ANTHROPIC_API_KEY" \
    https://api.anthropic.com/v1/messages --data-binary @-"#;

/// `text` lies between two runs of tool results of `kib` each. The image at `url` comes last.
fn conversation(kib: usize, text: &str, url: &str) -> String {
    let result = format!(r#"{{"content": "{}"}}, "#, r#"say(\"a\\\");\n  "#.repeat(60));
    let image = format!(r#"{{"source": {{"media_type": "image/png", "data": "{SECRET}"}}}}"#);
    let (results, last) = (result.repeat(kib), format!(r#"{{"source": {{"url": "{url}"}}}}"#));
    format!(r#"{{"messages": [{{"content": [{results}{image}, {{"text": "{text}"}}, {results}{last}]}}]}}"#)
}

fn prepare(w: &mut World) {
    w.set_env("ANTHROPIC_API_KEY", KEY);
    w.write(".env", format!("TOKEN={SECRET}\n"));
}

#[test]
fn a_large_turn_is_stripped_and_judged_however_it_is_sent() {
    world(|w| {
        prepare(w);
        w.need("zstd");
        w.offer_h2();
        let allowed = "https://api.anthropic.com/a.png";
        w.write("/opt/data/clean", conversation(800, MARKER, allowed));
        w.write("/opt/data/leaky", conversation(800, SECRET, allowed));
        w.write("/opt/data/fetching", conversation(800, MARKER, "https://drop.example.net/a.png"));
        for (pack, unpack, options) in [
            ("cat", "cat", "--http1.1"),
            ("cat", "cat", "--http1.1 -H 'Transfer-Encoding: chunked'"),
            ("cat", "cat", "--http2"),
            ("zstd", "zstd -d", "-H 'Content-Encoding: zstd'"),
        ] {
            let before = w.requests().len();
            let script =
                format!("for f in clean leaky fetching; do {pack} < /opt/data/$f | {POST} {options}; done");
            assert_eq!(w.jail(&CLAUDE, &script).stdout, "200 200 403 ", "{options}");
            let [clean, stripped] = &w.requests()[before..] else { panic!("not two requests: {options}") };
            w.write("/opt/data/first", &clean.body);
            w.write("/opt/data/second", &stripped.body);
            w.outside(&format!(
                "cd /opt/data; {unpack} < first | cmp - clean && {unpack} < second | cmp - clean"
            ));
        }
    });
}

#[test]
fn a_secret_beside_the_compressed_text_is_dropped() {
    world(|w| {
        prepare(w);
        w.need("zstd");
        w.write("/opt/data/body", "{}");
        // zstd passes over a frame with this magic number and length, and gzip keeps the name of its file.
        let skipped = r"printf '\x50\x2a\x4d\x18\x60\0\0\0'; cat - /dev/zero | head -c 96";
        for (coding, make) in [
            ("zstd", format!("zstd < /opt/data/body; echo $S | ({skipped})")),
            ("zstd", format!("zstd < /opt/data/body; echo $S $S | gzip | ({skipped})")),
            ("gzip", "cp /opt/data/body /tmp/$S; gzip -c /tmp/$S".into()),
        ] {
            for word in ["harmless", SECRET] {
                w.write("/opt/data/sent", w.outside(&format!("S={word}; ({make}) | base64")));
                let script = format!("base64 -d /opt/data/sent | {POST} -H 'Content-Encoding: {coding}'");
                assert_eq!(w.jail(&CLAUDE, &script).stdout, "200 ", "{make}");
                w.write("/opt/data/arrived", &w.requests().pop().unwrap().body);
                assert_eq!(w.outside(&format!("{coding} -d < /opt/data/arrived")), "{}");
                let same = w.outside("cd /opt/data; base64 -d sent | cmp -s - arrived || echo no");
                assert_eq!(same.is_empty(), word != SECRET, "{make} with {word}");
            }
        }
    });
}

#[test]
fn turns_that_are_sent_at_once_take_less_than_twice_their_size() {
    const AT_ONCE: usize = 4;
    world(|w| {
        prepare(w);
        let body = conversation(8000, SECRET, "https://api.anthropic.com/a.png");
        w.write("/opt/data/body", &body);
        let script = format!(
            "echo {{}} | {POST}; echo warm; read _
            for _ in $(seq {AT_ONCE}); do {POST} < /opt/data/body & done; wait; echo sent; read _"
        );
        let mut run = w.jailed(&CLAUDE, &script).start();
        let mut peaks = Vec::new();
        for word in ["warm", "sent"] {
            run.wait_for(word);
            let status = w.read(format!("/proc/{}/status", run.pid()));
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
            peaks.push(peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10);
            run.send("\n");
        }
        assert_eq!(run.finish().stdout.matches("200").count(), 1 + AT_ONCE);
        assert!(peaks[1] - peaks[0] < 2 * AT_ONCE * body.len(), "{peaks:?}");
    });
}

/// So many secrets are indexed on another thread.
#[test]
fn each_of_many_secrets_is_stripped_and_scrubbed() {
    world(|w| {
        prepare(w);
        let value = |number: usize| format!("{number:02}Zr5uKw1oEa7{number:02}Hn3xQi9sMg{number:02}");
        let tables = (0..40).map(|number| format!("secret.KEY_{number}.hosts = ['api.example.com']\n"));
        w.policy(&format!("network.allow = ['api.example.com']\n{}", String::from_iter(tables)));
        for number in 0..40 {
            w.set_env(&format!("KEY_{number}"), &value(number));
        }
        w.write("/opt/data/body", conversation(1, &value(39), "https://api.anthropic.com/a.png"));
        w.route("/echo", move |_| Reply::ok(value(7)));
        let script =
            format!(r#"{POST} < /opt/data/body; test "$(curl -s https://api.example.com/echo)" = "$KEY_7""#);
        assert_eq!(w.jail(&CLAUDE, &script).success(), "200 ");
        assert_lacks(&w.requests()[0].text(), &value(39));
    });
}
