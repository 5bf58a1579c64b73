//! What a batch gathers about its records, and the totals that it joins once it has committed. Counting any sooner
//! would count work that is done again. `benches/micro` includes this file, so it imports nothing but the histogram.

use super::histogram::{Histogram, LATENCY};

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub delivered: u64,
    pub filtered: u64,
    pub late: u64,
    pub dead_letters: u64,
    /// This counts moves to a tier.
    pub retries: u64,
    pub held: u64,
    /// This counts windows that have closed.
    pub windows: u64,
    /// This counts moves to a repartition topic or into a merge, after which a record has its outcome yet to come.
    pub passed_on: u64,
}

impl Tally {
    pub fn add(&mut self, more: &Tally) {
        self.delivered += more.delivered;
        self.filtered += more.filtered;
        self.late += more.late;
        self.dead_letters += more.dead_letters;
        self.retries += more.retries;
        self.held += more.held;
        self.windows += more.windows;
        self.passed_on += more.passed_on;
    }

    pub fn records(&self) -> u64 {
        self.delivered
            + self.filtered
            + self.late
            + self.dead_letters
            + self.retries
            + self.held
            + self.windows
            + self.passed_on
    }
}

/// More about the records of a [`Tally`] that did not simply pass.
#[derive(Clone, Default)]
pub struct Breakdown {
    /// Records that have come to their end after a replay.
    pub replays: u64,
    pub retries_by_tier: Vec<u64>,
    pub errors: Vec<Errors>,
    /// For each side of a join, its records that have met no partner, and those that have met one.
    pub joined: [[u64; 2]; 2],
    /// For each side, its records that were late as they arrived, and those that became dead letters then.
    pub turned_away: [[u64; 2]; 2],
}

#[derive(Clone)]
pub struct Errors {
    pub class: &'static str,
    pub step: String,
    pub count: u64,
}

impl Breakdown {
    /// `tier` counts from 0.
    pub fn count_retries(&mut self, tier: usize, count: u64) {
        self.retries_by_tier.resize(self.retries_by_tier.len().max(tier + 1), 0);
        self.retries_by_tier[tier] += count;
    }

    pub fn count_joined(&mut self, joined: [[u64; 2]; 2], turned_away: [[u64; 2]; 2]) {
        for (counts, more) in [(&mut self.joined, joined), (&mut self.turned_away, turned_away)] {
            counts.as_flattened_mut().iter_mut().zip(more.as_flattened()).for_each(|(count, more)| *count += more);
        }
    }

    pub fn count_errors(&mut self, class: &'static str, step: &str, count: u64) {
        match self.errors.iter_mut().find(|known| known.class == class && known.step == step) {
            Some(known) => known.count += count,
            None => self.errors.push(Errors { class, step: step.to_owned(), count }),
        }
    }
}

/// The timestamps of a batch's records, each with how many in a row have it. Their latency is not known before the
/// commit. The buffer is used again.
#[derive(Default)]
pub struct EventTimes(Vec<(i64, u64)>);

impl EventTimes {
    #[inline]
    pub fn note(&mut self, timestamp: Option<i64>) {
        match (timestamp, self.0.last_mut()) {
            (Some(time_ms), Some((last_ms, count))) if *last_ms == time_ms => *count += 1,
            (Some(time_ms), _) => self.0.push((time_ms, 1)),
            (None, _) => {}
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// What a stage has committed in this run.
#[derive(Clone)]
pub struct Ledger {
    pub tally: Tally,
    pub breakdown: Breakdown,
    pub latency: Histogram,
}

impl Default for Ledger {
    fn default() -> Self {
        Ledger { tally: Tally::default(), breakdown: Breakdown::default(), latency: Histogram::new(LATENCY) }
    }
}

impl Ledger {
    pub fn add(&mut self, tally: &Tally, breakdown: &Breakdown, times: &EventTimes, committed_ms: i64) {
        self.tally.add(tally);
        self.breakdown.replays += breakdown.replays;
        self.breakdown.count_joined(breakdown.joined, breakdown.turned_away);
        for (tier, &count) in breakdown.retries_by_tier.iter().enumerate() {
            self.breakdown.count_retries(tier, count);
        }
        for Errors { class, step, count } in &breakdown.errors {
            self.breakdown.count_errors(class, step, *count);
        }
        for &(time_ms, count) in &times.0 {
            self.latency.observe_ms(committed_ms.saturating_sub(time_ms), count);
        }
    }
}
