//! Finds the running jails, and sends them requests.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::{JailStatus, Request, SocketFolder, receive, send};
use host::notices::say;
use host::places::Places;
use host::text::name_of;

pub struct RunningJails(SocketFolder);

impl RunningJails {
    pub fn find(places: &Places) -> Result<Self> {
        SocketFolder::open(places).map(Self).with_context(|| format!("cannot open {:?}", places.state))
    }

    /// Oldest first. With `report`, the user is told of a run that does not answer.
    pub fn list(&self, report: bool) -> Result<Vec<JailStatus>> {
        let mut jails = Vec::<JailStatus>::new();
        for id in self.ids()? {
            match self.ask(id, &Request::JailStatus) {
                Ok((status, _)) => jails.push(status),
                // Its run was killed.
                Err(dead) if dead.kind() == io::ErrorKind::ConnectionRefused => {
                    drop(std::fs::remove_file(self.0.socket(id)))
                }
                Err(silent) if report && silent.kind() == io::ErrorKind::WouldBlock => {
                    say(format_args!("jail {id} does not answer; if it is suspended, continue it with `fg`"));
                }
                Err(_) => {}
            }
        }
        jails.sort_by(|one, other| (&one.started, one.id).cmp(&(&other.started, other.id)));
        Ok(jails)
    }

    fn ids(&self) -> io::Result<impl Iterator<Item = u32>> {
        Ok(self.0.path().read_dir()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
    }

    /// Whether no jail but this process's runs in the project, above it or below it. One that is silent may.
    pub fn is_alone(&self, places: &Places) -> bool {
        let own = name_of(&places.project.root);
        let is_apart = |id| match self.ask::<JailStatus>(id, &Request::JailStatus) {
            Ok((JailStatus { project, .. }, _)) => {
                !Path::new(&project).starts_with(&own) && !Path::new(&own).starts_with(&project)
            }
            Err(cause) => matches!(cause.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound),
        };
        self.ids().is_ok_and(|ids| ids.filter(|id| *id != std::process::id()).all(is_apart))
    }

    pub fn ask<T: DeserializeOwned>(&self, id: u32, request: &Request) -> io::Result<(T, UnixStream)> {
        let peer = UnixStream::connect(self.0.socket(id))?;
        send(&peer, request)?;
        Ok((receive(&peer)?, peer))
    }
}

pub fn no_such_jail(id: u32) -> String {
    format!("there is no running jail {id}; `egressjail ps` lists them")
}
