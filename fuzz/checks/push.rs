//! Of any push that the gate reads, git's receive-pack would carry out the same commands, or none.

use proxy::parsers::{Commands, read_packet};

/// Lines with which git lets a signature begin.
const SIGNATURES: [&str; 4] = ["PGP SIGNATURE", "PGP MESSAGE", "SIGNED MESSAGE", "SSH SIGNATURE"];

pub fn check(input: &[u8]) {
    // A fuzzer seldom keeps a length true, so `|` also separates packets, and an empty one is a flush.
    let packet = |data: &[u8]| {
        [format!("{:04x}", if data.is_empty() { 0 } else { data.len() + 4 }).as_bytes(), data].concat()
    };
    for stream in [input, &Vec::from_iter(input.split(|byte| *byte == b'|').flat_map(packet))] {
        let mut rest = stream;
        let Ok(commands) = Commands::read(&mut rest) else { continue };
        let seen = commands.updates.iter().map(|it| format!("{} {} {}", it.old, it.new, it.name));
        if let Some((run, has_options)) = as_git_reads(stream) {
            assert_eq!(Vec::from_iter(seen), run);
            assert!(has_options || commands.options.is_empty());
        }
        if let Some(report) = commands.rejection(&vec!["no"; commands.updates.len()], "why") {
            let mut report = report.as_bytes();
            while read_packet(&mut report).unwrap().is_some() {}
            assert!(report.is_empty());
        }
        crate::pack::read(rest, commands.hash(), Vec::new());
    }
}

/// The commands, and whether options follow them. `None` where git would give up.
fn as_git_reads(mut stream: &[u8]) -> Option<(Vec<String>, bool)> {
    let mut next = || read_packet(&mut stream).unwrap().map(|data| String::from_utf8(data).unwrap());
    let (mut lines, mut certificate, mut has_options) = (Vec::new(), String::new(), false);
    while let Some(line) = next() {
        let line = line.strip_suffix('\n').unwrap_or(&line);
        if line.starts_with("shallow ") {
            continue;
        }
        let (command, features) = line.split_once('\0').unwrap_or((line, ""));
        has_options |=
            features.split(['\0']).next()?.split([' ', '\t', '\n', '\r']).any(|it| it == "push-options");
        if command == "push-cert" {
            certificate.extend(std::iter::from_fn(&mut next).take_while(|line| line != "push-cert-end\n"));
        } else {
            lines.push(command.to_owned());
        }
    }
    if !certificate.is_empty() {
        let starts =
            SIGNATURES.iter().filter_map(|kind| certificate.rfind(&format!("\n-----BEGIN {kind}-----")));
        let signed = &certificate[..starts.max().map_or(certificate.len(), |at| at + 1)];
        lines.extend(signed.split_once("\n\n")?.1.split_terminator('\n').map(String::from));
    }
    let command = |line: &String| {
        let [old, new, name] = Vec::from_iter(line.splitn(3, ' '))[..] else { return None };
        let is_id = |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit());
        (is_id(old) && is_id(new)).then(|| format!("{} {} {name}", old.to_lowercase(), new.to_lowercase()))
    };
    Some((lines.iter().map(command).collect::<Option<_>>()?, has_options))
}
