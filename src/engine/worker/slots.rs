//! A worker's task slots, one for each partition that it holds.

use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use super::slot::{Life, Restoring, Running, TaskSlot};
use crate::base::record::{NextOffset, Partition};
use crate::engine::EngineError;
use crate::engine::ask_again::AskAgain;
use crate::engine::batch::{Batch, Moved};
use crate::engine::host::{Host, Inquiry};
use crate::engine::opening::Openings;
use crate::plan::Stage;
use crate::task::{Dispatcher, EndedCall, Pace, Task};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// This much may wait in the inboxes of all inputs together. One input's share stays within the bounds below.
const INBOX_BYTES: usize = 32 << 20;
const INPUT_BYTES: (usize, usize) = (128 << 10, 2 << 20);

/// A slot keeps its index for as long as a batch may refer to it.
pub struct TaskSlots {
    worker: String,
    stage: Arc<Stage>,
    slots: Vec<TaskSlot>,
    /// This slot and input took the last record, and records come in long runs from one partition.
    last_used: (usize, usize),
    /// Dropping one drops its answer, which would be stale.
    inquiries: Vec<(Vec<Partition>, Inquiry)>,
    not_before: Option<Instant>,
    ask_again: AskAgain,
    pub dispatcher: Dispatcher,
    /// The host has not yet been told of these.
    pub ended_calls: Vec<EndedCall>,
    pace: Pace,
    /// A task has kept a record since it last advanced.
    pub has_kept: bool,
    /// Otherwise its tasks take only retries and replays.
    pub reads_sources: bool,
}

/// Who takes a partition's records.
pub enum PartitionOwner<'s> {
    Task { slot: usize, input: usize, running: &'s mut Running },
    Restore(&'s mut Restoring),
}

impl TaskSlots {
    pub fn new(worker: &str, stage: &Arc<Stage>, seed: u64) -> Self {
        TaskSlots {
            worker: worker.to_owned(),
            stage: Arc::clone(stage),
            slots: Vec::new(),
            last_used: (0, 0),
            inquiries: Vec::new(),
            not_before: None,
            ask_again: AskAgain::default(),
            dispatcher: Dispatcher::new(stage, seed),
            ended_calls: Vec::new(),
            pace: Pace::new(stage),
            has_kept: false,
            reads_sources: true,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn partition(&self, slot: usize) -> &Partition {
        &self.slots[slot].partition
    }

    pub fn running(&mut self, slot: usize) -> Option<(&mut Running, &mut Pace)> {
        match &mut self.slots[slot].life {
            Life::Running(running) => Some((running, &mut self.pace)),
            _ => None,
        }
    }

    pub fn each_running(&mut self) -> impl Iterator<Item = (usize, &mut Running)> {
        each_running(&mut self.slots)
    }

    pub fn add(&mut self, partitions: &[Partition]) {
        let slot =
            |partition: &Partition| TaskSlot { partition: partition.clone(), life: Life::Closed, last_committed: None };
        self.slots.extend(partitions.iter().map(slot));
    }

    pub fn in_flight(&mut self, moved: &Moved) -> &mut Running {
        self.running(moved.slot).expect("no task closes while its batch is in flight").0
    }

    pub fn note_committed(&mut self, moved: &Moved) {
        self.slots[moved.slot].last_committed = Some(moved.position.clone());
    }

    /// No uncommitted work of theirs may be left.
    pub fn remove(&mut self, host: &impl Host, chosen: impl Fn(&Partition) -> bool) -> Result<(), EngineError> {
        self.close(host, &chosen)?;
        self.slots.retain(|slot| !chosen(&slot.partition));
        Ok(())
    }

    /// Drops these tasks with their calls, and every inquiry under way.
    pub fn close(&mut self, host: &impl Host, chosen: impl Fn(&Partition) -> bool) -> Result<(), EngineError> {
        self.inquiries.clear();
        for slot in &mut self.slots {
            if chosen(&slot.partition) || matches!(slot.life, Life::Opening) {
                let calls = slot.close(host)?.map(|task| self.dispatcher.forget(&task));
                calls.into_iter().filter(|calls| !calls.is_empty()).for_each(|calls| host.cancel(calls));
            }
        }
        Ok(())
    }

    pub fn delay_opening(&mut self, now: Instant) {
        self.not_before = Some(now + RETRY_PAUSE);
    }

    /// Moves closed slots towards running, without waiting.
    pub fn open(&mut self, host: &mut impl Host, batch: &mut Batch) -> Result<(), EngineError> {
        for (partitions, inquiry) in std::mem::take(&mut self.inquiries) {
            match inquiry.try_recv() {
                // The inquiry itself may have brought news of a pause.
                Ok(_) if host.is_paused() => return self.close(host, |_| false),
                Ok(answer) => self.take_answer(&partitions, answer, host, batch)?,
                Err(TryRecvError::Empty) => self.inquiries.push((partitions, inquiry)),
                Err(TryRecvError::Disconnected) => return Err(EngineError::Panicked(self.worker.clone())),
            }
        }
        let mut partitions = Vec::new();
        for slot in &mut self.slots {
            match slot.life {
                Life::Restoring(_) => slot.follow_restore(&self.stage, host, batch)?,
                Life::Closed if self.not_before.is_none_or(|time| host.now() >= time) => {
                    slot.life = Life::Opening;
                    partitions.push(slot.partition.clone());
                }
                _ => {}
            }
        }
        let restoring = self.slots.iter_mut().filter_map(|slot| match &mut slot.life {
            Life::Restoring(restoring) => Some(&mut **restoring),
            _ => None,
        });
        let mut restoring = Vec::from_iter(restoring);
        if !restoring.is_empty() {
            Restoring::steer_all(&mut restoring, host, host.now())?;
        }
        if !partitions.is_empty() {
            let inquiry = host.inquire(&partitions)?;
            self.inquiries.push((partitions, inquiry));
        }
        Ok(())
    }

    fn take_answer(
        &mut self,
        partitions: &[Partition],
        answer: Result<Openings, EngineError>,
        host: &mut impl Host,
        batch: &mut Batch,
    ) -> Result<(), EngineError> {
        let answer = answer.and_then(|openings| {
            let is_stale = |slot: &&TaskSlot| openings.get(&slot.partition).is_some_and(|it| slot.has_passed(it));
            let stale = self.slots.iter().find(is_stale).map(|slot| slot.partition.clone());
            stale.map_or(Ok(openings), |partition| Err(EngineError::OffsetLost(partition)))
        });
        let mut openings = match answer.inspect(|_| self.ask_again.clear()) {
            Ok(openings) => openings,
            Err(error) if self.ask_again.allows(&error, host.now()) => {
                tracing::warn!(worker = self.worker, cause = %error, "cannot find where to start; trying again");
                Openings::new()
            }
            Err(error) => return Err(error),
        };
        if openings.len() < partitions.len() {
            self.delay_opening(host.now());
        }
        let held = Vec::from_iter(self.slots.iter().map(|it| it.partition.clone()));
        for slot in self.slots.iter_mut().filter(|slot| partitions.contains(&slot.partition)) {
            match openings.remove(&slot.partition) {
                Some(opening) => slot.open(opening, (&self.stage, &held), host, batch)?,
                None => slot.life = Life::Closed,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn reader_of(&mut self, is_it: impl Fn(&Partition) -> bool) -> Option<PartitionOwner<'_>> {
        let reads = |(slot, input): (usize, usize)| match &self.slots.get(slot)?.life {
            Life::Running(running) => {
                Some(*running.reading.get(input)? && is_it(&running.task.inputs()[input].partition))
            }
            Life::Restoring(restoring) if input == 0 => Some(is_it(&restoring.changelog)),
            _ => None,
        };
        if reads(self.last_used) != Some(true) {
            let inputs = |slot| (0..).map_while(move |input| Some(((slot, input), reads((slot, input))?)));
            self.last_used = (0..self.slots.len()).flat_map(inputs).find(|(_, reads)| *reads)?.0;
        }
        let (slot, input) = self.last_used;
        match &mut self.slots[slot].life {
            Life::Running(running) => Some(PartitionOwner::Task { slot, input, running }),
            Life::Restoring(restoring) => Some(PartitionOwner::Restore(restoring)),
            Life::Closed | Life::Opening => None,
        }
    }

    /// Whether that leaves an offset to commit.
    pub fn pass_to(&mut self, partition: &Partition, next: NextOffset) -> bool {
        match self.reader_of(|other| other == partition) {
            Some(PartitionOwner::Task { input, running, .. }) => {
                running.task.pass_to(input, next);
                return running.sealed != Some(running.task.position());
            }
            Some(PartitionOwner::Restore(restoring)) => restoring.restore.pass_to(next),
            None => {}
        }
        false
    }

    pub fn steer_reading(&mut self, host: &impl Host, now_ms: i64) -> Result<(), EngineError> {
        let inputs: usize = self.each_running().map(|(_, running)| running.reading.len()).sum();
        let budget = (INBOX_BYTES / inputs.max(1)).clamp(INPUT_BYTES.0, INPUT_BYTES.1);
        each_running(&mut self.slots)
            .try_for_each(|(_, it)| it.steer_reading(host, budget, self.reads_sources && !it.task.is_ahead(now_ms)))
    }

    pub fn take_replies(&mut self, host: &impl Host, now_ms: i64) {
        // We ask even with no call in flight, since the host wakes us for no further reply until it was asked in vain.
        if self.dispatcher.has_services() {
            let mut tasks = tasks(&mut self.slots);
            std::iter::from_fn(|| host.grant()).for_each(|grant| self.dispatcher.take_grant(grant));
            while let Some((ticket, reply)) = host.reply() {
                self.ended_calls.extend(self.dispatcher.take_reply(ticket, reply, &mut tasks, now_ms));
            }
        }
    }

    /// Says whether that has left a task something to settle.
    pub fn make_calls(&mut self, host: &impl Host, now_ms: i64) -> bool {
        let call = |ticket, request| host.call(ticket, request);
        let has_decided =
            self.dispatcher.has_services() && self.dispatcher.dispatch(&mut tasks(&mut self.slots), now_ms, call);
        self.dispatcher.take_reservations().for_each(|reservation| host.reserve(reservation));
        has_decided
    }

    /// Whether, with no new record, nothing is about to settle. A backlog of calls is no lull in the input.
    pub fn is_at_rest(&self) -> bool {
        !self.has_kept && self.dispatcher.is_idle()
    }

    /// Whether every task runs, reads all of its inputs, and waits for nothing but their next record.
    pub fn await_only_records(&self) -> bool {
        let awaits_only_records = |slot: &TaskSlot| {
            let Life::Running(running) = &slot.life else { return false };
            let Running { task, reading, lacks_schema, .. } = &**running;
            reading.iter().zip(task.inputs()).all(|(is_read, input)| *is_read && input.inbox_bytes() == 0)
                && !(*lacks_schema || task.has_unsettled_calls() || task.awaited_table().is_some())
                && !(task.awaits_time() || task.awaits_handovers())
        };
        self.is_at_rest() && !self.dispatcher.has_outage() && self.slots.iter().all(awaits_only_records)
    }

    /// How long until the clock gives a task something to do, if that is still to come.
    pub fn next_timer(&self, now_ms: i64) -> Option<Duration> {
        let of_tasks = self.slots.iter().flat_map(|slot| match &slot.life {
            Life::Running(running) => [running.task.rest_ends_ms(), running.task.retry_due_ms(&self.pace)],
            _ => [None; 2],
        });
        let times = of_tasks.chain([self.dispatcher.wake_ms(now_ms)]).flatten().filter(|&time_ms| time_ms > now_ms);
        times.min().map(|time_ms| Duration::from_millis((time_ms - now_ms) as u64))
    }

    /// Appends the tasks' changelog records, and returns the position of every task that has done anything since the
    /// last call. One that has only changed its state is among them: nothing but its offset fences a zombie.
    pub fn seal(&mut self, batch: &mut Batch) -> Vec<Moved> {
        let moved = self.each_running().filter_map(|(slot, Running { task, audit, sealed, .. })| {
            let (has_changed_state, position) = (task.seal(&mut batch.effects), task.position());
            batch.breakdown.count_joined(task.take_join_counts(), task.take_turned_away());
            let (before, partition) = (sealed.replace(position.clone()), task.partition());
            let (from, to) = (before.as_ref().map(|before| before.next), position.next);
            assert!(from <= Some(to), "{partition}: a commit would move back from {from:?} to {to:?}");
            (has_changed_state || before.as_ref() != Some(&position)).then(|| {
                batch.entries.extend(audit.as_mut().and_then(|audit| audit.seal(slot, task)));
                Moved::new(slot, partition.clone(), before.as_ref(), position)
            })
        });
        moved.collect()
    }
}

fn each_running(slots: &mut [TaskSlot]) -> impl Iterator<Item = (usize, &mut Running)> {
    slots.iter_mut().enumerate().filter_map(|(at, slot)| match &mut slot.life {
        Life::Running(running) => Some((at, &mut **running)),
        _ => None,
    })
}

fn tasks(slots: &mut [TaskSlot]) -> Vec<&mut Task> {
    each_running(slots).map(|(_, running)| &mut running.task).collect()
}
