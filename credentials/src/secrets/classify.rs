//! Tells which parts of a setting are secret, and whether a placeholder can stand for each.

use std::borrow::Cow;
use std::net::IpAddr;

use super::parts::{in_json, key_in_path, keys_among, labelled};
use crate::logins::tokens::claims;
use host::sensitive;
use host::sensitive::{SHORTEST_SEARCHED, UrlLogin, url_logins};

/// Values that everyone knows, whatever digits follow them.
#[rustfmt::skip]
const COMMON: [&str; 23] = [
    "localhost", "production", "development", "postgres", "password", "changeme", "disabled", "undefined", "root", "admin",
    "secret", "guest", "null", "none", "mysql", "redis", "minioadmin", "pass", "include", "omit", "same-origin", "authorization", "x-api-key",
];
/// In a value that is not random, any of these words marks one that was made up for development.
const DUMMY_WORDS: [&str; 11] = [
    "dummy",
    "example",
    "sample",
    "fake",
    "your",
    "change",
    "changeme",
    "insecure",
    "placeholder",
    "todo",
    "replace",
];
/// So do these, unless the value meets a server's rules for passwords, as that of a team's test database must.
const STAGE_WORDS: [&str; 5] = ["local", "dev", "development", "test", "testing"];
/// A name that ends in one of these is about a credential, and is none.
#[rustfmt::skip]
const SETTING_WORDS: [&str; 53] = [
    "URL", "URI", "ENDPOINT", "FILE", "PATH", "DIR", "NAME", "ID", "TTL", "EXPIRES", "EXPIRY", "EXPIRATION", "IN", "AGE",
    "LIFETIME", "TIMEOUT", "ALGORITHM", "MODE", "TYPE", "METHOD", "DOMAIN", "HOST", "PORT", "PREFIX", "LENGTH", "PROVIDER",
    "ISSUER", "AUDIENCE", "USER", "USERNAME", "EMAIL", "REGION", "ARN", "COMMAND", "ADDRESS", "REF", "SECONDS",
    "MINUTES", "HOURS", "DAYS", "MS", "DURATION", "INTERVAL", "LIMIT", "SIZE", "COUNT", "ROUNDS", "LOCATION", "BACKEND", "STORE",
    "SCHEME", "FORMAT", "VERSION",
];
/// A value that ends in one of these says where a key is kept.
const FILE_ENDINGS: [&str; 11] =
    ["json", "pem", "key", "p8", "p12", "pfx", "jks", "crt", "txt", "csv", "yaml"];
/// With none of these in its name, a value must look random to count.
const STRONG_WORDS: [&str; 7] = ["MNEMONIC", "TOKEN", "SECRET", "PASS", "PW", "CRED", "KEY"];
/// Keys that a program computes with, and never sends.
#[rustfmt::skip]
const COMPUTING_WORDS: [&str; 24] =
    ["JWT_SECRET", "JWT_PASSPHRASE", "SESSION_SECRET", "SESSION_PASSWORD", "COOKIE_SECRET", "COOKIE_PASSWORD", "AUTH0_SECRET",
    "LOCKBOX", "KEYSTORE", "MNEMONIC", "ENCRYPT", "DECRYPT", "BCRYPT", "SIGNING", "SALT", "PEPPER", "FERNET", "HMAC", "CSRF", "CIPHER", "WEBHOOK_SECRET", "KEY_BASE",
    "VAPID", "HASHID"];
/// The same, but only as whole words, since they begin the names of services too.
const SHORT_COMPUTING_WORDS: [&str; 3] = ["HASH", "HASHING", "CRYPT"];
/// The same, but only as these pairs. `ENC_DB_PASSWORD` is a password, and `OTP_API_SECRET` is for a service that sends codes.
const COMPUTING_PAIRS: [&str; 4] = ["ENC_KEY", "ENC_SECRET", "OTP_KEY", "OTP_SECRET"];
/// So is a key or secret whose name has no other words than these.
#[rustfmt::skip]
const FRAMEWORK_WORDS: [&str; 33] = [
    "SECRET", "SECRETS", "KEY", "KEYS", "APP", "JWT", "SESSION", "COOKIE", "AUTH", "NEXTAUTH", "BETTER", "DJANGO", "FLASK",
    "RAILS", "PAYLOAD", "NUXT", "MASTER", "PRIVATE", "ADMIN", "ACCESS", "REFRESH", "TOKEN", "PASSWORD", "SECURE", "NONCE",
    "LOGGED", "IN", "PREVIOUS", "DEVISE", "FORGOT", "CONFIRM", "RESET", "CRYPTO",
];
/// A password with one of these in its name is for an account that the project's own scripts create, and store its hash.
const OWN_ACCOUNT_WORDS: [&str; 4] = ["SUPERUSER", "SEED", "DEMO", "FIXTURE"];
/// Keys that look secret and are not, or that only name where a secret is.
const HARMLESS: [&str; 10] = [
    "bearer_token_env_var",
    "signingkey",
    "sshkey",
    "auth-type",
    "credential-provider",
    "global-credential-providers",
    "apiKeyHelper",
    "env_key",
    "preferred_auth_method",
    "credential.helper",
];
/// Bundlers copy the variables with these prefixes into the page.
const BUNDLED_PREFIXES: [&str; 4] = ["VITE_", "REACT_APP_", "VUE_APP_", "GATSBY_"];
/// Among those, the keys that their services issue for use in a page. People also put private keys there by mistake.
#[rustfmt::skip]
const BROWSER_WORDS: [&str; 13] = [
    "ANON", "FIREBASE", "MAP", "MAPS", "MAPBOX", "MAPTILER", "PLACES", "SITEKEY", "RECAPTCHA", "TURNSTILE", "POSTHOG",
    "AMPLITUDE", "MIXPANEL",
];
/// The same services' keys for servers.
const SERVER_WORDS: [&str; 7] = ["SECRET", "PRIVATE", "ADMIN", "SERVICE", "SERVER", "PERSONAL", "PASSWORD"];
/// `{"iss":"supabase-demo` in a JWT. Every local Supabase has the same keys, which go to loopback and so past the proxy.
const LOCAL_SUPABASE_ISSUER: &str = ".eyJpc3MiOiJzdXBhYmFzZS1kZW1v";
/// A lone user name in a URL that is this long is a token.
pub(super) const MIN_TOKEN_BYTES: usize = 20;

/// What the jail gets for a secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    /// The real value, since it never goes to a service. The scan keeps it from leaving.
    Local,
    /// A placeholder.
    Service {
        /// Where it may be sent. With none, anywhere that the user allows.
        domains: Vec<String>,
        /// Whether it is for a protocol other than HTTP, where no placeholder can be swapped.
        is_for_tcp: bool,
    },
}

impl Class {
    /// For a key that goes over HTTP, to the service that its form names, if it names one.
    pub(crate) fn of_key(text: &str) -> Self {
        let domains = scan::form_of(text.as_bytes()).into_iter().flat_map(scan::Form::domains);
        Self::Service { domains: domains.map(Into::into).collect(), is_for_tcp: false }
    }
}

/// The secret part of a setting.
#[derive(Clone, Debug)]
pub struct Secret {
    /// As it stands in the setting.
    pub text: String,
    /// A client undoes its `%XX` before sending it.
    pub(crate) is_in_url: bool,
    /// What the jail gets for it.
    pub class: Class,
}

impl Secret {
    /// As its server gets it.
    pub(crate) fn as_sent(&self) -> Cow<'_, str> {
        match self.is_in_url {
            true => percent_encoding::percent_decode_str(&self.text).decode_utf8_lossy(),
            false => Cow::Borrowed(&self.text),
        }
    }
}

pub(crate) fn is_harmless_setting(name: &str) -> bool {
    HARMLESS.iter().any(|harmless| name.eq_ignore_ascii_case(harmless))
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_own)
}

/// Whether a value is a made-up one, or only says where the real one is.
pub(crate) fn is_dummy(value: &str) -> bool {
    let value = ["Bearer $", "Basic $", "Token $"]
        .iter()
        .find(|it| value.starts_with(*it))
        .map_or(value, |it| &value[it.len() - 1..]);
    let lower = value.to_lowercase();
    let is_reference = value.starts_with(['/', '~', '<', '$', '`', '!'])
        && !scan::looks_random(value.as_bytes())
        || is_file_name(value)
        || value.starts_with("projects/") && value.contains("/secrets/")
        || ["./", "../", "~/", "<|", "arn:", "${", "$(", "{{", "{env:", "{file:", "op://", "encrypted:"]
            .iter()
            .any(|start| value.starts_with(start))
        || value
            .strip_prefix('$')
            .is_some_and(|name| name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_'));
    let words = || lower.split(|c: char| !c.is_ascii_alphabetic());
    let has_random_part =
        value.split(['-', '_', ' ', '.']).any(|part| part.len() >= 12 && scan::looks_random(part.as_bytes()));
    let is_strong =
        [char::is_numeric, char::is_lowercase, char::is_uppercase].iter().all(|kind| value.contains(*kind));
    is_reference
        || COMMON.contains(&lower.trim_end_matches(|c: char| !c.is_alphabetic()))
        || value.contains(LOCAL_SUPABASE_ISSUER)
        || lower.contains("xxxxx")
        || lower.ends_with("...")
        || value.contains(&scan::MARKER[..8])
        || !has_random_part
            && words().any(|word| DUMMY_WORDS.contains(&word) || !is_strong && STAGE_WORDS.contains(&word))
}

fn is_file_name(value: &str) -> bool {
    value.rsplit_once('.').is_some_and(|(stem, ending)| {
        FILE_ENDINGS.contains(&ending) && stem.chars().all(|c| super::names::in_name(c) || "/.-".contains(c))
    })
}

/// The server that gets the `login` of a URL in `text`. A database's URL can list several, or name one in its query, and
/// then the one that is least likely to be on this machine counts.
pub(crate) fn server_of(login: &UrlLogin, text: &str) -> String {
    let first = String::from_utf8_lossy(login.host);
    let rest = text.get(login.span.end..).filter(|_| !login.is_http).unwrap_or_default();
    let rest = rest.split([' ', '"', '\'', '\n']).next().unwrap_or_default();
    let listed = rest.split(['/', '?']).next();
    let options = rest.split(['?', '&']).skip(1);
    let named = options.filter_map(|it| it.strip_prefix("host=").or_else(|| it.strip_prefix("hostaddr=")));
    let places = listed.into_iter().chain(named).flat_map(|list| list.split(','));
    let hosts = places.filter_map(|place| match place.strip_prefix('[') {
        Some(address) => address.split(']').next(),
        None => place.split(':').next(),
    });
    let is_remote = |host: &&str| !host.is_empty() && !is_loopback(host);
    let remote = Vec::from_iter(hosts.filter(is_remote));
    // A name without a dot may be a container's.
    remote
        .iter()
        .find(|host| host.contains(['.', ':']))
        .or(remote.first())
        .map_or(&*first, |host| host)
        .into()
}

/// The secret half of a URL's login.
pub fn secret_of<'a>(login: &UrlLogin<'a>) -> Option<&'a str> {
    let user = str::from_utf8(login.user).ok().filter(|user| {
        user.len() >= MIN_TOKEN_BYTES && scan::looks_random(login.user) && !user.contains('%')
    });
    let password = login.password.and_then(|password| str::from_utf8(password).ok());
    let password = password.filter(|it| !it.is_empty() && *it != "x-oauth-basic");
    password.or(user).filter(|secret| !is_dummy(secret))
}

/// What `${NAME:-default}` gives if nothing is set, however many of those are nested.
pub(crate) fn default_in(value: &str) -> Option<&str> {
    let defaults = std::iter::successors(Some(value), |&value| {
        let rest = value.strip_prefix("${")?.strip_suffix('}')?.trim_start_matches(super::names::in_name);
        let default = rest.strip_prefix(':').unwrap_or(rest).strip_prefix(['-', '='])?;
        Some(default.trim_matches(['"', '\'']))
    });
    defaults.skip(1).last()
}

/// `host` is the server that a neighbouring setting names, as `DB_HOST` does for `DB_PASSWORD`.
pub(crate) fn secrets_in(name: &str, value: &str, host: Option<&str>) -> Vec<Secret> {
    let value = default_in(value).unwrap_or(value);
    let name = name.to_uppercase();
    if let Some(members) = in_json(&name, value) {
        return members;
    }
    let for_host = |host: &str, is_for_tcp| match is_loopback(host) {
        true => Class::Local,
        false => Class::Service { domains: vec![host.to_lowercase()], is_for_tcp },
    };
    // Sentry's address has a public key in the place of the user.
    let logins =
        url_logins(value.as_bytes()).filter(|login| login.password.is_some() || !name.contains("DSN"));
    let mut found = Vec::from_iter(logins.filter_map(|login| {
        let class = for_host(&server_of(&login, value), !login.is_http);
        Some(Secret { text: secret_of(&login)?.into(), is_in_url: true, class })
    }));
    let is_local = host.is_some_and(is_loopback) && name.contains("PASS")
        || ["//localhost", "//127.0.0.1", "=localhost"].iter().any(|it| value.contains(it));
    let part = |text: &str| {
        let class = if is_local { Class::Local } else { Class::of_key(text) };
        Secret { text: text.into(), is_in_url: value.starts_with("http"), class }
    };
    found.extend(labelled(value).into_iter().map(part));
    // Go's MySQL driver takes `user:password@tcp(host:port)/name`.
    if let Some((login, place)) = value.rsplit_once("@tcp(").filter(|_| found.is_empty())
        && let Some((_, password)) = login.split_once(':').filter(|(_, it)| !it.is_empty())
    {
        let class = for_host(place.split([':', ')']).next().unwrap_or_default(), true);
        let secret = Secret { text: password.into(), is_in_url: false, class };
        return Vec::from_iter((!is_dummy(password)).then_some(secret));
    }
    found.extend(key_in_path(&name, value).map(part));
    if !found.is_empty() || value.contains("://") || is_dummy(value) || is_for_browsers(&name, value) {
        return found;
    }
    let has_form = scan::form_of(value.as_bytes()).is_some() && !name.contains("PUBLIC");
    let mut whole = part(value);
    if is_computed_with(&name, has_form) {
        whole.class = Class::Local;
    } else if let Some(host) = host.filter(|host| !has_form && name.contains("PASS") && !host.contains('/')) {
        whole.class = for_host(host, true);
    }
    if !has_form && !is_named(&name, value) {
        return Vec::new();
    }
    match whole.class == Class::Local || has_form && !value.contains(',') || name.contains("PASS") {
        true => vec![whole],
        false => keys_among(&name, value).into_iter().map(part).collect(),
    }
}

/// The user's browser sends such a key, past the proxy, so a placeholder would break the page and every build of it.
pub(crate) fn is_for_browsers(name: &str, value: &str) -> bool {
    let has = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    let is_bundled = BUNDLED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && has(&BROWSER_WORDS)
        && !has(&SERVER_WORDS)
        && !value.starts_with("sk");
    is_bundled
        || ["pk_test_", "pk_live_"].iter().any(|start| value.starts_with(start))
        || ["PUSHER_APP_KEY", "REVERB_APP_KEY"].iter().any(|end| name.ends_with(end))
        || value.ends_with(".apps.googleusercontent.com")
        || is_anonymous_supabase_key(value)
}

fn is_anonymous_supabase_key(value: &str) -> bool {
    let is_jwt = value.starts_with("eyJ") && !value.contains('=');
    is_jwt && claims(value).is_some_and(|claims| claims["iss"] == "supabase" && claims["role"] == "anon")
}

/// Whether a name such as `TOKEN_URL` says something of a credential, and is none.
pub(crate) fn is_about_a_credential(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let last = name.rsplit(|c: char| !c.is_ascii_alphabetic()).find(|word| !word.is_empty());
    // An AWS key's id goes with its secret key, which cannot be used without it.
    last.is_some_and(|last| SETTING_WORDS.contains(&last)) && !name.ends_with("ACCESS_KEY_ID")
}

/// Whether a value is made of words alone, as `headers` and `auth_token` are.
pub(crate) fn is_words(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_alphabetic() || "_-.".contains(c))
        && !scan::looks_random(value.as_bytes())
}

/// `name` is in upper case.
fn is_named(name: &str, value: &str) -> bool {
    let is_strong = STRONG_WORDS.iter().any(|word| name.contains(word));
    let is_public = ["PUBLIC", "PUBLISHABLE"].iter().any(|word| name.contains(word));
    let is_setting = is_about_a_credential(name);
    let is_small_number = value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_random = sensitive::is_token(value) && scan::looks_random(value.as_bytes());
    // Bundler names a login after its server, with `__` for each dot.
    if is_random && (name.ends_with("_API") || name.ends_with("APPID"))
        || name.starts_with("BUNDLE_") && name.contains("__") && value.contains(':') && !value.contains('/')
    {
        return true;
    }
    // People choose short passwords, and no service issues so short a key. A browser stores things under a "storage key".
    let is_chosen = ["PASS", "PW", "SECRET", "MNEMONIC"].iter().any(|word| name.contains(word));
    let is_word = value.len() < SHORTEST_SEARCHED || name.ends_with("STORAGE_KEY") && is_words(value);
    match sensitive::is_secret(name, value) && !is_public && !is_small_number && (is_chosen || !is_word) {
        true if sensitive::is_secret("", value) => true,
        true => !is_setting && (is_strong || value.len() >= 16 && scan::looks_random(value.as_bytes())),
        false => false,
    }
}

fn is_computed_with(name: &str, has_form: bool) -> bool {
    let words = || name.split('_').filter(|word| !word.is_empty());
    let has = |wanted: &[&str]| words().any(|word| wanted.contains(&word));
    let is_frameworks = words().all(|word| FRAMEWORK_WORDS.contains(&word))
        && (has(&["JWT", "SESSION", "COOKIE"])
            && !name.ends_with("TOKEN")
            && has(&["SECRET", "KEY", "PASSWORD"])
            || has(&["SECRET"])
                && words().count() > 1
                && !name.contains("SECRET_ACCESS")
                && !name.ends_with("TOKEN")
            || has(&["APP", "RAILS"]) && has(&["KEY", "KEYS"]));
    let is_sent = (name.contains("TOKEN")
        || words().any(|word| word.starts_with("API") || word.ends_with("API")))
        && !name.contains("SALT")
        && !name.contains("SECRET");
    let is_own_account = name.ends_with("PASSWORD") && has(&OWN_ACCOUNT_WORDS) || name == "ADMIN_PASSWORD";
    let is_computing = COMPUTING_WORDS.iter().any(|word| name.contains(word))
        || has(&SHORT_COMPUTING_WORDS)
        || COMPUTING_PAIRS.iter().any(|pair| name.starts_with(pair) || name.contains(&format!("_{pair}")));
    // Pusher's protocol signs with the secret.
    let signs_messages =
        name.contains("WEBHOOK_SECRET") || ["PUSHER_APP_SECRET", "REVERB_APP_SECRET"].contains(&name);
    signs_messages
        || !has_form && (is_own_account || name == "SECRET" || is_frameworks || is_computing && !is_sent)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "q8ZkT2vXw9JpR4mYc7NbK3xF";

    fn class_of(name: &str, value: &str, host: Option<&str>) -> &'static str {
        match secrets_in(name, &value.replace('#', RANDOM), host).first().map(|secret| &secret.class) {
            None => "plain",
            Some(Class::Local) => "real",
            Some(Class::Service { .. }) => "placeholder",
        }
    }

    #[test]
    fn each_usual_setting_has_its_class() {
        let placeholders = "PAYMENTS_API_KEY=# STRIPE_SECRET_KEY=# GITHUB_CLIENT_SECRET=# AWS_SECRET_ACCESS_KEY=# \
            DB_PASSWORD=Summer2024! SMTP_PASS=kqzvjwxhgbmfplyt DATABASE_URL=postgres://u:#@db.example.com/app \
            DB=Server=db.example.com;Password=#;Database=app DSN=app:#@tcp(db.example.com)/app \
            A=postgres://u:#@localhost/x?host=db.example.com B=mongodb://u:#@[::1]:1,db.example.com:2/x \
            ACCESS_TOKEN=# AUTH_HEADER=# A_TOKEN=${A_TOKEN:-#} B_TOKEN=${A-${B:=#}} SLACK_WEBHOOK_URL=https://h.example/x/# \
            VITE_OPENAI_API_KEY=# MAPS_API_KEY=# VITE_FIREBASE_ADMIN_KEY=# VITE_MAPBOX_TOKEN=sk.# \
            DB_PASSWORD=Dev-Team-2024! URL=postgres://app:Acme_Test_9271@db.example.com/app WEATHER_APPID=# COHERE_API=# \
            SAS=https://a.example.com/c?sv=1&sig=# MAP=https://a.example.com/?key=# RPC_URL=https://a.example.com/v2/# \
            BUNDLE_GEMS__EXAMPLE__COM=me:# AUTH0_CLIENT_SECRET=# DB_PASSWORD=inventory \
            HASHICORP_SECRET=# CRYPTO_API_SECRET=# A=https://a.quiknode.pro/#/ B=https://rpc.ankr.com/eth/# \
            C=https://api.telegram.org/bot123:#/sendMessage D=https://f.azurewebsites.net/api/f?code=# \
            E=Endpoint=sb://a.example.com/;SharedAccessKey=# F=https://a.example.com/?subscription-key=# \
            SERVICE_KEY=eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJzdXBhYmFzZSIsInJvbGUiOiJzZXJ2aWNlX3JvbGUifQ.# \
            OTP_API_SECRET=# SMS_OTP_AUTH_KEY=# ENC_DB_PASSWORD=# WEBHOOK_URL=https://a.example.com/in/production-alerts-channel-8f3a \
            AWS_CREDENTIALS={\"secret_key\":\"#\"}";
        let real = "SECRET_KEY=# SECRET_KEY_BASE=# DJANGO_SECRET_KEY=# NEXTAUTH_SECRET=# JWT_SECRET=# APP_KEY=base64:# \
            DATA_ENCRYPTION_KEY=# STRIPE_WEBHOOK_SECRET=whsec_## DATABASE_URL=postgres://u:#@localhost:5432/app \
            REDIS_URL=redis://:#@[::1]:6379 ACCESS_TOKEN_SECRET=# DSN=app:#@tcp(127.0.0.1:3306)/app \
            APP_PREVIOUS_KEYS=# PUSHER_APP_SECRET=# ENC_KEY=# OTP_SECRET=# VAPID_PRIVATE_KEY=# DEVISE_SECRET_KEY=# HASH_KEY=# \
            DATA_ENC_KEY=# SECRET=# AUTH0_SECRET=# SUPABASE_JWT_SECRET=# IRON_SESSION_PASSWORD=# DJANGO_SUPERUSER_PASSWORD=Summer2024x";
        let plain = "CACHE_KEY=# JWT_ALGORITHM=HS256 AUTH_URL=https://example.com/auth API_TOKEN=local_development_token \
            DATABASE_URL=postgres://postgres:postgres@db/app NEXT_PUBLIC_MAPS_KEY=# SSH_KEY=/home/me/key TOKEN_TTL=3600 \
            API_KEY=${OTHER} API_KEY=${A:-$B} API_KEY=${A:-} GOOGLE_APPLICATION_CREDENTIALS=config/sa-#.json SSH_KEY=~/.ssh/id_ed25519 \
            API_KEY_HEADER=X-Api-Key EOS_TOKEN=<|endoftext|> CORS_CREDENTIALS=include TOKEN_ADDRESS=0x# \
            DB_SECRET=arn:aws:secretsmanager:eu-west-1:1:secret:# G_SECRET=projects/1/secrets/db/versions/1 API_KEY=your-key-here SENTRY_DSN=https://#@o1.example.com/2 COOKIE_DOMAIN=example.com \
            VITE_SUPABASE_ANON_KEY=# REACT_APP_FIREBASE_API_KEY=# ACCESS_TOKEN_EXPIRE_MINUTES=525600 \
            JWT_REFRESH_TOKEN=7d MAX_TOKEN=200000 JWT_TOKEN_LOCATION=headers SECRET_BACKEND=vault TOKEN_STORAGE_KEY=auth_token \
            SERVICE_ROLE_KEY=eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJzdXBhYmFzZS1kZW1v#.# \
            STRIPE_KEY=pk_test_# PUSHER_APP_KEY=# OAUTH_KEY=1-#.apps.googleusercontent.com A=https://a.example.com/?public_key=# \
            SUPABASE_KEY=eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJzdXBhYmFzZSIsInJvbGUiOiJhbm9uIn0.# \
            AZURE_TOKEN_CREDENTIALS=prod DB_PASSWORD=test_password WEBHOOK_URL=https://a.example.com/hooks/payment-succeeded-event";
        for (settings, class) in [(placeholders, "placeholder"), (real, "real"), (plain, "plain")] {
            for (name, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
                assert_eq!(class_of(name, value, None), class, "{name}={value}");
            }
        }
        assert_eq!(class_of("DB_PASSWORD", "#", Some("127.0.0.1")), "real");
        assert_eq!(class_of("DB_PASSWORD", "#", Some("db.example.com")), "placeholder");
    }

    #[test]
    fn a_value_that_programs_cut_apart_loses_only_its_keys() {
        for (name, value, secrets) in [
            ("API_KEYS", r##"["#", "#2"]"##, "#2 #"),
            ("API_KEYS", "#, #2", "# #2"),
            (
                "COMPOSER_AUTH",
                r##"{"http-basic": {"r.example.com": {"username": "me", "password": "#"}}}"##,
                "#",
            ),
            ("CREDENTIALS", r##"{"type": "service_account", "other": "#"}"##, "#"),
            ("API_KEYS", r##"{"a": "#", "maps": "a1b2c3d4e5f6"}"##, "a1b2c3d4e5f6 #"),
            ("CREDENTIALS", r#"{"a": "b7"}"#, r#"{"a": "b7"}"#),
            ("BOT_TOKEN", "123456789:#", "#"),
            ("API_KEY", "#:#2", "#:#2"),
            ("DB_PASSWORD", "me:#", "me:#"),
            ("AUTH_HEADER", "Bearer ${API_KEY}", ""),
        ] {
            let found = secrets_in(name, &value.replace('#', RANDOM), None);
            let found = Vec::from_iter(found.iter().map(|secret| secret.text.replace(RANDOM, "#")));
            assert_eq!(found.join(" "), secrets, "{name}={value}");
        }
    }
}
