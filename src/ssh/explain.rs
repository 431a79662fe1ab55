//! `egressjail explain ssh://[USER@]HOST[:PORT]`. It reads the user's ssh config and looks nothing up.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use policy::{Host, Policy, SshVerdict};
use proxy::ssh::{Command, NO_PORT, NO_USER, Typed, denied, fix};
use proxy::{Reason, Refusal};

use super::UserSsh;
use crate::explain::{ALLOW, ASK, DENY};
use crate::places::Places;

/// `url` is what follows the scheme. With no `command`, a shell is meant.
pub fn command(places: &Arc<Places>, policy: &Arc<Policy>, url: &str, command: Option<&str>) -> Result<u8> {
    let authority = url.split('/').next().unwrap_or_default();
    let (user, place) = authority.rsplit_once('@').unwrap_or((NO_USER, authority));
    let (host, port) = Host::parse_with_port(place).context("the URL has no valid host and port")?;
    let typed = Typed::new(host, port.unwrap_or(NO_PORT), user).map_err(|why| anyhow!(why))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let target = runtime.block_on(UserSsh::new(places, policy).resolve(&typed))?.target;
    let command = command.unwrap_or(Command::Shell.text());

    let refused = |refusal: Refusal| {
        let rule = refusal.rule.as_ref().map_or("none (SSH asks by default)".into(), ToString::to_string);
        let fix = fix(&refusal, &target.host, target.port).unwrap_or_default();
        format!("rule: {rule}\n  why: {}\n  to allow it: {fix}", refusal.detail)
    };
    let (status, word, lines) = match policy.decide_ssh(&target, command) {
        SshVerdict::Allow(permit) => (ALLOW, "allow", format!("rule: {}", permit.rule())),
        SshVerdict::Ask(question) => {
            let refusal = Refusal::new(Reason::Ask, "no [[ssh]] rule lets it run unasked");
            (ASK, "ask", refused(Refusal { rule: question.rule, ..refusal }))
        }
        SshVerdict::Deny(denial) => (DENY, "deny", refused(denied(denial))),
    };
    writeln!(io::stdout(), "{word}: {command:?} over SSH as {target}\n  {lines}")?;
    Ok(status)
}
