//! Shows the paths that the command line names, and tells the jail how the user can show it more.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use host::notices::say;
use host::resolve::resolve;
use host::text::escaped;
use jail::Node;
use policy::Policy;

use crate::View;
use crate::share_rules::{ShareRules, ShareablePath, projects_secrets_in};

/// In a listed home.
const NOTE: &str = "HIDDEN-BY-EGRESSJAIL.txt";
/// Further entries of home are left out of the note that tells the agent what is hidden.
const MAX_NAMES_IN_NOTE: usize = 500;
/// Of the words of a command line that are tried as paths.
const MAX_WORDS: usize = 256;

impl View<'_> {
    /// What may be shown beyond the view as it is now. Comes after all that hides a path of home.
    pub fn share_rules(&self, policy: &Policy) -> ShareRules {
        let (home, requests) = (&self.places.home, &self.requests);
        let histories = requests.listing_folders().filter(|folder| folder != home);
        let replaced = requests.replaced().map(|(path, _)| path).chain(histories).map(Path::to_owned);
        ShareRules {
            home: home.clone(),
            writable: self.writable.clone(),
            closed: replaced.chain(self.settings_files.iter().cloned()).collect(),
            partial: requests.partial_folders(),
            lock: policy.locks().on("files.read_only"),
        }
    }

    /// Shows, read-only, each path that the user gave the command and that the jail would not see.
    pub fn show_arguments(&mut self, rules: &ShareRules, arguments: &[OsString]) {
        for word in arguments.iter().take(MAX_WORDS).map(|word| word.as_bytes()) {
            // As in `--add-dir=PATH`, and gemini's `@PATH`.
            let value = word
                .splitn(2, |byte| *byte == b'=')
                .nth(1)
                .filter(|_| word.starts_with(b"--"))
                .unwrap_or(word);
            let value = value.strip_prefix(b"@").unwrap_or(value);
            let named = self.places.expand(&String::from_utf8_lossy(value), &self.places.current);
            let real = resolve(&named);
            if value.is_empty()
                || !real.exists
                || !self.requests.is_private(&real.path)
                || self.requests.is_private_root(&real.path)
                || real.path.starts_with("/dev")
                || rules.home.starts_with(&real.path)
            {
                continue;
            }
            match rules.check(&named) {
                Ok(ShareablePath { path, covers, .. }) => {
                    say(format_args!("{path:?} is shown read-only, since the command names it"));
                    self.reveal(&path);
                    self.requests.make_read_only(&path);
                    self.put_covers(covers);
                    self.keep_links(real);
                }
                Err(why) => say(format_args!("{named:?} is not shown: {why}")),
            }
        }
        for folder in std::mem::take(&mut self.revealed) {
            let mut covers = if folder.is_dir() { projects_secrets_in(&folder) } else { Vec::new() };
            covers.retain(|(path, _)| !self.shown.contains(path));
            self.put_covers(covers);
        }
    }

    pub(super) fn put_covers(&mut self, covers: Vec<(PathBuf, Option<Vec<u8>>)>) {
        for (path, text) in covers {
            match text {
                _ if !self.requests.shows_unchanged(&path) => {}
                Some(contents) => self.requests.put(&path, Node::File { mode: 0o644, contents }),
                None => self.requests.mask(&path),
            }
        }
    }

    /// Lets whoever looks around a listed home tell that a path is hidden, and not missing.
    pub fn write_hidden_paths_note(&mut self, rules: &ShareRules) {
        if !self.is_listed_home() {
            return;
        }
        let home = &self.places.home;
        let entries =
            home.read_dir().into_iter().flatten().flatten().take(MAX_NAMES_IN_NOTE).map(|entry| entry.path());
        let hidden = entries.filter(|path| {
            self.requests.is_unlisted(path)
                && !rules.partial.contains(path)
                && self.requests.replacement_at(path).is_none()
        });
        let names = BTreeSet::from_iter(
            hidden
                .filter_map(|path| Some(format!("  ~/{}\n", escaped(&path.file_name()?.to_string_lossy())))),
        );
        let text = format!(
            "This is an egressjail jail. Of the user's home it shows the project, toolchains, caches and some settings.\n\
             A path that seems to be missing may only be hidden. The user can show one, read-only and with no restart, by\n\
             running this in another terminal:\n\n  egressjail share PATH\n\n\
             What you write in home, outside the project, stays in the jail, and /tmp is gone when it ends.\n\
             Put what the user should get in the project.\n\n\
             Keys in variables and in .env files are placeholders. {}.\n\n\
             These exist and are hidden, as is most of ~/.config and ~/.local:\n{}",
            credentials::secrets::finder::how_to_pass(&[]),
            String::from_iter(names)
        );
        self.requests.put(&home.join(NOTE), Node::File { mode: 0o444, contents: text.into() });
    }
}
