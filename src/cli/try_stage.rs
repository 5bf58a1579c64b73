//! `onceflow try`: the task that `run` uses, with its effects printed instead of committed.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::file::FileArgs;
use super::input::{Broken, InputArgs};
use super::output;
use super::record_line::{OwnedRecord, RecordLine};
use super::tail::Log;
use super::translator::Translator;
use crate::codec::Codecs;
use crate::plan::Stage;
use crate::record::{Partition, Record, now_ms};
use crate::registry::Purpose;
use crate::task::{Event, Failure, Outcome, Rehearsal, Settled};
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
    let as_written = |codecs: &Codecs| (codecs.value.topic.clone(), codecs.with(|codec| codec.reader = None));
    let shown_as = stage.codecs().map(as_written).collect();
    let mut trial = Trial { stage, shown_as, translator: Translator::new(&loaded.plan, Purpose::Rehearse), count: 0 };
    if args.live {
        for source in &stage.source.topics {
            Log::open(&loaded, &source.name)?.newest(args.limit)?.iter().try_for_each(|record| trial.settle(record))?;
        }
        return Ok(());
    }
    let mut input = args.input.open(&stage.source.topics[0].codecs, Broken::Keep)?;
    while let Some((_, record)) = input.next(&mut trial.translator)? {
        trial.settle(&record)?;
    }
    Ok(())
}

struct Trial<'s> {
    stage: &'s Arc<Stage>,
    /// By topic.
    shown_as: HashMap<String, Codecs>,
    translator: Translator,
    /// Serves as the offset of a record that has none.
    count: i64,
}

impl Trial<'_> {
    fn settle(&mut self, input: &OwnedRecord) -> anyhow::Result<()> {
        let (stage, sources) = (self.stage, &self.stage.source.topics);
        let source = sources.iter().find(|source| Some(&source.name) == input.topic.as_ref()).unwrap_or(&sources[0]);
        let (headers, now_ms) = (Vec::from_iter(input.headers()), now_ms());
        let record = Record {
            offset: input.offset.unwrap_or(self.count),
            timestamp: input.timestamp.or(Some(now_ms)),
            key: input.key.as_deref(),
            value: input.value.as_deref(),
            headers: &headers,
        };
        self.count += 1;
        let mut rehearsal = Rehearsal::new(stage, Partition::new(&source.name, input.partition.unwrap_or(0)), now_ms);
        rehearsal.offer(&record, &Default::default());
        let Some(Event::Settled(Settled { outcome, .. }, effects)) =
            self.translator.with_catalog(|catalog| rehearsal.next_event(catalog))?
        else {
            anyhow::bail!("the stage calls out");
        };

        let failure = if let Outcome::DeadLetter(failure, _) = &outcome { Some(failure) } else { None };
        for written in (0..effects.len()).map(|at| effects.get(at)) {
            let (topic, headers) = (stage.topic(written.address.output), Vec::from_iter(written.headers()));
            let mut line =
                RecordLine::of(written.key, written.value, &headers, &self.shown_as[topic], &mut self.translator)?;
            line.topic = Some(topic.to_owned());
            match failure {
                // A letter's own headers say no more than its error does.
                Some(_) => print("dead_letter", line.without_headers(), failure)?,
                None => print("delivered", line, None)?,
            }
        }
        let unwritten = match outcome {
            Outcome::Filtered => "filtered",
            Outcome::Delivered if effects.len() == 0 => "delivered",
            _ => return Ok(()),
        };
        let line =
            RecordLine::of(record.key, record.value, &headers, &self.shown_as[&source.name], &mut self.translator)?;
        Ok(print(unwritten, line.without_headers(), None)?)
    }
}

fn print(outcome: &'static str, record: RecordLine, failure: Option<&Failure>) -> io::Result<()> {
    let error =
        failure.map(|failure| json!({"class": failure.class(), "step": failure.step(), "message": failure.message()}));
    output::json_line(&OutcomeLine { outcome, record, error })
}
