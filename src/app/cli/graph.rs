//! `onceflow graph`.

use super::file::{FileArgs, Loaded};
use super::output;
use crate::ops::graph::{self, Dot, Mermaid};
use crate::plan::Plan;
use crate::topology::Reach;

#[derive(clap::Args)]
pub struct GraphArgs {
    #[command(flatten)]
    file: FileArgs,
    /// The language to draw it in
    #[arg(long, value_enum, default_value_t = GraphFormat::Mermaid, ignore_case = true)]
    format: GraphFormat,
    /// Print its nodes and edges as JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GraphFormat {
    Mermaid,
    Dot,
}

pub fn run(args: GraphArgs) -> anyhow::Result<()> {
    let Loaded { plan, chosen } = args.file.load_for(Reach::Offline)?;
    let graph = graph::of(&Plan { stages: chosen, ..plan });
    match args.format {
        _ if args.json => output::json_line(&graph),
        GraphFormat::Mermaid => output::line(Mermaid(&graph)),
        GraphFormat::Dot => output::line(Dot(&graph)),
    }
}
