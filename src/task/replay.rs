//! Reads what an operator has sent to a task through its replay topic.

use bumpalo::Bump;

use super::failure::Blocked;
use super::input_record::{InputRecord, PackedInput};
use super::{TaskId, TaskState, kept, report};
use crate::base::record::Record;
use crate::stored::headers::{self, Past};
use crate::stored::replay::{RELEASE, REPLAY, Restore};

/// Returns `None` if it is not meant for this task. A release has the offset of its dead letter in the source.
pub(super) fn read(
    stored: &Record<'_>,
    task: &TaskId,
    state: Option<&TaskState>,
) -> Result<Option<PackedInput>, Blocked> {
    let Some((record, block)) = report::take_off(stored, task)? else { return Ok(None) };
    let arena = Bump::new();
    let packed = |record, past| PackedInput::new(&InputRecord { record, past, flaw: None, timer: None });
    Ok(match block.text(headers::REPLAY_ACTION) {
        Some(RELEASE) => {
            let past = Past { is_window: block.is_of_window(record.headers), ..Past::default() };
            Some(PackedInput { is_release: true, ..packed(Record { key: None, value: None, ..record }, past) })
        }
        Some(REPLAY) if block.replays() > 0 => {
            // Without what was kept for it, a replay would pass for a tombstone.
            let whole = match (block.text(headers::RESTORE).map(Restore::parse), state) {
                (None, _) => Some(record),
                (Some(Some(what)), Some(state)) => kept::restore(&state.store, record, what, &arena)?,
                (Some(_), _) => None,
            };
            whole.map(|whole| packed(whole, block.past(&record)))
        }
        _ => None,
    })
}
