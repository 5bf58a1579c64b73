//! Workarounds for librdkafka, one to a file. Each names the version that needs it, any upstream issue that we know of,
//! and the test that holds a new version to it. Read them all again when `rdkafka-sys` is upgraded.

pub mod batch_spin;
pub mod closing;
pub mod deposed_leaders;
pub mod describe_groups;
pub mod fetch_size;
pub mod hanging_offsets;
pub mod lost_brokers;
pub mod recreated_topics;
pub mod resends;
pub mod stale_metadata;
