//! Relays the socket of a podman before 4.6, to correct two faults of its Docker API.
//!
//! It tells `docker run --rm` that every container has succeeded, so failing tests would seem to pass. And it gives a
//! container no time to stop unless one is named, so `docker stop` would kill a database.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use memchr::memmem;

use super::{api, transient};

const FIRST_CORRECT: [u32; 2] = [4, 6];
const WRONG_REPLY: &str = r#"{"StatusCode":0,"Error":null}"#;
/// The docker client's own status for a container that could not be run.
const UNKNOWN: u8 = 125;
/// Docker's default.
const STOP_SECONDS: u32 = 10;
const BUFFER_BYTES: usize = 128 << 10;

pub(super) fn needs_relay(podman: &Path) -> io::Result<bool> {
    let said = Command::new(podman).arg("--version").output()?.stdout;
    let said = String::from_utf8_lossy(&said);
    let numbers = said.split([' ', '.']).filter_map(|word| word.parse::<u32>().ok());
    Ok(numbers.take(2).lt(FIRST_CORRECT))
}

fn podmans_socket() -> PathBuf {
    transient("podman.sock")
}

/// Serves `clients` once podman answers, and returns the socket on which podman is to listen instead.
pub(super) fn relay(clients: UnixListener) -> io::Result<UnixListener> {
    let podmans = UnixListener::bind(podmans_socket())?;
    thread::Builder::new().spawn(move || {
        // If podman cannot start, the clients must still be waiting, to be told why.
        if api::call_at(&podmans_socket(), "GET", "_ping").is_some() {
            clients.incoming().flatten().for_each(|client| drop(connect(client)));
        }
    })?;
    Ok(podmans)
}

fn connect(client: UnixStream) -> io::Result<()> {
    let podman = UnixStream::connect(podmans_socket())?;
    let (tell, awaited) = mpsc::channel();
    let (from, to) = (client.try_clone()?, podman.try_clone()?);
    thread::Builder::new().spawn(move || {
        copy(&from, &to, |piece| {
            note_wait(piece, &tell);
            with_time_to_stop(piece).map_or(Cow::Borrowed(piece), Cow::Owned)
        });
        // The client may have ended only its container's input.
        to.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || {
        copy(&podman, &client, |piece| {
            correct(piece, &awaited);
            Cow::Borrowed(piece)
        });
        client.shutdown(Shutdown::Both).and(podman.shutdown(Shutdown::Both))
    })?;
    Ok(())
}

fn copy(mut from: &UnixStream, mut to: &UnixStream, mut edit: impl FnMut(&mut [u8]) -> Cow<[u8]>) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if to.write_all(&edit(&mut buffer[..length])).is_err() {
            return;
        }
    }
}

/// A client writes a request's head at once, and only when it has the last reply.
fn target_of_post(piece: &[u8]) -> Option<&str> {
    str::from_utf8(piece.strip_prefix(b"POST ")?.split(|byte| *byte == b' ').next()?).ok()
}

fn note_wait(piece: &[u8], tell: &Sender<String>) {
    let container = target_of_post(piece).and_then(|it| it.strip_suffix("/wait?condition=removed"));
    if let Some(id) = container.and_then(|path| path.rsplit('/').next()) {
        let _ = tell.send(id.into());
    }
}

/// The request with Docker's default, if it would stop a container that has no time for that.
fn with_time_to_stop(piece: &[u8]) -> Option<Vec<u8>> {
    let target = target_of_post(piece).filter(|target| !target.contains("/libpod/"))?;
    let container = target.strip_suffix("/stop").or_else(|| target.strip_suffix("/restart"))?;
    let (_, id) = container.split_once("/containers/")?;
    let has_none = api::call("GET", &format!("containers/{id}/json"))?["Config"]["StopTimeout"] == 0;
    let (start, rest) = piece.split_at("POST ".len() + target.len());
    has_none.then(|| [start, format!("?t={STOP_SECONDS}").as_bytes(), rest].concat())
}

/// The reply keeps its length, which its framing has stated.
fn correct(piece: &mut [u8], awaited: &Receiver<String>) {
    let Some(at) = memmem::find(piece, WRONG_REPLY.as_bytes()) else { return };
    let Some(id) = awaited.try_iter().last() else { return };
    let death = api::call(
        "GET",
        &format!(r#"events?stream=false&filters={{"container":["{id}"],"event":["died"]}}"#),
    );
    let code =
        death.and_then(|event| event["Actor"]["Attributes"]["containerExitCode"].as_str()?.parse().ok());
    let reply = format!(r#"{{"StatusCode":{}}}"#, code.unwrap_or(UNKNOWN));
    piece[at..][..WRONG_REPLY.len()].copy_from_slice(format!("{reply:0$}", WRONG_REPLY.len()).as_bytes());
}
