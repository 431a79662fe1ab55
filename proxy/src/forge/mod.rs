//! Holds a call to a forge's API until what it would do has been judged.
//!
//! That is done for a call that carries the user's `gh` or `glab` login, for one with any credential where the forge
//! has a `[[git]]` rule, and for one that the host's own verdict would not let out.
//!
//! | Step | Module |
//! |---|---|
//! | tell which API a path is in | `route` |
//! | say what a call does | `rest`, `params`, `graphql`, `fields`, `action` |
//! | learn which repository and ref that is | `lookup` |
//! | decide, or ask | `judge` |

pub mod action;
pub mod fields;
mod graphql;
mod judge;
mod limits;
pub mod lookup;
mod params;
mod rest;
mod route;

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use policy::{GitRequest, Host, Permit, Repository, SecretRule, Verdict};

use crate::git::GitGate;
use crate::long_work::{Cost, off_thread};
use crate::message::body::RequestBody;
use crate::message::coding;
use crate::message::head::{judged, remove_headers};
use crate::refusal::{Reason, Refusal};
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use crate::secrets::bound::BoundSecret;
use crate::secrets::forge::HeldForgeLogin;
use crate::upstream::client::UpstreamClient;
use action::Action;
use judge::Judge;
use limits::MAX_FORGE_BODY_BYTES;
use lookup::{KnownIds, Lookup};
use params::Params;
use rest::RestCall;
use route::{Api, Route};

const PRIVATE_TOKEN: &str = "private-token";
/// The headers in which forges take a credential.
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", PRIVATE_TOKEN, "job-token"];

enum Target {
    Api(Route),
    /// git's own protocol, with the login.
    Git(Repository),
    /// Some server could take it for a call to the API.
    Unclear,
}

/// A request to a forge.
pub struct Call {
    /// The server that has the repositories.
    site: Host,
    target: Target,
    login: Option<Arc<HeldForgeLogin>>,
    /// It has a credential, and the forge has a `[[git]]` rule.
    is_ruled: bool,
    /// It has its permit from [`Self::open`].
    is_opened: bool,
    /// That permit is for a host in `read_only`.
    is_read_only: bool,
    /// Why the login was taken out of it.
    withheld: Option<Refusal>,
}

/// What a call is judged with.
pub struct Context<'a> {
    pub git: &'a GitGate,
    pub known: &'a KnownIds,
    pub to: &'a Destination,
    pub upstream: &'a UpstreamClient,
    pub permit: &'a Permit,
    /// All that may go with the call.
    pub secrets: Vec<&'a BoundSecret>,
}

impl Call {
    /// `None` for a request that is no forge's.
    pub fn of(to: &Destination, head: &Parts, has_body: bool) -> Option<Box<Self>> {
        let Destination { run, host, port, .. } = to;
        let api_site = route::site_of_api_host(host);
        let site = api_site.as_ref().unwrap_or(host);
        let (login, has_rule) = (carried_login(to, site, head), run.policy().has_git_rule(site, *port));
        if login.is_none() && !has_rule && api_site.is_none() && host.name() != Some("gitlab.com") {
            return None;
        }
        let request = judged(head, has_body);
        let target = match Route::of(head.uri.path(), api_site.is_some()) {
            _ if !request.is_plain() => Target::Unclear,
            Err(_) => Target::Unclear,
            Ok(Some(route)) => Target::Api(route),
            Ok(None) => match request.git(host, *port) {
                Some(GitRequest::Clear(repository, _)) if login.is_some() => Target::Git(repository),
                _ => return None,
            },
        };
        let query = Params::of_form(head.uri.query().unwrap_or_default());
        let in_query = |query: Params| {
            ["access_token", "private_token", "token"].iter().any(|it| query.get(it).is_some())
        };
        let has_credential = CREDENTIAL_HEADERS.iter().any(|name| head.headers.contains_key(*name))
            || query.is_none_or(in_query)
            || to.bound.secrets(run).any(|secret| secret.is_wanted(head));
        let (site, is_ruled) = (site.clone(), has_rule && has_credential);
        Some(Box::new(Self {
            site,
            target,
            login,
            is_ruled,
            is_opened: false,
            is_read_only: false,
            withheld: None,
        }))
    }

    /// The secret for the user's login, if the request carries that. [`Self::check`] decides whether it goes.
    pub fn login(&self, to: &Destination) -> Option<BoundSecret> {
        self.login.as_ref()?.bound_to(&to.host)
    }

    /// Gives a permit in place of a `verdict` that would not allow the call, where judging the call can take its place.
    pub fn open(&mut self, to: &Destination, verdict: &Verdict) -> Option<Permit> {
        let Target::Api(route) = &self.target else { return None };
        let (policy, how) = (to.run.policy(), (self.login.is_some(), route.api == Api::GraphQl));
        let permit =
            policy.open_forge_api(verdict, (&to.host, to.port), &self.site, how).filter(|_| to.tls)?;
        (self.is_opened, self.is_read_only) = (true, policy.is_read_only(&to.host, to.port));
        Some(permit)
    }

    /// Judges the call as it will be sent, and asks the user where no rule decides.
    pub async fn check(
        &mut self,
        context: Context<'_>,
        head: &mut Parts,
        body: &mut Option<RequestBody>,
        record: &mut PendingEvent<'_>,
    ) -> Result<(), Refusal> {
        if self.login.is_none() && !self.is_ruled && !self.is_opened {
            return Ok(());
        }
        let to = context.to;
        if let Some(held) = self.login.as_ref().filter(|held| held.login.is_oauth)
            && let Ok(bearer) = HeaderValue::try_from(format!("Bearer {}", held.login.placeholder))
            && head.headers.remove(PRIVATE_TOKEN).is_some()
        {
            head.headers.insert(AUTHORIZATION, bearer);
        }
        record.refusal = Some(Refusal::abandoned());
        let judged = self.judge(context, head, body, record).await;
        record.refusal = None;
        let Err(mut refusal) = judged else { return Ok(()) };
        let Target::Api(route) = &self.target else { return Err(refusal) };
        // gh and glab show this member of an error.
        let message =
            serde_json::json!({ "message": to.run.redact(refusal.text(&to.host, to.port).trim_end()) });
        let status = if refusal.is_denial() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        refusal.json = Some(Box::new((status, message.to_string())));
        // Installers send an exported token along when they read a public repository, and do as well without it.
        let may_go_without = self.login.is_some() && !self.is_opened && route.api != Api::GraphQl;
        if may_go_without
            && head.method == Method::GET
            && matches!(refusal.reason, Reason::Git | Reason::Forge)
        {
            remove_headers(&mut head.headers, |name| CREDENTIAL_HEADERS.contains(&name.as_str()));
            self.withheld = Some(refusal);
            return Ok(());
        }
        Err(refusal)
    }

    /// A forge that misses the login says only that nothing is there, so the jail gets the real cause.
    pub fn explain(&mut self, status: StatusCode) -> Result<(), Refusal> {
        self.withheld.take().filter(|_| matches!(status.as_u16(), 401 | 403 | 404)).map_or(Ok(()), Err)
    }

    async fn judge(
        &self,
        Context { git, known, to, upstream, permit, secrets }: Context<'_>,
        head: &mut Parts,
        body: &mut Option<RequestBody>,
        record: &mut PendingEvent<'_>,
    ) -> Result<(), Refusal> {
        let is_bound_here = |secret: &&BoundSecret| {
            let rule = secret.rule();
            rule.has_paths()
                && secret.is_wanted(head)
                && rule.permit(permit, to.tls, "GET", head.uri.path()).is_some()
        };
        let has_paths = self.login.is_none() && secrets.iter().any(is_bound_here);
        let judge = Judge { call: self, git, to, folder: "", has_paths };
        let route = match &self.target {
            Target::Api(route) => route,
            Target::Git(repository) => return judge.git_login(repository).await,
            Target::Unclear => {
                return Err(Refusal::new(
                    Reason::Ambiguous,
                    "servers could take it for different calls to the API",
                ));
            }
        };
        let actions = actions(to, route, head, body).await?;
        record.reads = actions.iter().all(Action::only_reads);
        let lookup = Lookup { to, upstream, known, permit, secrets, head, route, count: 0 };
        let judge = Judge { folder: &route.folder, ..judge };
        if let Some(rule) = judge.all(&actions, lookup).await? {
            record.allowed_by = Some(rule);
        }
        Ok(())
    }
}

/// The login whose placeholder the request has, unless a table of the policy binds that token here itself.
fn carried_login(to: &Destination, site: &Host, head: &Parts) -> Option<Arc<HeldForgeLogin>> {
    let Destination { run, host, port, tls, .. } = to;
    let is_carried = |held: &&Arc<HeldForgeLogin>| {
        let binds = |rule: &SecretRule| rule.name == held.login.name && rule.binds(host, *port);
        held.login.site == *site
            && (*tls && *port == 443)
            && held.bound_to(host).is_some_and(|secret| secret.is_wanted(head))
            && run.policy().locks().on("secret").is_none()
            && !run.policy().found_bindings().iter().any(binds)
            && !to.bound.secrets(run).any(|secret| secret.placeholder() == held.login.placeholder)
    };
    run.vault.forge_logins().iter().find(is_carried).cloned()
}

/// What a call does. A body that is read as JSON is declared as that, so that no server takes it for a form.
async fn actions(
    to: &Destination,
    route: &Route,
    head: &mut Parts,
    body: &mut Option<RequestBody>,
) -> Result<Vec<Action>, Refusal> {
    let (method, uri) = (head.method.clone(), head.uri.clone());
    let call = RestCall { method: method.as_str(), route, query: uri.query().unwrap_or_default() };
    let is_graphql = route.api == Api::GraphQl;
    if !is_graphql && !call.needs_body() {
        // A body could hold another search than the query does.
        let has_hidden_part = body.is_some() && matches!(method, Method::GET | Method::HEAD);
        let hidden = has_hidden_part.then(|| Action::Browse("what the body of a GET names".into()));
        return Ok(call.actions(Some(&Params::default())).into_iter().chain(hidden).collect());
    }
    let reason = if is_graphql { Reason::Graphql } else { Reason::Forge };
    let sent = match body {
        Some(_) if !matches!(coding::declared(&head.headers), Ok(None)) => {
            return Err(Refusal::new(reason, "its body is compressed"));
        }
        Some(body) => body.gather_up_to(&to.run.gather_slots, MAX_FORGE_BODY_BYTES).await?,
        None => Bytes::new(),
    };
    if sent.len() > MAX_FORGE_BODY_BYTES {
        return Err(Refusal::new(
            reason,
            format!("its body is larger than {} MiB", MAX_FORGE_BODY_BYTES >> 20),
        ));
    }
    if is_graphql || params::is_json_object(&sent) {
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let cost = Cost::of_reading(sent.len());
    if !is_graphql {
        let mut types = head.headers.get_all(CONTENT_TYPE).iter();
        let is_form = types.all(|it| it.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
        let route = route.clone();
        return off_thread(cost, move || {
            let call =
                RestCall { method: method.as_str(), route: &route, query: uri.query().unwrap_or_default() };
            Ok(call.actions(Params::of_call(route.api, call.query, &sent, is_form).as_ref()))
        })
        .await;
    }
    if method != Method::POST || !call.query.is_empty() {
        return Err(Refusal::new(
            reason,
            "only a POST with the whole document in its body can be judged, not a URL or a hash",
        ));
    }
    off_thread(cost, move || fields::graphql_actions(&sent).map_err(|detail| Refusal::new(reason, detail)))
        .await
}

/// What a REST call with a form or JSON for its body does. `None` if `target` is no clear path of a REST API.
pub fn rest_actions(method: &str, target: &str, body: &[u8]) -> Option<Vec<Action>> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let route = Route::of(path, false).ok()?.filter(|route| route.api != Api::GraphQl)?;
    Some(
        RestCall { method, route: &route, query }
            .actions(Params::of_call(route.api, query, body, true).as_ref()),
    )
}
