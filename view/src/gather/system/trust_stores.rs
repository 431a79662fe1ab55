//! Makes the jail's programs trust the run's certificate authority. Only the jail's view of a store changes.
//!
//! The stores hold only that authority unless the policy has `passthrough` hosts, which need the host's roots too. If
//! no JDK is found, or one lies where the jail's writes reach the host, `JAVA_TOOL_OPTIONS` names the store instead.
//! Chromium finds its database through `HOME`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use certs::{Authority, Roots};
use jail::Node;
use policy::Policy;

use crate::View;
use crate::layout::Region;
use credentials::ca_bundle::{BUNDLE, JAVA_STORE};
use credentials::environment::Environment;
use host::resolve::resolve_from;

/// Where Debian, Fedora, SUSE, Arch and Alpine keep theirs.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// What the jail trusts.
pub(crate) fn roots(authority: &Authority, policy: &Policy) -> Roots {
    let mut roots = Roots::of(authority);
    // Every other host shows the jail a certificate of the run's, and reading these is slow.
    if policy.passes_through() {
        roots.add_the_hosts();
    }
    roots
}

impl View<'_> {
    /// Adds `authority` to the trust stores of the system, of Java and of browsers.
    pub fn trust_authority(
        &mut self,
        authority: &Authority,
        java_stores: BTreeSet<PathBuf>,
        policy: &Policy,
        environment: &mut Environment,
    ) {
        let roots = roots(authority, policy);
        let pem = roots.pem();
        let system = SYSTEM_BUNDLES.map(Path::new).into_iter().filter(|bundle| bundle.exists());
        for bundle in system.chain([Path::new(BUNDLE)]) {
            self.put_file(bundle, pem.clone());
        }
        self.trust_in_java(&roots, java_stores, environment);
        self.trust_in_browsers(&roots);
    }

    /// Java announces its options variable on stderr at every start, so that is the last resort.
    fn trust_in_java(&mut self, roots: &Roots, stores: BTreeSet<PathBuf>, environment: &mut Environment) {
        let store = roots.java_key_store();
        self.put_file(Path::new(JAVA_STORE), store.clone());
        // A replaced file in the project could not be deleted, and might be committed.
        let (writable, replaceable): (Vec<PathBuf>, _) =
            stores.into_iter().partition(|path| self.requests.writes_reach_host(path));
        if replaceable.is_empty() || !writable.is_empty() {
            // The user's own options come last, and so win.
            let mut options = OsString::from(format!("-Djavax.net.ssl.trustStore={JAVA_STORE}"));
            if let Some(own) = environment.variables.get(&OsString::from(JAVA_OPTIONS)) {
                options.extend([" ".as_ref(), own.as_os_str()]);
            }
            environment.variables.insert(JAVA_OPTIONS.into(), options);
        }
        for path in replaceable {
            if self.requests.shows_unchanged(&path) {
                self.requests.put(&path, Node::File { mode: 0o644, contents: store.clone() });
            }
        }
    }

    /// Every browser built on Chromium reads this NSS database, wherever and whenever it was installed; the
    /// headless shell reads no enterprise policy. NSS writes to the folder, so in the home layer one run's
    /// authority would outlast it and hide the next.
    fn trust_in_browsers(&mut self, roots: &Roots) {
        let found = resolve_from(&self.places.home, Path::new(".pki"));
        let folder = found.path;
        let usable = match found.links.is_empty() {
            true => folder.is_dir() || !found.exists && !self.requests.writes_reach_host(&folder),
            // Only a folder of that name is sure to hold nothing else that the jail needs.
            false => folder.is_dir() && (folder.ends_with(".pki") || folder.ends_with("pki")),
        };
        if usable
            && !self.requests.is_hidden(&folder)
            && !self.shown.iter().any(|path| path.starts_with(&folder))
        {
            self.requests.set(&folder, Region::Private(0o700));
            self.requests.put(&folder.join("nssdb"), Node::Folder { mode: 0o700 });
            self.requests.put(
                &folder.join("nssdb/cert9.db"),
                Node::File { mode: 0o600, contents: roots.nss_database() },
            );
        }
    }
}
