//! The records that wait in a tier or behind their key, each with the horizon that it would have met.

use std::collections::{BTreeMap, BTreeSet};

use super::{damaged, keys};
use crate::record::is_plausible;
use crate::state::{State, StoreError};

/// Follows the horizon of a record that is in its key's queue.
const HELD: u8 = b'q';

#[derive(Default)]
pub struct Waiting {
    by_offset: BTreeMap<i64, i64>,
    by_horizon: BTreeSet<(i64, i64)>,
    /// Those that were in a tier at the opening, and have not been seen since.
    unseen: BTreeSet<i64>,
}

impl Waiting {
    pub(super) fn open(state: &State) -> Result<Waiting, StoreError> {
        let (mut waiting, mut is_sound) = (Waiting::default(), true);
        state.scan(&[keys::WAITING][..]..&[keys::WAITING + 1][..], |key, value| {
            let offset = key[1..].try_into().ok().map(i64::from_be_bytes);
            let value = value.split_first_chunk().map(|(horizon, kind)| (i64::from_be_bytes(*horizon), kind));
            let Some((offset, (horizon, kind))) = offset.zip(value.filter(|&(horizon, _)| is_plausible(horizon)))
            else {
                is_sound = false;
                return false;
            };
            waiting.note(offset, horizon);
            waiting.unseen.extend(kind.is_empty().then_some(offset));
            true
        })?;
        if is_sound { Ok(waiting) } else { Err(damaged()) }
    }

    pub fn is_empty(&self) -> bool {
        self.by_offset.is_empty()
    }

    #[inline]
    pub(super) fn horizon_of(&self, offset: i64) -> Option<i64> {
        self.by_offset.get(&offset).copied()
    }

    #[inline]
    pub(super) fn lowest(&self) -> Option<i64> {
        self.by_horizon.first().map(|(horizon, _)| *horizon)
    }

    pub fn add(&mut self, state: &mut State, offset: i64, horizon: i64, is_held: bool) {
        self.note(offset, horizon);
        self.unseen.remove(&offset);
        state.set(
            keys::waiting(offset),
            Some(horizon.to_be_bytes().into_iter().chain(is_held.then_some(HELD)).collect()),
        );
    }

    #[inline]
    pub fn remove(&mut self, state: &mut State, offset: i64) {
        if let Some(horizon) = self.by_offset.remove(&offset) {
            self.by_horizon.remove(&(horizon, offset));
            self.unseen.remove(&offset);
            state.set(keys::waiting(offset), None);
        }
    }

    /// All that the tiers held at the opening has settled. So these were lost with a tier, and an operator has accepted that.
    pub fn forget_unseen(&mut self, state: &mut State) {
        std::mem::take(&mut self.unseen).into_iter().for_each(|offset| self.remove(state, offset));
    }

    fn note(&mut self, offset: i64, horizon: i64) {
        self.by_offset.insert(offset, horizon);
        self.by_horizon.insert((horizon, offset));
    }
}
