//! A bound credential, and the one place where it is put into a request.

use std::pin::Pin;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::header::{Entry, HeaderMap, HeaderValue};
use policy::{SecretPermit, SecretRule};

use crate::{Proxy, SecretError, Value};

pub type Supplying<'a> = Pin<Box<dyn Future<Output = Result<Arc<Value>, SecretError>> + Send + 'a>>;

/// The source of a value that is slow to read, or that changes.
pub trait Supply: Send + Sync {
    /// Called on the proxy's thread for each request that carries the placeholder, so it must cache, and must
    /// do anything slow elsewhere. The value comes from [`Proxy::vault`].
    fn value<'a>(&'a self, proxy: &'a Arc<Proxy>) -> Supplying<'a>;
}

pub struct Secret {
    rule: SecretRule,
    placeholder: String,
    source: Source,
}

enum Source {
    Fixed(Arc<Value>),
    Supplied(Arc<dyn Supply>),
}

impl Secret {
    pub fn new(rule: SecretRule, value: Arc<Value>) -> Self {
        Self { rule, placeholder: value.shown().into(), source: Source::Fixed(value) }
    }

    pub fn supplied(rule: SecretRule, placeholder: String, supply: Arc<dyn Supply>) -> Self {
        Self { rule, placeholder, source: Source::Supplied(supply) }
    }

    pub fn name(&self) -> &str {
        &self.rule.name
    }

    /// What the jail holds.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    pub fn rule(&self) -> &SecretRule {
        &self.rule
    }

    /// Puts the value where the declared header holds the placeholder, and says whether it did.
    pub(crate) async fn substitute(
        &self,
        permit: SecretPermit<'_>,
        proxy: &Arc<Proxy>,
        headers: &mut HeaderMap,
    ) -> Result<bool, SecretError> {
        let header = self.rule.header.as_str();
        if !std::ptr::eq(permit.rule(), &self.rule) {
            return Ok(false);
        }
        let value = match &self.source {
            Source::Fixed(value) => value.clone(),
            Source::Supplied(supply)
                if headers.get_all(header).iter().any(|line| self.swap(line.as_bytes(), b"").is_some()) =>
            {
                supply.value(proxy).await?
            }
            Source::Supplied(_) => return Ok(false),
        };
        let Ok(Entry::Occupied(mut lines)) = headers.try_entry(header) else { return Ok(false) };
        let mut swapped = false;
        for line in lines.iter_mut() {
            if let Some(Ok(real)) =
                self.swap(line.as_bytes(), value.expose().as_bytes()).map(HeaderValue::try_from)
            {
                *line = real;
                line.set_sensitive(true);
                swapped = true;
            }
        }
        Ok(swapped)
    }

    /// The placeholder must be the whole credential: amid other text, a server might store or echo it.
    fn swap(&self, line: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        let placeholder = self.placeholder.as_bytes();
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
}

/// The text itself, and as it appears within Basic credentials after a user name of any length.
pub(crate) fn forms(text: &str) -> Vec<Vec<u8>> {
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
