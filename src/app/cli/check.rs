//! `onceflow check`.

use serde_json::json;

use super::file::{FileArgs, Loaded};
use super::output;
use crate::engine::preflight;
use crate::ops::topics::{Finding, Severity};
use crate::plan::Stage;
use crate::topology::{LatestSchemas, Mistakes, Reach};

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Also check the topics in the cluster: that they exist, their replication, retention and size limits, the schemas in the registry, the statements, and the object stores
    #[arg(long)]
    cluster: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: CheckArgs) -> anyhow::Result<()> {
    let load = |latest: &LatestSchemas| {
        args.file.load_knowing(Reach::Cluster, latest).inspect_err(|error| {
            if let (true, Some(mistakes)) = (args.json, error.downcast_ref::<Mistakes>()) {
                let mistakes: Vec<_> = mistakes.located().collect();
                _ = output::json_line(&json!({"ok": false, "mistakes": mistakes, "findings": []}));
            }
        })
    };
    let loaded = load(&LatestSchemas::new())?;
    let mut findings = Vec::new();
    if args.cluster {
        let (plan, stages) = (&loaded.plan, loaded.stages());
        let survey = crate::ops::schemas::survey(plan, &stages)?;
        // The registry's schemas may show mistakes in the file that it does not show alone.
        load(&survey.latest)?;
        findings.extend(survey.refusals.iter().map(|refusal| Finding::of_error(refusal, "see the registry's subject")));
        let cluster = loaded.connect()?;
        let checked = preflight::check(plan, &stages, &cluster)?;
        findings.extend(crate::base::runtime::block_on(preflight::check_services(&stages, &checked)));
        findings.extend(checked.findings);
    }
    let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
    if args.json {
        output::json_line(&json!({"ok": ok, "mistakes": [], "findings": findings}))?;
    } else {
        for finding in &findings {
            let severity = if finding.severity == Severity::Error { "error" } else { "warning" };
            output::line(format!("{severity}: {finding}"))?;
        }
        if ok {
            describe(&args.file, &loaded)?;
        }
    }
    anyhow::ensure!(ok, "the topology cannot run on this cluster as it is");
    Ok(())
}

fn describe(file: &FileArgs, loaded: &Loaded) -> anyhow::Result<()> {
    output::line(format!("{} is valid", file.file.display()))?;
    for stage in loaded.stages() {
        let list = |mut topics: Vec<&str>| {
            topics.dedup();
            if topics.is_empty() { "nothing".to_owned() } else { topics.join(", ") }
        };
        let mut from = list(stage.source.topics.iter().map(|source| source.name.as_str()).collect());
        let outbox = stage.source.outbox.as_ref();
        from.insert_str(0, &outbox.map(|outbox| format!("table {} -> ", outbox.table.name)).unwrap_or_default());
        let routed = outbox.and_then(|it| Some(format!("{}<{}>", it.topic_prefix.as_ref()?, it.route.name)));
        let (sources, compensation) = (&stage.source.topics, stage.compensation.as_ref());
        // The compensation's is the last of the targets.
        let targets = stage.targets().take(stage.targets().count() - usize::from(compensation.is_some()));
        let to = list(targets.map(|target| stage.topic(target.output)).chain(routed.as_deref()).collect());
        let letters = list(sources.iter().map(|source| stage.topic(source.dead_letters)).collect());
        output::line(format!("  {}: {from} -> {to} (dead letters: {letters})", stage.name))?;
        for table in &stage.tables {
            output::line(format!("    looks up {}: {}", table.name, table.topic))?;
        }
        for (tier, &delay) in stage.retry.delays.iter().enumerate() {
            let topics = list(sources.iter().map(|source| stage.topic(source.tiers[tier])).collect());
            output::line(format!("    retry after {}: {topics}", humantime::format_duration(delay)))?;
        }
        if let Some((at, timing)) = stage.timing() {
            let rekeys = |other: &&Stage| other.feeds(stage) && other.steps.iter().any(|it| it.changes.key);
            let keyed = loaded.plan.stages().find(rekeys).map(|it| format!(", by the key that `{}` sets", it.name));
            output::line(format!("    {}: {}{}", stage.steps[at].kind, timing.outline, keyed.unwrap_or_default()))?;
        }
        if stage.has_state() {
            let changelogs = sources.iter().filter_map(|source| Some(stage.topic(source.changelog?)));
            output::line(format!("    changelog: {}", list(changelogs.collect())))?;
        }
        if let Some(compensation) = compensation {
            output::line(format!("    compensation: {}", stage.topic(compensation.target.output)))?;
        }
    }
    Ok(())
}
