//! The record that some dead letters have been replayed or discarded. It commits with their replay records.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedRanges {
    pub stage: String,
    /// The one that holds the dead letters.
    pub topic: String,
    pub topic_id: String,
    pub partition: i32,
    /// From an offset to before another, ascending and never empty. They may span markers and other stages' dead
    /// letters.
    pub ranges: Vec<(i64, i64)>,
    pub letters: u64,
    #[serde(flatten)]
    pub signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Signature {
    pub action: Disposition,
    pub by: String,
    /// Milliseconds since the epoch.
    pub at: i64,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    Replay,
    Discard,
}

impl ClosedRanges {
    /// No other has its first offset. It is written again as it grows, and compaction keeps the last.
    pub(super) fn key(&self) -> String {
        let first = self.ranges.first().map_or(0, |(first, _)| *first);
        format!("closed/{}/{}/{}/{first}", self.stage, self.topic_id, self.partition)
    }
}

impl Disposition {
    pub fn done(self) -> &'static str {
        match self {
            Disposition::Replay => "replayed",
            Disposition::Discard => "discarded",
        }
    }
}
