//! Reads what an operator has sent to a task through its replay topic.

use super::failure::Blocked;
use super::input_record::{InputRecord, PackedInput};
use super::{TaskId, report};
use crate::base::record::Record;
use crate::stored::headers::{self, Past};
use crate::stored::replay::{RELEASE, REPLAY};

/// Returns `None` if it is not meant for this task. A release has the offset of its dead letter in the source.
pub(super) fn read(stored: &Record<'_>, task: &TaskId) -> Result<Option<PackedInput>, Blocked> {
    let Some((record, block)) = report::take_off(stored, task)? else { return Ok(None) };
    let packed = |record, past| PackedInput::new(&InputRecord { record, past, flaw: None, timer: None });
    Ok(match block.text(headers::REPLAY_ACTION) {
        Some(RELEASE) => {
            let past = Past { is_window: block.is_of_window(record.headers), ..Past::default() };
            Some(PackedInput { is_release: true, ..packed(Record { key: None, value: None, ..record }, past) })
        }
        Some(REPLAY) if block.replays() > 0 => Some(packed(record, block.past(&record))),
        _ => None,
    })
}
