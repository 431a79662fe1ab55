//! The user's logins to image registries, from the files of docker, podman and helm and from their credential helpers.
//!
//! The jail gets nothing of them, so its clients act as if nobody had logged in, and the proxy logs in for them. No
//! file is read before a request needs it, and no helper runs before the registry is allowed and wants a login.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use parking_lot::Mutex;
use policy::{Host, Policy};
use proxy::{IDENTITY_TOKEN_USER, RegistryLogin, RegistryLogins, SecretError, Supply};
use serde_json::Value as Json;

use crate::secrets::renewal::{Lease, Renewed, SOURCE_WAIT};
use host::helper::{self, Helpers};
use host::places::{Places, absolute_variable};
use host::text::name_of;

/// How long the files count as unchanged, so that a login during the run is found.
const LOGIN_FILES_KEPT: Duration = Duration::from_secs(2);
/// Helpers do not say when a password ends, and those of clouds give ones that last an hour.
const HELPER_ANSWER_KEPT: Duration = Duration::from_secs(5 * 60);
/// Logins whose values are kept. The jail chooses which registries a store is asked about.
const MAX_KEPT_LOGINS: usize = 1024;

type Files = Arc<[(PathBuf, Json)]>;

/// Finds the user's logins.
pub struct HostRegistryLogins {
    places: Arc<Places>,
    policy: Arc<Policy>,
    files: Mutex<Option<(Instant, Files)>>,
    supplies: Mutex<HashMap<(String, Source), Arc<dyn Supply>>>,
}

/// Where a login's user name and secret are.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    Written {
        user: String,
        secret: String,
    },
    /// `key` is the registry, spelled as the helper knows it.
    Helper {
        program: String,
        key: String,
    },
}

impl HostRegistryLogins {
    /// Reads nothing.
    pub fn new(places: &Arc<Places>, policy: &Arc<Policy>) -> Self {
        Self {
            places: places.clone(),
            policy: policy.clone(),
            files: Mutex::default(),
            supplies: Mutex::default(),
        }
    }

    /// In the order in which podman looks. One that a jail could have written is left out.
    fn files(&self) -> Files {
        let mut kept = self.files.lock();
        kept.take_if(|(read_at, _)| read_at.elapsed() > LOGIN_FILES_KEPT);
        let read_all = || {
            let Places { home, config, .. } = &*self.places;
            let paths = [
                absolute_variable("REGISTRY_AUTH_FILE"),
                absolute_variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
                Some(config.with_file_name("containers").join("auth.json")),
                Some(
                    absolute_variable("DOCKER_CONFIG")
                        .unwrap_or_else(|| home.join(".docker"))
                        .join("config.json"),
                ),
                Some(config.with_file_name("helm").join("registry/config.json")),
            ];
            let read = |path: PathBuf| {
                let text = host::cloud::read_own(&path, || Helpers::new(&self.places, &self.policy))?;
                Some((path, host::json::parse_json(text.as_bytes())?))
            };
            (Instant::now(), paths.into_iter().flatten().filter_map(read).collect())
        };
        kept.get_or_insert_with(read_all).1.clone()
    }

    fn label(&self, file: &Path, source: &Source) -> String {
        match (source, file.strip_prefix(&self.places.home)) {
            (Source::Helper { program, .. }, _) => format!("login from {program}"),
            (_, Ok(in_home)) => format!("login in ~/{}", name_of(in_home)),
            (_, Err(_)) => format!("login in {}", name_of(file)),
        }
    }

    fn supply(&self, name: &str, source: Source) -> Arc<dyn Supply> {
        let mut supplies = self.supplies.lock();
        if supplies.len() >= MAX_KEPT_LOGINS {
            supplies.clear();
        }
        let new = |(name, source): &(String, Source)| {
            let (name, source) = (name.clone(), source.clone());
            let (places, policy) = (self.places.clone(), self.policy.clone());
            Renewed::supply(name.clone(), move |proxy| {
                let ((user, secret), ends) = match &source {
                    Source::Written { user, secret } => ((user.clone(), secret.clone()), None),
                    Source::Helper { program, key } => {
                        let answer = ask_helper(&Helpers::new(&places, &policy), program, key);
                        let failed =
                            |why| SecretError::new(&name, format!("comes from a program that {why}"));
                        (answer.map_err(failed)?, Some(SystemTime::now() + HELPER_ANSWER_KEPT))
                    }
                };
                // For the scan and the scrub. A secret that cannot be held alone, such as a file's text, still works.
                let _ = proxy.vault().hold(&name, &secret);
                Ok(Lease {
                    value: proxy.vault().hold(&name, &STANDARD.encode(format!("{user}:{secret}")))?,
                    ends,
                })
            })
        };
        supplies.entry((name.into(), source)).or_insert_with_key(new).clone()
    }
}

impl RegistryLogins for HostRegistryLogins {
    fn find(&self, host: &Host, port: u16, repository: &str) -> Option<(RegistryLogin, Arc<dyn Supply>)> {
        let (files, place) = (self.files(), proxy::place(host, port));
        let named = files.iter().find_map(|(path, file)| {
            let (key, source) = named_login(file, host, port, repository)?;
            Some((path, key, source, true))
        });
        // A store may have logins that the file does not list.
        let in_store = || {
            files
                .iter()
                .find_map(|(path, file)| Some((path, &*place, helper(&file["credsStore"], &place)?, false)))
        };
        let (path, key, source, is_certain) = named.or_else(in_store)?;
        let name = format!("registry_login_{place}").to_uppercase();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let label = self.label(path, &source);
        let supply = self.supply(&name, source);
        Some((RegistryLogin { name, source: format!("{label} {key}"), label, is_certain }, supply))
    }
}

/// The login that one file names for a repository, with its key there.
fn named_login<'a>(file: &'a Json, host: &Host, port: u16, repository: &str) -> Option<(&'a str, Source)> {
    let entries = |table: &str| {
        let all = file[table].as_object().into_iter().flatten();
        let mut fitting = Vec::from_iter(
            all.filter_map(|(key, entry)| Some((fit(key, host, port, repository)?, key, entry))),
        );
        fitting.sort_by_key(|(fit, ..)| std::cmp::Reverse(*fit));
        fitting.into_iter().map(|(_, key, entry)| (key.as_str(), entry))
    };
    let from_helper = entries("credHelpers").find_map(|(key, name)| Some((key, helper(name, key)?)));
    from_helper.or_else(|| {
        entries("auths").find_map(|(key, entry)| {
            Some((key, written(entry).or_else(|| helper(&file["credsStore"], key))?))
        })
    })
}

/// How closely a key names a repository, if it does. A key is a URL, or a host with perhaps a namespace.
fn fit(key: &str, host: &Host, port: u16, repository: &str) -> Option<usize> {
    let in_url = key.split_once("://").map(|(_, rest)| rest.split('/').next().unwrap_or_default());
    let (server, namespace) = in_url.map(|server| (server, "")).or(key.split_once('/')).unwrap_or((key, ""));
    let (named, named_port) = Host::parse_with_port(server).ok()?;
    let is_within = repository.strip_prefix(namespace).is_some_and(|it| it.is_empty() || it.starts_with('/'));
    let fits = (named == *host || is_index_of(&named, host))
        && named_port.unwrap_or(443) == port
        && (namespace.is_empty() || repository.is_empty() || is_within);
    fits.then_some(namespace.len())
}

/// The protocol's first version had an index in front of numbered registries, and clients still file a login to those
/// under the index or its domain.
fn is_index_of(named: &Host, host: &Host) -> bool {
    let numbered = host.name().and_then(|name| name.strip_prefix("registry-")?.split_once('.'));
    numbered.zip(named.name()).is_some_and(|((number, domain), named)| {
        number.parse::<u8>().is_ok() && named.strip_prefix("index.").unwrap_or(named) == domain
    })
}

fn written(entry: &Json) -> Option<Source> {
    let text = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
    let pair = text("auth").and_then(|it| STANDARD_NO_PAD.decode(it.trim().trim_end_matches('=')).ok());
    let pair = pair.and_then(|pair| String::from_utf8(pair).ok());
    let (user, secret) = (text("identitytoken").map(|token| (IDENTITY_TOKEN_USER, token)))
        .or_else(|| pair.as_ref()?.split_once(':'))
        .or_else(|| text("username").zip(text("password")))?;
    (!secret.is_empty()).then(|| Source::Written { user: user.into(), secret: secret.into() })
}

fn helper(name: &Json, key: &str) -> Option<Source> {
    let is_name =
        |it: &&str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let program = format!("docker-credential-{}", name.as_str().filter(is_name)?);
    Some(Source::Helper { program, key: key.into() })
}

/// The user name and the secret. The error completes "a program that ...", and quotes nothing that it printed.
fn ask_helper(helpers: &Helpers, program: &str, key: &str) -> Result<(String, String), String> {
    let path = helpers.find(program).ok_or("is in no folder of PATH that the jail cannot write")?;
    let run = || {
        // A key is far shorter than a pipe's buffer.
        let (input, mut writer) = io::pipe()?;
        writer.write_all(key.as_bytes())?;
        drop(writer);
        let mut command = helpers.command(&path);
        command.arg("get").stdin(input);
        helper::answer(command, SOURCE_WAIT)
    };
    let (status, printed) = run().map_err(|cause| format!("failed: {cause}"))?;
    let answer = host::json::parse_json(&printed).filter(|_| status.success()).unwrap_or_default();
    let secret = answer["Secret"].as_str().filter(|secret| !secret.is_empty());
    let login = answer["Username"].as_str().zip(secret).map(|(user, secret)| (user.into(), secret.into()));
    login.ok_or_else(|| "gave none for this registry. The user can log in outside the jail".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_fits_only_its_own_registry_and_namespace() {
        for (key, host, port, repository, expected) in [
            ("r.example", "r.example", 443, "a/b", Some(0)),
            ("https://R.example/v2/", "r.example", 443, "a/b", Some(0)),
            ("r.example:5000", "r.example", 5000, "a", Some(0)),
            ("r.example/a", "r.example", 443, "a/b", Some(1)),
            ("r.example/a", "r.example", 443, "", Some(1)),
            ("https://index.hub.example/v1/", "registry-7.hub.example", 443, "a", Some(0)),
            ("hub.example", "registry-7.hub.example", 443, "a", Some(0)),
            ("r.example/a", "r.example", 443, "ab/c", None),
            ("r.example", "r.example", 5000, "a", None),
            ("hub.example", "pages.hub.example", 443, "a", None),
            ("index.hub.example", "registry-7.other.example", 443, "a", None),
        ] {
            assert_eq!(fit(key, &Host::parse(host).unwrap(), port, repository), expected, "{key} at {host}");
        }
    }
}
