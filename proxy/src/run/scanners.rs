//! The scanners that know this run's secrets. They are built at first use, and again when the vault gains a value.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use scan::{Scanner, Settings, Watched, fingerprint};

use super::RunState;
use super::host_name::caseless;
use super::issued_tokens::IssuedTokens;
use crate::limits::MAX_INLINE_INDEXED_VALUES;
use crate::secrets::vault::Value;

/// Long enough to be looked up in every index, and a piece of no value.
const SAMPLE_TEXT: &str = "________________________________.";

/// Gives the values of watched files. It is called once, when the jail first connects.
pub type WatchedValues = Box<dyn FnOnce() -> Vec<Arc<Watched>> + Send>;

#[derive(Default)]
pub struct ScannerCache {
    source: Mutex<Option<WatchedValues>>,
    pub(super) issued_tokens: IssuedTokens,
    watched: OnceLock<Vec<Arc<Watched>>>,
    /// With the count of the vault's changes that it was built at.
    scanner: Mutex<Option<(u64, Arc<Scanners>)>>,
    /// Whether the last scanners had too many values to be built on the proxy's thread.
    is_large: AtomicBool,
    /// The count of the vault's changes that [`RunState::refresh_indexes`] last saw. It is locked during a build.
    refreshed_at: tokio::sync::Mutex<u64>,
}

/// The scanners for one state of the vault.
pub struct Scanners {
    settings: Settings,
    pub(super) plain: Arc<Scanner>,
    caseless: OnceLock<Arc<Scanner>>,
    pub(super) for_log: OnceLock<Arc<Scanner>>,
}

impl Scanners {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            plain: Scanner::new(settings.clone()),
            settings,
            caseless: OnceLock::new(),
            for_log: OnceLock::new(),
        })
    }

    /// For the names of hosts and headers. It has four spellings of each value, and many runs never need it.
    pub fn caseless(&self) -> &Arc<Scanner> {
        self.caseless.get_or_init(|| {
            let values = self.settings.values.iter().flat_map(caseless).collect();
            Scanner::new(Settings { values, by_form: false, ignored: self.settings.ignored.clone() })
        })
    }

    /// Blind to whatever has these fingerprints. The values are indexed again only if one of them is among those.
    pub fn ignoring(&self, fingerprints: &HashSet<Arc<str>>) -> Arc<Scanner> {
        if !self.settings.values.iter().any(|value| fingerprints.contains(&value.finding().fingerprint)) {
            return self.plain.waiving(&Vec::from_iter(fingerprints.iter().cloned()));
        }
        let mut settings = self.settings.clone();
        settings.ignored.extend(fingerprints.iter().map(ToString::to_string));
        Scanner::new(settings)
    }
}

impl RunState {
    /// Call it before serving.
    pub fn watch(&self, values: WatchedValues) {
        *self.scanner_cache.source.lock() = Some(values);
    }

    /// Whether the project or a watched file has a secret, which an archive could then hold.
    pub fn watches_any(&self) -> bool {
        self.scanner_cache.watched.get().is_some_and(|values| !values.is_empty())
    }

    pub fn scanner(&self) -> Arc<Scanner> {
        self.scanners().plain.clone()
    }

    pub fn scanners(&self) -> Arc<Scanners> {
        let (changes, mut cached) = (self.vault.changes(), self.scanner_cache.scanner.lock());
        match &*cached {
            Some((built_at, scanner)) if *built_at == changes => scanner.clone(),
            _ => {
                let settings = self.settings();
                let is_large = settings.values.len() > MAX_INLINE_INDEXED_VALUES;
                self.scanner_cache.is_large.store(is_large, Ordering::Relaxed);
                cached.insert((changes, Scanners::new(settings))).1.clone()
            }
        }
    }

    /// After a change of the vault, builds large scanners and scrubbers on another thread. This only spares other
    /// traffic a wait: whoever finds one out of date builds it on the spot.
    pub async fn refresh_indexes(self: &Arc<Self>) {
        if self.scanner_cache.is_large.load(Ordering::Relaxed) {
            Box::pin(self.refresh_large_indexes()).await;
        }
    }

    /// Builds what each request needs. An index is built at its first use, and this uses them all.
    pub fn build_request_indexes(&self) {
        self.scanner().passes(SAMPLE_TEXT.as_bytes());
        // A failure comes again at the request.
        let _ = self.vault.scrubber(true);
    }

    async fn refresh_large_indexes(self: &Arc<Self>) {
        let mut refreshed_at = self.scanner_cache.refreshed_at.lock().await;
        let changes = self.vault.changes();
        if *refreshed_at != changes {
            let run = self.clone();
            let build = move || (run.build_request_indexes(), run.redact(SAMPLE_TEXT));
            let _ = tokio::task::spawn_blocking(build).await;
            *refreshed_at = changes;
        }
    }

    pub fn settings(&self) -> Settings {
        let ScannerCache { source, watched, .. } = &self.scanner_cache;
        let watched = watched.get_or_init(|| source.lock().take().map_or_else(Vec::new, |read| read()));
        let (held, policy) = (self.vault.values(), self.first_policy.exfil());
        // A watched file may be a held secret's source. Matching that value in pieces would let the jail guess it.
        let held_prints: HashSet<_> =
            held.iter().map(|value| fingerprint(value.expose().as_bytes())).collect();
        let mut watched = watched.clone();
        watched.retain(|value| !held_prints.contains(&*value.finding().fingerprint));
        // Placeholders look like tokens, and a key that the user passed in is theirs to send.
        let own = (self.vault.placeholders().into_iter())
            .chain(self.secrets.iter().map(|secret| secret.placeholder().to_owned()));
        let own = own.chain(self.passed_keys()).map(|text| fingerprint(text.as_bytes()));
        Settings {
            ignored: own.chain(policy.waive.iter().cloned()).collect(),
            values: held
                .iter()
                .map(Arc::as_ref)
                .filter_map(Value::watched)
                .chain(watched.iter().cloned())
                .collect(),
            by_form: policy.by_form(),
        }
    }
}
