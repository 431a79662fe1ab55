//! Request paths as the policy judges them, and the globs that match them.
//!
//! A rule that asks or denies also ignores case, a final slash, and dots or spaces that end a segment. A path is
//! unclear if it has a dot segment, `//`, `;`, a backslash, a control character, invalid UTF-8, a broken escape, or an
//! escaped `/`, `%`, `?` or `#`. An unclear path matches no glob of a secret, so that request goes out with its
//! placeholder. An escaped `/` in an AWS resource's name is the one exception.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::percent_decode_str;

use crate::matching::glob_index::GlobKey;

/// Matching costs the path's length times the glob's.
const MAX_GLOB_BYTES: usize = 256;
/// Servers behind one another each decode a path once.
const MAX_DECODINGS: usize = 4;

/// The path with its escapes decoded, or `None` if two servers could route it differently.
pub(crate) fn normalise(path: &str) -> Option<Cow<'_, [u8]>> {
    let path = if path.contains('%') { Cow::Owned(decode(path)?) } else { Cow::Borrowed(path.as_bytes()) };
    // A % that is left would be decoded again by some servers; Java's cut a segment at ; and
    // Windows' take \ for a slash and drop a final dot or space.
    let unsure = |byte: &u8| byte.is_ascii_control() || b"%;\\?#".contains(byte);
    let dots = |segment: &[u8]| !segment.is_empty() && segment.iter().all(|byte| b". ".contains(byte));
    let ambiguous = !path.starts_with(b"/")
        || path.iter().any(unsure)
        || path.windows(2).any(|pair| pair == b"//")
        || path.split(|&byte| byte == b'/').any(dots)
        || str::from_utf8(&path).is_err();
    (!ambiguous).then_some(path)
}

/// The path with `_` for each escaped slash in an ARN, which AWS's APIs take as one segment. A path that would be
/// unclear to a server that takes them for slashes stays as it is.
pub(crate) fn with_plain_arns(path: &str) -> Cow<'_, str> {
    let with = |slash: &str| {
        let plain = |segment: &str| match segment.starts_with("arn:aws") || segment.starts_with("arn%3Aaws") {
            true => segment.replace("%2F", slash).replace("%2f", slash),
            false => segment.to_owned(),
        };
        Vec::from_iter(path.split('/').map(plain)).join("/")
    };
    if path.contains("/arn") && normalise(&with("/")).is_some() { with("_").into() } else { path.into() }
}

/// A path that has one meaning, and the other paths that a lenient server takes it for.
pub(crate) struct RoutedPath {
    pub exact: Vec<u8>,
    /// Without and with a final slash.
    pub folded: [Vec<u8>; 2],
}

impl RoutedPath {
    pub(crate) fn of(path: &str) -> Option<Self> {
        let exact = normalise(path)?.into_owned();
        let folded = fold(str::from_utf8(&exact).ok()?);
        let bare = folded.trim_end_matches('/');
        Some(Self { folded: [bare.into(), format!("{bare}/").into()], exact })
    }
}

/// The segments that are left after every clean-up that some server or its gateway makes, apart from following `..`.
pub(crate) fn lenient_segments(path: &str) -> Vec<String> {
    let decoded = |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    let folded = (0..MAX_DECODINGS).fold(path.to_owned(), decoded).to_uppercase().to_lowercase();
    let segments = folded.split(['/', '\\']).filter_map(|segment| {
        let bare = segment.split(|c: char| c.is_control() || ";?#".contains(c)).next()?;
        Some(if bare == ".." { bare } else { bare.trim_end_matches(['.', ' ']) })
    });
    segments.filter(|segment| !segment.is_empty()).map(Into::into).collect()
}

/// Where the most lenient server would route the path.
pub(crate) fn most_lenient(path: &str) -> String {
    let mut names = Vec::new();
    for segment in lenient_segments(path) {
        if segment == ".." { drop(names.pop()) } else { names.push(segment) }
    }
    format!("/{}", names.join("/"))
}

/// Drops what some servers ignore: case, and the dots and spaces that end a segment.
fn fold(path: &str) -> String {
    let trimmed: Vec<_> = path.split('/').map(|segment| segment.trim_end_matches(['.', ' '])).collect();
    let mut path = trimmed.join("/");
    if !path.is_ascii() {
        return path.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    }
    path.make_ascii_lowercase();
    path
}

pub(crate) fn decode(path: &str) -> Option<Vec<u8>> {
    let mut decoded = Vec::with_capacity(path.len());
    let mut bytes = path.bytes();
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            decoded.push(byte);
            continue;
        }
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        let escaped = u8::try_from(digit()? * 16 + digit()?).ok()?;
        decoded.push(Some(escaped).filter(|&byte| byte != b'/')?);
    }
    Some(decoded)
}

/// A path in which `*` stands for anything but a slash, and `**` for anything.
#[derive(Clone, Debug)]
pub struct PathGlob {
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Byte(u8),
    Segment,
    Anything,
}

impl PathGlob {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > MAX_GLOB_BYTES {
            return Err(format!("a path can have at most {MAX_GLOB_BYTES} bytes; shorten it with *"));
        }
        let path = normalise(text).ok_or_else(|| {
            format!("`{text}` can never match; write a plain path from its first slash, such as /v1/**")
        })?;
        let mut parts = Vec::new();
        for &byte in path.iter() {
            match (byte, parts.last_mut()) {
                (b'*', Some(last @ (Part::Segment | Part::Anything))) => *last = Part::Anything,
                (b'*', _) => parts.push(Part::Segment),
                _ => parts.push(Part::Byte(byte)),
            }
        }
        Ok(Self { text: text.into(), parts })
    }

    /// The glob that matches the folded forms of a [`RoutedPath`].
    pub(crate) fn folded(text: &str) -> Result<Self, String> {
        Self::parse(&fold(&String::from_utf8_lossy(&normalise(text.trim()).unwrap_or_default())))
    }

    pub(crate) fn key(&self) -> GlobKey {
        self.parts.iter().map(|part| if let Part::Byte(byte) = part { Some(*byte) } else { None }).collect()
    }

    /// Whether it is sure to match all that `other` does.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        let literal: Option<Vec<u8>> = other.key().into_iter().collect();
        self.parts == other.parts
            || matches!(&self.parts[..], [start @ .., Part::Anything] if other.parts.starts_with(start))
            || literal.is_some_and(|path| self.matches(&path))
    }

    /// Follows every way to match at once, so that no path can make it backtrack.
    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        // `matched[n]`: the first n parts match what has been read.
        let mut matched = [false; MAX_GLOB_BYTES + 1];
        matched[0] = true;
        for &byte in path {
            let mut before = std::mem::take(&mut matched[0]);
            for (n, part) in self.parts.iter().enumerate() {
                let was = matched[n + 1];
                matched[n + 1] = match *part {
                    Part::Byte(wanted) => before && byte == wanted,
                    Part::Segment => matched[n] || (was && byte != b'/'),
                    Part::Anything => matched[n] || was,
                };
                before = was;
            }
        }
        matched[self.parts.len()]
    }
}

impl fmt::Display for PathGlob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
