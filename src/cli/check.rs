//! `onceflow check`.

use serde_json::json;

use super::file::{FileArgs, Loaded};
use super::output;
use crate::control::Control;
use crate::kafka::Cluster;
use crate::provision::{self, Finding, Severity};
use crate::topology::{Mistakes, Reach};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    /// Also check the topics in the cluster: that they exist, their replication, retention and size limits
    #[arg(long)]
    cluster: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let loaded = args.file.load(Reach::Cluster).inspect_err(|error| {
        if let (true, Some(mistakes)) = (args.json, error.downcast_ref::<Mistakes>()) {
            _ = output::json_line(
                &json!({"ok": false, "mistakes": mistakes.located().collect::<Vec<_>>(), "findings": []}),
            );
        }
    })?;
    let findings = if args.cluster { against_cluster(&loaded)? } else { Vec::new() };
    let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
    if args.json {
        output::json_line(&json!({"ok": ok, "mistakes": [], "findings": findings}))?;
    } else {
        for finding in &findings {
            output::line(format_args!(
                "{}: {finding}",
                if finding.severity == Severity::Error { "error" } else { "warning" }
            ))?;
        }
        if ok {
            describe(&args.file, &loaded)?;
        }
    }
    anyhow::ensure!(ok, "the topology cannot run on this cluster as it is");
    Ok(())
}

fn against_cluster(loaded: &Loaded) -> anyhow::Result<Vec<Finding>> {
    let (plan, stages) = (&loaded.plan, loaded.stages());
    let cluster = Cluster::connect(&plan.kafka, &plan.control_topic())?;
    let topics = cluster.topics(provision::names(stages.iter().copied()))?;
    let mut findings = provision::audit(&stages, &topics, cluster.brokers);
    if topics.contains_key(&plan.control_topic()) {
        let control = Control::open(plan, &stages[0].group)?;
        for misfit in stages.iter().filter_map(|stage| control.manifest(&stage.name)?.check(stage, &topics).err()) {
            let text = misfit.to_string();
            let (message, fix) = text.split_once(".\n").unwrap_or((&text, ""));
            findings.insert(0, Finding { severity: Severity::Error, message: message.into(), fix: fix.into() });
        }
    }
    Ok(findings)
}

fn describe(file: &FileArgs, loaded: &Loaded) -> std::io::Result<()> {
    output::line(format_args!("{} is valid", file.file.display()))?;
    for stage in loaded.stages() {
        let list = |mut topics: Vec<&str>| {
            topics.dedup();
            if topics.is_empty() { "nothing".to_owned() } else { topics.join(", ") }
        };
        let from = list(stage.source.topics.iter().map(|source| source.name.as_str()).collect());
        let to = list(stage.targets().map(|target| stage.topic(target.output)).collect());
        let letters = list(stage.source.topics.iter().map(|source| stage.topic(source.dead_letters)).collect());
        output::line(format_args!("  {}: {from} -> {to} (dead letters: {letters})", stage.name))?;
    }
    Ok(())
}
