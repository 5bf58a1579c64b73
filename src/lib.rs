//! onceflow runs the stages of a topology file against Kafka, exactly once.

#![deny(unsafe_code)]

mod cli;
mod dev;
mod expr;
mod format;
mod limits;
mod value;

pub use cli::main;
