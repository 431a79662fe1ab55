//! Searches a request to a model's API for the hosts that it would make the provider connect to.
//!
//! A field is keys joined by dots. Lists on the way are looked through, case and underscores in keys are ignored, and a
//! repeated key counts each time. A URL passes if a GET of it is allowed or it is a `data:` URL, and a server if a POST
//! to it is allowed. A tool's list of hosts must appear once, spelt as in the policy, and hold only strings.

use std::slice;

use json::{Json, Reader};

use crate::decide::Policy;
use crate::decide::fields::{self, Found};
use crate::error::Origin;
use crate::matching::host::Host;
use crate::matching::host_set::ImpliedPorts;
use crate::matching::path;
use crate::network::provider_fetch::{Api, FetchTool, ProviderFetch, fold};
use crate::request::Request;
use crate::verdict::Verdict;

/// How much of a URL a refusal quotes. The jail chose the text, and it must not flood the notice.
const MAX_QUOTED_CHARS: usize = 80;

const NOT_JSON: &str = "its body is not plain JSON, so the hosts that it names cannot be checked";

/// Why a request must not reach the provider.
#[derive(Debug)]
pub struct ProviderFetchRefusal {
    /// What the request would make the provider do, in words for the refusal.
    pub detail: String,
    /// Where the API was described.
    pub rule: Origin,
    /// Whether to log it without telling the user.
    pub quiet: bool,
}

impl Policy {
    /// The APIs whose checks apply to a request that carries a secret to this path.
    pub fn apis_at(&self, path: &str) -> Vec<Api> {
        let ProviderFetch { apis, anywhere } = &self.provider_fetch;
        if apis.is_empty() || *anywhere == Some(true) {
            return Vec::new();
        }
        self.described_at(path).cloned().collect()
    }

    /// Whether a request goes to a model. `is_bound` says that a secret is bound to the host.
    pub fn is_model_api(&self, host: &Host, port: u16, path: &str, is_bound: bool) -> bool {
        let mut usual = self.profile().base_urls.iter().map(|base| &base.value.replaces);
        let is_profiles = self.gateways.iter().any(|gateway| gateway.host == *host && gateway.port == port)
            || usual.any(|usual| usual.host == *host && usual.port == port);
        let serves = |api: &Api| {
            api.hosts.is_empty()
                || api.hosts.find(host, port, ImpliedPorts::Web).is_some()
                || in_first_region(host)
                    .is_some_and(|it| api.hosts.find(&it, port, ImpliedPorts::Web).is_some())
        };
        let path = &*path::with_plain_arns(path);
        let is_model = |api: &Api| api.is_trusted && (is_profiles || is_bound && serves(api));
        // Doubt about a path brings more checks, never milder ones.
        self.provider_fetch.apis.iter().any(is_model)
            && path::normalise(path).is_some()
            && self.described_at(path).any(is_model)
    }

    fn described_at(&self, path: &str) -> impl Iterator<Item = &Api> {
        // GitLab and npm write a slash in a name so, which a server takes for a slash or for part of a segment.
        let with = |slash| path::RoutedPath::of(&path.replace("%2F", slash).replace("%2f", slash));
        let routes = path::RoutedPath::of(path)
            .map(|route| vec![route])
            .or_else(|| Some(vec![with("/")?, with("_")?]));
        self.provider_fetch.apis.iter().filter(move |api| {
            // A path with any other doubt about it could be any API's.
            routes.as_ref().is_none_or(|routes| {
                let mut paths = routes.iter().flat_map(|route| &route.folded);
                paths.any(|path| api.paths.iter().any(|glob| glob.matches(path)))
            })
        })
    }

    /// Refuses a request that would make the provider connect to a host that is not allowed. `body` is the whole of
    /// a request or WebSocket message, decompressed.
    pub fn check_provider_fetch(&self, apis: &[Api], body: &[u8]) -> Result<(), ProviderFetchRefusal> {
        apis.iter().try_for_each(|api| api.check(self, body))
    }
}

/// For a regional host of Bedrock or Vertex, the one that stands for them all in a list of providers. No wildcard
/// could, since those domains also hold their customers' buckets and servers.
fn in_first_region(host: &Host) -> Option<Host> {
    let is_region = |name: &str| !name.starts_with("s3") && name.ends_with(|c: char| c.is_ascii_digit());
    let first = match Vec::from_iter(host.name()?.split('.'))[..] {
        ["bedrock-runtime" | "bedrock-runtime-fips", region, "amazonaws", "com"] if is_region(region) => {
            "bedrock-runtime.us-east-1.amazonaws.com"
        }
        [service, "googleapis", "com"] if service.ends_with("-aiplatform") => "aiplatform.googleapis.com",
        ["aiplatform", _, "rep", "googleapis", "com"] => "aiplatform.googleapis.com",
        _ => return None,
    };
    Host::parse(first).ok()
}

impl Api {
    fn check(&self, policy: &Policy, body: &[u8]) -> Result<(), ProviderFetchRefusal> {
        let refusal = |detail, quiet| ProviderFetchRefusal { detail, rule: self.origin.clone(), quiet };
        let mut groups = vec![&self.urls[..], &self.servers[..]];
        groups.extend(self.tools.iter().map(|tool| slice::from_ref(&tool.at)));
        let found = Reader::whole(body, |reader| fields::find(reader, &groups));
        let mut found = found.map_err(|_| refusal(NOT_JSON.into(), false))?.into_iter();
        for (method, urls) in ["GET", "POST"].into_iter().zip(&mut found) {
            check_urls(policy, urls, method).map_err(|detail| refusal(detail, false))?;
        }
        for (tool, objects) in self.tools.iter().zip(found) {
            tool.check(policy, objects).map_err(|detail| refusal(detail, tool.quiet))?;
        }
        Ok(())
    }
}

fn check_urls(policy: &Policy, urls: Found, method: &str) -> Result<(), String> {
    for url in urls.ok_or(NOT_JSON)? {
        if method == "POST" || !is_reference(url) {
            admit(policy, url, method)?;
        }
    }
    Ok(())
}

impl FetchTool {
    fn check(&self, policy: &Policy, tools: Found) -> Result<(), String> {
        let Self { at, kind, hosts, .. } = self;
        for tool in tools.ok_or(NOT_JSON)? {
            if kind.as_ref().map_or(Some(true), |kind| may_be_kind(tool, kind)).ok_or(NOT_JSON)? {
                let limited =
                    hosts.as_ref().and_then(|hosts| unambiguous_list(tool, hosts)).unwrap_or_default();
                if limited.is_empty() {
                    let name = kind.clone().unwrap_or_else(|| at.join("."));
                    return Err(format!("its tool {name} would let the provider fetch from any host"));
                }
                limited.into_iter().try_for_each(|host| admit(policy, host, "GET"))?;
            }
        }
        Ok(())
    }
}

/// Whether some server could take the tool's `type` to begin with `kind`. `None` if that cannot be read.
fn may_be_kind(tool: Json, kind: &str) -> Option<bool> {
    let types = fields::find(&mut tool.reader(), &[&[vec!["type".into()]]]).ok()?.pop()??;
    Some(types.iter().any(|named| named.string().is_none_or(|named| named.starts_with(kind))))
}

/// Whether it is a word such as `turn0search1`, which names an earlier result in place of a URL, and no public host.
fn is_reference(value: Json) -> bool {
    value
        .string()
        .is_some_and(|word| word.starts_with("turn") && word.bytes().all(|it| it.is_ascii_alphanumeric()))
}

/// Judges a URL, or a bare host. An object is a container for another field.
fn admit(policy: &Policy, value: Json, method: &str) -> Result<(), String> {
    if value.text().starts_with("\"data:") || !value.text().starts_with('"') {
        return Ok(());
    }
    let url = value.string().ok_or(NOT_JSON)?;
    let (port, rest) = url
        .strip_prefix("http://")
        .map_or((443, url.strip_prefix("https://").unwrap_or(&url)), |rest| (80, rest));
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let target = format!("/{}", target.split('#').next().unwrap_or_default().trim_start_matches('/'));
    let allowed = Host::parse_with_port(authority).is_ok_and(|(host, named)| {
        let request = Request::new(method, &target, method == "POST");
        matches!(policy.decide_request(&host, named.unwrap_or(port), &request), Verdict::Allow(_))
    });
    let quoted: String = authority.chars().take(MAX_QUOTED_CHARS).flat_map(char::escape_default).collect();
    if allowed {
        Ok(())
    } else {
        Err(format!("it would make the provider connect to {quoted}, which is not allowed"))
    }
}

/// The strings at `field`, if every server would find just those. This list makes a request harmless, so a key that is
/// repeated or spelt otherwise, which a server might drop, makes it count as absent.
fn unambiguous_list<'a>(mut value: Json<'a>, field: &[String]) -> Option<Vec<Json<'a>>> {
    for key in field {
        let (folded, mut alike) = (fold(key), Vec::new());
        value.for_each_member(|name, member| {
            let name = name.string();
            // A server could take a broken key for any other.
            if name.as_ref().is_none_or(|name| fold(name) == folded) {
                alike.push((name, member));
            }
        });
        value = match &alike[..] {
            [(Some(name), member)] if name == key => *member,
            _ => return None,
        };
    }
    let mut items = Vec::new();
    value.for_each_item(|item| items.push(item));
    items.iter().all(|item| item.string().is_some_and(|host| !host.starts_with("data:"))).then_some(items)
}
