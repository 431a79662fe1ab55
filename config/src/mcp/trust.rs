//! The user's trust in the MCP servers that a project or a jail has defined. It is for one definition, as it stands.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Author, Server, find, split_references};
use crate::layers::{profiles, trust};
use host::places::Places;
use host::store;
use host::text::escaped;

const VERSION: u64 = 1;

/// The definitions that the user has accepted in one repository.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Trusted {
    version: u64,
    /// Digests, since a definition may hold a key.
    servers: BTreeSet<String>,
}

impl Trusted {
    /// A damaged record trusts nothing.
    pub(super) fn read(places: &Places, notices: &mut Vec<String>) -> Self {
        let read = store::read_record(&record_path(places), VERSION);
        read.inspect_err(|cause| notices.push(format!("{cause:#}"))).ok().flatten().unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    pub(super) fn has(&self, server: &Server) -> bool {
        self.servers.contains(&digest_of(server))
    }
}

/// The file that records this trust.
pub(crate) fn record_path(places: &Places) -> PathBuf {
    places.lasting_state.join("trust").join(format!("{}.mcp.json", places.repository().id()))
}

fn digest_of(server: &Server) -> String {
    let whole = json!([server.list.value.file, server.name, server.definition.json]);
    store::hex(digest(&SHA256, whole.to_string().as_bytes()).as_ref())
}

/// Shows the servers that await trust, and asks. Returns the answer, or `None` if there is nothing to ask.
pub(crate) fn review(places: &Places) -> Result<Option<bool>> {
    let (mut out, is_attended) = (io::stdout(), io::stdin().is_terminal());
    let mut trusted = Trusted::read(places, &mut Vec::new());
    let mut new = find(&profiles::mcp_lists(places)?, places, true);
    new.retain(|server| server.author != Author::User && !trusted.has(server));
    // A script that trusts the project must not also accept what an earlier run has added.
    for server in new.extract_if(.., |server| server.author == Author::Jail && !is_attended) {
        writeln!(out, "A jail added {}. To trust it, run this in a terminal.", server.origin())?;
    }
    if new.is_empty() {
        return Ok(None);
    }
    writeln!(out, "These MCP servers are not trusted yet:")?;
    // Several agents read the same file.
    let lines = BTreeSet::from_iter(new.iter().map(|server| {
        let added = if server.author == Author::Jail { ", which a jail added," } else { "" };
        format!("  - {}{added} will {}", server.origin(), escaped(&describe(server)))
    }));
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    if is_attended && !trust::confirmed()? {
        writeln!(out, "Not trusted.")?;
        return Ok(Some(false));
    }
    trusted.version = VERSION;
    trusted.servers.extend(new.iter().map(digest_of));
    let path = record_path(places);
    store::save(&path, &serde_json::to_vec(&trusted)?).with_context(|| format!("cannot save {path:?}"))?;
    writeln!(out, "Trusted.")?;
    Ok(Some(true))
}

/// All that trust in `server` opens. It quotes no key.
fn describe(Server { definition, .. }: &Server) -> String {
    let Some(url) = definition.url() else {
        let mut paths = definition.command();
        let program = paths.first().copied().unwrap_or_default();
        paths.extend(definition.json["cwd"].as_str());
        paths.retain(|word| {
            word.contains(['/', '$', '~', '{']) && !word.contains("://") || word.contains("..")
        });
        let shown =
            if paths.is_empty() { String::new() } else { format!(", which is shown {}", paths.join(", ")) };
        return format!("run {program} in the jail{shown}");
    };
    let headers = definition.headers();
    let oauth = definition.json["oauth"].to_string();
    let texts = headers.iter().map(|(_, value)| value.as_str()).chain([url, &oauth]);
    let references = texts.flat_map(split_references).filter_map(|(_, reference)| reference);
    let variables = BTreeSet::from_iter(references.map(|reference| format!("${}", reference.name)));
    let sent = Vec::from_iter(variables.into_iter().chain(["your login for it".into()]));
    let place = definition.remote().map(|remote| remote.url.origin().ascii_serialization());
    format!("open {}, and send it {}", place.as_deref().unwrap_or(url), sent.join(", "))
}
