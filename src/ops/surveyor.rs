//! Asks Kafka for the offsets and the ends of the stages that lead to a clock.

use std::sync::Arc;

use crate::base::record::{NextOffset, Partition};
use crate::kafka::{Bound, ClientError, Cluster, Committed, Isolation, SharedClients};
use crate::plan::{ChainSource, ChainStage, EventClock};
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::{PartitionFacts, Position, Survey, TimeReport, Tracker};

/// The questions that [`survey`] asks of Kafka about one group.
pub trait SurveyQueries {
    fn partition_count(&self, topic: &str) -> Result<i32, ClientError>;
    /// An end lies past any open transaction.
    fn ends(&self, partitions: &[Partition]) -> Result<Vec<NextOffset>, ClientError>;
    /// Returns the offsets as they stand, whether or not a transaction holds newer ones open.
    fn offsets(&self, partitions: &[Partition]) -> Result<Vec<Option<Committed>>, ClientError>;
}

pub struct Surveyor {
    clients: Arc<SharedClients>,
}

struct GroupSurvey<'s> {
    clients: &'s SharedClients,
    group: String,
}

impl Surveyor {
    pub fn new(clients: &Arc<SharedClients>) -> Surveyor {
        Surveyor { clients: Arc::clone(clients) }
    }

    /// It waits for no open transaction, since an older offset only says less.
    pub fn survey(&self, clock: &EventClock) -> Result<Survey, ClientError> {
        survey(clock, |group| Ok(GroupSurvey { clients: &self.clients, group: group.to_owned() }))
    }

    /// Says how far the clock's input has got, for someone who does not follow it. `None` if a broker was behind.
    pub fn report(&self, clock: &Arc<EventClock>, now_ms: i64) -> Result<Option<TimeReport>, ClientError> {
        let mut tracker = Tracker::new(clock);
        // The first survey finds the newest time, and only a later one can vouch for that.
        tracker.take(self.survey(clock)?, now_ms);
        Ok(tracker.take(self.survey(clock)?, now_ms))
    }
}

impl SurveyQueries for GroupSurvey<'_> {
    fn partition_count(&self, topic: &str) -> Result<i32, ClientError> {
        self.clients.partition_count(topic, Cluster::TIMEOUT)
    }

    fn ends(&self, partitions: &[Partition]) -> Result<Vec<NextOffset>, ClientError> {
        self.clients.bounds(partitions, Bound::End, Isolation::Uncommitted)
    }

    fn offsets(&self, partitions: &[Partition]) -> Result<Vec<Option<Committed>>, ClientError> {
        self.clients.groups.committed((&self.group, partitions), Isolation::Uncommitted, Cluster::TIMEOUT)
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
