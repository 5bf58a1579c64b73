//! What the replies to one step's calls have shown: is it the service, or these records?

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::Ticket;
use crate::plan::{BreakerPolicy, FailureKind, RetryPolicy};
use crate::task::in_flight::InFlightRecord;

/// Keys must fail for this long with no answer. A burst of failures among answers is over sooner.
const SILENCE_MS: i64 = 1000;
/// The share is taken over this many records for each of `min_keys`.
const RECORDS_PER_KEY: usize = 4;
/// A run of bad records is over after this many answers, and so is a service's recovery.
const ANSWERS_TO_NORMAL: u32 = 100;
/// For this long after a refusal has proved to be one record's, it is expected of others too.
const REFUSAL_MEMORY_MS: i64 = 60_000;
const MAX_BAD_KEYS: usize = 10_000;

/// How much speaks for the record as the cause of its failures.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    None,
    /// A later call has been answered, but may have reached the service first.
    Slight,
    /// A call that was made after the record had failed has been answered.
    Strong,
}

#[derive(Default)]
pub struct Evidence {
    pub policy: BreakerPolicy,
    /// The latest call that has been answered, and when the last answer came.
    last_answer: (Ticket, i64),
    streak: Streak,
    /// Failures up to this call came amid those of `min_keys` keys.
    suspected_to: Ticket,
    /// Failures up to this call were the service's.
    pardoned_to: Ticket,
    /// The last records' first calls, each with its key if it failed.
    first_calls: VecDeque<(Ticket, Option<u64>)>,
    /// While `share` of those fail: the call that it began with, and how many failed records have been answered since.
    overload: Option<(Ticket, usize)>,
    /// The last failure was a 429.
    pub is_rate_limited: bool,
    /// The call that revealed a run of bad records, and the answers that will end it.
    run: Option<(Ticket, u32)>,
    /// The answers that a service still owes, after most calls have failed, before it can get a record blamed for being busy.
    recovery: u32,
    /// Keys whose last record was to blame, each with a hash of its error.
    bad_keys: HashMap<u64, u64>,
    /// A hash of the last refusal that was a record's own, and when.
    own_refusal: Option<(u64, i64)>,
}

/// The failures since the last answer that nothing explains.
#[derive(Default)]
struct Streak {
    since_ms: i64,
    keys: BTreeSet<u64>,
    /// The last call that had been made when the keys came to `min_keys`.
    full_after: Option<Ticket>,
}

impl Evidence {
    pub fn new(policy: BreakerPolicy) -> Evidence {
        Evidence { policy, last_answer: (Ticket(0), i64::MIN), ..Evidence::default() }
    }

    pub fn has_answer_after(&self, call: Ticket) -> bool {
        self.last_answer.0 > call
    }

    pub fn suspects_service(&self, call: Ticket) -> bool {
        call <= self.suspected_to
    }

    pub fn failing_keys(&self) -> usize {
        self.streak.keys.len()
    }

    /// When the silence will have lasted long enough, and the calls whose replies must be in by then.
    pub fn silence(&self) -> Option<(i64, Ticket)> {
        Some((self.streak.since_ms + SILENCE_MS, self.streak.full_after?))
    }

    /// Whether `share` of the last records have failed their first call, for `min_keys` keys.
    pub fn has_share(&self) -> bool {
        self.overload.is_some()
    }

    /// Whether most records fail and some then get through, as under a rate limit. Bad records would not.
    /// A 429 needs no such proof, for which records with one attempt could not wait.
    pub fn is_overloaded(&self, kind: FailureKind) -> bool {
        let needed =
            if kind == FailureKind::Unavailable { usize::from(!self.is_rate_limited) } else { self.policy.min_keys };
        self.overload.is_some_and(|(_, recoveries)| recoveries >= needed)
    }

    pub fn is_recovering(&self, kind: FailureKind) -> bool {
        kind == FailureKind::Unavailable && self.recovery > 0
    }

    /// Whether one such failure is enough to suspect the service.
    pub fn points_at_service(&self, kind: FailureKind, cause: &str, now_ms: i64) -> bool {
        match kind {
            FailureKind::Unavailable => self.policy.is_patient,
            FailureKind::Refused => {
                !self.own_refusal.is_some_and(|(own, at_ms)| own == hash(cause) && now_ms - at_ms < REFUSAL_MEMORY_MS)
            }
            FailureKind::Error | FailureKind::Rejected => false,
        }
    }

    /// It is asked before a call, since an answer that comes during a slow failure may be the end of an outage.
    pub fn suspicion(&self, entry: &InFlightRecord, retry: &RetryPolicy) -> Suspicion {
        let was_in_tier_ms = || Some(retry.delays.get(entry.record.past.tiers.checked_sub(1)? as usize)?.as_millis());
        match entry.standing.failed {
            _ if self.is_in_run(entry) => Suspicion::Strong,
            Some((call, _)) if call <= self.pardoned_to => Suspicion::None,
            Some((_, after)) if self.has_answer_after(after) => Suspicion::Strong,
            Some((call, _)) if self.has_answer_after(call) => Suspicion::Slight,
            _ if was_in_tier_ms().is_some_and(|ms| self.last_answer.1 > entry.began_ms - ms as i64) => {
                Suspicion::Slight
            }
            _ => Suspicion::None,
        }
    }

    pub fn is_in_run(&self, entry: &InFlightRecord) -> bool {
        self.run.is_some_and(|(run, _)| entry.standing.run == Some(run))
    }

    /// Whether the key's last record was to blame for this very error.
    pub fn has_bad_key(&self, entry: &InFlightRecord, cause: &str) -> bool {
        key_of(entry).is_some_and(|key| self.bad_keys.get(&key) == Some(&hash(cause)))
    }

    /// Whether it has failed in this delivery, other than in an outage that is over.
    pub fn has_failed(&self, entry: &InFlightRecord) -> bool {
        entry.standing.failed.is_some_and(|(call, _)| call > self.pardoned_to)
    }

    pub fn note_answer(&mut self, call: Ticket, entry: &InFlightRecord, now_ms: i64) {
        self.last_answer = (self.last_answer.0.max(call), now_ms);
        self.streak = Streak::default();
        self.run = self.run.and_then(|(run, answers)| Some((run, answers.checked_sub(1)?)));
        if !self.bad_keys.is_empty() {
            key_of(entry).map(|key| self.bad_keys.remove(&key));
        }
        self.recovery = self.recovery.saturating_sub(1);
        if !self.has_failed(entry) || self.recovery > 0 {
            self.note_first_call(call, None);
        } else if let (Some((from, recoveries)), Some((failed, _))) = (&mut self.overload, entry.standing.failed) {
            *recoveries += usize::from(failed >= *from);
        }
    }

    pub fn note_first_call(&mut self, call: Ticket, failed_key: Option<u64>) {
        let BreakerPolicy { share, min_keys, .. } = self.policy;
        if self.first_calls.len() == min_keys * RECORDS_PER_KEY {
            self.first_calls.pop_front();
        }
        self.first_calls.push_back((call, failed_key));
        if failed_key.is_some() || self.overload.is_some() {
            let failed = || self.first_calls.iter().filter_map(|(_, key)| *key);
            let has_share = failed().count() as f64 >= share * (min_keys * RECORDS_PER_KEY) as f64
                && BTreeSet::from_iter(failed()).len() >= min_keys;
            self.overload = has_share.then(|| self.overload.unwrap_or((self.first_calls[0].0, 0)));
        }
    }

    /// With a key, it counts against the service. `latest` is the last call that has been made.
    pub fn note_failure(&mut self, key: Option<u64>, latest: Ticket, now_ms: i64) {
        let Streak { since_ms, keys, full_after } = &mut self.streak;
        if keys.is_empty() {
            *since_ms = now_ms;
        }
        if keys.len() < self.policy.min_keys {
            keys.extend(key);
        }
        if keys.len() == self.policy.min_keys {
            full_after.get_or_insert(latest);
            self.suspected_to = latest;
        }
    }

    /// Other records have got through while this one failed.
    pub fn note_blame(&mut self, entry: &InFlightRecord, kind: FailureKind, cause: &str, now_ms: i64) {
        if self.bad_keys.len() >= MAX_BAD_KEYS {
            self.bad_keys.clear();
        }
        self.bad_keys.extend(key_of(entry).map(|key| (key, hash(cause))));
        if kind == FailureKind::Refused {
            self.own_refusal = Some((hash(cause), now_ms));
        }
    }

    /// The breaker closes. Either what has failed so far was the service's fault, or the records that wait are a run.
    pub fn conclude(&mut self, is_run: bool, latest: Ticket) {
        self.recovery = if !is_run && (self.has_share() || self.recovery > 0) { ANSWERS_TO_NORMAL } else { 0 };
        (self.streak, self.overload, self.suspected_to) = (Streak::default(), None, latest);
        self.first_calls.clear();
        self.run = is_run.then_some((latest, ANSWERS_TO_NORMAL));
        if !is_run {
            self.pardoned_to = latest;
        }
    }
}

pub fn key_of(entry: &InFlightRecord) -> Option<u64> {
    entry.key.map(|key| u128::from_le_bytes(key) as u64)
}

fn hash(cause: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(cause)
}
