//! `onceflow dlt`: what its commands share.

mod close;
mod corrections;
mod dry_run;
mod look;
mod wait;

use std::sync::Arc;

use super::file::{self, FileArgs, Loaded};
use super::{Usage, moment, output};
use crate::kafka::Cluster;
use crate::ops::dead_letters::{Condition, DeadLetterFilter, DeadLetterId, DeadLetterTopics, ScanProgress};
use crate::plan::Stage;

#[derive(clap::Subcommand)]
pub enum DltCommand {
    /// Count the open dead letters by cause
    List(look::ListArgs),
    /// Show dead letters in full: the record, the step that failed, and why
    Show(look::ShowArgs),
    /// Print one JSON line for each dead letter
    Export(look::ListArgs),
    /// Send dead letters back to the stage that failed, each exactly once
    Replay(close::ReplayArgs),
    /// Close dead letters without replaying them
    Discard(close::CloseArgs),
    /// List who has replayed and discarded, when and why
    History(look::HistoryArgs),
    /// Free a key that is held for a dead letter which retention has deleted
    Release(close::ReleaseArgs),
}

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    file: FileArgs,
    /// Only these dead letters, each as TOPIC/PARTITION@OFFSET
    #[arg(value_name = "LETTER")]
    ids: Vec<DeadLetterId>,
    /// Only dead letters from this time on, such as 2026-03-01T10:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    since: Option<i64>,
    /// Only dead letters from before this time
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    until: Option<i64>,
    /// Only dead letters with this cause: its id in `dlt list`, or text in its class, step or message
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cause: Option<String>,
    /// Only dead letters with this key
    #[arg(long)]
    key: Option<String>,
    /// Only dead letters for which this expression over `value`, `key`, `headers` and `letter` holds
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// Also replay the dead letters that Spring Kafka, Kafka Streams and Kafka Connect wrote
    #[arg(long)]
    adopt: bool,
    /// Read this topic in place of the stage's dead-letter topic
    #[arg(long)]
    topic: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A stage's dead letters, and the way to them.
struct DltStage {
    loaded: Loaded,
    stage: Arc<Stage>,
    cluster: Arc<Cluster>,
    topics: DeadLetterTopics,
}

pub fn run(command: DltCommand) -> anyhow::Result<()> {
    match command {
        DltCommand::List(args) => look::list(&args),
        DltCommand::Show(args) => look::show(&args),
        DltCommand::Export(args) => look::export(&args),
        DltCommand::Replay(args) => close::replay(&args),
        DltCommand::Discard(args) => close::discard(&args),
        DltCommand::History(args) => look::history(&args),
        DltCommand::Release(args) => close::release(&args),
    }
}

impl DltStage {
    fn open(file: &FileArgs) -> anyhow::Result<DltStage> {
        let loaded = file.load()?;
        let stage = Arc::clone(loaded.one_stage()?);
        let cluster = loaded.connect()?;
        let mut topics = DeadLetterTopics::open(&loaded.plan, &stage, &cluster)?;
        topics.reveals = true;
        Ok(DltStage { loaded, stage, cluster, topics })
    }
}

impl Selection {
    fn open(&self) -> anyhow::Result<(DltStage, DeadLetterFilter)> {
        let compile = |source| Condition::compile(source, file::environment());
        let condition =
            self.condition.as_deref().map(compile).transpose().map_err(|why| Usage(format!("--where: {why}")))?;
        let mut dlt = DltStage::open(&self.file)?;
        if let Some(topic) = &self.topic {
            dlt.topics.look_in(topic)?;
        }
        let (cause, key, ids) = (self.cause.clone(), self.key.clone(), self.ids.clone());
        Ok((dlt, DeadLetterFilter { since: self.since, until: self.until, cause, key, condition, ids, all: false }))
    }
}

/// Shows a progress bar for as long as `work` runs.
fn watched<T>(work: impl FnOnce(&mut dyn FnMut(ScanProgress)) -> T) -> T {
    let show = output::offsets_progress();
    work(&mut |ScanProgress { done, total }| show(done, total))
}

fn dead_letters(count: u64) -> String {
    output::counted(count, "dead letter")
}
