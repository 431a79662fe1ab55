//! What the `[[git]]` rules say of a fetch, or of one ref of a push.
//!
//! `network.deny` and a `[[network.rule]]` that denies or asks outrank them. A ref that a rule covers, but not for a
//! force or a deletion, is refused without a prompt, unless the rule says "ask". A `read_only` host takes pushes only to
//! the project's remotes and to repositories that have a rule.

use crate::decide::Policy;
use crate::error::Origin;
use crate::matching::host::Host;
use crate::matching::repository::{Repository, place_text};
use crate::network::git::{GitRule, Rewrite};
use crate::network::grant::{Access, Grant};
use crate::network::ssh::SshTarget;
use crate::request::Request;
use crate::request::git::{GitAction, GitRequest};
use crate::verdict::{Cause, Denial, Permit, Verdict};

/// What a push does to one ref.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The ref did not exist.
    Create,
    /// The new commit descends from the old one.
    FastForward,
    /// The old commit would no longer be reachable from the ref.
    Force,
    /// It may be a force.
    Unknown,
    /// The ref is removed.
    Delete,
}

/// What the `[[git]]` rules say of a fetch, or of one ref of a push.
#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub enum GitVerdict<'a> {
    /// The rule written here allows it.
    Allow(&'a Origin),
    /// No rule applies.
    Uncovered,
    /// The rule written here applies and does not allow it.
    Deny(&'a Origin),
}

impl Policy {
    pub(super) fn git_rules<'a>(&'a self, repository: &Repository) -> impl Iterator<Item = &'a GitRule> {
        let found = self.git_index.by_repository.find([repository.index_text()]);
        found.into_iter().map(|at| &self.git[at]).filter(|rule| rule.repo.matches(repository))
    }

    pub(super) fn git_rules_on(&self, host: &Host, port: u16) -> impl Iterator<Item = &GitRule> {
        let found = self.git_index.by_place.find(std::iter::once_with(|| place_text(host, port)));
        found.into_iter().map(|at| &self.git[at]).filter(move |rule| rule.repo.is_on(host, port))
    }

    fn git_rules_covering(&self, repository: &Repository, name: &str) -> impl Iterator<Item = &GitRule> {
        let found = self.git_index.by_ref.find([format!("{} /{name}", repository.index_text())]);
        found
            .into_iter()
            .map(|at| &self.git[at])
            .filter(|rule| rule.repo.matches(repository) && rule.covers(name))
    }

    /// The rules for a repository in plain words, each with its place.
    pub fn describe_git(&self, repository: &Repository) -> Vec<String> {
        self.git
            .iter()
            .filter(|rule| rule.repo.matches(repository))
            .map(|rule| crate::text::printable(&format!("{rule} ({})", rule.origin)))
            .collect()
    }

    /// Whether a `[[git]]` rule is about a repository at this destination.
    pub fn has_git_rule(&self, host: &Host, port: u16) -> bool {
        self.git_rules_on(host, port).next().is_some()
    }

    pub(crate) fn git_ports(&self) -> impl Iterator<Item = u16> {
        self.git.iter().filter_map(|rule| rule.repo.place.port)
    }

    /// A rule that opens the repository to the user's keys.
    pub fn opens_repository(&self, repository: &Repository) -> Option<&Origin> {
        self.git_rules(repository).find(|rule| rule.widens()).map(|rule| &rule.origin)
    }

    /// The verdict on a fetch. A `repository` of `None` has an unclear name, and so may be any.
    pub fn decide_fetch(&self, host: &Host, port: u16, repository: Option<&Repository>) -> GitVerdict<'_> {
        let strictest = match repository {
            Some(repository) => self.git_rules(repository).min_by_key(|rule| rule.fetch),
            None => self.git_rules_on(host, port).min_by_key(|rule| rule.fetch),
        };
        match strictest {
            Some(rule) if !rule.fetch => GitVerdict::Deny(&rule.origin),
            Some(rule) if repository.is_some() => GitVerdict::Allow(&rule.origin),
            _ => GitVerdict::Uncovered,
        }
    }

    /// A rule that refuses to fetch `path`, or with none, that refuses some repository on the server.
    pub fn denies_ssh_fetch(&self, target: &SshTarget, path: Option<&str>) -> Option<&Origin> {
        target.places().into_iter().find_map(|(host, port)| {
            let repository = path.and_then(|path| Repository::new(host, port, path));
            match self.decide_fetch(host, port, repository.as_ref()) {
                GitVerdict::Deny(rule) => Some(rule),
                _ => None,
            }
        })
    }

    /// The verdict on a change to the ref `name`. Rules add up: one that covers the ref and admits the change is
    /// enough. One that asks does not lift another's refusal.
    pub fn decide_push(&self, repository: &Repository, name: &str, change: Change) -> GitVerdict<'_> {
        let covering = || self.git_rules_covering(repository, name);
        let verdict = |rule: &GitRule| match change {
            Change::Create | Change::FastForward => Rewrite::Allow,
            Change::Force | Change::Unknown => rule.force,
            Change::Delete => rule.delete,
        };
        let first = |wanted| covering().find(|rule| verdict(rule) == wanted);
        match (first(Rewrite::Allow), first(Rewrite::Deny)) {
            (Some(rule), _) => GitVerdict::Allow(&rule.origin),
            (None, Some(rule)) => GitVerdict::Deny(&rule.origin),
            (None, None) => GitVerdict::Uncovered,
        }
    }

    /// A rule that lets something be pushed to the repository: the ref `name`, if there is one.
    pub fn allows_upload(&self, repository: &Repository, name: Option<&str>) -> Option<&Origin> {
        let rule = match name {
            Some(name) => self.git_rules_covering(repository, name).next(),
            None => self.git_rules(repository).find(|rule| !rule.push.is_empty()),
        };
        rule.map(|rule| &rule.origin)
    }

    /// Amends the host's verdict on a request of git's. A rule or a remote among `grants` opens the way to its
    /// repository, where the host is merely unlisted or read-only. What a push holds is judged after this.
    pub fn decide_git(
        &self,
        verdict: Verdict,
        grants: impl FnOnce() -> Vec<Grant>,
        (host, port): (&Host, u16),
        request: &Request,
    ) -> Verdict {
        let deny = |rule: &Origin, cause| Verdict::Deny(Denial { rule: rule.clone(), cause, quiet: false });
        let is_closed =
            verdict.is_unlisted() || matches!(verdict, Verdict::Deny(Denial { cause: Cause::ReadOnly, .. }));
        let (repository, action) = match request.git(host, port) {
            Some(GitRequest::Clear(repository, action)) => (Some(repository), action),
            Some(GitRequest::Unclear) => (None, GitAction::Other),
            Some(GitRequest::DisguisedPush) | None => return verdict,
        };
        if matches!(action, GitAction::Fetch | GitAction::Other)
            && let GitVerdict::Deny(rule) = self.decide_fetch(host, port, repository.as_ref())
        {
            return deny(rule, Cause::Fetch);
        }
        let Some(repository) = repository.filter(|_| is_closed && action != GitAction::Other) else {
            return verdict;
        };
        let is_remote = |grant: &Grant| match &grant.access {
            Access::Fetch(path) => Repository::parse(&format!("https://{host}:{port}{path}"))
                .is_some_and(|remote| remote == repository),
            _ => false,
        };
        let remote = || grants().into_iter().find(is_remote).map(|grant| grant.origin);
        match self.opens_repository(&repository).cloned().or_else(remote) {
            Some(origin) => Verdict::Allow(Permit::guarded(host.clone(), port, origin)),
            // A download is a POST too. The proxy refuses an upload under a permit that only reads.
            None => match verdict {
                Verdict::Deny(Denial { cause: Cause::ReadOnly, rule, .. })
                    if action == GitAction::LfsBatch =>
                {
                    Verdict::Allow(Permit { only_reads: true, ..Permit::guarded(host.clone(), port, rule) })
                }
                verdict => verdict,
            },
        }
    }
}
