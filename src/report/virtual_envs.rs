//! Names a Python environment that works only in the jail, since its interpreter was installed in the jail's home.

use std::collections::BTreeSet;
use std::time::SystemTime;

use host::notices::say;
use host::places::Places;
use host::text::quoted;

/// For those in the project's root and in the current folder that were made since `started`.
pub fn report(places: &Places, started: SystemTime) {
    let root = &places.project.root;
    let folders = BTreeSet::from([root, &places.current]);
    for folder in folders.into_iter().flat_map(|folder| [".venv", "venv"].map(|name| folder.join(name))) {
        let python = folder.join("bin/python");
        let link = python.symlink_metadata().ok().filter(|it| it.is_symlink());
        if link.is_some_and(|it| it.modified().is_ok_and(|time| time >= started)) && !python.exists() {
            say(format_args!(
                "{} runs on a Python that only the jail has. To use it here, install that Python, as with `uv python \
                 install`",
                quoted(folder.strip_prefix(root).unwrap_or(&folder))
            ));
        }
    }
}
