//! `egressjail jails`: lists the saved jails, and prunes them.
//!
//! A running jail is never removed, and one with changes that await review only with `--force`. A named jail is removed
//! by age alone. Restore points belong to the project's own jail, even those of a run with `--name`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::jail_name;
use changes::baseline::points;
use changes::home::layer::{COW_LAYERS, project_of};
use host::jail_lock;
use host::notices::say;
use host::places::Places;
use host::project::Project;
use host::remove::remove_tree;
use host::resolve::resolve;
use host::text::escaped;
use view::folders;

const JSON_VERSION: u64 = 1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// In a review folder. Anything in these is work that exists nowhere else.
const UNREVIEWED: [&str; 2] = ["files/upper", "git/upper"];

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object a jail
    #[arg(long)]
    json: bool,
    /// Remove the jails whose project is gone, and list those
    #[arg(long)]
    prune: bool,
    /// Also remove those that were not used for this long
    #[arg(long, value_name = "DAYS", requires = "prune")]
    older_than: Option<u32>,
    /// Remove them even if changes await review
    #[arg(long, requires = "prune")]
    force: bool,
    /// List them, and remove nothing
    #[arg(long, requires = "prune")]
    dry_run: bool,
}

#[derive(serde::Serialize)]
struct SavedJail {
    version: u64,
    name: String,
    /// Where it first ran. Absent if its record cannot be read.
    project: Option<String>,
    project_gone: bool,
    running: bool,
    pending_review: bool,
    last_used: String,
    bytes: u64,
    /// Of the restore points of the jail's project.
    undo_bytes: u64,
}

pub fn command(options: &Options) -> Result<u8> {
    let places = Places::find()?;
    containers::reclaim::finish_ended_runs(&places);
    let all = resolve(&places.state.join("jails")).path;
    let mut found: Vec<PathBuf> = match all.read_dir() {
        Err(missing) if missing.kind() == io::ErrorKind::NotFound => Vec::new(),
        listing => listing
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot list {all:?}"))?,
    };
    found.retain(|folder| {
        !folder.is_symlink() && folder.is_dir() && jail_name::checked(&name_of(folder)).is_ok()
    });
    found.sort();
    let (mut jails, mut status) = (Vec::new(), 0);
    for folder in &found {
        match visit(&places, folder, options) {
            Ok(jail) => jails.extend(jail),
            Err(cause) => {
                say(format_args!("{folder:?}: {cause:#}"));
                status = crate::FAILED;
            }
        }
    }
    match print(&jails, options) {
        Err(closed) if closed.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    Ok(status)
}

/// Prunes the jail if it is due. Returns it if it is to be listed.
fn visit(places: &Places, folder: &Path, options: &Options) -> Result<Option<SavedJail>> {
    let lock = jail_lock::alone(folder)?;
    let running = lock.is_none();
    // A listing must not hold up a start while it measures.
    let _lock = lock.filter(|_| options.prune);
    // Earlier versions did not stamp the folder, but each run renewed the overlay's work folder.
    let worked = folder.join(COW_LAYERS).join("0/work").metadata().and_then(|metadata| metadata.modified());
    let used = folder.metadata()?.modified()?.max(worked.unwrap_or(SystemTime::UNIX_EPOCH));
    let (name, project) = (name_of(folder), project_of(folder));
    // A named jail serves any project, so it outlives its first.
    let project_gone = project.as_ref().is_some_and(|root| {
        Project { root: root.into() }.id() == name && Path::new(root).try_exists().is_ok_and(|there| !there)
    });
    let pending_review = awaits_review(folder);
    if options.prune {
        let old = options.older_than.is_some_and(|days| used.elapsed().unwrap_or_default() >= DAY * days);
        if !project_gone && !old {
            return Ok(None);
        }
        if running || pending_review && !options.force {
            let why = if running { "it is running" } else { "changes await review; --force removes it" };
            say(format_args!("kept {name}: {why}"));
            return Ok(None);
        }
    }
    let points = folder.with_file_name("").with_file_name(points::FOLDER).join(&name);
    let (bytes, undo_bytes) =
        (containers::store::disk_use_of_jail(places, folder)?, folders::disk_use(&points));
    if options.prune && !options.dry_run {
        if points.exists() {
            remove_tree(&points)?;
        }
        containers::store::remove(places, folder)?;
        remove(folder)?;
    }
    let last_used = humantime::format_rfc3339_seconds(used.min(SystemTime::now())).to_string();
    Ok(Some(SavedJail {
        version: JSON_VERSION,
        name,
        project,
        project_gone,
        running,
        pending_review,
        last_used,
        bytes,
        undo_bytes,
    }))
}

/// A named jail has a review folder for each project.
fn awaits_review(jail: &Path) -> bool {
    let reviews = folders::entries(jail).filter(|(part, _)| name_of(part).starts_with("review"));
    reviews.flat_map(|(review, _)| UNREVIEWED.map(|part| review.join(part))).any(|upper| {
        match upper.read_dir() {
            // Even `git status` rewrites the index.
            Ok(mut entries) => {
                entries.any(|entry| !entry.is_ok_and(|it| it.path().ends_with("git/upper/index")))
            }
            Err(cause) => cause.kind() != io::ErrorKind::NotFound,
        }
    })
}

fn remove(jail: &Path) -> io::Result<()> {
    let mut parts = jail.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    parts.retain(|part| !part.ends_with(folders::TRASH));
    // The record goes last, so that a prune that was killed finds the jail again.
    parts.sort_by_key(|part| part.ends_with("jail.json"));
    parts.iter().try_for_each(|part| folders::remove(jail, part))?;
    std::fs::remove_dir_all(jail)
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into()
}

fn print(jails: &[SavedJail], options: &Options) -> io::Result<()> {
    let mut out = io::stdout();
    if options.json {
        return jails.iter().try_for_each(|jail| writeln!(out, "{}", serde_json::json!(jail)));
    }
    if options.prune {
        let verb = if options.dry_run { "would remove" } else { "removed" };
        return jails.iter().try_for_each(|jail| {
            writeln!(out, "{verb} {} ({})", jail.name, size(jail.bytes + jail.undo_bytes))
        });
    }
    let width = jails.iter().map(|jail| jail.name.len()).fold("NAME".len(), usize::max);
    writeln!(out, "{:<width$} {:>10} {:>10}  {:<20}  PROJECT", "NAME", "DISK", "UNDO", "LAST USED")?;
    for jail in jails {
        let notes = [
            (jail.project_gone, " (gone)"),
            (jail.running, " (running)"),
            (jail.pending_review, " (to review)"),
        ];
        let notes: String = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
        let project = escaped(jail.project.as_deref().unwrap_or("?"));
        writeln!(
            out,
            "{:<width$} {:>10} {:>10}  {}  {project}{notes}",
            jail.name,
            size(jail.bytes),
            size(jail.undo_bytes),
            jail.last_used
        )?;
    }
    Ok(())
}

fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((10, "KiB"));
    format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64)
}
