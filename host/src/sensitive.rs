//! Tells by name or by form whether a setting is a credential.

use std::ops::Range;

use memchr::memmem;

/// A shorter value turns up in ordinary text by chance, so it is replaced only where it stands alone.
pub const SHORTEST_SEARCHED: usize = 8;

/// As a word of a name.
const SECRET_WORDS: [&str; 13] = [
    "KEY", "KEYS", "PASS", "PW", "AUTH", "PAT", "DSN", "JWT", "CREDS", "BEARER", "WEBHOOK", "COOKIE",
    "PEPPER",
];
/// As a word of a name or the end of one, as in PGPASSWORD.
const SECRET_ENDINGS: [&str; 18] = [
    "SMTPPASS",
    "MNEMONIC",
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
    "AUTHKEY",
    "AUTHORIZATION",
    "EXTRAHEADER",
    "SSHPASS",
];
/// Whole names and beginnings of names that the words miss.
/// direnv and mise pack a copy of the variables that they set into one of their own.
const SECRET_NAMES: [&str; 8] = [
    "BW_SESSION",
    "OP_SESSION_",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "NPMAUTH",
    "DIRENV_DIFF",
    "__MISE_DIFF",
    "__MISE_SESSION",
    "__SHADOWENV_DATA",
];
const SECRET_PREFIXES: [&str; 21] = [
    "sk-",
    "sk_live_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "AQ.",
    "ya29.",
    "npm_",
    "pypi-",
    "hf_",
    "eyJ",
];
/// Before `KEY`, these say that it names or sorts something, or is meant to be known.
#[rustfmt::skip]
const PLAIN_KEYS: [&str; 16] = [
    "CACHE", "SORT", "PARTITION", "PRIMARY", "FOREIGN", "IDEMPOTENCY", "ROUTING", "OBJECT", "LOCK", "PREFIX", "PROJECT",
    "PUBLIC", "PUBLISHABLE", "SITE", "HOT", "LEADER",
];
/// No token with such a prefix is shorter.
const SHORTEST_TOKEN: usize = 20;

/// Whether a variable or a setting looks like a credential, by its name or by the form of its value.
pub fn is_secret(name: &str, value: &str) -> bool {
    let switch = ["", "0", "1", "true", "false", "yes", "no", "on", "off"]
        .iter()
        .any(|s| value.eq_ignore_ascii_case(s));
    // PWD is a password or a working directory.
    let password = name.ends_with("_PWD") && (name == "MYSQL_PWD" || !value.starts_with('/'));
    !switch && (password || !name.is_empty() && secret_name(name) || secret_value(value))
}

fn secret_name(name: &str) -> bool {
    let name = name.as_bytes();
    let is = |text: &[u8], known: &&str| text.eq_ignore_ascii_case(known.as_bytes());
    let secret = |word: &[u8]| {
        SECRET_WORDS.iter().any(|known| is(word, known))
            || SECRET_ENDINGS.iter().any(|end| ends_with(word, end))
    };
    let mut before: &[u8] = b"";
    let mut words = name.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| word.len() > 1);
    is_session(name)
        || words.any(|word| {
            let before = std::mem::replace(&mut before, word);
            secret(word) && !(is(word, &"KEY") && PLAIN_KEYS.iter().any(|plain| is(before, plain)))
        })
}

/// Whether the variable holds a tool's own state, with secrets in it, for which no placeholder could stand.
pub fn is_session(name: &[u8]) -> bool {
    SECRET_NAMES
        .iter()
        .any(|start| name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes())))
}

/// In either case.
fn ends_with(text: &[u8], end: &str) -> bool {
    text.len().checked_sub(end.len()).is_some_and(|at| text[at..].eq_ignore_ascii_case(end.as_bytes()))
}

fn secret_value(value: &str) -> bool {
    let token = value.len() >= SHORTEST_TOKEN && memchr::memchr2(b' ', b'/', value.as_bytes()).is_none();
    token && SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
        || value.contains('-') && value.contains("-----BEGIN") && value.contains("PRIVATE KEY")
        || has_label(value.as_bytes())
}

/// As in a connection string or a header. Every line of every configuration file comes here.
fn has_label(value: &[u8]) -> bool {
    (1..value.len()).any(|last| match (value[last - 1] | 0x20, value[last]) {
        (b'd', b'=') => ends_with(&value[..last], "password"),
        (b'y', b'=') => ends_with(&value[..last], "accountkey"),
        (b'r', b' ') => ends_with(&value[..last], "bearer"),
        (b'n', b':') => ends_with(&value[..last], "authorization"),
        (b'y', b':') => ends_with(&value[..last], "api-key"),
        _ => false,
    })
}

/// Whether `value` is so plainly a token that it can be taken out of any text without harm.
pub fn is_token(value: &str) -> bool {
    value.len() >= SHORTEST_TOKEN
        && !value.starts_with(['/', '.'])
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./+=".contains(&byte))
}

/// The user and password of a URL.
pub struct UrlLogin<'a> {
    /// Where it is in the text, with the `@` that ends it.
    pub span: Range<usize>,
    /// Whether the scheme is HTTP or HTTPS.
    pub is_http: bool,
    /// The part before any colon, still percent-encoded.
    pub user: &'a [u8],
    /// The part after the colon, if there is one.
    pub password: Option<&'a [u8]>,
    /// The URL's host, without the port.
    pub host: &'a [u8],
}

/// Those of each URL in `text`. Over HTTP a lone user name is often a token; for SSH it is just `git`, and left out.
pub fn url_logins(text: &[u8]) -> impl Iterator<Item = UrlLogin<'_>> {
    memmem::find_iter(text, b"://").filter_map(|found| {
        let (before, after) = text.split_at(found + 3);
        let authority = after.split(|byte| b"/\"'<> \t\r\n".contains(byte)).next()?;
        let (login, place) = authority.split_at(memchr::memrchr(b'@', authority)?);
        let is_http = before.ends_with(b"http://") || before.ends_with(b"https://");
        let mut halves = login.splitn(2, |byte| *byte == b':');
        let (user, password) = (halves.next()?, halves.next());
        let ends: &[u8] = if place.starts_with(b"@[") { b"]" } else { b":,?#" };
        let host = place[1..].split(|byte| ends.contains(byte)).next()?;
        let (span, host) =
            (before.len()..before.len() + login.len() + 1, host.strip_prefix(b"[").unwrap_or(host));
        (is_http || password.is_some()).then_some(UrlLogin { span, is_http, user, password, host })
    })
}

/// `text` without the user and password of any URL in it. The URL stays, since a package manager that loses its
/// index falls back to a public one.
pub fn without_url_passwords(text: &[u8]) -> Vec<u8> {
    without_url_logins(text, |_| true)
}

/// `text` without those logins of its URLs that are unwanted.
pub fn without_url_logins(text: &[u8], is_unwanted: impl Fn(&UrlLogin) -> bool) -> Vec<u8> {
    let (mut kept, mut from) = (Vec::new(), 0);
    for UrlLogin { span, .. } in url_logins(text).filter(is_unwanted) {
        kept.extend(&text[from.min(span.start)..span.start]);
        from = span.end;
    }
    [&kept, &text[from..]].concat()
}

/// Replaces each `secret` in `text`. One shorter than [`SHORTEST_SEARCHED`] is replaced only if it is the whole text.
pub fn replace(text: Vec<u8>, secret: &[u8], with: &[u8]) -> Vec<u8> {
    if secret.len() < SHORTEST_SEARCHED {
        return if text == secret { with.to_vec() } else { text };
    }
    // Building a searcher costs more than one search of a short text.
    if memmem::find(&text, secret).is_none() {
        return text;
    }
    let (mut replaced, mut from) = (Vec::new(), 0);
    for at in memmem::find_iter(&text, secret) {
        replaced.extend([&text[from..at], with].concat());
        from = at + secret.len();
    }
    [&replaced, &text[from..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_settings() {
        for name in
            ["GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "//r.example/:_authToken", "db_pass", "KEY2"]
        {
            assert!(is_secret(name, "hunter22"), "{name}");
        }
        for name in
            ["MAX_THINKING_TOKENS", "GIT_AUTHOR_NAME", "PWD", "GOPRIVATE", "XDG_SESSION_TYPE", "KEYMAP"]
        {
            assert!(!is_secret(name, "8000"), "{name}");
        }
        assert!(is_secret("DB", "Password=x") && is_secret("H", "a: BEARER x") && !is_secret("H", "a=b c:"));
        assert!(is_secret("THING", "ghp_0123456789abcdefghij") && !is_secret("always-auth", "true"));
    }

    #[test]
    fn urls_lose_passwords_and_keep_the_rest() {
        let text = b"a=https://me:p@ss@x.example/@s ssh://git@y.example/r redis://:pw@z.example";
        assert_eq!(
            without_url_passwords(text),
            b"a=https://x.example/@s ssh://git@y.example/r redis://z.example"
        );
    }
}
