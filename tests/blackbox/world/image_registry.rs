//! A real image registry, laid out as public ones are: tokens come from a second host, and each blob is two redirects
//! away, on a third and a fourth.
//!
//! Anybody may pull, except below `private/`. That and every push need the login.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use super::{Reply, Request, Running, World, wait_until};

/// The registry's name, as in `docker pull images.example.com/box`.
pub const REGISTRY: &str = "images.example.com";
/// The same registry, which under this name takes only Basic credentials and wants them for everything.
pub const BASIC_REGISTRY: &str = "basic.example.com";
pub const REALM: &str = "tokens.example.net";
pub const CDN: &str = "cdn.example.org";
pub const STORE: &str = "store.example.org";
pub const USER: &str = "dev";
pub const PASSWORD: &str = "Hq4vTz8mWc2LxR7pNb5KdY3f";
pub const IDENTITY_TOKEN: &str = "Zr6JkM3wQe9XsV2tBn7CgL4hPa8D";

/// The server's own files, which no jail sees.
const FOLDER: &str = "/home/registry";
const BACKEND: &str = "127.0.0.1:5055";

pub struct ImageRegistry {
    issuer: Arc<Issuer>,
    _server: Running,
}

impl World {
    /// Serves an empty [`REGISTRY`]. It takes the routes `/v2/`, `/token`, `/edge/` and `/signed/`.
    pub fn image_registry(&self) -> ImageRegistry {
        self.need("docker-registry");
        self.need("skopeo");
        let issuer = Arc::new(Issuer::new());
        self.write(format!("{FOLDER}/issuer.pem"), issuer.certificate.pem());
        let token = json!({
            "realm": format!("https://{REALM}/token"), "service": REGISTRY, "issuer": REALM,
            "rootcertbundle": format!("{FOLDER}/issuer.pem"),
        });
        let config = json!({
            "version": "0.1", "log": {"level": "error"}, "http": {"addr": BACKEND}, "auth": {"token": token},
            "storage": {"filesystem": {"rootdirectory": FOLDER}, "delete": {"enabled": true}},
        });
        self.write(format!("{FOLDER}/config.yml"), config.to_string());
        let server = self.shell(&format!("exec docker-registry serve {FOLDER}/config.yml")).start();
        let (for_api, for_realm) = (issuer.clone(), issuer.clone());
        self.route("/v2/", move |request| api(&for_api, request));
        self.route("/token", move |request| realm(&for_realm, request));
        self.route("/edge/", |request| {
            redirect(&format!("https://{STORE}{}", request.target.replacen("/edge/", "/signed/", 1)))
        });
        self.route("/signed/", stored_blob);
        wait_until("the registry listens", || TcpStream::connect(BACKEND).is_ok());
        ImageRegistry { issuer, _server: server }
    }
}

impl ImageRegistry {
    /// Stores an image as `name`, such as `team/box:1`. `source` is as skopeo takes it: `oci:FOLDER`,
    /// `docker-archive:TAR`, or `tarball:LAYER.tar:OTHER.tar` for plain file systems.
    pub fn seed(&self, w: &World, source: &str, name: &str) {
        let token = self.issuer.token(&[access(name.split(':').next().unwrap_or(name), &["pull", "push"])]);
        w.outside(&format!(
            "skopeo --insecure-policy copy -q --dest-tls-verify=false --dest-registry-token {token} \
             {source} docker://{BACKEND}/{name}"
        ));
    }

    /// Gives the user the file that `docker login` would leave.
    pub fn log_in(&self, w: &World) {
        w.write("~/.docker/config.json", json!({"auths": {REGISTRY: {"auth": auth()}}}).to_string());
    }

    pub fn has_tag(&self, w: &World, repository: &str, tag: &str) -> bool {
        w.exists(format!("{FOLDER}/docker/registry/v2/repositories/{repository}/_manifests/tags/{tag}"))
    }
}

/// The login, as a config file and a Basic header hold it.
pub fn auth() -> String {
    STANDARD.encode(format!("{USER}:{PASSWORD}"))
}

/// Signs the tokens that the registry accepts.
struct Issuer {
    key: EcdsaKeyPair,
    certificate: rcgen::Certificate,
}

impl Issuer {
    fn new() -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key can be made");
        let certificate = rcgen::CertificateParams::default().self_signed(&key).expect("it can sign itself");
        let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
        let key = EcdsaKeyPair::from_pkcs8(algorithm, &key.serialize_der(), &SystemRandom::new());
        Self { key: key.expect("the key is of that kind"), certificate }
    }

    fn token(&self, access: &[Value]) -> String {
        let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(self.certificate.der())]});
        let claims = json!({"iss": REALM, "aud": REGISTRY, "exp": 1u64 << 40, "access": access});
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).expect("the key signs");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }
}

fn access(repository: &str, actions: &[&str]) -> Value {
    json!({"type": "repository", "name": repository, "actions": actions})
}

fn has_password(request: &Request) -> bool {
    request.header("authorization") == format!("Basic {}", auth())
}

fn redirect(to: &str) -> Reply {
    Reply::ok("").status(307).header("location", to)
}

fn realm(issuer: &Issuer, request: &Request) -> Reply {
    let form = format!("{}&{}", request.target.split_once('?').unwrap_or_default().1, request.text());
    let is_user = has_password(request) || form.contains(&format!("refresh_token={IDENTITY_TOKEN}"));
    if !is_user && !request.header("authorization").is_empty() {
        return Reply::ok("").status(401);
    }
    let mut granted = Vec::new();
    for scopes in form.split('&').filter_map(|pair| pair.strip_prefix("scope=")) {
        for scope in percent_decode_str(scopes).decode_utf8_lossy().split([' ', '+']) {
            let [_, name, actions] = Vec::from_iter(scope.split(':'))[..] else { continue };
            let is_open = |action: &&str| is_user || *action == "pull" && !name.starts_with("private/");
            granted.push(access(name, &Vec::from_iter(actions.split(',').filter(is_open))));
        }
    }
    let field = if request.method == "POST" { "access_token" } else { "token" };
    let reply = json!({field: issuer.token(&granted), "expires_in": 300});
    Reply::ok(reply.to_string()).header("content-type", "application/json")
}

/// The front of the registry, which ends TLS and sends downloads elsewhere.
fn api(issuer: &Issuer, request: &Request) -> Reply {
    let mut authorization = request.header("authorization").to_owned();
    if request.header("host").starts_with(BASIC_REGISTRY) {
        if !has_password(request) {
            return Reply::ok("").status(401).header("www-authenticate", "Basic realm=\"images\"");
        }
        let mut parts =
            request.target["/v2/".len()..].split("/blobs/").flat_map(|it| it.split("/manifests/"));
        authorization =
            format!("Bearer {}", issuer.token(&[access(parts.next().unwrap_or_default(), &["*"])]));
    }
    let (status, headers, body) = backend(request, &authorization);
    if let Some((_, hash)) = request.target.split_once("/blobs/sha256:")
        && (request.method == "GET" && status < 300)
    {
        return redirect(&format!("https://{CDN}/edge/{hash}?{}", signature()));
    }
    let reply = Reply::stream(move |send| send(&body)).status(status);
    headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value))
}

/// HTTP/1.0 spares the reply any framing.
fn backend(request: &Request, authorization: &str) -> (u16, Vec<(String, String)>, Vec<u8>) {
    let Request { method, target, body, .. } = request;
    let mut head = format!("{method} {target} HTTP/1.0\r\ncontent-length: {}\r\n", body.len());
    head += &format!("x-forwarded-proto: https\r\nauthorization: {authorization}\r\n");
    for (name, value) in &request.headers {
        if !["content-length", "transfer-encoding", "authorization", "connection"].contains(&name.as_str()) {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
        }
    }
    let mut stream = TcpStream::connect(BACKEND).expect("the registry listens");
    // It may refuse without reading the body.
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat()).ok();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).ok();
    let end = reply.windows(4).position(|it| it == b"\r\n\r\n").expect("the registry replies");
    let head = String::from_utf8_lossy(&reply[..end]);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.into(), value.into())).collect();
    (head[9..12].parse().expect("a status"), headers, reply[end + 4..].into())
}

/// As long as an object store's, and with a key id that the scan knows by its form.
fn signature() -> String {
    let key_id = ["ASIA", "Q7XK2MZP4RWT6BNC"].concat();
    format!("X-Amz-Credential={key_id}%2Fs3&X-Amz-Security-Token={}", "Fw0G%2BZXIvYXdz".repeat(200))
}

fn stored_blob(request: &Request) -> Reply {
    let (hash, query) = request.target["/signed/".len()..].split_once('?').unwrap_or_default();
    if query != signature() || !request.header("authorization").is_empty() {
        return Reply::ok("the signature does not match").status(403);
    }
    let path = format!("{FOLDER}/docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]);
    let blob = std::fs::read(path).expect("the registry has the blob");
    let start = request.header("range").strip_prefix("bytes=").and_then(|it| it.strip_suffix('-'));
    match start.and_then(|start| start.parse::<usize>().ok()) {
        Some(start) => Reply::ok(blob[start..].to_vec())
            .status(206)
            .header("content-range", &format!("bytes {start}-{}/{}", blob.len() - 1, blob.len())),
        None => Reply::ok(blob),
    }
}
