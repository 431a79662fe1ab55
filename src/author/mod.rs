//! Writing a policy: `init`, `allow`, `import` and `--learn`.

pub mod allow;
pub mod edit;
pub mod file;
pub mod import;
pub mod init;
pub mod learn;
pub mod text;
