//! Asks Kafka for the offsets and the ends of the stages that lead to a clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::base::record::{NextOffset, Partition};
use crate::base::sync::lock;
use crate::kafka::{Bound, ClientError, Cluster, Committed, Connection, Isolation, Reader};
use crate::plan::{ChainSource, ChainStage, EventClock};
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::{PartitionFacts, Position, Survey, TimeReport, Tracker};

/// A client that is in no group sends no heartbeats, and so could go on asking a deposed coordinator for ever.
const CLIENT_LIFE: Duration = Duration::from_secs(60);

/// The questions that [`survey`] asks of Kafka about one group.
pub trait SurveyQueries {
    fn partition_count(&self, topic: &str) -> Result<i32, ClientError>;
    /// An end lies past any open transaction.
    fn ends(&self, partitions: &[Partition]) -> Result<Vec<NextOffset>, ClientError>;
    /// Returns the offsets as they stand, whether or not a transaction holds newer ones open.
    fn offsets(&self, partitions: &[Partition]) -> Result<Vec<Option<Committed>>, ClientError>;
}

pub struct Surveyor {
    connection: Connection,
    /// There is one for each group, from its first question on.
    clients: Mutex<BTreeMap<String, (Arc<Reader>, Instant)>>,
}

impl Surveyor {
    pub fn new(connection: &Connection) -> Surveyor {
        Surveyor { connection: connection.clone(), clients: Mutex::default() }
    }

    /// It waits for no open transaction, since an older offset only says less.
    pub fn survey(&self, clock: &EventClock) -> Result<Survey, ClientError> {
        survey(clock, |group| self.client(group).inspect(|client| client.drain_notices()))
    }

    /// Says how far the clock's input has got, for someone who does not follow it. `None` if a broker was behind.
    pub fn report(&self, clock: &Arc<EventClock>, now_ms: i64) -> Result<Option<TimeReport>, ClientError> {
        let mut tracker = Tracker::new(clock);
        // The first survey finds the newest time, and only a later one can vouch for that.
        tracker.take(self.survey(clock)?, now_ms);
        Ok(tracker.take(self.survey(clock)?, now_ms))
    }

    /// Closes the clients that have served their time. Call it now and then.
    pub fn tick(&self) {
        let mut clients = lock(&self.clients);
        let old = Vec::from_iter(clients.extract_if(.., |_, (_, since)| since.elapsed() > CLIENT_LIFE));
        // Closing a client takes a while, and surveys must not wait for that.
        drop(clients);
        drop(old);
    }

    fn client(&self, group: &str) -> Result<Arc<Reader>, ClientError> {
        let mut clients = lock(&self.clients);
        if clients.get(group).is_none_or(|(_, since)| since.elapsed() > 2 * CLIENT_LIFE) {
            let client = Reader::new(&self.connection, "onceflow", group, Isolation::Uncommitted)?;
            clients.insert(group.to_owned(), (Arc::new(client), Instant::now()));
        }
        Ok(Arc::clone(&clients[group].0))
    }
}

impl SurveyQueries for Arc<Reader> {
    fn partition_count(&self, topic: &str) -> Result<i32, ClientError> {
        Reader::partition_count(self, topic, Cluster::TIMEOUT)
    }

    fn ends(&self, partitions: &[Partition]) -> Result<Vec<NextOffset>, ClientError> {
        self.bounds(partitions, Bound::End, Cluster::TIMEOUT)
    }

    fn offsets(&self, partitions: &[Partition]) -> Result<Vec<Option<Committed>>, ClientError> {
        self.committed(partitions, Cluster::TIMEOUT)
    }
}

/// Asks about the stages in the order in which records pass them. Were a topic's end asked for first, its writer could
/// commit more records before its offset is read, and the time in that offset would apply without them. The simulator
/// plays that in `lag_never_changes_an_answer`.
pub fn survey<Q: SurveyQueries>(
    clock: &EventClock,
    client_of: impl Fn(&str) -> Result<Q, ClientError>,
) -> Result<Survey, ClientError> {
    let of_stage = |stage: &ChainStage| {
        let client = client_of(&stage.group)?;
        let facts = stage.sources.iter().map(|source| facts(&client, source)).collect::<Result<Vec<_>, _>>();
        facts
            .map_err(|it| it.within(&format!("cannot ask how far stage `{}` (group `{}`) is", stage.name, stage.group)))
    };
    clock.chain.iter().map(of_stage).collect()
}

/// A topic that does not exist holds nothing back, as when only a later stage has been deployed.
fn facts(client: &impl SurveyQueries, source: &ChainSource) -> Result<Vec<PartitionFacts>, ClientError> {
    let partitions = match client.partition_count(&source.topic) {
        Err(error) if error.is_unknown_topic() => return Ok(Vec::new()),
        count => Partition::all(&source.topic, count?),
    };
    let ends = client.ends(&partitions)?;
    // Metadata that cannot be read vouches for nothing.
    let position = |Committed { next, metadata }| {
        Some(Position { next, offset_metadata: OffsetMetadata::decode(&metadata).ok()? })
    };
    let committed = client.offsets(&partitions)?.into_iter().map(|it| it.and_then(position));
    Ok(ends.into_iter().zip(committed).map(|(end, committed)| PartitionFacts { end, committed }).collect())
}
