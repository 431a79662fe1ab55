//! The built-in agent profiles and presets, which are policy files compiled in.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, bail};
use policy::{Layer, Preset};

const PROFILES: [(&str, &str); 1] = [("claude", include_str!("../profiles/claude.toml"))];

/// The profile called `wanted`, or else the one that lists `program`'s name.
pub fn choose(wanted: Option<&str>, program: Option<&OsStr>) -> Result<Option<Layer>> {
    let program = program.and_then(|program| Path::new(program).file_name());
    for (name, text) in PROFILES {
        let layer = Layer::parse(&format!("profile {name}"), text)?;
        let lists_program = || layer.commands().iter().any(|command| Some(command.as_ref()) == program);
        if wanted.map_or_else(lists_program, |wanted| wanted == name) {
            return Ok(Some(layer));
        }
    }
    match wanted {
        Some(wanted) => {
            bail!("there is no profile {wanted:?}; there are: {}", PROFILES.map(|(name, _)| name).join(", "))
        }
        None => Ok(None),
    }
}

/// `None` for a preset whose hosts are discovered.
pub fn preset(preset: Preset) -> Result<Option<Layer>> {
    let text = match preset {
        Preset::Github => include_str!("../presets/github.toml"),
        Preset::Gitlab => include_str!("../presets/gitlab.toml"),
        Preset::ModelApis => include_str!("../presets/model-apis.toml"),
        Preset::Packages | Preset::Remotes => return Ok(None),
    };
    Ok(Some(Layer::parse(preset.name(), text)?))
}
