//! What the policy needs to know of an HTTP request.

pub(crate) mod git;

use crate::matching::path;

/// Frameworks let each of these replace the method.
const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// Some servers route by these in place of the target.
const PATH_HEADERS: [&str; 2] = ["x-original-url", "x-rewrite-url"];
/// Each is judged in turn. No client sends two, and a request with more than this is refused.
const MAX_OVERRIDES: usize = 8;
/// The Content-Type of a git fetch, which is a POST that only reads.
pub const GIT_FETCH_TYPE: &str = "application/x-git-upload-pack-request";

/// What the policy needs to know of an HTTP request. Make it with [`Self::new`], then add each header.
#[derive(Debug)]
pub struct Request<'a> {
    method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) query: &'a str,
    pub(crate) has_body: bool,
    pub(crate) upgrades: bool,
    pub(crate) reroutes: bool,
    /// What the headers that reroute it say.
    pub(crate) other_paths: String,
    pub(crate) has_push_type: bool,
    /// Whether every Content-Type is that of a git fetch. `None` if there is none.
    git_type: Option<bool>,
    overrides: Vec<String>,
}

impl<'a> Request<'a> {
    /// Starts from the request line. `target` is the path and query as they were sent.
    pub fn new(method: &'a str, target: &'a str, has_body: bool) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut request = Self {
            method,
            path,
            query,
            has_body,
            upgrades: false,
            reroutes: false,
            other_paths: String::new(),
            has_push_type: false,
            git_type: None,
            overrides: Vec::new(),
        };
        for (name, value) in query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            if name.len() >= "_method".len() && path::decode(name).is_some_and(|name| name == b"_method") {
                request.add_override(&path::decode(value).unwrap_or_default());
            }
        }
        request
    }

    /// Takes note of one header line.
    pub fn header(&mut self, name: &str, value: &[u8]) {
        // CGI and its heirs cannot tell _ from -.
        let spelt = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        let is = |known: &&str| known.len() == name.len() && name.bytes().map(spelt).eq(known.bytes());
        if METHOD_HEADERS.iter().any(is) {
            value.split(|&byte| byte == b',').for_each(|method| self.add_override(method));
        } else if is(&"content-type") {
            self.git_type = Some(self.git_type != Some(false) && value == GIT_FETCH_TYPE.as_bytes());
            self.has_push_type |=
                String::from_utf8_lossy(value).to_ascii_lowercase().contains("x-git-receive-pack");
        } else if PATH_HEADERS.iter().any(is) {
            self.reroutes = true;
            self.other_paths.extend(["/", &String::from_utf8_lossy(value)]);
        }
        self.upgrades |= is(&"upgrade");
    }

    fn add_override(&mut self, method: &[u8]) {
        if self.overrides.len() <= MAX_OVERRIDES {
            let method = String::from_utf8_lossy(method);
            self.overrides.push(method.trim_matches(|c: char| !c.is_alphabetic()).to_uppercase());
        }
    }

    /// The path as it was sent, without the query.
    pub fn path(&self) -> &str {
        self.path
    }

    pub(crate) fn method(&self) -> &str {
        self.method
    }

    /// The other methods that a server might take the request for. `None` if they are too many.
    pub(crate) fn overrides(&self) -> Option<&[String]> {
        (self.overrides.len() <= MAX_OVERRIDES).then_some(&self.overrides)
    }

    /// Whether every server would take its method and path as they are written.
    pub fn is_plain(&self) -> bool {
        !self.upgrades && !self.reroutes && self.overrides.is_empty()
    }

    /// Each method and path that a lenient server could take it for.
    pub fn lenient_readings(&self) -> impl Iterator<Item = (&str, String)> {
        let paths = [self.path].into_iter().chain(self.reroutes.then_some(&*self.other_paths));
        let methods = || [self.method].into_iter().chain(self.overrides.iter().map(String::as_str));
        paths.flat_map(move |path| methods().map(|method| (method, path::most_lenient(path))))
    }

    /// Whether it is a plain GET or HEAD with no body.
    pub fn gets(&self) -> bool {
        self.is_plain() && matches!(self.method, "GET" | "HEAD") && !self.has_body
    }

    pub(crate) fn posts(&self) -> bool {
        self.is_plain() && self.method == "POST" && self.query.is_empty()
    }

    /// `None` if two servers could route the request differently.
    pub(crate) fn route(&self) -> Option<path::RoutedPath> {
        path::RoutedPath::of(self.path).filter(|_| !self.reroutes)
    }

    /// Whether `read_only` admits the request, whichever method a server takes it for.
    pub fn only_reads(&self) -> bool {
        self.reads(self.method) && self.overrides.iter().all(|method| self.reads(method))
    }

    /// Whether `read_only` admits the request, taken as `method`.
    pub(crate) fn reads(&self, method: &str) -> bool {
        let fetches = || {
            (self.git_type, self.query, self.reroutes) == (Some(true), "", false)
                && path::normalise(self.path).is_some_and(|path| path.ends_with(b"/git-upload-pack"))
        };
        match method {
            _ if self.upgrades => false,
            "GET" | "HEAD" => !self.has_body,
            "POST" => fetches(),
            _ => false,
        }
    }
}

impl Request<'_> {
    /// Every method that a server might take it for, and its target.
    pub fn describe(&self) -> String {
        let mut text = self.method().to_owned();
        self.overrides().unwrap_or_default().iter().for_each(|method| text += &format!(" or {method}"));
        let mark = if self.query.is_empty() { "" } else { "?" };
        let rerouted = if self.reroutes { " (a header names another path)" } else { "" };
        format!("{text}{rerouted} {}{mark}{}", self.path, self.query)
    }
}
