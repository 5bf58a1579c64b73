//! Whether a topic will take a record. Asking first spares an aborted transaction.

use super::effects::Written;
use crate::base::record::{Header, Record};

/// A batch's header and one record's lengths and deltas, at their longest.
const FRAMING: usize = 61 + 36;
const HEADER_FRAMING: usize = 10;
/// Our headers on a replay, at their longest.
const REPLAY_BLOCK: usize = 768;
const DAY_MS: i64 = 24 * 3600 * 1000;

#[derive(Clone, Copy, Debug)]
pub struct TopicRules {
    pub partitions: i32,
    /// `max.message.bytes`, which the broker holds against a batch after compression.
    pub max_bytes: usize,
    pub compacted: bool,
    /// How far a record's timestamp may lie from the broker's clock.
    pub max_age_ms: i64,
    pub max_lead_ms: i64,
    /// For how long after its own timestamp the topic keeps a record.
    pub kept_ms: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("the record has {size} bytes, and the topic takes {limit} after compression (max.message.bytes)")]
    TooLarge { size: usize, limit: usize },
    #[error("the key is null, and the topic is compacted")]
    NullKey,
    #[error("the timestamp is further ahead than the topic allows (message.timestamp.after.max.ms)")]
    Ahead,
    #[error("the timestamp is older than the topic allows (message.timestamp.before.max.ms)")]
    Behind,
}

impl TopicRules {
    /// These rules admit everything, for running without a cluster.
    pub const NONE: TopicRules = TopicRules {
        partitions: 1,
        max_bytes: usize::MAX,
        compacted: false,
        max_age_ms: i64::MAX,
        max_lead_ms: i64::MAX,
        kept_ms: i64::MAX,
    };

    /// Whether readers would have less than a day, and less than half of the retention, before the record is deleted.
    #[inline]
    pub(super) fn would_expire(&self, timestamp: i64, now_ms: i64) -> bool {
        now_ms.saturating_sub(timestamp) > self.kept_ms - (self.kept_ms / 2).min(DAY_MS)
    }

    #[inline]
    pub(super) fn admit(&self, record: &Written<'_>, now_ms: i64) -> Result<(), Objection> {
        if self.compacted && record.key.is_none() {
            return Err(Objection::NullKey);
        }
        let lead = record.address.timestamp.map_or(0, |timestamp| timestamp.saturating_sub(now_ms));
        if lead > self.max_lead_ms {
            return Err(Objection::Ahead);
        }
        if lead.saturating_neg() > self.max_age_ms {
            return Err(Objection::Behind);
        }
        check_size(record.key, record.value, || record.headers(), self.max_bytes)
    }
}

/// Whether a topic with this limit takes the record with our headers after its own.
pub fn fits_replay(record: &Record<'_>, max_bytes: usize) -> bool {
    check_size(record.key, record.value, || record.headers.iter().copied(), max_bytes.saturating_sub(REPLAY_BLOCK))
        .is_ok()
}

#[inline]
fn check_size<'r, H: Iterator<Item = Header<'r>>>(
    key: Option<&'r [u8]>,
    value: Option<&'r [u8]>,
    headers: impl Fn() -> H,
    limit: usize,
) -> Result<(), Objection> {
    let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
    let of_headers: usize = headers().map(|header| header.name.len() + length(header.value) + HEADER_FRAMING).sum();
    let size = FRAMING + length(key) + length(value) + of_headers;
    if size > limit && FRAMING + compressed_size([key, value], headers()) > limit {
        return Err(Objection::TooLarge { size, limit });
    }
    Ok(())
}

/// An estimate. If it proves too low, the broker refuses the record and the engine finds it.
#[cold]
fn compressed_size<'r>(parts: [Option<&'r [u8]>; 2], headers: impl Iterator<Item = Header<'r>>) -> usize {
    let headers = headers.flat_map(|header| [Some(header.name), header.value]);
    let parts: Vec<&[u8]> = parts.into_iter().chain(headers).flatten().collect();
    lz4_flex::block::compress(&parts.concat()).len()
}
