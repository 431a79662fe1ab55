//! Works on files that belong to subordinate ids, which the user alone can neither read nor remove.
//!
//! A child of this binary makes a user namespace, the parent maps the ids into it, and the child then has every right
//! to those files and none to anyone else's.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use host::helper::Helpers;
use host::places::Places;
use nix::sched::{CloneFlags, unshare};
use serde::{Deserialize, Serialize};

use crate::{SubordinateIds, reclaim};

pub(crate) const NAME: &str = "egressjail-owner";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// Gives the bytes that a folder takes on disk.
    Measure(OsString),
    /// Removes the folder with a locked jail's stores.
    Remove(OsString),
    Reclaim(reclaim::Unreclaimed),
}

pub(crate) fn perform(places: &Places, task: &Task) -> Result<u64> {
    let ids = SubordinateIds::find(&Helpers::with_writable(places, [].into_iter()))?;
    let mut command = Command::new("/proc/self/exe");
    // In a group of its own, so that Ctrl-C does not stop it halfway.
    command.arg0(NAME).env_clear().current_dir("/").process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.as_mut()).context("a helper has no pipes")?;
    // If the child fails first, its own words say why.
    if output.read_exact(&mut [0]).is_ok() {
        ids.map(child.id())?;
        serde_json::to_writer(&mut input, task)?;
    }
    drop(input);
    let output = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", said.trim().trim_start_matches("egressjail: "));
    Ok(String::from_utf8_lossy(&output.stdout).parse()?)
}

/// The child's side.
pub(crate) fn main(_: &[OsString]) -> Result<u8> {
    unshare(CloneFlags::CLONE_NEWUSER).context("cannot make a user namespace")?;
    io::stdout().write_all(b"\n")?;
    let result = match serde_json::from_reader(io::stdin())? {
        Task::Measure(folder) => view::folders::disk_use(folder.as_ref()),
        Task::Remove(folder) => {
            crate::store::remove_all(folder.as_ref()).with_context(|| format!("cannot remove {folder:?}"))?;
            0
        }
        Task::Reclaim(unreclaimed) => unreclaimed.change_owners()?,
    };
    host::notices::print(result).map(|()| 0)
}
