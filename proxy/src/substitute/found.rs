//! Credentials that no policy binds. The jail has a placeholder for each, and the first request that carries one
//! asks the user whether the real value may go to that host, in that place.
//!
//! If the host is unlisted, the same answer opens it. Nothing is asked when `secret` is locked.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderName, SEC_WEBSOCKET_PROTOCOL};
use hyper::http::request::Parts;
use memchr::memmem;
use percent_encoding::percent_decode;
use policy::{Host, Permit, SecretRule};

use crate::decide::key_names::{NameKind, classify, folded};
use crate::event::{Event, Kind, Outcome};
use crate::limits::MAX_KEY_LEAD_BYTES;
use crate::message::fields::Fields;
use crate::message::head::{basic_pair, split_at_first};
use crate::message::sigv4::SigV4Header;
use crate::prompt::{Details, Prompt};
use crate::refusal::{Reason, Refusal, place};
use crate::run::RunState;
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use crate::secrets::bound::BoundSecret;
use crate::secrets::found::Found;

/// How the names of an AWS key's three parts differ, and what `aws` calls each.
const AWS_PARTS: [(&str, &str); 3] =
    [("ACCESS_KEY_ID", "key_id"), ("SECRET_ACCESS_KEY", "secret_key"), ("SESSION_TOKEN", "session_token")];

/// A found credential's placeholder in one place of a request.
pub(crate) struct CarriedPlaceholder {
    found: Arc<Found>,
    header: Option<HeaderName>,
    /// One, or the parts of an AWS key.
    secrets: Vec<BoundSecret>,
    /// The policy's tables that would bind it there.
    tables: String,
}

/// What became of the placeholders in a request.
#[derive(Default)]
pub(crate) struct FoundDecisions {
    pub approved: Vec<BoundSecret>,
    /// Why one was left out.
    withheld: Option<String>,
}

pub(crate) fn carried(
    Destination { run, host, port, .. }: &Destination,
    head: &Parts,
    fields: &Fields,
) -> Vec<CarriedPlaceholder> {
    let all = run.vault.found();
    if all.is_empty() {
        return Vec::new();
    }
    let find = |text: &[u8]| (!text.is_empty()).then(|| all.get(str::from_utf8(text).ok()?))?;
    let bind = |found: &Arc<Found>, line: String| {
        let (rule, table) = SecretRule::for_found(found.value.name(), &place(host, *port), &line)?;
        Some((BoundSecret::new(rule, found.value.clone()), table))
    };
    let carry = |found: &Arc<Found>, header, bound: Vec<(BoundSecret, String)>| {
        let (secrets, tables): (Vec<_>, String) = bound.into_iter().unzip();
        (!secrets.is_empty()).then(|| CarriedPlaceholder { found: found.clone(), header, secrets, tables })
    };
    if let Some(id) = SigV4Header::of(head).and_then(|claim| find(claim.key_id.as_bytes())) {
        let part = |(word, part): &(&str, &str)| {
            let name = id.value.name().replace(AWS_PARTS[0].0, word);
            bind(all.values().find(|it| it.value.name() == name)?, format!("aws = \"{part}\""))
        };
        let is_named = id.value.name().contains(AWS_PARTS[0].0);
        return Vec::from_iter(carry(
            id,
            None,
            AWS_PARTS.iter().filter(|_| is_named).filter_map(part).collect(),
        ));
    }
    let mut carried = Vec::new();
    for (name, line) in &head.headers {
        let pair = basic_pair(line.as_bytes()).unwrap_or_default();
        let (user, password) = split_at_first(&pair, b':');
        let is_listing = name == SEC_WEBSOCKET_PROTOCOL;
        let words = line.as_bytes().rsplit(|byte| b" =:\",".contains(byte)).filter(|word| !word.is_empty());
        let words = words.take(if is_listing { usize::MAX } else { 1 });
        // There a label and a dot may come first.
        let words =
            words.flat_map(|word| [word, if is_listing { split_at_first(word, b'.').1 } else { b"" }]);
        for found in words.chain([user, password]).filter_map(find) {
            let bound = bind(found, format!("header = [\"{name}\"]"));
            carried.extend(carry(found, Some(name.clone()), Vec::from_iter(bound)));
        }
    }
    for parameter in head.uri.query().into_iter().flat_map(|query| query.split('&')) {
        let (name, value) = split_at_first(parameter.as_bytes(), b'=');
        if let Some(found) = find(&Vec::from_iter(percent_decode(value))) {
            let bound = bind(found, format!("query = [{:?}]", percent_decode(name).decode_utf8_lossy()));
            carried.extend(carry(found, None, Vec::from_iter(bound)));
        }
    }
    // The services whose keys have a known form take them in headers, and might store one that came in a path.
    let path = head.uri.path();
    for (start, found) in
        in_path(path, find).filter(|(_, it)| scan::form_of(it.value.shown().as_bytes()).is_none())
    {
        let bound = bind(found, format!("path_prefix = [{:?}]", &path[..start]));
        carried.extend(carry(found, None, Vec::from_iter(bound)));
    }
    for (name, value) in fields.iter().filter(|_| path.len() <= MAX_KEY_LEAD_BYTES) {
        if let Some(found) =
            find(value.as_bytes()).filter(|_| classify(&folded(name.as_bytes())) != NameKind::Plain)
        {
            let bound = bind(found, format!("field = [{:?}]", format!("{path} {name}")));
            carried.extend(carry(found, None, Vec::from_iter(bound)));
        }
    }
    carried.retain(|it| it.secrets[0].is_wanted_anywhere(head, fields));
    carried
}

/// The placeholders that end a segment of `path`, each with where it starts. Telegram puts `bot` and an id before its own.
fn in_path<'a>(
    path: &str,
    find: impl Fn(&[u8]) -> Option<&'a Arc<Found>>,
) -> impl Iterator<Item = (usize, &'a Arc<Found>)> {
    let keys =
        path.split('/').flat_map(|segment| [Some(segment), segment.split_once(':').map(|(_, key)| key)]);
    keys.flatten().filter_map(move |key| {
        let start = key.as_ptr().addr() - path.as_ptr().addr();
        Some((start, find(key.as_bytes()).filter(|_| start <= MAX_KEY_LEAD_BYTES)?))
    })
}

impl CarriedPlaceholder {
    /// Why the user is not even asked.
    pub fn objection(&self, Destination { run, host, tls, .. }: &Destination) -> Option<String> {
        match run.policy().locks().on("secret") {
            _ if !tls => Some("the request is not encrypted".into()),
            Some(lock) => Some(lock),
            None if !self.found.suits(host) => Some(format!("it is for {}", self.found.domains.join(", "))),
            None => None,
        }
    }

    pub fn prompt(&self, host: &Host, port: u16) -> Prompt {
        let (label, places) = (&self.found.label, &self.secrets[0].rule().places);
        Prompt {
            kind: Kind::Secret,
            summary: format!("Send your secret {label} to {}, in {places}?", place(host, port)),
            details: Details {
                host: Some(host.to_string()),
                port: Some(port),
                secret: Some(self.found.value.name().into()),
                ..Details::default()
            },
            subject: self.tables.clone(),
            implies: Vec::new(),
            shared: true,
            always: Some(self.tables.clone()),
        }
    }

    /// Completes "The user can ...".
    fn fixes(&self, tls: bool) -> String {
        let bind = format!("add this to the policy: {}", self.tables.trim_end().replace('\n', " / "));
        let fixes = Vec::from_iter(tls.then_some(bind).into_iter().chain(self.found.how_to_pass()));
        if fixes.is_empty() { "use HTTPS".into() } else { fixes.join(", or ") }
    }

    /// Adds to the refusal of an unlisted host what else the request needs, or allowing the host would only lead to a
    /// second refusal.
    pub fn add_hint(&self, mut refusal: Refusal, to: &Destination) -> Refusal {
        let (policy, name) = (to.run.policy(), self.found.value.name());
        let mut bindings = policy.found_bindings().iter().chain(policy.secrets());
        let is_bound = bindings.any(|rule| rule.name == name && rule.binds(&to.host, to.port));
        if refusal.reason == Reason::Unlisted && !is_bound {
            let (label, fixes) = (&self.found.label, self.fixes(to.tls));
            refusal.detail +=
                &format!(". It also needs the withheld secret {label}, for which the user can {fixes}");
        }
        refusal
    }

    fn is_bound(&self, Destination { run, tls, .. }: &Destination, permit: &Permit, head: &Parts) -> bool {
        let policy = run.policy();
        self.secrets.iter().map(BoundSecret::rule).all(|wanted| {
            policy.found_bindings().iter().any(|rule| {
                rule.name == wanted.name
                    && rule.places.include(&wanted.places)
                    && rule.permit(permit, *tls, head.method.as_str(), head.uri.path()).is_some()
            })
        })
    }
}

/// Asks about each placeholder that the policy does not bind. One that may not go is taken out of its header, since
/// many servers, package registries among them, serve a request with no credential and refuse a wrong one.
pub(crate) async fn settle(
    to: &Destination,
    carried: Vec<CarriedPlaceholder>,
    permit: &Permit,
    (head, fields): (&mut Parts, &Fields),
    record: &mut PendingEvent<'_>,
) -> FoundDecisions {
    let (Destination { run, host, port, .. }, mut settled) = (to, FoundDecisions::default());
    // An agent's key in a shell is both declared and offered, and where its table lets it go nothing is asked.
    let is_declared = |one: &CarriedPlaceholder| {
        to.bound.secrets(run).any(|secret| {
            secret.placeholder() == one.found.value.shown()
                && secret.rule().permit(permit, to.tls, head.method.as_str(), head.uri.path()).is_some()
                && secret.is_wanted_anywhere(head, fields)
        })
    };
    let undeclared = Vec::from_iter(carried.into_iter().filter(|one| !is_declared(one)));
    for one in undeclared {
        let objection = match one.objection(to) {
            _ if one.is_bound(to, permit, head) => None,
            Some(objection) => Some(objection),
            None => {
                let mut prompt = one.prompt(host, *port);
                prompt.details.warnings = run.policy().lookalike_warnings(host);
                record.refusal = Some(Refusal::abandoned());
                let answer = run.ask(prompt).await;
                record.refusal = None;
                answer.err().map(|why| why.to_string())
            }
        };
        let Some(objection) = objection else {
            settled.approved.extend(one.secrets);
            continue;
        };
        if let Some(name) = &one.header {
            head.headers.remove(name);
        }
        settled.withheld = Some(format!(
            "the secret {} was not sent to {}, since {objection}. The user can {}",
            one.found.label,
            place(host, *port),
            one.fixes(to.tls)
        ));
    }
    settled
}

impl FoundDecisions {
    /// Whether one of the approved credentials is a login, as git sends it.
    pub fn has_login(&self) -> bool {
        self.approved.iter().any(|secret| secret.rule().places.has_header(AUTHORIZATION.as_str()))
    }

    /// For a request that carried no credential and was turned down. No placeholder is replaced amid other text,
    /// since a server could store that and show it again.
    pub fn note_misplaced(
        &mut self,
        Destination { run, host, port, .. }: &Destination,
        path: &str,
        body: &[u8],
    ) {
        let all = run.vault.found();
        let is_in = |text: &[u8]| {
            all.iter()
                .find(|(shown, found)| found.suits(host) && memmem::find(text, shown.as_bytes()).is_some())
        };
        let misplaced =
            [("path", path.as_bytes()), ("body", body)].map(|(part, text)| Some((part, is_in(text)?.1)));
        if let Some((part, found)) =
            misplaced.into_iter().flatten().next().filter(|_| self.withheld.is_none())
        {
            self.withheld = Some(format!(
                "the secret {} was not sent to {}, since its placeholder was in a part of the request's {part} \
                 where keys do not go. It works in a header, the query, or a field such as client_secret \
                 of a POST whose Content-Type says form or JSON{}",
                found.label,
                place(host, *port),
                found.how_to_pass().map(|fix| format!(", or the user can {fix}")).unwrap_or_default()
            ));
        }
    }

    /// A server that misses the credential would only say that it is wrong, so the jail gets the real cause.
    pub fn explain(
        &self,
        Destination { run, host, port, .. }: &Destination,
        status: StatusCode,
    ) -> Result<(), Refusal> {
        match (&self.withheld, status) {
            (Some(why), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(Refusal::new(Reason::Unbound, why))
            }
            (Some(why), _) if status.is_client_error() => {
                note_unsent(run, Kind::Http, host, *port, why);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Tells the user why a login to a database or the like is about to fail.
pub fn note_tcp_passwords(run: &RunState, host: &Host, port: u16) {
    if !run.vault.databases.at(host, port).is_empty() {
        return;
    }
    for found in run.vault.found().values().filter(|found| found.is_for_tcp && found.suits(host)) {
        let fix = found.how_to_pass().map(|fix| format!(". You can {fix}")).unwrap_or_default();
        let why = format!(
            "the password of {} is a placeholder, which this connection cannot use{fix}",
            found.label
        );
        note_unsent(run, Kind::Tcp, host, port, &why);
    }
}

fn note_unsent(run: &RunState, kind: Kind, host: &Host, port: u16, why: &str) {
    run.log.record(&Event {
        reason: Some(Reason::Secret.word()),
        detail: Some(why),
        ..Event::new(kind, Outcome::Strip, host, port)
    });
}
