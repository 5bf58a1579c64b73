//! Asks for the offsets and the members of any number of groups, through one client that joins none.
//!
//! That client is a consumer, since librdkafka 2.16.0 reads a null pointer if any other is told that a group's offsets
//! have moved to another coordinator. It is replaced after a failure, for the reasons in `quirks::describe_groups`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::Native;
use super::quirks::closing::{close_in_background, patience, without_retries};
use super::{ClientError, Committed, Connection, Isolation, notices, settings};
use crate::base::record::Partition;
use crate::base::sync::lock;

/// A client that is in no group sends no heartbeats, and so could go on asking a deposed coordinator for ever.
const CLIENT_LIFE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct GroupQueries {
    connection: Connection,
    current: Mutex<Option<Arc<QueryClient>>>,
}

struct QueryClient {
    /// It is taken only to be closed.
    native: Option<Native<BaseConsumer>>,
    since: Instant,
}

/// A partition without an offset is left out.
pub type OffsetsByPartition = BTreeMap<Partition, Committed>;

impl GroupQueries {
    pub fn new(connection: &Connection) -> GroupQueries {
        GroupQueries { connection: connection.clone(), current: Mutex::default() }
    }

    /// Under [`Isolation::Committed`], it waits until no transaction holds one of the offsets open.
    pub fn committed(
        &self,
        (group, partitions): (&str, &[Partition]),
        isolation: Isolation,
        wait: Duration,
    ) -> Result<Vec<Option<Committed>>, ClientError> {
        let offsets = self.offsets(&[(group, BTreeSet::from_iter(partitions.iter().cloned()))], isolation, wait)?;
        Ok(partitions.iter().map(|partition| offsets[0].get(partition).cloned()).collect())
    }

    /// Does the same for several groups, in the time of one.
    pub fn offsets(
        &self,
        groups: &[(&str, BTreeSet<Partition>)],
        isolation: Isolation,
        wait: Duration,
    ) -> Result<Vec<OffsetsByPartition>, ClientError> {
        let asked = Vec::from_iter(groups.iter().filter(|it| !it.1.is_empty()).map(|it| (it.0, &it.1)));
        let list = |client: &Native<_>, wait| client.list_offsets(&asked, isolation == Isolation::Committed, wait);
        let mut answers = self.ask(asked.first().map(|it| it.0), wait, list)?.into_iter();
        let answer = |(_, partitions): &(_, BTreeSet<_>)| if partitions.is_empty() { None } else { answers.next() };
        Ok(groups.iter().map(answer).map(Option::unwrap_or_default).collect())
    }

    /// Returns the client ids of each group's members.
    pub fn members(&self, groups: &[&str], wait: Duration) -> Result<Vec<Vec<String>>, ClientError> {
        self.ask(groups.first().copied(), wait, |client, wait| {
            let clients = client.describe_groups(groups, wait)?.into_iter().map(|answer| match answer {
                Err(error) if error.code == Code::GroupIdNotFound => Ok(Vec::new()),
                answer => answer.map(|described| described.clients),
            });
            Ok(clients.collect())
        })
    }

    /// Takes the client's reports, or closes it once it has served its time.
    pub fn drain_notices(&self) {
        let mut current = lock(&self.current);
        current.take_if(|client| client.since.elapsed() > CLIENT_LIFE);
        while let Some(event) = current.as_ref().and_then(|client| client.native().poll(Duration::ZERO)) {
            notices::log(&event.content());
        }
    }

    /// `group` is the first of those that the question is about, if there are any.
    fn ask<T>(
        &self,
        group: Option<&str>,
        wait: Duration,
        question: impl Fn(&Native<BaseConsumer>, Duration) -> Result<Vec<Result<T, ClientError>>, ClientError>,
    ) -> Result<Vec<T>, ClientError> {
        let (Some(group), deadline) = (group, Instant::now() + wait) else { return Ok(Vec::new()) };
        let mut unanswered = 0;
        loop {
            let (client, left) = (self.client(group)?, deadline.saturating_duration_since(Instant::now()));
            let answers = question(client.native(), left.min(patience(unanswered)));
            let error = match answers.and_then(|answers| answers.into_iter().collect()) {
                Ok(answers) => return Ok(answers),
                Err(error) => error,
            };
            let is_busy = matches!(error.code, Code::CoordinatorLoadInProgress | Code::UnstableOffsetCommit);
            let has_moved = matches!(error.code, Code::NotCoordinator | Code::CoordinatorNotAvailable);
            unanswered += u32::from(error.is_unanswered());
            let asks_again =
                (is_busy || has_moved || error.is_unreachable()) && Instant::now() + RETRY_PAUSE < deadline;
            if !(asks_again && is_busy) {
                lock(&self.current).take_if(|current| Arc::ptr_eq(current, &client));
            }
            if !asks_again {
                return Err(error);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn client(&self, group: &str) -> Result<Arc<QueryClient>, ClientError> {
        self.drain_notices();
        match &mut *lock(&self.current) {
            Some(client) => Ok(Arc::clone(client)),
            none => {
                let mut config = without_retries(settings::consumer(&self.connection, "onceflow"));
                let client = config.set("group.id", group).create()?;
                let native = Some(Native::new(client, BaseConsumer::client));
                Ok(Arc::clone(none.insert(Arc::new(QueryClient { native, since: Instant::now() }))))
            }
        }
    }
}

impl QueryClient {
    fn native(&self) -> &Native<BaseConsumer> {
        self.native.as_ref().expect("it has not been dropped")
    }
}

impl Drop for QueryClient {
    fn drop(&mut self) {
        close_in_background(self.native.take());
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::consumer::CommitMode;
    use rdkafka::mocking::{MockCluster, MockCoordinator};
    use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

    use super::*;
    use crate::kafka::offset_list;

    const PATIENCE: Duration = Duration::from_secs(180);

    #[test]
    fn each_group_has_its_own_offsets_even_while_its_coordinator_loads_or_moves() {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic("in", 2, 1).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let partitions = Partition::all("in", 2);
        for (group, offset) in [("a", 3), ("b", 7)] {
            cluster.coordinator(MockCoordinator::Group(group.to_owned()), 1).unwrap();
            let writer: BaseConsumer = settings::consumer(&connection, "w").set("group.id", group).create().unwrap();
            let list = offset_list([(&partitions[1], rdkafka::Offset::Offset(offset))]).unwrap();
            writer.commit(&list, CommitMode::Sync).unwrap();
        }
        let (queries, all) = (GroupQueries::new(&connection), BTreeSet::from_iter(partitions));
        let ask = || {
            let groups = [("a", all.clone()), ("idle", BTreeSet::new()), ("b", all.clone())];
            let offsets = queries.offsets(&groups, Isolation::Uncommitted, PATIENCE).unwrap();
            Vec::from_iter(offsets.iter().map(|it| Vec::from_iter(it.iter().map(|(at, it)| (at.number, it.next.0)))))
        };
        let expected = [vec![(1, 3)], vec![], vec![(1, 7)]];
        assert_eq!(ask(), expected);
        cluster.request_errors(Api::OffsetFetch, &[Answer::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS]);
        assert_eq!(ask(), expected);
        cluster.coordinator(MockCoordinator::Group("b".to_owned()), 2).unwrap();
        assert_eq!(ask(), expected);
    }
}
