//! A held credential, and the one place where it is put into a request.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::header::{Entry, HeaderMap, HeaderName, HeaderValue};
use policy::{SecretPermit, SecretRule};
use secrecy::{ExposeSecret, SecretString};

use crate::limits::{MAX_SECRET_BYTES, MIN_SECRET_BYTES};
use crate::placeholder::placeholder;

/// It has no `Debug`, `Display` or `Serialize`, so it cannot be printed by mistake.
pub struct Secret {
    rule: SecretRule,
    header: HeaderName,
    value: SecretString,
    placeholder: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the secret {name} {problem}")]
pub struct SecretError {
    name: String,
    problem: String,
}

impl Secret {
    /// The same `salt` gives the same placeholder. White space around the value is dropped.
    pub fn new(rule: SecretRule, value: SecretString, salt: &[u8]) -> Result<Self, SecretError> {
        let fail = |problem: &str| SecretError { name: rule.name.clone(), problem: problem.into() };
        let value = value.expose_secret().trim();
        if value.is_empty() {
            return Err(fail("is empty; give it a value"));
        }
        if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&value.len()) {
            return Err(fail(&format!(
                "must have {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} bytes; check its value"
            )));
        }
        if value.contains(char::is_control) {
            return Err(fail(
                "holds a line break or control character, which no header can carry; check its value",
            ));
        }
        let header = HeaderName::try_from(&rule.header).map_err(|_| fail("names an invalid header"))?;
        Ok(Self { placeholder: placeholder(&rule.name, value, salt), value: value.into(), header, rule })
    }

    pub fn name(&self) -> &str {
        &self.rule.name
    }

    /// What the jail sees. It has as many bytes as the value.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub fn rule(&self) -> &SecretRule {
        &self.rule
    }

    /// Puts the value where the declared header holds the placeholder, and says whether it did.
    pub(crate) fn substitute(&self, permit: SecretPermit, headers: &mut HeaderMap) -> bool {
        if !std::ptr::eq(permit.rule(), &self.rule) {
            return false;
        }
        let Ok(Entry::Occupied(mut lines)) = headers.try_entry(&self.header) else { return false };
        let mut swapped = false;
        for line in lines.iter_mut() {
            if let Some(Ok(real)) = self.swap(line.as_bytes()).map(HeaderValue::try_from) {
                *line = real;
                line.set_sensitive(true);
                swapped = true;
            }
        }
        swapped
    }

    /// The placeholder must be the whole credential: amid other text, a server might store or echo it.
    fn swap(&self, line: &[u8]) -> Option<Vec<u8>> {
        let (placeholder, value) = (self.placeholder.as_bytes(), self.value.expose_secret().as_bytes());
        if line == placeholder {
            return Some(value.into());
        }
        let (scheme, rest) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        let credential = rest.trim_ascii_start();
        let lead = &line[..line.len() - credential.len()];
        if scheme.eq_ignore_ascii_case(b"bearer") || scheme.eq_ignore_ascii_case(b"token") {
            return (credential == placeholder).then(|| [lead, value].concat());
        }
        if !scheme.eq_ignore_ascii_case(b"basic") {
            return None;
        }
        let pair = STANDARD.decode(credential).or_else(|_| STANDARD_NO_PAD.decode(credential)).ok()?;
        let mut parts: Vec<&[u8]> = pair.splitn(2, |&byte| byte == b':').collect();
        if !parts.contains(&placeholder) {
            return None;
        }
        parts.iter_mut().filter(|part| **part == placeholder).for_each(|part| *part = value);
        Some([lead, STANDARD.encode(parts.join(&b':')).as_bytes()].concat())
    }

    /// Each form in which the value can come back, with the same form of the placeholder.
    pub(crate) fn forms(&self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        forms(self.value.expose_secret()).into_iter().zip(forms(&self.placeholder))
    }
}

/// The text itself, and as it appears within Basic credentials after a user name of any length.
fn forms(text: &str) -> Vec<Vec<u8>> {
    // A base64 character that shares bits with an unknown neighbour is left out.
    let encoded = |offset: usize, known: String, is_last: bool| {
        let bytes = [&[0; 2][..offset], known.as_bytes()].concat();
        let encoded = STANDARD_NO_PAD.encode(&bytes).into_bytes();
        let end = if is_last { encoded.len() } else { bytes.len() * 8 / 6 };
        encoded[(offset * 8).div_ceil(6)..end].to_vec()
    };
    let mut forms = vec![text.into(), encoded(0, format!("{text}:"), false)];
    for offset in 0..3 {
        forms.extend([encoded(offset, format!(":{text}"), true), encoded(offset, text.into(), false)]);
    }
    forms
}
