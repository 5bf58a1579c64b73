//! onceflow runs the stages of a topology file against Kafka, exactly once.
//!
//! A binary of your own can add steps that are written in Rust: name them in [`Steps`], and pass those to
//! [`main_with`]. `docs/guides/write-steps-in-rust.md` has examples, and `docs/architecture.md` a map of the modules.

#![deny(unsafe_code, missing_docs)]
// libFuzzer brings its own.
#![cfg_attr(all(test, fuzzing), no_main)]

mod admin;
mod call;
mod cases;
mod cli;
mod codec;
#[cfg(test)]
mod compatibility;
mod control;
mod dev;
mod engine;
mod expr;
#[cfg(test)]
mod file_map;
mod format;
#[cfg(test)]
mod fuzz;
mod graph;
mod inspect;
mod kafka;
mod letters;
mod library;
mod limits;
mod metrics;
mod objects;
mod plan;
mod postgres;
mod provision;
mod record;
mod registry;
mod reset;
mod runtime;
mod state;
mod status;
mod table;
mod task;
mod text;
mod topology;
mod value;

pub use cli::{main, main_with};
pub use library::{Error, Record, Steps};
