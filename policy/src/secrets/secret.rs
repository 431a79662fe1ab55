//! Where a secret comes from and where it may go. The value itself never enters this crate.

use std::time::Duration;

use crate::error::{Entry, Error, Origin};
use crate::matching::host::{Host, HostPattern};
use crate::matching::host_set::{HostSet, ImpliedPorts};
use crate::matching::path;
use crate::matching::path::PathGlob;
use crate::reader::node::TomlNode;
use crate::reader::values::{boolean, host_entry, values, variable};
use crate::secrets::database::DatabaseUrl;
use crate::secrets::place::{Places, allows};
use crate::secrets::source::Source;
use crate::settings::profile::Base;
use crate::settings::prompt::seconds;
use crate::verdict::Permit;

/// One `[secret.NAME]` table.
#[derive(Clone, Debug)]
pub struct SecretRule {
    /// The variable that holds the placeholder in the jail.
    pub name: String,
    /// Never empty. The first that is set gives the value.
    pub from: Vec<Source>,
    /// The shape of the placeholder, where the value is read only later.
    pub like: Option<String>,
    /// How long a value from a command or the keyring is used before it is read again.
    pub lifetime: Option<Duration>,
    /// Whether it may go with a cloud's calls that answer with new credentials.
    pub may_mint: bool,
    /// Whether a table with `from = "found"` keeps other people's keys from its hosts, as any other does unasked.
    pub excludes_other_keys: bool,
    /// Where in a request the secret may stand.
    pub places: Places,
    /// The logins that it is the password of. With any, it has no place in a request.
    pub databases: Vec<DatabaseUrl>,
    /// Whether the run goes on without the secret when its source is unset.
    pub optional: bool,
    /// Where the table was written.
    pub origin: Origin,
    pub(crate) hosts: Vec<HostPattern>,
    pub(crate) index: HostSet,
    /// Empty: every path.
    pub(crate) paths: Vec<PathGlob>,
    /// The base URLs that the user set, each with the one that it replaces.
    pub(crate) gateways: Vec<(Base, Base)>,
}

/// Proof that one request may carry one secret.
#[derive(Debug)]
pub struct SecretPermit<'a>(&'a SecretRule);

impl SecretPermit<'_> {
    /// The table of the secret that may be sent.
    pub fn rule(&self) -> &SecretRule {
        self.0
    }
}

impl SecretRule {
    /// A rule that lets the secret go nowhere.
    pub(crate) fn unbound(Entry { value: name, origin }: Entry<String>) -> Self {
        Self {
            from: vec![Source::Env(name.clone())],
            like: None,
            lifetime: None,
            may_mint: false,
            excludes_other_keys: false,
            places: Places::default(),
            databases: Vec::new(),
            optional: false,
            origin,
            hosts: Vec::new(),
            paths: Vec::new(),
            index: HostSet::default(),
            gateways: Vec::new(),
            name,
        }
    }

    /// Whether its source is `from = "found"`.
    pub(crate) fn is_for_found(&self) -> bool {
        self.from == [Source::Found]
    }

    /// The hosts that the secret may go to.
    pub fn hosts(&self) -> &[HostPattern] {
        &self.hosts
    }

    /// Whether it may go only to some paths of those hosts.
    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Whether the secret is bound to this destination, directly or through a base URL that the user set.
    pub fn binds(&self, host: &Host, port: u16) -> bool {
        self.index.find(host, port, ImpliedPorts::Web).is_some()
            || self.gateways.iter().any(|(gateway, _)| gateway.host == *host && gateway.port == port)
    }

    /// Whether an allowed request may carry this secret. `path` is as it was sent, without the query.
    #[must_use]
    pub fn permit(&self, to: &Permit, tls: bool, method: &str, path: &str) -> Option<SecretPermit<'_>> {
        // These methods ask the server to echo the request.
        let echoes = ["TRACE", "TRACK"].iter().any(|echo| method.eq_ignore_ascii_case(echo));
        let listed = |path: &[u8]| self.paths.is_empty() || self.paths.iter().any(|glob| glob.matches(path));
        let on_path = || {
            self.paths.is_empty()
                || path::normalise(&path::with_plain_arns(path)).is_some_and(|path| listed(&path))
        };
        let direct = tls && self.index.find(to.host(), to.port(), ImpliedPorts::Web).is_some() && on_path();
        let mut moved =
            self.gateways.iter().filter_map(|(gateway, usual)| gateway.path_at(usual, to, tls, path));
        (!echoes && (direct || moved.any(|path| listed(&path)))).then_some(SecretPermit(self))
    }

    /// Whether the secret may log in there. A table with `hosts` leaves the user to the URL that holds the password.
    #[must_use]
    pub fn permit_login(&self, to: &DatabaseUrl) -> Option<SecretPermit<'_>> {
        let is_same = |own: &DatabaseUrl| {
            (own.kind, &own.host, own.port, &own.user) == (to.kind, &to.host, to.port, &to.user)
        };
        let is_bound = match &self.databases[..] {
            [] => self.binds(&to.host, to.port),
            named => named.iter().any(is_same),
        };
        is_bound.then_some(SecretPermit(self))
    }
}

pub(crate) fn parse_secret(table: TomlNode) -> Result<SecretRule, Error> {
    let [
        from,
        like,
        hosts,
        paths,
        header,
        query,
        path_prefix,
        field,
        user,
        other_keys,
        aws,
        optional,
        lifetime,
        minting,
        database,
    ] = table.fields([
        "from",
        "like",
        "hosts",
        "paths",
        "header",
        "query",
        "path_prefix",
        "field",
        "user",
        "other_keys",
        "aws",
        "optional",
        "lifetime",
        "minting",
        "database",
    ])?;
    let name = variable(table.key).map_err(|message| table.error(message))?;
    let from = Source::parse_list(from, &name)?;
    let mut unused = [like, user, optional].into_iter().filter(|key| key.value.is_some());
    if let Some(key) = unused.next().filter(|_| from == [Source::Found]) {
        return Err(key.error(format!(r#"`{}` does not go with from = "found"; name the source"#, key.key)));
    }
    if lifetime.value.is_some() && !from.iter().any(Source::is_slow) {
        return Err(lifetime.error("`lifetime` is for a command or the keyring; other values are read once"));
    }
    let (places, rest) = if database.value.is_some() {
        let for_http = [hosts, paths, header, query, path_prefix, field, user, other_keys, aws, minting];
        if let Some(key) = for_http.into_iter().find(|key| key.value.is_some()) {
            return Err(key.error(format!(
                "`{}` does not go with `database`, whose URL says it all; remove one",
                key.key
            )));
        }
        (Places::default(), database_binding(table, name, database)?)
    } else {
        (
            Places::parse(&name, [header, query, path_prefix, field, user, other_keys, aws])?,
            binding(table, name, [hosts, paths, header])?,
        )
    };
    Ok(SecretRule {
        lifetime: lifetime.value.map(|_| seconds(lifetime)).transpose()?,
        may_mint: minting.optional(allows)?.is_some_and(|entry| entry.value),
        excludes_other_keys: other_keys.value.is_some() && !places.other_keys,
        like: crate::secrets::source::like(like, &from)?,
        from,
        optional: boolean(&optional)?.unwrap_or(false),
        places,
        ..rest
    })
}

/// A rule for the servers that `database` lists. The rest of it has its defaults.
fn database_binding(table: TomlNode, name: String, database: TomlNode) -> Result<SecretRule, Error> {
    let databases = values(database.list(DatabaseUrl::parse)?).concat();
    if databases.is_empty() {
        return Err(database.error("`database` is empty; give a URL such as postgres://USER@HOST:5432"));
    }
    let origin = table.file.origin(table.at);
    let server =
        |url: &DatabaseUrl| HostPattern { host: url.host.clone(), below: false, port: Some(url.port) };
    let hosts = Vec::from_iter(databases.iter().map(server));
    let mut index = HostSet::default();
    index.extend(hosts.iter().map(|host| Entry { value: host.clone(), origin: origin.clone() }));
    Ok(SecretRule { databases, hosts, index, ..SecretRule::unbound(Entry { value: name, origin }) })
}

/// The keys that say where a credential may go. The rest of the rule has its defaults.
pub(crate) fn binding(
    table: TomlNode,
    name: String,
    [hosts, paths, header]: [TomlNode; 3],
) -> Result<SecretRule, Error> {
    let entries = hosts.list(host_entry)?;
    if entries.is_empty() {
        return Err(hosts.error(format!(r#"{name} is bound to no host; add hosts = ["api.example.com"]"#)));
    }
    let globs = values(paths.list(PathGlob::parse)?);
    if globs.is_empty() && paths.value.is_some() {
        return Err(paths.error("`paths` is empty; list some, or remove the key to mean every path"));
    }
    let mut index = HostSet::default();
    index.extend(entries.clone());
    Ok(SecretRule {
        places: Places::in_headers(header)?,
        hosts: values(entries),
        paths: globs,
        index,
        ..SecretRule::unbound(Entry { value: name, origin: table.file.origin(table.at) })
    })
}
