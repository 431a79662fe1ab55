//! Which HTTP requests are git's or LFS's. A rule that allows matches only git's own spelling; one that refuses
//! matches every spelling that some server might serve.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::matching::host::Host;
use crate::matching::path;
use crate::matching::repository::Repository;
use crate::request::Request;

/// How an HTTP request relates to git.
#[derive(Debug, PartialEq, Eq)]
pub enum GitRequest {
    /// It is spelled as git spells it, so its repository and action are known.
    Clear(Repository, GitAction),
    /// It may read some repository.
    Unclear,
    /// It may change some repository's refs, and is not what git would send.
    DisguisedPush,
}

/// What a request of git's or LFS's does to a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitAction {
    /// It reads refs, objects or LFS files.
    Fetch,
    /// What comes before a push and changes nothing: the list of refs, or of LFS's locks.
    Prepare,
    /// It sends objects and changes refs.
    Push,
    /// Its body says whether it downloads or uploads.
    LfsBatch,
    /// It uploads an LFS file or changes a lock.
    LfsWrite,
    /// The dumb protocol, for one.
    Other,
}

impl Request<'_> {
    /// Classifies the request as git's. `None` if no server would take it for that.
    pub fn git(&self, host: &Host, port: u16) -> Option<GitRequest> {
        if !self.may_be_git() {
            return None;
        }
        let clear = self.clear_git(host, port).filter(|_| self.is_plain());
        if let Some(GitRequest::Clear(_, GitAction::Push)) = clear {
            return clear;
        }
        let loose = lenient_path(&[self.path, &self.other_paths].join("/"));
        let has = |parts: &[&str]| parts.iter().any(|part| loose.contains(part));
        let query = lenient_path(self.query);
        let pushes = self.has_push_type
            || has(&[
                "receive-pack/",
                ".git/refs/",
                ".git/packed-refs/",
                ".git/head/",
                ".git/objects/",
                "/info/refs/",
            ])
            || query.contains("service=git-receive-pack");
        let is_lfs = has(&["/info/lfs/", "/gitlab-lfs/"]);
        if !self.gets() && (pushes || is_lfs && clear.is_none()) {
            return Some(GitRequest::DisguisedPush);
        }
        let reads = pushes || is_lfs || has(&["upload-pack/", "upload-archive/"]);
        clear.or(reads.then_some(GitRequest::Unclear))
    }

    /// Whether it can be git's only as a plain file below a `.git`, which is how the dumb protocol reads and writes.
    pub fn is_only_a_file(&self) -> bool {
        let path = lenient_path(self.path);
        let services = ["receive-pack/", "upload-pack/", "upload-archive/", "/info/lfs/", "/gitlab-lfs/"];
        self.is_plain()
            && !self.has_push_type
            && !services.iter().any(|service| path.contains(service))
            && !lenient_path(self.query).contains("service=")
    }

    /// A quick no for most requests. Each spelling of git's has one of these words, or needs decoding or folding.
    fn may_be_git(&self) -> bool {
        let has_word = |text: &str| {
            let is_word = |four: &[u8]| {
                [b"pack", b".git", b"info", b"-lfs", b"arch"]
                    .iter()
                    .any(|word| four.eq_ignore_ascii_case(*word))
            };
            !text.is_ascii() || text.contains('%') || text.as_bytes().windows(4).any(is_word)
        };
        self.has_push_type || [self.path, self.query, &self.other_paths].into_iter().any(has_word)
    }

    /// What the request does, if it is for the LFS API whose path is `base`.
    pub fn lfs_below(&self, base: &str) -> Option<GitAction> {
        let path = path::normalise(self.path).filter(|_| self.is_plain())?;
        let below =
            |base: &str| str::from_utf8(path.strip_prefix(&path::decode(base)?[..])?).ok()?.strip_prefix('/');
        let rest = below(base).or_else(|| below(&base.replace("/info/lfs", "/gitlab-lfs")))?;
        // It would ask the server to echo a token.
        (!["TRACE", "TRACK"].contains(&&*self.method().to_ascii_uppercase())).then(|| self.lfs_action(rest))
    }

    fn lfs_action(&self, rest: &str) -> GitAction {
        match rest {
            "objects/batch" if self.posts() => GitAction::LfsBatch,
            _ if self.posts() && rest.rsplit('/').next() == Some("verify") => GitAction::Prepare,
            _ if self.gets() => GitAction::Fetch,
            _ => GitAction::LfsWrite,
        }
    }

    fn clear_git(&self, host: &Host, port: u16) -> Option<GitRequest> {
        let path = path::normalise(self.path)?;
        let path = str::from_utf8(&path).ok()?;
        let posts = self.posts();
        let (repository, action) = if let Some(repository) = path.strip_suffix("/git-receive-pack") {
            (repository, posts.then_some(GitAction::Push)?)
        } else if let Some(repository) = path.strip_suffix("/git-upload-pack") {
            (repository, if posts && self.reads("POST") { GitAction::Fetch } else { GitAction::Other })
        } else if let Some(repository) = path.strip_suffix("/info/refs") {
            let action = match self.query {
                "service=git-upload-pack" => GitAction::Fetch,
                "service=git-receive-pack" => GitAction::Prepare,
                _ => GitAction::Other,
            };
            (repository, action)
        } else if let Some((repository, rest)) =
            path.rsplit_once("/info/lfs/").or_else(|| path.rsplit_once("/gitlab-lfs/"))
        {
            (repository, self.lfs_action(rest))
        } else {
            let split = |part| path.rsplit_once(part).map(|(repository, _)| repository);
            ([".git/objects/", ".git/refs/", ".git/HEAD"].into_iter().find_map(split)?, GitAction::Other)
        };
        Some(GitRequest::Clear(Repository::new(host, port, repository)?, action))
    }
}

/// Every name that a lenient server could see in the path, with a slash after each.
fn lenient_path(path: &str) -> String {
    let names = path::lenient_segments(path).into_iter().filter(|segment| segment != "..");
    names.fold("/".to_owned(), |path, name| path + &name + "/")
}

/// The body of a request to LFS's batch API. A key that is unknown or repeated makes it unreadable, since a
/// server might take it for the operation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LfsBatch {
    operation: String,
    objects: Vec<LfsObject>,
    #[serde(rename = "ref")]
    target: Option<LfsRef>,
    #[serde(rename = "transfers")]
    _transfers: Option<IgnoredAny>,
    #[serde(rename = "hash_algo")]
    _hash_algo: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct LfsObject {
    oid: String,
}

#[derive(Deserialize)]
struct LfsRef {
    name: Option<String>,
}

impl LfsBatch {
    /// Reads the body. `None` if it is unreadable.
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// Whether the operation is a download.
    pub fn downloads(&self) -> bool {
        self.operation == "download"
    }

    /// The ref that the client says the files are for.
    pub fn ref_name(&self) -> Option<&str> {
        self.target.as_ref()?.name.as_deref().filter(|name| name.starts_with("refs/"))
    }

    /// The ids of the objects that it asks about.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = &str> {
        self.objects.iter().map(|object| &*object.oid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classed(line: &str) -> Option<GitRequest> {
        let mut words = line.split(' ');
        let (method, target) = (words.next()?, words.next()?);
        let mut request = Request::new(method, target, method != "GET");
        words
            .filter_map(|word| word.split_once(':'))
            .for_each(|(name, value)| request.header(name, value.as_bytes()));
        request.git(&Host::parse("a.example").ok()?, 443)
    }

    #[test]
    fn a_push_is_clear_or_disguised_and_never_missed() {
        let app = Repository::parse("a.example/app").expect("a repository");
        for line in ["POST /app.git/git-receive-pack", "POST /App/git-receive-%70ack"] {
            assert_eq!(classed(line), Some(GitRequest::Clear(app.clone(), GitAction::Push)), "{line}");
        }
        for line in [
            "POST /app/git-receive-pack/",
            "POST /app/git-receive-pack?a",
            "POST /app/GIT-Receive-Pack",
            "POST /app/git-receive-pack;a",
            "POST /app/git-receive-pack.",
            "POST /app/git-receive-pack%00a",
            "POST /app%2fgit-receive-%2570ack",
            "POST /app//git-receive-pack",
            "POST /other/../app/git-receive-pack",
            "POST /app/git-receive-pack/a/..",
            "POST /app/git-receive-pack/info/lfs/verify",
            "PUT /app/git-receive-pack",
            "GET /app/git-receive-pack X-HTTP-Method-Override:POST",
            "POST /app/info/refs?service=git-receive-pack",
            "POST /a X-Original-URL:/app/git-receive-pack",
            "POST /a Content-Type:Application/X-Git-Receive-Pack-Request;a",
            "PUT /app.git/refs/heads/main",
            "POST /app.git/info//lfs/objects/batch",
        ] {
            assert_eq!(classed(line), Some(GitRequest::DisguisedPush), "{line}");
        }
        for line in ["PUT /docs/git-receive-pack.txt", "POST /search?q=git-receive-pack", "GET /app"] {
            assert_eq!(classed(line), None, "{line}");
        }
    }
}
