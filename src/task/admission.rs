//! Whether a topic will take a record. Asking first spares an aborted transaction.

use super::effects::Written;

/// A batch's header and one record's lengths and deltas, at their longest.
const FRAMING: usize = 61 + 36;
const HEADER_FRAMING: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct TopicRules {
    pub partitions: i32,
    /// `max.message.bytes`, which the broker holds against a batch after compression.
    pub max_bytes: usize,
    pub compacted: bool,
    /// How far a record's timestamp may lie from the broker's clock.
    pub max_age_ms: i64,
    pub max_lead_ms: i64,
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
    /// For running without a cluster.
    pub const NONE: TopicRules = TopicRules {
        partitions: 1,
        max_bytes: usize::MAX,
        compacted: false,
        max_age_ms: i64::MAX,
        max_lead_ms: i64::MAX,
    };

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
        let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let headers: usize =
            record.headers().map(|header| header.name.len() + length(header.value) + HEADER_FRAMING).sum();
        let size = FRAMING + length(record.key) + length(record.value) + headers;
        if size > self.max_bytes && FRAMING + compressed_size(record) > self.max_bytes {
            return Err(Objection::TooLarge { size, limit: self.max_bytes });
        }
        Ok(())
    }
}

/// An estimate. If it proves too low, the broker refuses the record and the engine finds it.
#[cold]
fn compressed_size(record: &Written<'_>) -> usize {
    let headers = record.headers().flat_map(|header| [Some(header.name), header.value]);
    let parts: Vec<&[u8]> = [record.key, record.value].into_iter().chain(headers).flatten().collect();
    lz4_flex::block::compress(&parts.concat()).len()
}
