//! Every real value that the supervisor has seen in this run, so that none of them goes back to the jail.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use scan::Watched;
use secrecy::{ExposeSecret, SecretString};

use super::cloud::HeldLogin;
use super::database::DatabaseLogins;
use super::forge::HeldForgeLogin;
use super::found::Found;
use super::placeholder::placeholder;
use super::scrub::{Scrubber, Scrubbers};
use crate::limits::{MAX_SECRET_BYTES, MAX_VALUES_OF_A_SECRET, MIN_SECRET_BYTES};
use crate::refusal::Refusal;

/// A real value. It has no `Debug`, `Display` or `Serialize`, so it cannot be printed by mistake.
pub struct Value {
    name: String,
    real: SecretString,
    shown: String,
    watched: OnceLock<Option<Arc<Watched>>>,
    is_rejected: AtomicBool,
    /// The rest of the credentials, if this is an AWS secret key that was read together with them.
    pub(crate) aws: Option<AwsIdentity>,
}

/// The parts that are good only with one AWS secret key.
pub(crate) struct AwsIdentity {
    pub key_id: Arc<Value>,
    pub session_token: Option<Arc<Value>>,
}

/// Why a secret has no usable value. It never holds the value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the secret {name} {problem}")]
pub struct SecretError {
    name: String,
    problem: String,
}

impl SecretError {
    /// `problem` completes "the secret NAME ...". The jail reads it, so it must hold no value.
    pub fn new(name: &str, problem: impl Into<String>) -> Self {
        Self { name: name.into(), problem: problem.into() }
    }

    /// The message without the secret's name.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl Value {
    fn new(name: &str, real: &str, shown: String) -> Self {
        let (name, real) = (name.into(), real.into());
        Self { name, real, shown, watched: OnceLock::new(), is_rejected: false.into(), aws: None }
    }

    /// Notes that a server has refused this value as a credential.
    pub(crate) fn reject(&self) {
        self.is_rejected.store(true, Ordering::Relaxed);
    }

    /// Whether a server has refused it since the last call.
    pub fn take_rejection(&self) -> bool {
        self.is_rejected.swap(false, Ordering::Relaxed)
    }

    /// The name of the secret that this is a value of.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What stands for the value in the jail. It has as many bytes.
    pub fn shown(&self) -> &str {
        &self.shown
    }

    pub(crate) fn watched(&self) -> Option<Arc<Watched>> {
        self.watched.get_or_init(|| Watched::unseen(&self.name, self.expose().as_bytes())).clone()
    }

    /// The real value. It must not reach the jail, a log or a prompt.
    pub fn expose(&self) -> &str {
        self.real.expose_secret()
    }
}

/// Holds the real values of a run, makes their placeholders, and builds the scrubbers for replies.
pub struct Vault {
    salt: Vec<u8>,
    state: Mutex<State>,
    /// The databases that the proxy logs in to.
    pub databases: DatabaseLogins,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    values: VecDeque<Arc<Value>>,
    /// Built when first needed after a change.
    scrubbers: Option<Scrubbers>,
    changes: u64,
    /// By placeholder.
    found: Arc<HashMap<String, Arc<Found>>>,
    cloud_logins: Arc<[Arc<HeldLogin>]>,
    forge_logins: Arc<[Arc<HeldForgeLogin>]>,
}

impl Vault {
    /// An empty vault. The same `salt` gives the same placeholders.
    pub fn new(salt: &[u8]) -> Arc<Self> {
        Arc::new(Self { salt: salt.into(), state: Mutex::default(), databases: Default::default() })
    }

    /// The only way to make a [`Value`], so that whatever can be sent is also scrubbed. White space around
    /// `real` is dropped.
    pub fn hold(&self, name: &str, real: &str) -> Result<Arc<Value>, SecretError> {
        let (real, fail) = (real.trim(), |problem: &str| Err(SecretError::new(name, problem)));
        if real.is_empty() {
            return fail("is empty; give it a value");
        }
        if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&real.len()) {
            return fail(&format!(
                "must have {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} bytes; check its value"
            ));
        }
        if real.contains(char::is_control) {
            return fail(
                "holds a line break or control character, which no header can carry; check its value",
            );
        }
        let mut state = self.state.lock();
        let earlier = || state.values.iter().enumerate().filter(|(_, value)| value.name == name);
        if let Some((_, known)) = earlier().find(|(_, value)| value.expose() == real) {
            return Ok(known.clone());
        }
        if let Some((oldest, _)) = earlier().next().filter(|_| earlier().count() >= MAX_VALUES_OF_A_SECRET) {
            state.values.remove(oldest);
        }
        let value = Arc::new(Value::new(name, real, self.placeholder(name, real)));
        state.values.push_back(value.clone());
        state.scrubbers = None;
        state.changes += 1;
        Ok(value)
    }

    /// Holds AWS credentials as one value, so that no request is signed with parts of two generations.
    pub fn hold_aws(
        &self,
        name: &str,
        key_id: &str,
        secret_key: &str,
        session_token: Option<&str>,
    ) -> Result<Arc<Value>, SecretError> {
        let key_id = self.hold(&format!("{name}_KEY_ID"), key_id)?;
        let session_token =
            session_token.map(|it| self.hold(&format!("{name}_SESSION_TOKEN"), it)).transpose()?;
        let key = self.hold(name, secret_key)?;
        let aws = Some(AwsIdentity { key_id, session_token });
        Ok(Arc::new(Value { aws, ..Value::new(name, key.expose(), key.shown.clone()) }))
    }

    pub(crate) fn offer_cloud_logins(&self, logins: Arc<[Arc<HeldLogin>]>) {
        let mut state = self.state.lock();
        state.cloud_logins = logins;
        state.changes += 1;
    }

    pub(crate) fn cloud_logins(&self) -> Arc<[Arc<HeldLogin>]> {
        self.state.lock().cloud_logins.clone()
    }

    pub(crate) fn offer_forge_logins(&self, logins: Arc<[Arc<HeldForgeLogin>]>) {
        let mut state = self.state.lock();
        state.forge_logins = logins;
        state.changes += 1;
    }

    pub(crate) fn forge_logins(&self) -> Arc<[Arc<HeldForgeLogin>]> {
        self.state.lock().forge_logins.clone()
    }

    /// What the jail has for the held values, and for the logins to clouds and forges.
    pub(crate) fn placeholders(&self) -> Vec<String> {
        let state = self.state.lock();
        let of_logins = state.cloud_logins.iter().flat_map(|held| held.login.placeholders());
        let of_logins = of_logins.chain(state.forge_logins.iter().map(|held| held.login.placeholder.clone()));
        state.values.iter().map(|value| value.shown.clone()).chain(of_logins).collect()
    }

    /// The placeholder of any value that has the prefix, length and alphabet of `shaped_like`.
    pub fn placeholder(&self, name: &str, shaped_like: &str) -> String {
        placeholder(name, shaped_like, &self.salt)
    }

    /// Lets a request's first use of the placeholder ask the user for the value.
    pub fn offer(&self, found: Found) {
        Arc::make_mut(&mut self.state.lock().found).insert(found.value.shown.clone(), Arc::new(found));
    }

    /// Adds `hosts` to those that a credential is offered for, unless it is offered for all.
    pub fn offer_also_for(&self, placeholder: &str, hosts: &[&str]) {
        if let Some(found) = self.found().get(placeholder).filter(|found| !found.domains.is_empty()) {
            let mut found = Found::clone(found);
            found.domains.extend(hosts.iter().map(|host| host.to_lowercase()));
            self.offer(found);
        }
    }

    /// The credentials that were offered, by their placeholders.
    pub fn found(&self) -> Arc<HashMap<String, Arc<Found>>> {
        self.state.lock().found.clone()
    }

    /// The name by which prompts know the found credential that has this placeholder.
    pub fn found_name(&self, placeholder: &str) -> Option<String> {
        Some(self.found().get(placeholder)?.value.name().into())
    }

    /// How many values have been added.
    pub(crate) fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// Every value that is held, oldest first.
    pub fn values(&self) -> Vec<Arc<Value>> {
        self.state.lock().values.iter().cloned().collect()
    }

    /// The scrubber for a host that is bound to some secret, or to none.
    pub(crate) fn scrubber(&self, bound: bool) -> Result<Option<Arc<Scrubber>>, Refusal> {
        let (values, changes) = match &*self.state.lock() {
            State { scrubbers: Some(scrubbers), .. } => return Ok(scrubbers.on(bound).cloned()),
            State { values, changes, .. } => (Vec::from_iter(values.iter().cloned()), *changes),
        };
        // Without the lock, which the proxy's thread takes for each request.
        let built =
            Scrubbers::new(&values).map_err(|error| Refusal::upstream("cannot scrub replies", &error))?;
        let (scrubber, mut state) = (built.on(bound).cloned(), self.state.lock());
        if state.changes == changes {
            state.scrubbers = Some(built);
        }
        Ok(scrubber)
    }
}
