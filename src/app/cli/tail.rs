//! `onceflow tail`.

use std::ops::ControlFlow;

use super::file::FileArgs;
use super::output;
use crate::base::record::{Partition, Record};
use crate::format::codec::Codecs;
use crate::format::registry::Purpose;
use crate::ops::dead_letters::repartitioned;
use crate::ops::inspect::{OwnedRecord, TopicLog, Translator};
use crate::plan::Plan;
use crate::stored::{headers, repartition};

#[derive(clap::Args)]
pub struct TailArgs {
    #[command(flatten)]
    file: FileArgs,
    /// The topic to read
    topic: String,
    /// How many of the newest records to print
    #[arg(short = 'n', long, default_value_t = 10)]
    limit: usize,
    /// Print every record
    #[arg(long, visible_alias = "from-beginning", conflicts_with = "limit")]
    all: bool,
    /// Go on printing records as they are committed
    #[arg(short, long)]
    follow: bool,
    /// Changes nothing: the output is always JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: TailArgs) -> anyhow::Result<()> {
    let loaded = args.file.load()?;
    let (codecs, mut translator) = (loaded.codecs_of(&args.topic), Translator::new(&loaded.plan, Purpose::DryRun));
    let claims = loaded.claim_store_of(&args.topic)?;
    let sources = loaded.plan.stages().flat_map(|stage| &stage.source.topics);
    let failed_from = Vec::from_iter(sources.filter(|source| source.dead_letter_codecs.value.topic == args.topic));
    let mut print = |mut record: OwnedRecord| {
        if let Some(codecs) = repartitioned_codecs(&loaded.plan, &args.topic, &record) {
            return output::json_line(&record.line(&codecs, &mut translator)?);
        }
        // Sources that share a dead-letter topic may have their schemas in different contexts.
        let origin = record.headers().filter(|header| header.name == headers::TOPIC.as_bytes()).last();
        let source =
            failed_from.iter().find(|source| origin.is_some_and(|it| it.value == Some(source.name.as_bytes())));
        let codecs = source.filter(|_| failed_from.len() > 1).map_or(&codecs, |source| &source.dead_letter_codecs);
        claims.iter().try_for_each(|claims| claims.check_out(&mut record))?;
        output::json_line(&record.line(codecs, &mut translator)?)
    };
    let log = loaded.log(&args.topic)?;
    if !args.all {
        log.newest(args.limit)?.into_iter().try_for_each(&mut print)?;
    }
    let mut print = |partition: &Partition, record: &Record<'_>| {
        print(OwnedRecord::copy(&partition.topic, partition.number, record)).map(ControlFlow::Continue)
    };
    if args.all {
        log.read(log.starts.iter().copied().zip(log.ends.iter().copied()), &mut print)?;
    }
    if args.follow {
        log.read(log.ends.iter().map(|&end| (end, TopicLog::FOR_EVER)), print)?;
    }
    Ok(())
}

/// A repartitioned record has a text key, and its header says whether its value is JSON or as its source had it. That
/// holds in the retry topics and among the dead letters of the part that reads it, too.
fn repartitioned_codecs(plan: &Plan, topic: &str, record: &OwnedRecord) -> Option<Codecs> {
    record.headers().find(|header| header.name == repartition::HEADER)?;
    let part = plan.stages().find(|part| part.part > 0 && part.topics().any(|own| own == topic))?;
    Some(repartitioned::readable(part, record.clone()).1)
}
