//! Finds a log's end by writing to it. A leader that was deposed while it stood still names an end from its past when
//! it is asked, but it cannot have a record acknowledged.

use std::time::Duration;

use rdkafka::producer::{BaseProducer, Producer as _};

use super::native::{Content, Native};
use super::{ClientError, Connection, Outgoing, settings};
use crate::base::record::{NextOffset, Partition};

/// Appends a tombstone to a compacted partition. Whatever was written before this call lies before the offset returned.
pub fn write_barrier(connection: &Connection, partition: &Partition) -> Result<NextOffset, ClientError> {
    let mut producer = Native::new(settings::barrier(connection).create()?, BaseProducer::client);
    producer.add_topic(&partition.topic)?;
    producer.produce(Outgoing::new((0, Some(partition.number)), Some(b"barrier"), None, &[]))?;
    // This ends, since the record's time-out is reported too.
    loop {
        match producer.poll(Duration::from_secs(1)).as_ref().map(|event| event.content()) {
            Some(Content::Delivered(offset)) => return Ok(NextOffset(offset + 1)),
            Some(Content::Undelivered(cause, _)) => return Err(cause),
            _ => {}
        }
    }
}
