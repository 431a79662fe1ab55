//! Finds the MCP servers that the user has configured for an agent, and opens the remote ones.
//!
//! A server counts at once only if no jail can have written its file. One that comes with the project, or that a jail
//! has added to its own copy of a file, counts once the user has trusted its definition.

mod definition;
pub mod trust;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::{Entry, McpList, Origin, Policy};
use serde_json::Value;

pub use definition::{Definition, Remote, expand, split_references};
use host::helper::Helpers;
use host::places::Places;
use host::relocation::moved;
use host::resolve::resolve;
use host::text::{decode, escaped, name_of};
use host::{glob, json_parts, store};

/// `~/.claude.json` grows to tens of MiB.
const MAX_LIST_BYTES: usize = 128 << 20;
/// Further servers of one list open nothing.
const MAX_MCP_SERVERS: usize = 256;
/// In a jail's folder: its own versions of the files in home.
const JAILS_HOME: &str = "home/0/upper";

/// Who can have written a server's definition.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// Only the user.
    User,
    /// Whoever wrote the project.
    Project,
    /// An earlier run of this jail.
    Jail,
}

/// One server in an agent's settings.
#[derive(Clone)]
pub struct Server {
    /// As the agent knows it.
    pub name: String,
    /// The file that defines it, with symlinks resolved.
    pub file: PathBuf,
    /// A JSON pointer to its list in that file.
    pub list_key: String,
    /// The entry of the profile that led to it.
    pub list: Entry<McpList>,
    /// Who can have written it.
    pub author: Author,
    /// Its command or URL, with its keys.
    pub definition: Definition,
    /// Whether [`follow`] has found that the policy admits it, if it is remote.
    pub is_followed: bool,
}

impl Server {
    /// For the user and the log.
    pub fn origin(&self) -> Origin {
        Origin::named(&format!("the MCP server {} in {}", escaped(&self.name), name_of(&self.file)))
    }

    /// Its address, if the jail may reach it there.
    pub fn reached(&self) -> Option<Remote> {
        self.definition.remote().filter(|_| self.is_followed)
    }
}

/// The servers that count, of the agents that `policy` has a profile for.
pub(crate) fn configured(policy: &Policy, places: &Places, notices: &mut Vec<String>) -> Vec<Server> {
    let lists = &policy.profile().mcp_lists;
    if lists.is_empty() {
        return Vec::new();
    }
    let trusted = trust::Trusted::read(places, notices);
    let mut servers = Vec::new();
    // A jail's copy is read only if something in it can count.
    for mut server in find(lists, places, !trusted.is_empty()) {
        let jail_can_change = |file: &Path| Helpers::new(places, policy).jail_can_change(file);
        let advice = match server.author {
            Author::User
                if jail_can_change(&moved(&server.list.value.file, places))
                    || jail_can_change(&server.file) =>
            {
                "is in a file that a jail could have written, so it opens nothing"
            }
            Author::Jail if !trusted.has(&server) => continue,
            Author::Project if !trusted.has(&server) => {
                "is not trusted yet, so its host is treated like any other, and a login to it is not kept from the jail. Review it with `egressjail trust`."
            }
            author => {
                if author == Author::User {
                    server.definition.read_key_files(places, &server.file, &jail_can_change);
                }
                servers.push(server);
                continue;
            }
        };
        if server.definition.is_enabled() && server.definition.url().is_some() {
            notices.push(format!("{} {advice}", server.origin()));
        }
    }
    servers
}

/// Adds the remote ones of `servers` to the policy. `is_open` is given the origin of a server's list.
pub(crate) fn follow(
    policy: &mut Policy,
    servers: &mut [Server],
    notices: &mut Vec<String>,
    is_open: &dyn Fn(&Origin) -> bool,
) {
    for server in servers.iter_mut().filter(|server| server.definition.is_enabled()) {
        let Some(Remote { base, .. }) = server.definition.remote() else { continue };
        // A project's server on loopback is usually its own, and must be free to listen in the jail.
        if base.is_loopback() && server.author != Author::User {
            continue;
        }
        let followed = policy.follow_mcp_server(&base, &server.origin(), is_open(&server.list.origin));
        server.is_followed = followed.is_ok();
        notices.extend(followed.err().map(|why| format!("{} is not opened: {why}", server.origin())));
    }
}

/// Every server in `lists`. A file that cannot be read or parsed is left for the agent to complain of.
fn find(lists: &[Entry<McpList>], places: &Places, with_jails: bool) -> Vec<Server> {
    let root = &places.project.root;
    // Agents differ in whether the project is where they start, or the top of the repository.
    let folders = BTreeSet::from_iter(places.current.ancestors().filter(|it| it.starts_with(root)));
    let projects = BTreeSet::from_iter(folders.iter().copied().chain([&*places.repository().root]));
    let keys_of = |list: &McpList| {
        let key =
            |project: &&Path| list.key.replace("${project}", &json_parts::step(&project.to_string_lossy()));
        BTreeSet::from_iter(projects.iter().map(key))
    };
    let mut servers = Vec::new();
    for name in BTreeSet::from_iter(lists.iter().map(|list| &list.value.file)) {
        let here = lists.iter().filter(|list| list.value.file == *name);
        let keys = here.flat_map(|list| keys_of(&list.value).into_iter().map(move |key| (key, list)));
        let keys = Vec::from_iter(keys);
        if !name.starts_with(['~', '/']) {
            for file in folders.iter().map(|folder| folder.join(name)) {
                servers.extend(read(&file, &file, &keys, Author::Project));
            }
            continue;
        }
        let named = moved(name, places);
        for file in if name.contains('*') { glob::expand(&named) } else { vec![named] } {
            let file = resolve(&file).path;
            let own = read(&file, &file, &keys, Author::User);
            if let Some(in_home) = file.strip_prefix(&places.home).ok().filter(|_| with_jails) {
                let copy = resolve(&places.jail_folder()).path.join(JAILS_HOME).join(in_home);
                let is_new = |added: &Server| {
                    !own.iter().any(|it| it.name == added.name && it.list_key == added.list_key)
                };
                servers.extend(read(&copy, &file, &keys, Author::Jail).into_iter().filter(is_new));
            }
            servers.extend(own);
        }
    }
    servers
}

/// The servers at `keys` in the file `from`, which the agent sees at `file`.
fn read(from: &Path, file: &Path, keys: &[(String, &Entry<McpList>)], author: Author) -> Vec<Server> {
    let Ok(Some(bytes)) = store::read_no_follow(from, MAX_LIST_BYTES) else { return Vec::new() };
    let pointers = Vec::from_iter(keys.iter().map(|(key, _)| key.as_str()));
    let settings = match is_toml(file) {
        true => parse(file, &bytes),
        false => json_parts::parse_at(&decode(&bytes).text, &pointers).ok().or_else(|| parse(file, &bytes)),
    };
    let mut servers = Vec::new();
    for (key, list) in keys {
        let members = settings.as_ref().and_then(|settings| settings.pointer(key)?.as_object());
        for (name, member) in members.into_iter().flatten().take(MAX_MCP_SERVERS) {
            servers.push(Server {
                name: name.clone(),
                file: file.into(),
                list_key: key.clone(),
                list: (*list).clone(),
                author,
                definition: Definition::new(member.clone()),
                is_followed: false,
            });
        }
    }
    servers
}

/// Whether a settings file is TOML, and not JSON.
pub fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "toml")
}

/// The whole of a settings file.
pub fn parse(file: &Path, bytes: &[u8]) -> Option<Value> {
    let text = decode(bytes).text;
    if is_toml(file) { toml::from_str(&text).ok() } else { host::json::parse_json(text.as_bytes()) }
}
