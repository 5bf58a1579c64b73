//! Tells a service that is down from records that fail. While it is open, the only call is a probe.

use std::collections::{BTreeSet, VecDeque};

use crate::plan::BreakerPolicy;

/// The share is taken over this many outcomes for each of `min_keys`.
const OUTCOMES_PER_KEY: usize = 4;
/// With few keys, too few records can fail to make the share. Then this long without a success opens it.
const SILENCE_MS: i64 = 1000;
/// After it closes, the calls allowed in flight double this often.
const RAMP_STEP_MS: i64 = 250;

pub struct Breaker {
    policy: Option<BreakerPolicy>,
    probe_interval_ms: i64,
    state: State,
    /// For each failure its key, oldest first.
    outcomes: VecDeque<Option<u64>>,
    /// Since when there have been only failures, and of which keys.
    streak: Option<(i64, BTreeSet<u64>)>,
    /// The number of the latest call that the service has dealt with.
    last_good: u64,
}

#[derive(Clone, Copy)]
enum State {
    Closed { since_ms: i64 },
    Open { next_probe_ms: i64 },
}

impl Breaker {
    /// Without a policy, only refused credentials and a plain outage open it.
    pub fn new(policy: Option<BreakerPolicy>, probe_interval_ms: i64) -> Breaker {
        let state = State::Closed { since_ms: 0 };
        Breaker { policy, probe_interval_ms, state, outcomes: VecDeque::new(), streak: None, last_good: 0 }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    /// How many calls may be in flight.
    pub fn allowance(&self, now_ms: i64) -> usize {
        match self.state {
            State::Closed { since_ms } => 2 << ((now_ms - since_ms).abs() / RAMP_STEP_MS).min(20),
            State::Open { next_probe_ms } => usize::from(now_ms >= next_probe_ms),
        }
    }

    /// When the clock alone changes something.
    pub fn wake_ms(&self) -> Option<i64> {
        match (self.state, &self.streak, self.policy) {
            (State::Open { next_probe_ms }, ..) => Some(next_probe_ms),
            (_, Some((since_ms, keys)), Some(policy)) if keys.len() >= policy.min_keys => Some(since_ms + SILENCE_MS),
            _ => None,
        }
    }

    /// Whether a call made after call `number` has gone well. What went wrong before it was then no outage.
    pub fn has_worked_after(&self, number: u64) -> bool {
        self.last_good > number
    }

    pub fn succeed(&mut self, number: u64) {
        self.last_good = self.last_good.max(number);
        self.streak = None;
        self.note(None);
    }

    /// Only a record's first failure counts, or a few records that always fail would open it.
    pub fn fail(&mut self, key: u64, now_ms: i64) {
        let Some(policy) = self.policy else { return };
        let (_, keys) = self.streak.get_or_insert((now_ms, BTreeSet::new()));
        if keys.len() < policy.min_keys {
            keys.insert(key);
        }
        self.note(Some(key));
    }

    fn note(&mut self, outcome: Option<u64>) {
        let Some(policy) = self.policy else { return };
        if self.outcomes.len() == policy.min_keys * OUTCOMES_PER_KEY {
            self.outcomes.pop_front();
        }
        self.outcomes.push_back(outcome);
    }

    pub fn should_open(&self, now_ms: i64) -> bool {
        let (Some(policy), false, Some(_)) = (self.policy, self.is_open(), &self.streak) else { return false };
        let failed = || self.outcomes.iter().flatten();
        let has_share = failed().count() as f64 >= policy.share * (policy.min_keys * OUTCOMES_PER_KEY) as f64;
        has_share && BTreeSet::from_iter(failed()).len() >= policy.min_keys
            || self.wake_ms().is_some_and(|wake_ms| now_ms >= wake_ms)
    }

    /// Opens it, or puts the next probe off.
    pub fn stay_away(&mut self, now_ms: i64, wait_ms: i64) {
        self.state = State::Open { next_probe_ms: now_ms + wait_ms.max(self.probe_interval_ms) };
    }

    pub fn close(&mut self, now_ms: i64) {
        self.state = State::Closed { since_ms: now_ms };
        self.outcomes.clear();
        self.streak = None;
    }
}
