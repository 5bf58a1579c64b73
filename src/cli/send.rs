//! `onceflow send`.

use anyhow::{Context, anyhow};

use super::file::FileArgs;
use super::input::{Broken, InputArgs};
use super::output;
use crate::kafka::{Cluster, CommitError, Outgoing, Producer};
use crate::topology::Reach;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    /// The topic to write
    topic: String,
    #[command(flatten)]
    input: InputArgs,
}

/// Bounds memory, and what is in doubt after a failure.
const FLUSH_BYTES: usize = 8 << 20;

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { file, topic, input } = args;
    let loaded = file.load(Reach::Cluster)?;
    let read = || input.read(loaded.formats_of(&topic), Broken::Refuse);
    let mut bar = output::progress("{spinner} {human_pos} records sent");
    if input.is_file() {
        let count = read()?.try_fold(0, |count, record| record.map(|_| count + 1)).context("nothing was sent")?;
        bar = output::progress("{bar:30} {human_pos} of {human_len} records sent");
        bar.set_length(count);
    }
    let records = read()?;
    let facts = Cluster::connect(&loaded.plan.kafka, &topic)?.existing(&topic)?;
    let mut producer = Producer::new(&loaded.plan.kafka, None, std::slice::from_ref(&topic), facts.max_bytes())?;

    let (mut sent, mut unflushed) = (0u64, 0);
    for record in records {
        let (line, record) = match record {
            Ok(record) => record,
            Err(error) => {
                producer.flush().map_err(explain)?;
                return Err(error.context(format!("stopped after sending {sent} records")));
            }
        };
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let outgoing = || Outgoing {
            topic: 0,
            partition: None,
            timestamp: record.timestamp,
            key,
            value,
            headers: record.headers(),
            tag: line,
        };
        producer.send(outgoing).map_err(explain)?;
        sent += 1;
        bar.inc(1);
        unflushed += value.map_or(0, <[u8]>::len) + size_of_val(&record);
        if unflushed > FLUSH_BYTES {
            producer.flush().map_err(explain)?;
            unflushed = 0;
        }
    }
    producer.flush().map_err(explain)?;
    drop(bar);
    tracing::info!(topic, records = sent, "sent");
    Ok(())
}

fn explain(error: CommitError) -> anyhow::Error {
    let what = match &error {
        CommitError::Refused { tags, .. } if tags.len() == 1 => {
            format!("the topic refused the record on line {}", tags[0])
        }
        CommitError::Refused { tags, .. } => {
            format!("the topic refused a record on or after line {}", tags.iter().min().unwrap_or(&1))
        }
        CommitError::Failed(_) => "sending failed".to_owned(),
    };
    anyhow!("{what}: {error}. Other records may have been written; `onceflow tail` shows them")
}
