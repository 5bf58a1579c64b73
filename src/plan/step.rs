//! The seam between the steps and the rest of the product. Everything else knows a step only as a [`Step`].

use std::any::Any;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use bumpalo::Bump;

use super::{
    Deletion, Draft, Fault, KeyedState, Output, ResultSpan, Service, Stage, StepContext, StepState, Target, Template,
    Timer,
};
use crate::base::value::{Projection, Timestamp, Value};
use crate::expr::{Frame, Slot};

pub trait Step: Any + Debug + Send + Sync {
    /// Topics, checks, the graph and metrics all come from this. It must be cheap, and always say the same.
    fn needs(&self) -> Needs<'_>;

    /// It may run several times for one record, and only the run that settles the record leaves anything. Whatever it
    /// allocates or loops over, it charges to the context's frame.
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault>;

    /// Does what it can for a tombstone that passes through the stage, and says whether it goes on. It returns `None` if
    /// it leaves something undone, and whatever it would have changed is then unknown to later steps.
    fn on_tombstone<'a>(&'a self, _: &mut Deletion<'a>, _: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        Ok(None)
    }

    /// It is there if all that the step does is to make this the value.
    fn new_value(&self) -> Option<&Template> {
        None
    }

    /// The event time that it goes by. An earlier stage may ask for this too, so it must touch nothing but the record.
    fn event_time<'a>(&'a self, cx: &mut dyn StepContext<'a>) -> Result<i64, Fault> {
        Ok(cx.source().record.timestamp.unwrap_or(0).max(0))
    }

    /// The watermark has reached one of its timers, which the task then deletes. What the step stages here applies
    /// even if the record that it returns becomes a dead letter. An error says that its state is damaged.
    fn on_timer<'a>(
        &'a self,
        _timer: Timer,
        _payload: &'a [u8],
        _state: StepState<'_>,
        _frame: &mut Frame<'a>,
    ) -> Result<Option<TimerRecord<'a>>, Fault> {
        Ok(None)
    }

    /// A record that it has put in the task's log has reached its deadline unmarked.
    fn on_log_expiry(&self, _payload: &[u8], _: &mut StepState<'_>) -> Result<(), Fault> {
        Ok(())
    }

    /// Sees what one of its timers has brought forth, or what comes back from that one's dead letter.
    fn on_result<'a>(&'a self, _: &Draft<'a>, _: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        Ok(Flow::On)
    }
}

/// All that the rest of the product knows about a step. A context gives a step only what it has asked for here.
#[derive(Default)]
pub struct Needs<'s> {
    pub changes: RecordChanges,
    pub value_use: ValueUse,
    /// It runs a user's code, which may change any part of the record unannounced.
    pub may_change_all: bool,
    /// Its dead letters are its output, so a stage may do nothing else.
    pub is_check: bool,
    pub targets: Vec<StepTarget<'s>>,
    /// It reads the table at this place in [`Stage::tables`].
    pub table: Option<usize>,
    pub service: Option<&'s dyn Service>,
    /// It can fail with [`Fault::Transient`], which sends the record to a tier.
    pub may_retry: bool,
    /// It keeps state by key, and shows it in this way.
    pub state: Option<&'s dyn KeyedState>,
    /// It claims ids, each for this long.
    pub claims_for: Option<Duration>,
    /// All records with one key must meet in one task, so the stage is repartitioned before it if need be.
    pub groups_by_key: bool,
    /// It has another side, which meets the stage's records in a repartition topic right before it.
    pub joins: bool,
    pub refuses_null_key: bool,
    pub order: EventOrder,
    /// It moves the watermark, and may set timers. Each part of a stage has at most one such step.
    pub time: Option<&'s Timing>,
    pub identity: Option<StepIdentity<'s>>,
    /// A tombstone does not pass the stage unless the file says so, for this reason.
    pub refuses_tombstones: Option<&'static str>,
    /// What an operator should know before records are read again.
    pub reread_warning: Option<&'static str>,
}

/// What a step does with the record's value, besides what its expressions read and its targets are sent. A part of the
/// value that no step is known to use may be missing from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ValueUse {
    #[default]
    Whole,
    /// It does nothing else with it.
    Leaves,
    /// It does nothing else with it, and no later step sees it.
    Replaces,
}

/// Whether a step's results depend on the order in which records from several partitions reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventOrder {
    #[default]
    Any,
    /// They are merged after the stage's own repartition. A user's topic keeps the order that it has.
    Wanted,
    /// They are also merged where another stage has mixed them in a user's topic.
    Needed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RecordChanges {
    /// Tombstones are then not passed on, and a later step that groups by key needs a repartition.
    pub key: bool,
    /// The step is skipped once the record has become a tombstone.
    pub value: bool,
    pub headers: bool,
}

/// A topic that a step writes to.
pub struct StepTarget<'s> {
    pub target: &'s Target,
    /// It labels the edge in the graph.
    pub label: &'static str,
    /// Whether the key and the value for it are built anew, rather than the record's own.
    pub builds: [bool; 2],
}

/// How a step uses event time. Spans are in milliseconds.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// How far the watermark stays behind the latest event.
    pub grace: i64,
    /// After this long without a record, the clock moves the watermark.
    pub idle: Option<i64>,
    /// Whether it sets timers at all.
    pub closes: bool,
    /// Its `time` reads these.
    pub reads: Vec<Slot>,
    pub span: ResultSpan,
    /// Whether its timers bring forth records for the later steps.
    pub emits_on_timer: bool,
    /// Its timers also write to these targets of its own.
    pub timer_outputs: Vec<Output>,
    /// Later steps see a result's span in this slot.
    pub span_slot: Option<Slot>,
    /// All that its timers and its state depend on, in words. It is stored with them, and a file with another outline
    /// is refused while any are open.
    pub outline: String,
    /// It is there if stored records must meet later ones by key and time.
    pub keying: Option<Keying>,
}

/// Stands for the settings and the earlier steps that give a record its key and its time.
#[derive(Clone, Debug)]
pub struct Keying {
    pub hash: String,
    /// The file vouches that the edit with this name has left records their keys and times.
    pub accepted_edit: Option<String>,
}

impl Timing {
    pub const WINDOW_FIELDS: [&str; 2] = ["start", "end"];

    /// A span as expressions see it.
    pub fn window(span: [i64; 2], arena: &Bump) -> Value<'_> {
        let span = span.map(|time| Timestamp::from_millis(time).map_or(Value::Null, Value::Timestamp));
        Value::fields(arena, Timing::WINDOW_FIELDS, span)
    }
}

/// A step has one if its id is part of what it stores or sends.
pub struct StepIdentity<'s> {
    pub id: &'s str,
    /// The key that sets the id in the file.
    pub id_key: &'static str,
    /// The key of the setting that best tells it from others of its kind, such as its URL.
    pub main_key: &'static str,
}

impl Needs<'_> {
    pub fn changing(changes: RecordChanges) -> Self {
        Needs { changes, ..Needs::default() }
    }

    pub fn using(value_use: ValueUse) -> Self {
        Needs { value_use, ..Needs::default() }
    }

    pub fn has_state(&self) -> bool {
        self.state.is_some() || self.claims_for.is_some() || self.time.is_some()
    }

    /// Whether a record makes a call here even if nothing fails.
    pub fn calls_out(&self) -> bool {
        self.service.is_some_and(|service| !service.sees_only_failures())
    }

    /// Whether it touches nothing but the record.
    pub fn is_record_only(&self) -> bool {
        self.targets.is_empty() && self.table.is_none() && self.service.is_none() && !self.has_state()
    }
}

impl RecordChanges {
    pub const KEY: RecordChanges = RecordChanges { key: true, value: false, headers: false };
    pub const VALUE: RecordChanges = RecordChanges { key: false, value: true, headers: false };
    pub const HEADERS: RecordChanges = RecordChanges { key: false, value: false, headers: true };
}

/// What becomes of a record after a step.
pub enum Flow<'a> {
    On,
    /// It is filtered out, or waits for a call.
    Ends,
    /// The step has taken it into its state, so it counts as delivered.
    Kept,
    /// The step holds it, and its outcome is yet to come.
    Stored,
    /// The watermark had passed it, and the step has sent it to a target for such records.
    Late,
    /// It goes on once with each of these as its value.
    Each(&'a [Value<'a>]),
    /// The step has taken it into its state, and these go on in its place.
    Results(&'a [StepResult<'a>]),
}

/// A value that a step has made from the records of a span of event time.
#[derive(Clone, Copy)]
pub struct StepResult<'a> {
    pub span: [i64; 2],
    pub value: Value<'a>,
}

/// What a timer brings forth. It goes through the steps after the timer's own.
pub struct TimerRecord<'a> {
    /// The key is as the source had it, with its [`StepContext::key_note`].
    pub key: &'a [u8],
    pub key_schema: &'a [u8],
    /// The offset of the last record that has gone into it. With the span's end, this names it in a dead letter.
    pub offset: i64,
    pub timestamp: i64,
    pub span: [i64; 2],
    /// An error makes the record a dead letter.
    pub value: Result<Value<'a>, String>,
}

/// A step at its place in a stage.
#[derive(Clone)]
pub struct StageStep {
    /// The file names it by this key.
    pub kind: &'static str,
    /// How dead letters name it, such as `steps[1].require`.
    pub label: String,
    pub step: Arc<dyn Step>,
    pub fingerprint: Option<Fingerprint>,
    /// The task needs these for each record, so they are kept from [`Step::needs`].
    pub changes: RecordChanges,
    pub is_record_only: bool,
    pub state_prefix: Option<Vec<u8>>,
    /// Its expressions read these.
    pub reads: Vec<Slot>,
    /// They read no more than this of `value`.
    pub value_reads: Projection,
    /// It gives later steps these.
    pub names: Vec<(String, Slot)>,
    /// Later steps see its results, and not the record.
    pub is_restart: bool,
}

/// Tells a step from the others of its kind, wherever an edit has put it.
#[derive(Clone, Debug)]
pub struct Fingerprint {
    pub kind: &'static str,
    /// The key that sets `id` in the file.
    pub id_key: &'static str,
    pub id: String,
    pub is_id_written: bool,
    /// The first hash covers all its other settings, and the second only the main one.
    pub hashes: [String; 2],
}

impl StageStep {
    pub fn needs(&self) -> Needs<'_> {
        self.step.needs()
    }

    /// This is for code that serves one kind of step alone, such as the pruning of PostgreSQL's marks. Whatever holds
    /// for every step asks [`StageStep::needs`].
    pub fn as_kind<S: Step>(&self) -> Option<&S> {
        (&*self.step as &dyn Any).downcast_ref()
    }
}

impl Debug for StageStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}", self.label, self.step)
    }
}

impl Stage {
    pub fn needs(&self) -> impl Iterator<Item = Needs<'_>> {
        self.steps.iter().map(StageStep::needs)
    }

    /// The place of the step that moves the watermark, and how it does.
    pub fn timing(&self) -> Option<(usize, &Timing)> {
        self.needs().enumerate().find_map(|(at, needs)| Some((at, needs.time?)))
    }
}
