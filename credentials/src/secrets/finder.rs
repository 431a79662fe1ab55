//! Gives a placeholder to each credential that the jail would meet, whether or not the policy binds it.

mod judge;
mod logins;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use policy::{Part, Policy};
use proxy::{Found, Vault};

use super::classify::{Class, Secret, secrets_in};
use super::databases::Holder;
use super::jail_texts::JailTexts;
use super::verdicts::{Verdict, Verdicts};
use super::{Secrets, SourceFile};
use host::places::Places;
use host::sensitive;
use host::sensitive::SHORTEST_SEARCHED;
use host::text::name_of;

/// A variable with a random value of this length is not sought in tracked files, since sessions bring new ones daily.
const UNSOUGHT_BYTES: usize = 32;
/// In one run. Further secrets get the marker, so they stay hidden and cannot be used.
const MAX_HELD: usize = 4096;

/// A longer run of letters is no single word.
const MAX_WORD_BYTES: usize = 12;

/// Where settings were found.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In egressjail's own environment.
    Environment,
    /// In this file.
    File(&'a Path),
}

/// A name and a value, from the environment or from a file.
#[derive(Clone, Default)]
pub struct Setting {
    /// The variable or key.
    pub name: String,
    /// The value, without quotes or escapes.
    pub value: String,
    /// The server that it is for, if the file says.
    pub host: Option<String>,
}

impl Setting {
    /// A setting that names no server.
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.into(), value: value.into(), host: None }
    }

    /// The parts of the value that look secret.
    pub fn secrets(&self) -> Vec<Secret> {
        secrets_in(&self.name, &self.value, self.host.as_deref())
    }
}

/// A secret, and what the jail gets in its place. That is the scan's marker for one that no header could carry.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct StandIn {
    /// The secret.
    pub real: String,
    /// Its placeholder, or the marker.
    pub shown: String,
}

/// Finds the secrets in what a jail is given, and remembers each one's stand-in for the run.
pub struct SecretFinder {
    /// The secrets that the policy binds.
    pub bound: Secrets,
    places: Arc<Places>,
    policy: Arc<Policy>,
    vault: Arc<Vault>,
    /// Each variable of a .env that is a bound secret's source, with its file and the secret's placeholder.
    sources: Vec<(PathBuf, String, String)>,
    /// The names that `env.pass` and `--env` make real.
    passed: BTreeSet<String>,
    state: Mutex<Findings>,
    jail_texts: Mutex<JailTexts>,
    /// For each loopback port in a database's URL, whether its server is the host's.
    host_ports: Mutex<HashMap<u16, bool>>,
    /// The project's Compose services.
    services: OnceLock<HashSet<String>>,
}

struct Findings {
    verdicts: Verdicts,
    /// Longest first, since one value may hold another.
    hidden: Vec<StandIn>,
    names: HashSet<String>,
    /// The secrets that the jail has in the clear, each with where it is.
    local: HashMap<String, String>,
    passed_values: BTreeSet<String>,
    /// The variables that have a stand-in, each with the file that sets it.
    replaced: BTreeSet<(Option<PathBuf>, String)>,
}

impl SecretFinder {
    /// `files` are the sources of the `bound` secrets, and `passed` the names whose values stay real.
    pub fn new(
        (places, policy): (&Arc<Places>, &Arc<Policy>),
        vault: &Arc<Vault>,
        (bound, files): (Secrets, &[SourceFile]),
        passed: BTreeSet<String>,
    ) -> Arc<Self> {
        let source = |file: &SourceFile| {
            let Part::Dotenv(key) = &file.part else { return None };
            // A secret that is unset may still have an earlier line with a value.
            let placeholder = bound.in_variable(&file.secret).map_or("", |held| &held.placeholder);
            Some((file.path.clone(), key.clone(), placeholder.to_owned()))
        };
        let state = Findings {
            verdicts: Verdicts::open(places),
            hidden: Vec::new(),
            names: policy.secrets().iter().map(|rule| rule.name.clone()).collect(),
            local: HashMap::new(),
            passed_values: BTreeSet::new(),
            replaced: BTreeSet::new(),
        };
        let sources = files.iter().filter_map(source).collect();
        let (places, policy, vault) = (places.clone(), policy.clone(), vault.clone());
        Arc::new(Self {
            bound,
            places,
            policy,
            vault,
            sources,
            passed,
            state: state.into(),
            jail_texts: Mutex::default(),
            host_ports: Mutex::default(),
            services: OnceLock::new(),
        })
    }

    /// Lets a bound secret that the user has exported be asked for beyond its table, as it could be if none named it.
    pub fn offer_variable(&self, name: &str) {
        let Ok(exported) = std::env::var(name) else { return };
        let held = self.bound.in_variable(name).into_iter().flat_map(|held| held.values.first());
        for value in held.filter(|value| value.expose() == exported.trim()) {
            let (domains, is_for_tcp) = match Setting::new(name, value.expose()).secrets().pop() {
                Some(Secret { class: Class::Service { domains, is_for_tcp }, .. }) => (domains, is_for_tcp),
                _ => (Vec::new(), false),
            };
            let (label, variable) = (self.label(Place::Environment, name), Some(name.to_owned()));
            self.vault.offer(Found { value: value.clone(), label, variable, domains, is_for_tcp });
        }
    }

    /// `text` with a stand-in for each secret that is known so far.
    pub fn conceal(&self, text: Vec<u8>) -> Vec<u8> {
        let hide = |text, it: &StandIn| sensitive::replace(text, it.real.as_bytes(), it.shown.as_bytes());
        let state = self.state.lock();
        state
            .hidden
            .iter()
            .filter(|it| it.real.len() >= SHORTEST_SEARCHED)
            .fold(self.bound.conceal(text), hide)
    }

    /// The same for an argument of the user's, whose shell may have expanded `$KEY` there. A password that is a plain word
    /// stays, since the user far more likely meant the word.
    pub fn conceal_argument(&self, word: Vec<u8>) -> Vec<u8> {
        let mut known = self.known_in(&word);
        known.retain(|it| {
            it.real.len() > MAX_WORD_BYTES || !it.real.bytes().all(|byte| byte.is_ascii_lowercase())
        });
        super::settings::conceal(&known, &self.bound.conceal(word))
    }

    /// The secrets known so far that `text` holds.
    pub fn known_in(&self, text: &[u8]) -> Vec<StandIn> {
        let state = self.state.lock();
        let all = self.bound.stand_ins().chain(state.hidden.iter().cloned());
        all.filter(|it| {
            it.real.len() >= SHORTEST_SEARCHED && memchr::memmem::find(text, it.real.as_bytes()).is_some()
        })
        .collect()
    }

    /// Whether `text` holds a placeholder of this run, which only a jail would write.
    pub fn has_placeholder(&self, text: &[u8]) -> bool {
        let state = self.state.lock();
        let mut all = self.bound.stand_ins().chain(state.hidden.iter().cloned());
        all.any(|it| memchr::memmem::find(text, it.shown.as_bytes()).is_some())
    }

    /// Whether `text` stood for a secret in an earlier run, and stands for none now.
    pub fn is_old_placeholder(&self, text: &str) -> bool {
        let is_recorded = self.state.lock().verdicts.get(text) == Some(Verdict::Placeholder);
        is_recorded && !self.has_placeholder(text.as_bytes())
    }

    /// Whether the jail may have this value of a setting: it is a placeholder, or is meant to be real there.
    pub fn admits(&self, value: &str) -> bool {
        let state = self.state.lock();
        let is_shown = |text: &[u8]| {
            state.hidden.iter().any(|it| it.shown.as_bytes() == text && it.shown != scan::MARKER)
        };
        state.local.contains_key(value)
            || state.passed_values.contains(value)
            || is_shown(value.rsplit(':').next().filter(|_| !value.contains(' ')).unwrap_or(value).as_bytes())
            || STANDARD.decode(value).is_ok_and(|decoded| is_shown(&decoded))
            || self.bound.0.iter().any(|held| held.placeholder == value)
    }

    /// Whether a value is no secret, since a tracked file has it or a jail wrote it.
    pub fn is_public(&self, value: &str) -> bool {
        matches!(self.state.lock().verdicts.get(value), Some(Verdict::Public | Verdict::Placeholder))
    }

    /// The placeholder of the bound secret whose source is this variable of this file.
    pub fn bound_placeholder(&self, file: &Path, key: &str) -> Option<&str> {
        let (.., placeholder) = self.sources.iter().find(|(path, name, _)| path == file && name == key)?;
        self.state.lock().verdicts.set(placeholder, Verdict::Placeholder);
        Some(placeholder)
    }

    /// As [`Vault::found_name`].
    pub fn found_name(&self, placeholder: &str) -> Option<String> {
        self.vault.found_name(placeholder)
    }

    /// Whether `file` is a .env from which a bound secret is read.
    pub fn is_source(&self, file: &Path) -> bool {
        self.sources.iter().any(|(path, ..)| path == file)
    }

    /// Each secret that the jail has in the clear, with where it is.
    pub(crate) fn local_values(&self) -> Vec<(String, String)> {
        self.state.lock().local.iter().map(|(value, label)| (label.clone(), value.clone())).collect()
    }

    /// The secrets that the jail has because the user passed them by name.
    pub fn passed_values(&self) -> Vec<String> {
        self.state.lock().passed_values.iter().cloned().collect()
    }

    /// The variables that `file`, or else the environment, gives the jail no real value for.
    pub fn replaced_in(&self, file: Option<&Path>) -> Vec<String> {
        let state = self.state.lock();
        state
            .replaced
            .iter()
            .filter(|(path, _)| path.as_deref() == file)
            .map(|(_, name)| name.clone())
            .collect()
    }

    /// Records, for later runs too, that the jail got a copy of `file`.
    pub fn note_covered(&self, file: &Path) {
        self.state.lock().verdicts.note_covered(file);
    }

    /// The files of the project that this run or an earlier one has covered.
    pub fn ever_covered(&self) -> Vec<PathBuf> {
        self.state.lock().verdicts.covered.iter().cloned().collect()
    }

    /// The jail knows what it wrote itself, so those values need no placeholder.
    pub fn note_written_by_jail(&self, settings: &[Setting]) {
        let mut state = self.state.lock();
        for secret in settings.iter().flat_map(Setting::secrets) {
            if state.verdicts.get(&secret.text).is_none() {
                state.verdicts.set(&secret.text, Verdict::Public);
            }
        }
    }

    /// Notes the arguments of a program that starts in the jail, or the texts of an agent's tool call.
    pub fn note_known_to_jail(&self, words: &[String]) {
        self.jail_texts.lock().add(words);
    }

    /// For each of `settings`, what must be replaced in its value.
    pub fn stand_ins(&self, place: Place, settings: &[Setting]) -> Vec<Vec<StandIn>> {
        let secrets = Vec::from_iter(settings.iter().map(|setting| self.secrets_of(setting)));
        let is_sought = |(_, secrets): &(_, &Vec<Secret>)| match place {
            Place::Environment => secrets
                .iter()
                .any(|it| it.text.len() < UNSOUGHT_BYTES || !scan::looks_random(it.text.as_bytes())),
            Place::File(path) => path.starts_with(&self.places.project.root),
        };
        let sought = settings.iter().zip(&secrets).filter(is_sought);
        let sought =
            sought.flat_map(|(setting, all)| all.iter().map(move |secret| (setting, secret.clone())));
        self.judge_secrets(sought.collect(), &Vec::from_iter(settings));
        let mut state = self.state.lock();
        // A value that is passed under one name is real under every other.
        let passed = settings.iter().zip(&secrets).filter(|(setting, _)| self.passed.contains(&setting.name));
        for secret in passed.flat_map(|(_, secrets)| secrets) {
            let is_bound = self.bound.placeholder_of(&secret.text).is_some();
            let spellings = [secret.text.clone(), secret.as_sent().into()];
            state.passed_values.extend(spellings.into_iter().filter(|_| !is_bound));
        }
        // What is hidden comes first, since it decides for each other spelling of the same password.
        let each =
            settings.iter().zip(&secrets).flat_map(|(setting, all)| all.iter().map(move |it| (setting, it)));
        for (setting, secret) in each {
            if secret.class != Class::Local || state.verdicts.get(&secret.text) == Some(Verdict::Hidden) {
                self.stand_in(&mut state, place, &setting.name, secret.clone());
            }
        }
        let replace = |(setting, secrets): (&Setting, Vec<Secret>)| {
            let stand_in = |secret| self.stand_in(&mut state, place, &setting.name, secret);
            secrets.into_iter().filter_map(stand_in).collect()
        };
        let mut all: Vec<Vec<StandIn>> = settings.iter().zip(secrets).map(replace).collect();
        // Only now, since a later setting may hide the password of an earlier one.
        for (setting, stand_ins) in settings.iter().zip(&mut all) {
            if let Some(whole) = self.offer_url(&mut state, place, setting) {
                stand_ins.insert(0, whole);
            }
        }
        all
    }

    /// The stand-in for `key`, which is known to be one by where it stands. `None` if it stays real.
    pub(crate) fn hold_key(&self, place: Place, name: &str, key: &str, is_in_url: bool) -> Option<StandIn> {
        let class = Class::Service { domains: Vec::new(), is_for_tcp: false };
        let secret = Secret { text: key.into(), is_in_url, class };
        if matches!(place, Place::File(path) if path.starts_with(&self.places.project.root)) {
            self.judge_secrets(vec![(&Setting::new(name, key), secret.clone())], &[]);
        }
        self.stand_in(&mut self.state.lock(), place, name, secret)
    }

    /// The placeholder for a part of a login. If its form names a service, it is offered for that and for `hosts`. `None`
    /// if it is too short to have one.
    pub(crate) fn hold_login(&self, file: &Path, name: &str, text: &str, hosts: &[&str]) -> Option<String> {
        let class = Class::of_key(text);
        let secret = Secret { text: text.into(), is_in_url: false, class };
        let stand_in = self.stand_in(&mut self.state.lock(), Place::File(file), name, secret)?;
        // Its form, or another file with the same login, may have limited it to other hosts.
        self.vault.offer_also_for(&stand_in.shown, hosts);
        (stand_in.shown != scan::MARKER).then_some(stand_in.shown)
    }

    /// The value of one variable as the jail gets it. `None` if no placeholder can stand for it.
    pub fn variable(&self, name: &str, value: &str) -> Option<String> {
        let stand_ins = self.stand_ins(Place::Environment, &[Setting::new(name, value)]).concat();
        let is_usable = stand_ins.iter().all(|it| it.shown != scan::MARKER || it.real != value);
        is_usable.then(|| stand_ins.iter().fold(value.into(), |text: String, it| it.put_into(&text)))
    }

    fn stand_in(&self, state: &mut Findings, place: Place, name: &str, secret: Secret) -> Option<StandIn> {
        let sent = &*secret.as_sent().into_owned();
        let Secret { text: real, class, .. } = secret;
        if let Some(placeholder) = self.bound.placeholder_of(&real) {
            return Some(StandIn { shown: placeholder.into(), real });
        }
        let label = self.label(place, name);
        if self.passed.contains(name) || state.passed_values.contains(sent) {
            state.passed_values.insert(real);
            return None;
        }
        let known = state.hidden.iter().find(|known| known.real == real || known.real == sent).cloned();
        let verdict = state.verdicts.get(&real);
        let verdict =
            if known.is_some() && verdict == Some(Verdict::Local) { Some(Verdict::Hidden) } else { verdict };
        let (domains, is_for_tcp) = match (class, verdict) {
            (_, Some(Verdict::Public | Verdict::Placeholder)) => return None,
            (Class::Service { domains, is_for_tcp }, _) => (domains, is_for_tcp),
            (Class::Local, Some(Verdict::Hidden)) => (Vec::new(), false),
            (Class::Local, _) => {
                state.local.insert(real, label);
                return None;
            }
        };
        let variable = super::names::is_variable(name).then(|| name.to_owned());
        let file = if let Place::File(path) = place { Some(path.to_owned()) } else { None };
        state.replaced.extend(variable.clone().map(|name| (file, name)));
        if let Some(known) = known {
            let stand_in = StandIn { real, shown: known.shown.clone() };
            if stand_in != known {
                state.hide(stand_in.clone());
            }
            return Some(stand_in);
        }
        let unique = self.unique_name(state, place, name);
        let is_holdable = real.len() >= SHORTEST_SEARCHED && state.hidden.len() < MAX_HELD;
        let value = is_holdable.then(|| self.vault.hold(&unique, sent).ok()).flatten();
        let shown = value.as_ref().map_or(scan::MARKER, |value| value.shown()).to_owned();
        self.offer_password(&Holder { name: &unique, label: &label, placeholder: &shown, file: None }, sent);
        if let Some(value) = value {
            // dotenv libraries disagree on whether `#` ends a value, so its start may be the key too.
            if let Some((start, _)) =
                real.split_once('#').filter(|(start, _)| start.len() >= SHORTEST_SEARCHED)
            {
                let _ = self.vault.hold(&unique, start);
                state.hide(StandIn { real: start.into(), shown: shown.clone() });
            }
            state.verdicts.set(&shown, Verdict::Placeholder);
            self.vault.offer(Found { value, label, variable, domains, is_for_tcp });
        }
        if sent != real {
            state.hide(StandIn { real: sent.into(), shown: shown.clone() });
        }
        let stand_in = StandIn { real, shown };
        state.hide(stand_in.clone());
        Some(stand_in)
    }

    /// As the user knows the file.
    fn display_path<'a>(&self, path: &'a Path) -> (&'static str, &'a Path) {
        let in_home = || path.strip_prefix(&self.places.home).map_or(("", path), |below| ("~/", below));
        path.strip_prefix(&self.places.project.root).map_or_else(|_| in_home(), |below| ("", below))
    }

    fn label(&self, place: Place, name: &str) -> String {
        let name = name.escape_default();
        match place {
            Place::Environment => format!("${name}"),
            Place::File(path) => {
                format!("{name} in {}{}", self.display_path(path).0, name_of(self.display_path(path).1))
            }
        }
    }

    /// The name under which an answer is saved.
    fn unique_name(&self, state: &mut Findings, place: Place, name: &str) -> String {
        let file = if let Place::File(path) = place { Some(path) } else { None };
        let stem = host::found_name::found_name(name, file, &self.places);
        let numbered = (2..).map(|number| format!("{stem}__{number}"));
        [stem.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| state.names.insert(name.clone()))
            .unwrap_or(stem)
    }
}

impl Findings {
    fn hide(&mut self, stand_in: StandIn) {
        let at = self.hidden.partition_point(|known| known.real.len() >= stand_in.real.len());
        self.hidden.insert(at, stand_in);
    }
}

impl StandIn {
    /// `value` with the stand-in for the secret. A short password may spell the user's name too.
    pub fn put_into(&self, value: &str) -> String {
        let in_url = format!(":{}@", self.real);
        match self.real.len() < SHORTEST_SEARCHED && value.contains(&in_url) {
            true => value.replace(&in_url, &format!(":{}@", self.shown)),
            false => value.replace(&self.real, &self.shown),
        }
    }
}

/// The advice for a program that needs the real value of one of `names`.
pub fn how_to_pass(names: &[String]) -> String {
    let first = names.first().map_or("NAME", String::as_str);
    format!(
        "A placeholder works as an HTTPS request's credential, or in a PostgreSQL or Redis URL, after one question. \
         To give the jail a real value, start it with `--env {first}`, or add `pass = [\"{first}\"]` under [env] in the policy"
    )
}
