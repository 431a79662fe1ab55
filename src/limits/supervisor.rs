//! Bounds what the jail can make the proxy hold. Each connection's buffers are bounded, but their sum is not.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::{LOOK_PAUSE, usage};

/// Over twice what the most connections and the most gathered bodies hold together in ordinary use.
const DEFAULT_GROWTH_BYTES: u64 = 4 << 30;
/// On top of `limits.memory`, so that the largest request to a model fits under the lowest limit.
const SPARE_BYTES: u64 = 256 << 20;
/// More than one thread can take in, so the next look comes before the limit is passed.
const MAX_BYTES_A_MILLISECOND: u64 = 4 << 20;
/// The lines about memory follow that of the groups, which can be thousands.
const STATUS_BYTES: usize = 64 << 10;

pub struct OwnMemory {
    /// Kept open, since a flood could leave no descriptor for it.
    status: File,
    most_growth: u64,
}

impl OwnMemory {
    pub fn new(jails_limit: Option<u64>) -> io::Result<Self> {
        let most_growth = jails_limit.map_or(DEFAULT_GROWTH_BYTES, |most| most.saturating_add(SPARE_BYTES));
        Ok(Self { status: File::open("/proc/self/status")?, most_growth })
    }

    /// Ends when the supervisor has grown by too much, or cannot be measured.
    pub async fn exceeded(self) -> io::Result<std::convert::Infallible> {
        // A short run never looks.
        tokio::time::sleep(LOOK_PAUSE).await;
        let most = self.held()?.saturating_add(self.most_growth);
        while let Some(room) = most.checked_sub(self.held()?) {
            tokio::time::sleep(LOOK_PAUSE.max(Duration::from_millis(room / MAX_BYTES_A_MILLISECOND))).await;
        }
        Err(io::Error::other(format!(
            "it held over {} MiB for the jail's connections, so the jail was stopped. To allow more, set a higher \
             `limits.memory` in your policy",
            self.most_growth >> 20
        )))
    }

    fn held(&self) -> io::Result<u64> {
        let mut status = vec![0; STATUS_BYTES];
        let length = self.status.read_at(&mut status, 0)?;
        Ok(usage::resident(&String::from_utf8_lossy(&status[..length])))
    }
}
