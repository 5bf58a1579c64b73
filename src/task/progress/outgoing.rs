//! What a task keeps for the clocks of later stages: the times that it has written, and where its oldest records wait.

use std::collections::VecDeque;

use super::TimeReport;
use crate::plan::Stage;
use crate::stored::progress::{SentTimes, TimeProgress, WaitingRun};

/// Any record's time says how far its partition has got, so one of this many is enough, or one in each millisecond.
const SAMPLE_EVERY: u32 = 64;
const MAX_RUNS: usize = 12;
/// Records that begin to wait within this time share a run.
const RUN_MS: i64 = 20;
/// All partitions together may have written this many records beyond the slowest one's time.
const LEAD_RECORDS: u64 = 240_000;
const MIN_LEAD_RECORDS: u64 = 4000;
const CHECKPOINT_EVERY: u64 = 1000;
/// An input that does not move for this long is no longer waited for. State then grows, on disk, but others go on.
const STALL_MS: i64 = 60_000;

pub struct Outgoing {
    clocks: Vec<SentClock>,
    arrived_at: i64,
    runs: VecDeque<WaitingRun>,
    run_began_ms: i64,
    /// No record of a later offset has waited.
    last_waiting: i64,
    /// It is there if the task pauses when it is ahead.
    lead: Option<Lead>,
    /// All of the first clock's input before this time is committed.
    pub committed_time: i64,
    unpaced: u64,
}

struct SentClock {
    id: String,
    time: i64,
    unsampled: u32,
    sampled_ms: i64,
}

struct Lead {
    grace: i64,
    written: u64,
    /// The time that it had reached at each checkpoint that the slowest partition has yet to pass.
    checkpoints: VecDeque<i64>,
    allowed: u64,
    /// A pause throws away what has been fetched, so it lasts until half of the lead is gone.
    is_paused: bool,
    slowest: i64,
    moved_ms: i64,
}

impl Lead {
    fn steer(&mut self) {
        let limit = if self.is_paused { self.allowed / 2 } else { self.allowed };
        self.is_paused = self.checkpoints.len() as u64 * CHECKPOINT_EVERY >= limit;
    }
}

impl Outgoing {
    /// `waiting` is how many records are known to wait, and `next` is where the source goes on.
    pub fn open(
        stage: &Stage,
        is_in_order: bool,
        stored: &TimeProgress,
        (next, waiting): (i64, i64),
        now_ms: i64,
    ) -> Self {
        let clocks = stage.time.probes.iter().map(|probe| {
            let id = probe.clock.id.clone();
            SentClock { time: stored.sent.get(&id).copied().unwrap_or(0), id, unsampled: 0, sampled_ms: 0 }
        });
        let mut runs = VecDeque::from(stored.waiting.clone());
        // Nothing is known of records that began to wait before a clock depended on them, so they hold everything.
        if runs.iter().map(|run| run.records).sum::<i64>() < waiting {
            runs = [WaitingRun { offset: 0, records: waiting, sent: SentTimes::new() }].into();
        }
        let first = stage.time.probes.first().filter(|probe| is_in_order && !probe.is_of_results);
        let lead = first.map(|probe| Lead {
            grace: probe.clock.grace,
            written: 0,
            checkpoints: VecDeque::new(),
            allowed: LEAD_RECORDS / 6,
            is_paused: false,
            slowest: 0,
            moved_ms: now_ms,
        });
        Outgoing {
            clocks: clocks.collect(),
            arrived_at: stored.arrived_at,
            runs,
            run_began_ms: 0,
            last_waiting: next - 1,
            lead,
            committed_time: 0,
            unpaced: 0,
        }
    }

    /// Counts a record for the probe at this place, and says whether to work out its time.
    #[inline]
    pub fn count(&mut self, probe: usize, now_ms: i64) -> bool {
        let clock = &mut self.clocks[probe];
        self.unpaced += u64::from(probe == 0);
        if let Some(lead) = self.lead.as_mut().filter(|_| probe == 0) {
            lead.written += 1;
            if lead.written % CHECKPOINT_EVERY == 0 && (lead.checkpoints.len() as u64) < LEAD_RECORDS / CHECKPOINT_EVERY
            {
                lead.checkpoints.push_back(clock.time);
                lead.steer();
            }
        }
        clock.unsampled += 1;
        clock.unsampled >= SAMPLE_EVERY || clock.sampled_ms != now_ms
    }

    /// The next record's time is worked out, however soon it comes.
    pub fn sample_next(&mut self) {
        self.clocks.iter_mut().for_each(|clock| clock.unsampled = SAMPLE_EVERY);
    }

    /// Notes a record's time. It may count before the record settles, since no later record can pass it unnoticed.
    #[inline]
    pub fn note(&mut self, probe: usize, time: i64, arrived_at: i64, now_ms: i64) {
        let clock = &mut self.clocks[probe];
        (clock.time, clock.unsampled, clock.sampled_ms) = (clock.time.max(time), 0, now_ms);
        self.arrived_at = self.arrived_at.max(arrived_at);
    }

    /// The first clock's time as it stood at this offset in the source, or else now.
    #[inline]
    pub fn time_at(&self, offset: Option<i64>) -> i64 {
        let first = &self.clocks[0];
        match offset.filter(|&offset| offset <= self.last_waiting).and_then(|offset| self.run_of(offset)) {
            Some(at) => self.runs[at].sent.get(&first.id).copied().unwrap_or(0),
            None => first.time,
        }
    }

    /// The record at this offset has gone to a tier, a key's queue or the merge.
    pub fn begin_waiting(&mut self, offset: i64, now_ms: i64) {
        let is_new = offset > self.last_waiting && !(0..RUN_MS).contains(&(now_ms - self.run_began_ms));
        self.last_waiting = self.last_waiting.max(offset);
        if let Some(at) = self.run_of(offset).filter(|_| !is_new) {
            let run = &mut self.runs[at];
            (run.offset, run.records) = (run.offset.min(offset), run.records + 1);
            return;
        }
        self.run_began_ms = now_ms;
        self.runs.push_back(WaitingRun { offset, records: 1, sent: self.sent() });
        // The first run holds time back, and so takes in no other.
        let closest = (2..self.runs.len()).min_by_key(|&at| self.runs[at].offset - self.runs[at - 1].offset);
        if let Some(at) = closest.filter(|_| self.runs.len() > MAX_RUNS) {
            self.runs[at - 1].records += self.runs[at].records;
            self.runs.remove(at);
        }
    }

    pub fn end_waiting(&mut self, offset: i64) {
        if let Some(at) = self.run_of(offset) {
            self.runs[at].records -= 1;
            if self.runs[at].records <= 0 {
                self.runs.remove(at);
            }
        }
    }

    /// Nothing waits. Any that are still counted were lost with a tier, and an operator has accepted that.
    pub fn forget_waiting(&mut self) -> bool {
        !std::mem::take(&mut self.runs).is_empty()
    }

    fn run_of(&self, offset: i64) -> Option<usize> {
        (!self.runs.is_empty()).then(|| self.runs.partition_point(|run| run.offset <= offset).saturating_sub(1))
    }

    pub(super) fn follow(&mut self, report: &TimeReport, now_ms: i64) {
        (self.committed_time, self.unpaced) = (report.time(), 0);
        let Some(lead) = &mut self.lead else { return };
        if report.slowest != lead.slowest || report.slowest == i64::MAX {
            (lead.slowest, lead.moved_ms) = (report.slowest, now_ms);
        }
        lead.allowed = MIN_LEAD_RECORDS.max(LEAD_RECORDS / report.inputs.max(1) as u64);
        let passed = lead.checkpoints.partition_point(|&time| time - lead.grace <= report.slowest);
        lead.checkpoints.drain(..passed);
        lead.steer();
    }

    pub(super) fn is_ahead(&self, now_ms: i64) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.is_paused && now_ms - lead.moved_ms < STALL_MS)
    }

    pub(super) fn unpaced_records(&self) -> u64 {
        self.unpaced
    }

    fn sent(&self) -> SentTimes {
        self.clocks.iter().filter(|clock| clock.time > 0).map(|clock| (clock.id.clone(), clock.time)).collect()
    }

    pub(super) fn progress(&self) -> TimeProgress {
        let waiting = self.runs.iter().cloned().collect();
        TimeProgress { sent: self.sent(), arrived_at: self.arrived_at, waiting, ..TimeProgress::default() }
    }
}
