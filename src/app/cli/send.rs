//! `onceflow send`.

use anyhow::{Context, anyhow};

use super::file::FileArgs;
use super::input::{Broken, InputArgs};
use super::output;
use crate::format::codec::Register;
use crate::format::registry::Purpose;
use crate::kafka::{Cluster, CommitError, Outgoing, Produce, Producer};
use crate::ops::control::Control;
use crate::ops::inspect::{OwnedRecord, Translator};
use crate::plan::{Plan, Stage};
use crate::store::objects::ObjectStore;

#[derive(clap::Args)]
pub struct SendArgs {
    #[command(flatten)]
    file: FileArgs,
    /// The topic to write
    topic: String,
    #[command(flatten)]
    input: InputArgs,
    /// Add the topic's `schema` file to its subject, if it is not there
    #[arg(long)]
    register: bool,
}

/// This bounds memory, and how many records a failure leaves uncertain.
const FLUSH_BYTES: usize = 8 << 20;

pub fn run(args: SendArgs) -> anyhow::Result<()> {
    let SendArgs { file, topic, input, register } = args;
    let loaded = file.load()?;
    let codecs = loaded.codecs_of(&topic).with(|codec| {
        if register {
            codec.register = Register::Always;
        }
        codec.conversion.base64 = true;
    });
    let mut translator = Translator::new(&loaded.plan, Purpose::Write);
    let mut bar = output::progress("{spinner} {human_pos} records sent");
    let open = || {
        let mut records = input.open(&codecs, Broken::Refuse)?;
        records.other_sides = joined_with(&loaded.plan, &topic);
        anyhow::Ok(records)
    };
    if input.is_file() {
        let (mut records, mut count) = (open()?, 0);
        while records.next(&mut translator).context("nothing was sent")?.is_some() {
            count += 1;
        }
        bar = output::progress("{bar:30} {human_pos} of {human_len} records sent");
        bar.set_length(count);
    }
    let mut records = open()?;
    let cluster = Cluster::connect(&loaded.plan.kafka, &topic)?;
    let facts = cluster.existing(&topic)?;
    let mut producer = Producer::new(&loaded.plan.kafka, None, std::slice::from_ref(&topic), facts.max_bytes())?;

    let claims = loaded.claim_store_of(&topic)?;
    let is_new = |store: &ObjectStore| {
        let known = is_known(store, &loaded.plan, &cluster);
        !known.inspect_err(|cause| tracing::warn!(%cause, "cannot tell whether the store is new")).unwrap_or(true)
    };
    let (mut sent, mut unflushed) = (0u64, 0);
    loop {
        let check_in = |mut next: Option<(usize, OwnedRecord)>| {
            claims.iter().zip(&mut next).try_for_each(|(claims, (_, record))| claims.check_in(record, is_new))?;
            Ok(next)
        };
        let (line, record) = match records.next(&mut translator).and_then(check_in) {
            Ok(Some(record)) => record,
            Ok(None) => break,
            Err(error) => {
                producer.flush().map_err(explain)?;
                return Err(error.context(format!("stopped after sending {sent} records")));
            }
        };
        let (timestamp, key, value) = (record.timestamp, record.key.as_deref(), record.value.as_deref());
        let outgoing =
            || Outgoing { topic: 0, partition: None, timestamp, key, value, headers: record.headers(), tag: line };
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

/// Returns the other topics on the far side of each join that reads this one.
fn joined_with<'p>(plan: &'p Plan, topic: &str) -> Vec<&'p str> {
    let sources = |part: &'p Stage| part.source.topics.iter().map(|source| source.name.as_str());
    let readers = plan.stages().filter(|part| part.reads_sources() && sources(part).any(|name| name == topic));
    let far_sides = readers.flat_map(|own| plan.parts_of(own).filter(|it| it.reads_sources() && it.id != own.id));
    far_sides.flat_map(|part| sources(part)).filter(|name| *name != topic).collect()
}

/// Says whether a stage has found the store's folder in place.
fn is_known(store: &ObjectStore, plan: &Plan, cluster: &Cluster) -> anyhow::Result<bool> {
    let has_control = !cluster.topics([plan.control_topic().as_str()])?.is_empty();
    Ok(has_control && Control::open(plan)?.manifests().iter().any(|manifest| manifest.folders.contains(&store.url)))
}

fn explain(error: CommitError) -> anyhow::Error {
    let what = match &error {
        CommitError::Refused { tags, .. } if tags.len() == 1 => {
            format!("the topic refused the record on line {}", tags[0])
        }
        CommitError::Refused { tags, .. } => {
            format!("the topic refused a record on or after line {}", tags.iter().min().unwrap_or(&1))
        }
        _ => "sending failed".to_owned(),
    };
    anyhow!("{what}: {error}. Other records may have been written; `onceflow tail` shows them")
}
