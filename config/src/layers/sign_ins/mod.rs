//! `profile.sign_ins`: the tables that a profile cannot spell out, because their files or hosts depend on the user's
//! settings. Each reader turns those settings into a layer, which is then merged like any other.

mod anthropic;
pub mod claude_cloud;
mod gemini;
mod opencode;

use std::cell::LazyCell;
use std::path::Path;

use anyhow::Result;
use policy::{Layer, Policy, SignIn};
use serde_json::Value;

use host::helper::Helpers;
use host::places::Places;
use host::store;

/// A larger settings file is not read for its sign-ins.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// Reads the user's own settings, and never one that a jail could have written.
struct UserSettings<'a> {
    places: &'a Places,
    /// Made on first use, since most users have none of these files.
    helpers: &'a dyn Fn() -> &'a Helpers,
    /// The variables that the policy lets into the jail as they are.
    passed: Vec<String>,
    notices: Vec<String>,
}

impl UserSettings<'_> {
    /// A file that cannot be read is left for the agent to complain of.
    fn text(&mut self, path: &Path) -> Option<String> {
        let bytes = store::read_regular(path, MAX_SETTINGS_BYTES).ok()??;
        if (self.helpers)().jail_can_change(path) {
            self.notices.push(format!(
                "no key or host is taken from {path:?}, since a jail could have written it; \
                 declare them in your policy"
            ));
            return None;
        }
        host::text::decode(&bytes).exact().map(Into::into)
    }

    fn json(&mut self, path: &Path) -> Option<Value> {
        host::json::parse_json(self.text(path)?.as_bytes())
    }

    /// The layer with these tables. A setting that makes no valid table stops no run.
    fn layer(&mut self, source: &str, tables: &Value) -> Option<Layer> {
        let layer = Layer::parse(source, &toml::to_string(tables).ok()?);
        let notice = |cause: &policy::Error| {
            let cause = cause.to_string();
            format!("a sign-in is not usable in the jail: {}", cause.lines().next().unwrap_or_default())
        };
        layer.inspect_err(|cause| self.notices.push(notice(cause))).ok()
    }
}

/// Whether a lock applies to what this reader finds. It does not to one that names only the agent's own provider.
pub(super) fn opens_hosts(kind: SignIn) -> bool {
    kind != SignIn::AnthropicConsole
}

/// Fills each of `slots`, which are places in `layers`, and returns the notices for the user.
pub(super) fn fill(
    places: &Places,
    (layers, flags): (&mut [Layer], &Layer),
    slots: &[(usize, SignIn, bool)],
) -> Result<Vec<String>> {
    if slots.is_empty() {
        return Ok(Vec::new());
    }
    let with_writable = layers.iter().chain([flags]).filter(|layer| !layer.files().writable.is_empty());
    let policy = Policy::new(with_writable.cloned().collect())?;
    let helpers = LazyCell::new(|| Helpers::new(places, &policy));
    let passed = layers.iter().flat_map(Layer::passed).cloned().collect();
    let mut settings = UserSettings { places, helpers: &|| &helpers, passed, notices: Vec::new() };
    for (at, kind, is_standby) in slots {
        let found = match kind {
            SignIn::AnthropicConsole => anthropic::layer(&mut settings),
            SignIn::ClaudeCloud => {
                let writable = Vec::from_iter(policy.files().writable.iter().map(|entry| &entry.value));
                claude_cloud::layer(places, &writable)?
            }
            SignIn::GeminiRemoteAgents => gemini::layer(&mut settings),
            SignIn::OpencodeProviders => opencode::layer(&mut settings),
        };
        layers[*at] = found.map(|it| if *is_standby { it.for_shell() } else { it }).unwrap_or_default();
    }
    Ok(settings.notices)
}

/// The text at `pointer`, unless it is blank.
fn text_at<'a>(json: &'a Value, pointer: &str) -> Option<&'a str> {
    json.pointer(pointer)?.as_str().map(str::trim).filter(|text| !text.is_empty())
}
