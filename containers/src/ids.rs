//! The user's subordinate ids, which containers need for users other than root.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use host::helper::Helpers;
use host::{store, text};
use rustix::process::{getegid, geteuid};

use crate::Shortfall;

/// A line for each of a million users.
const MAX_FILE_BYTES: usize = 64 << 20;
/// What images expect, and what `useradd` gives.
const USUAL_COUNT: u64 = 65536;
/// Where `useradd` starts.
const USUAL_FIRST: u64 = 100_000;

/// The ranges that the administrator has given the user, and the programs that map them.
pub struct SubordinateIds([IdMap; 2]);

struct IdMap {
    mapper: PathBuf,
    own: u32,
    ranges: Vec<Range<u64>>,
}

impl SubordinateIds {
    /// Reads /etc/subuid and /etc/subgid.
    pub fn find(helpers: &Helpers) -> Result<Self, Shortfall> {
        let uid = geteuid().as_raw();
        let name = host::places::account().map_or_else(|| uid.to_string(), |user| user.name.clone());
        let map = |kind: &str, own: u32| {
            let mapper = helpers.find(&format!("new{kind}map")).ok_or_else(|| Shortfall {
                lack: format!("new{kind}map is not on PATH"),
                fix: "Install the package uidmap (shadow-utils on Fedora, shadow on Arch).".into(),
            })?;
            let file = format!("/etc/sub{kind}");
            let bytes = store::read(file.as_ref(), MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
            let listed = parse(&String::from_utf8_lossy(&bytes));
            let is_own = |owner: &str| owner == name || owner == uid.to_string();
            let ranges = merged(listed.iter().filter(|(owner, _)| is_own(owner)).map(|(_, it)| it.clone()));
            if ranges.is_empty() {
                let first = listed.iter().map(|(_, range)| range.end).fold(USUAL_FIRST, u64::max);
                return Err(Shortfall {
                    lack: format!("{file} gives you no subordinate ids"),
                    fix: format!(
                        "As root, add the line {name}:{first}:{USUAL_COUNT} to /etc/subuid and /etc/subgid."
                    ),
                });
            }
            Ok(IdMap { mapper, own, ranges })
        };
        Ok(Self([map("uid", uid)?, map("gid", getegid().as_raw())?]))
    }

    /// Gives the new user namespace of process `pid` the user's ids and these, each as itself.
    pub fn map(&self, pid: u32) -> Result<()> {
        let start = |IdMap { mapper, own, ranges }: &IdMap| {
            let own = u64::from(*own)..u64::from(*own) + 1;
            let ranges = [&own].into_iter().chain(ranges);
            let numbers = ranges.flat_map(|it| [it.start, it.start, it.end - it.start]);
            let mut command = Command::new(mapper);
            command.env_clear().arg(pid.to_string()).args(numbers.map(|number| number.to_string()));
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
        };
        for (map, child) in self.0.iter().zip(self.0.each_ref().map(start)) {
            let cannot = || format!("{:?} cannot map your subordinate ids", map.mapper);
            let output: io::Result<_> = child.and_then(|child| child.wait_with_output());
            let output = output.with_context(cannot)?;
            let said = text::escaped(String::from_utf8_lossy(&output.stderr).trim());
            ensure!(
                output.status.success(),
                "{}: {said}. It must be setuid root, and egressjail must run outside any jail",
                cannot()
            );
        }
        Ok(())
    }
}

/// The owner and the range of each line that has both.
fn parse(text: &str) -> Vec<(String, Range<u64>)> {
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let (owner, first, count) = (fields.next()?, fields.next()?, fields.next()?);
        let [first, count] = [first, count].map(|number| number.trim().parse::<u32>().map(u64::from).ok());
        Some((owner.to_owned(), first?..first? + count.filter(|count| *count > 0)?))
    };
    text.lines().filter_map(entry).collect()
}

/// The kernel refuses a map whose ranges overlap, as those of a line that was added twice do.
fn merged(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, kept| {
        let overlaps = later.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(later.end);
        }
        overlaps
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_lines_give_one_range_and_bad_ones_none() {
        let listed = parse("a:300:10\n\n# note\na:100:50\na:100:50\na:120:50\na:1:0\na:x:5\na:5\n");
        assert_eq!(merged(listed.into_iter().map(|(_, range)| range)), [100..170, 300..310]);
    }
}
