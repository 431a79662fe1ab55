//! The decision on a push, whichever transport brought it. It goes through whole or not at all.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use policy::{Change, GitVerdict, Origin, Repository};
use tokio::task::spawn_blocking;

use super::ancestry::History;
use super::commands::Update;
use super::limits::{MAX_NAMED_REFS, MAX_STORE_FAILURES, WALK_WAIT};
use super::objects::Objects;
use super::spool::{Push, PushReplay};
use super::{GitGate, Hash, Id, ObjectKind, Project, Store, leaks};
use crate::event::Kind;
use crate::exfil::ScanContext;
use crate::prompt::{Details, Prompt};
use crate::refusal::{Reason, Refusal};

/// Longer names do not fit a rule.
const MAX_SAVED_NAME_BYTES: usize = 200;

/// How the user is asked, if a ref has no rule.
pub struct PromptContext {
    pub kind: Kind,
    /// What the transport has to show.
    pub details: Details,
    /// The user has approved these very commands.
    pub is_approved: bool,
}

/// A push that may go to the server.
pub struct ApprovedPush {
    pub replay: PushReplay,
    /// `None` if no rule let it pass.
    pub rule: Option<Origin>,
}

/// Searches a push, applies the `[[git]]` rules to each ref, and asks the user about any that has none.
pub async fn judge(
    git: &GitGate,
    repository: &Repository,
    push: Push,
    prompt_context: PromptContext,
) -> Result<ApprovedPush, Refusal> {
    let push = Arc::new(push);
    let scan_context = ScanContext::new(
        &git.run,
        prompt_context.kind,
        repository.host(),
        prompt_context.details.port.unwrap_or_default(),
    );
    // Every later refusal, and the prompt, would repeat the names of the refs.
    search(repository, &scan_context, &push, |scan_context, push| leaks::in_commands(scan_context, push))
        .await?;
    let changes = changes(git, repository, &push).await;
    let refs = Vec::from_iter(push.commands.updates.iter().map(|update| &*update.name).zip(changes));
    let policy = git.run.policy();
    let verdicts =
        Vec::from_iter(refs.iter().map(|&(name, change)| policy.decide_push(repository, name, change)));
    let refuse = |reasons: &[&str], why: &str, advice: &str, rule: Option<&Origin>| {
        let detail = format!("the push to {repository} of {} did not go: {why}", named(&labels(&refs)));
        let place = rule.map(|rule| format!(" (rule: {rule})")).unwrap_or_default();
        let advice = format!("egressjail refused this push, and none of it was sent{place}. {advice}");
        Refusal {
            rule: rule.cloned(),
            report: push.commands.rejection(reasons, &advice),
            ..Refusal::new(Reason::Git, detail)
        }
    };

    let denials = Vec::from_iter(refs.iter().zip(&verdicts).map(|((_, change), verdict)| match verdict {
        GitVerdict::Deny(rule) => Some((*rule, denial(*change))),
        _ => None,
    }));
    if let Some((rule, (why, advice))) = denials.iter().flatten().next() {
        let other = "another ref of this push was refused";
        let reasons = Vec::from_iter(denials.iter().map(|denial| denial.map_or(other, |(_, (why, _))| why)));
        return Err(refuse(&reasons, why, advice, Some(rule)));
    }
    let project = git.project.clone();
    search(repository, &scan_context, &push, move |scan_context, push| {
        let leaks::PushedObjects { ids, is_whole } =
            leaks::in_pack(scan_context, push, &mut LazyStore::new(project.clone(), push))?;
        project.iter().try_for_each(|project| project.note_push(&ids, is_whole)).map_err(leaks::unsearched)
    })
    .await?;
    let rules = verdicts.iter().map(|verdict| match verdict {
        GitVerdict::Allow(rule) => Some(*rule),
        _ => None,
    });
    let rules: Option<Vec<_>> = rules.collect();
    if rules.is_none()
        && !prompt_context.is_approved
        && let Err(declined) =
            git.run.ask(prompt(repository, &refs, &push.commands.options, prompt_context)).await
    {
        let why = format!("no [[git]] rule covers the push, and {declined}");
        let advice =
            format!("The user can add a [[git]] rule with repo = \"{repository}\" and the refs in `push`.");
        return Err(refuse(&vec![&*why; refs.len()], &why, &advice, None));
    }
    let rule = rules.and_then(|rules| rules.first().copied().cloned());
    Ok(ApprovedPush { replay: PushReplay::of(push.clone()), rule })
}

/// Runs a search beside the other traffic, and words its refusal for git.
async fn search(
    repository: &Repository,
    scan_context: &ScanContext,
    push: &Arc<Push>,
    work: impl FnOnce(&mut ScanContext, &Arc<Push>) -> Result<(), Refusal> + Send + 'static,
) -> Result<(), Refusal> {
    let (mut scan_context, held) = (scan_context.clone(), push.clone());
    let searched = spawn_blocking(move || work(&mut scan_context, &held)).await;
    searched.unwrap_or_else(|error| Err(leaks::unsearched(error.into()))).map_err(|found| {
        let advice = match found.reason {
            Reason::Exfil => {
                "Take the secret out of every commit that is pushed; a later commit that removes it is not enough. \
                 If it is no secret, the user can add its fingerprint to `waive` under [exfil]."
            }
            Reason::Unreadable => r#"The user can set unreadable = "allow" under [exfil]."#,
            _ => "Leave that out, or let the user push it from outside the jail.",
        };
        let advice = format!("egressjail refused this push, and none of it was sent. {advice}");
        Refusal {
            report: push.commands.rejection(&vec![&*found.detail; push.commands.updates.len()], &advice),
            detail: format!("the push to {repository} did not go: {}", found.detail),
            ..found
        }
    })
}

fn denial(change: Change) -> (&'static str, &'static str) {
    match change {
        Change::Delete => {
            ("deleting is not allowed", "The user can set delete = true or \"ask\" in that rule.")
        }
        Change::Unknown => (
            "cannot tell whether this is a force",
            "Fetch the ref's history into the project (git fetch, with --unshallow if it is shallow) and push \
             from there, or push to a new branch.",
        ),
        _ => (
            "force is not allowed",
            "Add commits on top of the remote's, or push under a new name. The user can set force = true or \
             \"ask\" in that rule.",
        ),
    }
}

/// What the ids alone say.
fn change_from_ids(Update { old, new, name }: &Update) -> Change {
    match () {
        () if new.is_zero() => Change::Delete,
        () if old.is_zero() => Change::Create,
        () if old == new => Change::FastForward,
        () if name.starts_with("refs/tags/") => Change::Force,
        () => Change::Unknown,
    }
}

async fn changes(git: &GitGate, repository: &Repository, push: &Arc<Push>) -> Vec<Change> {
    let updates = &push.commands.updates;
    let evident = Vec::from_iter(updates.iter().map(change_from_ids));
    let matters = |(update, &change): (&Update, &Change)| {
        change == Change::Unknown
            && !matches!(git.run.policy().decide_push(repository, &update.name, change), GitVerdict::Allow(_))
    };
    let Some(project) = git.project.clone().filter(|_| updates.iter().zip(&evident).any(matters)) else {
        return evident;
    };
    let (push, mut changes) = (push.clone(), evident.clone());
    let walked = spawn_blocking(move || {
        let hash = push.commands.hash();
        let mut store = LazyStore::new(Some(project), &push);
        let commits =
            Objects::new(push.pack()?, hash, &[ObjectKind::Commit], &mut store, Instant::now() + WALK_WAIT)?;
        let mut history = History::new(commits, &push.commands.shallow);
        for (update, change) in push.commands.updates.iter().zip(&mut changes) {
            if *change == Change::Unknown {
                *change = history.change(update.old, update.new);
            }
        }
        io::Result::Ok(changes)
    });
    walked.await.ok().and_then(Result::ok).unwrap_or(evident)
}

/// Most pushes hold every commit that the walk needs, and then no program is run.
struct LazyStore {
    project: Option<Arc<dyn Project>>,
    hash: Hash,
    store: Option<Box<dyn Store>>,
    failures: usize,
}

impl LazyStore {
    fn new(project: Option<Arc<dyn Project>>, push: &Push) -> Self {
        Self { project, hash: push.commands.hash(), store: None, failures: 0 }
    }
}

impl Store for LazyStore {
    /// What cannot be read is missing, which never lets more through.
    fn read(&mut self, id: &Id, wanted: &[ObjectKind]) -> io::Result<Option<(ObjectKind, Vec<u8>)>> {
        while let Some(project) = self.project.as_ref().filter(|_| self.failures < MAX_STORE_FAILURES) {
            let store = self.store.take().map_or_else(|| project.objects(self.hash), Ok);
            match store.and_then(|store| self.store.insert(store).read(id, wanted)) {
                Ok(object) => return Ok(object),
                Err(_) => (self.store, self.failures) = (None, self.failures + 1),
            }
        }
        Ok(None)
    }
}

/// What destroys comes first, so that no number of harmless refs can push it out of view.
fn labels(refs: &[(&str, Change)]) -> Vec<String> {
    let mut refs = refs.to_vec();
    refs.sort_by_key(|(_, change)| is_harmless(*change));
    let label = |(name, change): (&str, Change)| match change {
        Change::Create | Change::FastForward => name.to_owned(),
        Change::Force => format!("{name} (force)"),
        Change::Unknown => format!("{name} (may be a force)"),
        Change::Delete => format!("{name} (delete)"),
    };
    refs.into_iter().map(label).collect()
}

fn is_harmless(change: Change) -> bool {
    matches!(change, Change::Create | Change::FastForward)
}

fn named(labels: &[String]) -> String {
    match labels.split_at_checked(MAX_NAMED_REFS) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => labels.join(", "),
    }
}

/// The keys that "always" saves for a push. A force asked before the answer, and must not be refused because of it.
pub(crate) fn saved_push(names: &[&str]) -> String {
    format!("push = {names:?}\nforce = \"ask\"")
}

fn prompt(
    repository: &Repository,
    refs: &[(&str, Change)],
    options: &[String],
    prompt_context: PromptContext,
) -> Prompt {
    let (labels, mut details) = (labels(refs), prompt_context.details);
    let destroys = !refs.iter().all(|(_, change)| is_harmless(*change));
    details.warnings.extend(destroys.then(|| "this push can remove commits from the remote".into()));
    details.warnings.extend((!options.is_empty()).then(|| format!("push options: {}", named(options))));
    let name = repository.to_string();
    let is_plain = |name: &str| {
        name.len() <= MAX_SAVED_NAME_BYTES
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+:~".contains(c))
    };
    let names = Vec::from_iter(refs.iter().map(|(name, _)| *name));
    let can_save = !destroys && is_plain(&name) && names.iter().all(|name| is_plain(name));
    Prompt {
        kind: prompt_context.kind,
        summary: format!("git push to {name}: {}", named(&labels)),
        subject: format!("push {name} {:?} {labels:?} {options:?}", details.user),
        implies: Vec::new(),
        shared: false,
        always: can_save.then(|| format!("[[git]]\nrepo = {name:?}\n{}\n", saved_push(&names))),
        details: Details { repository: Some(name), refs: labels, ..details },
    }
}
