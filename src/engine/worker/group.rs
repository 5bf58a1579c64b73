//! Follows rebalances. The group goes on only once a change is acknowledged, and by then no work
//! from a partition that has left us remains: under the next generation it would commit.

use std::time::Duration;

use super::Worker;
use crate::engine::EngineError;
use crate::kafka::{Change, ClientError, Continuity};
use crate::record::{NextOffset, Partition};

impl Worker {
    pub(super) fn follow_group(&mut self) -> Result<(), EngineError> {
        while let Some(change) = self.member.poll(Duration::ZERO).map_err(|error| self.explain(error))? {
            match &change {
                Change::Assigned(partitions, continuity) => self.on_assigned(partitions, *continuity)?,
                Change::Revoked(partitions) => {
                    self.commit_now()?;
                    self.give_up(partitions, "partitions revoked")?;
                }
                Change::Lost(partitions) => {
                    self.await_commit()?;
                    self.recover()?;
                    self.give_up(partitions, "partitions lost")?;
                }
            }
            self.member.acknowledge(&change).map_err(|error| self.explain(error))?;
            if matches!(change, Change::Assigned(..)) && std::mem::take(&mut self.must_rejoin) {
                self.rejoin()?;
            }
        }
        Ok(())
    }

    fn on_assigned(&mut self, partitions: &[Partition], continuity: Continuity) -> Result<(), EngineError> {
        if continuity != Continuity::Unbroken && self.seats.len() > 0 {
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

    fn rejoin(&mut self) -> Result<(), EngineError> {
        tracing::info!(worker = self.id, "joining the group again, for a fresh assignment");
        let held = self.seats.len();
        self.await_commit()?;
        self.recover()?;
        self.seats.remove(|_| true)?;
        self.member.leave(held).and_then(|()| self.member.join_again()).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: ClientError) -> EngineError {
        if error.is_fenced() { EngineError::Displaced(self.id.clone()) } else { error.into() }
    }
}
