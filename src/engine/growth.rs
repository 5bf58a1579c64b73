//! Follows sources that gain partitions: gives those to the stage's own topics, and finds out whether keys have moved
//! away from its state.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{EngineError, opening};
use crate::base::record::Partition;
use crate::base::sync::lock;
use crate::kafka::{Cluster, Isolation, SharedClients};
use crate::ops::control::{Control, MovedKeys, partition_counts};
use crate::ops::topics::{self, Growth, Topics};
use crate::plan::Stage;
use crate::stored::control::PartitionCounts;

/// A broker that stands still must not hold a commit up for long, nor a slow link prevent it.
const ASK_TIMEOUTS_MS: [u64; 4] = [500, 1000, 2000, 4000];
const HOLDS_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct GrowthWatch {
    stage: Arc<Stage>,
    cluster: Arc<Cluster>,
    control: Arc<Control>,
    /// Without state by key, it does not matter where keys go.
    has_state_by_key: bool,
    /// It follows `moved`, and costs no lock to read.
    have_keys_moved: AtomicBool,
    /// Holds the most partitions that any broker has given each source, and what follows from that.
    moved: Mutex<(PartitionCounts, Option<MovedKeys>)>,
    /// Holds the topics as they were last seen, and the last warning about them.
    topics: Mutex<(Topics, String)>,
    ticked: Mutex<Instant>,
}

impl GrowthWatch {
    /// This must be called before the stage's manifest is written.
    pub fn start(
        stage: &Arc<Stage>,
        cluster: &Arc<Cluster>,
        control: &Arc<Control>,
        topics: &Topics,
    ) -> Result<GrowthWatch, EngineError> {
        let watch = GrowthWatch {
            stage: Arc::clone(stage),
            cluster: Arc::clone(cluster),
            control: Arc::clone(control),
            has_state_by_key: stage.has_state_by_key(),
            have_keys_moved: AtomicBool::new(false),
            moved: Mutex::default(),
            topics: Mutex::new((topics::select(topics, stage.topics()), String::new())),
            ticked: Mutex::new(Instant::now()),
        };
        control.keep_key_partitions(stage, &partition_counts(stage, topics))?;
        watch.judge(partition_counts(stage, topics)).map(|()| watch)
    }

    pub fn have_keys_moved(&self) -> bool {
        self.have_keys_moved.load(Ordering::Relaxed)
    }

    /// Whether not even retries may go on.
    pub fn is_paused(&self) -> bool {
        self.have_keys_moved() && self.stage.needs().any(|needs| needs.has_state())
    }

    pub fn pause(&self) -> Option<MovedKeys> {
        self.is_paused().then(|| lock(&self.moved).1.clone()).flatten()
    }

    /// Asks Kafka. `true` vouches for every record that was read before the call: a producer can move a key only once
    /// the cluster has told it of the new partitions.
    pub fn confirm_partitions(&self) -> bool {
        if !self.has_state_by_key {
            return true;
        }
        let count = |topic: &String| {
            let ask = |millis| self.control.clients.partition_count(topic, Duration::from_millis(millis)).ok();
            Some((topic.clone(), ASK_TIMEOUTS_MS.into_iter().find_map(ask)?))
        };
        let counts = self.stage.source.topics.iter().map(|source| count(&source.name)).collect::<Option<_>>();
        counts.is_some_and(|counts| self.judge(counts).is_ok()) && !self.have_keys_moved()
    }

    /// Notices when the stage may go on. It must be called often.
    pub fn tick(&self) -> Result<(), EngineError> {
        let mut ticked = lock(&self.ticked);
        if !self.have_keys_moved() || ticked.elapsed() < HOLDS_CHECK_INTERVAL {
            return Ok(());
        }
        *ticked = Instant::now();
        self.judge(PartitionCounts::new())
    }

    fn judge(&self, counts: PartitionCounts) -> Result<(), EngineError> {
        if !self.has_state_by_key {
            return Ok(());
        }
        let (most, known) = &mut *lock(&self.moved);
        for (topic, count) in counts {
            most.entry(topic).and_modify(|most| *most = count.max(*most)).or_insert(count);
        }
        let mut moved = self.control.moved_keys(&self.stage, most);
        if moved.as_ref().is_some_and(|moved| moved.is_only_order)
            && !holds_keys(&self.stage, &self.control.clients, Isolation::Committed, most)?
        {
            self.control.accept_moved_keys(&self.stage, most)?;
            moved = None;
        }
        match (&known, &moved) {
            (None, Some(moved)) => tracing::warn!("{}", moved.to_string().replace('\n', " ")),
            (Some(_), None) => tracing::info!(stage = self.stage.name, "going on with the new partitions"),
            _ => {}
        }
        self.have_keys_moved.store(moved.is_some(), Ordering::Relaxed);
        *known = moved;
        Ok(())
    }

    /// Takes in the stage's topics as they are now.
    pub fn follow(&self, topics: Topics) -> Result<(), EngineError> {
        let (counts, trouble) =
            (partition_counts(&self.stage, &topics), grow(&self.stage, &topics, &self.cluster).err());
        let before = std::mem::replace(&mut *lock(&self.topics), (topics, trouble.clone().unwrap_or_default()));
        if let Some(trouble) = trouble.filter(|trouble| *trouble != before.1) {
            tracing::warn!(stage = self.stage.name, "{trouble}");
        }
        self.judge(counts)
    }

    /// Counts them as they were at the last look.
    pub fn source_partitions(&self) -> usize {
        let topics = &lock(&self.topics).0;
        self.stage.source.topics.iter().filter_map(|it| Some(topics.get(&it.name)?.partitions as usize)).sum()
    }

    /// Whether the replay topic had a partition for this one of a source, at the last look.
    pub fn has_replay_partition(&self, partition: &Partition) -> bool {
        let source = self.stage.source.topics.iter().find(|source| *source.name == *partition.topic);
        let topics = &lock(&self.topics).0;
        source.and_then(|it| topics.get(self.stage.topic(it.replay))).is_some_and(|it| partition.number < it.partitions)
    }
}

/// Gives the stage's own topics the partitions that their sources have gained. Otherwise says what waits for that.
pub fn grow(stage: &Stage, topics: &Topics, cluster: &Cluster) -> Result<(), String> {
    for Growth { name, from, to } in topics::growth(stage, topics) {
        if let Err(error) = cluster.grow(&name, to) {
            let what = if stage.source.topics[0].has_only_replays() { "replays for new" } else { "new" };
            return Err(format!("{what} partitions wait: {error}; add them with `onceflow topics apply FILE`"));
        }
        tracing::info!(topic = name, from, to, "partitions added");
    }
    Ok(())
}

/// Whether the offset metadata of the stage's group counts a held key in one of these topics.
pub fn holds_keys(
    stage: &Stage,
    clients: &SharedClients,
    isolation: Isolation,
    sources: &PartitionCounts,
) -> Result<bool, EngineError> {
    let partitions = Vec::from_iter(sources.iter().flat_map(|(topic, &count)| Partition::all(topic, count)));
    let committed = clients.groups.committed((&stage.group, &partitions), isolation, Cluster::TIMEOUT)?;
    let positions = opening::positions(&partitions, committed)?;
    Ok(positions.iter().flatten().any(|position| position.offset_metadata.held_keys > 0))
}
