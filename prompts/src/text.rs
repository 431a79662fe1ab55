//! A prompt as lines of plain ASCII, in which nothing from the jail can move the cursor or pass for something else.

use host::text::escaped;
use proxy::{Details, Prompt};

/// The question, and then a line for each of its details.
pub fn lines(prompt: &Prompt) -> Vec<String> {
    let Details {
        programs,
        host,
        port,
        user,
        command,
        tool: _,
        arguments,
        repository,
        remote,
        registry: _,
        refs,
        key_fingerprint,
        host_fingerprint,
        secret: _,
        paths,
        patch,
        warnings,
    } = &prompt.details;
    let host = host.as_ref().map(|host| port.map_or(host.clone(), |port| format!("{host}, port {port}")));
    let program = (!programs.is_empty()).then(|| programs.join(", from "));
    let single = [
        ("program", &program),
        ("host", &host),
        ("user", user),
        ("remote", remote),
        ("repository", repository),
        ("command", command),
        ("arguments", arguments),
    ];
    let keys = [("your key", key_fingerprint), ("host key", host_fingerprint)];
    let fields = (single.into_iter().flat_map(|(label, value)| Some((label, value.as_ref()?))))
        .chain(refs.iter().map(|name| ("ref", name)))
        .chain(paths.iter().map(|path| ("file", path)))
        .chain(keys.into_iter().flat_map(|(label, value)| Some((label, value.as_ref()?))))
        .chain(warnings.iter().map(|warning| ("WARNING", warning)));
    let fields = fields.map(|(label, value)| format!("  {label:<10} {}", escaped(value)));
    let patch = patch.iter().map(|line| format!("  | {}", escaped(&line.replace('\t', "    "))));
    [escaped(&prompt.summary)].into_iter().chain(fields).chain(patch).collect()
}
