//! Fewer and larger reads and writes. Each buffer exists only while it holds something, so an idle stream has none.

mod batched;
mod read_ahead;

pub use batched::Batched;
pub use read_ahead::ReadAhead;
