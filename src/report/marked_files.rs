//! A model that was shown the marker may write it back where the secret was. The user must hear of that.

use std::path::Path;
use std::time::{Duration, SystemTime};

use host::notices::say;
use host::{store, walk};

/// Enough of the marker to tell it from the word itself.
const TELLING_BYTES: usize = 9;
/// Files that are deeper, further or larger than these three allow are not searched for the marker.
const MAX_DEPTH: usize = 32;
const MAX_FILES: usize = 200_000;
const MAX_FILE_BYTES: usize = 16 << 20;
/// Further files that hold the marker are not named.
const MAX_NAMED: usize = 20;
/// Some file systems keep only even seconds.
const SLACK: Duration = Duration::from_secs(2);

pub fn report(root: &Path, since: SystemTime) {
    let changed = |path: &Path| {
        path.symlink_metadata()
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|time| time >= since - SLACK)
    };
    let is_marked = |path: &Path| {
        let bytes = store::read_no_follow(path, MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
        memchr::memmem::find(&bytes, &scan::MARKER.as_bytes()[..TELLING_BYTES]).is_some()
    };
    for path in walk::files(root, MAX_DEPTH)
        .take(MAX_FILES)
        .filter(|path| changed(path) && is_marked(path))
        .take(MAX_NAMED)
    {
        let name = path.strip_prefix(root).unwrap_or(&path);
        say(format_args!(
            "{name:?} now holds the marker that stands for a stripped secret; see that it did not replace the real value"
        ));
    }
}
