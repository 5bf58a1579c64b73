//! The built binary, against real Apache Kafka wherever a command needs one.

mod calls;
mod checker;
mod commands;
mod connecting;
mod crashes;
mod dead_letters;
mod dev;
mod docs;
mod interop;
mod lifecycle;
mod offline;
mod offsets;
mod records;
mod registry;
mod reset;
mod retries;
mod state;
mod status;
mod stranding;
mod support;
