//! What a task's windows have come to. It is stored in the offset metadata, and `status` shows it as it is.

use serde::{Deserialize, Serialize};

use crate::base::record::is_plausible;

/// What an offset's metadata says of a task's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowProgress {
    /// Of a running aggregate: its keys.
    pub open: u64,
    /// Windows that end by then have closed. In milliseconds since the epoch, and 0 before any record.
    pub watermark: i64,
    /// Some that have closed are still to be written.
    pub due: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late: Option<LateRecords>,
}

/// The partition's records that have gone to `late`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LateRecords {
    pub records: i64,
    /// When the last one did, in milliseconds since the epoch.
    pub last_at: i64,
}

impl LateRecords {
    pub fn encode(self) -> Vec<u8> {
        [self.records, self.last_at].map(i64::to_be_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<LateRecords> {
        let (&[records, last_at], []) = bytes.as_chunks() else { return None };
        let late = LateRecords { records: i64::from_be_bytes(records), last_at: i64::from_be_bytes(last_at) };
        late.is_sound().then_some(late)
    }

    pub fn is_sound(self) -> bool {
        is_plausible(self.records) && is_plausible(self.last_at)
    }
}
