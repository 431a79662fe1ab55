//! Asks the user about the changes that are pending.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proxy::{Approver as _, Declined, Details, Kind, Prompt};
use ring::digest::{SHA256, digest};
use tokio::runtime::Handle;

use super::events::WorkDue;
use super::git_config;
use super::keeper::ShadowKeeper;
use super::pending::Pending;
use crate::baseline::Scope;
use crate::baseline::protected::Role;
use crate::files::patch;
use host::store;
use host::text::quoted;
use prompts::PromptQueue;

/// A change must hold still for this long, since a hook may be about to take it back.
pub(crate) const STILL: Duration = Duration::from_millis(150);
/// Nobody reads more at a prompt, and a yes must not cover what was not shown.
const MAX_SHOWN_BYTES: usize = 128 << 10;

#[rustfmt::skip]
const AUTOMATIC: [&str; 6] = [
    ".husky/_", ".opencode/node_modules", ".opencode/package.json", ".opencode/package-lock.json", ".opencode/bun.lock",
    ".opencode/.gitignore",
];

/// Asks the user whether a change to a protected file may reach the host.
#[derive(Clone)]
pub struct FileChangePrompter {
    /// Where the questions go.
    pub prompt_queue: Arc<PromptQueue>,
    /// The runtime on which an answer is awaited.
    pub runtime: Handle,
    /// The paths of the prompts that the user missed, once they are back.
    pub missed: Arc<Mutex<Vec<String>>>,
}

fn is_automatic(file: &Path) -> bool {
    file.ancestors().any(|above| AUTOMATIC.iter().any(|path| above.ends_with(path)))
}

impl Pending {
    /// Programs write some paths by themselves at every start, and the jail's own copies serve them.
    pub(super) fn draws_question(&self) -> bool {
        self.role != Role::Config && !is_automatic(&self.file)
    }

    /// Whether a later run should remind the user of it. What programs write by themselves would be named at every start.
    pub(super) fn is_worth_a_reminder(&self) -> bool {
        match self.role {
            Role::Config => {
                git_config::changed_keys(self.base.as_ref(), self.copy.as_ref()) != ["core.hookspath"]
            }
            _ => !is_automatic(&self.file),
        }
    }
}

impl ShadowKeeper {
    /// Makes the changes whose prompt the user missed count as not yet asked.
    pub(super) fn reopen_missed(&mut self, prompter: &FileChangePrompter) {
        let missed = std::mem::take(&mut *prompter.missed.lock());
        for pending in self.memory.pending.values_mut().filter(|_| !missed.is_empty()) {
            pending.is_told &= !missed.contains(&pending.shown(&self.scope).to_string_lossy().into());
        }
    }

    /// The changes that have held still, as one question. If it cannot be put, the user is told of them instead.
    pub(super) fn question(
        &mut self,
        prompter: &FileChangePrompter,
        still: Duration,
    ) -> Option<(Prompt, Vec<Pending>)> {
        let is_open = |pending: &Pending| !pending.is_told && pending.draws_question();
        let open = Vec::from_iter(self.memory.pending.values().filter(|pending| is_open(pending)));
        if open.iter().all(|pending| pending.since.elapsed() < still) {
            return None;
        }
        let prompt = prompter.prompt_queue.is_present().then(|| prompt(&self.scope, &open)).flatten();
        let Some(prompt) = prompt else {
            self.report_pending(is_open);
            return None;
        };
        let asked = Vec::from_iter(open.into_iter().cloned());
        self.memory
            .pending
            .values_mut()
            .filter(|pending| is_open(pending))
            .for_each(|pending| pending.is_told = true);
        Some((prompt, asked))
    }

    /// Returns what is to be looked at again.
    pub(super) fn take_answer(&mut self, asked: &[Pending], is_yes: bool) -> WorkDue {
        let is_yes = is_yes && self.approve(asked).is_ok();
        match is_yes {
            true => asked.iter().for_each(|pending| self.reporter.approved(&pending.shown(&self.scope))),
            false => self.report(asked),
        }
        WorkDue { roots: asked.iter().map(|pending| pending.root.clone()).collect(), ..WorkDue::default() }
    }

    /// After the jail has ended, when only a program can answer. `None` if there is nothing to ask.
    pub(super) fn ask_now(&mut self, prompter: &FileChangePrompter) -> Option<WorkDue> {
        let (prompt, asked) = prompter.is_program().then(|| self.question(prompter, Duration::ZERO))??;
        Some(self.take_answer(&asked, prompter.put(prompt, || ()).recv().unwrap_or(false)))
    }
}

impl FileChangePrompter {
    /// Whether an answer comes by itself, and so is worth waiting for when the jail has ended.
    pub fn is_program(&self) -> bool {
        self.prompt_queue.settings().answerer.as_ref().is_some_and(|answerer| !answerer.is_person())
    }

    /// `then` is called when the answer can be received, and when a missed prompt is due again.
    pub(super) fn put(
        &self,
        prompt: Prompt,
        then: impl Fn() + Send + 'static,
    ) -> std::sync::mpsc::Receiver<bool> {
        let (prompt_queue, (reply, answer)) = (self.prompt_queue.clone(), std::sync::mpsc::channel());
        let (missed, paths) = (self.missed.clone(), prompt.details.paths.clone());
        self.runtime.spawn(async move {
            let outcome = prompt_queue.ask(prompt).await;
            let _ = reply.send(outcome.is_ok());
            then();
            // No program tries a change again, so the user's return is what repeats the question.
            if outcome == Err(Declined::Silence) {
                prompt_queue.user_returns().await;
                missed.lock().extend(paths);
                then();
            }
        });
        answer
    }
}

fn prompt(scope: &Scope, changes: &[&Pending]) -> Option<Prompt> {
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for pending in changes {
        let (old, new) = pending.sides();
        bytes += usize::try_from(old.size + new.size).ok().filter(|_| bytes <= 8 * MAX_SHOWN_BYTES)?;
        lines.extend(patch::lines_of(&pending.shown(scope), (&old, &new))?);
    }
    (lines.iter().map(String::len).sum::<usize>() <= MAX_SHOWN_BYTES).then_some(())?;
    let paths = Vec::from_iter(changes.iter().map(|pending| pending.shown(scope)));
    let others = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    let digests = Vec::from_iter(changes.iter().flat_map(|pending| pending.digest()));
    Some(Prompt {
        kind: Kind::File,
        summary: format!(
            "Keep this change to {}{others} on your machine, which may run it",
            quoted(paths.first()?)
        ),
        subject: format!("file {}", store::hex(digest(&SHA256, &digests).as_ref())),
        details: Details {
            paths: paths.iter().map(|path| path.to_string_lossy().into()).collect(),
            patch: lines,
            ..Details::default()
        },
        implies: Vec::new(),
        shared: false,
        always: None,
    })
}
