//! `[provider_fetch]`: a model's API connects to hosts that a request names, such as an MCP server or the URL of
//! an image. Those hosts get the same verdict as if the jail had asked for them itself.

use std::borrow::Cow;

use crate::error::{Error, Origin};
use crate::matching::host_set::HostSet;
use crate::matching::path::PathGlob;
use crate::reader::node::TomlNode;
use crate::reader::values::{boolean, host_entry, values};

#[derive(Clone, Debug, Default)]
pub(crate) struct ProviderFetch {
    pub apis: Vec<Api>,
    /// Whether the provider may connect to any host.
    pub anywhere: Option<bool>,
}

/// Where one API's requests can name a host. A field is a list of keys; lists on the way are looked through.
#[derive(Clone, Debug)]
pub struct Api {
    pub(crate) paths: Vec<PathGlob>,
    /// Who serves it, besides the profile's providers. Empty: any host that has a secret.
    pub(crate) hosts: HostSet,
    /// URLs that the provider downloads.
    pub(crate) urls: Vec<FieldPath>,
    /// URLs or hosts that it talks to.
    pub(crate) servers: Vec<FieldPath>,
    pub(crate) tools: Vec<FetchTool>,
    /// Whether its requests also count as a model's, which the scan for secrets treats more mildly.
    pub(crate) is_trusted: bool,
    pub(crate) origin: Origin,
}

pub(crate) type FieldPath = Vec<String>;

/// An object that lets the model fetch what it likes.
#[derive(Clone, Debug)]
pub(crate) struct FetchTool {
    pub(crate) at: FieldPath,
    /// How the object's `type` begins.
    pub(crate) kind: Option<String>,
    /// Its list of the only hosts that it will fetch from. The keys are as written, not folded.
    pub(crate) hosts: Option<FieldPath>,
    /// Whether its refusal is only logged, because the agent then fetches from the jail.
    pub(crate) quiet: bool,
}

impl ProviderFetch {
    pub fn parse(table: TomlNode) -> Result<Self, Error> {
        let [unlisted, apis] = table.fields(["unlisted", "api"])?;
        let anywhere = unlisted.optional(|text| match &*text.trim().to_ascii_lowercase() {
            "allow" => Ok(true),
            "deny" => Ok(false),
            _ => Err(r#"`unlisted` is "deny" or "allow" here"#.into()),
        })?;
        let apis = apis.items().into_iter().map(Api::parse).collect::<Result<_, _>>()?;
        Ok(Self { apis, anywhere: anywhere.map(|entry| entry.value) })
    }

    pub fn extend(&mut self, later: Self) {
        self.apis.extend(later.apis);
        self.anywhere = later.anywhere.or(self.anywhere);
    }

    pub fn tightening(&self) -> Self {
        let apis = self.apis.iter().map(|api| Api { is_trusted: false, ..api.clone() }).collect();
        Self { apis, anywhere: self.anywhere.filter(|anywhere| !anywhere) }
    }

    pub fn widens(&self) -> bool {
        self.anywhere == Some(true) || self.apis.iter().any(|api| api.is_trusted)
    }

    pub fn describe(&self) -> Vec<String> {
        let anywhere = self.anywhere.map(|anywhere| {
            format!(
                "let a model's provider connect to {}",
                if anywhere { "any host" } else { "allowed hosts only" }
            )
        });
        let paths = |api: &Api| crate::text::joined(&api.paths);
        let checks =
            self.apis.iter().map(|api| format!("check the hosts named in requests to {}", paths(api)));
        let models = self.apis.iter().filter(|api| api.is_trusted).map(|api| {
            format!(
                "take requests to {} for a model's: never refuse them for a secret, nor search their media",
                paths(api)
            )
        });
        anywhere.into_iter().chain(checks).chain(models).collect()
    }
}

impl Api {
    fn parse(table: TomlNode) -> Result<Self, Error> {
        let [paths, hosts, urls, servers, tools] =
            table.fields(["paths", "hosts", "urls", "servers", "tools"])?;
        let mut providers = HostSet::default();
        providers.extend(hosts.list(host_entry)?);
        let globs = values(paths.list(PathGlob::folded)?);
        if globs.is_empty() {
            return Err(paths.error(r#"this API has no path; add paths = ["/v1/messages"]"#));
        }
        let tool = |table: TomlNode| {
            let [at, kind, hosts, quiet] = table.fields(["at", "type", "hosts", "quiet"])?;
            Ok(FetchTool {
                at: at.string(field)?.value,
                kind: kind.optional(|text| Ok(text.trim().to_owned()))?.map(|entry| entry.value),
                hosts: hosts.optional(keys)?.map(|entry| entry.value),
                quiet: boolean(&quiet)?.unwrap_or(false),
            })
        };
        Ok(Self {
            paths: globs,
            hosts: providers,
            urls: values(urls.list(field)?),
            servers: values(servers.list(field)?),
            tools: tools.items().into_iter().map(tool).collect::<Result<_, _>>()?,
            is_trusted: true,
            origin: table.file.origin(table.at),
        })
    }
}

fn field(text: &str) -> Result<FieldPath, String> {
    Ok(keys(text)?.iter().map(|key| fold(key).into()).collect())
}

fn keys(text: &str) -> Result<FieldPath, String> {
    let text = text.trim();
    let keys: FieldPath = text.split('.').map(String::from).collect();
    match keys.iter().any(|key| fold(key).is_empty()) {
        true => Err(format!("`{text}` is not a field; join its keys with dots, as in tools.server_url")),
        false => Ok(keys),
    }
}

/// Servers variously ignore case, and take `fileUri` for `file_uri`.
pub(crate) fn fold(key: &str) -> Cow<'_, str> {
    match key.bytes().all(|byte| byte.is_ascii_lowercase()) {
        true => key.into(),
        false => key.to_uppercase().to_lowercase().replace('_', "").into(),
    }
}
