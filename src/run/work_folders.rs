//! Empties the work folders of a jail's overlays once it has ended. The next run's mounts would otherwise have to,
//! one after another, while its command waits.

use std::path::PathBuf;

use host::background::Background;
use host::remove::remove_tree;
use jail::{Plan, Source};

/// The folder that the kernel makes in the work folder of each overlay that can be written.
pub(super) struct WorkFolders(Vec<PathBuf>);

impl WorkFolders {
    pub(super) fn of(plan: &Plan) -> Self {
        let folders = plan.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Layered { upper: Some(upper), .. } => Some(upper.work.join("work")),
            _ => None,
        });
        Self(folders.collect())
    }

    /// The layers must stay locked until the result is dropped.
    pub(super) fn clear(self) -> Background<()> {
        Background::start(move || {
            for folder in self.0 {
                // What stays is removed by the next mount.
                let _ = remove_tree(&folder);
            }
        })
    }
}
