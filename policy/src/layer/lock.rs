//! `lock`: the keys that the machine's policy keeps every other layer from loosening.

use std::collections::{BTreeMap, HashSet};

use crate::error::{Entry, Origin};
use crate::layer::Layer;
use crate::matching::address::reserved_range;
use crate::matching::host::HostPattern;
use crate::network::preset::Preset;
use crate::network::rule::Action;
use crate::secrets::exfil::Exfil;
use crate::settings::files::HomeKind;
use crate::settings::limits::Limits;

/// Copies one key from the second layer to the first.
type CopyKey = fn(&mut Layer, &Layer);

macro_rules! keys {
    ($($name:literal => $($field:ident).+,)*) => {
        &[$(($name, |to, from| to.$($field).+.clone_from(&from.$($field).+)),)*]
    };
}

const KEYS: &[(&str, CopyKey)] = keys! {
    "network.allow" => network.allow,
    "network.read_only" => network.read_only,
    "network.private" => network.private,
    "network.passthrough" => network.passthrough,
    "network.rule" => network.rules,
    "network.deny" => network.deny,
    "network.quiet" => network.quiet,
    "network.unlisted" => network.unlisted,
    "network.defaults" => presets,
    "secret" => secrets,
    "login" => logins,
    "ssh" => ssh,
    "git" => git,
    "mcp" => mcp,
    "files.writable" => files.writable,
    "files.read_only" => files.read_only,
    "files.hidden" => files.hidden,
    "files.shown" => files.shown,
    "files.protected" => files.protected,
    "files.unprotected" => files.unprotected,
    "files.etc" => files.etc,
    "files.seed" => files.seed,
    "env.pass" => env.pass,
    "env.strip" => env.strip,
    "env.set" => env.set,
    "profile.args" => profile.args,
    "profile.dummy_keys" => profile.dummy_keys,
    "profile.base_url" => profile.base_urls,
    "prompt.via" => prompt.via,
    "prompt.approver" => prompt.approver,
    "prompt.timeout" => prompt.timeout,
    "jail.nesting" => nesting,
    "jail.containers" => containers,
    "jail.home" => home,
    "local.publish" => local.publish,
    "local.host_ports" => local.host_ports,
    "local.sockets" => local.sockets,
    "local.gpu" => local.gpu,
    "exfil.watch" => exfil.watch,
    "exfil.waive" => exfil.waive,
    "exfil.dotenv" => exfil.dotenv,
    "exfil.by_form" => exfil.by_form,
    "exfil.action" => exfil.refuses,
    "exfil.unreadable" => exfil.refuses_unreadable,
    "exfil.read_budget" => exfil.read_budget,
    "exfil.upload_budget" => exfil.upload_budget,
    "shell.mode" => shell.mode,
    "shell.allow" => shell.allow,
    "shell.ask" => shell.ask,
    "shell.deny" => shell.deny,
    "shell.checks" => shell.severities,
    "log.required" => log.required,
    "log.max_size" => log.max_size,
    "log.otlp" => log.otlp,
    "limits.processes" => limits.processes,
    "limits.memory" => limits.memory,
    "provider_fetch.unlisted" => provider_fetch.anywhere,
};

/// Keys that could undo a lock on another, and so are locked with it.
const LOCKED_TOGETHER: &[(&str, &[&str])] = &[
    (
        "network.allow",
        &[
            "network.read_only",
            "network.passthrough",
            "network.rule",
            "network.unlisted",
            "network.defaults",
            "git",
            "ssh",
            "provider_fetch.unlisted",
        ],
    ),
    ("network.read_only", &["network.rule"]),
    ("network.unlisted", &["network.rule"]),
    ("secret", &["login"]),
    ("files.protected", &["files.unprotected"]),
    ("files.hidden", &["files.read_only"]),
    ("files.shown", &["files.read_only", "jail.home"]),
    ("jail.nesting", &["jail.containers"]),
    ("jail.home", &["files.read_only", "files.shown"]),
    ("env.pass", &["profile.dummy_keys"]),
    ("prompt.via", &["prompt.approver"]),
    ("prompt.approver", &["prompt.via"]),
    ("shell.ask", &["shell.mode", "shell.allow"]),
    ("shell.deny", &["shell.mode"]),
    ("shell.checks", &["shell.mode", "shell.allow"]),
];

/// The keys that `name`, a key or a table, stands for.
fn keys_of(name: &str) -> impl Iterator<Item = &'static str> {
    let is_meant = move |key: &&str| *key == name || key.split('.').next() == Some(name);
    KEYS.iter().map(|(key, _)| *key).filter(is_meant)
}

pub(crate) fn name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if keys_of(&name).next().is_some() {
        return Ok(name);
    }
    let keys = KEYS.iter().map(|(key, _)| *key);
    let nearest = keys.min_by_key(|key| strsim::osa_distance(&name, key)).unwrap_or_default();
    Err(format!("`{text}` cannot be locked; name a table such as `shell`, or a key such as `{nearest}`"))
}

/// The keys that the machine's policy has locked, with what is needed to hold other layers to them.
#[derive(Clone, Debug, Default)]
pub struct Locks {
    /// Each locked key, with the entry of `lock` that holds it.
    held: BTreeMap<&'static str, Entry<String>>,
    /// The layers that the locks do not bind.
    base: Vec<Layer>,
    /// What those say. To repeat it changes nothing.
    said: HashSet<String>,
}

impl Locks {
    /// Collects the locks of `base`, which is the machine's policy with what it includes and the built-in layers.
    pub fn new<'a>(base: impl Iterator<Item = &'a Layer> + Clone) -> Self {
        let mut held = BTreeMap::new();
        for lock in base.clone().flat_map(Layer::locks) {
            held.extend(keys_of(&lock.value).map(|key| (key, lock.clone())));
        }
        if held.is_empty() {
            return Self::default();
        }
        let named = held.clone();
        for (key, others) in LOCKED_TOGETHER {
            let Some(lock) = named.get(key) else { continue };
            for other in *others {
                held.entry(*other).or_insert_with(|| lock.clone());
            }
        }
        Self { held, said: base.clone().flat_map(Layer::describe).collect(), base: base.cloned().collect() }
    }

    /// Says that `key` is locked and by which line, if it is.
    pub fn on(&self, key: &str) -> Option<String> {
        let Entry { value: name, origin } = self.held.get(key)?;
        let through = if key.starts_with(name) { String::new() } else { format!(" along with `{name}`") };
        Some(format!("`{key}` is locked{through} by {origin}"))
    }

    /// Takes out of `layer` whatever would loosen a locked key, and names each lock that it met.
    #[must_use]
    pub fn bind(&self, layer: &mut Layer) -> Vec<String> {
        let mut met = Vec::new();
        for (key, transfer) in KEYS.iter().filter(|(key, _)| self.held.contains_key(key)) {
            let mut part = Layer::default();
            transfer(&mut part, layer);
            let kept = self.harmless(&part);
            transfer(layer, &kept);
            let still = HashSet::<String>::from_iter(kept.describe());
            let is_lost = |line: &String| !still.contains(line) && !self.said.contains(line);
            if part.prompt.is_set() || part.describe().iter().any(is_lost) {
                met.extend(self.on(key));
            }
        }
        // An entry for a private address opens it without `private`.
        if let Some(lock) = self.on("network.private") {
            let is_private = |host: &HostPattern| host.host.ip().and_then(reserved_range).is_some();
            let network = &mut layer.network;
            let mut lost = false;
            for list in [&mut network.allow, &mut network.read_only, &mut network.passthrough] {
                lost |= take_out(list, |entry| is_private(&entry.value));
            }
            lost |= take_out(&mut network.rules, |rule| {
                rule.action != Action::Deny && rule.hosts.iter().any(is_private)
            });
            met.extend(lost.then_some(lock));
        }
        if let Some(lock) = self.on("env.strip") {
            met.extend(take_out(&mut layer.env.pass, |entry| self.strips(&entry.value)).then_some(lock));
        }
        met
    }

    /// More than an untrusted file may do, since this layer is the user's.
    fn harmless(&self, part: &Layer) -> Layer {
        let mut kept = part.tightening();
        let is_allowed = |entry: &&Entry<HostPattern>| {
            self.base.iter().flat_map(|base| &base.network.allow).any(|other| other.value == entry.value)
        };
        kept.network.read_only = part.network.read_only.iter().filter(is_allowed).cloned().collect();
        // The other presets are layers, and are bound as such.
        kept.presets.included = part.presets.included.clone();
        kept.presets.included.retain(|entry| !matches!(entry.value, Preset::Packages | Preset::Remotes));
        let (exfil, bases) = (&part.exfil, || self.base.iter().rev().map(|base| &base.exfil));
        kept.exfil.watch = exfil.watch.clone();
        kept.exfil.dotenv = exfil.dotenv.filter(|on| *on);
        kept.exfil.by_form = exfil.by_form.filter(|on| *on);
        let read = bases().find_map(|base| base.read_budget).unwrap_or(Exfil::default().read_budget());
        let upload = bases().find_map(|base| base.upload_budget).unwrap_or(u64::MAX);
        kept.exfil.read_budget = exfil.read_budget.filter(|bytes| *bytes <= read);
        kept.exfil.upload_budget = exfil.upload_budget.filter(|bytes| *bytes <= upload);
        let mut limits = Limits::default();
        for base in &self.base {
            limits.extend(base.limits);
        }
        kept.limits = kept.limits.within(&limits);
        kept
    }

    fn strips(&self, name: &str) -> bool {
        self.base.iter().flat_map(|base| &base.env.strip).any(|entry| entry.value == name)
    }

    /// The lock that `--env NAME[=VALUE]` or `--home` meets, with the flag.
    pub fn on_flags(&self, env: &[String], home: Option<HomeKind>) -> Option<String> {
        let mut variables = Layer::default();
        for flag in env {
            let origin = Origin::named("--env");
            match flag.split_once('=') {
                Some((name, value)) => {
                    variables.env.set.push(Entry { value: (name.into(), value.into()), origin });
                }
                None => variables.env.pass.push(Entry { value: flag.clone(), origin }),
            }
        }
        let locked = self.base.iter().rev().find_map(|base| base.home).unwrap_or_default();
        let home = Layer { home: home.filter(|home| *home > locked), ..Layer::default() };
        [("--env", variables), ("--home", home)]
            .into_iter()
            .find_map(|(flag, mut layer)| Some(format!("{flag}: {}", self.bind(&mut layer).first()?)))
    }

    /// Whether an entry of `files.read_only` may also show a path that the jail would not see.
    pub fn lets_show(&self, entry: &Entry<String>) -> bool {
        !self.held.contains_key("files.read_only")
            || self.base.iter().any(|base| base.files.read_only.contains(entry))
    }
}

/// Whether anything was taken out.
fn take_out<T>(list: &mut Vec<T>, is_out: impl Fn(&T) -> bool) -> bool {
    let before = list.len();
    list.retain(|item| !is_out(item));
    list.len() < before
}
