//! The calls that [`lost_brokers`](crate::kafka::quirks::lost_brokers) needs.

use super::*;
use crate::kafka::quirks::lost_brokers::Bootstrap;

impl Bootstrap for Owned<rd_kafka_t> {
    fn knows_a_broker(&self) -> bool {
        let mut count = 0;
        unsafe { rd_kafka_mem_free(self.0, rd_kafka_brokers_learned_ids(self.0, &mut count).cast()) };
        count > 0
    }

    fn add_bootstrap_brokers(&self) {
        if let Some(brokers) = setting(self, "bootstrap.servers").and_then(|it| c_string(&it).ok()) {
            unsafe { rd_kafka_brokers_add(self.0, brokers.as_ptr()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rdkafka::ClientConfig;
    use rdkafka::consumer::Consumer;
    use rdkafka::producer::{BaseProducer, Producer as _};

    use super::*;
    use crate::kafka::{Connection, Outgoing, Produce, Producer, settings};

    const PATIENCE: Duration = Duration::from_secs(60);
    const RECORDS: usize = 100;

    fn wait_until(what: &str, holds: impl Fn() -> bool) {
        let began = Instant::now();
        while !holds() {
            assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn a_client_finds_the_cluster_again_after_metadata_that_named_no_broker() {
        // Only a cluster that belongs to a client shows its pointer.
        let host: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
        let cluster = host.client().mock_cluster().unwrap();
        let raw = unsafe { rd_kafka_handle_mock_cluster(host.client().native_ptr()) };
        cluster.create_topic("in", 1, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let mut producer = Producer::new(&connection, None, &["in".to_owned()], 1 << 20).unwrap();
        (0..RECORDS).for_each(|_| producer.send(|| Outgoing::new((0, Some(0)), None, None, &[])).unwrap());
        producer.flush().unwrap();

        // The records keep their broker's thread alive. They also fill the queue, since the mock would crash on a fetch
        // from a partition without a leader.
        let mut config = settings::consumer(&connection, "r");
        let reader = NativeReader::new(config.set("queued.min.messages", RECORDS.to_string()).create().unwrap());
        reader.start(&Partition::new("in", 0), 0).unwrap();
        wait_until("the queue is full", || reader.queued() >= RECORDS);
        let brokers = || {
            let metadata = reader.native.client.fetch_metadata(Some("in"), Duration::from_secs(1));
            metadata.ok().map(|metadata| metadata.brokers().len())
        };

        unsafe { rd_kafka_mock_broker_remove_from_metadata(raw, 1) };
        wait_until("the client has dropped it", || brokers() != Some(1) && !reader.native.handle.knows_a_broker());
        unsafe { rd_kafka_mock_broker_add(raw, 2) };
        wait_until("the client hears of the new broker", || brokers() == Some(1));
    }
}
