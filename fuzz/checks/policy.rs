//! Whatever a cloned repository's policy says, it is shown as plain text, and opens nothing until it is trusted.

use policy::{Host, Layer, Policy, Request, SshTarget, SshVerdict, Verdict, audit, lines_in_force};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let layer = match Layer::parse("p", text) {
        Ok(layer) => layer,
        Err(error) => return error.to_string().splitn(2, '\n').for_each(assert_plain),
    };
    layer.describe().iter().chain(&layer.warnings()).for_each(|line| assert_plain(line));
    let (tight, layers) = (layer.tightening(), vec![layer]);
    audit(&layers).iter().for_each(|warning| assert_plain(&warning.message));
    lines_in_force(&layers, Vec::new()).unwrap().iter().for_each(|line| assert_plain(&line.shown()));

    assert!(!tight.widens());
    let (trusted, untrusted) = (Policy::new(layers), Policy::new(vec![tight]).unwrap());
    assert!(untrusted.secrets().is_empty() && untrusted.logins().is_empty() && !untrusted.nesting());
    assert!(untrusted.files().writable.is_empty() && untrusted.env().pass.is_empty());
    let words = text.split(['"', '\'']).skip(1).step_by(2);
    for (host, port) in words.flat_map(|word| Host::parse_with_port(&word.replace('*', "a"))).take(8) {
        let request = Request::new("GET", "/v1/a", false);
        let decide = |policy: &Policy| policy.decide_request(&host, port.unwrap_or(443), &request);
        let _ = trusted.as_ref().map(decide);
        assert!(!matches!(decide(&untrusted), Verdict::Allow(_)));
        let target = SshTarget {
            alias: host.clone(),
            given_port: port,
            host,
            port: port.unwrap_or(22),
            user: "git".into(),
        };
        let _ = trusted.as_ref().map(|policy| policy.decide_ssh(&target, "ls"));
        assert!(!matches!(untrusted.decide_ssh(&target, "ls"), SshVerdict::Allow(_)));
    }
}

fn assert_plain(line: &str) {
    assert!(!line.contains(|c: char| c.is_control() || c == '\u{202e}'), "{line:?}");
}
