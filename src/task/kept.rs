//! The record of a later part whose dead letter does not hold it, because that is redacted or would be too large. A
//! repartition topic is trimmed, so the task's state keeps the record until it is replayed or discarded.

use bumpalo::Bump;

use super::Outcome;
use super::dead_letter::{DeadLetterForm, describes_value};
use super::in_flight::Via;
use super::input_record::{Flaw, InputRecord, PackedInput};
use crate::base::record::{Header, Record};
use crate::plan::Stage;
use crate::store::{Key, State, StoreError};
use crate::stored::repartition::{Carried, CarriedPart, HEADER};
use crate::stored::replay::Restore;
use crate::stored::state_keys::KEPT;

/// Keeps or frees the record, now that it has come to `outcome`.
#[inline]
pub fn settle(
    state: &mut State,
    stage: &Stage,
    (input, via): (&InputRecord<'_>, Via),
    outcome: &Outcome,
) -> Result<(), StoreError> {
    let is_kept =
        matches!(outcome, Outcome::DeadLetter(_, form) if stage.dead_letter.redact || *form != DeadLetterForm::Whole);
    // A result and a foreign record have offsets that are not their own.
    let has_offset =
        || input.past.window(&stage.id, &input.record).is_none() && !matches!(input.flaw, Some(Flaw::Foreign(_)));
    if stage.part == 0 || !is_kept && !matches!(via, Via::Replay(_)) || !has_offset() {
        return Ok(());
    }
    let key = kept_key(input.record.offset);
    if let Some(earlier) = state.get_large(&key)? {
        state.delete_large(&key, earlier.len());
    }
    if is_kept {
        state.set_large(&key, &PackedInput::new(&InputRecord { past: Default::default(), ..*input }).bytes);
    }
    Ok(())
}

/// Completes a replay from the record that was kept for it. `None` if there is none.
pub fn restore<'a>(
    state: &State,
    replay: Record<'a>,
    what: Restore,
    arena: &'a Bump,
) -> Result<Option<Record<'a>>, StoreError> {
    let Some(bytes) = state.get_large(&kept_key(replay.offset))? else { return Ok(None) };
    let kept = PackedInput::unpack(arena.alloc_slice_copy(&bytes), arena)
        .ok_or_else(|| StoreError::Damaged("the record of a dead letter is cut short".into()))?;
    let (record, headers) = match what {
        Restore::Record => return Ok(Some(kept)),
        Restore::Value => {
            // The operator may have dropped some of the headers that the dead letter has.
            let is_sent = |header: &Header<'_>| replay.headers.iter().any(|sent| sent.name == header.name);
            let stays = |header: &Header<'_>| header.name == HEADER || describes_value(header) || is_sent(header);
            (kept, Vec::from_iter(kept.headers.iter().copied().filter(stays)))
        }
        Restore::Header => {
            let Ok((_, Some(carried))) = Carried::split(kept.headers) else { return Ok(Some(replay)) };
            // The operator has not seen the value, and has written the new one in JSON.
            let mut ours = Vec::new();
            Carried { value: CarriedPart::default(), ..carried }.encode(&mut ours);
            let ours = Header { name: HEADER, value: Some(arena.alloc_slice_copy(&ours)) };
            (replay, [replay.headers, &[ours]].concat())
        }
    };
    Ok(Some(Record { headers: arena.alloc_slice_copy(&headers), ..record }))
}

fn kept_key(offset: i64) -> Key {
    Key::join([&[KEPT], &offset.to_be_bytes()])
}
