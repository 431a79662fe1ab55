//! Has the programs in a container trust the run's certificate authority.
//!
//! The files appear in the container's /dev, a tmpfs, so not even their mount point ends up in an image. Variables name
//! them, since a mount over the system's bundle would break `update-ca-certificates`.

use std::path::PathBuf;
use std::{fs, io};

use credentials::ca_bundle::{BUNDLE, JAVA_STORE, trust_variables};
use serde_json::{Value, json};

use super::transient;

const SHOWN_AT: &str = "/dev/egressjail";
const SHOWN_BUNDLE: &str = "/dev/egressjail/ca.pem";
/// Programs that take their roots from no variable, but their settings from a file that one names.
const SETTINGS: [(&str, &str); 2] =
    [("APT_CONFIG", "Acquire::https::CAInfo \"BUNDLE\";\n"), ("SYSTEM_WGETRC", "ca_certificate = BUNDLE\n")];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

fn folder() -> PathBuf {
    transient("trust")
}

pub(super) fn write_files() -> io::Result<()> {
    fs::create_dir(folder())?;
    fs::write(folder().join("ca.pem"), fs::read(BUNDLE)?)?;
    fs::write(folder().join("cacerts"), fs::read(JAVA_STORE)?)?;
    SETTINGS
        .iter()
        .try_for_each(|(name, text)| fs::write(folder().join(name), text.replace("BUNDLE", SHOWN_BUNDLE)))
}

/// `spec` is an OCI runtime specification.
pub(super) fn add_to_container(spec: &mut Value) {
    let Some(Value::Array(mounts)) = spec.get_mut("mounts") else { return };
    let options = ["rbind", "ro", "nosuid", "nodev"];
    mounts.push(json!({ "destination": SHOWN_AT, "type": "bind", "source": folder(), "options": options }));
    if let Some(process) = spec.get_mut("process") {
        add_to_process(process);
    }
}

pub(super) fn add_to_process(process: &mut Value) {
    let Some(Value::Array(variables)) = process.get_mut("env") else { return };
    let get = |name: &str| variables.iter().find_map(|it| it.as_str()?.strip_prefix(name)?.strip_prefix('='));
    // An image's own bundle would not do, since every host shows a certificate of the run's.
    let mut added = Vec::from_iter(
        trust_variables().map(|(name, _)| (name.to_string_lossy().into_owned(), SHOWN_BUNDLE.into())),
    );
    let unset = SETTINGS.iter().filter(|(name, _)| get(name).is_none());
    added.extend(unset.map(|(name, _)| ((*name).into(), format!("{SHOWN_AT}/{name}"))));
    // Java announces this variable on stderr, so only an image that has Java gets it.
    let (store, own) =
        (format!("-Djavax.net.ssl.trustStore={SHOWN_AT}/cacerts"), get(JAVA_OPTIONS).unwrap_or_default());
    if get("JAVA_HOME").is_some() && !own.contains(&store) {
        added.push((JAVA_OPTIONS.into(), format!("{store} {own}")));
    }
    for (name, value) in added {
        let start = format!("{name}=");
        variables.retain(|old| !old.as_str().is_some_and(|old| old.starts_with(&start)));
        variables.push((start + &value).into());
    }
}
