//! librdkafka 2.16.0 looks a partition's leader up in its cached metadata when it is asked for offsets. It refuses a
//! partition that was added since then, and does not refresh the cache for that. We know of no upstream issue.
//!
//! The tests in `tests/kafka/growth.rs` run `status` while topics grow, and meet this only if the timing is right. So
//! read `rd_kafka_topic_partition_list_get_leaders` of a new version before removing the workaround.

use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::base::record::Partition;

/// Call this before asking again. If it fails, so does that question, which then reports the cause.
pub fn refresh(client: &BaseConsumer, partitions: &[Partition], deadline: Instant) {
    for of_topic in partitions.chunk_by(|one, other| one.topic == other.topic) {
        _ = client.fetch_metadata(Some(&of_topic[0].topic), deadline.saturating_duration_since(Instant::now()));
    }
}
