//! Saves an "always" to the user's own policy for this project.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use policy::Layer;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::layers::{name_of, read_text};
use crate::store;

/// Another run holds the lock only while it saves.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// Adds `toml` to the policy at `path`. If anything fails, the file is as it was.
pub fn save(path: &Path, project: &Path, toml: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    store::create_folders(folder)?;
    // The folder's, since the file is replaced.
    let (lock, deadline) = (File::open(folder)?, Instant::now() + LOCK_WAIT);
    while let Err(cause) = flock(&lock, FlockOperation::NonBlockingLockExclusive) {
        ensure!(cause == Errno::WOULDBLOCK && Instant::now() < deadline, "cannot lock its folder: {cause}");
        std::thread::sleep(LOCK_PAUSE);
    }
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn saved(old: Option<&str>, additions: &[&str]) -> (bool, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("project.toml");
        old.inspect(|old| fs::write(&path, old).unwrap());
        let worked = additions.iter().all(|toml| save(&path, Path::new("/a\nb"), toml).is_ok());
        (worked, fs::read_to_string(path).unwrap())
    }

    const HOST: &str = "[network]\nallow = [\"b.example\"]\n";
    const RULE: &str = "[[network.rule]]\nhost = \"c.example\"\naction = \"allow\"\n";

    #[test]
    fn what_the_user_wrote_stays_and_nothing_is_added_twice() {
        let old = "# mine\n[network]\nallow = 'a.example' # why\n\n[[network.rule]]\nhost = 'c.example'\naction = 'deny'\n";
        let (worked, new) = saved(Some(old), &[HOST, RULE, HOST, RULE]);
        assert!(worked);
        assert_eq!(new, old.replace("'a.example'", "['a.example', \"b.example\"]") + "\n" + RULE);
    }

    #[test]
    fn a_top_level_rule_follows_those_of_its_kind() {
        let (ssh, git) = ("[[ssh]]\nhost = 'a'\n", "[[git]]\nrepo = 'a/b'\n");
        let mut document: DocumentMut = format!("{ssh}{HOST}").parse().unwrap();
        for added in [git, &ssh.replace("'a'", "'b'"), ssh, git] {
            merge(document.as_table_mut(), added.parse::<DocumentMut>().unwrap().as_table()).unwrap();
        }
        let expected = format!("{ssh}[[ssh]]\nhost = 'b'\n{HOST}{git}");
        assert_eq!(document.to_string().replace("\n\n", "\n"), expected);
    }

    #[test]
    fn a_new_file_has_a_version() {
        let (worked, new) = saved(None, &[RULE, HOST]);
        assert!(worked && new.contains("version = 1\n") && new.contains(HOST) && new.contains(RULE), "{new}");
    }

    #[test]
    fn a_file_is_left_alone_unless_the_result_is_a_valid_policy() {
        for (old, added) in [("[network", HOST), ("version = 2\n", HOST), (HOST, "[network]\nallow = ['*']")]
        {
            assert_eq!(saved(Some(old), &[added]), (false, old.into()));
        }
    }

    #[test]
    fn runs_that_save_at_once_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("project.toml");
        std::thread::scope(|scope| {
            for number in 0..4 {
                scope.spawn(move || save(path, path, &HOST.replace("b.", &format!("h{number}."))).unwrap());
            }
        });
        assert_eq!(fs::read_to_string(path).unwrap().matches(".example").count(), 4);
    }
}
