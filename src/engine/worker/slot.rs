//! The life of the task on one partition: closed, opening, restoring, running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::record::{NextOffset, Partition, Record};
use crate::engine::EngineError;
use crate::engine::audit::TaskAudit;
use crate::engine::batch::Batch;
use crate::engine::host::{Host, LogReader};
use crate::engine::opening::Opening;
use crate::plan::Stage;
use crate::store::{Restore, RestoreError, State};
use crate::task::{Input, Position, Task};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// A restore of up to this many offsets never waits for another.
const SHORT_RESTORE: i64 = 10_000;
/// A longer one is read beside the shortest only if it is at most this many times as long.
const SIMILAR_LENGTH: i64 = 4;
/// A restore that stands still for this long, as behind an open transaction, holds no other back.
const STALLED_AFTER: Duration = Duration::from_secs(2);

pub struct TaskSlot {
    pub partition: Partition,
    pub life: Life,
    /// This worker has committed this much since it was given the partition.
    pub last_committed: Option<Position>,
}

pub enum Life {
    Closed,
    Opening,
    Restoring(Box<Restoring>),
    Running(Box<Running>),
}

pub struct Restoring {
    pub changelog: Partition,
    pub restore: Restore,
    opening: Opening,
    logged: Instant,
    topic_id: String,
    /// While it is being read, it has stood at this position since this time.
    reading: Option<(NextOffset, Instant)>,
}

pub struct Running {
    pub task: Task,
    pub audit: Option<TaskAudit>,
    /// The group has this position, or will have it once the batch in flight commits.
    pub sealed: Option<Position>,
    /// This says for each of the task's inputs whether it is being read.
    pub reading: Vec<bool>,
    /// Its next record waits for the registry.
    pub lacks_schema: bool,
    /// It had read its source this far when the last survey of event time began.
    pub read_when_asked: NextOffset,
}

impl TaskSlot {
    /// Whether the group's offset is older than one that we have committed, as a deposed coordinator's is.
    pub fn has_passed(&self, opening: &Opening) -> bool {
        let ours = self.last_committed.as_ref();
        ours.is_some_and(|ours| opening.committed.as_ref().is_none_or(|told| told.is_behind(ours)))
    }

    /// `held` are all of the worker's partitions.
    pub fn open(
        &mut self,
        mut opening: Opening,
        (stage, held): (&Arc<Stage>, &[Partition]),
        host: &mut impl Host,
        batch: &mut Batch,
    ) -> Result<(), EngineError> {
        assert!(matches!(self.life, Life::Opening), "{} has two inquiries", self.partition);
        let Some((changelog, log)) = opening.changelog.take() else {
            return self.run(opening, None, stage, host, batch);
        };
        let topic_id = log.topic_id.clone();
        let restore = Restore::begin(host.store(&self.partition, held)?, log, host.now_ms())?;
        if !restore.is_done() {
            tracing::info!(partition = %changelog, from = restore.from.0, to = restore.end.0, "restoring state");
        }
        self.life = Life::Restoring(Box::new(Restoring {
            changelog,
            restore,
            opening,
            logged: host.now(),
            topic_id,
            reading: None,
        }));
        Ok(())
    }

    /// Starts the task once its state is whole.
    pub fn follow_restore(
        &mut self,
        stage: &Arc<Stage>,
        host: &impl Host,
        batch: &mut Batch,
    ) -> Result<(), EngineError> {
        match std::mem::replace(&mut self.life, Life::Closed) {
            Life::Restoring(mut restoring) if restoring.restore.is_done() => {
                restoring.stop_reading(host)?;
                if restoring.length() > 0 {
                    tracing::info!(partition = %restoring.changelog, "state restored");
                }
                let state = restoring.restore.finish(host.now_ms())?;
                return self.run(restoring.opening, Some(state), stage, host, batch);
            }
            life => self.life = life,
        }
        if let Life::Restoring(restoring) = &mut self.life
            && host.now() - restoring.logged >= PROGRESS_INTERVAL
        {
            let Restoring { changelog, restore, logged, .. } = &mut **restoring;
            let percent = (restore.position().0 - restore.from.0) * 100 / (restore.end.0 - restore.from.0);
            tracing::info!(partition = %changelog, offset = restore.position().0, percent, "restoring state");
            *logged = host.now();
        }
        Ok(())
    }

    fn run(
        &mut self,
        Opening { committed, start, started, .. }: Opening,
        state: Option<State>,
        stage: &Arc<Stage>,
        host: &impl Host,
        batch: &mut Batch,
    ) -> Result<(), EngineError> {
        let task = Task::open(Arc::clone(stage), self.partition.clone(), start, state, host.now_ms())
            .map_err(|blocked| EngineError::of_task(blocked, &self.partition, -1))?;
        let audit = TaskAudit::open(stage, &task, committed.as_ref());
        // A `started` record commits with its offset, so one is never there without the other.
        let (sealed, position) = (committed.filter(|_| started.is_none()), task.position());
        started.iter().for_each(|started| batch.add_control(started));
        // The partition's last owner may not have got round to trimming its tiers.
        if let Some(sealed) = sealed.as_ref().filter(|_| stage.part > 0) {
            host.trim(&task.source_at(sealed.next), self.partition.number);
        }
        let settled = sealed.iter().flat_map(|sealed| &sealed.offset_metadata.tiers);
        settled.for_each(|tier| host.trim(tier, self.partition.number));
        if sealed.as_ref() != Some(&position) {
            batch.opened.get_or_insert(host.now());
        }
        tracing::info!(stage = stage.name, partition = %self.partition, offset = position.next.0, "task started");
        let reading = vec![false; task.inputs().len()];
        self.life = Life::Running(Box::new(Running {
            task,
            audit,
            sealed,
            reading,
            lacks_schema: false,
            read_when_asked: position.next,
        }));
        Ok(())
    }

    /// Returns the task, if one was running.
    pub fn close(&mut self, log: &impl LogReader) -> Result<Option<Task>, EngineError> {
        match std::mem::replace(&mut self.life, Life::Closed) {
            Life::Closed | Life::Opening => Ok(None),
            Life::Restoring(mut restoring) => restoring.stop_reading(log).map(|()| None),
            Life::Running(running) => {
                let mut read = running.task.inputs().iter().zip(&running.reading).filter(|(_, reading)| **reading);
                read.try_for_each(|(input, _)| log.stop(&input.partition))?;
                Ok(Some(running.task))
            }
        }
    }
}

impl Restoring {
    pub fn take(&mut self, record: &Record<'_>) -> Result<(), EngineError> {
        self.restore.take(record).map_err(|error| match error {
            RestoreError::Store(error) => error.into(),
            RestoreError::Record(cause) => EngineError::Unreadable {
                partition: self.changelog.clone(),
                offset: record.offset,
                cause: cause.to_string(),
            },
        })
    }

    /// Reads the changelogs that are due. Those of one reader do not share it fairly, so the short ones go first.
    pub fn steer_all(all: &mut [&mut Restoring], log: &impl LogReader, now: Instant) -> Result<(), EngineError> {
        for restoring in all.iter_mut() {
            let position = restoring.restore.position();
            restoring.reading =
                restoring.reading.map(|since| if since.0 == position { since } else { (position, now) });
        }
        let is_stalled = |it: &Restoring| it.reading.is_some_and(|(_, since)| now - since >= STALLED_AFTER);
        let longest = longest_due(all.iter().map(|it| (it.length(), is_stalled(it))));
        for restoring in all {
            if restoring.length() > longest {
                restoring.stop_reading(log)?;
            } else if restoring.reading.is_none() {
                log.start_restore(&restoring.topic_id, &restoring.changelog, restoring.restore.position())?;
                restoring.reading = Some((restoring.restore.position(), now));
            }
        }
        Ok(())
    }

    fn length(&self) -> i64 {
        self.restore.end.0 - self.restore.from.0
    }

    fn stop_reading(&mut self, log: &impl LogReader) -> Result<(), EngineError> {
        self.reading.take().map_or(Ok(()), |_| log.stop_restore(&self.changelog))
    }
}

/// Takes each restore's length and whether it has stalled, and returns the greatest length that may be read now.
fn longest_due(restores: impl Iterator<Item = (i64, bool)>) -> i64 {
    let shortest = restores.filter(|(_, is_stalled)| !is_stalled).map(|(length, _)| length).min();
    shortest.map_or(i64::MAX, |length| length.saturating_mul(SIMILAR_LENGTH).max(SHORT_RESTORE))
}

impl Running {
    /// Reads an input only while less than `budget` bytes of it wait. That is how a full in-flight queue, a retry that
    /// is not due, `max_held` and an outage each pause a partition, while the worker keeps polling.
    pub fn steer_reading(
        &mut self,
        log: &impl LogReader,
        budget: usize,
        reads_source: bool,
    ) -> Result<(), EngineError> {
        for (at, (input, reading)) in self.task.inputs().iter().zip(&mut self.reading).enumerate() {
            let is_wanted = reads_source || at != Input::SOURCE;
            if *reading && (input.inbox_bytes() >= budget || !is_wanted) {
                log.stop(&input.partition)?;
                *reading = false;
            } else if !*reading && is_wanted && input.inbox_bytes() <= budget / 2 {
                log.start(&input.topic_id, &input.partition, input.read_to())?;
                *reading = true;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_restore_waits_for_a_short_one_unless_that_has_stalled() {
        let due = |restores: &[(i64, bool)]| {
            let longest = longest_due(restores.iter().copied());
            Vec::from_iter(restores.iter().map(|(length, _)| *length <= longest))
        };
        assert_eq!(due(&[(3_000_000, false), (5, false), (9000, false)]), [false, true, true]);
        assert_eq!(due(&[(3_000_000, false), (1_000_000, false)]), [true, true]);
        assert_eq!(due(&[(3_000_000, false), (5, true), (50_000_000, false)]), [true, true, false]);
        assert_eq!(due(&[(3_000_000, true), (5, true)]), [true, true]);
    }
}
