//! `egressjail quarantine`.

use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::quarantine::{Item, Quarantine};
use crate::places::Places;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show what is in quarantine, and where to read it (the default)
    List,
    /// Put back what was at or below each PATH
    Accept {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Delete what was at or below each PATH
    Drop {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
}

pub fn command(action: Option<Action>) -> Result<u8> {
    let places = Places::find()?;
    let quarantine = Quarantine::of(&places);
    let items = quarantine.items().context("cannot read the quarantine")?;
    let shown =
        |item: &Item| format!("{:?}", item.path.strip_prefix(&places.project.root).unwrap_or(&item.path));
    let mut out = io::stdout().lock();
    match action.unwrap_or(Action::List) {
        Action::List => {
            for item in &items {
                let link = item.contents.read_link().map(|to| format!(", a symlink to {to:?},"));
                writeln!(out, "{}{} is kept at {:?}", shown(item), link.unwrap_or_default(), item.contents)?;
            }
        }
        Action::Accept { paths } => {
            let mut chosen = choose(&items, &paths, &places)?;
            // Of several versions, the latest. The others stay.
            chosen.reverse();
            chosen.sort_by_key(|item| &item.path);
            chosen.dedup_by_key(|item| item.path.clone());
            for item in chosen {
                match quarantine.accept(item) {
                    Err(taken) if taken.kind() == ErrorKind::AlreadyExists => {
                        bail!("there is another {} now; move it away, then accept again", shown(item))
                    }
                    other => other.with_context(|| format!("cannot put {} back", shown(item)))?,
                }
                writeln!(out, "Accepted {}.", shown(item))?;
            }
        }
        Action::Drop { paths } => {
            for item in choose(&items, &paths, &places)? {
                item.remove().with_context(|| format!("cannot delete {:?}", item.contents))?;
                writeln!(out, "Dropped {}.", shown(item))?;
            }
        }
    }
    Ok(0)
}

/// A path starts at the current folder or, as the notices write it, at the project's root.
fn choose<'a>(items: &'a [Item], paths: &[PathBuf], places: &Places) -> Result<Vec<&'a Item>> {
    let mut prefixes = Vec::new();
    for path in paths {
        let readings = [&places.current, &places.project.root].map(|base| joined(base, path));
        let found =
            readings.into_iter().find(|prefix| items.iter().any(|item| item.path.starts_with(prefix)));
        ensure!(
            found.is_some() && !path.as_os_str().is_empty(),
            "{path:?} is not in quarantine; `egressjail quarantine` lists what is"
        );
        prefixes.extend(found);
    }
    Ok(items.iter().filter(|item| prefixes.iter().any(|prefix| item.path.starts_with(prefix))).collect())
}

fn joined(base: &Path, path: &Path) -> PathBuf {
    let mut whole = base.to_owned();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            part => whole.push(part),
        }
    }
    whole
}
