//! The supervisor's side: asks the user, then runs their own signing program.
//!
//! For SSH, `user.signingkey` may be a path whose `.pub` file is outside the project, or a public key that the SSH agent holds.
//! A private key that the jail can read signs inside the jail, with no prompt.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proxy::{Approver, Details, Kind, Prompt, Service, Serving};
use ssh_key::{HashAlg, PublicKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::gpg::UserGpg;
use super::object::Object;
use super::{KeyReference, Reply, Request};
use crate::git_settings::GitSettings;
use audit::AuditLog;
use host::helper;
use host::helper::Helpers;
use host::places::Places;
use host::store;
use host::text::escaped;
use host::text::name_of;
use prompts::PromptQueue;

/// A commit is its message and a few lines.
const MAX_REQUEST_BYTES: u64 = 16 << 20;
/// A larger file is not taken for a public key.
const MAX_PUBLIC_KEY_BYTES: usize = 64 << 10;
/// For the jail to send its request.
const REQUEST_WAIT: Duration = Duration::from_secs(10);
/// Long enough to unlock a key or touch a token.
pub(super) const SIGNING_WAIT: Duration = Duration::from_secs(120);

/// Answers the jail's requests for a signature, one at a time.
pub struct Signer {
    places: Arc<Places>,
    git_settings: Arc<GitSettings>,
    prompt_queue: Arc<PromptQueue>,
    record: Arc<AuditLog>,
    /// One request is in memory at a time.
    turn: Semaphore,
}

/// What the log says of a request.
#[derive(Default, serde::Serialize)]
struct LogLine {
    kind: &'static str,
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_fingerprint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
}

impl Service for Signer {
    fn serve(self: Arc<Self>, mut client: TcpStream) -> Serving {
        Box::pin(async move {
            let _turn = self.turn.acquire().await;
            let mut line = LogLine { kind: "sign", verdict: "deny", ..LogLine::default() };
            let signature = match read_request(&mut client).await {
                Ok((Request::SshSignature(key), bytes)) => self.sign_with_ssh(key, bytes, &mut line).await,
                Ok((Request::GpgSignature(key), bytes)) => self.sign_with_gpg(&key, &bytes, &mut line).await,
                Ok((Request::GpgPublicKey(id), _)) => {
                    let key = async { UserGpg::find(&self.git_settings)?.public_key(&id).await };
                    return send(client, as_reply(key.await)).await;
                }
                Err(why) => Err(why),
            };
            let reply = as_reply(signature);
            line.detail = reply.clone().err();
            self.record.write(&line);
            if let Err(why) = &reply {
                self.record.notices.once(format!("sign {why}"), || format!("did not sign for git: {why}"));
            }
            send(client, reply).await;
        })
    }
}

/// The request, and the object that follows it.
async fn read_request(client: &mut TcpStream) -> Result<(Request, Vec<u8>)> {
    let mut request = Vec::new();
    tokio::time::timeout(REQUEST_WAIT, client.take(MAX_REQUEST_BYTES).read_to_end(&mut request)).await??;
    ensure!((request.len() as u64) < MAX_REQUEST_BYTES, "the object is too large");
    let bytes = request.split_off(memchr::memchr(b'\n', &request).map_or(0, |end| end + 1));
    Ok((serde_json::from_slice(&request).ok().context("the request is malformed")?, bytes))
}

fn as_reply<T>(result: Result<T>) -> Reply<T> {
    result.map_err(|why| escaped(&format!("{why:#}")))
}

async fn send(mut client: TcpStream, reply: Reply<impl serde::Serialize>) {
    // The client may have left.
    let _ = client.write_all(&serde_json::to_vec(&reply).unwrap_or_default()).await;
}

impl Signer {
    /// Asks the user through `prompt_queue`, and logs each request for a signature to `record`.
    pub fn new(
        git_settings: Arc<GitSettings>,
        prompt_queue: Arc<PromptQueue>,
        record: Arc<AuditLog>,
    ) -> Arc<Self> {
        let places = git_settings.places.clone();
        Arc::new(Self { places, git_settings, prompt_queue, record, turn: Semaphore::new(1) })
    }

    async fn sign_with_ssh(&self, key: KeyReference, bytes: Vec<u8>, line: &mut LogLine) -> Result<String> {
        let object = Object::parse(&bytes).context("that is no git commit, tag or push")?;
        let (public, file) = self.locate(key, self.git_settings.helpers()).context(
            "user.signingkey must be a public key, or the path of a key outside the project with its .pub beside it",
        )?;
        self.approve(object, public.fingerprint(HashAlg::Sha256).to_string(), line).await?;
        let (settings, state) = (self.git_settings.clone(), self.places.state.clone());
        tokio::task::spawn_blocking(move || run_signer(settings.helpers(), &state, &public, file, &bytes))
            .await?
    }

    async fn sign_with_gpg(&self, asked: &str, bytes: &[u8], line: &mut LogLine) -> Result<String> {
        // Unlike an SSH signature, this one has no namespace, and is good for whatever else the bytes could pass for.
        let object = Object::parse(bytes).filter(|object| object.is_well_formed);
        let object =
            object.context("only a git commit or tag is signed with your GPG key, and that is neither")?;
        let gpg = UserGpg::find(&self.git_settings)?;
        let key = gpg.signing_key(asked).await?;
        self.approve(object, key.fingerprint.clone(), line).await?;
        gpg.sign(&key, bytes).await
    }

    async fn approve(&self, object: Object, fingerprint: String, line: &mut LogLine) -> Result<()> {
        let Object { kind, signer, title, .. } = object;
        line.key_fingerprint = Some(fingerprint.clone());
        let prompt = Prompt {
            kind: Kind::Sign,
            summary: format!("Sign this git {kind} with your key? {title}"),
            subject: format!("sign {fingerprint}"),
            details: Details {
                user: Some(signer),
                repository: Some(name_of(&self.places.project.root)),
                key_fingerprint: Some(fingerprint),
                ..Details::default()
            },
            implies: Vec::new(),
            shared: false,
            always: None,
        };
        self.prompt_queue.ask(prompt).await?;
        line.verdict = "allow";
        Ok(())
    }

    /// The public key, and its file if it has one. Nothing but a public key is ever read.
    fn locate(&self, key: KeyReference, helpers: &Helpers) -> Option<(PublicKey, Option<PathBuf>)> {
        let read = |path: &Path| {
            let path = path.canonicalize().ok().filter(|_| !helpers.jail_can_change(path))?;
            let text = store::read_no_follow(&path, MAX_PUBLIC_KEY_BYTES).ok()??;
            PublicKey::from_openssh(str::from_utf8(&text).ok()?.trim()).ok()
        };
        match key {
            KeyReference::Public(text) => Some((PublicKey::from_openssh(text.trim()).ok()?, None)),
            KeyReference::Path(text) => {
                let path = self.places.expand(&text, &self.places.project.root);
                let stem = path.to_str()?.trim_end_matches(".pub");
                let public = read(format!("{stem}.pub").as_ref())
                    .filter(|_| !helpers.jail_can_change(stem.as_ref()))?;
                Some((public, Some(path)))
            }
        }
    }
}

fn run_signer(
    helpers: &Helpers,
    state: &Path,
    public: &PublicKey,
    file: Option<PathBuf>,
    object: &[u8],
) -> Result<String> {
    let scratch = tempfile::tempdir_in(state)?;
    let [message, signature, written_key] =
        ["object", "object.sig", "key.pub"].map(|name| scratch.path().join(name));
    fs::write(&message, object)?;
    fs::write(&written_key, public.to_openssh()?)?;
    let mut command = helpers.command(&program(helpers).context("there is no ssh-keygen outside the jail")?);
    command.args(["-Y", "sign", "-n", "git", "-f"]).arg(file.unwrap_or(written_key)).arg(message);
    // The terminal is the agent's, so a passphrase can come only from a dialog.
    command.env("SSH_ASKPASS_REQUIRE", "force");
    helper::answer(command, SIGNING_WAIT)?;
    fs::read_to_string(signature)
        .ok()
        .context("the key could not be used; add it to your SSH agent, or set SSH_ASKPASS")
}

/// The user's own `gpg.ssh.program`, such as a password manager's, or else ssh-keygen.
fn program(helpers: &Helpers) -> Option<PathBuf> {
    let configured = helpers.find("git").and_then(|git| {
        let mut command = helpers.command(&git);
        command.args(["config", "--type=path", "--get", "gpg.ssh.program"]);
        helper::output(command, helper::Stream::Stdout, REQUEST_WAIT).ok()
    });
    configured.and_then(|name| helpers.find(name.trim())).or_else(|| helpers.find("ssh-keygen"))
}
