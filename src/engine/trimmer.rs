//! Tiers keep records for ever, so that none expires while it waits. This deletes those that have settled.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::record::{NextOffset, Partition};
use crate::kafka::{ClientError, Cluster};
use crate::stored::offset_metadata::TierPosition;

#[derive(Default)]
pub struct Trimmer {
    /// Committed positions, each with its topic's id.
    due: Mutex<BTreeMap<Partition, (String, NextOffset)>>,
    has_warned: AtomicBool,
}

impl Trimmer {
    fn due(&self) -> MutexGuard<'_, BTreeMap<Partition, (String, NextOffset)>> {
        self.due.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, tier: &TierPosition, partition: i32) {
        self.due().insert(Partition::new(&tier.topic, partition), (tier.id.clone(), NextOffset(tier.next)));
    }

    /// What it cannot delete now goes with the next records that settle there.
    pub fn trim(&self, cluster: &Cluster) {
        let due = std::mem::take(&mut *self.due());
        let trim = || -> Result<(), ClientError> {
            let topics = cluster.topics(due.keys().map(|partition| &*partition.topic))?;
            // In a topic that was created again, those offsets hold other records.
            let same =
                due.iter().filter(|(partition, (id, _))| topics.get(&*partition.topic).is_some_and(|now| now.is(id)));
            let offsets = Vec::from_iter(same.map(|(partition, (_, next))| (partition.clone(), *next)));
            if offsets.is_empty() { Ok(()) } else { cluster.delete_before(&offsets) }
        };
        if !due.is_empty()
            && let Err(error) = trim()
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(cause = %error, "cannot delete settled records from the retry topics, which will grow");
        }
    }
}
