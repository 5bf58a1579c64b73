//! librdkafka 2.16.0 keeps looking for the coordinator of a `DescribeConsumerGroups` that has timed out, and frees that
//! request twice when it finds it. It also goes on asking a coordinator that has moved. We know of no upstream issue.
//!
//! So groups are described by a client of their own, which lasts only as long as it gets answers.
//! `a_coordinator_that_comes_back_finds_no_question_left` plays the crash.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::closing::{close_in_background, patience, without_retries};
use crate::base::sync::lock;
use crate::kafka::native::{GroupDescription, Native};
use crate::kafka::{ClientError, Connection, notices, settings};

pub struct Describer {
    config: ClientConfig,
    idle: Mutex<Option<Native<BaseProducer>>>,
}

impl Describer {
    pub fn new(connection: &Connection) -> Describer {
        Describer { config: without_retries(settings::admin(connection)), idle: Mutex::default() }
    }

    pub fn describe(&self, group: &str, wait: Duration) -> Result<GroupDescription, ClientError> {
        let (mut kept, deadline, mut attempt) = (lock(&self.idle).take(), Instant::now() + wait, 0);
        loop {
            let (is_kept, left) = (kept.is_some(), deadline.saturating_duration_since(Instant::now()));
            let client =
                kept.take().map_or_else(|| self.config.create().map(|it| Native::new(it, BaseProducer::client)), Ok)?;
            match self.ask(client, group, left.min(patience(attempt))) {
                Err(error) if error.code == Code::NotCoordinator && is_kept => {}
                Err(error) if error.is_unanswered() && left > patience(attempt) => attempt += 1,
                answer => return answer,
            }
        }
    }

    fn ask(&self, client: Native<BaseProducer>, group: &str, wait: Duration) -> Result<GroupDescription, ClientError> {
        while let Some(event) = client.poll(Duration::ZERO) {
            notices::log(&event.content());
        }
        let described = match client.describe_group(group, wait) {
            Err(error) if error.code == Code::GroupIdNotFound => Ok(GroupDescription::default()),
            described => described,
        };
        let spare = if described.is_ok() { lock(&self.idle).replace(client) } else { Some(client) };
        spare.into_iter().for_each(close_in_background);
        described
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::{MockCluster, MockCoordinator};
    use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

    use super::*;

    /// A new cluster has none until it has created the topic for its groups.
    #[test]
    fn a_group_is_described_once_it_has_a_coordinator() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.request_errors(Api::FindCoordinator, &[Answer::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE; 2]);
        let describer = Describer::new(&Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() });
        // The mock cannot describe groups, but the client finds that out only at the coordinator.
        assert!(describer.describe("g", Duration::from_secs(120)).is_err_and(|error| !error.is_unanswered()));
    }

    /// With a client that is kept past its own time-out, this aborts.
    #[test]
    fn a_coordinator_that_comes_back_finds_no_question_left() {
        let cluster = MockCluster::new(2).unwrap();
        cluster.coordinator(MockCoordinator::Group("g".to_owned()), 2).unwrap();
        cluster.broker_down(2).unwrap();
        let describer = Describer::new(&Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() });
        for millis in [0, 1, 5, 20, 300] {
            assert!(describer.describe("g", Duration::from_millis(millis)).is_err_and(|error| error.is_unanswered()));
        }
        cluster.broker_up(2).unwrap();
        std::thread::sleep(Duration::from_millis(1500));
        assert!(lock(&describer.idle).is_none());
    }
}
