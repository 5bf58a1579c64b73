//! How far a task has got in event time. It commits in the offset's metadata, where later stages read it.
//! Times are milliseconds since the epoch, and 0 where there is none yet.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::record::is_plausible;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeProgress {
    /// The latest event time that it has taken in.
    #[serde(skip_serializing_if = "is_zero")]
    pub newest: i64,
    /// It has done all that is due by this event time.
    #[serde(skip_serializing_if = "is_zero")]
    pub reached: i64,
    /// None of its timers fires sooner.
    #[serde(skip_serializing_if = "is_zero")]
    pub next_timer: i64,
    /// This many records wait to be merged.
    #[serde(skip_serializing_if = "is_zero")]
    pub merging: i64,
    /// When a record last counted, by the clock.
    #[serde(skip_serializing_if = "is_zero")]
    pub counted_at: i64,
    /// When a record last reached its source, by the clock, as far as it can tell.
    #[serde(skip_serializing_if = "is_zero")]
    pub arrived_at: i64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sent: SentTimes,
    /// Its records in tiers, behind keys and in the merge, by their offsets in the source.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitingRun>,
}

/// For each later stage's clock, by its id, the latest event time that has been written for it.
pub type SentTimes = BTreeMap<String, i64>;

/// The records that wait, from this offset up to the next run's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitingRun {
    pub offset: i64,
    pub records: i64,
    /// It is as it stood when the first of them began to wait.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sent: SentTimes,
}

impl TimeProgress {
    pub fn is_empty(&self) -> bool {
        *self == TimeProgress::default()
    }

    pub(super) fn is_sound(&self) -> bool {
        let own = [self.newest, self.reached, self.next_timer, self.merging, self.counted_at, self.arrived_at];
        let of_runs = self.waiting.iter().flat_map(|run| run.sent.values().chain([&run.records]));
        own.iter().chain(self.sent.values()).chain(of_runs).all(|&number| is_plausible(number))
    }

    /// Each says less than the one before, which only makes later stages wait longer.
    pub(super) fn abridged(&self) -> [TimeProgress; 3] {
        let records = self.waiting.iter().map(|run| run.records).sum();
        let waiting = Vec::from_iter(self.waiting.first().map(|first| WaitingRun { records, ..first.clone() }));
        [
            TimeProgress { waiting, ..self.clone() },
            TimeProgress { waiting: Vec::new(), sent: SentTimes::new(), ..self.clone() },
            TimeProgress { merging: self.merging.min(1), ..TimeProgress::default() },
        ]
    }
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}
