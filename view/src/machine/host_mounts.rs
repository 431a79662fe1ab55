//! What /proc says of the host's mounts and sockets.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

struct HostMount {
    device: Vec<u8>,
    /// The folder of the file system that is shown at `at`.
    root: PathBuf,
    at: PathBuf,
}

#[derive(Default)]
pub struct HostMounts(Vec<HostMount>);

impl HostMounts {
    pub fn read() -> io::Result<Self> {
        Ok(Self::parse(&fs::read("/proc/self/mountinfo")?))
    }

    fn parse(table: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ').skip(2);
            Some(HostMount {
                device: fields.next()?.into(),
                root: unescape(fields.next()?),
                at: unescape(fields.next()?),
            })
        };
        Self(table.split(|byte| *byte == b'\n').filter_map(mount).collect())
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.0.iter().any(|mount| mount.at == path)
    }

    pub fn any_below(&self, folder: &Path) -> bool {
        self.0.iter().any(|mount| mount.at != folder && mount.at.starts_with(folder))
    }

    /// The other paths at which bind mounts show `path`, or a part of it, with that part's usual path.
    pub fn aliases(&self, path: &Path) -> Vec<(PathBuf, PathBuf)> {
        let showing = |path: &Path| {
            self.0
                .iter()
                .filter(|mount| path.starts_with(&mount.at))
                .max_by_key(|mount| mount.at.as_os_str().len())
        };
        let moved = |path: &Path, from: &Path, to: &Path| {
            Some(to.join(path.strip_prefix(from).ok()?).components().collect::<PathBuf>())
        };
        let Some(own) = showing(path) else { return Vec::new() };
        let Some(on_disk) = moved(path, &own.at, &own.root) else { return Vec::new() };
        let others = self.0.iter().filter(|other| other.device == own.device && other.at != own.at);
        let alias = |other: &HostMount| {
            let whole = moved(&on_disk, &other.root, &other.at).map(|alias| (alias, path.to_owned()));
            let found = whole.or_else(|| Some((other.at.clone(), moved(&other.root, &on_disk, path)?)))?;
            (found.0 != found.1 && std::ptr::eq(showing(&found.0)?, other)).then_some(found)
        };
        others.filter_map(alias).collect()
    }
}

/// mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0u8, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// The paths at which the unix sockets that are bound in this network namespace may be. The kernel keeps a name as it
/// was given, so a relative one is tried in `project` and in the folder of each process that the user can look at.
pub fn listening_sockets(project: &Path) -> io::Result<Vec<PathBuf>> {
    const FIELDS_BEFORE_NAME: usize = 7;
    let table = fs::read("/proc/net/unix")?;
    let names = table.split(|byte| *byte == b'\n').skip(1).filter_map(|line| {
        let name = (0..FIELDS_BEFORE_NAME).try_fold(line, |rest, _| {
            let rest = rest.trim_ascii_start();
            Some(&rest[memchr::memchr(b' ', rest)? + 1..])
        })?;
        (!name.starts_with(b"@")).then(|| PathBuf::from(OsStr::from_bytes(name)))
    });
    let (mut paths, relative): (Vec<_>, Vec<_>) = names.partition(|name| name.is_absolute());
    if !relative.is_empty() {
        let processes =
            fs::read_dir("/proc")?.flatten().filter_map(|it| it.path().join("cwd").read_link().ok());
        for folder in BTreeSet::from_iter(processes.chain([project.to_owned()])) {
            paths.extend(relative.iter().map(|name| folder.join(name)).filter(|path| path.exists()));
        }
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_that_is_a_bind_mount_has_an_alias() {
        let mounts =
            HostMounts::parse(b"1 0 8:1 / / rw\n2 1 8:2 / /big\\040disk rw\n3 1 8:2 /homes /home rw\n");
        let home = Path::new("/home/me");
        assert_eq!(mounts.aliases(home), [("/big disk/homes/me".into(), home.into())]);
        assert_eq!(mounts.aliases(Path::new("/etc")), []);
    }
}
