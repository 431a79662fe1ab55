//! From TOML to a [`Layer`]. Every key is named here, and any other is an error.

use toml::de::{DeTable, DeValue};

use crate::error::{Error, Origin};
use crate::layer::Layer;
use crate::layer::include::SharingKeys;
use crate::layer::written::LayerText;
use crate::network::git::GitRule;
use crate::network::lists::parse_network;
use crate::network::mcp::McpRule;
use crate::network::preset::Presets;
use crate::network::provider_fetch::ProviderFetch;
use crate::network::ssh::SshRule;
use crate::reader::node::{File, TomlNode};
use crate::reader::values::boolean;
use crate::secrets::exfil::Exfil;
use crate::secrets::login::LoginRule;
use crate::secrets::secret::{SecretRule, parse_secret};
use crate::settings::env::parse_env;
use crate::settings::expect::Expectation;
use crate::settings::files::{HomeKind, parse_files};
use crate::settings::limits::Limits;
use crate::settings::local::Local;
use crate::settings::log::Log;
use crate::settings::profile::Profile;
use crate::settings::prompt::PromptSettings;
use crate::settings::shell::Shell;

/// The largest policy file that is read. It has room for some 100,000 hosts.
pub const MAX_POLICY_BYTES: usize = 4 << 20;

impl Layer {
    /// Parses a policy file. `source_name` is how errors and verdicts will name it.
    pub fn parse(source_name: &str, text: &str) -> Result<Self, Error> {
        let origin = Origin::named(source_name);
        if text.len() > MAX_POLICY_BYTES {
            let limit = MAX_POLICY_BYTES >> 20;
            return Err(Error::new(origin, format!("larger than {limit} MiB; use wildcards to shorten it")));
        }
        let text = text.trim_start_matches('\u{feff}');
        let file = File::new(origin.clone(), text);
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            file.error(at, format!("not valid TOML: {}{}", error.message(), stray_character(text, at)))
        })?;
        let root = DeValue::Table(table.into_inner());
        let mut layer = layer(TomlNode { file: &file, key: "", at: 0, value: Some(&root) })?;
        layer.sharing.source = Some(source_name.into());
        layer.written.source = Some((origin, text.into()));
        Ok(layer)
    }
}

/// Names a character that a word processor or an old editor left on the line, since it is hard to see.
fn stray_character(text: &str, at: usize) -> &'static str {
    let before = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    let hint = |c| match c {
        '`' => Some("; remove the Markdown fence, and quote text with \""),
        '\r' => Some("; save the file with LF or CRLF line ends"),
        '“' | '”' | '‘' | '’' => Some("; use straight quotes"),
        _ if c.is_whitespace() && !c.is_ascii() => Some("; replace the non-breaking space with a plain one"),
        _ => None,
    };
    let line = text.lines().nth(before).unwrap_or_default();
    let value = line.split_once('=').map_or("", |(_, value)| value.trim());
    let capital = ["True", "TRUE", "False", "FALSE"].iter().any(|word| value.starts_with(word));
    line.chars()
        .find_map(hint)
        .or(capital.then_some("; write true or false in lower case"))
        .unwrap_or_default()
}

fn layer(root: TomlNode) -> Result<Layer, Error> {
    // A newer file has keys that are unknown here, and its version is the better explanation.
    if let Some(version) =
        root.members()?.into_iter().find(|member| crate::reader::node::spelling(member.key) == "version")
        && !matches!(version.value, Some(DeValue::Integer(number)) if number.as_str() == "1")
    {
        return Err(version.error("this egressjail reads `version = 1`; write that, or upgrade"));
    }
    let [
        _,
        include,
        serial,
        lock,
        net,
        expect,
        secrets,
        ssh,
        logins,
        git,
        mcp,
        paths,
        variables,
        profile,
        prompt,
        jail,
        local,
        exfil,
        shell,
        log,
        limits,
        provider_fetch,
    ] = root.fields([
        "version",
        "include",
        "serial",
        "lock",
        "network",
        "expect",
        "secret",
        "ssh",
        "login",
        "git",
        "mcp",
        "files",
        "env",
        "profile",
        "prompt",
        "jail",
        "local",
        "exfil",
        "shell",
        "log",
        "limits",
        "provider_fetch",
    ])?;
    let [nesting, containers, home] = jail.fields(["nesting", "containers", "home"])?;
    let home = home.optional(HomeKind::parse)?;

    let (network, defaults) = parse_network(net)?;
    let (sharing, included) = SharingKeys::parse([include, serial, lock])?;
    let expectations = expect.items().into_iter().map(Expectation::parse).collect::<Result<_, _>>()?;
    Ok(Layer {
        written: LayerText { expectations, ..Default::default() },
        network,
        sharing,
        presets: Presets { included, defaults },
        secrets: secrets.members()?.into_iter().map(parse_secret).collect::<Result<_, _>>()?,
        logins: logins.members()?.into_iter().map(LoginRule::parse).collect::<Result<_, _>>()?,
        ssh: ssh.items().into_iter().map(SshRule::parse).collect::<Result<_, _>>()?,
        git: git.items().into_iter().map(GitRule::parse).collect::<Result<_, _>>()?,
        mcp: mcp.items().into_iter().map(McpRule::parse).collect::<Result<_, _>>()?,
        files: parse_files(paths)?,
        env: parse_env(variables)?,
        prompt: PromptSettings::parse(prompt)?,
        nesting: boolean(&nesting)?,
        containers: boolean(&containers)?,
        home: home.map(|entry| entry.value),
        local: Local::parse(local)?,
        exfil: Exfil::parse(exfil)?,
        shell: Shell::parse(shell)?,
        log: Log::parse(log)?,
        limits: Limits::parse(limits)?,
        provider_fetch: ProviderFetch::parse(provider_fetch)?,
        profile: Profile::parse(profile)?,
    })
}

impl SecretRule {
    /// The rule that sends the found credential `name` to one destination, and the table that writes it. `place` is a
    /// line of that table, such as `header = ["x-api-key"]`. `None` if no secret can go there.
    pub fn for_found(name: &str, destination: &str, place: &str) -> Option<(Self, String)> {
        let table = format!("[secret.{name}]\nfrom = \"found\"\nhosts = [\"{destination}\"]\n{place}\n");
        Some((Layer::parse("prompt", &table).ok()?.secrets.pop()?, table))
    }
}
