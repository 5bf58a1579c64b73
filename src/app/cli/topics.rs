//! `onceflow topics plan` and `apply`.

use std::collections::BTreeSet;

use serde_json::json;

use super::file::FileArgs;
use super::output;
use crate::kafka::{Cluster, NewTopic};
use crate::ops::topics::{self, Growth};
use crate::topology::Reach;

#[derive(clap::Subcommand)]
pub enum TopicsCommand {
    /// Show which topics exist, how the others would be created, and which lack partitions
    Plan(TopicsArgs),
    /// Create the topics that are missing, and give retry topics and changelogs the partitions that their sources have gained
    Apply(TopicsArgs),
}

#[derive(clap::Args)]
pub struct TopicsArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: TopicsCommand) -> anyhow::Result<()> {
    let (TopicsCommand::Plan(args) | TopicsCommand::Apply(args)) = &command;
    let loaded = args.file.load(Reach::Cluster)?;
    let (plan, stages) = (&loaded.plan, loaded.stages());
    let cluster = Cluster::connect(&plan.kafka, &plan.control_topic())?;
    let found = cluster.topics(topics::names(plan.stages()))?;
    let missing = topics::missing(plan, &stages, &found, cluster.brokers);
    let existing: BTreeSet<_> = topics::names(stages).filter(|name| found.contains_key(*name)).collect();
    let (verb, grow) = match command {
        TopicsCommand::Plan(_) => ("create", "grow"),
        TopicsCommand::Apply(_) => missing.create(&cluster).map(|()| ("created", "grown"))?,
    };
    if args.json {
        return Ok(output::json_line(&json!({"exists": existing, verb: missing.topics, grow: missing.partitions}))?);
    }
    for name in existing.into_iter().filter(|name| missing.partitions.iter().all(|growth| growth.name != *name)) {
        output::line(format_args!(
            "{:8} {name}  partitions={} replication={}",
            "exists", found[name].partitions, found[name].replicas
        ))?;
    }
    for NewTopic { name, partitions, replication, config } in missing.topics {
        let config: String = config.iter().map(|(setting, value)| format!(" {setting}={value}")).collect();
        output::line(format_args!("{verb:8} {name}  partitions={partitions} replication={replication}{config}"))?;
    }
    for Growth { name, from, to } in missing.partitions {
        output::line(format_args!("{grow:8} {name}  partitions={to} (from {from})"))?;
    }
    Ok(())
}
