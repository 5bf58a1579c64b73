//! The start of what a stage has not read: whether it holds any record at all, and how old the first is.

use std::ops::{ControlFlow, Range};

use super::scan::scan;
use crate::base::record::Partition;
use crate::kafka::{ClientError, Isolation, SharedClients};

/// So many records are counted one by one. Past them, each offset counts as a record.
const COUNTED: u64 = 100;

#[derive(Clone)]
pub struct Backlog {
    read: Range<i64>,
    records: u64,
    /// The first record's timestamp.
    pub oldest_ms: Option<i64>,
}

/// A partition with the offsets that can be read, and what an earlier call found, which is not read again.
type Unread = (Partition, Range<i64>, Option<Backlog>);

impl Backlog {
    pub fn of_each(clients: &SharedClients, unread: Vec<Unread>) -> Result<Vec<Backlog>, ClientError> {
        let (mut backlogs, mut stretches) = (Vec::new(), Vec::new());
        for (partition, Range { start, end }, known) in unread {
            let known = known.filter(|known| known.read.start == start && known.read.end <= end);
            let backlog = known.unwrap_or(Backlog { read: start..start, records: 0, oldest_ms: None });
            stretches.push((partition, backlog.read.end..if backlog.records < COUNTED { end } else { start }));
            backlogs.push(backlog);
        }
        let reached = scan(clients, Isolation::Committed, &stretches, |at, record| {
            let backlog = &mut backlogs[at];
            backlog.oldest_ms = backlog.oldest_ms.or(record.timestamp);
            backlog.records += 1;
            if backlog.records < COUNTED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        backlogs.iter_mut().zip(reached).for_each(|(backlog, reached)| backlog.read.end = reached);
        Ok(backlogs)
    }

    pub fn lag(&self, end: i64) -> u64 {
        self.records + (end - self.read.end).max(0) as u64
    }
}
