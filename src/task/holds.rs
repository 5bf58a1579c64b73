//! Keeps a key in order through retries. A record that moves to a tier becomes its key's head, and the key's later
//! records queue up behind it, in the task's state.
//!
//! A queue without a head is released one record at a time: its key is in `releasable`, or its first record is in
//! the window. That record leaves the queue only when it settles.

use std::collections::{BTreeSet, VecDeque};

use super::digest::Digest;
use super::input::Packed;
use crate::state::{State, StoreError};

const HOLD: u8 = b'h';
const QUEUED: u8 = b'q';

#[derive(Default)]
pub struct Holds {
    pub keys: u64,
    pub records: u64,
    releasable: VecDeque<Digest>,
    /// Keys whose head may no longer be in any tier, and has not been seen since the opening.
    doubted: BTreeSet<Digest>,
}

/// The queue has the places `first..next`.
#[derive(Clone, Copy)]
struct Hold {
    /// Its offset in the source.
    head: Option<i64>,
    first: u64,
    next: u64,
}

impl Holds {
    /// With more heads than records `waiting` in tiers, some may have been lost, and an operator has accepted that.
    pub fn open(state: &State, waiting: u64) -> Result<Holds, StoreError> {
        let mut holds = Holds::default();
        each_hold(state, |key, hold| {
            holds.keys += 1;
            holds.records += hold.next - hold.first;
            holds.releasable.extend(hold.head.is_none().then_some(key));
        })?;
        if holds.keys - holds.releasable.len() as u64 > waiting {
            each_hold(state, |key, hold| holds.doubted.extend(hold.head.map(|_| key)))?;
        }
        Ok(holds)
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// All that was in the tiers at the opening has settled, so a head that has not been seen will never come.
    pub fn release_orphans(&mut self, state: &mut State) -> Result<(), StoreError> {
        tracing::warn!(keys = self.doubted.len(), "releasing keys whose retries are no longer in any tier");
        for key in std::mem::take(&mut self.doubted) {
            let hold = self.get(state, &key)?.ok_or_else(damaged)?;
            self.set_head(state, &key, hold, None);
        }
        Ok(())
    }

    pub fn is_held(&self, state: &State, key: &Digest) -> Result<bool, StoreError> {
        Ok(self.get(state, key)?.is_some())
    }

    /// Puts a record at the end of a held key's queue.
    pub fn hold(&mut self, state: &mut State, key: &Digest, record: &Packed) -> Result<(), StoreError> {
        let hold = self.get(state, key)?.ok_or_else(damaged)?;
        state.set_large(&queued_key(key, hold.next), &record.bytes);
        state.set(hold_key(key), Some(Hold { next: hold.next + 1, ..hold }.encode()));
        self.records += 1;
        Ok(())
    }

    pub fn can_release(&self) -> bool {
        !self.releasable.is_empty()
    }

    /// The first record of a queue that has no head.
    pub fn release(&mut self, state: &State) -> Result<Option<Packed>, StoreError> {
        let Some(key) = self.releasable.pop_front() else { return Ok(None) };
        let hold = self.get(state, &key)?.ok_or_else(damaged)?;
        state.get_large(&queued_key(&key, hold.first))?.and_then(Packed::from_bytes).map(Some).ok_or_else(damaged)
    }

    /// A released record has settled. `head` is its offset if the key must now wait for it.
    pub fn leave_queue(
        &mut self,
        state: &mut State,
        key: &Digest,
        record: &Packed,
        head: Option<i64>,
    ) -> Result<(), StoreError> {
        let hold = self.get(state, key)?.ok_or_else(damaged)?;
        state.delete_large(&queued_key(key, hold.first), record.bytes.len());
        self.records -= 1;
        self.set_head(state, key, Hold { first: hold.first + 1, ..hold }, head);
        Ok(())
    }

    /// The record at `offset` has moved to a tier.
    pub fn wait_for(&mut self, state: &mut State, key: &Digest, offset: i64) -> Result<(), StoreError> {
        self.doubted.remove(key);
        if self.get(state, key)?.is_none() {
            self.keys += 1;
            self.set_head(state, key, Hold { head: None, first: 0, next: 0 }, Some(offset));
        }
        Ok(())
    }

    /// The record at `offset` has left the tiers for good. One from before the stage kept order is no head.
    pub fn stop_waiting_for(&mut self, state: &mut State, key: &Digest, offset: i64) -> Result<(), StoreError> {
        if let Some(hold) = self.get(state, key)?.filter(|hold| hold.head == Some(offset)) {
            self.doubted.remove(key);
            self.set_head(state, key, hold, None);
        }
        Ok(())
    }

    fn set_head(&mut self, state: &mut State, key: &Digest, hold: Hold, head: Option<i64>) {
        let is_over = head.is_none() && hold.first == hold.next;
        state.set(hold_key(key), (!is_over).then(|| Hold { head, ..hold }.encode()));
        if is_over {
            self.keys -= 1;
        } else if head.is_none() {
            self.releasable.push_back(*key);
        }
    }

    fn get(&self, state: &State, key: &Digest) -> Result<Option<Hold>, StoreError> {
        if self.keys == 0 {
            return Ok(None);
        }
        state.get(&hold_key(key))?.map(|value| Hold::decode(&value).ok_or_else(damaged)).transpose()
    }
}

impl Hold {
    fn encode(self) -> Vec<u8> {
        [self.head.unwrap_or(-1).to_be_bytes(), self.first.to_be_bytes(), self.next.to_be_bytes()].concat()
    }

    fn decode(value: &[u8]) -> Option<Hold> {
        let (&[head, first, next], []) = value.as_chunks() else { return None };
        let (first, next) = (u64::from_be_bytes(first), u64::from_be_bytes(next));
        (first <= next).then(|| Hold { head: Some(i64::from_be_bytes(head)).filter(|&at| at >= 0), first, next })
    }
}

fn each_hold(state: &State, mut visit: impl FnMut(Digest, Hold)) -> Result<(), StoreError> {
    let mut is_sound = true;
    state.scan(&[HOLD][..]..&[HOLD + 1][..], |key, value| {
        let entry = Digest::try_from(&key[1..]).ok().zip(Hold::decode(value));
        is_sound = entry.map(|(key, hold)| visit(key, hold)).is_some();
        is_sound
    })?;
    if is_sound { Ok(()) } else { Err(damaged()) }
}

fn hold_key(key: &Digest) -> Vec<u8> {
    [&[HOLD][..], key].concat()
}

fn queued_key(key: &Digest, place: u64) -> Vec<u8> {
    [&[QUEUED][..], key, &place.to_be_bytes()].concat()
}

fn damaged() -> StoreError {
    StoreError::Damaged("a held key's entries do not add up".into())
}
