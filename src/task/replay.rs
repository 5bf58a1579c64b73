//! Reads what an operator has sent to a task through its replay topic.

use super::failure::Blocked;
use super::input_record::InputRecord;
use super::{TaskId, report};
use crate::base::record::Record;
use crate::stored::headers::{self, Past};
use crate::stored::replay::{RELEASE, REPLAY};

pub(super) enum ReplayCommand<'a> {
    Replay(InputRecord<'a>),
    /// It has the dead letter's offset in the source.
    Release(InputRecord<'a>),
}

/// `None` if it is not meant for this task.
pub(super) fn read<'a>(stored: &Record<'a>, task: &TaskId) -> Result<Option<ReplayCommand<'a>>, Blocked> {
    let Some((record, stamp)) = report::take_off(stored, task)? else { return Ok(None) };
    let input = |record, past| InputRecord { record, past, flaw: None, timer: None };
    Ok(match stamp.text(headers::REPLAY_ACTION) {
        Some(RELEASE) => {
            let past = Past { is_window: stamp.is_of_window(record.headers), ..Past::default() };
            Some(ReplayCommand::Release(input(Record { key: None, value: None, ..record }, past)))
        }
        Some(REPLAY) if stamp.replays() > 0 => Some(ReplayCommand::Replay(input(record, stamp.past(&record)))),
        _ => None,
    })
}
