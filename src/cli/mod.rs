//! The command line.

mod signals;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

/// Runs the `onceflow` command line with the process's arguments.
pub fn main() -> ExitCode {
    let _ = Cli::try_parse();
    ExitCode::SUCCESS
}
