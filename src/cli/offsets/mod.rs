//! `onceflow offsets show` and `reset`.

mod reset;
mod show;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where each stage stands in its sources, retry tiers and replay topics
    Show(show::Args),
    /// Move a stopped stage's offsets, to process records again or to skip them
    Reset(reset::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Show(args) => show::run(args),
        Command::Reset(args) => reset::run(args),
    }
}
