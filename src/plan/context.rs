//! What a task offers a step while it runs, and how a step fails.

use std::fmt;
use std::time::Duration;

use super::{Ask, CallResponse, Draft, JoinRole, Stage, StepState, Target};
use crate::base::record::Record;
use crate::base::value::Value;
use crate::expr::Frame;
use crate::format::Format;
use crate::format::codec::{Catalog, CodecError, Need};
use crate::store::StoreError;
use crate::stored::digest::Digest;

/// Nothing that a step does here takes effect unless its record settles with this run.
pub trait StepContext<'a> {
    /// It holds the names that expressions see, the record's arena and its budget.
    fn frame(&mut self) -> &mut Frame<'a>;

    fn source(&self) -> SourceRecord<'a>;

    /// Which element of which `explode` the record is, outermost first, in four bytes for each.
    fn element_path(&self) -> &[u8];

    /// What a timer must keep beside the bytes of the source's key, for its result to have that key. It is often empty.
    fn key_note(&self) -> &'a [u8];

    /// The key's bytes in its source's format, if a repartition has made text of them.
    fn unspelled_key(&self) -> Option<&'a [u8]>;

    /// The topic id, the partition and the offset that name an event with no id. A repartition does not change them.
    fn origin(&self) -> (&'a str, i32, i64);

    /// A step that changes the headers only now and then calls this, so that later expressions see them.
    fn show_headers(&mut self, draft: &Draft<'a>) -> Result<(), Fault>;

    /// Counts the items towards the limit on a record's fan-out.
    fn count_fan_out(&mut self, items: usize) -> Result<(), Fault>;

    /// Writes a record to one of the step's targets.
    fn send(&mut self, target: &Target, draft: &Draft<'a>) -> Result<(), Fault>;

    /// Writes a new event with a timestamp of its own. If that fails, it leaves nothing.
    fn send_event(&mut self, target: &Target, draft: &Draft<'a>, timestamp: Option<i64>) -> Result<(), Fault>;

    /// What the record is to the join that begins the part.
    fn join_role(&mut self) -> Result<JoinRole<'a>, Fault>;

    /// The record as the task has read it, for [`StepState::bring`].
    fn packed_record(&self) -> &'a [u8];

    /// The stored form of a row, which is empty if the table has none. Every run of an attempt sees the same one.
    /// Without a time, it is the latest.
    fn row(&mut self, table: usize, key: &[u8], as_of: Option<i64>) -> Result<&'a [u8], Fault>;

    /// The step's state and timers, and the frame, which it would else have to give up for them.
    fn state(&mut self) -> Result<(StepState<'_>, &mut Frame<'a>), Fault>;

    /// Says whether the id is this record's, which it is unless another has claimed it within the time to `keep` it.
    /// A claim counts at once. It is stored when the record settles or moves to a tier, and a dead letter frees it.
    fn claim(&mut self, id: Digest, keep: Duration) -> Result<bool, Fault>;

    /// The answer to the call that the step has asked for in an earlier run.
    fn answer(&self) -> Option<&'a CallResponse>;

    /// Asks for a call of the step's service, with a request of `size` bytes. The step must then end the record, which
    /// runs again from the start once the answer is there.
    fn call(&mut self, ask: Ask, size: usize) -> Result<(), Fault>;

    /// It is the same on every attempt and in every instance.
    fn idempotency_key(&self, step_id: &str) -> String;
}

/// A record as its source had it, and where it stands.
#[derive(Clone, Copy)]
pub struct SourceRecord<'a> {
    pub stage: &'a Stage,
    pub record: &'a Record<'a>,
    pub topic_id: &'a str,
    pub partition: i32,
    pub event_id: Option<&'a [u8]>,
    /// It has been a dead letter before.
    pub is_replay: bool,
    /// The time is the same in each run of an attempt.
    pub now_ms: i64,
    /// It is the earlier of the clock's time and the record's timestamp.
    pub latest_ms: i64,
    pub catalog: &'a Catalog,
}

impl SourceRecord<'_> {
    /// How far a record with this event time moves time on. One that is dated ahead must not make other keys late.
    #[inline]
    pub fn progress_of(&self, time: i64) -> i64 {
        time.min(self.latest_ms).max(0)
    }
}

/// Why a step cannot go on. A message names the field and the cause, never the record's contents.
pub enum Fault {
    /// The record is a dead letter.
    Invalid(String),
    /// The record may pass after a wait in a tier.
    Transient(String),
    /// The record runs again once the catalog has this.
    Need(Need),
    /// The record runs again once the table at this place has been read to its end.
    Table(usize),
    /// The task is of no further use.
    Store(Box<StoreError>),
}

impl Fault {
    /// `doing` says what could not be done.
    #[cold]
    pub fn of_codec(error: CodecError, doing: fmt::Arguments<'_>) -> Fault {
        match error {
            CodecError::Invalid(error) => Fault::Invalid(format!("cannot {doing}: {error}")),
            CodecError::Missing(need) => Fault::Need(need),
        }
    }

    /// A store's error must come this way. With `?` it would be blamed on the record.
    #[cold]
    pub fn of_store(error: StoreError) -> Fault {
        Fault::Store(Box::new(error))
    }

    /// Names the part of a step that has failed.
    #[cold]
    pub fn within(mut self, part: fmt::Arguments<'_>) -> Fault {
        if let Fault::Invalid(message) | Fault::Transient(message) = &mut self {
            *message = format!("{part}: {message}");
        }
        self
    }
}

impl<E: std::error::Error> From<E> for Fault {
    #[cold]
    fn from(error: E) -> Self {
        Fault::Invalid(error.to_string())
    }
}

/// The key by which a step of this kind keeps the record. Only the one that the task has read is sure to meet its like.
#[inline]
pub fn grouping_key<'a>(record: &Record<'a>, draft: &Draft<'a>, kind: &str) -> Result<&'a [u8], Fault> {
    match (record.key, draft.key.0) {
        (None, _) => {
            Err(Fault::Invalid(format!("its key is null, and `{kind}` groups by key; set one with a `key` step")))
        }
        (Some(key), Some(own)) if !own.is_changed() => Ok(key),
        _ => Err(Fault::Invalid(
            "a `use` step has set its key; add `key: key` after that step, to group by the new one".into(),
        )),
    }
}

/// An empty id is refused, since all records without one would be one event.
pub fn id_bytes<'a>(id: Value<'a>, frame: &mut Frame<'a>) -> Result<&'a [u8], Fault> {
    match id.present() {
        None | Some(Value::Null | Value::String("") | Value::Bytes([])) => {
            Err(Fault::Invalid("the id is null or empty".into()))
        }
        Some(Value::String(text)) => Ok(text.as_bytes()),
        Some(id) => {
            let mut text = Vec::new();
            Format::Text.encode(id, &mut text)?;
            frame.charge(1, text.len())?;
            Ok(frame.arena().alloc_slice_copy(&text))
        }
    }
}
