//! The records that a join has brought forth. Each is a record of its side again, with its partner in the header, and
//! settles by itself. They wait in memory, and go to the state only if a commit comes first.

use std::collections::VecDeque;

use bumpalo::Bump;
use xxhash_rust::xxh3::xxh3_64;

use super::attempt::{Attempt, Attempted, RunExtent, StateHandles};
use super::failure::{Class, Failure};
use super::in_flight::Via;
use super::input_record::{InputRecord, PackedInput};
use super::settlement::{Ending, Settlement};
use super::{Blocked, Context, Effects, Settled, Task};
use crate::base::record::{Header, Record};
use crate::store::{Key, State, StoreError};
use crate::stored::repartition::{Carried, HEADER};
use crate::stored::state_keys::BROUGHT;
use crate::stored::value::take_bytes;

/// No record of the source is taken while this many wait, or this many bytes.
const BACKLOG: usize = 1024;
const BACKLOG_BYTES: usize = 4 << 20;
/// A result's offset lies above any true one, so that its dead letter has a name of its own.
const FIRST_OFFSET: i64 = 1 << 47;

#[derive(Default)]
pub struct Brought {
    /// Each is a packed record behind its length, and then its packed partner or nothing.
    queue: VecDeque<Vec<u8>>,
    bytes: usize,
    /// The first has this number, and those before `stored_to` are in the state.
    first: u64,
    stored_to: u64,
}

impl Brought {
    pub fn open(state: &State) -> Result<Brought, StoreError> {
        let mut numbers = Vec::new();
        state.scan(&[BROUGHT][..]..&[BROUGHT + 1][..], |key, _| {
            numbers.extend(
                key[1..]
                    .split_first_chunk()
                    .filter(|(_, chunk)| *chunk == [0; 4])
                    .map(|(it, _)| u64::from_be_bytes(*it)),
            );
            true
        })?;
        let first = numbers.first().copied().unwrap_or(0);
        let stored_to =
            first.checked_add(numbers.len() as u64).filter(|&end| end < u64::MAX / 2).ok_or_else(damaged)?;
        let queue = (first..stored_to).map(|number| state.get_large(&key(number))?.ok_or_else(damaged));
        let mut brought = Brought { first, stored_to, ..Brought::default() };
        brought.extend(queue.collect::<Result<_, _>>()?);
        Ok(brought)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.queue.len() >= BACKLOG || self.bytes >= BACKLOG_BYTES
    }

    #[inline]
    pub fn extend(&mut self, records: Vec<Vec<u8>>) {
        self.bytes += records.iter().map(Vec::len).sum::<usize>();
        self.queue.extend(records);
    }

    /// The first has settled.
    pub fn pop(&mut self, state: &mut State) {
        let record = self.queue.pop_front().expect("it has settled");
        if self.first < self.stored_to {
            state.delete_large(&key(self.first), record.len());
        }
        (self.first, self.bytes) = (self.first + 1, self.bytes - record.len());
    }

    /// Call this before the state is sealed.
    pub fn seal(&mut self, state: &mut State) {
        for (number, record) in (self.first..).zip(&self.queue).skip(self.stored_to.saturating_sub(self.first) as usize)
        {
            state.set_large(&key(number), record);
        }
        self.stored_to = self.first + self.queue.len() as u64;
    }
}

impl Task {
    /// The one that settles next, for a dry run to show.
    pub(super) fn next_brought<'a>(&'a self, arena: &'a Bump) -> Option<InputRecord<'a>> {
        input_of(self.state.as_ref()?.timers.as_ref()?.brought.queue.front()?, arena)
    }

    /// Takes the first of them through the steps.
    pub(super) fn settle_brought(
        &mut self,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Settled>, Blocked> {
        let Some(state) = &mut self.state else { return Ok(None) };
        let Some(bytes) = state.timers.as_ref().and_then(|timers| timers.brought.queue.front()) else {
            return Ok(None);
        };
        let input = input_of(context.arena.alloc_slice_copy(bytes), context.arena).ok_or_else(damaged)?;
        let (attempt, claims) = (Attempt::first(&self.id, &input, context.now_ms), &mut Vec::new());
        let handles = StateHandles { state: Some(state), outgoing: self.outgoing.as_mut(), claims, seen: None };
        let ending = match attempt.run(RunExtent::Whole, handles, context, effects)? {
            Attempted::Passed(outcome) => Ending::Outcome(outcome),
            Attempted::Failed(failure) => Ending::Failed(failure, 0),
            // Only a step that runs in place can come after a join in its part, and ask for another attempt.
            Attempted::Lacks(calls) => {
                let message = "the step wants another attempt, which a join's result gets only by a replay";
                Ending::Failed(Failure::new(Class::Spent, &self.id.stage.label(calls[0].request.step), message), 0)
            }
        };
        let (inputs, state) = (&mut self.inputs[..], Some(state));
        let settlement = Settlement { attempt, via: Via::Brought, queued: None, claims, inputs, state, outgoing: None };
        settlement.finish(ending, context, effects).map(Some)
    }
}

fn input_of<'a>(mut bytes: &'a [u8], arena: &'a Bump) -> Option<InputRecord<'a>> {
    let record = PackedInput::unpack(take_bytes(&mut bytes)?, arena)?;
    let (own, carried) = Carried::split(record.headers).ok()?;
    let mut header = Vec::with_capacity(128 + bytes.len());
    Carried { partner: Some(bytes), ..carried.unwrap_or_default() }.encode(&mut header);
    let ours = Header { name: HEADER, value: Some(arena.alloc_slice_copy(&header)) };
    let headers = arena.alloc_slice_fill_with(own.len() + 1, |at| own.get(at).copied().unwrap_or(ours));
    let partner = PackedInput::origin(bytes).map_or(-1, |(offset, _)| offset);
    let hash = xxh3_64([record.offset, partner].map(i64::to_be_bytes).as_flattened());
    let record = Record { offset: FIRST_OFFSET + (hash >> 17) as i64, headers, ..record };
    Some(InputRecord { record, past: Default::default(), flaw: None, timer: Some(i64::MIN + (hash >> 2) as i64) })
}

fn key(number: u64) -> Key {
    Key::join([&[BROUGHT], &number.to_be_bytes()])
}

fn damaged() -> StoreError {
    StoreError::Damaged("the results of its join do not add up".into())
}
