//! The built binary, against real Apache Kafka wherever a command needs one.

mod admin;
mod adoption;
mod calls;
mod checker;
mod commands;
mod connecting;
mod console;
mod crashes;
mod dead_letters;
mod deploying;
mod dev;
mod docs;
mod interop;
mod lifecycle;
mod metrics;
mod offline;
mod offsets;
mod records;
mod registry;
mod replay;
mod retries;
mod starting;
mod state;
mod stranding;
mod support;
