//! What both protocols need for one connection: which login is meant, the user's consent, the dial, TLS and the log.

use std::sync::Arc;

use policy::{DatabaseUrl, Host, SecretRule, TlsMode, Verdict};
use secrecy::{ExposeSecret, SecretSlice};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Duplex, Route, Stream};
use crate::api::Proxy;
use crate::buffering::ReadAhead;
use crate::decide::address::AddressUse;
use crate::decide::budget::Metered;
use crate::decide::consent::ConsentRequest;
use crate::event::Kind;
use crate::limits::DIAL_WAIT;
use crate::prompt::{Details, Prompt};
use crate::refusal::{self, Reason, Refusal, place};
use crate::run::record::PendingEvent;
use crate::secrets::database::{DatabaseLogin, DatabasePassword};
use crate::secrets::vault::Value;
use crate::tls::{ToUpstream, server_name};
use crate::upstream::dial::dial;

/// One connection of the jail to a server that the proxy has logins for.
pub struct Session<'a> {
    pub proxy: &'a Proxy,
    /// As the policy knows it, which may be with a search domain that the URL lacks.
    pub host: &'a Host,
    pub logins: &'a [Arc<DatabaseLogin>],
    /// Its protection serves a connection that uses none of the logins.
    pub strictest: &'a DatabaseLogin,
    pub route: Route<'a>,
}

/// A password that may go to the server. Only [`Session::admit`] makes one from a login.
pub struct Password {
    bytes: SecretSlice<u8>,
    supplied: Option<Arc<Value>>,
}

impl Password {
    /// One that the client itself has sent.
    pub fn clients_own(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec().into(), supplied: None }
    }

    pub fn expose(&self) -> &[u8] {
        self.bytes.expose_secret()
    }

    /// Has a source that can be read again give a new value for the next login.
    pub fn reject(&self) {
        if let Some(value) = &self.supplied {
            value.reject();
        }
    }
}

impl<'a> Session<'a> {
    fn port(&self) -> u16 {
        self.strictest.url.port
    }

    /// The login that a client means by this user and password. `None` if the password is its own.
    pub fn login_for(&self, user: &[u8], password: &[u8]) -> Result<Option<&'a DatabaseLogin>, Refusal> {
        let logins = self.logins;
        let meant = || logins.iter().filter(|login| login.placeholder.as_bytes() == password);
        match (meant().find(|login| login.url.user.as_bytes() == user), meant().next()) {
            (Some(login), _) => Ok(Some(&**login)),
            (None, Some(other)) => Err(self.unsent(other, &format!("it is only for {}", other.url))),
            (None, None) => Ok(None),
        }
    }

    /// Judges the connection, and with it the use of `login`, in one question at most. Returns that login's password.
    pub async fn admit(&mut self, login: Option<&DatabaseLogin>) -> Result<Option<Password>, Refusal> {
        let (proxy, host, port, policy) = (self.proxy, self.host, self.port(), self.proxy.policy());
        let unbound = login.filter(|login| self.needs_answer(login));
        if let Some((login, lock)) = unbound.zip(policy.locks().on("secret")) {
            return Err(self.unsent(login, &lock));
        }
        let prompt = unbound.map(|login| self.prompt(login));
        if let Route::Remote { opened, permit: permit @ None } = &mut self.route {
            *permit = Some(match policy.decide(host, port) {
                Verdict::Ask(question) if !policy.needs_requests(host, port) => {
                    let next = prompt.clone();
                    let request = ConsentRequest { host, port, opened: *opened, request: None, next };
                    let mut record = PendingEvent::new(&proxy.run, host, port);
                    let outcome = proxy.consent.ask(question, request, &mut record).await;
                    record.discard();
                    outcome?
                }
                verdict => refusal::permit(verdict)?,
            });
        }
        if let Some((login, prompt)) = unbound.zip(prompt)
            && let Err(why) = proxy.ask(prompt).await
        {
            let table = table_for(login).unwrap_or_default().trim_end().replace('\n', " / ");
            return Err(self.unsent(login, &format!("{why}. The user can add this to the policy: {table}")));
        }
        match login {
            Some(login) => self.password_of(login).await.map(Some),
            None => Ok(None),
        }
    }

    /// Opening a port of this machine is consent enough, since the password does not leave the machine.
    fn needs_answer(&self, login: &DatabaseLogin) -> bool {
        let binds = |rule: &SecretRule| rule.name == login.name && rule.permit_login(&login.url).is_some();
        matches!((&login.password, &self.route), (DatabasePassword::Found(_), Route::Remote { .. }))
            && !self.proxy.policy().found_bindings().iter().any(binds)
    }

    fn prompt(&self, login: &DatabaseLogin) -> Prompt {
        let DatabaseLogin { url, label, name, .. } = login;
        let mut warnings = self.proxy.policy().lookalike_warnings(self.host);
        if url.tls_mode() < TlsMode::Prefer {
            warnings.push("its URL lets the password cross the network unencrypted".into());
        }
        Prompt {
            kind: Kind::Secret,
            summary: format!("Log in to {url}, with your secret {label}?"),
            details: Details {
                host: Some(self.host.to_string()),
                port: Some(url.port),
                user: Some(url.user.clone()),
                secret: Some(name.clone()),
                warnings,
                ..Details::default()
            },
            subject: format!("database {name} {url}"),
            implies: Vec::new(),
            shared: true,
            always: table_for(login),
        }
    }

    async fn password_of(&self, login: &DatabaseLogin) -> Result<Password, Refusal> {
        if let DatabasePassword::Found(text) | DatabasePassword::Bound(text) = &login.password {
            return Ok(Password { bytes: text.expose_secret().as_bytes().to_vec().into(), supplied: None });
        }
        let mut named = self.proxy.run.secrets.iter().filter(|secret| secret.name() == login.name);
        let permitted = named.find_map(|secret| Some((secret, secret.rule().permit_login(&login.url)?)));
        let (secret, permit) = permitted.ok_or_else(|| self.unsent(login, "no table binds it there"))?;
        let value =
            secret.value(&permit).await.map_err(|error| Refusal::new(Reason::Secret, error.to_string()))?;
        Ok(Password { bytes: value.expose().as_bytes().to_vec().into(), supplied: Some(value) })
    }

    /// The refusal of a login's password. `why` completes "since ...".
    pub fn unsent(&self, login: &DatabaseLogin, why: &str) -> Refusal {
        let place = place(self.host, self.port());
        Refusal::new(
            Reason::Unbound,
            format!("the password of {} was not sent to {place}, since {why}", login.label),
        )
    }

    /// Opens a connection to the server, which [`Self::admit`] must have allowed. `mode` is the TLS that will follow.
    pub async fn dial(&mut self, mode: TlsMode) -> Result<TcpStream, Refusal> {
        match &mut self.route {
            Route::Remote { permit: None, .. } => Err(Refusal::abandoned()),
            Route::Remote { permit: Some(permit), .. } => {
                let is_verified = mode == TlsMode::VerifyFull;
                let address_use = if is_verified { AddressUse::Verified } else { AddressUse::Unverified };
                Box::pin(dial(&self.proxy.dialer, permit, address_use)).await
            }
            Route::HostPort { address, unused, .. } => {
                if let Some(stream) = unused.take() {
                    return Ok(stream);
                }
                let connecting = async {
                    let stream = timeout(DIAL_WAIT, TcpStream::connect(*address)).await??;
                    stream.set_nodelay(true).map(|()| stream)
                };
                connecting.await.map_err(|error| Refusal::upstream("cannot connect", &error))
            }
        }
    }

    /// The handshake with the server, with the checks of `mode` against the roots of `login`.
    pub async fn secure(
        &mut self,
        stream: TcpStream,
        login: &DatabaseLogin,
        mode: TlsMode,
    ) -> Result<ToUpstream, Refusal> {
        let DatabaseUrl { host, .. } = &login.url;
        if let Some(fault) = &login.fault {
            return Err(Refusal::new(Reason::Secret, format!("{} cannot be used: {fault}", login.label)));
        }
        let roots = login.roots.as_deref().filter(|_| mode >= TlsMode::VerifyCa);
        // Anybody can get a certificate from the system's roots, so those always come with the check of the name.
        if mode >= TlsMode::VerifyCa && roots.is_none() {
            let secured = self.proxy.tls.upstream.connect(stream, host, &[]).await?;
            return secured
                .ok_or_else(|| Refusal::new(Reason::Upstream, "the server refused the TLS handshake"));
        }
        let config = certs::database_client(roots, mode == TlsMode::VerifyFull)
            .map_err(|error| Refusal::upstream("cannot verify it", &error))?;
        let handshake = async {
            timeout(DIAL_WAIT, TlsConnector::from(config).connect(server_name(host)?, ReadAhead::new(stream)))
                .await?
        };
        handshake.await.map(Box::new).map_err(|error| Refusal::upstream("the TLS handshake failed", &error))
    }

    /// Logs the connection, which is about to carry `login`, and charges what it sends to the upload budget.
    pub fn begin(&self, server: impl Duplex + 'static, login: Option<&DatabaseLogin>) -> Stream {
        let mut record = self.record();
        record.secret = login.map(|login| login.name.clone().into());
        match &self.route {
            Route::Remote { permit: Some(permit), .. } => {
                Box::new(Metered::new(server, &self.proxy.budgets, permit))
            }
            _ => Box::new(server),
        }
    }

    /// The handshake with the jail's client.
    pub async fn accept_tls(&mut self, client: TcpStream) -> Option<Stream> {
        let DatabaseLogin { url, label, .. } = self.strictest;
        let error = match self.proxy.tls.accept(client, &url.host).await {
            Ok((stream, _)) => return Some(stream),
            Err(error) => error,
        };
        if Refusal::handshake(&error).reason == Reason::Certificate {
            let detail = format!(
                "a program rejected the certificate of the proxy, which logs in for {label}. Make it trust \
                 $SSL_CERT_FILE, or name that variable in `pass` under [env]"
            );
            self.record().refusal = Some(Refusal::new(Reason::Secret, detail));
        }
        None
    }

    /// Logs a refusal, and returns it as one line for the client.
    pub fn report(&self, refusal: Refusal) -> String {
        let (place, detail) = (place(self.host, self.port()), &refusal.detail);
        let text = match refusal.fix(self.host, self.port()) {
            Some(fix) => format!("egressjail refused {place}: {detail}. The user can allow it: {fix}"),
            None => format!("egressjail: {detail}"),
        };
        self.record().refusal = Some(refusal);
        text.replace(char::is_control, " ")
    }

    fn record(&self) -> PendingEvent<'a> {
        let mut record = PendingEvent::new(&self.proxy.run, self.host, self.port());
        record.allowed_by = match &self.route {
            Route::Remote { permit, .. } => permit.as_ref().map(|permit| permit.rule().clone()),
            Route::HostPort { port, .. } => Some(port.rule().clone()),
        };
        record
    }
}

/// The table that binds a found login. The user and the protection stay with its URL.
fn table_for(DatabaseLogin { name, url, .. }: &DatabaseLogin) -> Option<String> {
    let (_, table) = SecretRule::for_found(name, &place(&url.host, url.port), "")?;
    Some(format!("{}\n", table.trim_end()))
}
