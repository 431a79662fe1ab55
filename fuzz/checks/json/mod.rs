//! The one-pass reader, and each check that is built on it, gives the verdict of a plain reading with serde_json.

mod made_up;
mod plain;

use std::sync::LazyLock;

use json::{Json, JsonError, MAX_JSON_DEPTH};
use policy::{Host, Layer, Policy};
use proxy::parsers::{scan_context, sealed_ranges, strip_turn};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::pieces::Dice;
use crate::websocket::PROXY;
use crate::{VALUE, holds, planted};

/// [`plain::fetch_fault`] has the same fields.
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "network.allow = 'near'
        [[provider_fetch.api]]
        paths = ['/']
        urls = ['a.b', 'a.b.url', 'a.a.url']
        servers = ['b.url', 'url']
        tools = [{ at = 'tools', type = 'fetch', hosts = 'hosts' }]";
    Policy::new(vec![Layer::parse("p", text).unwrap()]).unwrap()
});

pub fn check(input: &[u8]) {
    compare(&planted(input));
    compare(&made_up::text(&mut Dice::of(input)));
}

fn compare(text: &[u8]) {
    let raw = serde_json::from_slice::<&RawValue>(text).ok();
    assert_eq!(Json::parse_unjudged(text).ok().map(Json::text), raw.map(RawValue::get));

    let key_fault = raw.and_then(|raw| plain::key_fault(raw, MAX_JSON_DEPTH));
    match Json::parse(text) {
        Err(JsonError::Syntax(..)) => assert!(raw.is_none()),
        parsed => assert!(raw.is_some() && parsed.err() == key_fault),
    }

    // serde_json takes an object with this key for a value of its own.
    if !holds(text, "$serde_json") {
        let tree = serde_json::from_slice::<Value>(text).ok().filter(|_| key_fault.is_none());
        let count = tree.as_ref().map_or(usize::MAX, plain::count_values);
        assert_eq!(json::tree(text, count).ok(), tree);
        assert!(json::tree(text, count - 1).is_err());
    }

    let refusal = POLICY.check_provider_fetch(&POLICY.apis_at("/"), text).err();
    match (refusal.map(|it| it.detail), plain::fetch_fault(raw)) {
        (Some(detail), Some(words)) => assert!(detail.contains(words), "{detail}, and not {words}"),
        (detail, words) => assert_eq!(detail.as_deref(), words),
    }

    let sealed = raw.map(|raw| plain::sealed_ranges(text, raw));
    assert_eq!(sealed_ranges(text), sealed);
    if let Some(sealed) = sealed {
        check_stripping(text, &sealed);
    }
}

/// What is sealed stays, the secret goes from all the rest, and the text is still JSON.
fn check_stripping(text: &[u8], sealed: &[std::ops::Range<usize>]) {
    let (mut scan_context, mut clean) = (scan_context(&PROXY, &Host::parse("b").unwrap()), text.to_vec());
    let Ok(changed) = strip_turn(&mut scan_context, &mut clean, "a turn") else { return };
    assert!(changed || clean == text);
    serde_json::from_slice::<&RawValue>(&clean).unwrap();
    for range in sealed {
        assert_eq!(clean[range.clone()], text[range.clone()]);
        clean[range.clone()].fill(b' ');
    }
    assert!(!holds(&clean, VALUE));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn made_up_texts_get_the_same_verdicts() {
        let mut dice = Dice::of(b"seed");
        for _ in 0..8000 {
            let text = made_up::text(&mut dice);
            let compared = std::panic::catch_unwind(|| compare(&text));
            assert!(compared.is_ok(), "on the text \"{}\"", text.escape_ascii());
        }
    }

    #[test]
    fn each_depth_limit_is_where_it_was() {
        for depth in [3, 4, 5, 11, 12, 13, 126, 127, 128, MAX_JSON_DEPTH - 1, MAX_JSON_DEPTH, 5000] {
            let inner = r#"{"url": "https://far/", "encrypted_content": "QUJD"}"#;
            for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
                compare([&open.repeat(depth), inner, &close.repeat(depth)].concat().as_bytes());
            }
        }
    }

    /// The scan works in windows of 256 KiB, and lets out all but the last 8 KiB of each.
    #[test]
    fn a_secret_is_stripped_wherever_a_window_ends() {
        for end in [248 << 10, 256 << 10] {
            for back in (0..100).step_by(3) {
                let filler = "\\\"a\\\\ ".repeat((end - back) / 6);
                let image = format!(r#"{{"media_type": "image/png", "data": "{VALUE}"}}"#);
                compare(format!(r#"["{filler}{VALUE}", {image}, "{filler}", 1, "{VALUE}"]"#).as_bytes());
            }
        }
    }
}
