//! Finds a log's end by writing to it. A leader that was deposed while it stood still names an end from its past when
//! it is asked, but it cannot have a record acknowledged.

use std::sync::OnceLock;
use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message as _};

use super::{ClientError, settings};
use crate::base::record::{NextOffset, Partition};
use crate::kafka::Connection;

const KEY: &str = "barrier";

/// Appends a tombstone to a compacted partition. Whatever was written before this call lies before the offset returned.
pub fn write_barrier(connection: &Connection, partition: &Partition) -> Result<NextOffset, ClientError> {
    let producer: BaseProducer<BarrierDelivery> =
        settings::barrier(connection).create_with_context(BarrierDelivery::default())?;
    let tombstone = BaseRecord::<str, ()>::to(&partition.topic).partition(partition.number).key(KEY);
    producer.send(tombstone).map_err(|(error, _)| error)?;
    // Its time-out is reported too.
    loop {
        producer.poll(Duration::from_millis(2));
        if let Some(end) = producer.context().0.get() {
            return end.clone();
        }
    }
}

#[derive(Default)]
struct BarrierDelivery(OnceLock<Result<NextOffset, ClientError>>);

impl ClientContext for BarrierDelivery {}

impl ProducerContext for BarrierDelivery {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        _ = self.0.set(match result {
            Ok(written) => Ok(NextOffset(written.offset() + 1)),
            Err((error, _)) => Err(error.clone().into()),
        });
    }
}
