//! `onceflow pause` and `resume`.

use super::file::FileArgs;
use super::output;
use crate::kafka::Cluster;
use crate::ops::control::{Control, partition_counts};
use crate::plan::Stage;

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Why, for the logs of every instance
    #[arg(long)]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    common: PauseArgs,
    /// Go on after a source has gained partitions, though the keys that moved start again with no state
    #[arg(long)]
    accept_moved_keys: bool,
}

pub fn pause(args: PauseArgs) -> anyhow::Result<()> {
    switch(args, true, false)
}

pub fn resume(args: ResumeArgs) -> anyhow::Result<()> {
    switch(args.common, false, args.accept_moved_keys)
}

fn switch(args: PauseArgs, paused: bool, accept_moved_keys: bool) -> anyhow::Result<()> {
    let loaded = args.file.load()?;
    let (stage, cluster) = (loaded.one_stage()?, loaded.connect()?);
    cluster.existing(&loaded.plan.control_topic())?;
    let control = Control::open(&loaded.plan)?;
    let mut has_accepted = false;
    for part in loaded.plan.parts_of(stage).filter(|_| !paused) {
        has_accepted |= pass_moved_keys(part, &cluster, &control, accept_moved_keys)?;
    }
    let done = if paused { "paused" } else { "resumed" };
    let reason = args.reason.unwrap_or_else(|| format!("an operator {done} it"));
    let outcome = match (control.switch(stage, paused, reason)? || has_accepted, control.pause(stage)) {
        (true, _) => done.to_owned(),
        (false, Some(pause)) => format!("is already paused: {}", output::printable(&pause.reason)),
        (false, None) => "is not paused".to_owned(),
    };
    output::line(format!("stage `{}` {outcome}", stage.name))
}

/// Fails if they keep the stage paused and are not to be accepted. Says whether any were.
fn pass_moved_keys(stage: &Stage, cluster: &Cluster, control: &Control, accept: bool) -> anyhow::Result<bool> {
    let counts = partition_counts(stage, &cluster.topics(stage.source.topics.iter().map(|source| &*source.name))?);
    match control.moved_keys(stage, &counts) {
        Some(_) if accept => Ok(control.accept_moved_keys(stage, &counts).map(|()| true)?),
        Some(moved) if !moved.is_only_order => Err(moved.into()),
        _ => Ok(false),
    }
}
