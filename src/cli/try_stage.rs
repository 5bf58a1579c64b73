//! `onceflow try`: the task that `run` uses, with its effects printed instead of committed.

use std::io;
use std::sync::Arc;

use bumpalo::Bump;
use serde::Serialize;
use serde_json::json;

use super::file::FileArgs;
use super::input::{Broken, InputArgs};
use super::output;
use super::record_line::{OwnedRecord, RecordLine};
use super::tail::Log;
use crate::plan::Stage;
use crate::record::{NextOffset, Partition, Record, now_ms};
use crate::task::{Context, Effects, Failure, Outcome, Task, TopicRules};
use crate::topology::Reach;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    input: InputArgs,
    /// Take the newest records of the stage's source as the input
    #[arg(long, conflicts_with_all = ["input", "records", "key"])]
    live: bool,
    /// How many records `--live` takes from each source
    #[arg(short = 'n', long, default_value_t = 10, requires = "live")]
    limit: usize,
    /// Changes nothing: the output is always JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct OutcomeLine {
    outcome: &'static str,
    #[serde(flatten)]
    record: RecordLine,
    error: Option<serde_json::Value>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let loaded = args.file.load(if args.live { Reach::Cluster } else { Reach::Offline })?;
    let stage = loaded.one_stage()?;
    if args.live {
        for source in &stage.source.topics {
            Log::open(&loaded, &source.name)?
                .newest(args.limit)?
                .iter()
                .try_for_each(|record| settle(stage, record, 0))?;
        }
        return Ok(());
    }
    for (record, count) in args.input.read(stage.source.formats, Broken::Keep)?.zip(0..) {
        settle(stage, &record?.1, count)?;
    }
    Ok(())
}

/// `count` serves as the offset of a record that has none.
fn settle(stage: &Arc<Stage>, input: &OwnedRecord, count: i64) -> io::Result<()> {
    let sources = &stage.source.topics;
    let source = sources.iter().find(|source| Some(&source.name) == input.topic.as_ref()).unwrap_or(&sources[0]);
    let (headers, now_ms) = (Vec::from_iter(input.headers()), now_ms());
    let record = Record {
        offset: input.offset.unwrap_or(count),
        timestamp: input.timestamp.or(Some(now_ms)),
        key: input.key.as_deref(),
        value: input.value.as_deref(),
        headers: &headers,
    };
    let partition = Partition::new(&source.name, input.partition.unwrap_or(0));
    let (arena, rules, mut effects) = (Bump::new(), vec![TopicRules::NONE; stage.outputs.len()], Effects::default());
    let context = Context { arena: &arena, now_ms, rules: &rules };
    let outcome = Task::open(Arc::clone(stage), partition, NextOffset(0)).settle(&record, None, context, &mut effects);

    let failure = if let Outcome::DeadLetter(failure, _) = &outcome { Some(failure) } else { None };
    for written in (0..effects.len()).map(|at| effects.get(at)) {
        let topic = stage.topic(written.address.output);
        // A letter's own headers say no more than its error does.
        let headers = written.headers().filter(|_| failure.is_none());
        let mut line = RecordLine::of(
            written.key,
            written.value,
            headers,
            stage.formats_of(topic).unwrap_or(stage.source.formats),
        );
        line.topic = Some(topic.to_owned());
        print(if failure.is_some() { "dead_letter" } else { "delivered" }, line, failure)?;
    }
    let unwritten = || RecordLine::of(record.key, record.value, std::iter::empty(), stage.source.formats);
    match outcome {
        Outcome::Filtered => print("filtered", unwritten(), None),
        Outcome::Delivered if effects.len() == 0 => print("delivered", unwritten(), None),
        _ => Ok(()),
    }
}

fn print(outcome: &'static str, record: RecordLine, failure: Option<&Failure>) -> io::Result<()> {
    let error =
        failure.map(|failure| json!({"class": failure.class(), "step": failure.step(), "message": failure.message()}));
    output::json_line(&OutcomeLine { outcome, record, error })
}
