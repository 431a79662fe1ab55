//! Reads the policy's layers.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use policy::{Flags, Layer, MAX_POLICY_BYTES, Origin, Policy};

use crate::cli::PolicyOptions;
use crate::places::{PROJECT_POLICY, Places, SYSTEM_POLICY};
use crate::{profiles, store, trust};

pub struct Loaded {
    pub policy: Policy,
    /// Every file whose change, appearance or loss could change the policy.
    pub files: Vec<PathBuf>,
    /// For the user.
    pub notices: Vec<String>,
}

/// [`read_all`], with its notices told.
pub fn load(places: &Places, options: &PolicyOptions, program: Option<&OsStr>) -> Result<Policy> {
    let Loaded { policy, notices, .. } = read_all(places, options, program)?;
    notices.iter().for_each(crate::notices::say);
    Ok(policy)
}

/// `program` chooses the profile, unless an option does.
pub fn read_all(places: &Places, options: &PolicyOptions, program: Option<&OsStr>) -> Result<Loaded> {
    let mut notices = Vec::new();
    let mut files = vec![SYSTEM_POLICY.into(), places.user_policy(), places.saved_policy()];
    let mut layers = profiles::layers(places, options.profile.as_deref(), program)?;
    notices.extend(layers.iter_mut().filter_map(|layer| drop_prompting(layer, "a profile")));
    for file in &files {
        layers.extend(read(file)?);
    }
    files.extend(profiles::own_files(places)?);
    files.extend([places.project_policy(), trust::record_path(places)]);
    layers.extend(trust::enclosing_layers(places)?);
    // Named on the command line, the project's file is trusted like any other.
    let is_projects = |file: &PathBuf| file.canonicalize().is_ok_and(|file| file == places.project_policy());
    if !options.files.iter().any(is_projects) {
        let mut project = trust::project_layers(places, &mut notices)?;
        notices.extend(project.iter_mut().filter_map(|layer| drop_prompting(layer, PROJECT_POLICY)));
        layers.extend(project);
    }
    for file in &options.files {
        let mut layer = read(file)?.with_context(|| format!("--policy {file:?}: there is no such file"))?;
        if is_projects(file) {
            notices.extend(drop_prompting(&mut layer, PROJECT_POLICY));
        }
        layers.push(layer);
        files.push(places.current.join(file));
    }
    layers.push(Layer::from_flags(Flags {
        allow: options.allow.clone(),
        deny: options.deny.clone(),
        writable: options.rw.clone(),
        read_only: options.ro.clone(),
        hidden: options.hide.clone(),
        publish: options.publish.clone(),
        host_ports: options.host_port.clone(),
        sockets: options.socket.clone(),
        ask_via: options.ask_via.clone(),
        approver: options.approver.clone(),
    })?);
    notices.extend(layers.iter().flat_map(Layer::warnings));
    let mut expanded = Vec::new();
    for layer in layers {
        for preset in layer.includes() {
            expanded.extend(profiles::preset(preset)?);
        }
        expanded.push(layer);
    }
    let mut policy = Policy::new(expanded)?;
    crate::base_url::follow(&mut policy, places, &mut notices)?;
    Ok(Loaded { policy, files, notices })
}

/// Whoever chooses the approver can answer every prompt, so trust in a file does not reach that far.
fn drop_prompting(layer: &mut Layer, source: &str) -> Option<String> {
    layer.drop_prompting().then(|| format!("[prompt] is ignored in {source}; move it to your own policy"))
}

fn read(path: &Path) -> Result<Option<Layer>> {
    read_text(path)?.map(|text| Ok(Layer::parse(&name_of(path), &text)?)).transpose()
}

pub fn read_text(path: &Path) -> Result<Option<String>> {
    let bytes = store::read(path, MAX_POLICY_BYTES).and_then(|bytes| match bytes {
        // The denies that it should lead to would be dropped without a word.
        None if path.is_symlink() => Err(io::Error::other("it is a symlink to nothing; mend or remove it")),
        bytes => Ok(bytes),
    });
    text_of(path, bytes)
}

pub fn text_of(path: &Path, bytes: io::Result<Option<Vec<u8>>>) -> Result<Option<String>> {
    let bytes = bytes.with_context(|| format!("cannot read the policy {path:?}"))?;
    bytes
        .map(String::from_utf8)
        .transpose()
        .map_err(|_| anyhow!("the policy {path:?} is not UTF-8; save it as that"))
}

/// How verdicts and errors name a policy file.
pub fn name_of(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

pub fn is_flag(origin: &Origin) -> bool {
    origin.to_string().starts_with("--")
}
