//! The proxy's own requests: the ping that asks a registry how to log in, and those for tokens.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, LOCATION, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use policy::Permit;
use tokio::time::timeout;
use url::{Position, Url, form_urlencoded};

use super::Call;
use super::challenge::{Challenge, TokenService};
use super::login::{IDENTITY_TOKEN_USER, RegistryLogin, SentCredential};
use super::memory::Server;
use crate::limits::{
    LONGEST_REGISTRY_TOKEN_LIFE, MAX_REGISTRY_REDIRECTS, MAX_SECRET_BYTES, MAX_TOKEN_MESSAGE_BYTES,
    TOKEN_WAIT,
};
use crate::message::body::RequestBody;
use crate::refusal::{Reason, Refusal};
use crate::run::record::PendingEvent;
use crate::secrets::vault::Value;
use crate::upstream::client::UpstreamClient;
use crate::upstream::pool::PoolKey;

/// The life of a token that states none, by the specification.
const USUAL_LIFE_SECONDS: u64 = 60;

/// A token for some scopes of one registry.
pub struct Token {
    text: String,
    /// By the wall clock, which runs on while a laptop sleeps.
    ends: SystemTime,
    /// The token service refused the user's login, so this one is anonymous.
    pub is_fallback: bool,
}

/// How a request of the proxy's own carries the user's login.
#[derive(Clone, Copy)]
enum Carried<'a> {
    Nothing,
    Basic(&'a Value),
    Form(&'a Value, &'a str),
}

impl Call {
    /// What the registry asks of a client with no login. `None` if it asks nothing, or cannot be reached.
    pub(super) async fn ping(&self) -> Option<Challenge> {
        if let Some(known) = self.registries.memory.lock().pings.get(&self.registry) {
            return known;
        }
        let reply = self.send(&self.registry.url("/v2/")?, Carried::Nothing).await.ok()?;
        let challenge = Challenge::of(reply.headers());
        if challenge.is_some() || reply.status().is_success() {
            self.registries.memory.lock().pings.insert(self.registry.clone(), challenge.clone());
        }
        challenge
    }

    /// A token for this request, which is kept for the next ones.
    pub(super) async fn token(
        &mut self,
        service: &TokenService,
        login: Option<(RegistryLogin, Arc<Value>)>,
        record: &mut PendingEvent<'_>,
    ) -> Result<String, Refusal> {
        let slot = {
            let key =
                (self.registry.clone(), self.scopes.clone(), login.as_ref().map(|it| it.0.source.clone()));
            let tokens = &mut self.registries.memory.lock().tokens;
            let slot = tokens.get(&key).unwrap_or_default();
            tokens.insert(key, slot.clone());
            slot
        };
        self.sent = Some(SentCredential::Token(slot.clone()));
        let mut kept = slot.lock().await;
        let token = match kept.take().filter(|token| SystemTime::now() < token.ends) {
            Some(token) => Some(token),
            None => self.new_token(service, login.as_ref().map(|(_, value)| &**value)).await?,
        };
        let login = login.map(|(login, _)| login);
        if let Some(login) = login.as_ref().filter(|_| token.as_ref().is_none_or(|it| it.is_fallback)) {
            self.withheld = Some(format!(
                "the {} no longer works. The user can log in again outside the jail",
                login.label
            ));
        }
        let Some(token) = token else {
            let why = self.withheld.take();
            let why = why.unwrap_or_else(|| "it wants a login. The user can log in outside the jail".into());
            return Err(Refusal::new(Reason::Unbound, why));
        };
        let token = kept.insert(token);
        if let Some(login) = login.filter(|_| !token.is_fallback) {
            // At each use, since the vault forgets a secret's oldest values.
            let held = self.run().vault.hold(&format!("{}_TOKEN", login.name), &token.text);
            held.map_err(|error| Refusal::new(Reason::Secret, error.to_string()))?;
            record.secret = Some(login.name.into());
        }
        Ok(token.text.clone())
    }

    /// Tries the login, and then none. `None` if the service refuses both.
    async fn new_token(
        &self,
        service: &TokenService,
        login: Option<&Value>,
    ) -> Result<Option<Token>, Refusal> {
        if let Some(login) = login {
            if let Some(token) = self.request_token(service, Some(login)).await? {
                return Ok(Some(token));
            }
            login.reject();
        }
        let token = self.request_token(service, None).await?;
        Ok(token.map(|token| Token { is_fallback: login.is_some(), ..token }))
    }

    async fn request_token(
        &self,
        service: &TokenService,
        login: Option<&Value>,
    ) -> Result<Option<Token>, Refusal> {
        let mut scopes = self.scopes.clone();
        scopes.extend(service.scopes.iter().filter(|scope| !self.scopes.contains(scope)).cloned());
        let named = service.service.iter().map(|name| ("service", name.as_str()));
        let pair = login.and_then(|login| String::from_utf8(STANDARD.decode(login.expose()).ok()?).ok());
        let (user, secret) = pair.as_ref().and_then(|pair| pair.split_once(':')).unzip();
        let mut url = service.realm.clone();
        let form;
        let mut carried = match login.zip(secret) {
            Some((login, secret)) if user == Some(IDENTITY_TOKEN_USER) => {
                form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("grant_type", "refresh_token"), ("refresh_token", secret)])
                    .extend_pairs([("client_id", "egressjail"), ("scope", &scopes.join(" "))])
                    .extend_pairs(named)
                    .finish();
                Carried::Form(login, &form)
            }
            _ => {
                let scopes = scopes.iter().map(|scope| ("scope", scope.as_str()));
                url.query_pairs_mut().extend_pairs(named.chain(scopes).chain(user.map(|it| ("account", it))));
                login.map_or(Carried::Nothing, Carried::Basic)
            }
        };
        for _ in 0..=MAX_REGISTRY_REDIRECTS {
            let reply = self.send(&url, carried).await?;
            let next = reply.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match (reply.status(), next) {
                (status, Some(next)) if status.is_redirection() => {
                    if next.origin() != url.origin() {
                        carried = Carried::Nothing;
                    }
                    url = next;
                }
                // OAuth refuses a refresh token with a 400.
                (StatusCode::BAD_REQUEST, _) if login.is_some() => return Ok(None),
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => return Ok(None),
                (status, _) => {
                    let token = Token::read(reply.body()).filter(|_| status.is_success());
                    return token
                        .map(Some)
                        .ok_or_else(|| failure(&format!("its token service gave {status} and no token")));
                }
            }
        }
        Err(failure("its token service redirects too often"))
    }

    /// Sends a request that is judged, guarded and logged like the jail's.
    async fn send(&self, url: &Url, carried: Carried<'_>) -> Result<Response<Bytes>, Refusal> {
        let server = Server::of(url).ok_or_else(|| failure("its token service has no HTTP address"))?;
        let mut record = PendingEvent::new(self.run(), &server.host, server.port);
        let sent = async {
            let (head, body) = carried.request(url)?;
            record.request = Some((head.method.clone(), head.uri.clone()));
            let permit = self.permit_own(&server, url.path(), &mut record).await?;
            record.allowed_by = Some(permit.rule().clone());
            if let Carried::Basic(login) | Carried::Form(login, _) = carried {
                record.secret = Some(login.name().to_owned().into());
            }
            let reply = timeout(TOKEN_WAIT, self.exchange(&server, &permit, head, body)).await;
            let reply = reply.map_err(|_| failure("it did not answer in time"))??;
            record.status = Some(reply.status());
            Ok(reply)
        };
        sent.await.map_err(|refusal: Refusal| {
            // The request that fails is for another host, so its refusal must name this one and the fix.
            let fix = refusal.fix(&server.host, server.port).map(|fix| format!(". The user can {fix}"));
            let detail =
                format!("its tokens come from {server}, and {}{}", refusal.detail, fix.unwrap_or_default());
            let reason = if refusal.is_denial() { Reason::Registry } else { Reason::Upstream };
            record.refusal = Some(Refusal { quiet: true, ..refusal });
            Refusal::new(reason, detail)
        })
    }

    async fn exchange(
        &self,
        server: &Server,
        permit: &Permit,
        mut head: Parts,
        mut body: Option<RequestBody>,
    ) -> Result<Response<Bytes>, Refusal> {
        let (dialer, key) =
            (&self.registries.dialer, PoolKey::new(self.run(), &server.host, server.port, server.tls));
        let upstream = UpstreamClient::new(dialer.clone(), key);
        let ready = upstream.ready_connection(permit).await?;
        dialer.upstream_proxy.address(permit, &mut head)?;
        let reply = upstream.send(permit, ready, head, &mut body).await?;
        dialer.upstream_proxy.check_reply(permit, &reply)?;
        let (head, body) = reply.into_parts();
        // An error's page may be of any size.
        let body = Limited::new(body, MAX_TOKEN_MESSAGE_BYTES).collect().await;
        Ok(Response::from_parts(head, body.map(|all| all.to_bytes()).unwrap_or_default()))
    }
}

impl Carried<'_> {
    fn request(self, url: &Url) -> Result<(Parts, Option<RequestBody>), Refusal> {
        let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, "egressjail");
        let request = match self {
            Self::Nothing => request.body(None),
            Self::Basic(login) => {
                request.header(AUTHORIZATION, format!("Basic {}", login.expose())).body(None)
            }
            Self::Form(_, form) => {
                let body = Full::new(Bytes::from(form.to_owned())).map_err(|never| match never {});
                let request =
                    request.method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
                request.header(CONTENT_LENGTH, form.len()).body(Some(RequestBody::replaced_by(body)))
            }
        };
        request.map(Request::into_parts).map_err(|_| failure("its URL is not valid"))
    }
}

impl Token {
    fn read(reply: &[u8]) -> Option<Self> {
        let reply: serde_json::Value = serde_json::from_slice(reply).ok()?;
        let text = |name: &str| reply[name].as_str().filter(|it| (1..=MAX_SECRET_BYTES).contains(&it.len()));
        let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(USUAL_LIFE_SECONDS));
        // The last quarter is left, so that it does not end on the way.
        let ends = SystemTime::now() + life.min(LONGEST_REGISTRY_TOKEN_LIFE) * 3 / 4;
        Some(Self { text: text("token").or_else(|| text("access_token"))?.into(), ends, is_fallback: false })
    }
}

fn failure(detail: &str) -> Refusal {
    Refusal::new(Reason::Upstream, detail)
}
