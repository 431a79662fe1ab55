//! Holds the logins that the policy declares, and answers the jail at their token endpoints.
//!
//! | Job | Module |
//! |---|---|
//! | read, lock and replace the agent's file | `host_file` |
//! | find the tokens in it, and put new ones in | `tokens` |
//! | what the jail gets in their place | `stub` |
//! | pi's keys that no login names, or that name a variable | `saved_keys` |
//! | refresh, and accept a new login | `login`, `message` |
//! | open a login's page and publish its callback | `browser` |
//! | the logins of MCP servers | `mcp` |

mod browser;
pub mod host_file;
mod login;
pub mod mcp;
mod message;
pub mod saved_keys;
mod stub;
pub(crate) mod tokens;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use policy::{Host, Local, LoginRule, Origin, Policy};
use proxy::{Answer, Answering, Call, InsideSocket, Preparing, Proxy, Secret, TokenEndpoint, Vault};
use serde_json::{Value as Json, json};

use browser::Browser;
use host::notices::{Notices, say};
use host::places::Places;
use host_file::HostFile;
use login::{AccessToken, Login};

const CODE_GRANTS: [&str; 2] = ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"];

/// The OAuth logins of one run. The real tokens stay here, and the jail has placeholders.
pub struct Logins {
    all: Vec<Arc<Login>>,
    browser: Browser,
    /// The policy's `[local]`, and the callback of a login that the user asked for.
    pub local: Local,
}

/// An agent's login file, which the jail has been kept from.
pub struct LoginFile<'a> {
    /// Where the agent looks for it.
    pub named: PathBuf,
    /// The logins that it may hold.
    pub rules: Vec<&'a LoginRule>,
    /// The real file.
    pub file: HostFile,
}

/// What the jail must be shown in place of a [`LoginFile`].
pub struct StubFile {
    /// Where the agent looks for it.
    pub named: PathBuf,
    /// Placeholders only. `None` if nothing in the file is of use to the jail.
    pub contents: Option<Vec<u8>>,
}

/// The policy's logins, by the file in which the agent keeps them.
pub fn rules_by_file<'a>(policy: &'a Policy, places: &Places) -> BTreeMap<PathBuf, Vec<&'a LoginRule>> {
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    for rule in policy.logins() {
        by_file.entry(locate(rule, places)).or_default().push(rule);
    }
    by_file
}

impl Logins {
    /// Reads each file, and returns the stubs that the jail must get for them.
    pub fn hold(
        (places, policy): (&Arc<Places>, &Arc<Policy>),
        vault: &Arc<Vault>,
        notices: &Arc<Notices>,
        argv: &[OsString],
        files: Vec<LoginFile>,
        servers: Vec<(mcp::ServerLogin, HostFile)>,
    ) -> (Arc<Self>, Vec<StubFile>) {
        let mut stubs = Vec::new();
        let mut all = Vec::new();
        let mut local = policy.local().clone();
        let mut present = Vec::new();
        for LoginFile { named, rules, file } in files {
            let unusable = |cause: &dyn std::fmt::Display| {
                say(format_args!(
                    "the login in {named:?} is unusable: {cause}. Mend that file, or log in again"
                ));
            };
            let (real, saved) = file.read().inspect_err(|cause| unusable(cause)).unwrap_or_default();
            let here = Vec::from_iter(rules.iter().map(|rule| {
                let mut login = Login::new(rule, file.clone(), vault, notices);
                login.stub.show_claims(&real);
                Arc::new(login)
            }));
            let mut shown = Vec::new();
            for login in &here {
                if let Ok(Some(tokens)) = login.start_with(&real, saved).inspect_err(|cause| unusable(cause))
                {
                    shown.push((&login.stub, tokens));
                    present.push((named.clone(), login.clone()));
                }
            }
            stubs.push(StubFile { contents: stub::file(&real, &shown, vault), named });
            all.extend(here);
        }
        for login in &all {
            let rule = &login.rule;
            let named = locate(&login.rule, places);
            let serves = |(file, other): &(PathBuf, Arc<Login>)| {
                !Arc::ptr_eq(other, login) && (*file == named || rule.shares_a_host_with(&other.rule.binding))
            };
            login.has_key.store(present.iter().any(serves), Ordering::Relaxed);
            if rule.commands.iter().any(|words| begins_with(argv, words)) {
                login.invited.store(true, Ordering::Relaxed);
                let callback = rule.callback_port.clone();
                let callback =
                    callback.filter(|port| local.publish.iter().all(|other| other.number() != port.number()));
                local.publish.extend(callback);
            }
        }
        all.extend(servers.into_iter().map(|server| mcp::hold(server, (vault, notices), argv, &mut stubs)));
        (Arc::new(Self { all, browser: Browser::new(places, policy, &local), local }), stubs)
    }

    /// The path and the text of the script that the jail needs as its `$BROWSER`, if any login has a page to open.
    pub fn browser_script(&self) -> Option<(&'static str, &'static str)> {
        self.with_pages().next().map(|_| (browser::SCRIPT_PATH, browser::SCRIPT))
    }

    /// Adds the access tokens to the proxy's other secrets.
    pub fn joined_with(&self, mut secrets: Vec<Secret>) -> Vec<Secret> {
        for login in &self.all {
            let has_key = secrets.iter().any(|secret| login.rule.shares_a_host_with(secret.rule()));
            login.has_key.fetch_or(has_key, Ordering::Relaxed);
        }
        secrets.extend(self.all.iter().map(|login| {
            let supply = Arc::new(AccessToken(login.clone()));
            Secret::supplied(login.rule.binding.clone(), login.stub.access.clone(), supply)
        }));
        secrets
    }

    /// Lets the jail use, but never make, the logins that it has only because its shell may start their agent.
    pub fn mark_standby(&self, is_standby: impl Fn(&Origin) -> bool) {
        for login in &self.all {
            login.is_standby.store(is_standby(login.rule.origin()), Ordering::Relaxed);
        }
    }

    /// The files that only a mount hides.
    pub fn mounted_files(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.all.iter().map(|login| &login.file);
        files.filter(|file| file.saving == host_file::Saving::InPlace).map(|file| file.path.clone())
    }

    /// Lets a login's callback from the user's browser connect into the jail.
    pub fn reach_jail_with(&self, sockets: &InsideSocket) {
        self.browser.into_jail.get_or_init(|| sockets.clone());
    }

    /// Whether the policy declares no login.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Waits for any refresh to be saved. Must come before the proxy stops: a refresh that is cut short loses the
    /// login.
    pub fn finish(&self) {
        for login in &self.all {
            login.finish();
        }
    }

    fn with_pages(&self) -> impl Iterator<Item = &Arc<Login>> {
        self.all.iter().filter(|login| login.rule.has_pages())
    }

    fn at<'a, 'b>(
        &'a self,
        host: &'b Host,
        path: &'b str,
    ) -> impl Iterator<Item = &'a Arc<Login>> + use<'a, 'b> {
        self.all
            .iter()
            .filter(move |login| login.rule.token_url.as_ref().is_some_and(|url| url.may_receive(host, path)))
    }

    async fn open_page(&self, proxy: &Arc<Proxy>, url: &str) -> Result<(u16, Json), String> {
        let found = self.with_pages().find_map(|login| Some((login, browser::page_of(&login.rule, url)?)));
        let found = found.or_else(|| self.provider_page(url));
        let (login, page) =
            found.ok_or("only the page of a declared login is opened; show the user the URL")?;
        self.browser.open(proxy, login, &page).await.map(|()| (200, json!({})))
    }

    async fn grant(&self, proxy: &Arc<Proxy>, call: Call<'_>) -> Result<(u16, Json), String> {
        let (fields, encoding) = message::decode(call.body);
        let field = |name: &str| fields.get(name).and_then(Json::as_str);
        let here = || self.at(call.host, call.path);
        match field("grant_type") {
            Some("refresh_token") => {
                let login = here().find(|login| Some(login.stub.refresh.as_str()) == field("refresh_token"));
                let login = login.ok_or("that refresh token is not the one in the jail's login file")?;
                Ok((200, login.answer_refresh(proxy, field("client_secret")).await?))
            }
            Some(grant) if CODE_GRANTS.contains(&grant) => {
                let is_for = |login: &&Arc<Login>| {
                    let mut ids = login.rule.client.iter().filter(|(name, _)| name == "client_id");
                    ids.all(|(_, own)| field("client_id").is_none_or(|id| id == own))
                };
                let login = here().filter(is_for).min_by_key(|login| !login.invited.load(Ordering::Relaxed));
                login
                    .ok_or("that client is not the declared login's; log in outside the jail")?
                    .exchange(proxy, fields.clone(), encoding)
                    .await
            }
            _ => Err("a declared token endpoint serves only a login and its refresh".into()),
        }
    }
}

impl TokenEndpoint for Logins {
    fn prepare<'a>(&'a self, proxy: &'a Proxy, host: &'a Host, path: &'a str) -> Option<Preparing<'a>> {
        self.all.iter().find_map(|login| login.provider.as_ref())?;
        Some(Box::pin(self.discover_for(proxy, host, path)))
    }

    fn claims(&self, host: &Host, path: &str) -> Option<&Origin> {
        let login = match host.name() {
            Some(browser::HOST) => self.with_pages().next(),
            _ => self.at(host, path).next(),
        };
        login.map(|login| login.rule.origin()).or_else(|| self.provider_claims(host, path))
    }

    fn answer<'a>(&'a self, proxy: &'a Arc<Proxy>, call: Call<'a>) -> Answering<'a> {
        Box::pin(async move {
            let (status, reply) = match call.host.name() {
                Some(browser::HOST) => self.open_page(proxy, &String::from_utf8_lossy(call.body)).await?,
                _ if self.at(call.host, call.path).next().is_none() => {
                    self.answer_as_provider(proxy, call).await?
                }
                _ => self.grant(proxy, call).await?,
            };
            Ok(Answer { status, body: reply.to_string().into() })
        })
    }
}

/// Where the agent will look for the file.
fn locate(rule: &LoginRule, places: &Places) -> PathBuf {
    let moved = rule.moved_by.iter().find_map(|(variable, start)| {
        let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
        let rest = Path::new(&rule.file).strip_prefix(start).ok()?;
        Some(places.current.join(value).join(rest).components().collect())
    });
    moved.unwrap_or_else(|| places.expand(&rule.file, &places.home))
}

fn begins_with(argv: &[OsString], words: &[String]) -> bool {
    let program = argv.first().and_then(|program| Path::new(program).file_name());
    let typed = program.into_iter().chain(argv.iter().skip(1).map(OsString::as_os_str));
    typed.take(words.len()).eq(words.iter().map(std::ffi::OsStr::new))
}
