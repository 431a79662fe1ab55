//! Refuses the calls to AWS and Google whose reply would hand the jail a real credential.
//!
//! The call is read as leniently as any server might: in every place that can name an operation, in any case, and with
//! its escapes undone.

use hyper::Method;
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING};
use hyper::http::request::Parts;
use percent_encoding::percent_decode;

use crate::long_work::{Cost, off_thread};
use crate::message::body::RequestBody;
use crate::message::head::{basic_pair, judged, split_at_first};
use crate::refusal::{Reason, Refusal};
use crate::run::destination::Destination;
use crate::secrets::bound::BoundSecret;

/// All that STS does without minting.
const HARMLESS_AT_STS: [&str; 3] = ["getcalleridentity", "getaccesskeyinfo", "decodeauthorizationmessage"];

/// The services that take the operation from a form in the body, and have one that mints.
const FORM_SERVICES: [&str; 4] = ["sts", "iam", "ec2", "redshift"];

/// By the service's name in a signature: operations, and the segments that name one in a REST path.
#[rustfmt::skip]
const AWS_CALLS: &[(&str, &[&str])] = &[
    ("iam", &[
        "CreateAccessKey", "CreateServiceSpecificCredential", "ResetServiceSpecificCredential", "CreateLoginProfile",
        "UpdateLoginProfile", "CreateVirtualMFADevice", "UploadSSHPublicKey", "UploadSigningCertificate",
    ]),
    ("ecr", &["GetAuthorizationToken"]),
    ("ecr-public", &["GetAuthorizationToken"]),
    ("codeartifact", &["authorization-token"]),
    ("cognito-identity", &["GetCredentialsForIdentity", "GetOpenIdToken", "GetOpenIdTokenForDeveloperIdentity"]),
    ("cognito-idp", &["AdminInitiateAuth", "AdminRespondToAuthChallenge"]),
    ("ec2", &["CreateKeyPair"]),
    ("eks-auth", &["assume-role-for-pod-identity"]),
    ("redshift", &["GetClusterCredentials", "GetClusterCredentialsWithIAM", "GetIdentityCenterAuthToken"]),
    ("redshift-serverless", &["GetCredentials", "GetIdentityCenterAuthToken"]),
    ("ssm", &["GetAccessToken", "CreateActivation"]),
    ("sso-oauth", &["token"]),
    ("signin", &["token"]),
    ("lakeformation", &[
        "AssumeDecoratedRoleWithSAML", "GetTemporaryDataLocationCredentials", "GetTemporaryGluePartitionCredentials",
        "GetTemporaryGlueTableCredentials",
    ]),
    ("lightsail", &[
        "CreateBucketAccessKey", "CreateKeyPair", "DownloadDefaultKeyPair", "GetInstanceAccessDetails",
        "CreateContainerServiceRegistryLogin",
    ]),
    ("gamelift", &["CreateBuild", "GetComputeAccess", "GetComputeAuthToken", "GetInstanceAccess", "RequestUploadCredentials"]),
    ("deadline", &["read-roles", "fleet-roles", "user-roles", "queue-roles"]),
    ("datazone", &["credentials"]),
    ("finspace-api", &["programmatic", "external-access-details"]),
    ("elasticmapreduce", &["GetClusterSessionCredentials"]),
    ("emr-containers", &["credentials"]),
    ("athena", &["CreatePresignedNotebookUrl", "GetSessionEndpoint"]),
    ("sagemaker", &["CreatePresignedDomainUrl", "CreatePresignedNotebookInstanceUrl"]),
    ("airflow", &["clitoken", "webtoken"]),
    ("connect", &["federate"]),
    ("iot", &["keys-and-certificate", "provisioning-claim"]),
    ("license-manager", &["GetAccessToken", "CreateToken"]),
    ("bedrock-agentcore", &["token", "GetWorkloadAccessToken", "GetWorkloadAccessTokenForJWT", "GetWorkloadAccessTokenForUserId"]),
];

/// Google's custom methods, which end a path after a colon or, in gRPC, after the service's name.
#[rustfmt::skip]
const GOOGLE_METHODS: [&str; 15] = [
    "generateAccessToken", "generateIdToken", "signJwt", "signBlob", "generateEphemeralCert", "generateClientCertificate",
    "accessReadToken", "accessReadWriteToken", "fetchReadToken", "fetchReadWriteToken", "CreateServiceAccountKey",
    "UploadServiceAccountKey", "CreateHmacKey", "GetKeyString", "generateCredentials",
];

/// Refuses a request that `signer` would sign for `service`, if it mints.
pub async fn check_aws(
    to: &Destination,
    (signer, service): (&BoundSecret, &str),
    head: &Parts,
    body: &mut Option<RequestBody>,
) -> Result<(), Refusal> {
    let form = match body {
        Some(body) if FORM_SERVICES.contains(&&*service.to_ascii_lowercase()) => {
            body.gather(&to.run.gather_slots).await?
        }
        _ => Default::default(),
    };
    let (service, head) = (service.to_owned(), head.clone());
    let call = off_thread(Cost::of_reading(form.len()), move || Ok(aws_call(&service, &head, &form))).await?;
    settle(to, signer, call)
}

/// A quick no for most requests. Away from Google's hosts, only a registry's token or a method after a colon or a
/// service's dotted name can mint, and any of these may be escaped.
pub fn may_be_googles(host: &str, path: &str) -> bool {
    is_googles_api(host)
        || path.as_bytes().windows(5).any(|word| word.eq_ignore_ascii_case(b"token"))
        || host.starts_with("apikeys.")
        || path.contains([':', '.', '%'])
}

fn is_googles_api(host: &str) -> bool {
    host.ends_with(".googleapis.com")
}

/// Refuses a request that would carry `secret`, if it mints at Google.
pub async fn check_google(
    to: &Destination,
    secret: &BoundSecret,
    head: &Parts,
    body: &mut Option<RequestBody>,
) -> Result<(), Refusal> {
    let host = to.host.name().unwrap_or_default();
    let segments = segments(head.uri.path());
    let call = match (segments.first().map(String::as_str), body) {
        // A table that lets other keys through is the user's leave to use the registry's own tokens.
        _ if segments == ["v2", "token"] && is_registry_login(head) && !secret.rule().places.other_keys => {
            Some("a registry login".into())
        }
        (Some("batch"), Some(body)) if is_googles_api(host) => {
            let (host, head, sent) =
                (host.to_owned(), head.clone(), body.gather(&to.run.gather_slots).await?);
            off_thread(Cost::of_reading(sent.len()), move || Ok(google_batch(&host, &head, &sent))).await?
        }
        _ => google_call(host, head.uri.path(), judged(head, false).only_reads()),
    };
    settle(to, secret, call)
}

/// A registry's token service takes a GET, or the user name that stands for a Google token or key. An OAuth server at the
/// same path takes a POST with a client's own name.
fn is_registry_login(head: &Parts) -> bool {
    let pair = head.headers.get(AUTHORIZATION).and_then(|line| basic_pair(line.as_bytes()));
    head.method != Method::POST
        || pair.is_none_or(|pair| pair.starts_with(b"oauth2accesstoken:") || pair.starts_with(b"_"))
}

fn settle(
    Destination { run, host, port, .. }: &Destination,
    secret: &BoundSecret,
    call: Option<String>,
) -> Result<(), Refusal> {
    let Some(call) = call else { return Ok(()) };
    let (policy, name) = (run.policy(), secret.name());
    let mut tables =
        policy.found_bindings().iter().filter(|rule| rule.name == name && rule.binds(host, *port));
    if secret.rule().may_mint || tables.any(|rule| rule.may_mint) {
        return Ok(());
    }
    Err(Refusal::new(
        Reason::Minting,
        format!("with the secret {name}, {call} would hand the jail a real credential"),
    ))
}

/// The call to `service` that mints, if the request could be one. `form` is the body, for a service that takes forms.
/// The words are never the jail's.
pub fn aws_call(service: &str, head: &Parts, form: &[u8]) -> Option<String> {
    let service = &*service.to_ascii_lowercase();
    let query = head.uri.query().unwrap_or_default().as_bytes();
    let mut named = Vec::from_iter(actions(form));
    if !form.is_empty()
        && (named.is_empty() && actions(query).next().is_none()
            || head.headers.contains_key(CONTENT_ENCODING))
    {
        return Some("a call whose action cannot be read".into());
    }
    named.extend(actions(query));
    for line in head.headers.get_all("x-amz-target") {
        let targets = line.as_bytes().split(|byte| *byte == b',');
        named.extend(
            targets.filter_map(|target| target.rsplit(|byte| b".#".contains(byte)).next()).map(folded),
        );
    }
    let segments = segments(head.uri.path());
    let is_minting = match service {
        "sts" => named.iter().any(|action| !HARMLESS_AT_STS.contains(&&**action)),
        "s3express" => parameters(query).any(|(name, _)| name == "session"),
        // Only there, since any other path is an object's key.
        "s3" => segments == ["v20180820", "accessgrantsinstance", "dataaccess"],
        _ => {
            let (_, calls) = AWS_CALLS.iter().find(|(known, _)| *known == service)?;
            let is_named =
                |call: &&&str| named.iter().chain(&segments).any(|it| it.eq_ignore_ascii_case(call));
            return calls.iter().find(is_named).map(|call| format!("{call} at {service}"));
        }
    };
    is_minting.then(|| format!("this call to {service}"))
}

/// The call to Google that mints, if the request could be one.
pub fn google_call(host: &str, path: &str, only_reads: bool) -> Option<String> {
    let segments = segments(path);
    let (last, before) = segments.split_last()?;
    let is_grpc = before.first().is_some_and(|service| service.starts_with("google."));
    let method = last.rsplit_once(':').map(|(_, method)| method).or(is_grpc.then_some(last));
    if let Some(known) =
        GOOGLE_METHODS.iter().find(|known| method.is_some_and(|it| it.eq_ignore_ascii_case(known)))
    {
        return Some((*known).into());
    }
    let has = |wanted: &str| is_googles_api(host) && before.iter().any(|it| it == wanted);
    let is_minting = match &**last {
        "keystring" => has("keys"),
        _ if only_reads => false,
        "keys" | "keys:upload" => has("serviceaccounts") || host.starts_with("apikeys."),
        "createkey" => has("google.api.apikeys.v2.apikeys"),
        "hmackeys" => has("projects") && !has("b"),
        "sslcerts" | "createephemeral" => has("instances"),
        _ => false,
    };
    is_minting.then(|| "this call for a key".into())
}

/// A batch holds whole requests, each with a line such as `POST /path HTTP/1.1`.
fn google_batch(host: &str, head: &Parts, body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body).to_lowercase();
    if head.headers.contains_key(CONTENT_ENCODING) || text.contains("transfer-encoding: base64") {
        return Some("a batch that cannot be read".into());
    }
    let targets = text.lines().filter_map(|line| line.split_whitespace().nth(1));
    targets.filter_map(|target| target.split('?').next()).find_map(|path| google_call(host, path, false))
}

/// Decoded and in lower case, without what servers may ignore.
fn segments(path: &str) -> Vec<String> {
    let mut segments = Vec::new();
    for segment in folded(path.as_bytes()).split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            segment => segments.push(segment.to_owned()),
        }
    }
    segments
}

fn folded(text: &[u8]) -> String {
    let decoded = percent_decode(text).decode_utf8_lossy();
    decoded.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '+').to_lowercase()
}

fn parameters(form: &[u8]) -> impl Iterator<Item = (String, &[u8])> {
    let pairs = form.split(|byte| b"&;".contains(byte)).map(|pair| split_at_first(pair, b'='));
    pairs.map(|(name, value)| (folded(name), value))
}

fn actions(form: &[u8]) -> impl Iterator<Item = String> {
    parameters(form)
        .filter(|(name, _)| name == "action" || name == "operation")
        .map(|(_, value)| folded(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_aws_calls_that_mint_from_their_neighbours() {
        for (service, target, operation, form, mints) in [
            ("sts", "/", "", "Action=GetCallerIdentity&Version=1", false),
            ("sts", "/", "", "Action=SomethingNew", true),
            ("sts", "/?Action=GetCallerIdentity", "", "%41ction=AssumeRole", true),
            ("sts", "/", "", "{}", true),
            ("iam", "/?Action=CreateAccessKey", "", "", true),
            ("iam", "/", "", "Action=PutRolePolicy&PolicyDocument=iam%3ACreateAccessKey", false),
            ("ecr", "/", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken", "", true),
            ("ecr", "/", "AmazonEC2ContainerRegistry_V20150921.ListImages", "", false),
            ("codeartifact", "/v1/authorization%2Dtoken/?domain=d", "", "", true),
            ("s3express", "/?session", "", "", true),
            ("s3", "/bucket/token?session", "", "", false),
        ] {
            let request = hyper::Request::post(target);
            let request =
                if operation.is_empty() { request } else { request.header("x-amz-target", operation) };
            let head = request.body(()).unwrap().into_parts().0;
            assert_eq!(
                aws_call(service, &head, form.as_bytes()).is_some(),
                mints,
                "{service} {target} {form}"
            );
        }
    }

    #[test]
    fn the_quick_no_lets_no_minting_call_by() {
        for (host, path) in [
            ("gateway.example.com", "/v1/a:signJwt"),
            ("gateway.example.com", "/v1/a%3AsignJwt"),
            ("gateway.example.com", "/google.iam.credentials.v1.IAMCredentials/SignJwt"),
            ("apikeys.example.com", "/v2/keys"),
            ("storage.googleapis.com", "/storage/v1/projects/p/hmacKeys"),
        ] {
            assert!(google_call(host, path, false).is_some() && may_be_googles(host, path), "{host}{path}");
        }
        assert!(
            may_be_googles("images.example.com", "/v2/token")
                && !may_be_googles("api.example.com", "/v1/messages")
        );
    }

    #[test]
    fn tells_googles_calls_that_mint_from_their_neighbours() {
        for (path, only_reads, mints) in [
            ("/v1/projects/-/serviceAccounts/a@b:generateAccessToken", false, true),
            ("/v1/projects/-/serviceAccounts/a@b%3AsignJwt/", false, true),
            ("/google.iam.credentials.v1.IAMCredentials/GenerateIdToken", false, true),
            ("/v1/projects/p/serviceAccounts/a@b/keys", false, true),
            ("/v1/projects/p/serviceAccounts/a@b/keys", true, false),
            ("/storage/v1/projects/p/hmacKeys", false, true),
            ("/storage/v1/b/bucket/o/projects%2FhmacKeys", false, false),
            ("/bucket/signBlob", false, false),
        ] {
            assert_eq!(google_call("www.googleapis.com", path, only_reads).is_some(), mints, "{path}");
        }
    }
}
