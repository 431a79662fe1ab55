//! The size of the code behind each promise of the threat model.

use std::path::Path;

use super::{ROOT, sources_in};

/// The crates in which a bug could break each promise, besides the root package.
const PROMISES: [(&str, &[&str]); 8] = [
    (
        "network",
        &[
            "jail",
            "view",
            "proxy",
            "policy",
            "json",
            "config",
            "prompts",
            "terminal",
            "editor",
            "credentials",
            "host",
        ],
    ),
    (
        "binding",
        &[
            "proxy",
            "certs",
            "credentials",
            "policy",
            "json",
            "config",
            "prompts",
            "terminal",
            "editor",
            "host",
        ],
    ),
    (
        "secrecy",
        &[
            "jail",
            "view",
            "containers",
            "credentials",
            "changes",
            "editor",
            "proxy",
            "scan",
            "policy",
            "json",
            "config",
            "host",
        ],
    ),
    ("minting", &["proxy", "policy", "json", "config"]),
    ("forge", &["proxy", "credentials", "policy", "json", "config", "prompts", "terminal", "host"]),
    (
        "files",
        &[
            "jail",
            "view",
            "containers",
            "changes",
            "policy",
            "json",
            "config",
            "prompts",
            "terminal",
            "editor",
            "host",
        ],
    ),
    (
        "control",
        &[
            "jail", "view", "changes", "policy", "json", "config", "prompts", "terminal", "editor", "audit",
            "host",
        ],
    ),
    ("closed", &["jail", "view", "host"]),
];

fn lines_in(package: &str) -> usize {
    let sources = sources_in(&Path::new(ROOT).join(package).join("src"));
    sources.iter().map(|source| source.lines().count()).sum()
}

pub fn table() -> String {
    let mut table = String::from("| Promise | Crates, besides `src` | Lines |\n|---|---|---|\n");
    for (promise, crates) in PROMISES {
        let lines = lines_in(".") + crates.iter().map(|name| lines_in(name)).sum::<usize>();
        table += &format!("| {promise} | {} | {},000 |\n", crates.join(", "), (lines + 500) / 1000);
    }
    table
}
