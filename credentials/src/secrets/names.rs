//! Tells by its name whether a file of a project may hold credentials.

use std::ffi::OsStr;
use std::path::Path;

const TEMPLATES: [&str; 6] = ["example", "sample", "template", "dist", "defaults", "schema"];
/// Code that reads the environment is often named after it.
const CODE: [&str; 12] = ["ts", "js", "mjs", "cjs", "py", "rb", "php", "go", "rs", "md", "json", "gpg"];
#[rustfmt::skip]
const OTHER_ENV_FILES: [&str; 8] =
    [".envrc", ".envrc.local", ".envrc.private", ".dev.vars", ".flaskenv", ".secrets", ".secret.local", ".Renviron"];
/// After `env.`, these mark a file that was made visible or set aside. Other such names are mostly code.
#[rustfmt::skip]
const ENV_ENDINGS: [&str; 11] =
    ["backup", "bak", "old", "orig", "txt", "local", "dev", "development", "staging", "prod", "production"];
/// People keep backups under these, also when the original is gone.
const BACKUP_ENDINGS: [&str; 6] = [".bak", ".backup", ".old", ".orig", ".save", " copy"];
/// The settings of package managers, and of agents with their MCP servers.
#[rustfmt::skip]
const SETTINGS: [&str; 15] = [
    ".npmrc", ".yarnrc.yml", "bunfig.toml", ".pypirc", "pip.conf", ".mcp.json", "mcp.json", "opencode.json",
    "opencode.jsonc", ".aider.conf.yml", "mise.local.toml", ".mise.local.toml", "settings.local.json", "local.settings.json",
    ".sentryclirc",
];
#[rustfmt::skip]
const TOOLS_SETTINGS: [&str; 5] =
    [".claude/settings.json", ".gemini/settings.json", ".codex/config.toml", ".vscode/settings.json", ".vscode/launch.json"];
/// A file with one of these endings and one of the words below in its name has one developer's settings.
#[rustfmt::skip]
const SETTINGS_ENDINGS: [&str; 15] = [
    "yml", "yaml", "toml", "json", "properties", "ini", "cfg", "conf", "config", "xcconfig", "py", "php", "sh", "mk", "tfvars",
];
#[rustfmt::skip]
const LOCAL_WORDS: [&str; 14] = [
    "secret", "local", "private", "override", "credential", "env", "config", "setting", "auth", "application", "sentry", "key",
    "token", "tfvars",
];
/// What editors add to a file's name for a swap file, a backup or a version that is being saved.
#[rustfmt::skip]
const COPY_MARKS: [&str; 13] =
    ["~", "#", ".swp", ".swo", ".swn", ".swx", "-swp", ".bak", ".orig", ".save", ".tmp", "___jb_", ".crswap"];

/// Whether it has `NAME=value` lines. An editor's swap or temporary file does not count.
pub fn is_env(name: &OsStr) -> bool {
    let Some(name) = name.to_str().filter(|name| name.contains("env") || name.starts_with('.')) else {
        return false;
    };
    if name.strip_prefix("env.").is_some_and(|ending| ENV_ENDINGS.contains(&ending)) {
        return true;
    }
    let name = BACKUP_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let is_named = name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(".env")
        || [".env.", ".env-", ".env_", ".env ", ".env(", ".dev.vars."].iter().any(|it| name.starts_with(it));
    let is_code = name.rsplit('.').next().is_some_and(|end| CODE.contains(&end));
    is_named && !is_code && !has_copy_mark(name) || OTHER_ENV_FILES.contains(&name)
}

/// Whether the name is like `.env.example`. Such a file shows which variables there are, and its values are made up.
pub fn is_template(name: &OsStr) -> bool {
    name.to_string_lossy().split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))
}

/// Whether the name alone makes [`may_hold_secrets`] true.
pub fn is_notable(name: &OsStr) -> bool {
    is_env(name) || SETTINGS.iter().any(|known| name == *known)
}

/// Whether a word of `text` is such a name.
pub fn is_named_in(text: &str) -> bool {
    text.split(|c: char| !in_name(c) && !".-".contains(c)).any(|word| is_notable(word.as_ref()))
}

/// Whether the name is like `secrets.toml`, `local_settings.py` or `prod.tfvars`. Source code has such names too.
pub fn is_local_settings(name: &OsStr) -> bool {
    let is_settings =
        |name: &&str| name.rsplit_once('.').is_some_and(|(_, end)| SETTINGS_ENDINGS.contains(&end));
    let lower = name.to_str().filter(is_settings).map(str::to_ascii_lowercase);
    lower.is_some_and(|name| LOCAL_WORDS.iter().any(|word| name.contains(word)))
}

/// Whether `path` is an env file, or the settings of a package manager, an agent or an editor.
pub fn may_hold_secrets(path: &Path) -> bool {
    path.file_name().is_some_and(is_notable) || TOOLS_SETTINGS.iter().any(|known| path.ends_with(known))
}

fn has_copy_mark(name: &str) -> bool {
    COPY_MARKS.iter().any(|mark| name.contains(mark))
}

/// Whether an editor could have made `name` beside the file `original`.
pub fn is_copy_of(name: &OsStr, original: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let original = original.to_string_lossy();
    let rest = name.trim_start_matches(['.', '#']).strip_prefix(original.trim_start_matches('.'));
    rest.is_some_and(|rest| COPY_MARKS.iter().any(|mark| rest.starts_with(mark)) || rest.ends_with('~'))
}

/// The names under which sed and GLib write the next version of any file.
pub fn is_temporary(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.len() == 9 && name.starts_with(b"sed") || name.starts_with(b".goutputstream-")
}

pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(in_name)
}

/// Whether `c` can be part of a shell variable's name.
pub fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
