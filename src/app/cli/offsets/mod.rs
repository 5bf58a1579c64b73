//! `onceflow offsets show` and `reset`.

mod reset;
mod show;

#[derive(clap::Subcommand)]
pub enum OffsetsCommand {
    /// Show where each stage stands in its sources, retry tiers and replay topics
    Show(show::ShowOffsetsArgs),
    /// Move a stopped stage's offsets, to process records again or to skip them
    Reset(reset::ResetArgs),
}

pub fn run(command: OffsetsCommand) -> anyhow::Result<()> {
    match command {
        OffsetsCommand::Show(args) => show::run(args),
        OffsetsCommand::Reset(args) => reset::run(args),
    }
}
