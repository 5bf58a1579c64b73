//! onceflow runs the stages of a topology file against Kafka, exactly once.
//!
//! A binary of your own can add steps that are written in Rust: name them in [`Steps`], and pass those to
//! [`main_with`]. `docs/guides/write-steps-in-rust.md` has examples, and `docs/architecture.md` a map of the modules.

#![deny(unsafe_code, missing_docs)]
// libFuzzer brings its own.
#![cfg_attr(all(test, fuzzing), no_main)]

mod app;
mod base;
mod engine;
mod expr;
mod format;
mod kafka;
mod ops;
mod plan;
mod steps;
mod store;
mod stored;
mod task;
#[cfg(test)]
mod tests;
mod topology;

pub use app::{main, main_with};
pub use steps::rust::{Error, Record, Steps};
