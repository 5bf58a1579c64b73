//! Tiers keep records for ever, so that none expires while it waits. This deletes those that have settled.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::record::{NextOffset, Partition};
use crate::base::sync::lock;
use crate::kafka::{ClientError, Cluster};
use crate::stored::offset_metadata::TierPosition;

#[derive(Default)]
pub struct Trimmer {
    /// Holds committed positions, each with its topic's id.
    due: Mutex<BTreeMap<Partition, (String, NextOffset)>>,
    has_warned: AtomicBool,
}

impl Trimmer {
    pub fn note(&self, tier: &TierPosition, partition: i32) {
        lock(&self.due).insert(Partition::new(&tier.topic, partition), (tier.id.clone(), NextOffset(tier.next)));
    }

    /// What it cannot delete now goes with the next records that settle there.
    pub fn trim(&self, cluster: &Cluster) {
        let due = std::mem::take(&mut *lock(&self.due));
        let trim = || -> Result<(), ClientError> {
            let topics = cluster.topics(due.keys().map(|partition| &*partition.topic))?;
            // In a topic that was created again, those offsets hold other records, which still wait.
            let same =
                due.iter().filter(|(partition, (id, _))| topics.get(&*partition.topic).is_some_and(|now| now.is(id)));
            cluster.delete_before(same.map(|(partition, (_, next))| (partition, *next)))
        };
        if !due.is_empty()
            && let Err(error) = trim()
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(cause = %error, "cannot delete settled records from the retry topics, which will grow");
        }
    }
}
