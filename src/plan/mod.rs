//! A topology after checking and compiling, which is all that the engine sees, and the seam that steps are written to.

mod call;
mod clock;
mod context;
mod database;
mod draft;
pub mod edit;
mod errors;
mod event_time;
mod join;
mod keyed_state;
mod path;
pub mod read;
mod repartition;
mod route;
mod service;
mod state;
mod step;
mod template;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use call::{
    Ask, CallRequest, CallResponse, Destination, FailureKind, HostId, Judgement, MAX_WAIT_IN_PLACE_MS, Rate, Reply,
    RequestReach, Trouble,
};
pub use clock::{ChainSource, ChainStage, EventClock, ResultSpan, StageTime, TimeProbe};
pub use context::{Fault, SourceRecord, StepContext, grouping_key, id_bytes};
pub use database::{AfterRelay, Database, Outbox, ServerRole, SqlName, Verify};
pub use draft::{Deletion, Draft, Part, put_header};
pub use errors::{
    AfterDeadLetter, Backoff, BreakerPolicy, Compensation, DeadLetterHeaders, DeadLetterLimit, DeadLetterPolicy,
    Envelope, Order, RetryPolicy,
};
pub use event_time::{EventTime, millis_of};
pub use join::{JoinCounts, JoinRole, JoinSide};
pub use keyed_state::{KeptContent, KeptItem, KeptKind, KeyedState, SoughtKey, StepEntry};
pub use path::{Path, Segment};
pub use repartition::{
    CarriedNames, Forward, PlacedStep, Repartitioned, StateHandover, WholeStage, file_stages, stage_of_side,
};
pub use route::{Route, TopicPart};
pub use service::{CallClient, ObjectRequest, Service, call_client};
pub use state::{StepState, Timer, TimerKind, WriteSet};
pub use step::{
    EventOrder, Fingerprint, Flow, Keying, Needs, RecordChanges, StageStep, Step, StepIdentity, StepResult, StepTarget,
    TimerRecord, Timing, ValueUse,
};
pub use template::Template;

use crate::expr::{Program, Slot, Warning};
use crate::format::codec::Codecs;
use crate::format::registry::RegistrySettings;
use crate::kafka::{Connection, Start};
use crate::store::objects::{ClaimCheck, ObjectStore};
use crate::store::table::Table;

#[derive(Clone, Debug)]
pub struct Plan {
    pub name: String,
    pub kafka: Connection,
    pub registry: Option<RegistrySettings>,
    /// `None` if it is off.
    pub admin: Option<AdminSettings>,
    pub topic_defaults: TopicSettings,
    pub topics: BTreeMap<String, TopicSettings>,
    /// Each stage comes after those that write what it reads.
    pub stages: Vec<Arc<Stage>>,
    pub warnings: Vec<Warning>,
}

impl Plan {
    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().map(Arc::as_ref)
    }

    pub fn control_topic(&self) -> String {
        control_topic(&self.name)
    }
}

pub fn control_topic(topology: &str) -> String {
    format!("{topology}.control")
}

/// Whether the name has only characters that Kafka allows in a topic's name.
pub fn is_identifier(name: &str, max_length: usize) -> bool {
    (1..=max_length).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[derive(Clone, Default)]
pub struct AdminSettings {
    /// `None` leaves the choice to the server.
    pub listen: Option<SocketAddr>,
    pub token: Option<String>,
}

impl std::fmt::Debug for AdminSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AdminSettings").field("listen", &self.listen).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default)]
pub struct TopicSettings {
    pub partitions: Option<i32>,
    pub replication: Option<i32>,
    pub config: BTreeMap<String, String>,
}

/// A stage of the file, or one part of it.
#[derive(Debug)]
pub struct Stage {
    /// What people call it, and all of its parts. Nothing is stored under it.
    pub name: String,
    /// Its `id` in the file, or else its name. Its control records go under it.
    pub own_id: String,
    /// `<topology>.<own id>`.
    pub id: String,
    /// The `id` of its first part. Marks and idempotency keys go under it, so they stay if a step moves to another part.
    pub whole_id: String,
    /// It is 0 for a part that reads topics which the file names.
    pub part: usize,
    /// It is not the first part, but reads the other side for the join that begins the part with this number.
    pub side_of: Option<usize>,
    pub whole: Arc<WholeStage>,
    /// A hash of the file that this stage came from.
    pub version: String,
    pub group: String,
    pub workers: usize,
    /// One instance has at most this many calls in flight, shared out among its workers.
    pub concurrency: usize,
    pub commit: CommitPolicy,
    /// It has one in this many of a worker's usual fetch queue, and of the `max_bytes` in the file.
    pub memory_share: usize,
    pub source: Source,
    pub steps: Vec<StageStep>,
    pub routes: Vec<Route>,
    /// Every part but the last has it, and no routes.
    pub forward: Option<Forward>,
    pub time: StageTime,
    pub retry: RetryPolicy,
    pub dead_letter: DeadLetterPolicy,
    pub compensation: Option<Arc<Compensation>>,
    /// Every topic that the stage's transactions write, and its replay topics, indexed by [`Output`]. A part also has
    /// the targets of the others.
    pub outputs: Vec<String>,
    /// Its instances share the rates of its calls through this topic.
    pub rate_topic: Option<Output>,
    /// An audited stage has one ledger for all of its parts.
    pub ledger: Option<Output>,
    /// The claim checks of its targets use these stores.
    pub stores: Vec<Arc<ObjectStore>>,
    /// Its steps read these tables, each of which has a topic of its own.
    pub tables: Vec<Arc<Table>>,
    pub names: Names,
}

impl Stage {
    pub fn topic(&self, output: Output) -> &str {
        &self.outputs[output.0]
    }

    /// The targets of the routes, the steps and the compensation.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.writes().map(|(target, _)| target)
    }

    pub fn route_targets(&self) -> impl Iterator<Item = &Target> {
        self.routes.iter().flat_map(|route| &route.targets)
    }

    /// Each target, and whether the key and the value for it are built anew rather than the record's own.
    pub fn writes(&self) -> impl Iterator<Item = (&Target, [bool; 2])> {
        let of_steps = self.needs().flat_map(|needs| needs.targets).map(|it| (it.target, it.builds));
        let compensation = self.compensation.iter().map(|it| (&it.target, [it.key.is_some(), it.value.is_some()]));
        self.route_targets().map(|target| (target, [false; 2])).chain(of_steps).chain(compensation)
    }

    /// Whether its tasks have a store and a changelog.
    pub fn has_state(&self) -> bool {
        self.source.topics.iter().any(|source| source.changelog.is_some())
    }

    /// Whether it keeps state for its partitions' keys. A part may have a changelog only to hand that over.
    pub fn has_state_by_key(&self) -> bool {
        let holds_keys = self.retry.holds_keys() || self.dead_letter.then == AfterDeadLetter::HoldKey;
        holds_keys || self.has_hosts() || self.needs().any(|needs| needs.has_state())
    }

    pub fn handover(&self) -> Option<&StateHandover> {
        self.forward.as_ref()?.handover.as_ref()
    }

    /// Every topic that it reads or writes.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.inputs().map(|(topic, _)| topic).chain(self.outputs.iter().map(String::as_str))
    }

    /// How this stage reads or writes a topic, if it does.
    pub fn codecs_of(&self, topic: &str) -> Option<&Codecs> {
        self.codecs().find(|codecs| codecs.value.topic == topic)
    }

    /// Lists the codecs of every topic that holds its records, or rows that it looks up.
    pub fn codecs(&self) -> impl Iterator<Item = &Codecs> {
        let read = self.source.topics.iter().flat_map(|source| [&source.codecs, &source.dead_letter_codecs]);
        read.chain(self.targets().map(|target| &target.codecs)).chain(self.tables.iter().map(|table| &table.codecs))
    }

    /// The topics of its sources and then of its tables, each with how it is read.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Codecs)> {
        let sources = self.source.topics.iter().map(|source| (source.name.as_str(), &source.codecs));
        sources.chain(self.tables.iter().map(|table| (table.topic.as_str(), &table.codecs)))
    }

    /// The first of `reader`'s tables that this stage writes.
    pub fn writes_table_of<'r>(&self, reader: &'r Stage) -> Option<&'r Table> {
        let writes = |topic: &str| self.targets().any(|it| self.topic(it.output) == topic) || self.may_route_to(topic);
        reader.tables.iter().map(|table| &**table).find(|table| writes(&table.topic))
    }

    pub fn feeds(&self, other: &Stage) -> bool {
        other.source.topics.iter().any(|source| self.writes_to(&source.name))
    }

    /// Whether its records, its results or its dead letters may go to this topic.
    pub fn writes_to(&self, topic: &str) -> bool {
        let dead_letters = self.source.topics.iter().map(|source| source.dead_letters);
        let mut written =
            self.targets().map(|it| it.output).chain(dead_letters).chain(self.forward.iter().map(|it| it.output));
        written.any(|output| self.topic(output) == topic) || self.may_route_to(topic)
    }

    /// Whether its outbox's rows may name this topic.
    pub fn may_route_to(&self, topic: &str) -> bool {
        self.source.outbox.as_ref().is_some_and(|outbox| outbox.may_route_to(topic))
    }
}

/// A position in [`Stage::outputs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output(pub usize);

impl Output {
    pub const CONTROL: Output = Output(0);
    /// None of the stage's: the record names its topic itself.
    pub const ROUTED: Output = Output(usize::MAX);
}

#[derive(Debug)]
pub struct Source {
    pub topics: Vec<SourceTopic>,
    pub event_id: Option<Program>,
    pub start: Start,
    pub is_start_written: bool,
    pub on_gap: OnGap,
    pub tombstones: Tombstones,
    pub claim_check: Option<Arc<ObjectStore>>,
    pub outbox: Option<Arc<Outbox>>,
    /// Every part but the first has it.
    pub repartition: Option<Repartitioned>,
}

impl Source {
    /// `start` as a manifest has it, if the file gives one.
    pub fn written_start(&self) -> Option<String> {
        self.is_start_written.then(|| match self.start {
            Start::Earliest => "earliest".to_owned(),
            Start::Latest => "latest".to_owned(),
            Start::Time(millis) => millis.to_string(),
            Start::Committed => "committed".to_owned(),
        })
    }
}

#[derive(Debug)]
pub struct SourceTopic {
    pub name: String,
    pub codecs: Codecs,
    pub dead_letters: Output,
    /// The dead-letter topic is read and written with these.
    pub dead_letter_codecs: Codecs,
    /// There is one tier for each of [`RetryPolicy::delays`].
    pub tiers: Vec<Output>,
    /// Brings dead letters back, to this stage alone.
    pub replay: Output,
    /// Only a stage with state has one.
    pub changelog: Option<Output>,
    /// A stage of the file writes it, so its partitions need not be in event-time order.
    pub is_fed: bool,
    /// All of a key's records have come from one partition of the file's sources, and so are in that one's order.
    pub keeps_key_order: bool,
}

impl SourceTopic {
    /// The topics that need a partition for each of its own.
    pub fn private_topics(&self) -> impl Iterator<Item = Output> {
        self.tiers.iter().copied().chain([self.replay]).chain(self.changelog)
    }

    /// Whether it has no tier and no changelog. A new partition can then be read before its replay topic has grown too.
    pub fn has_only_replays(&self) -> bool {
        self.tiers.is_empty() && self.changelog.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnGap {
    Stop,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tombstones {
    Pass,
    Drop,
    Process,
    /// The file does not say, and passing one on would be wrong, for this reason.
    Invalid(&'static str),
}

#[derive(Debug)]
pub struct Target {
    pub output: Output,
    pub codecs: Codecs,
    pub claim_check: Option<ClaimCheck>,
}

#[derive(Clone, Copy, Debug)]
pub struct CommitPolicy {
    pub interval: Duration,
    pub max_records: usize,
    pub max_bytes: usize,
}

impl Default for CommitPolicy {
    fn default() -> Self {
        CommitPolicy { interval: Duration::from_millis(100), max_records: 100_000, max_bytes: 6 << 20 }
    }
}

/// The slots of the names that every expression sees. One that none reads is never built.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    pub value: Slot,
    pub key: Slot,
    pub headers: Option<Slot>,
    pub meta: Option<Slot>,
    pub slot_count: usize,
}

impl Names {
    pub const META_FIELDS: [&str; 5] = ["topic", "partition", "offset", "timestamp", "attempt"];
}
