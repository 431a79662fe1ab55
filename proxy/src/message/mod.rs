//! The parts of HTTP that several steps read or edit. Nothing here knows of a run or its secrets.

pub mod body;
pub mod coding;
pub mod fields;
pub mod frames;
pub mod grpc;
pub mod head;
pub mod sigv4;
