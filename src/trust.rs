//! A project's policy comes with the repository, so only the version that the user accepted may widen anything.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use policy::{Layer, MAX_POLICY_BYTES, Origin};
use serde::{Deserialize, Serialize};

use crate::layers::{name_of, text_of};

use crate::places::{PROJECT_POLICY, Places};
use crate::{project, store};

const VERSION: u64 = 1;
/// Follows the file's name wherever one of its lines is cited before it is trusted.
const UNTRUSTED: &str = " (untrusted)";

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    /// For the reader; the record's file name is what ties it to the project.
    project: String,
    policy: String,
}

pub fn record_path(places: &Places) -> PathBuf {
    places.lasting_state.join("trust").join(format!("{}.json", places.project.id()))
}

fn current_text(path: &Path) -> Result<Option<String>> {
    anyhow::ensure!(
        !path.is_symlink(),
        "{path:?} is a symlink; make it a plain file, or name its target with --policy"
    );
    text_of(path, store::read_no_follow(path, MAX_POLICY_BYTES))
}

/// The last trusted version, and whatever tightens in the current one.
pub fn project_layers(places: &Places, notices: &mut Vec<String>) -> Result<Vec<Layer>> {
    let name = name_of(&places.project_policy());
    let current = current_text(&places.project_policy())?;
    let trusted = store::read_record::<Record>(&record_path(places), VERSION)?.map(|record| record.policy);
    if current == trusted {
        return Ok(Vec::from_iter(current.map(|text| Layer::parse(&name, &text)).transpose()?));
    }
    let old = trusted.map(|text| Layer::parse(&format!("{name} (as last trusted)"), &text)).transpose()?;
    let new = current.map(|text| {
        // An error is about the file, trusted or not, and editors can jump to a plain name.
        Layer::parse(&format!("{name}{UNTRUSTED}"), &text).or_else(|_| Layer::parse(&name, &text))
    });
    let new = new.transpose()?;
    let problem = match (&old, &new) {
        (Some(_), Some(_)) => Some("has changed, so the version that you last trusted stays in force"),
        (Some(_), None) => Some("is gone, so the version that you last trusted stays in force"),
        (None, Some(new)) if new.widens() => Some("is not trusted yet, so only what it forbids applies"),
        _ => None,
    };
    if let Some(problem) = problem {
        notices.push(format!("{PROJECT_POLICY} {problem}. Review it with `egressjail trust`."));
    }
    Ok(old.into_iter().chain(new.map(|layer| layer.tightening())).collect())
}

/// What the policies in the folders above the project forbid. Otherwise a jail could shed its project's policy, by
/// making a repository in a subfolder that the user later starts from.
pub fn enclosing_layers(places: &Places) -> Result<Vec<Layer>> {
    let (root, mut layers) = (&places.project.root, Vec::new());
    for folder in project::own_folders(root, &places.home).filter(|folder| folder != root) {
        let Some(text) = current_text(&folder.join(PROJECT_POLICY))? else { continue };
        let up = "../".repeat(root.iter().count() - folder.iter().count());
        layers.push(Layer::parse(&format!("{up}{PROJECT_POLICY}{UNTRUSTED}"), &text)?.tightening());
    }
    Ok(layers)
}

/// Where the relative paths of a policy file start: the project's root, or an enclosing policy's own folder.
pub fn folder_of<'a>(origin: &Origin, places: &'a Places) -> &'a Path {
    let up = origin.to_string().split('/').take_while(|part| *part == ".." && !is_trusted(origin)).count();
    places.project.root.ancestors().nth(up).unwrap_or(&places.project.root)
}

pub fn is_trusted(origin: &Origin) -> bool {
    !origin.to_string().contains(UNTRUSTED)
}

/// `egressjail trust`.
pub fn command() -> Result<u8> {
    let places = Places::find()?;
    let (name, record) = (name_of(&places.project_policy()), record_path(&places));
    let mut out = io::stdout();
    let Some(policy) = current_text(&places.project_policy())? else {
        std::fs::remove_file(&record).with_context(|| format!("there is no {name} to trust"))?;
        writeln!(out, "{name} is gone, and the version that you trusted is now forgotten.")?;
        return Ok(0);
    };
    let layer = Layer::parse(&name, &policy)?;
    let lines = [layer.describe(), layer.warnings()].concat();
    writeln!(out, "{name} {}", if lines.is_empty() { "changes nothing." } else { "will:" })?;
    lines.iter().try_for_each(|line| writeln!(out, "  - {line}"))?;
    if io::stdin().is_terminal() && !confirmed()? {
        writeln!(out, "Not trusted.")?;
        return Ok(1);
    }
    let bytes =
        serde_json::to_vec(&Record { version: VERSION, project: name_of(&places.project.root), policy })?;
    let save = || -> io::Result<_> { Ok(store::stage(&record, &bytes)?.persist(&record)?) };
    save().with_context(|| format!("cannot save {record:?}"))?;
    writeln!(out, "Trusted.")?;
    Ok(0)
}

fn confirmed() -> io::Result<bool> {
    write!(io::stderr(), "Trust it? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
