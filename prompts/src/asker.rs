//! Names the program behind a prompt, from /proc. A program chooses its own name, so this is a hint and decides nothing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;

use host::socket_holder;
use proxy::Asker;

/// The program and the nearest of those that started it.
const MAX_NAMED_PROGRAMS: usize = 4;
/// How far up the tree of processes those are looked for.
const MAX_ANCESTORS: usize = 32;
const MAX_PROGRAM_CHARS: usize = 40;
/// Enough of a command line for an interpreter and its script.
const COMMAND_LINE_BYTES: u64 = 8 << 10;
/// These say little without the name of their script.
const INTERPRETERS: [&str; 10] =
    ["node", "bun", "deno", "python", "ruby", "perl", "php", "bash", "sh", "zsh"];

/// Opens the jail's own /proc.
pub type OpenProc = Box<dyn Fn() -> Option<OwnedFd> + Send + Sync>;

/// The program's name, and then those of the programs that started it. Empty if it has ended.
pub fn names(asker: Asker, open_proc: &OpenProc) -> Vec<String> {
    match asker {
        Asker::Process(pid) => lineage(Path::new("/proc"), pid, std::process::id()),
        Asker::Socket(address) => {
            let Some(handle) = open_proc() else { return Vec::new() };
            let proc = host::store::link_to(&handle);
            let holder =
                socket_inode(&proc, address).and_then(|inode| socket_holder::find(&proc, inode, |_| true));
            // In the jail's /proc, init has no parent.
            holder.map(|pid| lineage(&proc, pid, 0)).unwrap_or_default()
        }
    }
}

/// `None` unless exactly one open socket has this local address.
fn socket_inode(proc: &Path, address: SocketAddr) -> Option<u32> {
    let IpAddr::V4(ip) = address.ip().to_canonical() else { return None };
    // The kernel prints each 32 bits of an address as a number in the machine's byte order.
    let wanted = format!("{:08X}:{:04X}", u32::from_ne_bytes(ip.octets()), address.port());
    let tables = ["1/net/tcp", "1/net/tcp6"].iter().filter_map(|table| File::open(proc.join(table)).ok());
    let lines = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    let mut inodes = BTreeSet::from_iter(lines.filter_map(|line| {
        let mut fields = line.split_whitespace();
        let (local, inode) = (fields.nth(1)?, fields.nth(7)?);
        inode.parse().ok().filter(|inode| local.ends_with(&wanted) && *inode != 0)
    }));
    inodes.pop_first().filter(|_| inodes.is_empty())
}

/// The names from `pid` up to init, which is the child of `supervisor` and is left out.
fn lineage(proc: &Path, mut pid: u32, supervisor: u32) -> Vec<String> {
    let mut names = Vec::new();
    for _ in 0..MAX_ANCESTORS {
        let folder = proc.join(pid.to_string());
        let Some(parent) = parent_of(&folder).filter(|parent| *parent != supervisor) else { break };
        // The hook and the signer only pass on another program's question.
        names.extend(name_of(&folder).filter(|name| !name.starts_with("egressjail")));
        pid = parent;
    }
    names.dedup();
    names.truncate(MAX_NAMED_PROGRAMS);
    names
}

fn parent_of(process: &Path) -> Option<u32> {
    let stat = fs::read(process.join("stat")).ok()?;
    // The name in parentheses may hold anything. The state follows it, and then the parent.
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

fn name_of(process: &Path) -> Option<String> {
    let mut line = Vec::new();
    File::open(process.join("cmdline")).ok()?.take(COMMAND_LINE_BYTES).read_to_end(&mut line).ok()?;
    name_in(&String::from_utf8_lossy(&line))
}

/// No argument but a script's name is taken, since one may be a secret.
fn name_in(command_line: &str) -> Option<String> {
    let mut arguments = command_line.split('\0');
    // npm and others put all of their arguments into the first.
    let program = file_name(arguments.next()?.split(' ').next()?)?;
    let unversioned = program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let script = arguments
        .find(|word| !word.starts_with("--") || *word == "--eval" || *word == "--print")
        .filter(|word| INTERPRETERS.contains(&unversioned) && !word.starts_with('-'));
    let name = script.and_then(file_name).map_or(program.to_owned(), |script| format!("{program} {script}"));
    Some(name.chars().take(MAX_PROGRAM_CHARS).collect())
}

fn file_name(path: &str) -> Option<&str> {
    Path::new(path).file_name()?.to_str()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_has_the_script_and_no_other_argument() {
        for (line, name) in [
            ("/usr/bin/curl\0https://a.example/\0", "curl"),
            ("node\0--no-warnings\0/opt/bin/gemini\0-p\0", "node gemini"),
            ("python3.12\0-c\0token\0", "python3.12"),
            ("node\0--eval\0token\0", "node"),
            ("npm install @a/b\0\0", "npm"),
            ("bash\0", "bash"),
        ] {
            assert_eq!(super::name_in(line).as_deref(), Some(name));
        }
    }
}
