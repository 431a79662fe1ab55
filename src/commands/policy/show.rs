//! `egressjail policy show`.

use anyhow::Result;
use policy::{Entry, Line, Origin, Policy, Preset};
use serde_json::json;

use crate::cli::PolicyOptions;
use host::notices;
use host::places::Places;

/// Origins line up after all but the longest lines.
const ORIGIN_COLUMN: usize = 56;

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn command(options: &Options) -> Result<u8> {
    let (layers, loaded) = super::load(&Places::find()?, &options.policy)?;
    loaded.notices.iter().for_each(notices::say);
    let mut lines = policy::lines_in_force(&layers, flags(&options.policy))?;
    for default in defaults(&loaded.policy) {
        if default.adds || !lines.iter().any(|line| line.key == default.key) {
            lines.insert(lines.partition_point(|line| line.key <= default.key), default);
        }
    }
    let text = if options.json {
        let object = |line: &Line| {
            let Line { value, origin, adds, partly, .. } = line;
            json!({ "key": line.dotted_key(), "value": value, "origin": origin, "adds": adds, "partly": partly })
        };
        crate::commands::check::json(
            &json!({ "version": 1, "lines": Vec::from_iter(lines.iter().map(object)) }),
        )?
    } else {
        let tables = lines.chunk_by(|one, other| one.key[0] == other.key[0]);
        Vec::from_iter(tables.map(|table| Vec::from_iter(table.iter().map(row)).join("\n"))).join("\n\n")
    };
    super::print(&text).map(|()| 0)
}

fn row(line: &Line) -> String {
    let partly = if line.partly { ", only what it forbids" } else { "" };
    format!("{:ORIGIN_COLUMN$}  # {}{partly}", line.shown(), line.origin)
}

fn line(key: &str, value: impl Into<toml::Value>, origin: &str, adds: bool) -> Line {
    let key = key.split('.').map(String::from).collect();
    Line { key, value: value.into(), origin: Origin::named(origin), adds, partly: false }
}

fn flags(options: &PolicyOptions) -> Vec<Line> {
    let lists = [
        ("network.allow", "--allow", &options.allow),
        ("network.deny", "--deny", &options.deny),
        ("files.writable", "--rw", &options.rw),
        ("files.read_only", "--ro", &options.ro),
        ("files.hidden", "--hide", &options.hide),
        ("local.publish", "--publish", &options.publish),
        ("local.host_ports", "--host-port", &options.host_port),
        ("local.sockets", "--socket", &options.socket),
    ];
    let listed = lists.into_iter().flat_map(|(key, flag, values)| {
        values.iter().map(move |value| line(key, value.as_str(), flag, true))
    });
    let via = (!options.ask_via.is_empty())
        .then(|| line("prompt.via", options.ask_via.clone(), "--ask-via", false));
    let approver =
        options.approver.as_deref().map(|program| line("prompt.approver", program, "--approver", false));
    let containers = options.containers.then(|| line("jail.containers", true, "--containers", false));
    listed.chain(via).chain(approver).chain(containers).collect()
}

/// What is in force although no file says so. A single value counts only where no layer gives one.
fn defaults(policy: &Policy) -> Vec<Line> {
    let single = |key, value: toml::Value| line(key, value, "default", false);
    let exfil = policy.exfil();
    let mut lines = vec![
        single("network.unlisted", "ask".into()),
        single("jail.home", "listed".into()),
        single("jail.containers", policy.containers().into()),
        single("jail.nesting", policy.nesting().into()),
        single("local.gpu", false.into()),
        single("log.required", policy.log().required().into()),
        single("log.max_size", i64::try_from(policy.log().max_size()).unwrap_or(i64::MAX).into()),
        single("shell.mode", "enforce".into()),
        single("exfil.action", "strip".into()),
        single("exfil.unreadable", "allow".into()),
        single("exfil.dotenv", exfil.dotenv().into()),
        single("exfil.by_form", exfil.by_form().into()),
        single("exfil.read_budget", i64::try_from(exfil.read_budget()).unwrap_or(i64::MAX).into()),
        single("prompt.via", vec!["terminal"].into()),
        single(
            "prompt.timeout",
            i64::try_from(policy.prompting().timeout().as_secs()).unwrap_or(i64::MAX).into(),
        ),
        single("provider_fetch.unlisted", "deny".into()),
    ];
    for preset in [Preset::Packages, Preset::Remotes] {
        if policy.preset(preset) == Some(Origin::named("network.defaults")) {
            lines.push(line("include", preset.name(), "network.defaults", true));
        }
    }
    for Entry { value, origin } in policy.mcp_servers() {
        lines.push(line("network.allow", value.as_str(), &origin.to_string(), true));
    }
    for Entry { value, origin } in policy.gateways() {
        lines.push(line("network.allow", value.as_str(), &format!("your base URL, by {origin}"), true));
    }
    lines
}
