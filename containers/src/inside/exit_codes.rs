//! Before 4.6, podman tells `docker run --rm` that every container has succeeded, so failing tests would seem to pass.
//! For such a podman this relays the socket, and puts the real status into that one reply.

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
const BUFFER_BYTES: usize = 128 << 10;

pub(super) fn are_lost_by(podman: &Path) -> io::Result<bool> {
    let said = Command::new(podman).arg("--version").output()?.stdout;
    let said = String::from_utf8_lossy(&said);
    let numbers = said.split([' ', '.']).filter_map(|word| word.parse::<u32>().ok());
    Ok(numbers.take(2).lt(FIRST_CORRECT))
}

fn podmans_socket() -> PathBuf {
    transient("podman.sock")
}

/// Serves `clients` from now on, and returns the socket on which podman is to listen instead.
pub(super) fn relay(clients: UnixListener) -> io::Result<UnixListener> {
    let podmans = UnixListener::bind(podmans_socket())?;
    thread::Builder::new()
        .spawn(move || clients.incoming().flatten().for_each(|client| drop(connect(client))))?;
    Ok(podmans)
}

fn connect(client: UnixStream) -> io::Result<()> {
    let podman = UnixStream::connect(podmans_socket())?;
    let (tell, awaited) = mpsc::channel();
    let (from, to) = (client.try_clone()?, podman.try_clone()?);
    thread::Builder::new().spawn(move || {
        copy(&from, &to, |piece| note_wait(piece, &tell));
        // The client may have ended only its container's input.
        to.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || {
        copy(&podman, &client, |piece| correct(piece, &awaited));
        client.shutdown(Shutdown::Both).and(podman.shutdown(Shutdown::Both))
    })?;
    Ok(())
}

fn copy(mut from: &UnixStream, mut to: &UnixStream, mut inspect: impl FnMut(&mut [u8])) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        inspect(&mut buffer[..length]);
        if to.write_all(&buffer[..length]).is_err() {
            return;
        }
    }
}

/// A client writes a request's head at once, and only when it has the last reply.
fn note_wait(piece: &[u8], tell: &Sender<String>) {
    let target = piece.strip_prefix(b"POST ").and_then(|rest| rest.split(|byte| *byte == b' ').next());
    let container = target.and_then(|it| str::from_utf8(it).ok()?.strip_suffix("/wait?condition=removed"));
    if let Some(id) = container.and_then(|path| path.rsplit('/').next()) {
        let _ = tell.send(id.into());
    }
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
