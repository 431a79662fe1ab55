//! Tells by name or by form whether a setting is a credential.

use memchr::memmem;

/// A shorter value turns up in ordinary text by chance, so it is replaced only where it stands alone.
const SHORTEST_SEARCHED: usize = 8;

/// As a word of a name.
const SECRET_WORDS: [&str; 13] = [
    "KEY", "KEYS", "PASS", "PW", "AUTH", "PAT", "DSN", "JWT", "CREDS", "BEARER", "WEBHOOK", "COOKIE",
    "PEPPER",
];
/// As a word of a name or the end of one, as in PGPASSWORD.
const SECRET_ENDINGS: [&str; 16] = [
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
const SECRET_PREFIXES: [&str; 20] = [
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
    "ya29.",
    "npm_",
    "pypi-",
    "hf_",
    "eyJ",
];
/// No token with such a prefix is shorter.
const SHORTEST_TOKEN: usize = 20;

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
    SECRET_NAMES.iter().any(|start| name.get(..start.len()).is_some_and(|it| is(it, start)))
        || name.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| word.len() > 1).any(secret)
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

/// `text` without the user and password of any URL in it. The URL stays, since a package manager that loses its
/// index falls back to a public one.
pub fn without_url_passwords(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest) = (Vec::new(), text);
    while let Some(found) = memmem::find(rest, b"://") {
        let (before, after) = rest.split_at(found + 3);
        kept.extend(before);
        let authority = after.split(|byte| b"/\"'<> \t\r\n".contains(byte)).next().unwrap_or_default();
        // Over HTTP a lone user name is often a token; for SSH it is just `git`.
        let http = before.ends_with(b"http://") || before.ends_with(b"https://");
        rest = match memchr::memrchr(b'@', authority) {
            Some(at) if http || authority[..at].contains(&b':') => &after[at + 1..],
            _ => after,
        };
    }
    [&kept, rest].concat()
}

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
