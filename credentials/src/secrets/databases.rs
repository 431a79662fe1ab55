//! Turns the user's database URLs into logins for the proxy, and makes the URLs that the jail gets for them.
//!
//! The jail's client talks to the proxy, whose certificate is the run's own and which takes the placeholder in clear.
//! So the options that check the server are the proxy's to honour, and the jail's URL has them in a form that fits.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use percent_encoding::percent_decode_str;
use policy::{DatabaseKind, DatabaseUrl, HostPortVerdict, Policy, SecretRule, TlsMode};
use proxy::{DatabaseLogin, DatabasePassword, Vault};

use super::finder::StandIn;
use crate::ca_bundle::BUNDLE;
use host::places::Places;
use host::{sensitive, store};

/// A cloud's bundle for all its regions has 200 KiB.
const MAX_ROOTS_BYTES: usize = 4 << 20;
/// Below home. libpq checks against it whenever it exists.
const USUAL_ROOTS: &str = ".postgresql/root.crt";
/// The variables that give libpq's options their defaults.
const DEFAULTS: [(&str, &str); 4] = [
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGREQUIREAUTH", "require_auth"),
];

/// A value that is, as a whole, the URL of a database that the proxy can log in to.
pub struct UrlWithPassword<'a> {
    text: &'a str,
    /// As the URL spells it.
    pub password: &'a str,
    /// One for each of its hosts.
    pub servers: Vec<DatabaseUrl>,
}

/// Whose password it is, and what stands for it.
pub(super) struct Holder<'a> {
    /// The name of its table, or of the one that would bind it.
    pub name: &'a str,
    pub label: &'a str,
    pub placeholder: &'a str,
    /// The file that has the URL.
    pub file: Option<&'a Path>,
}

impl<'a> UrlWithPassword<'a> {
    /// `None` for any other value.
    pub fn read(text: &'a str) -> Option<Self> {
        let after_scheme = text.find("://")? + "://".len();
        let login = sensitive::url_logins(text.as_bytes()).next().filter(|it| it.span.start == after_scheme);
        let (password, rest) = match login.and_then(|login| Some((login.password?.len(), login.span.end - 1)))
        {
            Some((length, end)) => {
                (&text[end - length..end], [&text[..end - length - 1], &text[end..]].concat())
            }
            None => {
                let (_, query) = text.split_once('?')?;
                let option = query.split('&').find(|option| option.starts_with("password="))?;
                (&option["password=".len()..], text.replacen(option, "", 1))
            }
        };
        let servers = DatabaseUrl::parse(&rest).ok().filter(|_| !password.is_empty())?;
        Some(Self { text, password, servers })
    }

    /// The password as it is sent.
    pub(super) fn decoded_password(&self) -> String {
        percent_decode_str(self.password).decode_utf8_lossy().into()
    }

    /// Whether the password is the user's or the database's name too, which no placeholder could stand for.
    pub(super) fn repeats_password(&self) -> bool {
        self.text.matches(self.password).count() > 1
    }

    /// The URL for the jail.
    pub(super) fn shown(&self, placeholder: &str) -> String {
        let url = with_options_for_jail(self.text);
        StandIn { real: self.password.into(), shown: placeholder.into() }.put_into(&url)
    }

    /// Whether it has its client check the server in a way that the proxy would fail.
    pub(super) fn checks_server(&self) -> bool {
        with_options_for_jail(self.text) != self.text
    }
}

fn with_options_for_jail(url: &str) -> String {
    let Some((start, query)) = url.split_once('?') else { return url.into() };
    let has_roots = query.contains("sslrootcert=");
    let for_jail = |option: &str| match option.split_once('=') {
        Some((name, value)) => format!("{name}={}", value_for_jail(name, value, has_roots).unwrap_or(value)),
        None => option.into(),
    };
    format!("{start}?{}", Vec::from_iter(query.split('&').map(for_jail)).join("&"))
}

/// No option is added, since a `&` would break an env file that a shell reads.
fn value_for_jail(option: &str, value: &str, has_roots: bool) -> Option<&'static str> {
    match (option, value) {
        ("sslrootcert" | "ssl_ca_certs", _) if value != DatabaseUrl::SYSTEM_ROOTS => Some(BUNDLE),
        // libpq would look for its roots in home.
        ("sslmode", "verify-ca" | "verify-full") if !has_roots => Some("require"),
        ("channel_binding" | "channelBinding", "require") => Some("prefer"),
        ("require_auth" | "requireAuth", _) => Some("password"),
        ("sslnegotiation", "direct") => Some("postgres"),
        _ => None,
    }
}

/// Fits libpq's variables to the proxy, if it logs in anywhere, and leaves the servers of passed URLs to their clients.
pub(super) fn adjust_variables(
    vault: &Vault,
    variables: &mut BTreeMap<OsString, OsString>,
    is_passed: impl Fn(&OsString) -> bool,
) {
    let has_roots = variables.contains_key(&OsString::from("PGSSLROOTCERT"));
    for (name, value) in variables {
        let Some(text) = value.to_str() else { continue };
        if is_passed(name) {
            leave_to_client(vault, text);
        } else if let Some((_, option)) = DEFAULTS.iter().find(|(variable, _)| name == *variable)
            && let Some(changed) =
                value_for_jail(option, text, has_roots).filter(|_| !vault.databases.is_empty())
        {
            *value = changed.into();
        }
    }
}

/// For a value that the user passes to the jail as it is.
pub(super) fn leave_to_client(vault: &Vault, value: &str) {
    for server in UrlWithPassword::read(value)
        .filter(UrlWithPassword::checks_server)
        .into_iter()
        .flat_map(|it| it.servers)
    {
        vault.databases.leave_to_tunnel(server);
    }
}

/// Gives the proxy a login for each of `servers`.
pub(super) fn offer(
    (places, vault): (&Places, &Vault),
    servers: &[DatabaseUrl],
    holder: &Holder,
    password: impl Fn() -> DatabasePassword,
) {
    for server in servers {
        let mut url = server.clone();
        let roots = apply_defaults(places, &mut url, holder.file);
        if roots.is_err() {
            // The fault is met at the handshake, which nothing may then get round.
            url.tls = Some(TlsMode::VerifyFull);
        }
        vault.databases.offer(DatabaseLogin {
            url,
            fault: roots.as_ref().err().cloned(),
            roots: roots.ok().flatten(),
            name: holder.name.into(),
            label: holder.label.into(),
            placeholder: holder.placeholder.into(),
            password: password(),
        });
    }
}

/// Offers the logins of a table. If its `value` is a URL that it binds, returns the URL that the jail gets.
pub(super) fn offer_declared(
    (places, vault): (&Places, &Vault),
    rule: &SecretRule,
    placeholder: &str,
    value: Option<&str>,
) -> Option<String> {
    let (name, label) = (&*rule.name, &*format!("${}", rule.name));
    let url = value.and_then(UrlWithPassword::read);
    let Some(url) = url.filter(|url| url.servers.iter().any(|it| rule.permit_login(it).is_some())) else {
        let holder = Holder { name, label, placeholder, file: None };
        offer((places, vault), &rule.databases, &holder, || DatabasePassword::Supplied);
        return None;
    };
    let password = url.decoded_password();
    let held = Some(&password).filter(|it| it.len() >= sensitive::SHORTEST_SEARCHED);
    let held = held.and_then(|password| vault.hold(name, password).ok());
    let placeholder = held.as_ref().map_or(scan::MARKER, |value| value.shown());
    let bound = url.servers.iter().filter(|it| rule.permit_login(it).is_some());
    let bound = Vec::from_iter(bound.chain(&rule.databases).cloned());
    let holder = Holder { name, label, placeholder, file: None };
    offer((places, vault), &bound, &holder, || DatabasePassword::Bound(password.as_str().into()));
    Some(url.shown(placeholder))
}

/// Settles `url` as libpq would on the host, and reads its roots.
fn apply_defaults(
    places: &Places,
    url: &mut DatabaseUrl,
    file: Option<&Path>,
) -> Result<Option<Vec<u8>>, String> {
    if url.kind == DatabaseKind::Postgres {
        for (variable, option) in DEFAULTS {
            url.set_default(option, &env::var(variable).unwrap_or_default())
                .map_err(|error| format!("${variable}: {error}"))?;
        }
        if url.roots.is_none() && places.home.join(USUAL_ROOTS).exists() {
            url.roots = Some(format!("~/{USUAL_ROOTS}"));
        }
        if url.roots.as_deref() == Some(DatabaseUrl::SYSTEM_ROOTS) {
            url.tls.get_or_insert(TlsMode::VerifyFull);
        }
        if url.roots.is_some() && url.tls_mode() == TlsMode::Require {
            url.tls = Some(TlsMode::VerifyCa);
        }
    }
    let named = url.roots.as_deref().filter(|named| *named != DatabaseUrl::SYSTEM_ROOTS);
    let Some(named) = named.filter(|_| url.tls_mode() >= TlsMode::VerifyCa) else { return Ok(None) };
    let beside = file.and_then(Path::parent).map(|folder| places.expand(named, folder));
    let path = beside.filter(|path| path.exists()).unwrap_or_else(|| places.expand(named, &places.current));
    match store::read_regular(&path, MAX_ROOTS_BYTES) {
        Ok(Some(pem)) => Ok(Some(host::text::decode(&pem).text.into_owned().into())),
        Ok(None) => Err(format!("its root certificates, {path:?}, do not exist")),
        Err(cause) => Err(format!("its root certificates, {path:?}, cannot be read: {cause}")),
    }
}

/// Whether a connection to this loopback port would leave the jail for a server of the host.
pub(super) fn is_host_port(policy: &Policy, port: u16) -> bool {
    let listens = |table: jail::SocketTable| {
        let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        addresses.into_iter().any(|address| table.listener((address, port).into()).is_some())
    };
    match policy.decide_host_port(port) {
        HostPortVerdict::Allow(_) => true,
        HostPortVerdict::Deny { .. } => false,
        HostPortVerdict::Ask(_) => {
            policy.local().publish.iter().all(|published| published.number() != port)
                && jail::SocketTable::open().is_ok_and(listens)
        }
    }
}

/// The user's URL `real` with what follows its `@` as the jail has `edited` it from `shown`. Returns that end, and the
/// length of the one that it replaces. `None` if the edit would move a database's password or weaken its protection.
pub fn edited_end(real: &str, shown: &str, edited: &str) -> Option<(usize, String)> {
    let (login, end) = real.rsplit_once('@')?;
    let servers = |url: &str| UrlWithPassword::read(url).map(|url| url.servers);
    let new_end = match (end.split_once('?'), shown.split_once('?'), edited.split_once('?')) {
        _ if end == shown => edited.into(),
        // The jail's options are not the user's, who keeps theirs.
        (Some((path, options)), Some(shown), Some((new_path, new_options)))
            if shown == (path, new_options) && servers(real).is_some() =>
        {
            format!("{new_path}?{options}")
        }
        _ => return None,
    };
    let (old, mut new) = (servers(real), servers(&format!("{login}@{new_end}")));
    for (old, new) in old.iter().flatten().zip(new.iter_mut().flatten()) {
        // A mode in the URL overrides PGSSLMODE, so it must be no weaker than that either.
        let mut in_force = old.clone();
        in_force.set_default("sslmode", &env::var("PGSSLMODE").unwrap_or_default()).ok()?;
        if new.tls_mode() >= in_force.tls_mode().max(TlsMode::Require) {
            new.tls = old.tls;
        }
    }
    (old == new).then_some((end.len(), new_end))
}
