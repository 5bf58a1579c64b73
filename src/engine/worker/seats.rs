//! The partitions that a worker holds, and the life of the task on each.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use crate::control::Entry;
use crate::engine::batch::Batch;
use crate::engine::opening::{self, Opening};
use crate::engine::startup::StageRun;
use crate::engine::{EngineError, spawn};
use crate::kafka::{Message, Reader};
use crate::record::{NextOffset, Partition};
use crate::task::Task;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A seat keeps its place for as long as a batch may refer to it.
pub struct Seats {
    worker: String,
    run: Arc<StageRun>,
    reader: Arc<Reader>,
    seats: Vec<Seat>,
    /// Records come in long runs from one partition.
    last_used: usize,
    inquiries: Vec<Inquiry>,
    not_before: Instant,
}

struct Seat {
    partition: Partition,
    state: State,
}

enum State {
    Closed,
    Opening,
    /// `sealed` is the offset that the group has, or will have once the batch in flight commits.
    Running {
        task: Task,
        sealed: Option<NextOffset>,
        /// False while its next record waits for the registry.
        reading: bool,
    },
}

/// A question to [`opening::find`]. Dropping it drops the answer, which would be stale.
struct Inquiry {
    partitions: Vec<Partition>,
    answer: Receiver<Result<Vec<Opening>, EngineError>>,
}

impl Seats {
    pub fn new(worker: &str, run: Arc<StageRun>, reader: Arc<Reader>) -> Self {
        let worker = worker.to_owned();
        Seats {
            worker,
            run,
            reader,
            seats: Vec::new(),
            last_used: 0,
            inquiries: Vec::new(),
            not_before: Instant::now(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub fn partition(&self, seat: usize) -> &Partition {
        &self.seats[seat].partition
    }

    pub fn add(&mut self, partitions: &[Partition]) {
        self.seats
            .extend(partitions.iter().map(|partition| Seat { partition: partition.clone(), state: State::Closed }));
    }

    /// No uncommitted work of theirs may be left.
    pub fn remove(&mut self, chosen: impl Fn(&Partition) -> bool) -> Result<(), EngineError> {
        self.close(&chosen)?;
        self.seats.retain(|seat| !chosen(&seat.partition));
        Ok(())
    }

    /// Drops these tasks, and every opening under way.
    pub fn close(&mut self, chosen: impl Fn(&Partition) -> bool) -> Result<(), EngineError> {
        self.inquiries.clear();
        for seat in &mut self.seats {
            match seat.state {
                State::Running { .. } if !chosen(&seat.partition) => continue,
                State::Running { reading: true, .. } => self.reader.stop(&seat.partition)?,
                _ => {}
            }
            seat.state = State::Closed;
        }
        Ok(())
    }

    pub fn delay_opening(&mut self) {
        self.not_before = Instant::now() + RETRY_PAUSE;
    }

    /// Moves closed seats towards running, without waiting.
    pub fn open(&mut self, batch: &mut Batch) -> Result<(), EngineError> {
        for inquiry in std::mem::take(&mut self.inquiries) {
            match inquiry.answer.try_recv() {
                // The inquiry itself may have brought news of a pause.
                Ok(_) if self.run.paused.load(Ordering::Relaxed) => return self.close(|_| false),
                Ok(answer) => self.start_tasks(&inquiry.partitions, answer, batch)?,
                Err(TryRecvError::Empty) => self.inquiries.push(inquiry),
                Err(TryRecvError::Disconnected) => return Err(EngineError::Panicked(self.worker.clone())),
            }
        }
        let mut partitions = Vec::new();
        for seat in &mut self.seats {
            if matches!(seat.state, State::Closed) && Instant::now() >= self.not_before {
                seat.state = State::Opening;
                partitions.push(seat.partition.clone());
            }
        }
        if !partitions.is_empty() {
            let (sender, answer) = mpsc::channel();
            let (run, reader, asked) = (Arc::clone(&self.run), Arc::clone(&self.reader), partitions.clone());
            spawn("opening", move || {
                _ = sender.send(opening::find(&run, &reader, &asked));
                reader.wake();
            })?;
            self.inquiries.push(Inquiry { partitions, answer });
        }
        Ok(())
    }

    fn start_tasks(
        &mut self,
        partitions: &[Partition],
        answer: Result<Vec<Opening>, EngineError>,
        batch: &mut Batch,
    ) -> Result<(), EngineError> {
        let openings = match answer {
            Ok(openings) => openings,
            Err(error) if error.is_passing() => {
                tracing::warn!(worker = self.worker, cause = %error, "cannot find where to start; trying again");
                self.delay_opening();
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        let mut openings = openings.into_iter();
        for seat in self.seats.iter_mut().filter(|seat| partitions.contains(&seat.partition)) {
            assert!(matches!(seat.state, State::Opening), "{} has two inquiries", seat.partition);
            let Some(Opening { committed, start, unmarked }) = openings.next() else {
                seat.state = State::Closed;
                continue;
            };
            // A mark commits with its offset, so one is never there without the other.
            let sealed = committed.filter(|_| !unmarked);
            if unmarked {
                batch.add_control(&Entry::Started(self.run.manifest.started(&seat.partition)));
            }
            if sealed != Some(start) {
                batch.opened.get_or_insert_with(Instant::now);
            }
            self.reader.start(&seat.partition, start)?;
            seat.state = State::Running {
                task: Task::open(Arc::clone(&self.run.stage), seat.partition.clone(), start),
                sealed,
                reading: true,
            };
            tracing::info!(worker = self.worker, partition = %seat.partition, offset = start.0, "task started");
        }
        Ok(())
    }

    #[inline]
    pub fn task_for(&mut self, message: &Message<'_>) -> Option<(usize, &mut Task)> {
        if !self.seats.get(self.last_used).is_some_and(|seat| message.is_from(&seat.partition)) {
            self.last_used = self.seats.iter().position(|seat| message.is_from(&seat.partition))?;
        }
        match &mut self.seats[self.last_used].state {
            State::Running { task, reading: true, .. } => Some((self.last_used, task)),
            _ => None,
        }
    }

    /// Stops reading a partition before the record that has just been offered. The others go on.
    pub fn suspend(&mut self, seat: usize) -> Result<(), EngineError> {
        let Seat { partition, state } = &mut self.seats[seat];
        if let State::Running { reading: reading @ true, .. } = state {
            self.reader.stop(partition)?;
            *reading = false;
        }
        Ok(())
    }

    /// Offers each suspended task its record again.
    pub fn resume(&mut self) -> Result<(), EngineError> {
        for Seat { partition, state } in &mut self.seats {
            if let State::Running { task, reading: reading @ false, .. } = state {
                self.reader.start(partition, task.frontier())?;
                *reading = true;
            }
        }
        Ok(())
    }

    /// Whether that leaves an offset to commit.
    pub fn pass_to(&mut self, partition: &Partition, next: NextOffset) -> bool {
        let seat = self.seats.iter_mut().find(|seat| seat.partition == *partition);
        let Some(Seat { state: State::Running { task, sealed, reading: true }, .. }) = seat else { return false };
        task.pass_to(next);
        *sealed != Some(task.frontier())
    }

    /// The offset of every task that has done anything since the last call.
    pub fn seal(&mut self) -> Vec<(Partition, NextOffset)> {
        let moved = self.seats.iter_mut().filter_map(|seat| {
            let State::Running { task, sealed, .. } = &mut seat.state else { return None };
            let (partition, next) = (&seat.partition, task.frontier());
            let before = sealed.replace(next);
            assert!(before <= Some(next), "{partition}: a commit would move back from {before:?} to {next:?}");
            (before != Some(next)).then(|| (partition.clone(), next))
        });
        moved.collect()
    }
}
