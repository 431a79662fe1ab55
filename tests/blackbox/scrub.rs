//! A real value that an upstream sends back reaches the jail as its placeholder, however it is wrapped.

use crate::world::*;

const FETCH: &str = r#"curl -sS -H "Authorization: Bearer $EXAMPLE_KEY""#;

#[test]
fn in_every_compression_split_anywhere() {
    world(|w| {
        w.hold_key();
        let filler = w.outside("seq 30000");
        w.write("plain", format!("{KEY} {filler} {KEY}"));
        let zlib =
            "python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))'";
        for (coding, compress) in
            [("gzip", "gzip"), ("deflate", zlib), ("br", "brotli -q 5"), ("zstd", "zstd")]
        {
            w.outside(&format!("{compress} < plain > packed"));
            let packed = std::fs::read(w.path("packed")).expect("it was just written");
            for (route, length) in [("whole", packed.len()), ("cut", packed.len() - 9)] {
                let packed = packed[..length].to_vec();
                w.route(&format!("/{coding}/{route}"), move |_| {
                    let packed = packed.clone();
                    Reply::stream(move |send| packed.chunks(997).for_each(send))
                        .header("content-encoding", coding)
                });
            }
            let fetch = format!("{FETCH} --compressed https://api.example.com/{coding}");
            assert_eq!(w.outside(&format!("{fetch}/whole")), w.read("plain"));
            let seen = w.jail(&[], &format!("echo $EXAMPLE_KEY; {fetch}/whole")).success();
            let (placeholder, body) = seen.split_once('\n').expect("two parts");
            assert!(body == format!("{placeholder} {filler} {placeholder}"), "{coding}");
            assert_ne!(w.jail(&[], &format!("{fetch}/cut")).code, 0, "{coding}");
        }
    });
}

#[test]
fn escaped_for_a_url_or_for_json() {
    world(|w| {
        w.hold_key();
        w.set_env("EXAMPLE_KEY", "wJalr/K7MDENG+bPxRfiCY=");
        w.route("/", |_| Reply::ok(r"wJalr%2FK7MDENG%2BbPxRfiCY%3D wJalr\/K7MDENG+bPxRfiCY= end"));
        let fetch = format!("{FETCH} https://api.example.com/");
        assert_has(&w.outside(&fetch), "K7MDENG");
        let seen = w.jail(&[], &fetch).success();
        assert!(seen.ends_with(" end") && !seen.contains("K7MDENG"), "{seen}");
    });
}
