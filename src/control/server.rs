//! Answers on the control socket.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io, process, thread};

use jail::{Command, InitChannel};
use proxy::{Prompt, Vault};
use rustix::net::sockopt::socket_peercred;

use super::{JailStatus, MAX_LINE_BYTES, Request, SocketFolder, VERSION, WAIT, receive, send};
use crate::agents::Agents;
use crate::ports::Ports;
use host::places::Places;
use host::text::name_of;
use prompts::PromptQueue;
use view::share::PathSharer;

/// Of each text and each list, in a status that would not fit a line. JSON writes a byte as up to six.
const MAX_CUT_TEXT_BYTES: usize = 1024;
const MAX_CUT_LIST_ITEMS: usize = 100;
const WAS_CUT: &str = "this is too long to be shown here, so a yes also allows what you have not seen";

/// The parts of a run that other commands can reach through its socket.
pub struct Controlled {
    pub prompt_queue: Arc<PromptQueue>,
    pub init_channel: InitChannel,
    pub vault: Arc<Vault>,
    pub sharer: Arc<PathSharer>,
    pub ports: Arc<Ports>,
    pub agents: Arc<Agents>,
}

/// Removes the socket when dropped.
pub struct ControlServer {
    running: SocketFolder,
    listener: UnixListener,
    status: JailStatus,
}

impl ControlServer {
    /// Before the command starts, so that a jail which is seen running can also be listed.
    pub fn bind(places: &Places, command: &Command) -> io::Result<Self> {
        let (running, id) = (SocketFolder::open(places)?, process::id());
        let socket = running.socket(id);
        // A run that was killed may have had this id.
        let bind = || UnixListener::bind(&socket);
        let listener = bind().or_else(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => fs::remove_file(&socket).and_then(|()| bind()),
            _ => Err(cause),
        })?;
        let status = JailStatus {
            version: VERSION,
            id,
            project: name_of(&places.project.root),
            command: command.words(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            approvable: false,
            waiting: None,
            ports: Vec::new(),
        };
        Ok(Self { running, listener, status })
    }

    pub fn serve(&self, parts: Controlled) -> io::Result<()> {
        let (listener, status) = (self.listener.try_clone()?, self.status.clone());
        let serve = move || {
            for peer in listener.incoming() {
                match peer {
                    // The peer learns of a failure by the closed connection.
                    Ok(peer) => drop(answer(&peer, &status, &parts)),
                    Err(_) => thread::sleep(WAIT),
                }
            }
        };
        thread::Builder::new().name("control".into()).spawn(serve).map(drop)
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.running.socket(self.status.id));
    }
}

fn answer(peer: &UnixStream, status: &JailStatus, parts: &Controlled) -> io::Result<()> {
    let Controlled { prompt_queue, init_channel, vault, sharer, ports, agents } = parts;
    check_is_outside(peer)?;
    let approvable = prompt_queue.settings().second_terminal;
    match receive(peer)? {
        Request::JailStatus => send(
            peer,
            &fitted(JailStatus {
                approvable,
                waiting: prompt_queue.shown(),
                ports: ports.status(),
                ..status.clone()
            }),
        ),
        Request::Answer { prompt, answer } => {
            send(peer, &(approvable && prompt_queue.answer(prompt, answer)))
        }
        Request::Conceal(words) => {
            // This is the command of `exec`, whose own start cannot be read.
            if let Some(program) = words.first() {
                agents.before_exec(program);
            }
            let values = vault.values();
            let conceal = |word: OsString| {
                OsString::from_vec(values.iter().fold(word.into_vec(), |text, value| {
                    host::sensitive::replace(text, value.expose().as_bytes(), value.shown().as_bytes())
                }))
            };
            send(peer, &Vec::from_iter(words.into_iter().map(conceal)))
        }
        Request::Share(path) => send(peer, &sharer.share(path.as_ref())),
        Request::Publish(request) => send(peer, &ports.carry_out(request)),
        Request::Join => send(peer, &true).and_then(|()| init_channel.admit(peer.as_fd())),
    }
}

/// The jail chooses how long a prompt is, and must not drop out of `ps` by it.
fn fitted(mut status: JailStatus) -> JailStatus {
    let fits = |status: &JailStatus| serde_json::to_vec(status).is_ok_and(|line| line.len() < MAX_LINE_BYTES);
    let cut = |text: &mut String| text.truncate(text.floor_char_boundary(MAX_CUT_TEXT_BYTES));
    let cut_list = |list: &mut Vec<String>| {
        list.truncate(MAX_CUT_LIST_ITEMS);
        list.iter_mut().for_each(cut);
    };
    if fits(&status) {
        return status;
    }
    cut_list(&mut status.command);
    if !fits(&status)
        && let Some(shown) = &mut status.waiting
    {
        let Prompt { summary, details, always, .. } = &mut shown.prompt;
        details.command.iter_mut().chain([summary]).for_each(cut);
        [&mut details.refs, &mut details.warnings].into_iter().for_each(cut_list);
        details.warnings.push(WAS_CUT.into());
        *always = None;
    }
    status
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
