//! Answers on the control socket.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io, process, thread};

use jail::{Command, Door};
use rustix::net::sockopt::socket_peercred;

use super::{Request, Running, Status, VERSION, WAIT, receive, send};
use crate::layers::name_of;
use crate::places::Places;
use crate::prompts::Desk;

/// Removes the socket when dropped.
pub struct Server {
    running: Running,
    listener: UnixListener,
    status: Status,
}

impl Server {
    /// Before the command starts, so that a jail which is seen running can also be listed.
    pub fn bind(places: &Places, command: &Command) -> io::Result<Self> {
        let (running, id) = (Running::open(places)?, process::id());
        let socket = running.socket(id);
        // A run that was killed may have had this id.
        let bind = || UnixListener::bind(&socket);
        let listener = bind().or_else(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => fs::remove_file(&socket).and_then(|()| bind()),
            _ => Err(cause),
        })?;
        let status = Status {
            version: VERSION,
            id,
            project: name_of(&places.project.root),
            command: command.argv.iter().map(|word| word.to_string_lossy().into()).collect(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            approvable: false,
            waiting: None,
        };
        Ok(Self { running, listener, status })
    }

    pub fn serve(&self, desk: Arc<Desk>, door: Arc<Door>) -> io::Result<()> {
        let (listener, status) = (self.listener.try_clone()?, self.status.clone());
        let serve = move || {
            for peer in listener.incoming() {
                match peer {
                    // The peer learns of a failure by the closed connection.
                    Ok(peer) => drop(answer(&peer, &status, &desk, &door)),
                    Err(_) => thread::sleep(WAIT),
                }
            }
        };
        thread::Builder::new().name("control".into()).spawn(serve).map(drop)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.running.socket(self.status.id));
    }
}

fn answer(peer: &UnixStream, status: &Status, desk: &Desk, door: &Door) -> io::Result<()> {
    check_is_outside(peer)?;
    let approvable = desk.settings().second_terminal;
    match receive(peer)? {
        Request::Status => send(peer, &Status { approvable, waiting: desk.shown(), ..status.clone() }),
        Request::Answer { prompt, answer } => send(peer, &(approvable && desk.answer(prompt, answer))),
        Request::Join => send(peer, &true).and_then(|()| door.admit(peer.as_fd())),
    }
}

/// No jail can see the socket. This is for one that was given another state folder and shown this one.
fn check_is_outside(peer: &UnixStream) -> io::Result<()> {
    let depth = |process: &str| {
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        io::Result::Ok(
            status.lines().find(|line| line.starts_with("NSpid:")).map(|ids| ids.split_whitespace().count()),
        )
    };
    let who = socket_peercred(peer)?;
    let is_user = who.uid == rustix::process::geteuid();
    if is_user && depth(&who.pid.to_string())? == depth("self")? {
        Ok(())
    } else {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}
