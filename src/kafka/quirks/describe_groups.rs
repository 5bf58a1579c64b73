//! librdkafka 2.16.0 keeps looking for the coordinator of a `DescribeConsumerGroups` that has timed out, and frees that
//! request twice when it finds it. It also goes on asking a coordinator that has moved. We know of no upstream issue.
//!
//! So groups are described by a client of their own, which lasts only as long as it gets answers.
//! `a_coordinator_that_comes_back_finds_no_question_left` plays the crash.

use std::sync::Mutex;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::closing::{close_in_background, without_retries};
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
        let kept = lock(&self.idle).take();
        match kept.map(|client| self.ask(client, group, wait)) {
            Some(Err(error)) if error.code == Code::NotCoordinator => {}
            Some(answer) => return answer,
            None => {}
        }
        self.ask(Native::new(self.config.create()?, BaseProducer::client), group, wait)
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

    use super::*;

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
