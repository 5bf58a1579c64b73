//! The command line: one file for each command, and a few for what they share.

mod audit;
mod check;
mod confirm;
mod database;
mod demo;
mod dev;
mod diff;
mod dlt;
mod dry_run;
mod file;
mod graph;
mod init;
mod input;
mod moment;
mod offsets;
mod output;
mod pause;
mod run;
mod send;
mod signals;
mod state;
mod status;
mod tail;
mod test;
mod topics;
mod try_stage;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::steps::rust::Steps;
use crate::topology::{self, Mistakes};

#[derive(Parser)]
#[command(version, about)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: output::LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run a topology's stages until SIGTERM
    Run(run::RunArgs),
    /// Report every mistake in a topology file
    Check(check::CheckArgs),
    /// Run a stage on sample values, with no broker, no writes and no calls
    Try(try_stage::TryArgs),
    /// Run a topology's test cases, with no broker and scripted replies
    Test(test::TestArgs),
    /// Show what a changed file would do differently with the same records, with no writes and no calls
    Diff(diff::DiffArgs),
    /// Write records to a topic, in its format
    Send(send::SendArgs),
    /// Print a topic's committed records, one JSON line each
    Tail(tail::TailArgs),
    /// Show or create the topics that a topology needs
    #[command(subcommand)]
    Topics(topics::TopicsCommand),
    /// Show or make the changes that a topology needs in PostgreSQL, and prune its marks
    #[command(subcommand)]
    Database(database::DatabaseCommand),
    /// Show lag, retries, held keys and dead letters, or where one key is
    Status(status::StatusArgs),
    /// Print what the stages keep for one key, one JSON line each
    State(state::StateArgs),
    /// Show a stage's positions, or move them to process records again
    #[command(subcommand)]
    Offsets(offsets::OffsetsCommand),
    /// Pause a stage in every running instance
    Pause(pause::PauseArgs),
    /// Let a paused stage go on
    Resume(pause::ResumeArgs),
    /// Find, replay and discard dead letters
    #[command(subcommand)]
    Dlt(Box<dlt::DltCommand>),
    /// Show from the topics that each input settled once, and that each output is there once
    Audit(audit::AuditArgs),
    /// Run a private Apache Kafka on this machine
    Dev(dev::DevArgs),
    /// Run the shop example through a crash and a flaky payment service
    Demo,
    /// Print the topology file's JSON Schema
    Schema,
    /// Draw a topology in Mermaid or Graphviz's DOT
    Graph(graph::GraphArgs),
    /// Write a starter project: a topology, its test cases and sample input
    Init {
        /// The folder to write it in, which is made if it is missing
        #[arg(default_value = ".")]
        dir: std::path::PathBuf,
    },
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that will load the script
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The command was called wrongly, as opposed to failing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Does as [`main`], and lets a topology name these steps in `use`.
///
/// # Panics
/// If the process has called it before.
pub fn main_with(steps: Steps) -> ExitCode {
    steps.register();
    main()
}

/// Runs the `onceflow` command line with the process's arguments. The exit code is 0 when done,
/// 1 on failure, and 2 for bad usage or a bad topology.
pub fn main() -> ExitCode {
    let Cli { command, logs } = Cli::parse();
    output::start_logging(&logs);
    crate::base::descriptors::raise_limit();
    let result = match command {
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::run(args),
        Command::Try(args) => try_stage::run(args),
        Command::Test(args) => test::run(args),
        Command::Diff(args) => return diff::run(&args, &logs),
        Command::Send(args) => send::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Topics(command) => topics::run(command),
        Command::Database(command) => database::run(command),
        Command::Status(args) => status::run(args),
        Command::State(args) => state::run(args),
        Command::Offsets(command) => offsets::run(command),
        Command::Pause(args) => pause::pause(args),
        Command::Resume(args) => pause::resume(args),
        Command::Dlt(command) => dlt::run(*command),
        Command::Audit(args) => audit::run(args),
        Command::Dev(args) => dev::run(args),
        Command::Demo => demo::run(),
        Command::Schema => output::line(format!("{:#}", topology::json_schema())),
        Command::Graph(args) => graph::run(args),
        Command::Init { dir } => init::run(&dir),
        Command::Completions { shell } => print_completions(shell),
    };
    let code = exit_code(&result);
    if let (Err(error), 1..) = (&result, code) {
        output::report(error, &logs);
    }
    ExitCode::from(code)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "onceflow", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn exit_code(result: &anyhow::Result<()>) -> u8 {
    match result {
        Ok(()) => 0,
        // Whoever read our output, such as `head`, has had enough.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) => 0,
        Err(error) if error.is::<Mistakes>() || error.is::<Usage>() => 2,
        Err(_) => 1,
    }
}
