//! Saves an "always" to the user's own policy for this project.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use policy::Layer;
use rustix::fs::{FlockOperation, flock};
use toml_edit::{DocumentMut, Item, TableLike};

use crate::layers::{name_of, read_text};
use crate::store;

/// Adds `toml` to the policy at `path`. If anything fails, the file is as it was.
pub fn save(path: &Path, project: &Path, toml: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    store::create_folders(folder)?;
    // The folder's, since the file is replaced. Another run holds it only while it saves.
    let lock = File::open(folder)?;
    flock(&lock, FlockOperation::LockExclusive)?;
    let old = read_text(path)?.unwrap_or_else(|| {
        format!(
            "# Your own policy for {}\n# \"Always\" adds to it, and you may edit it.\nversion = 1\n",
            name_of(project)
        )
    });
    let mut document: DocumentMut = old.parse().context("it is not valid TOML")?;
    merge(document.as_table_mut(), toml.parse::<DocumentMut>()?.as_table())?;
    let new = document.to_string();
    Layer::parse(&name_of(path), &new)?;
    // A symlink into the user's dotfiles stays one.
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    store::stage(&real, new.as_bytes())?.persist(&real)?;
    Ok(())
}

/// Lists gain what they lack. New rules go last, so that none outranks what the user wrote.
fn merge(into: &mut dyn TableLike, more: &dyn TableLike) -> Result<()> {
    for (key, added) in more.iter() {
        let Some(present) = into.get_mut(key) else {
            into.insert(key, unplaced(added));
            continue;
        };
        if let (Some(present), Some(added)) = (present.as_table_like_mut(), added.as_table_like()) {
            merge(present, added)?;
            continue;
        }
        // A lone value is a list of one.
        if let (Some(lone), true) =
            (present.as_value_mut().filter(|value| !value.is_array()), added.is_array())
        {
            let mut list = toml_edit::Value::from_iter([lone.clone().decorated("", "")]);
            *list.decor_mut() = lone.decor().clone();
            *lone = list;
        }
        match (present, unplaced(added)) {
            (Item::ArrayOfTables(present), Item::ArrayOfTables(added)) => {
                for table in added {
                    if !present.iter().any(|other| meaning(other) == meaning(&table)) {
                        present.push(table);
                    }
                }
            }
            (Item::Value(toml_edit::Value::Array(present)), added) => {
                for value in added.into_value().ok().iter().flat_map(|list| list.as_array()).flatten() {
                    if !present.iter().any(|other| other.is_str() && other.as_str() == value.as_str()) {
                        present.push(value.clone().decorated(if present.is_empty() { "" } else { " " }, ""));
                    }
                }
            }
            _ => bail!("its `{key}` is written in a form that cannot be added to"),
        }
    }
    Ok(())
}

fn meaning(table: &toml_edit::Table) -> Option<toml::Table> {
    table.to_string().parse().ok()
}

/// A copy that has forgotten where its tables stood, which would otherwise sort them among the file's own.
fn unplaced(item: &Item) -> Item {
    let copy = |table: &toml_edit::Table| {
        let mut copy = toml_edit::Table::from_iter(table.iter().map(|(key, item)| (key, unplaced(item))));
        copy.set_implicit(true);
        copy
    };
    match item {
        Item::Table(table) => Item::Table(copy(table)),
        Item::ArrayOfTables(tables) => Item::ArrayOfTables(tables.iter().map(copy).collect()),
        other => other.clone(),
    }
}
