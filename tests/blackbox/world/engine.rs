//! Gets the world ready for `--containers`, and makes images from this machine's own programs.

use super::machine::PATH;
use super::{DATA, World};

/// The options for a jail with an engine.
pub const CONTAINERS: &[&str] = &["--containers"];
/// For a jail's script: makes the image `box`, which has busybox and what [`World::make_image`] added.
pub const LOAD: &str = "set -e; docker import /opt/data/box.tar box >/dev/null\n";

const DOCKER: &str = "/opt/world/tools/docker/conda";
const CURRENT: &str = "/opt/world/tools/podman/conda";

#[derive(Clone, Copy)]
pub enum Podman {
    Debian,
    Current,
}

impl World {
    /// Gives the user subordinate ids, the docker client with compose, this podman, and `box.tar` with busybox alone.
    pub fn allow_containers(&mut self, podman: Podman) {
        assert!(self.user.real_root, "only root can give the world subordinate ids: run this test as root");
        ["podman", "newuidmap", "busybox", "slirp4netns", "iptables"].iter().for_each(|it| self.need(it));
        for prefix in [DOCKER, CURRENT] {
            assert!(self.exists(prefix), "this test needs {prefix}: scripts/test installs it");
        }
        // Without udev the machine's own is for root alone.
        self.root(
            "echo dev:200000:65536 | tee /etc/subuid > /etc/subgid
            mount -t tmpfs -o mode=755 net /dev/net; mknod -m 666 /dev/net/tun c 10 200",
        );
        self.outside(&format!(
            "mkdir -p ~/.docker/cli-plugins {DATA}/clients; ln -s {DOCKER}/bin/docker {DATA}/clients
            ln -s {DOCKER}/bin/docker-compose ~/.docker/cli-plugins"
        ));
        if let Podman::Current = podman {
            // crun runs from a copy of itself, and so misses the libraries beside conda's build.
            self.root(&format!(
                "mkdir /opt/helpers; cp -a {CURRENT}/libexec/podman/. /opt/helpers
                printf '#!/bin/sh\\nLD_LIBRARY_PATH={CURRENT}/lib exec {CURRENT}/bin/crun \"$@\"' > /opt/helpers/crun
                chmod +x /opt/helpers/crun; mount --bind /opt/helpers {CURRENT}/libexec/podman
                ln -s {CURRENT}/bin/podman {DATA}/clients"
            ));
        }
        self.set_env("PATH", &format!("{DATA}/clients:{PATH}"));
        self.make_image("");
    }

    /// Makes `box.tar` anew: busybox, and these files and folders with the libraries that the programs among them need.
    pub fn make_image(&self, paths: &str) {
        self.outside(&format!(
            r#"cd {DATA}; rm -rf fs; mkdir -p fs/bin fs/etc fs/tmp; chmod 1777 fs/tmp; cp $(command -v busybox) fs/bin
            for name in $(busybox --list | grep -vx busybox); do ln -s busybox fs/bin/$name; done
            printf 'root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n' > fs/etc/passwd
            printf 'root:x:0:\npostgres:x:999:\n' > fs/etc/group
            set -- {paths}; libraries=$(ldd "$@" 2>/dev/null | awk '/^\t/' | grep -o '/[^ ]*' | sort -u)
            for path in "$@" $libraries; do cp -rL --parents $path fs; done
            tar cf box.tar --owner=0 --group=0 -C fs ."#
        ));
    }

    /// The uid of the owner of `path`.
    pub fn owner(&self, path: &str) -> u32 {
        std::os::unix::fs::MetadataExt::uid(&self.path(path).symlink_metadata().expect("the file exists"))
    }
}
