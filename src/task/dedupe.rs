//! The ids that `dedupe` has seen. Each names the record that owns it, so that this record's retries pass.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::plan::{Action, Stage};
use crate::store::{Key, State, StoreError};
use crate::stored::digest::{Digest, ElementPath};

const SEEN: u8 = b'd';
/// Lists the ids of a record that is in a tier. Its last attempt may fail before it meets them again.
const OWNED: u8 = b'o';

const DAY_MS: i64 = 24 * 3600 * 1000;
const SWEEP_INTERVAL_MS: i64 = 1000;
/// Ids that one sweep looks at.
const SWEEP_STEP: usize = 2048;

pub struct SeenIds {
    /// Those of records that have not settled. They count at once, but are stored only with their owner's effects.
    claims: HashMap<Digest, SeenId>,
    /// The time in which the sweep passes every id once.
    lap_ms: i64,
    /// In laps since the epoch, with 64 bits of fraction. Ids are hashes, so the fraction is a place among them.
    /// Going by the clock, a stage that restarts often still gets round.
    swept_to: u128,
    next_sweep_ms: i64,
}

pub struct SeenId {
    pub expires_ms: i64,
    pub offset: i64,
    /// Not stored.
    pub path: ElementPath,
}

impl SeenIds {
    pub fn new(stage: &Stage, now_ms: i64) -> SeenIds {
        let kept = stage.steps.iter().filter_map(|step| match &step.action {
            Action::Dedupe(dedupe) => Some(dedupe.keep.as_millis() as i64),
            _ => None,
        });
        let lap_ms = kept.max().map_or(DAY_MS, |longest| (longest / 4).clamp(SWEEP_INTERVAL_MS, DAY_MS));
        SeenIds { claims: HashMap::new(), lap_ms, swept_to: laps(now_ms, lap_ms), next_sweep_ms: now_ms }
    }

    /// Whether the id is the claimant's. If it has just become so, it is added to `owned`.
    pub fn claim(
        &mut self,
        state: &State,
        id: Digest,
        (claim, may_own_stored): (SeenId, bool),
        now_ms: i64,
        owned: &mut Vec<Digest>,
    ) -> Result<bool, StoreError> {
        let free = match self.claims.entry(id) {
            Entry::Occupied(other) => return Ok(other.get().offset == claim.offset && other.get().path == claim.path),
            Entry::Vacant(free) => free,
        };
        match stored(state, &id)?.filter(|stored| stored.expires_ms > now_ms) {
            Some(stored) if stored.offset != claim.offset || !may_own_stored => return Ok(false),
            // Not by its element path: on a retry, `explode` may find the elements in another order.
            Some(stored) => free.insert(SeenId { path: claim.path, ..stored }),
            None => free.insert(claim),
        };
        owned.push(id);
        Ok(true)
    }

    /// Stores the claims of a record that has settled, or moved to a tier.
    pub fn keep(&mut self, state: &mut State, offset: i64, owned: &[Digest]) {
        for id in owned {
            if let Some(claim) = self.take(id, offset) {
                state.set(seen_key(id), Some(claim.encode()));
            }
        }
    }

    /// Frees the ids of a dead letter, so that the event can be sent again.
    pub fn release(&mut self, state: &mut State, offset: i64, owned: &[Digest]) -> Result<(), StoreError> {
        for id in owned {
            self.take(id, offset);
            if stored(state, id)?.is_some_and(|claim| claim.offset == offset) {
                state.set(seen_key(id), None);
            }
        }
        Ok(())
    }

    /// Drops the claims of a record that will be tried from the start.
    pub fn forget(&mut self, offset: i64, owned: &[Digest]) {
        owned.iter().for_each(|id| drop(self.take(id, offset)));
    }

    /// An id may expire while its owner is in a tier, and pass to another.
    fn take(&mut self, id: &Digest, offset: i64) -> Option<SeenId> {
        match self.claims.entry(*id) {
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
            if place < lap + LAP { [&[SEEN][..], &(place as u64).to_be_bytes()].concat() } else { vec![SEEN + 1] }
        };
        self.swept_to = goal.min(lap + LAP);
        state.scan(&key_at(from)..&key_at(self.swept_to), |key, value| {
            if SeenId::decode(value).is_some_and(|claim| claim.expires_ms <= now_ms) {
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
pub fn park(state: &mut State, offset: i64, owned: &[Digest]) {
    if !owned.is_empty() {
        state.set_large(&owned_key(offset), owned.as_flattened());
    }
}

/// Takes that note back, and returns those of its ids that the record has not claimed again.
pub fn unpark(state: &mut State, offset: i64, owned: &mut [Digest]) -> Result<Vec<Digest>, StoreError> {
    let Some(ids) = state.get_large(&owned_key(offset))? else { return Ok(Vec::new()) };
    state.delete_large(&owned_key(offset), ids.len());
    owned.sort_unstable();
    Ok(ids.as_chunks().0.iter().filter(|id| owned.binary_search(id).is_err()).copied().collect())
}

impl SeenId {
    fn encode(&self) -> Vec<u8> {
        [self.expires_ms.to_be_bytes(), self.offset.to_be_bytes()].concat()
    }

    fn decode(value: &[u8]) -> Option<SeenId> {
        let (&[expires_ms, offset], []) = value.as_chunks() else { return None };
        Some(SeenId {
            expires_ms: i64::from_be_bytes(expires_ms),
            offset: i64::from_be_bytes(offset),
            path: Vec::new(),
        })
    }
}

fn stored(state: &State, id: &Digest) -> Result<Option<SeenId>, StoreError> {
    let damaged = || StoreError::Damaged("an id's entry is cut short".into());
    state.get(&seen_key(id))?.map(|value| SeenId::decode(&value).ok_or_else(damaged)).transpose()
}

fn laps(now_ms: i64, lap_ms: i64) -> u128 {
    ((now_ms.max(0) as u128) << 64) / lap_ms as u128
}

fn seen_key(id: &Digest) -> Key {
    Key::join([&[SEEN], id])
}

fn owned_key(offset: i64) -> Key {
    Key::join([&[OWNED], &offset.to_be_bytes()])
}
