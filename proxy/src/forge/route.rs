//! Tells from a request's host and path whether it is for a forge's API.

use percent_encoding::percent_decode_str;
use policy::Host;

/// Which API a path belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// GitHub's REST API, or Gitea's, which follows it.
    GitHub,
    /// GitLab's REST API.
    GitLab,
    /// The GraphQL of either.
    GraphQl,
}

/// A request's place in an API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Whose paths these are.
    pub api: Api,
    /// The folder that the forge is installed in, with a slash before each segment.
    pub folder: String,
    /// The path below which the API lies. For GraphQL, that is the endpoint.
    pub root: String,
    /// The segments below the root, decoded.
    pub parts: Vec<String>,
}

/// Servers could take the path for different ones.
#[derive(Debug, PartialEq, Eq)]
pub struct UnclearPath;

/// The server whose API `host` is, where GitHub keeps that on a host of its own.
pub fn site_of_api_host(host: &Host) -> Option<Host> {
    let name = host.name()?;
    let site = name.strip_prefix("api.").or_else(|| name.strip_prefix("uploads."))?;
    (site == "github.com" || site.ends_with(".ghe.com")).then(|| Host::parse(site).ok())?
}

impl Route {
    /// `None` if no server would take `path` for an API's. `is_api_host` says that the host serves nothing else.
    pub fn of(path: &str, is_api_host: bool) -> Result<Option<Self>, UnclearPath> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let whole = decode(&decode(path)).to_lowercase();
        if !is_api_host && !whole.contains("api") {
            return Ok(None);
        }
        let is_odd = |piece: &str| [".", ".."].contains(&piece) || piece.contains(char::is_control);
        if path.contains("//") || path.contains([';', '\\']) || whole.split(['/', '\\']).any(is_odd) {
            return Err(UnclearPath);
        }
        let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()).map(decode));
        let joined = |parts: &[String]| String::from_iter(parts.iter().map(|part| format!("/{part}")));
        let route = |api, folder: usize, root: usize| {
            let (folder, rest) = (joined(&parts[..folder]), parts[root..].to_vec());
            Ok(Some(Self { api, folder, root: joined(&parts[..root]), parts: rest }))
        };
        if is_api_host {
            return if parts == ["graphql"] { route(Api::GraphQl, 0, 1) } else { route(Api::GitHub, 0, 0) };
        }
        for (at, pair) in parts.windows(2).enumerate().filter(|(_, pair)| pair[0] == "api") {
            match (&*pair[1], parts.get(at + 2).map(String::as_str)) {
                ("graphql", None) => return route(Api::GraphQl, at, at + 2),
                ("v3", Some("graphql")) if parts.len() == at + 3 => return route(Api::GraphQl, at, at + 3),
                ("v3" | "uploads", _) | ("v1", Some("repos" | "repositories")) => {
                    return route(Api::GitHub, at, at + 2);
                }
                ("v4", _) => return route(Api::GitLab, at, at + 2),
                _ => {}
            }
        }
        let roots = ["/api/v3/", "/api/v4/", "/api/graphql", "/api/uploads/", "/api/v1/repos"];
        let lenient = whole.replace('\\', "/").replace("//", "/");
        if roots.iter().any(|root| lenient.contains(root)) { Err(UnclearPath) } else { Ok(None) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_apis_path_is_clear_or_refused_and_never_missed() {
        let api = |path| Route::of(path, false).map(|route| route.map(|route| route.api));
        assert_eq!(api("/gitlab/%61pi/v4/projects/a%2Fb"), Ok(Some(Api::GitLab)));
        assert_eq!(api("/api/graphql/"), Ok(Some(Api::GraphQl)));
        assert_eq!(api("/team/api.git/info/refs"), Ok(None));
        for path in
            ["//api/v3/x", "/api/x/../v3/x", "/api%2Fv4/x", "/API/v3/x", "/api/graphql.json", "/api;a/v3/x"]
        {
            assert_eq!(api(path), Err(UnclearPath), "{path}");
        }
    }
}
