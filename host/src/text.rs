//! Reads a file's bytes as text, and writes names for messages so that none that a jail chose can pass for another.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How many names one line of a message lists.
pub const MAX_NAMED: usize = 6;

/// What [`decode`] made of a file.
pub struct Decoded<'a> {
    /// Without its byte order mark.
    pub text: Cow<'a, str>,
    /// Whether the file was UTF-16, as PowerShell's `>` writes it.
    pub is_utf16: bool,
    /// Whether U+FFFD stands for bytes that were no text.
    pub is_lossy: bool,
}

/// Reads `bytes` as UTF-8, or as UTF-16 if they start with its byte order mark.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, encoding, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    Decoded { text, is_utf16: encoding != encoding_rs::UTF_8, is_lossy }
}

impl Decoded<'_> {
    /// The text, unless some of the file was lost.
    pub fn exact(&self) -> Option<&str> {
        (!self.is_lossy).then_some(&self.text)
    }
}

/// `text` with an escape for each character that is not printable ASCII.
pub fn escaped(text: &str) -> String {
    let plain = |c: char| c == ' ' || c.is_ascii_graphic();
    text.chars().map(|c| if plain(c) { c.to_string() } else { c.escape_default().to_string() }).collect()
}

/// How verdicts and errors name a policy file.
pub fn name_of(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

/// As git writes a name: plain ASCII, in quotes if anything had to be escaped.
pub fn quoted(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let text = String::from_iter(bytes.iter().map(|byte| match byte {
        b'\t' | b'\n' | b'\r' | b'"' | b'\\' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    }));
    if text.len() == bytes.len() { text } else { format!("\"{text}\"") }
}

/// `arguments` as a shell would take them.
pub fn command_line(arguments: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c))
    };
    let quote = |word: &String| {
        if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    Vec::from_iter(arguments.iter().map(quote)).join(" ")
}

/// Such as "1 file" or "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A few of the paths, safe to print.
pub fn named<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    some_of(paths.take(MAX_NAMED + 1).map(quoted).collect())
}

/// The first few of `names`, with commas between them.
pub fn some_of(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED {
        names.truncate(MAX_NAMED);
        names.push("and more".into());
    }
    names.join(", ")
}
