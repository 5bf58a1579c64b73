//! `onceflow pause` and `resume`.

use super::file::FileArgs;
use super::output;
use crate::control::Control;
use crate::kafka::Cluster;
use crate::topology::Reach;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    /// Why, for the logs of every copy
    #[arg(long)]
    reason: Option<String>,
}

pub fn pause(args: Args) -> anyhow::Result<()> {
    switch(args, true, "paused")
}

pub fn resume(args: Args) -> anyhow::Result<()> {
    switch(args, false, "resumed")
}

fn switch(args: Args, paused: bool, done: &str) -> anyhow::Result<()> {
    let loaded = args.file.load(Reach::Cluster)?;
    let (plan, stage, topic) = (&loaded.plan, loaded.one_stage()?, loaded.plan.control_topic());
    Cluster::connect(&plan.kafka, &topic)?.existing(&topic)?;
    let control = Control::open(plan, &stage.group)?;
    let reason = args.reason.unwrap_or_else(|| format!("an operator {done} it"));
    let outcome = match (control.switch(stage, paused, reason)?, control.pause(stage)) {
        (true, _) => done.to_owned(),
        (false, Some(pause)) => format!("is already paused: {}", output::printable(&pause.reason)),
        (false, None) => "is not paused".to_owned(),
    };
    Ok(output::line(format_args!("stage `{}` {outcome}", stage.name))?)
}
