//! The providers that the user has set up in opencode: by a key or a base URL in its config, by a saved key, or by
//! exporting one. Also its download of ripgrep, which its search tools need.

use std::collections::BTreeMap;

use policy::{Base, Layer};
use serde_json::{Map, Value, json};

use super::{UserSettings, text_at};
use host::json_parts;
use host::relocation::moved;

/// Weakest first.
const CONFIGS: [&str; 3] = [
    "~/.config/opencode/config.json",
    "~/.config/opencode/opencode.json",
    "~/.config/opencode/opencode.jsonc",
];
const SAVED_KEYS: &str = "~/.local/share/opencode/auth.json";

/// A provider's id in opencode, the variable of its key, and its base URL.
type Provider = (&'static str, &'static str, &'static str);

/// The profile opens these, and binds their variables and saved keys.
const IN_PROFILE: [Provider; 5] = [
    ("anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1"),
    ("openai", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    ("google", "GOOGLE_GENERATIVE_AI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
    ("opencode", "OPENCODE_API_KEY", "https://opencode.ai/inference/openai/v1"),
    ("opencode-go", "OPENCODE_API_KEY", "https://opencode.ai/inference/go/openai/v1"),
];
/// These open only for a user who has set them up.
const OTHERS: [Provider; 10] = [
    ("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    ("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    ("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
    ("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    ("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    ("togetherai", "TOGETHER_API_KEY", "https://api.together.xyz/v1"),
    ("cerebras", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1"),
    ("fireworks-ai", "FIREWORKS_API_KEY", "https://api.fireworks.ai/inference/v1"),
    ("moonshotai", "MOONSHOT_API_KEY", "https://api.moonshot.ai/v1"),
    ("zai", "ZHIPU_API_KEY", "https://api.z.ai/api/paas/v4"),
];
/// Where the providers' libraries send a key, and the paths of inference.
const HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
#[rustfmt::skip]
const PATHS: [&str; 5] =
    ["/**v1/messages", "/**chat/completions", "/**responses", "/**:generateContent", "/**:streamGenerateContent"];
/// A shorter key is a word for a local model that checks none.
const SHORTEST_KEY: usize = 12;

/// One text in one of `CONFIGS`.
struct Setting {
    file: &'static str,
    pointer: String,
    text: String,
}

impl Setting {
    /// What `{env:NAME}` or `{file:PATH}` names.
    fn reference(&self, kind: &str) -> Option<&str> {
        self.text.strip_prefix('{')?.strip_prefix(kind)?.strip_prefix(':')?.strip_suffix('}')
    }
}

/// What the config says of one provider.
#[derive(Default)]
struct Options {
    key: Option<Setting>,
    url: Option<Setting>,
}

/// The parts of the layer.
#[derive(Default)]
struct Tables {
    secrets: Map<String, Value>,
    logins: Map<String, Value>,
    base_urls: Vec<Value>,
    rules: Vec<Value>,
    seeds: Vec<Value>,
}

pub(super) fn layer(settings: &mut UserSettings) -> Option<Layer> {
    let saved = settings.json(&moved(SAVED_KEYS, settings.places)).unwrap_or_default();
    let mut providers = configured(settings);
    for (id, variable, _) in OTHERS {
        if saved.get(id).is_some() || std::env::var_os(variable).is_some() {
            providers.entry(id.into()).or_default();
        }
    }
    let mut tables = Tables::default();
    for (id, options) in &providers {
        tables.add(id, options, saved[id]["type"] == "api", settings);
    }
    if !has_ripgrep(settings) {
        tables.allow_ripgrep();
    }
    let Tables { secrets, logins, base_urls, rules, seeds } = tables;
    settings.layer(
        "your opencode settings",
        &json!({
            "version": 1,
            "secret": secrets,
            "login": logins,
            "profile": {"base_url": base_urls},
            "network": {"rule": rules},
            "files": {"seed": seeds},
        }),
    )
}

fn configured(settings: &mut UserSettings) -> BTreeMap<String, Options> {
    let mut providers = BTreeMap::<_, Options>::new();
    for file in CONFIGS {
        let Some(config) = settings.json(&moved(file, settings.places)) else { continue };
        for id in config["provider"].as_object().into_iter().flat_map(Map::keys) {
            let setting = |name: &str| {
                let pointer = format!("/provider/{}/{name}", json_parts::step(id));
                Some(Setting { file, text: text_at(&config, &pointer)?.into(), pointer })
            };
            let options = providers.entry(id.clone()).or_default();
            options.key = setting("options/apiKey").or(options.key.take());
            options.url = setting("options/baseURL").or_else(|| setting("api")).or(options.url.take());
        }
    }
    providers
}

impl Tables {
    fn add(&mut self, id: &str, Options { key, url }: &Options, is_saved: bool, settings: &UserSettings) {
        let name = id.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_").to_ascii_lowercase();
        let variable = key.as_ref().and_then(|key| key.reference("env"));
        let is_this = |known: &&Provider| known.0 == id;
        let lends_key = |known: &&Provider| Some(known.1) == variable;
        let (in_profile, other) = (IN_PROFILE.iter().find(is_this), OTHERS.iter().find(is_this));

        // A key is bound to its provider's usual URL, and the base URL moves it from there to the user's server,
        // with its scheme and path. A provider that has no usual URL gets one that leads nowhere.
        let known = IN_PROFILE.iter().find(lends_key).or(in_profile).or(other);
        let made_up =
            || format!("https://provider-{}.invalid/v1", name.replace('_', "-").trim_end_matches('-'));
        let usual = known.map_or_else(made_up, |known| known.2.to_owned());
        let Ok(Base { host, .. }) = Base::parse(&usual) else { return };
        let host = host.to_string();
        match (url, known) {
            (Some(url), _) => self.add_base_url(url, &usual),
            (None, None) => return,
            (None, Some(_)) if other.is_none() => {}
            (None, Some(_)) => self.rules.push(json!({"host": host, "paths": PATHS, "action": "allow"})),
        }

        let binding = || json!({"hosts": [host], "paths": PATHS, "header": HEADERS});
        if is_saved && in_profile.is_none() {
            let mut login = binding();
            login["file"] = json!(SAVED_KEYS);
            login["moved_by"] = json!({"XDG_DATA_HOME": "~/.local/share"});
            login["access_token"] = json!(format!("/{}/key", json_parts::step(id)));
            self.logins.insert(format!("opencode_{name}_key"), login);
        }
        let mut secret = binding();
        secret["optional"] = json!(true);
        let is_free = |variable: &&str| {
            IN_PROFILE.iter().all(|known| known.1 != *variable)
                && settings.passed.iter().all(|passed| passed != variable)
                && std::env::var(variable).is_ok_and(|key| key.len() >= SHORTEST_KEY)
        };
        if let Some(variable) = variable.or(other.map(|known| known.1)).filter(is_free) {
            // Several providers may share a key.
            let table = self.secrets.entry(variable).or_insert_with(|| secret.clone());
            if let Some(hosts) = table["hosts"].as_array_mut().filter(|hosts| !hosts.contains(&json!(host))) {
                hosts.push(json!(host));
            }
        }
        let Some(key) = key.as_ref().filter(|_| variable.is_none()) else { return };
        let name = format!("OPENCODE_{}_KEY", name.to_ascii_uppercase());
        let config = moved(key.file, settings.places);
        if let Some(file) = key.reference("file") {
            secret["from"] =
                json!({"file": settings.places.expand(file, config.parent().unwrap_or(&config))});
            let options = json!({"provider": {id: {"options": {"apiKey": format!("${{{name}}}")}}}});
            self.seeds.push(json!({"path": key.file, "json": options.to_string(), "needs": name}));
        } else if key.text.len() >= SHORTEST_KEY {
            secret["from"] = json!({"file": config, "json": key.pointer});
        } else {
            return;
        }
        self.secrets.insert(name, secret);
    }

    /// A URL that is put together from variables is not followed, and its host is asked for as any other.
    fn add_base_url(&mut self, url: &Setting, usual: &str) {
        match url.reference("env") {
            Some(variable) => self.base_urls.push(json!({"env": variable, "replaces": usual})),
            None if Base::parse(&url.text).is_ok() => {
                self.base_urls.push(json!({"file": url.file, "key": url.pointer, "replaces": usual}));
            }
            None => {}
        }
    }

    /// GitHub redirects to a path that has the number of ripgrep's repository.
    fn allow_ripgrep(&mut self) {
        for (host, path) in [
            ("github.com", "/BurntSushi/ripgrep/releases/download/**"),
            ("release-assets.githubusercontent.com", "/github-production-release-asset/53631945/*"),
        ] {
            self.rules.push(json!({"host": host, "methods": ["GET"], "paths": [path], "action": "allow"}));
        }
    }
}

fn has_ripgrep(settings: &UserSettings) -> bool {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let downloaded = moved("~/.cache/opencode/bin", settings.places);
    std::env::split_paths(&search).chain([downloaded]).any(|folder| folder.join("rg").is_file())
}
