//! The settings in one git config file, as strings. It follows no include.

use std::path::{Path, PathBuf};

use super::config_syntax::{self, Fault, Item};
use crate::store;

/// No setting is taken from a larger config. A search for what to hide or protect may read more.
pub const MAX_CONFIG_BYTES: usize = 4 << 20;
/// [`parse`] passes over further settings, and [`parse_whole`] gives up.
const MAX_SETTINGS: usize = 50_000;

/// One key with its value. Bytes that are not UTF-8 are replaced.
pub struct Setting {
    /// The section's name, in lower case.
    pub section: String,
    /// Empty if the header has none.
    pub subsection: String,
    /// The key, in lower case.
    pub key: String,
    /// The value, without quotes and escapes.
    pub value: String,
}

impl Setting {
    /// Whether it names another config to read. Every `includeIf` counts, since a jail can make most conditions true.
    pub fn is_include(&self) -> bool {
        matches!((&*self.section, &*self.key), ("include" | "includeif", "path")) && !self.value.is_empty()
    }

    /// Whether it names a program, or a folder of them, by a path that starts at the work tree.
    pub fn is_command(&self) -> bool {
        match (&*self.section, &*self.key) {
            ("core", "hookspath") => !self.value.is_empty(),
            ("core", "fsmonitor") => self.value.contains('/'),
            _ => false,
        }
    }

    /// The value as a path, in which `~/` stands for `home`.
    pub fn path(&self, home: &Path) -> PathBuf {
        self.value.strip_prefix("~/").map_or_else(|| self.value.as_str().into(), |below| home.join(below))
    }
}

/// Reads a config, or a file that one includes. It counts as empty if it is missing, too large or no regular file.
pub fn read_file(file: &Path, limit: usize) -> Vec<u8> {
    let read = || store::read_regular(file, limit).ok().flatten();
    // A jail that ends just now moves a repository's config over the link that led to it.
    read().or_else(read).unwrap_or_default()
}

/// The settings that have a value. A line that git would reject is passed over, so that the rest counts as it will
/// once the user has mended that line.
pub fn parse(text: &str) -> Vec<Setting> {
    config_syntax::lines(text.as_bytes()).flatten().filter_map(with_value).take(MAX_SETTINGS).collect()
}

/// As [`parse`], for a caller that must miss no program and no include. `None` if git could read one that this cannot.
pub fn parse_whole(text: &[u8]) -> Option<Vec<Setting>> {
    let mut settings = Vec::new();
    for line in config_syntax::lines(text) {
        match line {
            Ok(item) if settings.len() < MAX_SETTINGS => settings.extend(with_value(item)),
            Ok(_) | Err(Fault::LongHeader) => return None,
            Err(Fault::Invalid) => {}
        }
    }
    // git cuts a name or a value short at a NUL, and takes a path that is not UTF-8 as it is.
    let is_unclear = |it: &Setting| {
        it.subsection.contains('\0')
            || (it.is_include() || it.is_command()) && it.value.contains(['\0', char::REPLACEMENT_CHARACTER])
    };
    (!settings.iter().any(is_unclear)).then_some(settings)
}

fn with_value(item: Item) -> Option<Setting> {
    let (key, value) = item.setting?;
    Some(Setting {
        section: item.section.name,
        subsection: String::from_utf8_lossy(&item.section.sub.unwrap_or_default()).into(),
        key,
        value: String::from_utf8_lossy(&value?).into(),
    })
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};

    use super::*;

    #[test]
    fn a_config_is_read_while_a_jail_moves_it_behind_a_link_and_back() {
        for _ in 0..200 {
            let git = tempfile::tempdir().unwrap();
            let (config, moved) = (git.path().join("config"), git.path().join("moved"));
            std::fs::write(&config, "[core]").unwrap();
            std::os::unix::fs::symlink("moved", &moved).unwrap();
            std::thread::scope(|scope| {
                let jail = scope.spawn(|| {
                    renameat_with(CWD, &moved, CWD, &config, RenameFlags::EXCHANGE).unwrap();
                    std::fs::rename(&moved, &config).unwrap();
                });
                while !jail.is_finished() {
                    assert_eq!(read_file(&config, MAX_CONFIG_BYTES), b"[core]");
                }
            });
        }
    }

    #[test]
    fn a_pipe_in_a_configs_place_is_not_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("included");
        mknodat(CWD, &pipe, FileType::Fifo, Mode::from(0o600), 0).unwrap();
        assert!(read_file(&pipe, MAX_CONFIG_BYTES).is_empty());
    }

    #[test]
    fn no_program_is_missed_in_silence() {
        let read =
            parse_whole(b"[core]\n!broken\nhooksPath = \" a\\tb\"\n").expect("a broken line is passed over");
        assert_eq!(read[0].value, " a\tb", "quotes and escapes are read as git reads them");
        let long = format!("[includeIf \"{}\"]\npath = x\n", "*".repeat(2000));
        let many = format!("[core]\n{}hooksPath = x\n", "a = b\n".repeat(MAX_SETTINGS));
        for text in [long.as_bytes(), many.as_bytes(), b"[core]\nhooksPath = a\0b", b"[include]\npath = \xff"]
        {
            assert!(parse_whole(text).is_none(), "git reads more in {:.60}", String::from_utf8_lossy(text));
        }
    }
}
