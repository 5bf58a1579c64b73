//! The control topic: what the instances of a topology must agree on, kept in one compacted partition.

mod key_partitions;
mod manifest;
mod steps;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use key_partitions::{MovedKeys, partition_counts};
pub use manifest::Misfit;

use crate::base::record::{NextOffset, Partition, now_ms};
use crate::base::sync::lock;
use crate::kafka::{
    Bound, ClientError, CommitError, Connection, Fetch, Isolation, Message, Produce, Producer, Reader, SharedClients,
    write_barrier,
};
use crate::plan::{Plan, Stage};
use crate::stored::control::{self, ClosedRanges, ControlRecord, Manifest, Pause, Started};

/// A crashed instance's open transaction can hide the topic's end for its time-out and the broker's next scan.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BATCH_BYTES: usize = 100_000;

pub struct Control {
    connection: Connection,
    partition: Partition,
    reader: Reader,
    pub clients: Arc<SharedClients>,
    writer: Mutex<Writer>,
    view: Mutex<View>,
}

#[derive(Default)]
struct Writer {
    is_kept: bool,
    idle: Option<Producer>,
}

#[derive(Default)]
struct View {
    position: i64,
    entries: HashMap<String, ControlRecord>,
    paused: HashMap<String, Arc<AtomicBool>>,
    /// Says why it can no longer be trusted. That is kept, since any thread may be the one to find out.
    broken: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("cannot use the control topic: {0}")]
    Kafka(#[from] ClientError),
    #[error("cannot write to the control topic: {0}")]
    Write(#[from] CommitError),
    #[error("cannot read {0} to its end in time; a transaction may be hanging on it")]
    Behind(Partition),
    #[error("cannot follow {0}: {1}")]
    Broken(Partition, String),
}

impl ControlError {
    pub fn is_permanent(&self) -> bool {
        match self {
            ControlError::Kafka(error) => error.is_permanent(),
            ControlError::Write(_) | ControlError::Behind(_) => false,
            ControlError::Broken(..) => true,
        }
    }
}

impl Control {
    /// Reads the topic to its end.
    pub fn open(plan: &Plan) -> Result<Control, ControlError> {
        let control = Control::unread(plan)?;
        control.catch_up().map(|()| control)
    }

    /// What this returns knows nothing until it catches up.
    pub fn unread(plan: &Plan) -> Result<Control, ControlError> {
        Control::sharing(plan, SharedClients::new(&plan.kafka))
    }

    /// It is [`Control::unread`] for a caller who has these clients already.
    pub fn sharing(plan: &Plan, clients: Arc<SharedClients>) -> Result<Control, ControlError> {
        let control = Control {
            connection: plan.kafka.clone(),
            partition: Partition::new(&plan.control_topic(), 0),
            reader: Reader::without_group(&plan.kafka, Isolation::Committed)?,
            clients,
            writer: Mutex::default(),
            view: Mutex::default(),
        };
        let start = control.bound(Bound::Start, Isolation::Uncommitted)?;
        lock(&control.view).position = start.0;
        control.reader.start(&control.partition, start)?;
        Ok(control)
    }

    fn bound(&self, bound: Bound, isolation: Isolation) -> Result<NextOffset, ClientError> {
        Ok(self.clients.bounds(std::slice::from_ref(&self.partition), bound, isolation)?[0])
    }

    /// Takes in everything written before this call.
    pub fn catch_up(&self) -> Result<(), ControlError> {
        self.read_to(self.bound(Bound::End, Isolation::Uncommitted)?)
    }

    /// Catches up even if a deposed broker answers with a stale end. It needs the right to write.
    pub fn catch_up_for_certain(&self) -> Result<(), ControlError> {
        self.read_to(write_barrier(&self.connection, &self.partition)?)
    }

    /// Takes in what comes before the first open transaction, and so waits for none.
    pub fn catch_up_to_stable(&self) -> Result<(), ControlError> {
        self.read_to(self.bound(Bound::End, Isolation::Committed)?)
    }

    fn read_to(&self, end: NextOffset) -> Result<(), ControlError> {
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        loop {
            self.refresh()?;
            if lock(&self.view).position >= end.0 {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(ControlError::Behind(self.partition.clone()));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Takes in what has arrived, without waiting.
    pub fn refresh(&self) -> Result<(), ControlError> {
        self.clients.drain_notices();
        let mut view = lock(&self.view);
        while view.broken.is_none() {
            let Some(taken) = self.reader.poll(Duration::ZERO, |fetch| view.take(fetch)) else { break };
            view.broken = taken.err();
        }
        view.broken.clone().map_or(Ok(()), |why| Err(ControlError::Broken(self.partition.clone(), why)))
    }

    pub fn write(&self, entry: &ControlRecord) -> Result<(), ControlError> {
        let connect = || Producer::new(&self.connection, None, &[self.partition.topic.to_string()], MAX_BATCH_BYTES);
        let idle = lock(&self.writer).idle.take();
        let mut producer = idle.map_or_else(connect, Ok)?;
        entry.send(&mut producer, 0)?;
        producer.flush()?;
        if let Writer { is_kept: true, idle } = &mut *lock(&self.writer) {
            *idle = Some(producer);
        }
        self.catch_up()
    }

    /// Lets the writes of `work` share a producer. A new one takes up to half a second to get its id.
    pub fn with_one_producer<T>(&self, work: impl FnOnce() -> T) -> T {
        lock(&self.writer).is_kept = true;
        let result = work();
        *lock(&self.writer) = Writer::default();
        result
    }

    /// Pauses or resumes a stage. Returns `false`, and writes nothing, if it already is as asked.
    pub fn switch(&self, stage: &Stage, paused: bool, reason: String) -> Result<bool, ControlError> {
        let differs = self.pause(stage).is_some() != paused;
        if differs {
            self.write(&Pause::now(stage, paused, reason))?;
        }
        Ok(differs)
    }

    pub fn manifest(&self, stage: &Stage) -> Option<Manifest> {
        let view = lock(&self.view);
        view.manifest(view.entries.get(&control::manifest_key(&stage.own_id))?)
    }

    /// Returns the manifest of every stage that the topology has ever had.
    pub fn manifests(&self) -> Vec<Manifest> {
        let view = lock(&self.view);
        view.entries.values().filter_map(|entry| view.manifest(entry)).collect()
    }

    pub fn closures(&self, stage: &Stage) -> Vec<ClosedRanges> {
        let of_entry = |entry: &ControlRecord| match entry {
            ControlRecord::Closure(closure) if closure.stage == stage.own_id => Some(closure.clone()),
            _ => None,
        };
        lock(&self.view).entries.values().filter_map(of_entry).collect()
    }

    /// Says why the stage is paused, if it is.
    pub fn pause(&self, stage: &Stage) -> Option<Pause> {
        match lock(&self.view).entries.get(&control::pause_key(stage.whole_own_id()))? {
            ControlRecord::Pause(pause) if pause.paused => Some(pause.clone()),
            _ => None,
        }
    }

    /// Follows [`Control::pause`], and costs no lock to read.
    pub fn pause_flag(&self, stage: &Stage) -> Arc<AtomicBool> {
        Arc::clone(lock(&self.view).paused.entry(stage.whole_own_id().to_owned()).or_default())
    }

    /// If a partition has never had an offset of ours, returns where it starts and the record that says it now has.
    pub fn first_start(&self, manifest: &Manifest, partition: &Partition) -> Option<(NextOffset, ControlRecord)> {
        let started = manifest.started(partition);
        (!self.has(&started)).then(|| (manifest.start(partition), ControlRecord::Started(started)))
    }

    /// Returns the record of each partition that has had an offset of ours.
    pub fn started(&self) -> Vec<Started> {
        let of_entry = |entry: &ControlRecord| match entry {
            ControlRecord::Started(started) => Some(started.clone()),
            _ => None,
        };
        lock(&self.view).entries.values().filter_map(of_entry).collect()
    }

    pub fn has(&self, started: &Started) -> bool {
        let key = control::started_key(started);
        matches!(lock(&self.view).entries.get(&key), Some(ControlRecord::Started(known)) if known == started)
    }
}

impl Pause {
    pub fn now(stage: &Stage, paused: bool, reason: String) -> ControlRecord {
        ControlRecord::Pause(Pause { stage: stage.whole_own_id().to_owned(), paused, reason, at: now_ms() })
    }
}

impl Started {
    pub fn new(stage: &Stage, topic_id: &str, partition: i32) -> Started {
        Started { stage: stage.own_id.clone(), group: stage.group.clone(), topic_id: topic_id.to_owned(), partition }
    }
}

impl View {
    fn manifest(&self, entry: &ControlRecord) -> Option<Manifest> {
        let ControlRecord::Manifest(manifest) = entry else { return None };
        let mut manifest = manifest.clone();
        for entry in self.entries.values() {
            if let ControlRecord::Started(started) = entry {
                manifest.include(started);
            }
        }
        Some(manifest)
    }

    fn take(&mut self, fetch: Fetch<Message<'_>>) -> Result<(), String> {
        let record = match fetch {
            Fetch::Record(message) => message.record(),
            Fetch::End(_, next) => {
                self.position = next.0;
                return Ok(());
            }
            Fetch::OutOfRange(_) | Fetch::Truncated(..) => {
                return Err("it lost records, or was created again, while in use; start this instance again".into());
            }
            Fetch::Stuck(error) => return Err(error.to_string()),
            Fetch::Notice => return Ok(()),
        };
        let key = String::from_utf8_lossy(record.key.unwrap_or_default()).into_owned();
        let entry = ControlRecord::decode(&key, record.value)
            .map_err(|cause| format!("at offset {}, {cause}", record.offset))?;
        if let Some(stage) = control::stage_of_pause(&key) {
            let paused = matches!(&entry, Some(ControlRecord::Pause(pause)) if pause.paused);
            self.paused.entry(stage.to_owned()).or_default().store(paused, Ordering::Relaxed);
        }
        match entry {
            Some(entry) => self.entries.insert(key, entry),
            None => self.entries.remove(&key),
        };
        self.position = record.offset + 1;
        Ok(())
    }
}
