//! Durations by bucket. Unlike `prometheus_client`'s, it takes no lock, and counts many equal ones in one step.

/// These bounds are for the time from an event to its commit, which a backlog or a retry can put off for long.
pub const LATENCY: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];
/// These bounds are for a call or a transaction.
pub const ROUND_TRIP: &[f64] = &[0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

#[derive(Clone, Debug)]
pub struct Histogram {
    /// They are in seconds, as is `sum`.
    bounds: &'static [f64],
    /// There is one for each bound, and one for the rest.
    counts: Vec<u64>,
    pub sum: f64,
}

impl Histogram {
    pub fn new(bounds: &'static [f64]) -> Self {
        Histogram { bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    #[inline]
    pub fn observe(&mut self, seconds: f64, times: u64) {
        self.counts[self.bounds.partition_point(|&bound| bound < seconds)] += times;
        self.sum += seconds * times as f64;
    }

    /// A clock that is set back, or another machine's that is ahead, can make a span negative. It counts as 0.
    #[inline]
    pub fn observe_ms(&mut self, span_ms: i64, times: u64) {
        self.observe(span_ms.max(0) as f64 / 1000.0, times);
    }

    /// `other` has the same bounds.
    pub fn add(&mut self, other: &Histogram) {
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each upper bound with the count of that bucket alone. The last bound is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.bounds.iter().copied().chain([f64::INFINITY]).zip(self.counts.iter().copied())
    }
}
