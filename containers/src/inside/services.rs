//! Does what podman leaves to systemd: runs health checks, and starts services again after the engine has restarted.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use serde_json::Value;

use super::{api, lasting, transient};

/// Docker's defaults for the time between health checks, and for that while a container is starting.
const INTERVAL: Duration = Duration::from_secs(30);
const START_INTERVAL: Duration = Duration::from_secs(5);

/// It has an empty file for each running container, made when that started.
fn running() -> PathBuf {
    lasting("running")
}

/// Takes the id of each container that starts.
fn announcements() -> PathBuf {
    transient("started")
}

fn started_at(id: &str) -> Option<SystemTime> {
    running().join(id).metadata().and_then(|record| record.modified()).ok()
}

/// For the runtime.
pub(super) fn note_started(id: &str) {
    let _ = fs::File::create(running().join(id));
    let _ = UnixDatagram::unbound().and_then(|socket| socket.send_to(id.as_bytes(), announcements()));
}

/// For the runtime.
pub(super) fn note_stopped(id: &str) {
    let _ = fs::remove_file(running().join(id));
}

/// Starts the threads. Call it before podman starts, whose socket holds their calls until then.
pub(super) fn watch(is_restart: bool) -> io::Result<()> {
    let listed = running().read_dir().into_iter().flatten().flatten();
    let mut interrupted = Vec::from_iter(listed.filter_map(|record| record.file_name().into_string().ok()));
    // In the order in which they started, since one may need another.
    interrupted.sort_by_cached_key(|id| started_at(id));
    if is_restart {
        thread::Builder::new().spawn(move || interrupted.iter().for_each(|id| resume(id)))?;
    } else {
        interrupted.iter().for_each(|id| note_stopped(id));
    }
    fs::create_dir_all(running())?;
    let socket = UnixDatagram::bind(announcements())?;
    let follow = move || {
        let mut id = [0; 256];
        while let Ok(length) = socket.recv(&mut id) {
            let id = String::from_utf8_lossy(&id[..length]).into_owned();
            let _ = thread::Builder::new().spawn(move || check_health(&id));
        }
    };
    thread::Builder::new().spawn(follow).map(drop)
}

/// A job is left alone, since running it twice could do harm.
fn resume(id: &str) {
    let is_service = api::call("GET", &format!("containers/{id}/json")).is_some_and(|container| {
        let (host, labels) = (&container["HostConfig"], &container["Config"]["Labels"]);
        host["PortBindings"].as_object().is_some_and(|ports| !ports.is_empty())
            || host["RestartPolicy"]["Name"].as_str().is_some_and(|policy| !["", "no"].contains(&policy))
            || labels["com.docker.compose.oneoff"] == "False"
    });
    if !is_service || api::call("POST", &format!("containers/{id}/start")).is_none() {
        note_stopped(id);
    }
}

/// Returns when the container has stopped. A build step is no container that podman knows.
fn check_health(id: &str) -> Option<()> {
    let (this_start, began) = (started_at(id)?, Instant::now());
    let container = api::call("GET", &format!("containers/{id}/json"))?;
    let check = container["Config"].get("Healthcheck").filter(|check| check["Test"][0] != "NONE")?;
    let duration =
        |name| check.get(name).and_then(Value::as_u64).filter(|it| *it > 0).map(Duration::from_nanos);
    let (interval, start_period) = (duration("Interval").unwrap_or(INTERVAL), duration("StartPeriod"));
    let mut was_healthy = false;
    loop {
        let is_starting = !was_healthy && start_period.is_some_and(|period| began.elapsed() < period);
        let while_starting = duration("StartInterval").unwrap_or(START_INTERVAL.min(interval));
        thread::sleep(if is_starting { while_starting } else { interval });
        if started_at(id)? != this_start {
            return None;
        }
        // It fails while the container is paused.
        was_healthy |= api::call("GET", &format!("containers/{id}/healthcheck"))
            .is_some_and(|result| result["Status"] == "healthy");
    }
}
