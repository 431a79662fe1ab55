//! `[[git]]`: how a rule is written, and the index that finds it.

use std::collections::HashSet;
use std::fmt;

use toml::de::DeValue;

use crate::error::{Error, Origin};
use crate::matching::glob_index::{GlobIndex, key};
use crate::matching::host::Host;
use crate::matching::path::PathGlob;
use crate::matching::repository::{Repository, RepositoryPattern};
use crate::network::ssh::{SSH_PORT, SshTarget};
use crate::reader::node::TomlNode;
use crate::reader::values::{boolean, values};
use crate::text::joined;

/// A word of a rule's `api`: something that a forge's API may do for the repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiScope {
    /// Reading it.
    Read,
    /// Opening, editing and closing pull requests.
    Pulls,
    /// The same for issues, labels and milestones.
    Issues,
    /// Comments, reactions, and reviews that do not approve.
    Comments,
    /// Starting, rerunning and cancelling CI.
    Actions,
}

impl ApiScope {
    const ALL: [Self; 5] = [Self::Read, Self::Pulls, Self::Issues, Self::Comments, Self::Actions];

    fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Pulls => "pulls",
            Self::Issues => "issues",
            Self::Comments => "comments",
            Self::Actions => "actions",
        }
    }

    /// Reads one word. The error lists them all.
    pub fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|scope| scope.name().eq_ignore_ascii_case(text.trim()));
        found
            .ok_or_else(|| format!("`api` has no `{text}`; it has: {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for ApiScope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a rule says of forcing or deleting the refs that it covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rewrite {
    Deny,
    /// As if the rule did not cover the ref.
    Ask,
    Allow,
}

impl Rewrite {
    fn parse(node: &TomlNode) -> Result<Option<Self>, Error> {
        match node.value {
            None => Ok(None),
            Some(DeValue::Boolean(true)) => Ok(Some(Self::Allow)),
            Some(DeValue::Boolean(false)) => Ok(Some(Self::Deny)),
            Some(DeValue::String(word)) if word == "ask" => Ok(Some(Self::Ask)),
            Some(_) => Err(node.expected(r#""ask", or true or false, without quotes"#)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct GitRule {
    pub(crate) repo: RepositoryPattern,
    pub(crate) fetch: bool,
    /// Each starts with a slash that ref names lack.
    pub(crate) push: Vec<PathGlob>,
    pub(crate) force: Rewrite,
    pub(crate) delete: Rewrite,
    pub(crate) api: Vec<ApiScope>,
    pub origin: Origin,
}

/// Places in `Policy::git`. Where no ref is asked about, only the first rule of each kind can matter.
#[derive(Debug, Default)]
pub(crate) struct GitIndex {
    pub(crate) by_place: GlobIndex<usize>,
    pub(crate) by_repository: GlobIndex<usize>,
    pub(crate) by_ref: GlobIndex<usize>,
}

impl GitIndex {
    pub fn new(rules: &[GitRule]) -> Self {
        let (mut index, mut places, mut repositories) = (Self::default(), HashSet::new(), HashSet::new());
        for (at, GitRule { repo, fetch, push, api, .. }) in rules.iter().enumerate() {
            if places.insert((&repo.place, fetch, api.is_empty())) {
                index.by_place.insert(&repo.place_key(), at);
            }
            if repositories.insert((repo.to_string(), fetch, push.is_empty(), joined(api))) {
                index.by_repository.insert(&repo.key(), at);
            }
            for glob in push {
                index.by_ref.insert(&[repo.key(), key(" "), glob.key()].concat(), at);
            }
        }
        index
    }
}

impl GitRule {
    pub fn is_only_on(&self, host: &Host) -> bool {
        !self.repo.place.below && self.repo.place.host == *host
    }

    pub fn parse(table: TomlNode) -> Result<Self, Error> {
        let [repo, fetch, push, force, delete, api] =
            table.fields(["repo", "fetch", "push", "force", "delete", "api"])?;
        let missing =
            || repo.error(r#"this rule names no repository; add repo = "git.example.com/team/app""#);
        let forces = Rewrite::parse(&force)?.unwrap_or(Rewrite::Deny);
        let rule = Self {
            repo: repo.optional(RepositoryPattern::parse)?.ok_or_else(missing)?.value,
            fetch: boolean(&fetch)?.unwrap_or(true),
            push: values(push.list(ref_glob)?),
            force: forces,
            delete: Rewrite::parse(&delete)?.unwrap_or(forces),
            api: values(api.list(ApiScope::parse)?),
            origin: table.file.origin(table.at),
        };
        if rule.push.is_empty() && [rule.force, rule.delete] != [Rewrite::Deny; 2] {
            return Err(push.error(r#"`force` and `delete` need refs; add push = ["refs/heads/agent/**"]"#));
        }
        Ok(rule)
    }

    pub fn tightening(&self) -> Option<Self> {
        (!self.fetch).then(|| Self {
            push: Vec::new(),
            force: Rewrite::Deny,
            delete: Rewrite::Deny,
            api: Vec::new(),
            ..self.clone()
        })
    }

    pub fn widens(&self) -> bool {
        self.fetch || !self.push.is_empty() || !self.api.is_empty()
    }

    /// Whether it lets the jail push to anyone's repository, or rewrite a main branch.
    pub fn is_wide(&self) -> bool {
        let has_main = self.covers("refs/heads/main") || self.covers("refs/heads/master");
        let rewrites = [self.force, self.delete].contains(&Rewrite::Allow);
        !self.push.is_empty() && self.repo.is_whole_server() || has_main && rewrites
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.push.iter().any(|glob| glob.matches(format!("/{name}").as_bytes()))
    }
}

fn ref_glob(text: &str) -> Result<PathGlob, String> {
    let text = text.trim();
    if !text.starts_with("refs/") || text.ends_with('/') || text.contains([' ', ':', '[', '^', '~']) {
        return Err(format!(
            "`{text}` names no ref; write it in full, as in refs/heads/main or refs/tags/**"
        ));
    }
    PathGlob::parse(&format!("/{text}"))
}

impl fmt::Display for GitRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.fetch {
            true => write!(f, "fetch {} with your keys", self.repo)?,
            false => write!(f, "refuse to fetch {}", self.repo)?,
        }
        if !self.api.is_empty() {
            write!(f, "; use the forge's API with your login, for {}", joined(&self.api))?;
        }
        if self.push.is_empty() {
            return Ok(());
        }
        let refs = Vec::from_iter(self.push.iter().map(|glob| glob.to_string().split_off(1)));
        let more = match (self.force == Rewrite::Allow, self.delete == Rewrite::Allow) {
            (true, true) => ", FORCE and DELETE included",
            (true, false) => ", FORCE included",
            (false, true) => ", DELETE included",
            (false, false) => "",
        };
        write!(f, "; push to its {} without asking{more}", joined(&refs))
    }
}

impl SshTarget {
    /// The server's real name, and the one that the user's ssh config resolves.
    pub(crate) fn places(&self) -> [(&Host, u16); 2] {
        [(&self.host, self.port), (&self.alias, self.given_port.unwrap_or(SSH_PORT))]
    }

    /// The names of the repository at `path`, the real one first. Empty if the path is unclear.
    pub fn repositories(&self, path: &str) -> Vec<Repository> {
        let mut names = Vec::from_iter(
            self.places().into_iter().filter_map(|(host, port)| Repository::new(host, port, path)),
        );
        names.dedup();
        names
    }
}
