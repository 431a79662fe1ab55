//! `[[profile.base_url]]`: finds the gateway or local model that the user has pointed the agent at.

use anyhow::{Context, Result, anyhow};
use policy::{Base, Entry, Origin, Policy, Setting};
use serde_json::Value;

use host::helper::Helpers;

use host::places::Places;
use host::relocation::moved;
use host::store;

/// A base URL in a larger file is not followed.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// What a base URL is to the jail.
#[derive(Clone, Copy, PartialEq)]
pub enum Gateway {
    /// The jail's command depends on it.
    Needed,
    /// It is for an agent that a shell may start, so a fault in it stops nothing.
    Standby { is_open: bool },
}

pub fn follow(
    policy: &mut Policy,
    places: &Places,
    notices: &mut Vec<String>,
    kind_of: &dyn Fn(&Origin) -> Gateway,
) -> Result<()> {
    for Entry { value: base, origin } in policy.profile().base_urls.clone() {
        let url = match &base.setting {
            Setting::Env(name) => std::env::var(name).ok(),
            Setting::File(file, key) => read(file, key, policy, places, notices),
        };
        let Some(url) = url.filter(|url| !url.trim().is_empty()) else { continue };
        let kind = kind_of(&origin);
        let add = || {
            let endpoint =
                Base::parse(&url).map_err(|problem| anyhow!(problem)).context(base.setting.to_string())?;
            let lock = policy.lock_on_gateway(&base.replaces, &endpoint);
            if lock.is_none() {
                let is_open = kind != Gateway::Standby { is_open: false };
                policy.follow(&base.replaces, Entry { value: endpoint, origin }, is_open)?;
            }
            anyhow::Ok(lock)
        };
        let obstacle = match add() {
            Err(cause) if kind != Gateway::Needed => Some(cause.root_cause().to_string()),
            added => added?,
        };
        // Two agents may read the same variable.
        let notice = obstacle.map(|why| format!("the base URL in {} is not followed: {why}", base.setting));
        notices.extend(notice.filter(|notice| !notices.contains(notice)));
    }
    Ok(())
}

/// A file that cannot be read or parsed is left for the agent to complain of.
fn read(
    file: &str,
    key: &str,
    policy: &Policy,
    places: &Places,
    notices: &mut Vec<String>,
) -> Option<String> {
    let named = moved(file, places);
    let text = String::from_utf8(store::read_regular(&named, MAX_SETTINGS_BYTES).ok()??).ok()?;
    let settings: Value = if file.ends_with(".toml") {
        toml::from_str(&text).ok()?
    } else {
        host::json::parse_json(text.as_bytes())?
    };
    let url = settings.pointer(key)?.as_str()?;

    if Helpers::new(places, policy).jail_can_change(&named) {
        notices.push(format!(
            "the base URL in {file} is not followed, since a jail could have written it; set it in the environment"
        ));
        return None;
    }
    Some(url.into())
}
