//! What a check has to say.

use policy::Severity;

use crate::tree::Span;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    /// One of [`policy::SHELL_CHECKS`], or `rule`.
    pub check: &'static str,
    pub severity: Severity,
    /// It may quote the command, so whoever shows it must escape it.
    pub message: String,
    pub span: Span,
    /// Its place in [`crate::tree::Script::commands`], if it is about one command.
    #[serde(skip)]
    pub command: Option<usize>,
}
