//! One partition that a task reads: its source, or a retry tier.

use std::collections::VecDeque;

use super::input::Packed;
use crate::record::{NextOffset, Partition};

const RECORD_OVERHEAD: usize = 96;

pub struct Lane {
    pub partition: Partition,
    pub topic_id: String,
    /// Of a tier: the records written to it that have not settled.
    pub waiting: u64,
    read_to: NextOffset,
    /// The offsets that were read and have not settled. They settle in this order.
    unsettled: VecDeque<i64>,
    /// Those of them that are not in the window yet, each with the time at which it is due.
    inbox: VecDeque<(i64, Packed)>,
    inbox_bytes: usize,
}

impl Lane {
    pub const SOURCE: usize = 0;

    pub fn new(partition: Partition, topic_id: String, start: NextOffset, waiting: u64) -> Lane {
        let (unsettled, inbox) = Default::default();
        Lane { partition, topic_id, waiting, read_to: start, unsettled, inbox, inbox_bytes: 0 }
    }

    /// Where reading goes on.
    pub fn read_to(&self) -> NextOffset {
        self.read_to
    }

    /// Everything before this has settled, in effects that may not be committed yet.
    pub fn frontier(&self) -> NextOffset {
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

    pub(super) fn push(&mut self, offset: i64, due_ms: i64, record: Packed) {
        self.pass_to(NextOffset(offset.saturating_add(1)));
        self.unsettled.push_back(offset);
        self.inbox_bytes += record.bytes.len() + RECORD_OVERHEAD;
        self.inbox.push_back((due_ms, record));
    }

    /// A tier has one delay, so its first record is the first that is due.
    pub(super) fn due_ms(&self) -> Option<i64> {
        self.inbox.front().map(|(due_ms, _)| *due_ms)
    }

    pub(super) fn has_release_next(&self) -> bool {
        self.inbox.front().is_some_and(|(_, record)| record.is_release)
    }

    pub(super) fn pop(&mut self) -> Option<Packed> {
        let (_, record) = self.inbox.pop_front()?;
        self.inbox_bytes -= record.bytes.len() + RECORD_OVERHEAD;
        Some(record)
    }

    pub(super) fn settle_first(&mut self) {
        self.unsettled.pop_front();
        self.waiting = self.waiting.saturating_sub(1);
    }
}
