//! A relayed row is in the stage's topic alone, so Kafka must not delete it by age. This deletes the old rows that have
//! settled.

use std::time::{Duration, Instant};

use super::{Relay, STANDBY_PAUSE};
use crate::base::record::{self, Partition};
use crate::kafka::{Bound, ClientError, Cluster, Isolation, Reader};
use crate::plan::Outbox;

const INTERVAL: Duration = Duration::from_secs(600);

impl Relay {
    /// Trims at once, and then now and again until it is told to stop.
    pub(super) fn keep_trimming(&self) {
        loop {
            if let Err(error) = self.trim() {
                let stage = &self.run.stage.name;
                tracing::warn!(stage, cause = %error, "cannot delete settled rows from the outbox's topic for now");
            }
            let trimmed = Instant::now();
            while trimmed.elapsed() < INTERVAL {
                if self.is_stopping() {
                    return;
                }
                std::thread::sleep(STANDBY_PAUSE);
            }
        }
    }

    fn trim(&self) -> Result<(), ClientError> {
        let (stage, cluster) = (&self.run.stage, &self.run.cluster);
        let topic = &stage.source.topics[0].name;
        let facts = cluster.existing(topic)?;
        if facts.retention_ms().is_some() {
            return Ok(());
        }
        // The first release deleted no rows, so a stage that began under it may be keeping its history on purpose.
        let Some(keep) = self.outbox.keep.or(self.run.manifest.since.map(|_| Outbox::DEFAULT_KEEP)) else {
            tracing::warn!(stage = stage.name, topic, "the outbox's topic keeps every row; set `from.outbox.keep`");
            return Ok(());
        };
        let partitions = Partition::all(topic, facts.partitions);
        let reader = Reader::new(&cluster.connection, &stage.id, &stage.group, Isolation::Uncommitted)?;
        let oldest_kept = Bound::Time(record::now_ms() - keep.as_millis() as i64);
        let recent = reader.bounds(&partitions, oldest_kept, Cluster::TIMEOUT)?;
        let settled = reader.committed(&partitions, Cluster::TIMEOUT)?;
        let limits = recent.into_iter().zip(settled).map(|(recent, settled)| Some(recent.min(settled?.next)));
        let ends = partitions.iter().zip(limits).filter_map(|(partition, limit)| Some((partition, limit?)));
        cluster.delete_before(ends.filter(|(_, limit)| limit.0 > 0))
    }
}
