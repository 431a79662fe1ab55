//! From findings to a verdict: the policy's severities, its rules and its mode.

use std::cell::LazyCell;
use std::cmp::Reverse;

use policy::{Severity, Shell, ShellMode};
use serde::Serialize;

use crate::checks::{self, SHELLS, has_short};
use crate::tree::{Script, Span};
use crate::{Context, Finding, Process, destructive, parse, parse_arguments, programs, rules};

/// Bounds the size of a report. The gravest are kept, so the verdict does not depend on it.
const MAX_FINDINGS: usize = 1000;

/// What is to happen to a command, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It runs.
    Allow,
    /// The user decides.
    Ask,
    /// It is refused.
    Deny,
}

/// The verdict on a command, with all that was learnt about it.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Report {
    /// `Allow` in the modes `warn` and `off`. In `warn` the findings keep their severities.
    pub verdict: Verdict,
    /// Whether bash would accept the text.
    pub parsed: bool,
    /// Whether every command in it is known to change nothing.
    pub read_only: bool,
    /// Whether it can also run beside other commands: it neither changes its shell nor outlives the line.
    pub concurrency_safe: bool,
    /// Whether it could lose work, whatever the policy makes of that.
    pub destructive: bool,
    /// What the checks and rules found, gravest first.
    pub findings: Vec<Finding>,
}

/// Judges a command line.
pub fn check(text: &str, context: &Context) -> Report {
    check_with(text, context, &|_, _| false)
}

/// As [`check`], for a caller that can tell `git checkout PATH` from `git checkout BRANCH` by a look at the files.
pub fn check_with(text: &str, context: &Context, names_path: destructive::NamesPath) -> Report {
    check_in_jail(text, context, names_path, None)
}

/// As [`check_with`], for a line that will run in a `jail` whose programs are judged as they start. A git command that
/// would lose nothing now does not ask, since that later check sees whatever the line does first.
pub fn check_in_jail(
    text: &str,
    context: &Context,
    names_path: destructive::NamesPath,
    jail: Option<&dyn Process>,
) -> Report {
    let script = parse(text);
    let mut findings = destructive::find_with(&script, context, names_path, None);
    let destructive = !findings.is_empty();
    findings.extend(checks::run(text, &script, context, false));
    apply_policy(&mut findings, &script, context.policy, false);
    let losses = LazyCell::new(|| destructive::find_with(&script, context, names_path, jail));
    for finding in findings.iter_mut().filter(|it| (it.check, it.severity) == ("destructive", Severity::Ask))
    {
        match losses.iter().find(|loss| loss.command == finding.command) {
            Some(loss) => finding.message.clone_from(&loss.message),
            None => finding.severity = Severity::Note,
        }
    }
    let declared = programs::declare(&script);
    let is_understood = script.failures.is_empty() && !destructive;
    Report {
        parsed: script.parsed,
        read_only: declared.read_only && is_understood,
        concurrency_safe: declared.concurrency_safe && is_understood,
        destructive,
        ..Report::of(findings, context.policy)
    }
}

/// Judges a process that is about to start. It is never declared read-only or safe to run beside others.
pub fn check_exec(program_path: &str, argv: &[String], context: &Context, process: &dyn Process) -> Report {
    let policy = context.policy;
    let mut findings = destructive::find_real(program_path, argv, context, process);
    let destructive = !findings.is_empty();
    let name = program_path.rsplit('/').next().unwrap_or(program_path);
    let (called, arguments) = argv.split_first().map_or((name, argv), |(first, rest)| (first, rest));
    set_severities(&mut findings, policy);
    if rules::exist(policy) {
        let words = |program: &str| -> rules::Words {
            [program]
                .into_iter()
                .chain(arguments.iter().map(String::as_str))
                .map(|word| Some(word.into()))
                .collect()
        };
        // A caller can put anything in argv[0], so it counts against the command, and for it only if it is true.
        if rules::allows(policy, &words(if called == name { name } else { program_path })) {
            findings.iter_mut().for_each(clear);
        }
        let stops =
            [name, called].map(|program| rules::stop(policy, &words(program), false, Span::default()));
        findings.extend(stops.into_iter().flatten().max_by_key(|finding| finding.severity));
    }
    let mut parsed = true;
    let is_shell = SHELLS.contains(&name)
        || (name == "busybox" && argv.iter().take(2).any(|it| SHELLS.contains(&&**it)));
    if is_shell && let Some(option) = arguments.iter().position(|word| has_short(word, 'c')) {
        let start = if name == "busybox" && !SHELLS.contains(&called) {
            None
        } else {
            Some(name.replace("busybox", "sh"))
        };
        let script = parse_arguments(&Vec::from_iter(start.into_iter().chain(arguments.iter().cloned())));
        let after = arguments[option..].windows(2);
        let mut texts = after.filter(|it| {
            !it[1].starts_with(['-', '+']) && !has_short(&it[0], 'o') && !has_short(&it[0], 'O')
        });
        let text = texts.next().map_or("", |pair| &pair[1]);
        parsed = script.parsed;
        // What the string starts is judged in its turn, by its real effect.
        let mut in_text = checks::run(text, &script, context, true);
        apply_policy(&mut in_text, &script, policy, true);
        findings.append(&mut in_text);
    }
    Report { parsed, destructive, ..Report::of(findings, policy) }
}

/// `real`: the script's outermost command is a process, which has met the rules already.
fn apply_policy(findings: &mut Vec<Finding>, script: &Script, policy: &Shell, real: bool) {
    set_severities(findings, policy);
    if !rules::exist(policy) {
        return;
    }
    let words = Vec::from_iter(script.commands.iter().map(rules::words_of));
    let allowed = Vec::from_iter(words.iter().map(|words| rules::allows(policy, words)));
    let is_allowed =
        |finding: &&mut Finding| finding.command.is_some_and(|at| allowed.get(at) == Some(&true));
    findings.iter_mut().filter(is_allowed).for_each(clear);
    let commands =
        script.commands.iter().zip(&words).filter(|(command, _)| !real || command.parent.is_some());
    findings.extend(commands.filter_map(|(command, words)| rules::stop(policy, words, !real, command.span)));
}

fn set_severities(findings: &mut [Finding], policy: &Shell) {
    for finding in findings {
        finding.severity = policy.severities.get(finding.check).copied().unwrap_or(finding.severity);
    }
}

fn clear(finding: &mut Finding) {
    if finding.severity == Severity::Ask {
        finding.severity = Severity::Note;
        finding.message.push_str(" (a rule allows it)");
    }
}

impl Report {
    fn of(mut findings: Vec<Finding>, policy: &Shell) -> Self {
        if policy.mode == Some(ShellMode::Off) {
            findings.iter_mut().for_each(|finding| finding.severity = Severity::Note);
        }
        // A wrapper shares its words with what it runs, so one thing can be found twice.
        findings.sort_by(|a, b| {
            let key = |it: &Finding| (Reverse(it.severity), it.span.start, it.span.end, it.check);
            key(a).cmp(&key(b)).then_with(|| a.message.cmp(&b.message))
        });
        findings.dedup_by(|a, b| (a.check, a.span, &a.message) == (b.check, b.span, &b.message));
        findings.truncate(MAX_FINDINGS);
        let verdict = match findings.first().map(|finding| finding.severity) {
            _ if policy.mode == Some(ShellMode::Warn) => Verdict::Allow,
            Some(Severity::Deny) => Verdict::Deny,
            Some(Severity::Ask) => Verdict::Ask,
            Some(Severity::Note) | None => Verdict::Allow,
        };
        Self {
            verdict,
            parsed: true,
            read_only: false,
            concurrency_safe: false,
            destructive: false,
            findings,
        }
    }

    /// For input that cannot be given to [`check`] at all.
    pub fn unreadable(check: &'static str, message: String, policy: &Shell) -> Self {
        let mut findings =
            vec![Finding { check, severity: Severity::Ask, message, span: Span::default(), command: None }];
        set_severities(&mut findings, policy);
        Self { parsed: false, ..Self::of(findings, policy) }
    }
}
