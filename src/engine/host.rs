//! Everything outside a worker: the clock, Kafka, services and the disk. [`KafkaHost`](super::live::KafkaHost) is the
//! real thing, and the simulator has a model of it, so that both run the same worker.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use bumpalo::Bump;

use super::EngineError;
use super::batch::{Batch, Sealed};
use super::committer::CommitterReport;
use super::opening::{Openings, TableLogs};
use crate::base::record::{NextOffset, Partition, Record};
use crate::engine::metrics::Pulse;
use crate::kafka::{Coverage, Fetch, MemberCommand, MemberEvent, MemberMetadata};
use crate::plan::{CallRequest, EventClock, Reply};
use crate::store::{Store, StoreError};
use crate::stored::control::ControlRecord;
use crate::stored::offset_metadata::TierPosition;
use crate::task::{EndedCall, Grant, Reservation, Survey, Ticket};

pub trait Host: Clock + Controls + GroupClient + LogReader + Transactions + Services + Stores {}

impl<H: Clock + Controls + GroupClient + LogReader + Transactions + Services + Stores> Host for H {}

pub trait Clock {
    fn now(&self) -> Instant;
    /// Returns milliseconds since the epoch.
    fn now_ms(&self) -> i64;
    fn sleep(&self, time: Duration);
}

/// What people ask of the stage, and are told.
pub trait Controls {
    fn is_stopping(&self) -> bool;
    fn is_paused(&self) -> bool;
    fn pause_reason(&self) -> Option<String>;
    /// Under `--drain`, says whether a stage that writes one of the tables has yet to drain.
    fn awaits_table_writers(&self) -> bool;
    /// Writes outside any transaction.
    fn write_control(&self, entry: &ControlRecord) -> Result<(), EngineError>;
    fn count_committed(&self, batch: &Batch);
    /// The worker calls this before each poll of the group and after each stop, with the calls that have just ended.
    fn note_turn(&self, pulse: Pulse, ended: &[EndedCall]);
}

pub trait GroupClient {
    /// The broker checks a transaction's offsets against this.
    type Generation;

    fn poll_group(&mut self, wait: Duration) -> Result<Option<MemberEvent>, EngineError>;
    fn tell_group(&mut self, command: MemberCommand) -> Result<(), EngineError>;
    /// Says who the client is at this instant. Its generation advances in the background.
    fn metadata(&self) -> Option<MemberMetadata<Self::Generation>>;
    /// Finds in the background whether every source partition has an owner.
    fn ask_coverage(&self) -> Result<CoverageInquiry, EngineError>;
}

pub type CoverageInquiry = Receiver<Result<Coverage, EngineError>>;
pub type Inquiry = Receiver<Result<Openings, EngineError>>;
pub type TimeInquiry = Receiver<Result<Survey, EngineError>>;
pub type EndsInquiry = Receiver<Result<Vec<NextOffset>, EngineError>>;
pub type TableInquiry = Receiver<Result<TableLogs, EngineError>>;

/// Reads what is committed.
pub trait LogReader {
    type Message<'m>: Delivery;

    /// Runs [`opening::find`](super::opening::find) in the background.
    fn inquire(&self, partitions: &[Partition]) -> Result<Inquiry, EngineError>;
    /// Does the same for [`opening::find_tables`](super::opening::find_tables).
    fn inquire_tables(&self) -> Result<TableInquiry, EngineError>;
    /// Does the same for [`opening::find_table_ends`](super::opening::find_table_ends).
    fn inquire_table_ends(&self, table: usize) -> Result<EndsInquiry, EngineError>;
    /// Finds in the background how far the stages that lead to this clock have got.
    fn survey(&self, clock: &Arc<EventClock>) -> Result<TimeInquiry, EngineError>;
    /// If the topic of that name turns out to have another id, the position is out of range.
    fn start(&self, topic_id: &str, partition: &Partition, from: NextOffset) -> Result<(), EngineError>;
    /// Nothing already fetched from it is handed out afterwards.
    fn stop(&self, partition: &Partition) -> Result<(), EngineError>;
    /// These two do the same for a changelog, whose records must not keep other partitions waiting.
    fn start_restore(&self, topic_id: &str, changelog: &Partition, from: NextOffset) -> Result<(), EngineError> {
        self.start(topic_id, changelog, from)
    }
    fn stop_restore(&self, changelog: &Partition) -> Result<(), EngineError> {
        self.stop(changelog)
    }
    /// Returns `None` if nothing came in time, or if a report, a reply or an inquiry's answer has cut the wait short.
    fn fetch<T>(&self, wait: Duration, take: impl FnOnce(Fetch<Self::Message<'_>>) -> T) -> Option<T>;
    /// Says for how long a dormant worker may wait, if the group's events, a pause and a stop cut that short too.
    fn dormant_wait(&self) -> Option<Duration> {
        None
    }
    /// Takes the number of the worker's partitions if it is dormant.
    fn note_dormancy(&self, _held: Option<usize>) {}
    /// Whether a source has gained partitions that move keys away from the stage's state, as far as is known.
    fn have_keys_moved(&self) -> bool;
    /// Asks Kafka, and waits. `true` says that no record read so far is of such a key.
    fn confirm_partitions(&self) -> bool;
    /// Whether the replay topic has the partition that goes with this one of a source.
    fn has_replay_partition(&self, partition: &Partition) -> bool;
    /// What comes before this position may be deleted from this partition of the tier.
    fn trim(&self, tier: &TierPosition, partition: i32);
}

pub trait Delivery {
    fn is_from(&self, partition: &Partition) -> bool;
    /// Also says whether its headers could be read.
    fn record<'a>(&'a self, arena: &'a Bump) -> (Record<'a>, bool);
}

pub trait Transactions: GroupClient {
    /// The committer must have reported that it is ready.
    fn commit(&self, sealed: Sealed<Self::Generation>);
    fn report(&self, wait: Duration) -> Option<CommitterReport<Self::Generation>>;
}

pub trait Services {
    fn call(&self, ticket: Ticket, request: CallRequest);
    fn reply(&self) -> Option<(Ticket, Reply)>;
    /// Their replies may still come.
    fn cancel(&self, tickets: Vec<Ticket>);
    /// Each reservation gets exactly one grant, which cuts a wait short as a reply does.
    fn reserve(&self, reservation: Reservation);
    fn grant(&self) -> Option<Grant>;
}

pub trait Stores {
    /// `held` are all of the worker's partitions.
    fn store(&mut self, partition: &Partition, held: &[Partition]) -> Result<Box<dyn Store>, StoreError>;
    /// Opens the store of the stage's table with this index.
    fn table_store(&mut self, table: usize) -> Result<Box<dyn Store>, StoreError>;
    /// None may be in use.
    fn destroy_stores(&mut self) -> Result<(), StoreError>;
}
