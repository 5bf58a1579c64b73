//! Asks Kafka about any number of stages at once, with clients whose number does not depend on theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;

use super::input::Extent;
use crate::base::record::{NextOffset, Partition};
use crate::base::sync::lock;
use crate::kafka::{Bound, ClientError, Cluster, Isolation, OffsetsByPartition, SharedClients};
use crate::ops::control::Control;
use crate::ops::dead_letters::CommittedExtents;
use crate::ops::topics::{self, Topics};
use crate::plan::{Plan, Stage};
use crate::stored::control::{Manifest, Started};
use crate::stored::offset_metadata::OffsetMetadata;

/// What the surveys of a topology's stages share.
pub struct Observer {
    pub plan: Plan,
    pub cluster: Arc<Cluster>,
    pub clients: Arc<SharedClients>,
    control: Mutex<Option<Arc<Control>>>,
}

/// What Kafka has said about some stages.
pub struct Snapshot {
    pub(super) at: Instant,
    pub(super) topics: Topics,
    /// It is `None` if its topic does not exist.
    pub(super) control: Option<Arc<Control>>,
    /// The control topic had these and the manifests before the offsets were read.
    pub(super) started: Vec<Started>,
    pub(super) manifests: Vec<Manifest>,
    /// The key is the id of a part.
    pub(super) groups: BTreeMap<String, GroupFacts>,
    /// It has each partition of the sources, tiers, replay topics and changelogs.
    pub(super) extents: BTreeMap<Partition, Extent>,
    /// Only a snapshot for monitors has any.
    pub(super) dead_letters: Result<CommittedExtents, ClientError>,
}

pub(super) struct GroupFacts {
    pub offsets: OffsetsByPartition,
    pub members: Vec<String>,
}

impl Observer {
    pub fn new(plan: &Plan, cluster: &Arc<Cluster>) -> Arc<Observer> {
        let (clients, cluster) = (SharedClients::new(&plan.kafka), Arc::clone(cluster));
        Arc::new(Observer { plan: plan.clone(), cluster, clients, control: Mutex::default() })
    }

    /// Asks for what the monitors of these stages need.
    pub fn snapshot(&self, stages: &[Arc<Stage>]) -> Result<Snapshot> {
        let parts = Vec::from_iter(stages.iter().flat_map(|stage| self.plan.parts_of(stage)).map(Arc::as_ref));
        let snapshot = self.snapshot_of_parts(&parts)?;
        let names = parts.iter().flat_map(|part| part.source.topics.iter().map(|it| part.topic(it.dead_letters)));
        let partitions = Vec::from_iter(partitions_of(names, &snapshot.topics));
        let bounds = |bound| self.clients.bounds(&partitions, bound, Isolation::Committed);
        let extents = bounds(Bound::Start).and_then(|starts| Ok(starts.into_iter().zip(bounds(Bound::End)?)));
        Ok(Snapshot { dead_letters: extents.map(|it| partitions.iter().cloned().zip(it).collect()), ..snapshot })
    }

    /// The order of the questions matters, since the stages may be running.
    pub(super) fn snapshot_of_parts(&self, parts: &[&Stage]) -> Result<Snapshot> {
        self.cluster.drain_notices();
        self.clients.drain_notices();
        let whole = parts.iter().flat_map(|part| self.plan.parts_of(part)).map(Arc::as_ref);
        let mut topics = self.cluster.topics(topics::names(whole))?;
        // The control topic is read before the offsets. Otherwise a partition's first offset and its `started` record
        // could commit between the two reads, and the offset would look expired.
        let control = self.follow_control(&topics)?;
        let started = control.as_ref().map(|control| control.started()).unwrap_or_default();
        let manifests = Vec::from_iter(parts.iter().filter_map(|part| control.as_ref()?.manifest(part)));
        // A repartition topic is trimmed up to its latest offset. Were its start asked for after the offsets, a commit
        // and a trim between the two would look like a loss.
        let sources = partitions_of(parts.iter().flat_map(|part| sources(part)), &topics);
        let mut firsts = self.firsts(sources)?;

        let asked = Vec::from_iter(parts.iter().map(|it| (&*it.group, partitions_of(logs(it), &topics))));
        let offsets = self.clients.groups.offsets(&asked, Isolation::Uncommitted, Cluster::TIMEOUT)?;
        let named =
            offsets.iter().flat_map(BTreeMap::values).filter_map(|it| OffsetMetadata::decode(&it.metadata).ok());
        let named = BTreeSet::from_iter(named.flat_map(|metadata| metadata.tiers).map(|tier| tier.topic));
        let retired = Vec::from_iter(named.iter().map(String::as_str).filter(|name| !topics.contains_key(*name)));
        if !retired.is_empty() {
            topics.append(&mut self.cluster.topics(retired)?);
        }
        let others = parts.iter().flat_map(|part| logs(part)).chain(named.iter().map(String::as_str));
        let mut others = partitions_of(others, &topics);
        others.retain(|partition| !firsts.contains_key(partition));
        firsts.append(&mut self.firsts(others)?);

        // The ends come after all offsets. So no healthy position lies past its end, and a record that moves from one
        // part to the next meanwhile is not missed.
        let partitions = Vec::from_iter(firsts.keys().cloned());
        let stable = self.clients.bounds(&partitions, Bound::End, Isolation::Committed)?;
        let ends = self.clients.bounds(&partitions, Bound::End, Isolation::Uncommitted)?;
        let at = Instant::now();
        let extents = firsts.into_iter().zip(stable.into_iter().zip(ends));
        let extents = extents.map(|((it, first), (stable, end))| (it, Extent { first, stable, end })).collect();

        let members = self.clients.groups.members(&Vec::from_iter(asked.iter().map(|it| it.0)), Cluster::TIMEOUT)?;
        let groups = offsets.into_iter().zip(members).map(|(offsets, members)| GroupFacts { offsets, members });
        let groups = parts.iter().map(|part| part.id.clone()).zip(groups).collect();
        Ok(Snapshot { at, topics, control, started, manifests, groups, extents, dead_letters: Ok(BTreeMap::new()) })
    }

    fn firsts(&self, partitions: BTreeSet<Partition>) -> Result<BTreeMap<Partition, NextOffset>, ClientError> {
        let partitions = Vec::from_iter(partitions);
        let firsts = self.clients.bounds(&partitions, Bound::Start, Isolation::Uncommitted)?;
        Ok(partitions.into_iter().zip(firsts).collect())
    }

    /// After a failure, the next call starts afresh.
    fn follow_control(&self, topics: &Topics) -> Result<Option<Arc<Control>>> {
        let known = lock(&self.control).clone();
        let follow = || {
            let open = || Control::sharing(&self.plan, Arc::clone(&self.clients)).map(Arc::new);
            let control = known.clone().map_or_else(open, Ok)?;
            control.catch_up_to_stable().map(|()| control)
        };
        let followed = topics.contains_key(&self.plan.control_topic()).then(follow).transpose();
        *lock(&self.control) = followed.as_ref().ok().cloned().flatten();
        Ok(followed?)
    }
}

fn sources(part: &Stage) -> impl Iterator<Item = &str> {
    part.source.topics.iter().map(|source| &*source.name)
}

/// Names the topics in which the part has a position.
fn logs(part: &Stage) -> impl Iterator<Item = &str> {
    let own = part.source.topics.iter().flat_map(|it| it.tiers.iter().chain([&it.replay]).chain(&it.changelog));
    sources(part).chain(own.map(|&output| part.topic(output)))
}

fn partitions_of<'n>(names: impl Iterator<Item = &'n str>, topics: &Topics) -> BTreeSet<Partition> {
    names.filter_map(|name| Some(Partition::all(name, topics.get(name)?.partitions))).flatten().collect()
}
