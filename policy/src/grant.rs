//! What a preset opens on a host that was discovered rather than listed. A grant counts only where the policy
//! has nothing else to say, so every list and rule outranks it.

use crate::{Cause, Denial, Host, Origin, Permit, Policy, Question, Request, Verdict, path};

#[derive(Clone, Debug)]
pub struct Grant {
    pub host: Host,
    pub port: u16,
    pub access: Access,
    pub origin: Origin,
}

/// Paths are as a URL spells them.
#[derive(Clone, Debug)]
pub enum Access {
    /// GET and HEAD below a folder, which ends with a slash.
    Read(String),
    /// POST to one path, for a query that changes nothing.
    Query(String),
    /// A git fetch from one repository, with its LFS downloads.
    Fetch(String),
}

impl Access {
    fn admits(&self, request: &Request) -> bool {
        let (gets, posts) = (request.gets(), request.posts());
        match self {
            // A whole host has no edge to slip past, and npm's scoped names hold an encoded slash.
            Self::Read(folder) if folder == "/" => gets,
            // apt asks a flat repository for /./Packages.
            Self::Read(folder) => gets && below(folder, &request.path.replace("/./", "/")).is_some(),
            Self::Query(path) => posts && request.path == path,
            Self::Fetch(repository) => {
                let repository = repository.trim_end_matches('/');
                let rest = below(repository.strip_suffix(".git").unwrap_or(repository), request.path);
                match rest.as_deref().map(|rest| rest.strip_prefix(b".git").unwrap_or(rest)) {
                    Some(b"/info/refs") => gets && request.query == "service=git-upload-pack",
                    Some(b"/git-upload-pack") => posts && request.reads("POST"),
                    Some(b"/info/lfs/objects/batch") => posts,
                    Some(rest) => {
                        let object = ["/info/lfs/objects/", "/gitlab-lfs/objects/"]
                            .iter()
                            .find_map(|folder| rest.strip_prefix(folder.as_bytes()));
                        gets && object.is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
                    }
                    None => false,
                }
            }
        }
    }
}

/// What follows `start` in `path`, if every server would agree that it starts so.
fn below(start: &str, path: &str) -> Option<Vec<u8>> {
    Some(path::normalise(path)?.strip_prefix(&path::decode(start)?[..])?.to_vec())
}

impl Verdict {
    /// Whether no list or rule covers the request, so that a grant may.
    pub fn is_unlisted(&self) -> bool {
        matches!(
            self,
            Self::Ask(Question::Unlisted(_))
                | Self::Deny(Denial { cause: Cause::Unlisted, quiet: false, .. })
        )
    }
}

impl Policy {
    /// [`Self::decide_request`], and then the grants.
    pub fn decide_granted(&self, grants: &[Grant], host: &Host, port: u16, request: &Request) -> Verdict {
        let verdict = self.decide_request(host, port, request);
        if !verdict.is_unlisted() {
            return verdict;
        }
        let here = || grants.iter().filter(|grant| grant.host == *host && grant.port == port);
        if let Some(grant) = here().find(|grant| grant.access.admits(request)) {
            return Verdict::Allow(Permit {
                only_reads: true,
                ..Permit::guarded(host.clone(), port, grant.origin.clone())
            });
        }
        match here().find(|grant| grant.access.admits(&Request::new("GET", request.path, false))) {
            Some(grant) => {
                Verdict::Deny(Denial { rule: grant.origin.clone(), cause: Cause::Grant, quiet: false })
            }
            None => verdict,
        }
    }
}
