//! The records that wait in a tier or behind their key, each with the watermark that it would have met. There may be
//! millions, so they are looked up in the state.

use std::collections::BTreeSet;

use super::damaged;
use super::histogram::WatermarkHistogram;
use crate::base::record::is_plausible;
use crate::store::{Key, State, StoreError};
use crate::stored::state_keys::WAITING;

/// This byte follows the watermark of a record that is in its key's queue.
const HELD: u8 = b'q';

#[derive(Default)]
pub struct WaitingRecords {
    histogram: WatermarkHistogram,
    /// None has a higher offset, which spares each new record of the source a look-up.
    last_offset: i64,
    /// If the tiers had lost records at the opening, these are the ones that should be there and have not been seen
    /// since.
    unseen: BTreeSet<i64>,
}

impl WaitingRecords {
    /// `in_tiers` is how many records the tiers are known to hold.
    pub(super) fn open(state: &State, in_tiers: u64) -> Result<WaitingRecords, StoreError> {
        let (mut waiting, mut retries) = (WaitingRecords::default(), 0);
        each_waiting(state, |offset, watermark, is_held| {
            waiting.note(offset, watermark);
            retries += u64::from(!is_held);
        })?;
        if retries > in_tiers {
            each_waiting(state, |offset, _, is_held| waiting.unseen.extend((!is_held).then_some(offset)))?;
        }
        Ok(waiting)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lowest().is_none()
    }

    #[inline]
    pub(super) fn watermark_of(&self, state: &State, offset: i64) -> Result<Option<i64>, StoreError> {
        if offset > self.last_offset || self.is_empty() {
            return Ok(None);
        }
        let value = state.get(&waiting_key(offset))?;
        value.map(|value| decode(&value).map(|(watermark, _)| watermark).ok_or_else(damaged)).transpose()
    }

    #[inline]
    pub(super) fn lowest(&self) -> Option<i64> {
        self.histogram.lowest()
    }

    /// One that has been waiting keeps its watermark, and any other gets `current`.
    pub(super) fn add(
        &mut self,
        state: &mut State,
        offset: i64,
        current: i64,
        is_held: bool,
    ) -> Result<(), StoreError> {
        let known = self.watermark_of(state, offset)?;
        if known.is_none() {
            self.note(offset, current);
        }
        self.unseen.remove(&offset);
        let value = known.unwrap_or(current).to_be_bytes().into_iter().chain(is_held.then_some(HELD));
        state.set(waiting_key(offset), Some(value.collect()));
        Ok(())
    }

    #[inline]
    pub fn remove(&mut self, state: &mut State, offset: i64) -> Result<(), StoreError> {
        if let Some(watermark) = self.watermark_of(state, offset)? {
            self.histogram.remove(watermark);
            self.unseen.remove(&offset);
            state.set(waiting_key(offset), None);
        }
        Ok(())
    }

    /// All that the tiers held at the opening has settled. So these were lost with a tier, and an operator has accepted that.
    pub fn forget_unseen(&mut self, state: &mut State) -> Result<(), StoreError> {
        std::mem::take(&mut self.unseen).into_iter().try_for_each(|offset| self.remove(state, offset))
    }

    fn note(&mut self, offset: i64, watermark: i64) {
        self.histogram.add(watermark);
        self.last_offset = self.last_offset.max(offset);
    }
}

/// Shows each one's offset, its watermark and whether it is held.
fn each_waiting(state: &State, mut visit: impl FnMut(i64, i64, bool)) -> Result<(), StoreError> {
    let mut is_sound = true;
    state.scan(&[WAITING][..]..&[WAITING + 1][..], |key, value| {
        match key[1..].try_into().ok().map(i64::from_be_bytes).zip(decode(value)) {
            Some((offset, (watermark, is_held))) => visit(offset, watermark, is_held),
            None => is_sound = false,
        }
        is_sound
    })?;
    if is_sound { Ok(()) } else { Err(damaged()) }
}

fn decode(value: &[u8]) -> Option<(i64, bool)> {
    let (watermark, kind) = value.split_first_chunk()?;
    Some((i64::from_be_bytes(*watermark), !kind.is_empty())).filter(|&(watermark, _)| is_plausible(watermark))
}

fn waiting_key(offset: i64) -> Key {
    Key::join([&[WAITING], &offset.to_be_bytes()])
}
