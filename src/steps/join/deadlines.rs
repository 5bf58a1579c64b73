//! When the waiting records of a join are let go. Neighbours in the topic whose deadlines lie in one second share a timer
//! at its start, which spares the changelog two records for each. Any that is not due by then gets a timer of its own,
//! and so does any that goes on alone.

use super::waiting::{Place, damaged};
use crate::steps::prelude::*;

const SHARED_MS: i64 = 1000;
/// It bounds what one timer lets go at once.
const SHARED_OFFSETS: i64 = 128;
const ITEM_BYTES: usize = size_of::<Digest>() + Place::BYTES;

/// The deadline must lie after the watermark.
pub fn set(state: &mut StepState<'_>, id: Digest, place: Place, deadline: i64) -> Result<(), Fault> {
    let shared =
        Timer::cleanup(deadline - deadline % SHARED_MS, ((place.offset / SHARED_OFFSETS) as u128).to_be_bytes());
    if shared.at <= state.watermark() {
        return set_exact(state, id, place, deadline);
    }
    append(state, shared, id, place)
}

pub fn set_exact(state: &mut StepState<'_>, id: Digest, place: Place, deadline: i64) -> Result<(), Fault> {
    append(state, Timer::cleanup(deadline, ((place.offset as u128) | 1 << 64).to_be_bytes()), id, place)
}

fn append(state: &mut StepState<'_>, timer: Timer, id: Digest, place: Place) -> Result<(), Fault> {
    let mut items = state.take_timer(timer)?.unwrap_or_default();
    items.extend(id.into_iter().chain(place.encode()));
    state.set_timer(timer, items)
}

/// Lists the key and the place of each record that a timer is for. It may have been matched and removed since.
pub fn read(payload: &[u8]) -> Result<Vec<(Digest, Place)>, Fault> {
    let (items, []) = payload.as_chunks::<ITEM_BYTES>() else { return Err(damaged()) };
    let item =
        |item: &[u8; ITEM_BYTES]| item.split_first_chunk().and_then(|(id, place)| Some((*id, Place::decode(place)?)));
    items.iter().map(|it| item(it).ok_or_else(damaged)).collect()
}
