//! What a container engine needs of the jail's files.

use std::path::Path;

use host::resolve::resolve_from;
use jail::Source;

use crate::View;
use crate::layout::Region;

/// An empty folder, on which the engine alone gets its files. It cannot be in /run, which podman covers.
pub const ENGINE_FOLDER: &str = "/.containers";
/// slirp4netns gives containers their network through it.
pub const TUN_DEVICE: &str = "/dev/net/tun";
/// The user's own engines keep files of subordinate ids here, which a container could read and the agent cannot.
const HOSTS_STORES: [&str; 2] = [".local/share/containers", ".local/share/docker"];

impl View<'_> {
    pub(crate) fn request_engine_paths(&mut self) {
        self.requests.set(Path::new(ENGINE_FOLDER), Region::Private(0o555));
        if Path::new(TUN_DEVICE).exists() {
            self.requests.set(Path::new(TUN_DEVICE), Region::Fixed(Source::Device));
        }
        // Testcontainers would take it to mean that published ports are not on this loopback.
        self.requests.mask(Path::new("/.dockerenv"));
        for store in HOSTS_STORES {
            self.requests.mask(&resolve_from(&self.places.home, Path::new(store)).path);
        }
    }
}
