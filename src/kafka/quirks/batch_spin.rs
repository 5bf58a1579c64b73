//! librdkafka 2.16.0 sends a partition one batch at a time, and its thread spins for as long as a second one waits
//! (librdkafka #4989 is an open fix for the limit).
//!
//! So the producer follows how full each partition's next batch is, and flushes before there is a second. Only speed
//! depends on this, so it may guess: it assumes the default partitioner.

use crate::kafka::partition_of;

/// With smaller batches, waiting for each in turn would cost more than the spinning.
const WORTH_A_WAIT: usize = 256 << 10;
/// This bounds one transaction. A huge one must have all partitions in flight together, or it could time out for ever.
const MAX_WAITS: u32 = 12;
/// The default of `batch.num.messages`.
const BATCH_RECORDS: usize = 10_000;
const REQUEST_FRAMING: usize = 1024;
const RECORD_FRAMING: usize = 16;

pub struct Batches {
    room: usize,
    /// It is indexed by topic and partition. Topics past the end are not followed.
    filled: Vec<Vec<usize>>,
    waits: u32,
}

impl Batches {
    pub fn new(batch_bytes: usize) -> Batches {
        Batches { room: batch_bytes.saturating_sub(REQUEST_FRAMING), filled: Vec::new(), waits: 0 }
    }

    pub fn follow(&mut self, partition_counts: impl Iterator<Item = i32>) {
        if self.room >= WORTH_A_WAIT {
            self.filled = partition_counts.map(|count| vec![0; count.max(1) as usize]).collect();
        }
    }

    pub fn begin_transaction(&mut self) {
        self.waits = 0;
    }

    /// Counts a record of `bytes`, unless it should wait for a flush.
    #[inline]
    pub fn add(&mut self, topic: usize, partition: Option<i32>, key: Option<&[u8]>, bytes: usize) -> bool {
        let Some(partitions) = self.filled.get_mut(topic) else { return true };
        // Records without a key stick to one partition for a while.
        let partition = partition.unwrap_or_else(|| partition_of(key.unwrap_or_default(), partitions.len() as i32));
        let Some(filled) = partitions.get_mut(partition as usize) else { return true };
        let share = (RECORD_FRAMING + bytes).max(self.room.div_ceil(BATCH_RECORDS));
        if *filled > 0 && *filled + share > self.room && self.waits < MAX_WAITS {
            self.waits += 1;
            return false;
        }
        *filled += share;
        true
    }

    /// Notes that the broker has every record so far.
    pub fn clear(&mut self) {
        self.filled.iter_mut().for_each(|partitions| partitions.fill(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(batch_bytes: usize) -> Batches {
        let mut batches = Batches::new(batch_bytes);
        batches.follow([2].into_iter());
        batches
    }

    #[test]
    fn each_partition_takes_one_batch_between_flushes() {
        let (mut batches, key) = (batches(1_000_000), Some(&b"a"[..]));
        let other = Some(1 - partition_of(b"a", 2));
        assert!(batches.add(0, None, key, 600_000) && batches.add(0, other, key, 600_000));
        assert!(!batches.add(0, None, key, 600_000));
        assert!(batches.add(0, None, key, 300_000));
        batches.clear();
        assert!(batches.add(0, None, key, 5_000_000), "a record larger than a batch goes alone");
    }

    #[test]
    fn tiny_records_fill_a_batch_by_their_number() {
        let mut batches = batches(1_000_000);
        assert_eq!((0..20_000).take_while(|_| batches.add(0, Some(0), None, 1)).count(), 9_989);
    }

    #[test]
    fn one_transaction_waits_only_so_often() {
        let mut batches = batches(1_000_000);
        for _ in 0..2 {
            batches.begin_transaction();
            assert_eq!((0..100).filter(|_| !batches.add(0, Some(0), None, 600_000)).count(), MAX_WAITS as usize);
        }
    }

    #[test]
    fn small_batches_and_unknown_places_never_wait() {
        for (batch_bytes, topic, partition) in [(16_384, 0, 0), (1_000_000, 1, 0), (1_000_000, 0, 2)] {
            let mut batches = batches(batch_bytes);
            assert!((0..3).all(|_| batches.add(topic, Some(partition), None, 600_000)));
        }
    }
}
