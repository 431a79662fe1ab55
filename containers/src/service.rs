//! The supervisor's side of the engine: starts it when a client connects, and ends it when it must not go on.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use host::notices::{Notices, Wakeup};
use host::places::Places;
use host::text::{escaped, quoted};
use jail::{Engine, EnginePlan, InitChannel};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{getegid, geteuid};

use crate::clients::SOCKET;
use crate::store::Store;
use crate::{Requirements, inside, reclaim};

/// How much of the end of the engine's output is kept, to say why it has ended.
const LAST_WORDS_BYTES: usize = 600;
/// After a failure, clients get the same answer until none has come for this long.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Enough for the head of a request, which is read only so that the client hears the answer.
const REQUEST_BYTES: usize = 16 << 10;

/// What the engine takes from the jail's plan.
pub struct EngineSetup {
    variables: Vec<(OsString, OsString)>,
    written: Vec<OsString>,
    processes: u64,
}

impl EngineSetup {
    /// Reads it from the plan.
    pub fn of(plan: &jail::Plan) -> Self {
        let is_wanted = |name: &OsString| ["PATH", "HOME", "USER", "LANG", "TZ"].iter().any(|it| name == it);
        Self {
            variables: plan.command.env.iter().filter(|(name, _)| is_wanted(name)).cloned().collect(),
            written: reclaim::written_paths(plan),
            processes: plan.limits.processes,
        }
    }
}

/// Listens on the jail's Docker socket.
pub struct EngineService {
    requirements: Requirements,
    setup: EngineSetup,
    places: Arc<Places>,
    notices: Arc<Notices>,
    init_channel: InitChannel,
    listener: UnixListener,
    /// Has the engine start with no client waiting, or the thread end.
    wakeup: Wakeup,
    state: Mutex<ServiceState>,
}

#[derive(Default)]
struct ServiceState {
    engine: Option<Engine>,
    /// From the engine's first start on: its store, and the lock on the record of where it may leave files.
    held: Option<(Store, File)>,
    is_finished: bool,
}

impl EngineService {
    /// Makes the socket, before the jail's command starts. Nothing else happens until a client connects.
    pub fn listen(
        requirements: Requirements,
        setup: EngineSetup,
        (places, notices): (&Arc<Places>, &Arc<Notices>),
        init_channel: InitChannel,
    ) -> Result<Arc<Self>> {
        let listener = init_channel.listen(SOCKET.as_ref()).with_context(|| {
            format!("cannot make {SOCKET} for containers; if --socket or [local] passes the host's, leave that out")
        })?;
        let (places, notices, wakeup) = (places.clone(), notices.clone(), Wakeup::new()?);
        let state = Mutex::default();
        let this =
            Arc::new(Self { requirements, setup, places, notices, init_channel, listener, wakeup, state });
        let weak = Arc::downgrade(&this);
        this.init_channel.after_hiding(move |path| weak.upgrade().map_or(Ok(()), |this| this.restart(path)));
        let served = this.clone();
        std::thread::Builder::new().name("containers".into()).spawn(move || served.serve())?;
        Ok(this)
    }

    /// For when the jail has ended. Afterwards no container is left, and their files are the user's.
    pub fn finish(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.is_finished = true;
        self.wakeup.ring();
        state.engine.take().map_or(Ok(()), Engine::stop)?;
        if state.held.take().is_some() {
            reclaim::finish_ended_runs(&self.places);
        }
        Ok(())
    }

    /// A new engine starts from the jail's mounts as they are now, in which `hidden` is covered.
    fn restart(&self, hidden: &Path) -> io::Result<()> {
        let mut state = self.state.lock();
        let Some(engine) = state.engine.take() else { return Ok(()) };
        engine.stop()?;
        self.wakeup.ring();
        let name = quoted(hidden.strip_prefix(&self.places.project.root).unwrap_or(hidden));
        self.notices.always(format!(
            "containers were stopped, because they would have seen the new {name} as it is. Services start again by \
             themselves"
        ));
        Ok(())
    }

    fn serve(&self) {
        loop {
            let mut sources = [self.listener.as_fd(), self.wakeup.as_fd()]
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            let _ = retry_on_intr(|| poll(&mut sources, None));
            self.wakeup.silence();
            let ran = self.start().and_then(|output| output.map_or(Ok(()), |output| self.await_end(output)));
            if self.state.lock().is_finished {
                return;
            }
            if let Err(cause) = ran {
                self.refuse_clients(&format!("{cause:#}"));
            }
        }
    }

    /// Returns the engine's output, or `None` if the jail has ended.
    fn start(&self) -> Result<Option<PipeReader>> {
        let state = &mut *self.state.lock();
        if state.is_finished {
            return Ok(None);
        }
        let is_restart = state.held.is_some();
        let (store, _) = match &mut state.held {
            Some(held) => held,
            empty => {
                for gap in self.requirements.gaps() {
                    self.notices.always(format!("containers: {}. {}", gap.lack, gap.fix));
                }
                empty.insert((
                    Store::take(&self.places)?,
                    reclaim::record(&self.places, self.setup.written.clone())?,
                ))
            }
        };
        let settings = inside::Settings {
            podman: self.requirements.podman.clone(),
            user: (geteuid().as_raw(), getegid().as_raw()),
            is_restart,
        };
        let plan = EnginePlan {
            program: view::PROGRAM.into(),
            name: inside::ENGINE.into(),
            arguments: vec![serde_json::to_string(&settings)?.into()],
            variables: self.setup.variables.clone(),
            store: store.files.clone().into(),
            store_at: view::ENGINE_FOLDER.into(),
            processes: self.setup.processes,
        };
        let (output, writer) = io::pipe()?;
        state.engine = Some(Engine::start(&self.init_channel, &plan, self.listener.as_fd(), writer)?);
        Ok(Some(output))
    }

    /// Fails if the engine ends by itself.
    fn await_end(&self, mut output: PipeReader) -> Result<()> {
        let (mut last, mut piece) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = output.read(&mut piece) {
            last.extend(&piece[..length]);
            last.drain(..last.len().saturating_sub(LAST_WORDS_BYTES));
        }
        let mut state = self.state.lock();
        let Some(engine) = state.engine.take() else { return Ok(()) };
        engine.stop()?;
        let last = String::from_utf8_lossy(&last);
        Err(anyhow!(
            "the container engine has ended: {}. If it does so again, `egressjail reset` drops its images and volumes",
            escaped(last.trim().lines().last().unwrap_or("it gave no reason"))
        ))
    }

    /// Gives the waiting clients `why` as the Docker API's error, and then tells the user.
    fn refuse_clients(&self, why: &str) {
        let body = serde_json::json!({ "message": format!("egressjail: {why}") }).to_string();
        let head =
            "HTTP/1.1 500 Internal Server Error\r\nContent-Type: application/json\r\nConnection: close";
        let reply = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let pause = Timespec::try_from(RETRY_PAUSE).ok();
        let mut has_told = false;
        while poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], pause.as_ref()) == Ok(1) {
            let Ok((mut client, _)) = self.listener.accept() else { break };
            // The engine ends with the jail too, which is no news. So only a failure that meets a client is told.
            if !std::mem::replace(&mut has_told, true) {
                self.notices.once(why.into(), || why.into());
            }
            let _ = client
                .set_read_timeout(Some(RETRY_PAUSE))
                .and_then(|()| client.read(&mut [0; REQUEST_BYTES]));
            let _ = client.write_all(reply.as_bytes());
        }
    }
}
