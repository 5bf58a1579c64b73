//! The clients through which any number of stages ask about logs and groups. Each is made when it is first needed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Bound, ClientError, Cluster, Connection, GroupQueries, Isolation, Reader};
use crate::base::record::{NextOffset, Partition};
use crate::base::sync::lock;

/// A look at a partition should not fetch megabytes of it.
const SMALL_FETCHES: [(&str, &str); 4] = [
    ("max.partition.fetch.bytes", "65536"),
    ("queued.max.messages.kbytes", "1024"),
    ("queued.min.messages", "2000"),
    ("fetch.wait.max.ms", "10"),
];

pub struct SharedClients {
    pub groups: GroupQueries,
    connection: Connection,
    /// These fetch nothing, so no question waits behind a fetch.
    probes: ByIsolation,
    /// These wait to be lent.
    spares: ByIsolation,
}

type ByIsolation = [Mutex<Option<Arc<Reader>>>; 2];

impl SharedClients {
    pub fn new(connection: &Connection) -> Arc<SharedClients> {
        let (groups, mut connection, (probes, spares)) =
            (GroupQueries::new(connection), connection.clone(), Default::default());
        connection.consumer.extend(SMALL_FETCHES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Arc::new(SharedClients { groups, connection, probes, spares })
    }

    /// Under [`Isolation::Committed`], a log ends where its first open transaction begins.
    pub fn bounds(
        &self,
        partitions: &[Partition],
        bound: Bound,
        isolation: Isolation,
    ) -> Result<Vec<NextOffset>, ClientError> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        self.probe(isolation)?.bounds(partitions, bound, Cluster::TIMEOUT)
    }

    /// Returns the count as one broker has it now.
    pub fn partition_count(&self, topic: &str, wait: Duration) -> Result<i32, ClientError> {
        self.probe(Isolation::Committed)?.partition_count(topic, wait)
    }

    /// Lends a reader that nobody else uses meanwhile. Unless `read` fails, it must stop what it starts.
    pub fn with_reader<T, E: From<ClientError>>(
        &self,
        isolation: Isolation,
        read: impl FnOnce(&Arc<Reader>) -> Result<T, E>,
    ) -> Result<T, E> {
        let spare = lock(&self.spares[isolation as usize]).take();
        let reader = spare.map_or_else(|| self.new_reader(isolation), Ok)?;
        reader.drain_notices();
        let result = read(&reader)?;
        let surplus = lock(&self.spares[isolation as usize]).replace(reader);
        // Closing takes a while, and must not hold the lock.
        drop(surplus);
        Ok(result)
    }

    /// This must be called now and then, or the clients' reports pile up.
    pub fn drain_notices(&self) {
        self.groups.drain_notices();
        self.probes.iter().chain(&self.spares).for_each(|it| lock(it).iter().for_each(|it| it.drain_notices()));
    }

    fn probe(&self, isolation: Isolation) -> Result<Arc<Reader>, ClientError> {
        match &mut *lock(&self.probes[isolation as usize]) {
            Some(probe) => Ok(Arc::clone(probe)),
            none => Ok(Arc::clone(none.insert(self.new_reader(isolation)?))),
        }
    }

    fn new_reader(&self, isolation: Isolation) -> Result<Arc<Reader>, ClientError> {
        Reader::without_group(&self.connection, isolation).map(Arc::new)
    }
}
