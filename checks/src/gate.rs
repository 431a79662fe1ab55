//! Turns a verdict on a command into a yes or a no, whichever of the three places it came from.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use jail::InitChannel;
use policy::{Policy, Severity};
use proxy::{Approver, Details, Kind, Prompt};
use serde::Serialize;
use shell::{Context, Report, Verdict};

use crate::approvals::Approvals;
use audit::AuditLog;
use changes::git::lookup::IndexLookup;
use credentials::secrets::SecretFinder;
use host::places::Places;
use host::text::escaped;
use prompts::PromptQueue;

/// Of a command, in a notice or a refusal. A prompt shows all of it.
const MAX_QUOTED_CHARS: usize = 200;
/// Further findings are left out of the text.
const MAX_REASONS: usize = 5;
/// A longer word is no program's name, and might be a secret.
const MAX_LOGGED_WORD_BYTES: usize = 16;

/// Turns a verdict on a command into a yes or a no, asking the user where the policy says so.
pub struct ShellGate {
    pub(super) places: Arc<Places>,
    pub(super) policy: Arc<Policy>,
    pub(super) record: Arc<AuditLog>,
    pub(super) finder: Arc<SecretFinder>,
    pub(super) approvals: Approvals,
    pub(super) is_review: bool,
    pub(super) indexes: IndexLookup,
    pub(super) started: SystemTime,
    /// Set once each program in the jail is judged as it starts.
    pub(super) checked_jail: OnceLock<InitChannel>,
    pub(super) prompt_queue: Arc<PromptQueue>,
}

#[derive(Serialize)]
struct LogLine<'a> {
    kind: Kind,
    verdict: &'static str,
    rule: &'static str,
    command: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
}

impl ShellGate {
    /// One gate serves a whole run, so that a yes is remembered.
    pub fn new(
        places: Arc<Places>,
        policy: Arc<Policy>,
        prompt_queue: Arc<PromptQueue>,
        record: Arc<AuditLog>,
        finder: Arc<SecretFinder>,
        is_review: bool,
    ) -> Arc<Self> {
        let (approvals, indexes) = (Approvals::default(), IndexLookup::default());
        let (started, checked_jail) = (SystemTime::now(), OnceLock::new());
        Arc::new(Self {
            places,
            policy,
            record,
            finder,
            approvals,
            is_review,
            indexes,
            started,
            checked_jail,
            prompt_queue,
        })
    }

    pub(super) fn context<'a>(&'a self, folder: &'a Path) -> Context<'a> {
        let Places { home, project, .. } = &*self.places;
        Context { home, project: &project.root, folder, policy: self.policy.shell() }
    }

    /// Asks if the report says so, and logs. The error is a line for the agent.
    pub(super) async fn settle(&self, command: &str, folder: &Path, report: &Report) -> Result<(), String> {
        let mut serious = Vec::from_iter(report.findings.iter().filter(|it| it.severity > Severity::Note));
        serious.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        let Some(worst) = serious.first() else { return Ok(()) };
        let reasons = serious.iter().take(MAX_REASONS).map(|it| format!("{} ({})", it.message, it.check));
        let reasons = Vec::from_iter(reasons);
        let told = format!("`{}`: {}", shortened(command), escaped(&reasons.join("; ")));
        let (outcome, detail) = match report.verdict {
            Verdict::Allow => {
                self.record.notices.once(told.clone(), || format!("would have stopped {told}"));
                (Ok(()), "shell.mode is warn".into())
            }
            Verdict::Deny => (Err(()), "the policy refuses it".into()),
            Verdict::Ask => match self.prompt_queue.ask(prompt(command, folder, reasons)).await {
                Ok(()) => (Ok(()), "the user said yes".into()),
                Err(declined) => (Err(()), declined.to_string()),
            },
        };
        let verdict = if outcome.is_ok() { "allow" } else { "deny" };
        // That check marks a whole command of the line. Others may mark an argument.
        let own = command.get(worst.span.start..worst.span.end).filter(|_| worst.check == "destructive");
        let command = &start_of(own.filter(|own| !own.is_empty()).unwrap_or(command));
        self.record.write(&LogLine {
            kind: Kind::Exec,
            verdict,
            rule: worst.check,
            command,
            detail: Some(&detail),
        });
        outcome.map_err(|()| {
            format!(
                "refused {told}. Not run, because {detail}. Another spelling will be refused too; \
                 the user can run it, or allow it under [shell] in the policy."
            )
        })
    }
}

fn prompt(command: &str, folder: &Path, warnings: Vec<String>) -> Prompt {
    Prompt {
        kind: Kind::Exec,
        summary: format!("Run a command in {}", folder.display()),
        subject: format!("exec {folder:?} {command}"),
        details: Details { command: Some(command.into()), warnings, ..Details::default() },
        implies: Vec::new(),
        shared: false,
        always: None,
    }
}

fn shortened(command: &str) -> String {
    let cut = command.char_indices().nth(MAX_QUOTED_CHARS);
    cut.map_or_else(|| escaped(command), |(end, _)| escaped(&command[..end]) + "...")
}

/// The program, its subcommand and the options that follow. Any other argument might be a secret.
fn start_of(command: &str) -> String {
    let is_plain = |word: &str| {
        word.len() <= MAX_LOGGED_WORD_BYTES
            && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
    };
    let words = command.split_whitespace().enumerate();
    let words =
        words.map(|(at, word)| (at, if at == 0 { word.rsplit('/').next().unwrap_or(word) } else { word }));
    let words = words.take_while(|(at, word)| is_plain(word) && (*at < 2 || word.starts_with('-')));
    Vec::from_iter(words.map(|(_, word)| word)).join(" ")
}
