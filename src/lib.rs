//! onceflow runs the stages of a topology file against Kafka, exactly once.
//!
//! `docs/architecture.md` has a map of the modules.

#![deny(unsafe_code)]

mod admin;
mod call;
mod cases;
mod cli;
mod codec;
mod control;
mod dev;
mod engine;
mod expr;
mod format;
mod graph;
mod inspect;
mod kafka;
mod letters;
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

pub use cli::main;
