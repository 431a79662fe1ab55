//! How `hook` and `batch`, which run in the jail, have the supervisor judge a command.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proxy::{Service, Serving};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::ShellGate;

/// Starts a request. Any other is for the signer.
const MARK: u8 = b'$';
/// The command of a larger request is refused.
const MAX_REQUEST_BYTES: u64 = 8 << 20;
/// Requests that are being read or parsed.
const MAX_CHECKED_AT_ONCE: usize = 4;
/// A client that takes longer to send its request gets no reply, and so refuses the command.
const REQUEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Request {
    command: String,
    folder: String,
    /// What a tool that runs no command is about to write, and where.
    texts: Vec<String>,
}

/// The supervisor's answer about one command.
#[derive(Serialize, Deserialize)]
pub struct Decision {
    /// Why the command must not run, as a line for the agent.
    pub refusal: Option<String>,
    /// What `check --json` would print.
    pub report: serde_json::Value,
}

/// Has the supervisor judge `command`, from inside the jail. It waits while the user is asked.
pub fn ask(command: &str, folder: &Path) -> Result<Decision> {
    send(&Request { command: command.into(), folder: folder.to_string_lossy().into(), texts: Vec::new() })
}

/// Shows the supervisor the `texts` of a tool call, so that no value in them is taken for a secret of the user's.
pub(crate) fn announce(texts: Vec<String>) -> Result<()> {
    send(&Request { command: String::new(), folder: "/".into(), texts }).map(drop)
}

fn send(request: &Request) -> Result<Decision> {
    let request = [&[MARK], &serde_json::to_vec(request)?[..], b"\n"].concat();
    ensure!(request.len() as u64 <= MAX_REQUEST_BYTES, "the command is too long; put it in a file");
    let mut supervisor =
        std::net::TcpStream::connect(proxy::SERVICE_ADDRESS).context("this works only in a jail")?;
    supervisor.write_all(&request)?;
    let mut reply = String::new();
    BufReader::new(supervisor).read_line(&mut reply)?;
    serde_json::from_str(&reply).context("the supervisor gave no verdict")
}

/// Serves commands, and passes other requests on.
pub struct Commands {
    gate: Arc<ShellGate>,
    other: Arc<dyn Service>,
    turns: Semaphore,
}

impl Service for Commands {
    fn serve(self: Arc<Self>, mut client: TcpStream) -> Serving {
        Box::pin(async move {
            let mut first = [0];
            match timeout(REQUEST_WAIT, client.peek(&mut first)).await {
                // With no reply, the client refuses the command.
                Ok(Ok(1)) if first == [MARK] => drop(self.answer(&mut client).await),
                Ok(Ok(1)) => self.other.clone().serve(client).await,
                _ => {}
            }
        })
    }
}

impl Commands {
    /// Requests that are not about a command go to `other`.
    pub fn new(gate: Arc<ShellGate>, other: Arc<dyn Service>) -> Arc<Self> {
        Arc::new(Self { gate, other, turns: Semaphore::new(MAX_CHECKED_AT_ONCE) })
    }

    async fn answer(&self, client: &mut TcpStream) -> Result<()> {
        let (turn, mut line) = (self.turns.acquire().await?, Vec::new());
        let mut reader = tokio::io::BufReader::new((&mut *client).take(MAX_REQUEST_BYTES));
        timeout(REQUEST_WAIT, reader.read_until(b'\n', &mut line)).await??;
        let Request { command, folder, mut texts } =
            serde_json::from_slice(line.get(1..).unwrap_or_default())?;
        texts.push(command.clone());
        let (gate, folder) = (self.gate.clone(), PathBuf::from(folder));
        let check = move || {
            gate.finder.note_known_to_jail(&texts);
            (crate::text::check_in_jail(&command, &folder, &gate), command, folder)
        };
        let (report, command, folder) = tokio::task::spawn_blocking(check).await?;
        drop((turn, line));
        let settled = tokio::select! {
            biased;
            settled = self.gate.settle(&command, &folder, &report) => settled,
            // The client has left, which withdraws the prompt.
            _ = client.read_u8() => return Ok(()),
        };
        if settled.is_ok() && report.verdict == shell::Verdict::Ask {
            self.gate.approvals.expect(&command);
        }
        let decision = Decision { refusal: settled.err(), report: serde_json::to_value(&report)? };
        Ok(client.write_all(&[serde_json::to_vec(&decision)?, b"\n".into()].concat()).await?)
    }
}
