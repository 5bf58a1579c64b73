//! Follows rebalances. The group goes on only once a change is acknowledged, and by then no work
//! from a partition that has left us remains: under the next generation it would commit.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Worker;
use crate::engine::startup::StageRun;
use crate::engine::{EngineError, spawn};
use crate::kafka::{Change, ClientError, Continuity, Member};
use crate::record::{NextOffset, Partition};

pub fn join(id: &str, run: &StageRun) -> Result<Member, ClientError> {
    let sources = run.stage.source.topics.iter().map(|source| source.name.clone()).collect();
    Member::join(&run.cluster.connection, id, &run.stage.group, sources)
}

impl Worker {
    pub(super) fn follow_group(&mut self) -> Result<(), EngineError> {
        match self.take_changes() {
            Err(EngineError::Kafka(error)) if error.is_fenced() && self.member.has_timed_out() => {
                self.drop_everything()?;
                let finished = std::mem::replace(&mut self.member, join(&self.id, &self.run)?);
                // Closing can hang.
                Ok(spawn("closing", move || drop(finished)).map(drop)?)
            }
            Err(EngineError::Kafka(error)) if error.is_fenced() => Err(EngineError::Displaced(self.id.clone())),
            followed => followed,
        }
    }

    fn take_changes(&mut self) -> Result<(), EngineError> {
        while let Some(change) = self.member.poll(Duration::ZERO)? {
            match &change {
                Change::Assigned(partitions, continuity) => self.on_assigned(partitions, *continuity)?,
                Change::Revoked(partitions) => {
                    self.commit_now()?;
                    self.give_up(partitions, "partitions revoked")?;
                }
                Change::Lost(partitions) => {
                    // The group need not wait: the batch in flight has the old generation, and no other is sealed.
                    self.member.acknowledge()?;
                    self.await_commit()?;
                    self.recover()?;
                    self.give_up(partitions, "partitions lost")?;
                }
            }
            self.member.acknowledge()?;
            if matches!(change, Change::Assigned(..)) && std::mem::take(&mut self.must_rejoin) {
                self.drop_everything()?;
                self.member.leave(|| self.stop.load(Ordering::Relaxed))?;
                self.member.subscribe()?;
            }
        }
        Ok(())
    }

    fn on_assigned(&mut self, partitions: &[Partition], continuity: Continuity) -> Result<(), EngineError> {
        if continuity != Continuity::Unbroken && !self.seats.is_empty() {
            self.await_commit()?;
            self.recover()?;
            // We claimed partitions that another member may have claimed too.
            self.must_rejoin |= continuity == Continuity::Broken;
        }
        let sources = &self.run.stage.source.topics;
        self.must_rejoin |=
            partitions.iter().any(|partition| sources.iter().all(|source| *source.name != *partition.topic));
        self.seats.add(partitions);
        Ok(())
    }

    fn give_up(&mut self, partitions: &[Partition], what: &str) -> Result<(), EngineError> {
        tracing::info!(worker = self.id, count = partitions.len(), "{what}");
        partitions.iter().for_each(|partition| self.intake.refusals.forget_before(partition, NextOffset(i64::MAX)));
        self.seats.remove(|partition| partitions.contains(partition))
    }

    fn drop_everything(&mut self) -> Result<(), EngineError> {
        tracing::info!(worker = self.id, "joining the group again, for a fresh assignment");
        self.await_commit()?;
        self.recover()?;
        self.seats.remove(|_| true)
    }
}
