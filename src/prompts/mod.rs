//! Asking the user.

mod desk;
mod text;

pub use desk::{Answer, Answerer, Answering, Desk, Settings, Shown};
pub use text::lines;
