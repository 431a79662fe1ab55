//! A layer in plain words, for the user who is asked to trust it.

use crate::error::Entry;
use crate::layer::Layer;
use crate::network::lists::{NetworkTable, Unlisted};
use crate::network::mcp::McpRule;
use crate::network::private::PrivateEntry;
use crate::secrets::login::LoginRule;
use crate::secrets::secret::SecretRule;
use crate::secrets::source::Source;
use crate::settings::env::Env;
use crate::settings::files::{Files, HomeKind};
use crate::text::{joined, printable};

impl Layer {
    /// One line for each thing that the layer does: programs, secrets, then what widens, then what tightens.
    pub fn describe(&self) -> Vec<String> {
        // Every field is named, so that no new key can be trusted unseen.
        let Self {
            written: _,
            network:
                NetworkTable { allow, read_only: readable, private, passthrough, rules, deny, quiet, unlisted },
            sharing,
            secrets,
            ssh,
            logins,
            git,
            mcp,
            files: Files { writable, read_only, hidden, shown, protected, unprotected, etc, seed },
            env: Env { pass, strip, set },
            profile,
            prompt,
            nesting,
            containers,
            home,
            local,
            exfil,
            shell,
            log,
            limits,
            provider_fetch,
            presets,
        } = self;
        let mut lines: Vec<String> = secrets.iter().flat_map(programs).collect();
        lines.extend(secrets.iter().map(secret));
        lines.extend(logins.iter().map(LoginRule::describe));
        lines.extend(git.iter().map(ToString::to_string));
        lines.extend(each(pass, |name| format!("show the real value of ${name} in the jail")));
        lines.extend(each(writable, |path| format!("let the jail change {path} on this machine")));
        lines.extend(each(unprotected, |path| {
            format!("let the jail write {path}, which this machine may run")
        }));
        lines.extend(ssh.iter().map(ToString::to_string));
        lines.extend(local.describe());
        lines.extend(exfil.describe());
        lines.extend(shell.describe());
        lines.extend(log.describe());
        lines.extend(limits.describe());
        lines.extend(provider_fetch.describe());
        lines.extend(home.map(|home| match home {
            HomeKind::Empty => "give the jail an empty home".into(),
            HomeKind::Listed => "show the jail your home's toolchains, caches and settings".into(),
            HomeKind::Cow => "show the jail your home".into(),
        }));
        lines.extend(each(shown, |path| format!("show the jail {path}")));
        lines.extend(nesting.map(|nesting| match nesting {
            true => "drop Landlock's file rules, so that sandboxes can nest".into(),
            false => "keep Landlock's file rules".into(),
        }));
        lines.extend(containers.map(|containers| match containers {
            true => "run containers in the jail, with your subordinate ids".into(),
            false => "run no containers".into(),
        }));
        lines.extend(each(allow, |host| format!("allow connections to {host}")));
        lines
            .extend(each(passthrough, |host| format!("allow connections to {host} without decrypting them")));
        lines.extend(each(readable, |host| format!("allow reading from {host}")));
        lines.extend(each(private, |entry| match entry {
            PrivateEntry::Host(host) => format!("let {host} lead to this machine or a private network"),
            PrivateEntry::Range(range) => format!("let every allowed name lead into {range}"),
        }));
        lines.extend(rules.iter().map(ToString::to_string));
        lines.extend(mcp.iter().flat_map(McpRule::describe));
        lines.extend(presets.describe());
        lines.extend(each(&sharing.includes, ToString::to_string));
        lines.extend(each(set, |(name, value)| format!("set ${name} in the jail to: {value}")));
        lines.extend(each(etc, |file| format!("give the jail its own {}: {}", file.path, file.text)));
        lines.extend(each(seed, |seed| format!("merge into the jail's {}: {}", seed.path, seed.json)));
        lines.extend(each(quiet, |host| format!("refuse {host} without telling you")));
        lines.extend(profile.describe());
        lines.extend(
            prompt.is_set().then(|| "not choose who answers prompts: its [prompt] is ignored".into()),
        );
        lines.extend(each(unlisted.as_slice(), |unlisted| match unlisted {
            Unlisted::Ask => "ask about hosts that are not listed".into(),
            Unlisted::Deny => "refuse hosts that are not listed".into(),
        }));
        lines.extend(each(deny, |host| format!("refuse connections to {host}")));
        lines.extend(each(read_only, |path| format!("make {path} read-only")));
        lines.extend(each(protected, |path| format!("protect {path}")));
        lines.extend(each(hidden, |path| format!("hide {path}")));
        lines.extend(each(strip, |name| format!("remove ${name} from the jail")));
        lines.iter().map(|line| printable(line)).collect()
    }
}

fn each<T>(entries: &[Entry<T>], say: impl Fn(&T) -> String) -> impl Iterator<Item = String> {
    entries.iter().map(move |entry| say(&entry.value))
}

fn programs(rule: &SecretRule) -> impl Iterator<Item = String> {
    let commands = rule.from.iter().filter(|source| source.runs_a_program());
    commands.map(|command| format!("run {command} OUTSIDE the jail, with all your rights"))
}

fn secret(rule: &SecretRule) -> String {
    let from = Vec::from_iter(rule.from.iter().map(Source::to_string)).join(", or else ");
    if !rule.databases.is_empty() {
        let servers =
            Vec::from_iter(rule.databases.iter().map(|url| format!("{url} ({})", url.protection())));
        return format!("log in to {} with your secret {}, from {from}", joined(&servers), rule.name);
    }
    let paths = if rule.paths.is_empty() { "any path".into() } else { joined(&rule.paths) };
    let paths =
        if rule.may_mint { format!("{paths}, letting the jail mint real credentials") } else { paths };
    let (hosts, places, name) = (joined(&rule.hosts), &rule.places, &rule.name);
    if rule.is_for_found() {
        return format!("send your secret {name}, wherever it is found, to {hosts}, in {places}, on {paths}");
    }
    format!("send your secret from {from} to {hosts}, in {places}, on {paths} (placeholder: ${name})")
}
