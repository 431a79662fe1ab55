//! Asks the forge what an id stands for. Its spelling proves nothing, since the jail can make one up.

use std::collections::HashMap;

use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use policy::Permit;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::action::{RefName, Subject};
use super::limits::{FORGE_LOOKUP_WAIT, MAX_FORGE_LOOKUPS, MAX_KNOWN_IDS, MAX_LOOKUP_REPLY_BYTES};
use super::route::Route;
use crate::message::body::RequestBody;
use crate::refusal::{Reason, Refusal, place};
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use crate::secrets::bound::BoundSecret;
use crate::upstream::client::UpstreamClient;

const NODE_QUERY: &str = "query($id: ID!) { node(id: $id) { __typename
    ... on Repository { nameWithOwner }
    ... on RepositoryNode { repository { nameWithOwner } }
    ... on Issue { title }
    ... on PullRequest { title baseRefName headRefName headRepository { nameWithOwner } }
    ... on Ref { prefix name repository { nameWithOwner } }
    ... on PullRequestReviewThread { repository { nameWithOwner } }
    ... on Label { repository { nameWithOwner } }
    ... on Commit { repository { nameWithOwner } }
    ... on Release { repository { nameWithOwner } }
    ... on CheckRun { repository { nameWithOwner } }
    ... on CheckSuite { repository { nameWithOwner } }
    ... on WorkflowRun { checkSuite { repository { nameWithOwner } } }
    ... on DiscussionComment { discussion { repository { nameWithOwner } } } } }";
/// Where the forges' answers have a repository's path.
#[rustfmt::skip]
const PATH_POINTERS: [&str; 6] = [
    "/nameWithOwner", "/repository/nameWithOwner", "/checkSuite/repository/nameWithOwner",
    "/discussion/repository/nameWithOwner", "/full_name", "/path_with_namespace",
];

/// What does not change about a subject.
#[derive(Clone)]
pub struct Located {
    /// Of its repository.
    pub path: String,
    pub is_pull_request: bool,
    pub title: Option<String>,
}

/// The answers so far, by the server and the subject. Branches are not kept, since a pull request's can change.
#[derive(Default)]
pub struct KnownIds(Mutex<HashMap<(String, Subject), Located>>);

/// Makes lookups for one request, on its connection and with its credential.
pub struct Lookup<'a> {
    pub to: &'a Destination,
    pub upstream: &'a UpstreamClient,
    pub known: &'a KnownIds,
    pub permit: &'a Permit,
    pub secrets: Vec<&'a BoundSecret>,
    pub head: &'a Parts,
    pub route: &'a Route,
    pub count: usize,
}

fn text(value: &Value, pointers: &[&str]) -> Option<String> {
    pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str()).map(Into::into)
}

impl Lookup<'_> {
    /// `None` if the forge does not know the subject, or if that is in no repository.
    pub async fn locate(&mut self, subject: &Subject) -> Result<Option<Located>, Refusal> {
        let key = (place(&self.to.host, self.to.port), subject.clone());
        let known = self.known.0.lock().get(&key).cloned();
        let answer = match subject {
            _ if known.is_some() => return Ok(known),
            Subject::Path(path) => {
                return Ok(Some(Located { path: path.clone(), is_pull_request: false, title: None }));
            }
            Subject::Numbered(path) => self.send(path, None).await?,
            Subject::Node(_) => self.node(subject).await?,
        };
        let Some(path) = text(&answer, &PATH_POINTERS) else { return Ok(None) };
        let is_pull_request = answer["__typename"] == "PullRequest";
        let located = Located { path, is_pull_request, title: text(&answer, &["/title"]) };
        let mut known = self.known.0.lock();
        if known.len() == MAX_KNOWN_IDS {
            known.clear();
        }
        known.insert(key, located.clone());
        Ok(Some(located))
    }

    /// Where a ref is, and its full name. Either is `None` if the forge does not say. The whole is `None` if no ref
    /// would change.
    pub async fn resolve_ref(
        &mut self,
        subject: &Subject,
        name: &RefName,
    ) -> Result<Option<(Option<Located>, Option<String>)>, Refusal> {
        let mut located = self.locate(subject).await?;
        let answer = match name {
            RefName::Given(name) => return Ok(Some((located, Some(name.clone())))),
            _ if located.is_none() => return Ok(Some((None, None))),
            RefName::Default(path)
            | RefName::Base(Some(path))
            | RefName::Head(Some(path))
            | RefName::HeadIfRemoved(path) => self.send(path, None).await?,
            RefName::Itself | RefName::Base(None) | RefName::Head(None) => self.node(subject).await?,
        };
        let branch = |pointers: &[&str]| text(&answer, pointers).map(|name| format!("refs/heads/{name}"));
        let is_removed =
            ["force_remove_source_branch", "should_remove_source_branch"].map(|key| answer[key] == true);
        let full = match name {
            RefName::HeadIfRemoved(_) if is_removed == [false; 2] => return Ok(None),
            RefName::Default(_) => branch(&["/default_branch"]),
            RefName::Base(_) => branch(&["/baseRefName", "/base/ref", "/target_branch"]),
            RefName::Head(_) | RefName::HeadIfRemoved(_) => {
                // The branch may be in a fork.
                let fork = text(&answer, &["/headRepository/nameWithOwner", "/head/repo/full_name"]);
                let numbered = |id| Subject::Numbered(format!("{}/projects/{id}", self.route.root));
                located = match fork.map(Subject::Path).or(answer["source_project_id"].as_u64().map(numbered))
                {
                    Some(source) => self.locate(&source).await?,
                    None => None,
                };
                branch(&["/headRefName", "/head/ref", "/source_branch"])
            }
            _ => text(&answer, &["/prefix"])
                .zip(text(&answer, &["/name"]))
                .map(|(prefix, name)| prefix + &name),
        };
        let title = text(&answer, &["/title"]);
        Ok(Some((located.map(|located| Located { title, ..located }), full)))
    }

    async fn node(&mut self, subject: &Subject) -> Result<Value, Refusal> {
        let Subject::Node(id) = subject else { return Ok(Value::Null) };
        let (route, query) = (self.route, json!({ "query": NODE_QUERY, "variables": { "id": id } }));
        Ok(self.send(&route.root, Some(query.to_string())).await?["data"]["node"].clone())
    }

    /// The JSON of a successful answer, or else `null`.
    async fn send(&mut self, path: &str, body: Option<String>) -> Result<Value, Refusal> {
        self.count += 1;
        if self.count > MAX_FORGE_LOOKUPS {
            let detail =
                format!("it is too large, since it names over {MAX_FORGE_LOOKUPS} things by their ids");
            return Err(Refusal::new(Reason::Graphql, detail));
        }
        let mut record = PendingEvent::new(&self.to.run, &self.to.host, self.to.port);
        record.allowed_by = Some(self.permit.rule().clone());
        let late =
            |_| Err(Refusal::new(Reason::Upstream, "the forge did not say in time what the call acts on"));
        let answer =
            timeout(FORGE_LOOKUP_WAIT, self.exchange(path, body, &mut record)).await.unwrap_or_else(late);
        record.refusal = answer.as_ref().err().cloned();
        answer
    }

    async fn exchange(
        &self,
        path: &str,
        body: Option<String>,
        record: &mut PendingEvent<'_>,
    ) -> Result<Value, Refusal> {
        let mut request = Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(path)
            .header(HOST, place(&self.to.host, self.to.port))
            .header(USER_AGENT, "egressjail")
            .header(ACCEPT, "application/json");
        for name in [AUTHORIZATION.as_str(), "private-token", "job-token"] {
            for value in self.head.headers.get_all(name) {
                request = request.header(name, value);
            }
        }
        if let Some(body) = &body {
            request = request.header(CONTENT_TYPE, "application/json").header(CONTENT_LENGTH, body.len());
        }
        let Ok((mut head, ())) = request.body(()).map(Request::into_parts) else { return Ok(Value::Null) };
        (record.request, record.reads) = (Some((head.method.clone(), head.uri.clone())), true);
        let ready = self.upstream.ready_connection(self.permit).await?;
        for secret in &self.secrets {
            if let Some(permit) = secret.rule().permit(self.permit, self.to.tls, head.method.as_str(), path) {
                let sent = secret.substitute(permit, &mut head, None).await;
                if sent.map_err(|error| Refusal::new(Reason::Secret, error.to_string()))?.is_some() {
                    record.secret = Some(secret.name().to_owned().into());
                }
            }
        }
        let mut body = body.map(|text| {
            let mut body = RequestBody::default();
            body.replace(text.into());
            body
        });
        let reply = self.upstream.send(self.permit, ready, head, &mut body).await?;
        let status = *record.status.insert(reply.status());
        if status.is_server_error()
            || [StatusCode::UNAUTHORIZED, StatusCode::TOO_MANY_REQUESTS].contains(&status)
        {
            let detail = format!("the forge was asked what the call acts on, and answered {status}");
            return Err(Refusal::new(Reason::Upstream, detail));
        }
        let bytes = Limited::new(reply.into_body(), MAX_LOOKUP_REPLY_BYTES).collect().await;
        let bytes = bytes.ok().filter(|_| status.is_success()).map(|it| it.to_bytes()).unwrap_or_default();
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }
}
