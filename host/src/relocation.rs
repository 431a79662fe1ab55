//! The parts of home that environment variables move elsewhere.

use std::path::PathBuf;

use crate::places::absolute_variable;

/// A variable that moves a part of home elsewhere, and that part.
#[rustfmt::skip]
const MOVED: &[(&str, &str)] = &[
    ("XDG_CONFIG_HOME", ".config"), ("XDG_DATA_HOME", ".local/share"), ("XDG_CACHE_HOME", ".cache"),
    ("GNUPGHOME", ".gnupg"), ("PASSWORD_STORE_DIR", ".password-store"), ("KUBECONFIG", ".kube"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"), ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"), ("AZURE_CONFIG_DIR", ".azure"), ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"), ("GLAB_CONFIG_DIR", ".config/glab-cli"),
    ("CARGO_HOME", ".cargo"), ("NETRC", ".netrc"), ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PIP_CONFIG_FILE", ".pip/pip.conf"), ("GIT_CONFIG_GLOBAL", ".gitconfig"), ("GRADLE_USER_HOME", ".gradle"),
    ("MAVEN_USER_HOME", ".m2"), ("HF_HOME", ".cache/huggingface"), ("CONDARC", ".condarc"), ("MAMBARC", ".mambarc"),
    ("ANTHROPIC_CONFIG_DIR", ".config/anthropic"), ("XDG_STATE_HOME", ".local/state"), ("CLAUDE_CONFIG_DIR", ".claude"), ("CODEX_HOME", ".codex"), ("HISTFILE", ".bash_history"), ("XAUTHORITY", ".Xauthority"),
    ("COPILOT_HOME", ".copilot"), ("PI_CODING_AGENT_DIR", ".pi/agent"), ("REGISTRY_AUTH_FILE", ".config/containers/auth.json"),
];

/// Gives the places of a name that is relative to home: in each of `homes`, and wherever a variable has moved it.
pub fn spellings(homes: Vec<PathBuf>) -> impl Fn(&str) -> Vec<PathBuf> {
    let moved =
        Vec::from_iter(MOVED.iter().filter_map(|(name, part)| Some((absolute_variable(name)?, *part))));
    move |name| {
        let mut found = Vec::from_iter(homes.iter().map(|home| home.join(name)));
        for (value, rest) in moved.iter().filter_map(|(value, part)| Some((value, within(name, part)?))) {
            let paths = std::env::split_paths(value).filter(|path| path.is_absolute());
            found.extend(paths.map(|path| if rest.is_empty() { path } else { path.join(rest) }));
        }
        found
    }
}

/// Where a path below `~` is, given the variables that move parts of home.
pub fn moved(path: &str, places: &crate::places::Places) -> PathBuf {
    let elsewhere = MOVED.iter().filter_map(|(name, part)| {
        let rest = within(path.strip_prefix("~/")?, part).filter(|rest| !rest.is_empty())?;
        Some((part.len(), absolute_variable(name)?.join(rest)))
    });
    // A tool's own variable outranks the one for all of ~/.config.
    elsewhere.max().map_or_else(|| places.expand(path, &places.home), |(_, moved)| moved)
}

/// Where `name` lies in `part` of home once that is moved. The settings file beside such a folder moves into it.
fn within<'a>(name: &'a str, part: &str) -> Option<&'a str> {
    match name.strip_prefix(part)? {
        "" => Some(""),
        rest if rest.starts_with(".json") => Some(name),
        rest => rest.strip_prefix('/'),
    }
}
