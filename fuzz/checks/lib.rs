//! What must hold of each parser, whatever its input. libFuzzer runs these through `fuzz/targets/`, and the test
//! `fuzz` runs them over `fuzz/seeds/`.

// A panic is how a check reports.
#![allow(clippy::unwrap_used)]

pub mod cloud;
pub mod database;
pub mod decoders;
pub mod dns;
pub mod dotenv;
pub mod editor;
pub mod forge;
pub mod git_config;
pub mod http;
pub mod json;
pub mod mcp;
pub mod pack;
mod pieces;
pub mod policy;
pub mod push;
pub mod registry;
pub mod scan;
pub mod scrub;
#[cfg(test)]
mod seeded;
pub mod shell;
pub mod ssh;
pub mod terminal;
pub mod tls_hello;
pub mod websocket;

/// The secret that checks plant.
const VALUE: &str = "sk-ant-api03-q7Zt2LmX9vRb4KcW8nYd3HsF6gJp";

/// A fuzzer would never guess [`VALUE`], so `<` and `>` stand for its two halves.
fn planted(text: &[u8]) -> Vec<u8> {
    let (start, end) = VALUE.as_bytes().split_at(VALUE.len() / 2);
    let parts = text.chunks(1).flat_map(|byte| match byte {
        b"<" => start,
        b">" => end,
        other => other,
    });
    parts.copied().collect()
}

fn holds(text: &[u8], part: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(text, part.as_ref()).is_some()
}
