//! One HTTP request of any version, from the decision to the log. Nothing else decides on a request.

pub mod connection;
mod google_token;
mod token_endpoint;

use std::pin::pin;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use policy::{Permit, Verdict};

use crate::decide::consent::ConsentRequest;
use crate::decide::minting;
use crate::decide::names::{check_names, name_host};
use crate::decide::provider_fetch::ProviderFetchCheck;
use crate::event::Kind;
use crate::exfil::body::LateRefusal;
use crate::exfil::head::StrippedHead;
use crate::exfil::issued_tokens::TokenCollector;
use crate::exfil::{self, Remedy, ScanContext};
use crate::forge;
use crate::git;
use crate::limits::MAX_FORM_BYTES;
use crate::mcp::{self, reply::MaybeFiltered};
use crate::message::body::{RequestBody, drain};
use crate::message::fields::Fields;
use crate::message::head::{check_framing, judged, keep_upstream_open, narrow_encodings};
use crate::refusal::{Reason, Refusal, permit};
use crate::registry;
use crate::reply::rejection::SentValues;
use crate::reply::upgrade::{self, ClientChecks, UpgradeOffer};
use crate::reply::{self, Exposure};
use crate::run::destination::Destination;
use crate::run::record::PendingEvent;
use crate::substitute::aws;
use crate::substitute::cloud::{self, CarriedLogin};
use crate::substitute::found::{self, CarriedPlaceholder};
use crate::substitute::off_path;
use connection::{Connection, strip_proxy_headers};

/// Answers one request, with the upstream's reply or a refusal, and logs it.
pub async fn serve(
    connection: &Connection,
    request: Request<Incoming>,
) -> Response<Either<MaybeFiltered, String>> {
    let Destination { run, host, port, .. } = &connection.to;
    let (mut head, body) = request.into_parts();
    let mut body = RequestBody::of(body);
    let awaits_continue = body.is_some() && head.headers.contains_key(EXPECT);
    let is_head = head.method == Method::HEAD;
    let mut record = PendingEvent::new(run, host, *port);
    let (registries, mut registry_call) = (&connection.proxy.registries, None);
    let outcome = async {
        strip_proxy_headers(connection, &mut head)?;
        run.refresh_indexes().await;
        registry_call = registries.call(&connection.to, &mut head, body.is_some());
        let scan_context = ScanContext::new(run, Kind::Http, host, *port);
        let stripped = exfil::head::strip(&scan_context, &connection.last_head, &mut head, body.is_some())?;
        registry_call.as_ref().inspect(|call| call.reveal(&mut head));
        record.request = Some((head.method.clone(), head.uri.clone()));
        if let Some(answer) = registries.stand_in_token(&connection.to, &head, &mut record) {
            return Ok(answer.map(Either::Right));
        }
        if let Some(answer) = google_token::intercept(&connection.to, &head, &mut body, &mut record).await? {
            return Ok(answer.map(Either::Right));
        }
        if let Some(answered) = token_endpoint::intercept(connection, &head, &mut body, &mut record).await {
            return Ok(answered?.map(Either::Right));
        }
        let call = registry_call.as_deref_mut();
        let response =
            forward(connection, head, &mut body, &mut record, scan_context, stripped, call).await?;
        Ok::<_, Refusal>(response.map(Either::Left))
    }
    .await;
    let response = match outcome {
        Ok(response) => response,
        Err(mut refusal) => {
            registry_call.inspect(|call| call.explain(&mut refusal));
            if let Some(body) = body.filter(|_| !awaits_continue) {
                drain(body);
            }
            let response = record.refusal.insert(refusal).response(host, *port);
            response.map(|text| Either::Right(if is_head { String::new() } else { text }))
        }
    };
    record.status = Some(response.status());
    response
}

/// The steps of a request, in order.
async fn forward<'a>(
    connection: &'a Connection,
    mut head: Parts,
    body: &mut Option<RequestBody>,
    record: &mut PendingEvent<'a>,
    mut scan_context: ScanContext,
    stripped: StrippedHead,
    mut registry_call: Option<&mut registry::Call>,
) -> Result<Response<MaybeFiltered>, Refusal> {
    let Connection { proxy, to, upstream, dialled, sni, .. } = connection;
    let Destination { run, host, port, tls, .. } = to;
    let mut forge_call = forge::Call::of(to, &head, body.is_some());
    let forge_login = forge_call.as_ref().and_then(|call| call.login(to));
    // Whether a call to a forge has a credential is told by its head, so none may go in a field.
    let takes_fields = forge_call.is_none()
        && body.is_some()
        && (to.bound.secrets(run).any(|secret| secret.has_fields()) || !run.vault.found().is_empty());
    let fields = match body.as_mut().filter(|_| takes_fields) {
        Some(body) => Box::pin(Fields::read(&head, body)).await?,
        None => Fields::default(),
    };
    let carried = if forge_login.is_some() { Vec::new() } else { found::carried(to, &head, &fields) };
    let login = cloud::carried(to, &head).map(Box::new);
    let permit = decide_request(
        connection,
        &head,
        body.is_some(),
        &carried,
        login.as_deref(),
        (forge_call.as_deref_mut(), registry_call.as_deref()),
        record,
    )
    .await?;
    name_host(dialled, *port, &mut head);
    check_names(to, dialled, sni.as_ref(), &head)?;
    check_framing(&head)?;
    let mut found = match carried.is_empty() {
        true => found::FoundDecisions::default(),
        false => Box::pin(found::settle(to, carried, &permit, (&mut head, &fields), record)).await,
    };
    if let Some(login) = login {
        found.approved.extend(Box::pin(login.settle(to, &permit, &head, record)).await?);
    }
    found.approved.extend(forge_login);
    let (policy, bound) = (run.policy(), to.bound.holds_any() || !found.approved.is_empty());
    let secrets = || to.bound.secrets(run).chain(&found.approved);
    let is_model = policy.is_model_api(host, *port, head.uri.path(), bound);
    let remedy = if is_model { Remedy::OnlyStrip } else { Remedy::Strip };
    let remedy =
        if registry_call.as_ref().is_some_and(|call| call.writes()) { Remedy::Refuse } else { remedy };
    registry_call.as_ref().inspect(|call| call.conceal(&mut head));
    proxy.foreign_keys.check(to, &head)?;
    stripped.settle(&mut scan_context, remedy)?;
    record.allowed_by = Some(permit.rule().clone());
    proxy.budgets.charge_request(&permit, &mut head).await?;
    registry_call.as_ref().inspect(|call| call.reveal(&mut head));
    let inspected = bound || policy.inspects(host, *port);
    let offer = upgrade::offer(&mut head, inspected)?;
    // Rare steps are boxed, since each request would otherwise copy their room.
    let mut to_sign = None;
    if to.bound.signs || !found.approved.is_empty() {
        to_sign = Box::pin(aws::verify(to, secrets().collect(), &permit, &head, body)).await?.map(Box::new);
    }
    if let Some(request) = &to_sign {
        Box::pin(minting::check_aws(to, (request.signer(), request.service()), &head, body)).await?;
    }
    if minting::may_be_googles(host.name().unwrap_or_default(), head.uri.path()) {
        for secret in secrets().filter(|secret| secret.is_wanted_anywhere(&head, &fields)) {
            Box::pin(minting::check_google(to, secret, &head, body)).await?;
        }
    }
    // The scan edits the body in place only if nobody else holds it.
    drop(fields);
    git::http::check(&proxy.git, to, &permit, found.has_login(), &mut head, body, record).await?;
    // A conversation must go on without its secret, so it is signed as the scan leaves it.
    let will_sign = is_model && to_sign.is_some();
    let mut late_refusal = match body {
        Some(_) => {
            Box::pin(exfil::body::check(scan_context.clone(), remedy, will_sign, &mut head, body)).await?
        }
        None => LateRefusal::default(),
    };
    if let Some(call) = &mut forge_call {
        let (git, known, secrets) = (&*proxy.git, &proxy.forge_ids, secrets().collect());
        let context = forge::Context { git, known, to, upstream, permit: &permit, secrets };
        late_refusal.during(Box::pin(call.check(context, &mut head, body, record))).await?;
    }
    let listing = match mcp::applies(to, &head.headers) {
        true => {
            late_refusal.during(Box::pin(mcp::check(&proxy.mcp_streams, to, &mut head, body, record))).await?
        }
        false => None,
    };
    let mut sent = SentValues::default();
    if let Some(mut request) = to_sign {
        if let Some(body) = body.as_mut().filter(|_| will_sign) {
            Box::pin(request.hash_again(run, &mut head, body)).await?;
        }
        let name = request.signer().name().to_owned();
        sent = SentValues { values: Box::pin(request.sign(&mut head)).await?, have_signed: true };
        record.secret = Some(name.into());
    }
    if let Some(call) = &mut registry_call {
        Box::pin(call.authorize(&permit, &mut head, record)).await?;
    }

    let ready = upstream.ready_connection(&permit).await?;

    for secret in secrets() {
        if let Some(permit) = secret.rule().permit(&permit, *tls, head.method.as_str(), head.uri.path())
            && let Some(value) = secret
                .substitute(permit, &mut head, body.as_mut().filter(|_| takes_fields))
                .await
                .map_err(|error| Refusal::new(Reason::Secret, error.to_string()))?
        {
            sent.values.push(value);
            let name = secret.name();
            record.secret =
                Some(record.secret.take().map_or(name.to_owned(), |all| format!("{all},{name}")).into());
        }
    }
    let exposure = match (&record.secret, bound) {
        (Some(_), _) => Exposure::Sent,
        (None, true) => Exposure::Bound,
        (None, false) => Exposure::Unbound,
    };
    if exposure == Exposure::Sent {
        narrow_encodings(&mut head.headers);
    }

    let has_content = body.is_some() || offer != UpgradeOffer::None;
    // Some models answer without a key.
    let check = ((exposure == Exposure::Sent || is_model) && has_content)
        .then(|| ProviderFetchCheck::at(run, head.uri.path()))
        .flatten();
    if let Some((check, body)) = check.as_ref().zip(body.as_mut()) {
        late_refusal.during(Box::pin(check.body(&head.headers, body))).await?;
    }

    let off_path = (exposure == Exposure::Bound).then(|| off_path::explanation(to, &head)).flatten();
    let short_body = body.as_ref().and_then(RequestBody::whole).filter(|it| it.len() <= MAX_FORM_BYTES);
    keep_upstream_open(&mut head);
    proxy.dialer.upstream_proxy.address(&permit, &mut head)?;
    let mut response = late_refusal.during(pin!(upstream.send(&permit, ready, head, body))).await?;
    proxy.dialer.upstream_proxy.check_reply(&permit, &response)?;
    let sent_values = sent.judge(&response);
    if response.status().is_client_error() && exposure != Exposure::Sent && !is_model {
        let path = record.request.as_ref().map_or("", |(_, target)| target.path());
        found.note_misplaced(to, path, &short_body.unwrap_or_default());
    }
    found.explain(to, response.status())?;
    forge_call.map_or(Ok(()), |mut call| call.explain(response.status()))?;
    registry_call.map_or(Ok(()), |call| call.note_reply(&response))?;
    if let Some(refusal) = off_path.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
        return Err(refusal);
    }
    proxy.foreign_keys.note_cookies(to, response.headers());
    // Only now, since the vault may have gained a value while the reply was awaited.
    run.refresh_indexes().await;
    let scrubber = run.vault.scrubber(bound)?;
    let scrubber = scrubber.as_ref();
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        upgrade::accept(
            &mut response,
            offer,
            scrubber,
            ClientChecks { scan_context: scan_context.clone(), remedy, check },
        )?;
    }
    let mut response = reply::scrubbed(response, scrubber, exposure)?;
    let coding = crate::message::coding::declared(response.headers()).ok().flatten();
    response.body_mut().token_collector = TokenCollector::of(scan_context, response.headers(), coding);
    response.body_mut().sent_values = sent_values;
    Ok(match listing {
        Some(listing) => listing.filter(to, response),
        None => response.map(Either::Left),
    })
}

/// The policy's verdict on a request, or the user's where the policy asks.
async fn decide_request(
    Connection { proxy, to, opened, .. }: &Connection,
    head: &Parts,
    has_body: bool,
    carried: &[CarriedPlaceholder],
    login: Option<&CarriedLogin>,
    (forge_call, registry_call): (Option<&mut forge::Call>, Option<&registry::Call>),
    record: &mut PendingEvent<'_>,
) -> Result<Permit, Refusal> {
    let Destination { host, port, .. } = to;
    let request = judged(head, has_body);
    record.reads = request.only_reads();
    let verdict = match proxy.judge(host, *port, &request).await {
        allowed @ Verdict::Allow(_) => allowed,
        closed => Box::pin(proxy.git.open_new_remote(closed, (host, *port), &request, record)).await?,
    };
    let verdict = match registry_call {
        Some(call) => Box::pin(call.decide(verdict, &request, record)).await?,
        None => verdict,
    };
    if let Some(permit) = forge_call.and_then(|call| call.open(to, &verdict)) {
        return Ok(permit);
    }
    match verdict {
        Verdict::Ask(question) => {
            if let Some(login) = login.filter(|login| login.answers(to, &question)) {
                return Box::pin(login.open(to, &question, head, record)).await;
            }
            let secret = carried.iter().find(|it| it.objection(to).is_none());
            let next = secret.map(|it| it.prompt(host, *port)).or_else(|| login?.prompt(to).ok());
            let caller = ConsentRequest { host, port: *port, opened: *opened, request: Some(&request), next };
            let answer = Box::pin(proxy.consent.ask(question, caller, record)).await;
            answer.map_err(|refusal| match secret {
                Some(secret) => secret.add_hint(refusal, to),
                None => refusal,
            })
        }
        verdict => permit(verdict),
    }
}
