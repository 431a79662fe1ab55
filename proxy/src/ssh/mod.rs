//! SSH ends here. The jail's client talks to `server`; each command that it asks for is a `session`, which is
//! judged and then carried out by the user's own ssh, behind the trait in `outside`.

mod inbox;
mod input;
mod outside;
mod remote;
mod server;
mod session;

use std::io;

pub use outside::{Command, Doing, Launch, NewKey, Outside, Process, Pty, Route, Typed};
pub(crate) use remote::Remote;
use ring::rand::{SecureRandom, SystemRandom};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
pub(crate) use server::serve;
pub(crate) use session::{Client, Purpose, Session};
pub use session::{denied, fix};
use tokio::sync::Semaphore;

use crate::{Refusal, git};

/// What the jail's ssh is set to use when it is given no user, so that the user's own setting can apply.
pub const NO_USER: &str = "egressjail-default";
/// The same for the port. IANA has left this one unassigned.
pub const NO_PORT: u16 = 4;

pub struct Ssh {
    key: PrivateKey,
    outside: Box<dyn Outside>,
    /// Each session runs programs outside the jail, even before it is approved.
    sessions: Semaphore,
}

impl Ssh {
    /// Makes the run's host key, which costs one multiplication on the curve.
    pub fn new(outside: Box<dyn Outside>) -> io::Result<Self> {
        let mut seed = [0; 32];
        SystemRandom::new().fill(&mut seed).map_err(io::Error::other)?;
        Ok(Self {
            key: Ed25519Keypair::from_seed(&seed).into(),
            outside,
            sessions: Semaphore::new(crate::limits::MAX_SSH_SESSIONS),
        })
    }

    /// As known_hosts holds it.
    pub fn host_key(&self) -> io::Result<String> {
        self.key.public_key().to_openssh().map_err(io::Error::other)
    }
}

/// Serves one command to its exit status. A refusal that it returns is logged and shown to the client.
async fn carry_out(session: &Session, client: Client) -> Result<u32, Refusal> {
    if let Some(command) = git::ssh::recognise(session)? {
        return git::ssh::serve(session, command, client).await;
    }
    session.start(&session.command, Purpose::default()).await?.relay(client).await
}
