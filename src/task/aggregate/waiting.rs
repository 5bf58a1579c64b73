//! The records that wait in a tier or behind their key, each with the horizon that it would have met.

use std::collections::{BTreeMap, BTreeSet};

use super::{damaged, keys};
use crate::state::{State, StoreError};

#[derive(Default)]
pub struct Waiting {
    by_offset: BTreeMap<i64, i64>,
    by_horizon: BTreeSet<(i64, i64)>,
}

impl Waiting {
    pub(super) fn open(state: &State) -> Result<Waiting, StoreError> {
        let (mut waiting, mut is_sound) = (Waiting::default(), true);
        state.scan(&[keys::WAITING][..]..&[keys::WAITING + 1][..], |key, value| {
            let entry = key[1..].try_into().ok().zip(value.try_into().ok());
            is_sound = entry
                .map(|(offset, horizon)| waiting.note(i64::from_be_bytes(offset), i64::from_be_bytes(horizon)))
                .is_some();
            is_sound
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

    pub fn add(&mut self, state: &mut State, offset: i64, horizon: i64) {
        self.note(offset, horizon);
        state.set(keys::waiting(offset), Some(horizon.to_be_bytes().to_vec()));
    }

    #[inline]
    pub fn remove(&mut self, state: &mut State, offset: i64) {
        if let Some(horizon) = self.by_offset.remove(&offset) {
            self.by_horizon.remove(&(horizon, offset));
            state.set(keys::waiting(offset), None);
        }
    }

    /// Nothing waits, so these were lost with their tier, and an operator has accepted that.
    pub fn clear(&mut self, state: &mut State) {
        std::mem::take(self).by_offset.into_keys().for_each(|offset| state.set(keys::waiting(offset), None));
    }

    fn note(&mut self, offset: i64, horizon: i64) {
        self.by_offset.insert(offset, horizon);
        self.by_horizon.insert((horizon, offset));
    }
}
