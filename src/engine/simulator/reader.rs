//! A `read_committed` consumer that is told where to start.

use std::rc::Rc;

use bumpalo::Bump;

use super::broker::{Broker, Stored};
use super::faults::{Dice, Fault};
use crate::base::record::{Header, NextOffset, Partition, Record};
use crate::engine::host::Delivery;
use crate::kafka::Fetch;

#[derive(Default)]
pub struct Reader(Vec<Cursor>);

struct Cursor {
    log: usize,
    from: i64,
    next: i64,
    /// The end that it has last reported.
    end: Option<i64>,
    /// Partitions have different leaders, so one can lag behind the others.
    silent_until: i64,
}

pub struct Message {
    partition: Partition,
    offset: i64,
    record: Rc<Stored>,
}

impl Reader {
    pub fn reads(&self, log: usize) -> bool {
        self.0.iter().any(|cursor| cursor.log == log)
    }

    pub fn start(&mut self, log: usize, from: i64) {
        assert!(!self.reads(log), "the client refuses to start a partition twice");
        self.0.push(Cursor { log, from, next: from, end: None, silent_until: 0 });
    }

    pub fn stop(&mut self, log: usize) {
        assert!(self.reads(log), "the client refuses to stop a partition that it does not read");
        self.0.retain(|cursor| cursor.log != log);
    }

    pub fn fall_silent(&mut self, until: i64) {
        self.0.iter_mut().for_each(|cursor| cursor.silent_until = cursor.silent_until.max(until));
    }

    pub fn fetch(&mut self, broker: &Broker, now: i64, dice: &mut Dice) -> Option<Fetch<Message>> {
        let count = self.0.len();
        let first = dice.rng.usize(..count.max(1));
        (first..first + count).find_map(|at| self.0[at % count].fetch(broker, now, dice))
    }
}

impl Cursor {
    fn fetch(&mut self, broker: &Broker, now: i64, dice: &mut Dice) -> Option<Fetch<Message>> {
        let log = &broker.logs[self.log];
        if now < self.silent_until.max(log.silent_until) || self.end == Some(log.last_stable().max(self.next)) {
            return None;
        }
        if dice.strikes(Fault::SlowFetch, 30) {
            self.silent_until = now + dice.rng.i64(1..150);
            return None;
        }
        let partition = log.partition.clone();
        if !(log.first..=log.end()).contains(&self.next) {
            self.silent_until = i64::MAX;
            return Some(Fetch::OutOfRange(partition));
        }
        let Some((offset, record)) = broker.read(self.log, self.next) else {
            self.next = self.next.max(log.last_stable());
            self.end = Some(self.next);
            return Some(Fetch::End(partition, NextOffset(self.next)));
        };
        let repeats = dice.strikes(Fault::Redelivery, 40);
        self.next = if repeats { (offset - dice.rng.i64(0..3)).max(self.from).max(log.first) } else { offset + 1 };
        Some(Fetch::Record(Message { partition, offset, record }))
    }
}

impl Delivery for Message {
    fn is_from(&self, partition: &Partition) -> bool {
        self.partition == *partition
    }

    fn record<'a>(&'a self, arena: &'a Bump) -> (Record<'a>, bool) {
        let Stored { timestamp, key, value, headers } = &*self.record;
        let headers = headers.iter().map(|(name, value)| Header { name, value: value.as_deref() });
        let (key, value, headers) = (key.as_deref(), value.as_deref(), arena.alloc_slice_fill_iter(headers));
        (Record { offset: self.offset, timestamp: *timestamp, key, value, headers }, true)
    }
}
