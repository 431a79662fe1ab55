//! The variables that point clients at the run's certificate authority.

use std::ffi::OsString;

/// Where the jail has the certificates that it trusts.
pub const BUNDLE: &str = "/run/egressjail/ca.pem";
/// The same as a key store for Java.
pub const JAVA_STORE: &str = "/run/egressjail/cacerts";

/// No one variable reaches every client.
const BUNDLE_VARIABLES: [&str; 14] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
];

/// Each variable that a client reads for its roots, set to [`BUNDLE`].
pub fn trust_variables() -> impl Iterator<Item = (OsString, OsString)> {
    BUNDLE_VARIABLES.into_iter().map(|name| (name.into(), BUNDLE.into()))
}
