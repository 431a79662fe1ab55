//! Git LFS. Its files travel before the push that names them, so an upload is judged as a push of its own.

use hyper::Method;
use hyper::http::request::Parts;
use policy::{GitVerdict, LfsBatch, Origin, Repository};

use super::GitGate;
use super::commands::is_ref_name;
use super::limits::MAX_APPROVED_UPLOADS;
use crate::event::Kind;
use crate::long_work::{Cost, off_thread};
use crate::message::body::RequestBody;
use crate::prompt::{Details, Prompt};
use crate::refusal::{Reason, Refusal};

/// The hex digits of a SHA-256.
const ID_BYTES: usize = 64;

/// Whether the batch is an upload, which is then allowed.
pub async fn batch(
    git: &GitGate,
    repository: &Repository,
    details: Details,
    only_reads: bool,
    head: &Parts,
    body: &mut Option<RequestBody>,
) -> Result<bool, Refusal> {
    let batch = match body {
        Some(body) if matches!(crate::message::coding::declared(&head.headers), Ok(None)) => {
            let sent = body.gather(&git.run.gather_slots).await?;
            off_thread(Cost::of_reading(sent.len()), move || Ok(LfsBatch::parse(&sent))).await?
        }
        _ => None,
    };
    let batch =
        batch.ok_or_else(|| Refusal::new(Reason::Protocol, "it is not a batch as git-lfs writes one"))?;
    if batch.downloads() {
        let port = details.port.unwrap_or_default();
        return match git.run.policy().decide_fetch(repository.host(), port, Some(repository)) {
            GitVerdict::Deny(rule) => Err(Refusal::unfetchable(rule)),
            _ => Ok(false),
        };
    }
    if only_reads {
        return Err(Refusal::new(
            Reason::ReadOnly,
            "the host is open only for reading, and this is an LFS upload",
        ));
    }
    let name = batch.ref_name().filter(|name| is_ref_name(name));
    if git.run.policy().allows_upload(repository, name).is_none() {
        let details = Details { refs: Vec::from_iter(name.map(Into::into)), ..details };
        let what = name.map_or("upload files".into(), |name| format!("upload files for {name}"));
        ask(git, repository, details, &what).await?;
        let uploads = &mut git.approved.lock().uploads;
        let room = MAX_APPROVED_UPLOADS.saturating_sub(uploads.len());
        let ids = batch.ids().filter(|id| id.len() == ID_BYTES).take(room);
        uploads.extend(ids.map(|id| (repository.clone(), id.to_owned())));
    }
    Ok(true)
}

/// A file's content, or a lock.
pub async fn write(
    git: &GitGate,
    repository: &Repository,
    details: Details,
    head: &Parts,
) -> Result<Option<Origin>, Refusal> {
    let policy = git.run.policy();
    let rule = policy.allows_upload(repository, None);
    let is_approved = |id: &str| git.approved.lock().uploads.contains(&(repository.clone(), id.into()));
    if rule.is_none() && !head.uri.path().split('/').any(is_approved) {
        let what = if head.method == Method::PUT { "upload files" } else { "change locks or files" };
        ask(git, repository, details, what).await?;
    }
    Ok(rule.cloned())
}

async fn ask(git: &GitGate, repository: &Repository, details: Details, what: &str) -> Result<(), Refusal> {
    let summary = format!("git LFS push to {repository}: {what}");
    let details = Details { repository: Some(repository.to_string()), ..details };
    let prompt = Prompt {
        implies: Vec::new(),
        kind: Kind::Http,
        subject: summary.clone(),
        summary,
        details,
        shared: false,
        always: None,
    };
    git.run.ask(prompt).await.map_err(|declined| {
        Refusal::new(Reason::Git, format!("no [[git]] rule lets LFS {what} in {repository}, and {declined}"))
    })
}
