//! Refuses credentials that are not the user's on a host with a bound secret. With a key of its own, an
//! adversary could store the user's data in its account there.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hyper::header::{AUTHORIZATION, COOKIE, HeaderMap, SEC_WEBSOCKET_PROTOCOL, SET_COOKIE};
use hyper::http::request::Parts;
use parking_lot::Mutex;
use policy::{Host, SecretRule};

use crate::Proxy;
use crate::connection::Connection;
use crate::key_names::{
    Name, classify, decoded, folded, folded_bytes, is_long, is_plain_cookie, key_prefix, words,
};
use crate::limits::{MAX_COOKIES, MIN_SECRET_BYTES};
use crate::refusal::{Reason, Refusal};
use crate::request::tokens;
use crate::secret::{basic_pair, split_at_first};
use crate::sigv4::Claim;

/// What may pass besides placeholders.
#[derive(Default)]
pub struct Admitted {
    /// Values that the user handed to the jail.
    keys: Mutex<Vec<String>>,
    /// Keyed hashes of the cookies that bound hosts have set, oldest first.
    cookies: Mutex<VecDeque<u64>>,
    hasher: RandomState,
    /// With the count of the vault's changes that they were listed at.
    placeholders: Mutex<Option<(u64, Arc<HashSet<String>>)>>,
}

impl Proxy {
    pub(crate) fn admitted_keys(&self) -> Vec<String> {
        self.admitted.keys.lock().iter().cloned().collect()
    }

    /// Names values that the user gave to the jail on purpose, so that they count as the user's own keys.
    pub fn admit(&self, keys: impl IntoIterator<Item = String>) {
        let keys = keys.into_iter().map(|key| key.trim().to_owned());
        self.admitted.keys.lock().extend(keys.filter(|key| !key.is_empty()));
    }

    fn placeholders(&self) -> Arc<HashSet<String>> {
        let (changes, mut cached) = (self.vault.changes(), self.admitted.placeholders.lock());
        cached.take_if(|(built_at, _)| *built_at != changes);
        let build = || {
            let held = self.secrets.iter().map(|secret| secret.placeholder().to_owned());
            let all = held.chain(self.vault.values().into_iter().map(|value| value.shown().to_owned()));
            (changes, Arc::new(all.collect()))
        };
        cached.get_or_insert_with(build).1.clone()
    }
}

pub fn check(Connection { proxy, host, bound, .. }: &Connection, head: &Parts) -> Result<(), Refusal> {
    let rules = Vec::from_iter(bound.rules(proxy));
    let Some(first) = rules.first().filter(|_| !rules.iter().any(|rule| rule.places.other_keys)) else {
        return Ok(());
    };
    let (name, origin) = (&first.name, &first.origin);
    let search = Search { admitted: &proxy.admitted, host, rules, placeholders: proxy.placeholders() };
    let Some(place) = search.find(head) else { return Ok(()) };
    let detail = format!("the secret {name} is bound to this host, and {place} holds some other credential");
    Err(Refusal { rule: Some(origin.clone()), ..Refusal::new(Reason::ForeignKey, detail) })
}

/// Remembers the cookies of a reply, so that they may be sent back.
pub fn note_cookies(Connection { proxy, host, bound, .. }: &Connection, reply: &HeaderMap) {
    if !reply.contains_key(SET_COOKIE) || bound.rules(proxy).next().is_none() {
        return;
    }
    let mut cookies = proxy.admitted.cookies.lock();
    for line in reply.get_all(SET_COOKIE) {
        let hash = proxy.admitted.hash(host, split_at_first(line.as_bytes(), b';').0);
        cookies.retain(|&known| known != hash);
        if cookies.len() == MAX_COOKIES {
            cookies.pop_front();
        }
        cookies.push_back(hash);
    }
}

impl Admitted {
    fn hash(&self, host: &Host, cookie: &[u8]) -> u64 {
        let (name, value) = split_at_first(cookie, b'=');
        self.hasher.hash_one((host, name.trim_ascii(), unquoted(value)))
    }
}

fn unquoted(value: &[u8]) -> &[u8] {
    let value = value.trim_ascii();
    value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value)
}

struct Search<'a> {
    admitted: &'a Admitted,
    host: &'a Host,
    rules: Vec<&'a SecretRule>,
    placeholders: Arc<HashSet<String>>,
}

impl Search<'_> {
    /// Where the first foreign credential is. The words quote nothing from the request but a header's name.
    fn find(&self, Parts { headers, uri, .. }: &Parts) -> Option<String> {
        let mut lines = headers.iter().filter(|(name, _)| *name != COOKIE && *name != SEC_WEBSOCKET_PROTOCOL);
        if let Some((name, _)) = lines.find(|(name, line)| self.in_header(name.as_str(), line.as_bytes())) {
            return Some(format!("the {name} header"));
        }
        let cookies = headers.get_all(COOKIE).into_iter();
        let mut cookies = cookies.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let in_path = uri.path().split('/').flat_map(|segment| segment.split(';').skip(1));
        let mut parameters = uri.query().unwrap_or_default().split(['&', ';', '?']).chain(in_path);
        if cookies.any(|cookie| self.in_cookie(cookie)) {
            Some("a cookie".into())
        } else if parameters.any(|parameter| !parameter.is_empty() && self.in_parameter(parameter.as_bytes()))
        {
            Some("the query".into())
        } else {
            self.in_subprotocols(headers).then(|| "a WebSocket subprotocol".into())
        }
    }

    fn is_ours(&self, text: &[u8]) -> bool {
        self.placeholders.iter().chain(self.admitted.keys.lock().iter()).any(|own| own.as_bytes() == text)
    }

    /// Whether `text` is empty, or is a key of ours with too little beside it to be another.
    fn is_harmless(&self, text: &[u8]) -> bool {
        if str::from_utf8(unquoted(text)).is_ok_and(|text| self.placeholders.contains(text)) {
            return true;
        }
        let text = String::from_utf8_lossy(unquoted(text));
        let frames = |own: &String| {
            text.split_once(own).is_some_and(|(before, after)| {
                // A passed value can be as short as `1`, which any key might contain.
                let is_apart =
                    !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
                is_apart && ![before, after].iter().flat_map(|rest| words(rest.as_bytes())).any(is_long)
            })
        };
        let keys = self.admitted.keys.lock();
        text.is_empty()
            || keys.iter().any(|key| *key == text)
            || self.placeholders.iter().chain(keys.iter().filter(|key| is_long(key.as_bytes()))).any(frames)
    }

    /// Whether `word` begins like one of our keys and is none of them.
    fn is_lookalike(&self, word: &[u8]) -> bool {
        let is_like = |prefix: &str| self.placeholders.iter().any(|own| own.starts_with(prefix));
        key_prefix(word).is_some_and(is_like) && !self.is_harmless(word)
    }

    /// A name that is declared as a header is also a credential's name in the query, and the other way round.
    fn name(&self, name: &[u8]) -> Name {
        let name = folded(name);
        let mut declared =
            self.rules.iter().flat_map(|rule| rule.places.headers.iter().chain(&rule.places.query));
        if declared.any(|place| folded_bytes(place.as_bytes()).eq(name.bytes())) {
            Name::Credential
        } else {
            classify(&name)
        }
    }

    fn in_header(&self, name: &str, line: &[u8]) -> bool {
        if let Some(claim) = Claim::parse(line).filter(|_| name == AUTHORIZATION) {
            return !self.is_ours(claim.key_id.as_bytes());
        }
        match if name == "authorization" { Name::Credential } else { self.name(name.as_bytes()) } {
            Name::Credential => line.split(|&byte| byte == b',').any(|item| self.in_credential(item)),
            Name::Doubtful => is_long(line) && self.in_credential(line),
            Name::Plain => self.is_lookalike(line.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default()),
        }
    }

    /// `text` is a key, or a scheme and a key.
    fn in_credential(&self, text: &[u8]) -> bool {
        let text = text.trim_ascii();
        let (scheme, rest) = split_at_first(text, b' ');
        if let Some(pair) = basic_pair(text) {
            let (user, password) = split_at_first(&pair, b':');
            return self.in_basic(user, password);
        }
        let is_known =
            ["bearer", "token", "basic"].iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()));
        !self.is_harmless(if is_known { rest } else { text })
    }

    /// Services read a key from either half.
    fn in_basic(&self, user: &[u8], password: &[u8]) -> bool {
        let is_declared =
            self.rules.iter().any(|rule| rule.places.user.as_deref().map(str::as_bytes) == Some(user));
        if self.is_ours(password) {
            let is_sized_alike = is_long(user) && user.len() == password.len() && !user.contains(&b'@');
            !is_declared && !self.is_ours(user) && (is_sized_alike || key_prefix(user).is_some())
        } else if self.placeholders.iter().any(|own| own.as_bytes() == user)
            || is_long(user) && self.is_ours(user)
        {
            // A filler such as `x-oauth-basic` may follow.
            is_long(password)
        } else {
            !password.is_empty() || user.len() >= MIN_SECRET_BYTES && !is_declared
        }
    }

    fn in_parameter(&self, parameter: &[u8]) -> bool {
        let (name, value) = split_at_first(parameter, b'=');
        let value = decoded(value);
        match self.name(name) {
            _ if name == b"X-Amz-Credential" => !self.is_ours(split_at_first(&value, b'/').0),
            Name::Credential => self.in_credential(&value),
            Name::Doubtful => is_long(&value) && self.in_credential(&value),
            Name::Plain => false,
        }
    }

    /// A session can have any name, so every long value counts unless it is known to be harmless.
    fn in_cookie(&self, cookie: &[u8]) -> bool {
        let (name, value) = split_at_first(cookie.trim_ascii(), b'=');
        if self.admitted.cookies.lock().contains(&self.admitted.hash(self.host, cookie)) {
            return false;
        }
        // Some servers begin a new cookie at these.
        let is_single = !cookie.trim_ascii().iter().any(|byte| b", \t".contains(byte));
        let folded = folded(name);
        let is_named = self.name(name) != Name::Plain || folded.contains("sess") || folded.contains("auth");
        let is_plain = is_plain_cookie(name) || !is_named && !is_long(value);
        !(is_single && is_plain || self.is_harmless(&decoded(value)))
    }

    /// Browsers cannot set headers on a WebSocket, so services take `label.KEY`, or `label, KEY`.
    fn in_subprotocols(&self, headers: &HeaderMap) -> bool {
        let is_label = |text: &[u8]| classify(&folded(text)) != Name::Plain;
        let mut follows_label = false;
        tokens(headers, &SEC_WEBSOCKET_PROTOCOL).any(|item| {
            let is_key = std::mem::replace(&mut follows_label, is_label(item));
            let (label, rest) = split_at_first(item, b'.');
            if self.is_ours(item)
                || self.is_ours(rest)
                || matches!(label, b"openai-organization" | b"openai-project")
            {
                return false;
            }
            let is_random = |part: &[u8]| {
                let mut runs = part.split(|byte| b"-_".contains(byte));
                key_prefix(part).is_some()
                    || runs.any(is_long)
                    || is_long(part) && part.iter().filter(|byte| byte.is_ascii_digit()).count() > 2
            };
            is_key || is_label(label) && !rest.is_empty() || item.split(|&byte| byte == b'.').any(is_random)
        })
    }
}
