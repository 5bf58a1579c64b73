//! The Kafka boundary: narrow clients, with librdkafka's errors sorted by what must happen next.

mod appender;
mod barrier;
mod cluster;
mod error;
mod group_queries;
pub mod login;
mod member;
mod native;
mod notices;
mod producer;
mod quirks;
mod reader;
mod session;
pub mod settings;
mod shared_clients;
pub mod topic_id;
mod traffic;

pub use appender::Appender;
pub use barrier::write_barrier;
pub use cluster::{Bound, Cluster, Coverage, NewTopic, TopicFacts};
pub use error::{ClientError, CommitError, ConnectError};
pub use group_queries::{GroupQueries, OffsetsByPartition};
pub use member::{Member, MemberCommand, MemberEvent, MemberIdentity, MemberMetadata, Offsets, Rebalance};
#[cfg(target_os = "linux")]
pub use native::widen_futex_table;
pub use native::{Generation, Message, partition_of};
pub use producer::{Outgoing, Producer};
pub use quirks::closing::close_in_background;
pub use reader::{Committed, Fetch, Isolation, Reader};
pub use session::{GroupOffsets, Produce, TxnSession};
pub use settings::Connection;
pub use shared_clients::SharedClients;
pub use traffic::Traffic;

use rdkafka::{Offset, TopicPartitionList};

use crate::base::record::Partition;

/// Where a group begins to read a partition for which it has no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Milliseconds since the epoch.
    Time(i64),
    Committed,
}

fn offset_list<'p>(
    offsets: impl IntoIterator<Item = (&'p Partition, Offset)>,
) -> Result<TopicPartitionList, ClientError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}
