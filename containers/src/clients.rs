//! How `docker`, `podman` and Testcontainers find the engine, or learn that there is none.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use policy::Policy;

/// Where the docker client looks by default.
pub(crate) const SOCKET: &str = "/run/docker.sock";
/// The variables that name an engine.
const ADDRESSES: [&str; 2] = ["DOCKER_HOST", "CONTAINER_HOST"];
/// Each would lead a client to another engine, or have it speak TLS to this one.
const OTHER_ENGINES: [&str; 5] =
    ["DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "CONTAINER_CONNECTION"];
const DEFAULTS: [(&str, &str); 2] = [
    // podman builds by itself. Otherwise the client would pull BuildKit's image and run that.
    ("DOCKER_BUILDKIT", "0"),
    // Testcontainers' reaper is one more image to pull, and no container outlives the jail.
    ("TESTCONTAINERS_RYUK_DISABLED", "true"),
];

/// Adds the engine's address to a jail's `variables`.
pub fn point_clients_at_engine(variables: &mut BTreeMap<OsString, OsString>) {
    for name in OTHER_ENGINES {
        variables.remove(OsStr::new(name));
    }
    for name in ADDRESSES {
        variables.insert(name.into(), format!("unix://{SOCKET}").into());
    }
    variables.extend(DEFAULTS.map(|(name, value)| (name.into(), value.into())));
}

/// Whether a jail with these `variables` may find an engine: its own, or one that the user has opened to it.
pub fn is_in_reach(variables: &[(OsString, OsString)], policy: &Policy) -> bool {
    let is_engines = |socket: &str| socket.contains("docker") || socket.contains("podman");
    variables.iter().any(|(name, _)| ADDRESSES.iter().any(|address| name == address))
        || policy.local().sockets.iter().any(|socket| is_engines(&socket.value))
}

/// What to tell a program with these `arguments` that starts in a jail with no engine, if it needs one.
pub fn advice(arguments: &[String]) -> Option<&'static str> {
    let (program, rest) = arguments.split_first()?;
    let first = rest.first().map(String::as_str);
    let is_client = match program.rsplit('/').next()? {
        "docker" | "podman" => true,
        // As a plugin of `docker`, which has been told.
        "docker-compose" => !matches!(first, Some("compose" | "docker-cli-plugin-metadata")),
        _ => false,
    };
    let needs_engine =
        !matches!(first, None | Some("--version" | "-v" | "--help" | "-h" | "help" | "completion"));
    (is_client && needs_engine).then_some(
        "this jail has no container engine. To get one, start egressjail with --containers, or set \
         `containers = true` under [jail] in the policy",
    )
}
