//! Puts the user's login, or a token, into a request to a registry. The jail has no placeholder for either.
//!
//! A login that may not be used, or that no longer works, is left out, since a public image needs none.

use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use policy::{Host, Permit, SecretRule};

use super::challenge::Challenge;
use super::memory::{Server, TokenSlot};
use super::route::Action;
use super::{Call, ClientLogin, Registries};
use crate::event::Kind;
use crate::prompt::Prompt;
use crate::refusal::{Reason, Refusal, place};
use crate::run::record::PendingEvent;
use crate::secrets::bound::{BoundSecret, Supplying};
use crate::secrets::vault::Value;

/// The user name with which credential helpers say that the secret is an OAuth refresh token.
pub const IDENTITY_TOKEN_USER: &str = "<token>";

/// What the user knows of a login to a registry. Its value is `user:password` in base64.
#[derive(Clone)]
pub struct RegistryLogin {
    /// Its name in the log and in the policy.
    pub name: String,
    /// For the user, such as `login in ~/.docker/config.json`.
    pub label: String,
    /// Tells it from the registry's other logins.
    pub source: String,
    /// Whether the user's files say that it exists. If not, only a credential helper can tell.
    pub is_certain: bool,
}

/// A login with the source of its values, bound to its registry.
pub struct HeldRegistryLogin {
    pub login: RegistryLogin,
    secret: BoundSecret,
    /// The policy's table that would spare the question.
    pub table: String,
}

/// Gives the login for a registry and a repository. With no repository, any of the registry's logins will do.
pub type FindLogin = dyn Fn(&Host, u16, &str) -> Option<HeldRegistryLogin> + Send + Sync;

/// What a request carried, which a 401 then casts doubt on.
pub(super) enum SentCredential {
    Login(Arc<Value>),
    Token(TokenSlot),
}

impl HeldRegistryLogin {
    pub fn new(
        login: RegistryLogin,
        (host, port): (&Host, u16),
        supply: impl Fn() -> Supplying<'static> + Send + Sync + 'static,
    ) -> Option<Self> {
        let (rule, table) =
            SecretRule::for_found(&login.name, &place(host, port), r#"header = ["authorization"]"#)?;
        Some(Self { login, secret: BoundSecret::supplied(rule, String::new(), supply), table })
    }
}

impl Registries {
    /// Call it before serving.
    pub fn offer_logins(&self, find: Box<FindLogin>) {
        self.find_login.get_or_init(|| find);
    }
}

impl Call {
    /// Logs in for an allowed request that has no login of its own. It is the last edit before the request is sent.
    pub async fn authorize(
        &mut self,
        permit: &Permit,
        head: &mut Parts,
        record: &mut PendingEvent<'_>,
    ) -> Result<(), Refusal> {
        self.trusts_reply = self.leaves_jail_no_say(head);
        if self.server != self.registry || self.client_login == ClientLogin::Own {
            return Ok(());
        }
        let (held, is_challenged) = (self.login(), self.client_login == ClientLogin::Anonymous);
        if held.is_none() && !is_challenged {
            return Ok(());
        }
        let Some((challenge, may_get_login)) = self.challenge(held.is_some()).await else { return Ok(()) };
        // The client must see this challenge, or it would not use a login that it has.
        if self.route.action == Action::Ping && !is_challenged && challenge != Challenge::Basic {
            return Ok(());
        }
        let mut login = None;
        if let Some(held) = held.filter(|_| may_get_login) {
            match self.read_login(&held, permit, head, record).await {
                Ok(value) => login = Some((held.login, value)),
                Err(why) => {
                    self.withheld = Some(format!("the {} was not used, since {why}", held.login.label))
                }
            }
        }
        let line = match (challenge, login) {
            (Challenge::Basic, Some((login, value))) => {
                record.secret = Some(login.name.into());
                let line = format!("Basic {}", value.expose());
                self.sent = Some(SentCredential::Login(value));
                line
            }
            (Challenge::Bearer(service), login) if login.is_some() || is_challenged => {
                format!("Bearer {}", self.token(&service, login, record).await?)
            }
            _ => return Ok(()),
        };
        let unfit = |_| Refusal::new(Reason::Upstream, "its token does not fit into a header");
        let mut line = HeaderValue::try_from(line).map_err(unfit)?;
        line.set_sensitive(true);
        head.headers.insert(AUTHORIZATION, line);
        Ok(())
    }

    pub(super) fn login(&self) -> Option<HeldRegistryLogin> {
        self.registries.find_login.get()?(&self.registry.host, self.registry.port, &self.route.repository)
    }

    /// How to log in for this request, and whether the user's login may go that way. A challenge for one repository
    /// may come from whoever hosts that repository, so only the registry's answer to a ping can name another server.
    async fn challenge(&self, has_login: bool) -> Option<(Challenge, bool)> {
        let seen = {
            let challenges = &self.registries.memory.lock().challenges;
            let get = |scopes: &[String]| challenges.get(&(self.registry.clone(), scopes.into()));
            get(&self.scopes).or_else(|| get(&[]))
        };
        if !has_login && seen.is_some() {
            return seen.map(|challenge| (challenge, false));
        }
        let pinged = self.ping().await;
        let server = |challenge: &Challenge| match challenge {
            Challenge::Basic => Some(self.registry.clone()),
            Challenge::Bearer(service) => Server::of(&service.realm),
        };
        let challenge = seen.or(pinged.clone())?;
        let is_vouched = |it: Server| it == self.registry || pinged.as_ref().and_then(server) == Some(it);
        let may_get_login = server(&challenge).filter(|it| it.tls).is_some_and(is_vouched);
        Some((challenge, may_get_login))
    }

    /// Why the user is not even asked about the login.
    pub(super) fn objection_to_login(&self) -> Option<String> {
        match self.registry.tls {
            true => self.run().policy().locks().on("secret"),
            false => Some("the request is not encrypted".into()),
        }
    }

    pub(super) fn login_prompt(&self, HeldRegistryLogin { login, table, .. }: &HeldRegistryLogin) -> Prompt {
        let summary =
            format!("Use your {} at {}, to pull and for pushes that you allow?", login.label, self.registry);
        let mut prompt = self.prompt(summary, table.clone(), Some(table.clone()));
        prompt.kind = Kind::Secret;
        prompt.details.secret = Some(login.name.clone());
        prompt
    }

    /// The login's value, if the policy or the user lets the jail use it. The error completes "since ...".
    async fn read_login(
        &self,
        held: &HeldRegistryLogin,
        permit: &Permit,
        head: &Parts,
        record: &mut PendingEvent<'_>,
    ) -> Result<Arc<Value>, String> {
        let (method, tls) = (head.method.as_str(), self.registry.tls);
        let binds = |rule: &SecretRule| {
            rule.name == held.login.name && rule.permit(permit, tls, method, &self.asked_path).is_some()
        };
        let may_send = held.secret.rule().permit(permit, tls, method, &self.asked_path);
        let may_send = may_send.ok_or("the request is not encrypted")?;
        let read =
            || async { held.secret.value(&may_send).await.map_err(|it| format!("it {}", it.problem())) };
        if !self.run().policy().found_bindings().iter().any(binds) {
            self.objection_to_login().map_or(Ok(()), Err)?;
            // Nobody is asked about a login that does not exist.
            if !held.login.is_certain && self.run().can_ask() {
                read().await?;
            }
            self.ask(self.login_prompt(held), record).await.map_err(|why| {
                let table = held.table.trim_end().replace('\n', " / ");
                format!("{why}. The user can add this to the policy: {table}")
            })?;
        }
        read().await
    }
}
