//! Tells from a request's method and path what it asks of a registry, as the OCI distribution specification lays out.

use crate::limits::MAX_IMAGE_NAME_BYTES;

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// It asks whether this is a registry, and how to log in.
    Ping,
    /// It lists the repositories.
    Catalog,
    Pull,
    Push,
    Delete,
}

/// A request of the registry protocol.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// What it does.
    pub action: Action,
    /// Empty if the request is about the whole registry.
    pub repository: String,
}

impl Route {
    /// `None` for any other request, and for any but the plain spelling.
    pub fn of(method: &str, path: &str) -> Option<Self> {
        let reads = matches!(method, "GET" | "HEAD");
        let whole = |action| reads.then(|| Self { action, repository: String::new() });
        let rest = match path {
            "/v2/" | "/v1/_ping" => return whole(Action::Ping),
            "/v2/_catalog" => return whole(Action::Catalog),
            _ => path.strip_prefix("/v2/")?,
        };
        let (rest, last) = rest.rsplit_once('/')?;
        let (repository, kind) = rest.rsplit_once('/')?;
        let (repository, action) = match (kind, method) {
            ("uploads", _) if last.is_empty() || is_word(last, "._-=") => {
                (repository.strip_suffix("/blobs")?, Action::Push)
            }
            ("blobs", "POST") if last == "uploads" => (repository, Action::Push),
            ("tags", _) if reads && last == "list" => (repository, Action::Pull),
            ("manifests", "PUT") if is_reference(last) => (repository, Action::Push),
            ("manifests" | "blobs" | "referrers", _)
                if is_digest(last) || kind == "manifests" && is_reference(last) =>
            {
                (
                    repository,
                    if reads { Action::Pull } else { (method == "DELETE").then_some(Action::Delete)? },
                )
            }
            _ => return None,
        };
        is_repository(repository).then(|| Self { action, repository: repository.into() })
    }

    /// Whether it changes the repository.
    pub fn writes(&self) -> bool {
        matches!(self.action, Action::Push | Action::Delete)
    }

    /// The least that a token must grant for it. `query` may name a repository that a blob is mounted from.
    pub fn scopes(&self, query: &str) -> Vec<String> {
        let scope = |repository: &str, actions| format!("repository:{repository}:{actions}");
        match self.action {
            Action::Ping => Vec::new(),
            Action::Catalog => vec!["registry:catalog:*".into()],
            Action::Pull => vec![scope(&self.repository, "pull")],
            // Token services disagree on a narrower name for this.
            Action::Delete => vec![scope(&self.repository, "*")],
            Action::Push => {
                let source = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "from");
                let source = source.filter(|(_, name)| is_repository(name)).map(|(_, it)| scope(&it, "pull"));
                [scope(&self.repository, "pull,push")].into_iter().chain(source).collect()
            }
        }
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text.len() <= MAX_IMAGE_NAME_BYTES
        && !text.starts_with('.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_repository(name: &str) -> bool {
    name.len() <= MAX_IMAGE_NAME_BYTES && name.split('/').all(|part| is_word(part, "._-"))
}

fn is_reference(text: &str) -> bool {
    is_word(text, "._-") || is_digest(text)
}

fn is_digest(text: &str) -> bool {
    /// The shortest that the specification's grammar has room for.
    const MIN_HEX_DIGITS: usize = 32;
    text.split_once(':').is_some_and(|(algorithm, hash)| {
        is_word(algorithm, "+._-")
            && (MIN_HEX_DIGITS..=MAX_IMAGE_NAME_BYTES).contains(&hash.len())
            && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_protocols_requests_from_others() {
        let blob = format!("/v2/a/blobs/b/blobs/sha256:{}", "0f".repeat(32));
        for (method, path, expected) in [
            ("GET", "/v2/", Some((Action::Ping, ""))),
            ("HEAD", "/v2/team/box/manifests/1.0", Some((Action::Pull, "team/box"))),
            ("GET", &blob, Some((Action::Pull, "a/blobs/b"))),
            ("DELETE", &blob, Some((Action::Delete, "a/blobs/b"))),
            ("POST", "/v2/box/blobs/uploads/", Some((Action::Push, "box"))),
            ("PATCH", "/v2/box/blobs/uploads/0a-1b", Some((Action::Push, "box"))),
            ("PUT", "/v2/box/manifests/latest", Some((Action::Push, "box"))),
            ("POST", "/v2/", None),
            ("POST", "/v2/box/manifests/latest", None),
            ("GET", "/v2/box/blobs/readme", None),
            ("GET", "/v2/box/../other/manifests/latest", None),
            ("GET", "/v2/box/manifests/..", None),
            ("GET", "/v2/a%2fb/manifests/latest", None),
            ("GET", "/v2/users/7", None),
        ] {
            let route = Route::of(method, path);
            assert_eq!(route.as_ref().map(|it| (it.action, &*it.repository)), expected, "{method} {path}");
        }
    }
}
