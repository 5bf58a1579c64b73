//! What a producer has been through, from its events and librdkafka's statistics.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::time::Duration;

use serde::Deserialize;

use super::native::Content;

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// This counts failed connections and deliveries.
    pub errors: u64,
    /// This counts only requests that hold no records. librdkafka takes the others apart, and queues their records
    /// again.
    pub retries: u64,
    pub resent_records: u64,
    /// These count the requests that were answered, and how long they took together.
    pub requests: u64,
    pub waited: Duration,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Traffic) {
        self.errors += more.errors;
        self.retries += more.retries;
        self.resent_records += more.resent_records;
        self.requests += more.requests;
        self.waited += more.waited;
    }
}

#[derive(Default)]
pub struct Meter {
    /// This has gathered since it was last taken.
    pub traffic: Traffic,
    /// These count over the client's life, as the statistics do.
    retries: u64,
    resent_records: u64,
}

#[derive(Deserialize)]
struct Statistics {
    brokers: HashMap<String, BrokerStatistics>,
    topics: HashMap<String, TopicStatistics>,
}

#[derive(Deserialize)]
struct BrokerStatistics {
    txretries: u64,
    rtt: RollingStatistics,
}

/// It covers the time since the last statistics, in microseconds.
#[derive(Deserialize)]
struct RollingStatistics {
    sum: u64,
    cnt: u64,
}

#[derive(Deserialize)]
struct TopicStatistics {
    partitions: HashMap<String, Queue>,
}

/// The records that it was given, and that it has sent.
#[derive(Deserialize)]
struct Queue {
    msgs: u64,
    txmsgs: u64,
}

impl Meter {
    pub fn note(&mut self, content: &Content) {
        match content {
            // Errors are counted from events, since a producer that fails is replaced before its next statistics.
            Content::Error(..) | Content::Undelivered(..) => self.traffic.errors += 1,
            Content::Statistics(json) => match serde_json::from_str(json) {
                Ok(statistics) => self.read(&statistics),
                Err(error) => tracing::debug!(cause = %error, "cannot read the producer's statistics"),
            },
            _ => {}
        }
    }

    fn read(&mut self, Statistics { brokers, topics }: &Statistics) {
        for BrokerStatistics { rtt, .. } in brokers.values() {
            self.traffic.requests += rtt.cnt;
            self.traffic.waited += Duration::from_micros(rtt.sum);
        }
        // A broker that is forgotten takes its count along.
        let retries: u64 = brokers.values().map(|broker| broker.txretries).sum();
        self.traffic.retries += retries.saturating_sub(std::mem::replace(&mut self.retries, retries));
        // Records that are still queued hide as many that were sent twice, until a later look.
        let queues = topics.values().flat_map(|topic| topic.partitions.values());
        let resent = queues.map(|queue| queue.txmsgs.saturating_sub(queue.msgs)).sum::<u64>().max(self.resent_records);
        self.traffic.resent_records += resent - std::mem::replace(&mut self.resent_records, resent);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

    use super::*;
    use crate::kafka::Connection;
    use crate::kafka::{Outgoing, Produce, Producer};

    const PATIENCE: Duration = Duration::from_secs(180);

    /// The statistics come in their own time.
    fn traffic_once_resent(producer: &mut Producer) -> Traffic {
        let (mut traffic, began) = (producer.take_traffic(), Instant::now());
        while traffic.resent_records == 0 {
            assert!(began.elapsed() < PATIENCE, "{traffic:?}");
            std::thread::sleep(Duration::from_millis(10));
            producer.serve().unwrap();
            traffic += producer.take_traffic();
        }
        traffic
    }

    #[test]
    fn a_record_that_is_sent_again_is_a_retry_and_one_that_is_refused_an_error() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("out", 1, 1).unwrap();
        let producer = [("statistics.interval.ms".to_owned(), "20".to_owned())].into();
        let connection = Connection { brokers: cluster.bootstrap_servers(), producer, ..Connection::default() };
        let mut producer = Producer::new(&connection, None, &["out".to_owned()], 1000).unwrap();
        let send = |producer: &mut Producer, answer| {
            cluster.request_errors(Api::Produce, &[answer]);
            producer.send(|| Outgoing::new((0, Some(0)), None, Some(b"1"), &[]))?;
            producer.flush()
        };

        send(&mut producer, Answer::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS).unwrap();
        let traffic = traffic_once_resent(&mut producer);
        assert_eq!((traffic.resent_records, traffic.errors), (1, 0));
        assert!(traffic.requests > 0 && !traffic.waited.is_zero());

        send(&mut producer, Answer::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE).unwrap_err();
        let traffic = producer.take_traffic();
        assert_eq!((traffic.resent_records, traffic.errors), (0, 1));
    }
}
