//! What the jail has been seen to know. Nothing tells who made a file, but a value that a command or an agent's tool
//! call had before any file did is the jail's own, and no secret from it.

use std::collections::VecDeque;

use super::names;

/// In all. The oldest texts give way, and a value that only they had then gets a placeholder.
const MAX_BYTES: usize = 8 << 20;

/// The latest texts that name a file which may hold secrets.
#[derive(Default)]
pub(super) struct JailTexts {
    texts: VecDeque<String>,
    bytes: usize,
}

impl JailTexts {
    pub(super) fn add(&mut self, words: &[String]) {
        if !words.iter().any(|word| names::is_named_in(word)) {
            return;
        }
        let text = words.join(" ");
        self.bytes += text.len();
        self.texts.push_back(text);
        while self.bytes > MAX_BYTES {
            self.bytes -= self.texts.pop_front().map_or(self.bytes, |oldest| oldest.len());
        }
    }

    pub(super) fn have(&self, value: &str) -> bool {
        let finder = memchr::memmem::Finder::new(value);
        self.texts.iter().any(|text| finder.find(text.as_bytes()).is_some())
    }
}
