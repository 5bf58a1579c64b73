//! A leader that is cut off from its peers and the controller goes on answering its clients, and names the end that its
//! log had then. librdkafka 2.16.0 asks the leader that it has cached for offsets, and looks for another only after an
//! error. It also takes its metadata from the broker that it has used last, which may be that very one.
//!
//! Event time would then pass records that only the new leader has, a lookup would miss their rows, and their marks would
//! be pruned. So before it asks for an end, a client hears from two brokers. One of them is not the one that was cut off, and
//! `rd_kafka_metadata_cache_topic_update_merge_partitions` keeps the leader with the higher epoch, whichever answers last.
//! The fault campaign plays this, as `BrokerCutOff`.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::base::record::Partition;
use crate::base::sync::lock;
use crate::kafka::ClientError;
use crate::kafka::native::Native;

const WITNESSES: usize = 2;
const LIST_LIFE: Duration = Duration::from_secs(10);
/// A new list comes from one broker, which may be frozen. After this long the old list has to do.
const LIST_WAIT: Duration = Duration::from_millis(250);

/// The brokers that a client asks, and when it last tried to list them.
#[derive(Default)]
pub struct Witnesses(Mutex<Option<(Vec<i32>, Instant)>>);

impl Witnesses {
    /// Returns once the client knows of every change of these partitions' leaders that either of two brokers knows of.
    pub fn hear(
        &self,
        native: &Native<BaseConsumer>,
        partitions: &[Partition],
        wait: Duration,
    ) -> Result<(), ClientError> {
        let topics = Vec::from_iter(BTreeSet::from_iter(partitions.iter().map(|partition| &*partition.topic)));
        let Some(first) = topics.first() else { return Ok(()) };
        let brokers = self.list(native, first, wait)?;
        if brokers.len() < WITNESSES {
            return Ok(());
        }
        native.hear_of_topics(&topics, (&brokers, WITNESSES), wait).inspect_err(|_| *lock(&self.0) = None)
    }

    fn list(&self, native: &Native<BaseConsumer>, topic: &str, wait: Duration) -> Result<Vec<i32>, ClientError> {
        // One more is asked than must answer, so that a broker that is down holds nothing up.
        let ask = |wait| {
            let metadata = native.client.fetch_metadata(Some(topic), wait);
            metadata.map(|it| Vec::from_iter(it.brokers().iter().map(|broker| broker.id()).take(WITNESSES + 1)))
        };
        let known = lock(&self.0).clone();
        let brokers = match known {
            Some((brokers, listed)) if listed.elapsed() < LIST_LIFE => return Ok(brokers),
            Some((brokers, _)) => ask(LIST_WAIT).unwrap_or(brokers),
            None => ask(wait)?,
        };
        *lock(&self.0) = Some((brokers.clone(), Instant::now()));
        Ok(brokers)
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;

    use super::*;
    use crate::kafka::{Connection, settings};

    #[test]
    fn two_brokers_must_answer_and_a_third_need_not() {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic("in", 1, 3).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let client = settings::consumer(&connection, "probe").set("group.id", "g").create().unwrap();
        let native = Native::new(client, BaseConsumer::client);
        let (patience, stalled) = (Duration::from_secs(60), Duration::from_secs(600));
        let witnesses = Witnesses::default();
        let hear = |wait| witnesses.hear(&native, &Partition::all("in", 1), wait);
        hear(patience).unwrap();
        cluster.broker_round_trip_time(1, stalled).unwrap();
        hear(patience).unwrap();
        cluster.broker_round_trip_time(2, stalled).unwrap();
        assert!(hear(Duration::from_millis(300)).is_err_and(|error| error.is_unanswered()));
    }
}
