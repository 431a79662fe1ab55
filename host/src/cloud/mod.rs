//! Where the user keeps their settings for AWS and Google Cloud, and the names under which a policy binds those logins.

pub mod aws;
pub mod claude;

use std::path::Path;

use crate::helper::Helpers;
use crate::{store, text};

/// The name of the `[secret]` table for Google's application default credentials.
pub const GOOGLE_SECRET: &str = "GOOGLE_DEFAULT_CREDENTIALS";

/// Room for some ten thousand profiles.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// The text of a file of the user's own. `None` if it is missing or unreadable, or if a jail could have written it.
pub fn read_own(path: &Path, helpers: impl FnOnce() -> Helpers) -> Option<String> {
    let bytes = store::read_regular(path, MAX_SETTINGS_BYTES).ok()??;
    (!helpers().jail_can_change(path)).then(|| text::decode(&bytes).text.into_owned())
}
