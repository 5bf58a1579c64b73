//! `fetch.max.bytes` counts compressed bytes, and librdkafka 2.16.0 unpacks all batches of a fetch at once. A megabyte
//! of zstd can be gigabytes. We know of no upstream issue.
//!
//! So a reader starts small, which gets it one batch at a time, and asks for more while its queue shows that fetches
//! stay small when unpacked. That changes a setting of a running client, which librdkafka does not promise to allow.
//! `a_backlog_that_compresses_very_well_is_unpacked_a_little_at_a_time` holds a new version to it.

use std::time::{Duration, Instant};

const SMALLEST: usize = 1024;
const GROWTH: usize = 4;
/// A fetch grows while it unpacks to less than so many of the largest, and starts over at the second figure.
const ROOM: usize = 8;
const EXCESS: usize = 64;
/// The most bytes between two looks at the queue.
const SAMPLE_BYTES: usize = 256 << 10;
/// What was learnt from earlier records says little about those after a lull.
const LULL: Duration = Duration::from_secs(1);

pub struct FetchSize {
    pub bytes: usize,
    largest: usize,
    /// The client fetches until it has queued this many bytes.
    queue_bytes: usize,
    /// A round begins whenever the size changes or is confirmed.
    round: Round,
}

struct Round {
    began: Instant,
    records: usize,
    bytes: usize,
    most_queued_records: usize,
    most_queued_bytes: usize,
}

impl Round {
    fn new(began: Instant) -> Round {
        Round { began, records: 0, bytes: 0, most_queued_records: 0, most_queued_bytes: 0 }
    }
}

impl FetchSize {
    pub fn new(largest: usize, queue_bytes: usize, now: Instant) -> FetchSize {
        FetchSize { bytes: SMALLEST.min(largest), largest, queue_bytes, round: Round::new(now) }
    }

    /// Says after how many bytes it wants the next sample.
    pub fn sample_bytes(&self) -> usize {
        self.bytes.min(SAMPLE_BYTES)
    }

    /// Takes the records that were handed out since the last sample, and how many are still queued.
    pub fn take_sample(&mut self, (records, bytes): (usize, usize), queued: usize, now: Instant) {
        let (round, queued_bytes) = (&mut self.round, queued.saturating_mul(bytes / records.max(1)));
        (round.records, round.bytes) = (round.records + records, round.bytes + bytes);
        round.most_queued_records = round.most_queued_records.max(queued);
        round.most_queued_bytes = round.most_queued_bytes.max(queued_bytes);
        let one_fetch = round.most_queued_bytes.saturating_sub(self.queue_bytes);
        let next = if one_fetch > self.largest.saturating_mul(EXCESS) {
            SMALLEST
        } else if round.bytes >= self.bytes && round.records >= 2 * round.most_queued_records {
            // What was queued or on its way at the last change has passed, so the size has shown its effect.
            self.bytes.saturating_mul(if one_fetch < self.largest.saturating_mul(ROOM) { GROWTH } else { 1 })
        } else if queued == 0 && now - round.began >= LULL {
            round.bytes.max(SMALLEST).min(self.bytes)
        } else {
            return;
        };
        (self.bytes, self.round) = (next.min(self.largest), Round::new(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Reads records of 1 kB that are packed `ratio` to one, more slowly than they can be fetched. Returns the most
    /// that was queued.
    fn read(size: &mut FetchSize, ratio: usize, records: usize, now: Instant) -> usize {
        let (mut queued, mut most) = (0, 0);
        for _ in 0..records {
            while queued * 1024 < 8 * MIB {
                queued += size.bytes * ratio / 1024;
            }
            most = most.max(queued * 1024);
            queued -= 1;
            size.take_sample((1, 1024), queued, now);
        }
        most
    }

    #[test]
    fn ordinary_records_get_the_largest_fetch_and_others_one_that_fits_in_memory() {
        let now = Instant::now();
        for ratio in [1, 10, 25, 300, 4000, 30_000] {
            let mut size = FetchSize::new(MIB, 8 * MIB, now);
            assert!(read(&mut size, ratio, 1_000_000, now) <= 40 * MIB, "{ratio}");
            assert_eq!(size.bytes == MIB, ratio <= 25, "{ratio}");
        }
    }

    #[test]
    fn it_starts_over_after_a_lull_and_after_a_fetch_that_was_far_too_large() {
        let now = Instant::now();
        let grown = || FetchSize { bytes: MIB, ..FetchSize::new(MIB, 8 * MIB, now) };
        let (mut idle, mut flooded) = (grown(), grown());
        idle.take_sample((0, 0), 0, now + LULL / 2);
        assert_eq!(idle.bytes, MIB);
        idle.take_sample((0, 0), 0, now + LULL);
        read(&mut flooded, 4000, 1, now);
        assert_eq!([idle.bytes, flooded.bytes], [SMALLEST; 2]);
    }
}
