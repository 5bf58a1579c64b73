//! A real PostgreSQL server whose commits are durable, and its own client programs.

use std::process::Command;

use crate::support::postgres::Postgres;

/// No checkpoint falls within a run, and the tables fit in memory.
const SETTINGS: &str = "fsync = on
synchronous_commit = on
shared_buffers = 1GB
max_wal_size = 8GB
checkpoint_timeout = 1h";

pub fn server() -> Postgres {
    Postgres::with_settings(SETTINGS)
}

/// Runs a program to its end, and returns what it printed.
pub fn output(command: &mut Command) -> String {
    let output = command.env("LC_ALL", "C").output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The number that follows `label` at the start of a line.
pub fn figure(output: &str, label: &str) -> f64 {
    let found = output.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next()?.parse().ok());
    found.unwrap_or_else(|| panic!("no `{label}` in:\n{output}"))
}
