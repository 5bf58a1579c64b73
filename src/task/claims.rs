//! The ids that steps have claimed for their records. Each names the record that owns it, so that this record's retries pass.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::Outcome;
use super::input_record::InputRecord;
use crate::plan::Stage;
use crate::store::{Key, State, StoreError};
use crate::stored::digest::{Digest, ElementPath};
use crate::stored::state_keys::{CLAIMED, CLAIMS_IN_TIER};

const DAY_MS: i64 = 24 * 3600 * 1000;
const SWEEP_INTERVAL_MS: i64 = 1000;
/// Ids that one sweep looks at.
const SWEEP_STEP: usize = 2048;

pub struct Claims {
    /// These belong to records that have not settled. They count at once, but are stored only with their owner's
    /// effects.
    unsettled: HashMap<Digest, IdClaim>,
    /// The time in which the sweep passes every id once.
    lap_ms: i64,
    /// It counts laps since the epoch, with 64 bits of fraction. Ids are hashes, so the fraction is a place among them.
    /// Going by the clock, a stage that restarts often still gets round.
    swept_to: u128,
    next_sweep_ms: i64,
}

pub struct IdClaim {
    pub expires_ms: i64,
    pub offset: i64,
    /// It is not stored.
    pub path: ElementPath,
}

impl Claims {
    pub fn new(stage: &Stage, now_ms: i64) -> Claims {
        let kept = stage.needs().filter_map(|needs| Some(needs.claims_for?.as_millis() as i64));
        let lap_ms = kept.max().map_or(DAY_MS, |longest| (longest / 4).clamp(SWEEP_INTERVAL_MS, DAY_MS));
        Claims { unsettled: HashMap::new(), lap_ms, swept_to: laps(now_ms, lap_ms), next_sweep_ms: now_ms }
    }

    /// Whether the id is the claimant's. If it has just become so, it is added to `owned`.
    pub fn claim(
        &mut self,
        state: &State,
        id: Digest,
        (claim, may_own_stored): (IdClaim, bool),
        now_ms: i64,
        claims: &mut Vec<Digest>,
    ) -> Result<bool, StoreError> {
        let free = match self.unsettled.entry(id) {
            Entry::Occupied(other) => return Ok(other.get().offset == claim.offset && other.get().path == claim.path),
            Entry::Vacant(free) => free,
        };
        match stored(state, &id)?.filter(|stored| stored.expires_ms > now_ms) {
            Some(stored) if stored.offset != claim.offset || !may_own_stored => return Ok(false),
            // Not by its element path: on a retry, `explode` may find the elements in another order.
            Some(stored) => free.insert(IdClaim { path: claim.path, ..stored }),
            None => free.insert(claim),
        };
        claims.push(id);
        Ok(true)
    }

    /// Stores or frees the ids of a record that has come to `outcome`.
    #[inline]
    pub fn settle(
        &mut self,
        state: &mut State,
        input: &InputRecord<'_>,
        outcome: &Outcome,
        claims: &mut Vec<Digest>,
    ) -> Result<(), StoreError> {
        let offset = input.record.offset;
        if input.past.tiers > 0 {
            let earlier = unpark(state, offset, claims)?;
            match outcome {
                Outcome::Retry(..) => claims.extend(earlier),
                _ => self.release(state, offset, &earlier)?,
            }
        }
        match outcome {
            Outcome::DeadLetter(..) => return self.release(state, offset, claims),
            Outcome::Retry(..) => park(state, offset, claims),
            Outcome::Delivered
            | Outcome::Forwarded
            | Outcome::Merging
            | Outcome::Filtered
            | Outcome::Late
            | Outcome::Held
            | Outcome::Released
            | Outcome::Closed => {}
        }
        self.keep(state, offset, claims);
        Ok(())
    }

    /// Stores the claims of a record that has settled, or moved to a tier.
    fn keep(&mut self, state: &mut State, offset: i64, claims: &[Digest]) {
        for id in claims {
            if let Some(claim) = self.take(id, offset) {
                state.set(claim_key(id), Some(claim.encode()));
            }
        }
    }

    /// Frees the ids of a dead letter, so that the event can be sent again.
    fn release(&mut self, state: &mut State, offset: i64, claims: &[Digest]) -> Result<(), StoreError> {
        for id in claims {
            self.take(id, offset);
            if stored(state, id)?.is_some_and(|claim| claim.offset == offset) {
                state.set(claim_key(id), None);
            }
        }
        Ok(())
    }

    /// Drops the claims of a record that will be tried from the start.
    pub fn forget(&mut self, offset: i64, claims: &[Digest]) {
        claims.iter().for_each(|id| drop(self.take(id, offset)));
    }

    /// An id may expire while its owner is in a tier, and pass to another.
    fn take(&mut self, id: &Digest, offset: i64) -> Option<IdClaim> {
        match self.unsettled.entry(*id) {
            Entry::Occupied(claim) if claim.get().offset == offset => Some(claim.remove()),
            _ => None,
        }
    }

    /// Deletes some expired ids, if it is time to.
    pub fn sweep(&mut self, state: &mut State, now_ms: i64) -> Result<(), StoreError> {
        if (self.next_sweep_ms - SWEEP_INTERVAL_MS..self.next_sweep_ms).contains(&now_ms) {
            return Ok(());
        }
        const LAP: u128 = 1 << 64;
        let goal = laps(now_ms, self.lap_ms);
        let from = self.swept_to.clamp(goal.saturating_sub(LAP), goal);
        let (lap, mut expired, mut visited) = (from / LAP * LAP, Vec::new(), 0);
        let key_at = |place: u128| {
            if place < lap + LAP { [&[CLAIMED][..], &(place as u64).to_be_bytes()].concat() } else { vec![CLAIMED + 1] }
        };
        self.swept_to = goal.min(lap + LAP);
        state.scan(&key_at(from)..&key_at(self.swept_to), |key, value| {
            if IdClaim::decode(value).is_some_and(|claim| claim.expires_ms <= now_ms) {
                expired.push(key.into());
            }
            visited += 1;
            if let Some(place) = key[1..].first_chunk().filter(|_| visited == SWEEP_STEP) {
                self.swept_to = lap + u128::from(u64::from_be_bytes(*place));
            }
            visited < SWEEP_STEP
        })?;
        expired.into_iter().for_each(|key| state.set(key, None));
        if self.swept_to == goal {
            self.next_sweep_ms = now_ms + SWEEP_INTERVAL_MS;
        }
        Ok(())
    }
}

/// Notes the ids of a record that moves to a tier.
fn park(state: &mut State, offset: i64, claims: &[Digest]) {
    if !claims.is_empty() {
        state.set_large(&in_tier_key(offset), claims.as_flattened());
    }
}

/// Takes that note back, and returns those of its ids that the record has not claimed again.
fn unpark(state: &mut State, offset: i64, claims: &mut [Digest]) -> Result<Vec<Digest>, StoreError> {
    let Some(ids) = state.get_large(&in_tier_key(offset))? else { return Ok(Vec::new()) };
    state.delete_large(&in_tier_key(offset), ids.len());
    claims.sort_unstable();
    Ok(ids.as_chunks().0.iter().filter(|id| claims.binary_search(id).is_err()).copied().collect())
}

impl IdClaim {
    fn encode(&self) -> Vec<u8> {
        [self.expires_ms.to_be_bytes(), self.offset.to_be_bytes()].concat()
    }

    fn decode(value: &[u8]) -> Option<IdClaim> {
        let (&[expires_ms, offset], []) = value.as_chunks() else { return None };
        Some(IdClaim {
            expires_ms: i64::from_be_bytes(expires_ms),
            offset: i64::from_be_bytes(offset),
            path: Vec::new(),
        })
    }
}

fn stored(state: &State, id: &Digest) -> Result<Option<IdClaim>, StoreError> {
    let damaged = || StoreError::Damaged("an id's entry is cut short".into());
    state.get(&claim_key(id))?.map(|value| IdClaim::decode(&value).ok_or_else(damaged)).transpose()
}

fn laps(now_ms: i64, lap_ms: i64) -> u128 {
    ((now_ms.max(0) as u128) << 64) / lap_ms as u128
}

fn claim_key(id: &Digest) -> Key {
    Key::join([&[CLAIMED], id])
}

fn in_tier_key(offset: i64) -> Key {
    Key::join([&[CLAIMS_IN_TIER], &offset.to_be_bytes()])
}
