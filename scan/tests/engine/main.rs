//! The scanner, through its public interface.

mod bad_input;
mod by_form;
mod disguises;
mod known_values;
mod packed;
mod shortcuts;

use std::sync::Arc;

use egressjail_scan::{Finding, Keep, Scanner, Stop, Stream};

/// Text of about this length, with no secret in it.
fn prose(length: usize) -> Vec<u8> {
    "let total = items.iter().sum(); // so far\n".bytes().cycle().take(length).collect()
}

fn holds(text: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(text, part).is_some()
}

fn clean(scanner: &Arc<Scanner>, text: impl AsRef<[u8]>) -> (Vec<u8>, Vec<Finding>) {
    let mut text = text.as_ref().to_vec();
    let report = scanner.clean(&mut text).expect("nothing is packed");
    (text, report.findings)
}

/// What comes out, and what was found or stopped the stream.
fn stream(
    scanner: &Arc<Scanner>,
    text: &[u8],
    chunk: usize,
    pause: Option<Keep>,
) -> (Vec<u8>, Result<Vec<Finding>, Stop>) {
    let (mut stream, mut out) = (Stream::new(scanner.clone()), Vec::new());
    let mut run = || {
        for chunk in text.chunks(chunk) {
            out.extend(stream.push(chunk)?);
            out.extend(pause.map_or(Ok(vec![]), |keep| stream.release(keep))?);
        }
        out.extend(stream.release(Keep::Nothing)?);
        assert_eq!(out.len(), text.len());
        Ok(stream.take_report().findings)
    };
    let result = run();
    (out, result)
}
