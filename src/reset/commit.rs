//! Commits a reset as a worker commits a batch: as the group's member for those partitions, in one transaction.
//!
//! Merely finding the group empty would not do. A copy could start, settle a retry and stop again before our commit,
//! which would then put the old position in that tier back, and the retry would be delivered twice.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::{Refusal, Reset, offsets, stable_offsets};
use crate::control::{Entry, Started};
use crate::kafka::{Change, Committed, Generation, Member, Producer};
use crate::record::Partition;

const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

impl Reset {
    pub fn apply(&self) -> anyhow::Result<()> {
        let (connection, stage) = (&self.surveyor.plan.kafka, &self.surveyor.stage);
        // No worker has this id: theirs end in a number.
        let (id, control) = (format!("{}.reset", stage.id), self.surveyor.plan.control_topic());
        self.ensure_members(0)?;
        let marks = self.survey.topics.get(&control);
        let (topics, max_bytes) = marks.map_or((Vec::new(), usize::MAX), |facts| (vec![control], facts.max_bytes()));
        let mut producer = Producer::new(connection, Some(&id), &topics, max_bytes)?;
        ensure!(producer.initialise(JOIN_TIMEOUT)?, "Kafka did not let a transaction begin in time");

        let sources = stage.source.topics.iter().map(|source| source.name.clone()).collect();
        let mut member = Member::join(connection, &id, &stage.group, sources)?;
        let result = self.take_partitions(&mut member).and_then(|generation| {
            self.forget_marks()?;
            let committed = self.commit(&mut producer, marks.is_some(), &generation);
            committed.inspect_err(|_| producer.abandon())
        });
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        if let Err(error) = member.leave(|| Instant::now() > deadline) {
            tracing::debug!(cause = %error, "could not leave the group");
        }
        result
    }

    fn ensure_members(&self, most: usize) -> anyhow::Result<()> {
        let group = self.surveyor.stage.group.clone();
        let members = self.surveyor.cluster.members(&group)?;
        if members.len() > most { Err(Refusal::Members { group, members }.into()) } else { Ok(()) }
    }

    /// From here on, nobody else gets a partition without ending the generation that is returned.
    fn take_partitions(&self, member: &mut Member) -> anyhow::Result<Generation> {
        let all = Vec::from_iter(self.survey.places.iter().map(|place| place.partition.clone()));
        let (deadline, mut held) = (Instant::now() + JOIN_TIMEOUT, Vec::<Partition>::new());
        while !all.iter().all(|partition| held.contains(partition)) {
            ensure!(Instant::now() < deadline, "could not join the group in time, so nothing was reset");
            match member.next_change()? {
                Some(Change::Assigned(partitions)) => held.extend(partitions),
                Some(Change::Revoked(_) | Change::Lost(_)) => held.clear(),
                None => {
                    std::thread::sleep(Duration::from_millis(20));
                    continue;
                }
            }
            member.acknowledge()?;
            self.ensure_members(1)?;
        }
        let standing = member.standing().filter(|it| it.place.number > 0 && !it.place.member.is_empty());
        let Some(standing) = standing else { bail!("the group expelled us, so nothing was reset; run this again") };
        // A transaction that had sent its offsets before we joined can still commit. No other can.
        if stable_offsets(&self.surveyor, &all)? != offsets(&self.survey) {
            return Err(Refusal::Moved(self.surveyor.stage.group.clone()).into());
        }
        Ok(standing.generation)
    }

    /// With a mark, an offset that expires before the stage's first run is missed, and `from.start` does not apply.
    fn commit(&self, producer: &mut Producer, with_marks: bool, generation: &Generation) -> anyhow::Result<()> {
        producer.begin()?;
        for (place, _) in self.each().filter(|_| with_marks) {
            let topic_id = &self.survey.topics[&*place.partition.topic].id;
            let mark = Started::new(&self.surveyor.stage, topic_id, place.partition.number);
            Entry::Started(mark).send(producer, 0)?;
        }
        let offsets = self
            .each()
            .map(|(place, it)| (place.partition.clone(), Committed { next: it.to, metadata: it.bookmark.encode() }));
        producer
            .commit(&Vec::from_iter(offsets), generation)
            .context("either every offset was reset or none; `onceflow offsets show FILE` says which")
    }
}
