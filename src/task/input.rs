//! One partition that a task reads: its source, or a retry tier.

use std::collections::VecDeque;

use super::input_record::PackedInput;
use crate::base::record::{NextOffset, Partition};

const RECORD_OVERHEAD: usize = 96;
/// A retry makes way only for one that is due this much sooner, and at most this often.
const MAKE_WAY_MS: i64 = 1000;

/// When a record of an input may be taken.
#[derive(Clone, Copy, Default)]
pub(super) struct Due {
    pub at_ms: i64,
    /// When it was written, if it can be written to the end of its tier again.
    pub written_ms: Option<i64>,
}

pub struct Input {
    pub partition: Partition,
    pub topic_id: String,
    /// A tier holds this many records that have not settled.
    pub waiting: u64,
    read_to: NextOffset,
    /// The offsets that were read and have not settled. They settle in this order.
    unsettled: VecDeque<i64>,
    /// These have not been admitted to the in-flight queue yet. Each comes with the time at which it is due.
    inbox: VecDeque<(Due, PackedInput)>,
    /// The times of those that none after them precedes. The first is the earliest of all.
    soonest: VecDeque<i64>,
    inbox_bytes: usize,
}

impl Input {
    pub const SOURCE: usize = 0;

    pub fn new(partition: Partition, topic_id: String, start: NextOffset, waiting: u64) -> Input {
        let (unsettled, inbox, soonest) = Default::default();
        Input { partition, topic_id, waiting, read_to: start, unsettled, inbox, soonest, inbox_bytes: 0 }
    }

    /// Where reading goes on.
    pub fn read_to(&self) -> NextOffset {
        self.read_to
    }

    /// Everything before this has settled, in effects that may not be committed yet.
    pub fn committable(&self) -> NextOffset {
        self.unsettled.front().map_or(self.read_to, |&offset| NextOffset(offset))
    }

    pub fn inbox_bytes(&self) -> usize {
        self.inbox_bytes
    }

    pub(super) fn inbox_len(&self) -> usize {
        self.inbox.len()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    pub(super) fn pass_to(&mut self, next: NextOffset) {
        self.read_to = self.read_to.max(next);
    }

    pub(super) fn push(&mut self, offset: i64, due: Due, record: PackedInput) {
        self.pass_to(NextOffset(offset.saturating_add(1)));
        self.unsettled.push_back(offset);
        self.inbox_bytes += record.bytes.len() + RECORD_OVERHEAD;
        self.inbox.push_back((due, record));
        while self.soonest.back().is_some_and(|&last_ms| last_ms > due.at_ms) {
            self.soonest.pop_back();
        }
        self.soonest.push_back(due.at_ms);
    }

    /// When its first record is to be taken. A tier has one delay, so that is the first that is due, unless a
    /// `Retry-After` has lengthened its wait. It is then taken early, to make way.
    pub(super) fn due_ms(&self) -> Option<i64> {
        let (&(Due { at_ms, written_ms }, _), &soonest_ms) = (self.inbox.front()?, self.soonest.front()?);
        let is_in_the_way = soonest_ms.saturating_add(MAKE_WAY_MS) < at_ms;
        let early_ms = written_ms.filter(|_| is_in_the_way).map(|it| soonest_ms.max(it.saturating_add(MAKE_WAY_MS)));
        Some(at_ms.min(early_ms.unwrap_or(at_ms)))
    }

    pub(super) fn has_release_next(&self) -> bool {
        self.inbox.front().is_some_and(|(_, record)| record.is_release)
    }

    pub(super) fn peek(&self) -> Option<&PackedInput> {
        self.inbox.front().map(|(_, record)| record)
    }

    pub(super) fn pop(&mut self) -> Option<PackedInput> {
        let (due, mut record) = self.inbox.pop_front()?;
        if self.soonest.front() == Some(&due.at_ms) {
            self.soonest.pop_front();
        }
        record.due_ms = due.written_ms.map_or(0, |_| due.at_ms);
        self.inbox_bytes -= record.bytes.len() + RECORD_OVERHEAD;
        Some(record)
    }

    /// The offset after the record that [`Input::pop`] has just returned.
    pub(super) fn popped_to(&self) -> NextOffset {
        NextOffset(self.unsettled[self.unsettled.len() - self.inbox.len() - 1].saturating_add(1))
    }

    pub(super) fn settle_first(&mut self) {
        self.unsettled.pop_front();
        self.waiting = self.waiting.saturating_sub(1);
    }
}
