//! What goes wrong, and when.

use std::collections::BTreeSet;

use super::agenda::{Event, Pid};
use super::disk::Trouble;
use super::world::{World, stage_of};

/// How long input arrives and faults strike.
pub const STORM: i64 = 1500;

/// Where a process can be caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    // The worker's thread.
    Reading,
    Rebalancing,
    Sealing,
    /// Between a commit's report and the local store.
    Applying,
    // The others.
    Opening,
    Beginning,
    Sending,
    SendingOffsets,
    Committing,
    Reporting,
}

impl Point {
    const OF_WORKER: [Point; 4] = [Point::Reading, Point::Rebalancing, Point::Sealing, Point::Applying];
    const OTHERS: [Point; 6] =
        [Point::Opening, Point::Beginning, Point::Sending, Point::SendingOffsets, Point::Committing, Point::Reporting];
}

macro_rules! faults {
    (
        planned: $($(#[$planned_doc:meta])* $planned:ident),*;
        incidental: $($(#[$doc:meta])* $incidental:ident),*;
        of_time: $($(#[$time_doc:meta])* $of_time:ident),*;
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault {
            Crash(Point),
            /// The whole process stands still.
            Freeze(Point),
            /// One thread does, while heartbeats go on.
            Stall(Point),
            $($(#[$planned_doc])* $planned,)*
            $($(#[$doc])* $incidental,)*
            $($(#[$time_doc])* $of_time,)*
        }

        const PLANNED: &[Fault] = &[$(Fault::$planned),*];
        /// These come by chance, or follow from others.
        const INCIDENTAL: &[Fault] = &[$(Fault::$incidental),*];
        /// These try event time, and only the runs with payments have them all.
        pub const OF_TIME: &[Fault] = &[$(Fault::$of_time),*];
    };
}

faults! {
    planned:
        ScaleUp,
        CleanStop,
        Rebalance,
        Pause,
        /// Longer than the changelog keeps its tombstones.
        LongShutdown,
        Compaction,
        /// The group does not subscribe to the tiers, so Kafka forgets its offsets for them.
        TierOffsetsExpire,
        DamagedDisk,
        FullDisk,
        Outage,
        OpeningTimeout,
        FailedSend,
        /// A request from before a lost connection fences its own member.
        FencedAfterTrouble,
        LostCommitRequest,
        LostCommitReply,
        /// The producer gives up on a request that is still on its way.
        LateCommit,
        /// A second request succeeds, and the first is still on its way (KAFKA-17754).
        ResentCommit;
    incidental:
        RollingEdit,
        PartitionAdded,
        LostDisk,
        LostDiskWrites,
        StoreFromEarlierOwnership,
        TombstonesRemoved,
        Trim,
        LateMarker,
        UnstableOffsets,
        /// A deposed leader gives an end from its past.
        StaleEnd,
        /// A deposed coordinator has missed a worker's own last commit.
        StaleOffset,
        TransactionTimeout,
        /// A new producer takes longer to start than a stop waits for it.
        CoordinatorOutage,
        OffsetsRefused,
        RecordRefused,
        AbortedInput,
        Redelivery,
        SlowFetch,
        SessionTimeout,
        MissedRebalance,
        MissedAssignment,
        UnreportedLoss,
        LossReportedAsRevoke,
        StaleClaimWins,
        LostLeave,
        /// A client that has forgotten its member id is fenced by a heartbeat of its own.
        FencedAfterTimeout,
        /// A client joins a rebalance before its worker has answered the last one.
        EarlyJoin,
        /// It does so twice in a row, as when a source keeps gaining partitions.
        RunsAhead,
        /// A client that is told to leave a group which it is not in never joins again.
        StuckOutside,
        StuckLeaving,
        OpenBreaker,
        /// A stop has run out of time for its calls.
        LongStop,
        StaticRestart,
        /// A static member comes back between the two rounds of a rebalance.
        RestartInAHandover,
        CallTimeout,
        SlowCall,
        RepliesOutOfOrder,
        StaleReply;
    of_time:
        /// The first stage stands still for much of the run, while the later ones go on.
        UpstreamPause,
        /// One partition cannot be read for a long time, and so falls far behind.
        SilentPartition,
        /// A writer of input leaves its transaction open, while others write later records.
        OpenInput,
        /// A long time passes between two questions of a survey.
        SlowSurvey,
        StaleSurveyOffset,
        StaleSurveyEnd;
}

impl Fault {
    /// These are the everyday life of a stage. A slow commit looks like one that was sent twice.
    pub const ORDERLY: [Fault; 5] =
        [Fault::ScaleUp, Fault::CleanStop, Fault::Rebalance, Fault::Pause, Fault::ResentCommit];
    const DELAYS: [Fault; 3] = [Fault::SlowCall, Fault::SlowFetch, Fault::LateMarker];
    /// These can come about in an orderly run too, and each may cost answered calls.
    pub const EXCUSES: [Fault; 6] = [
        Fault::MissedAssignment,
        Fault::OpenBreaker,
        Fault::LongStop,
        Fault::RecordRefused,
        Fault::SessionTimeout,
        Fault::TransactionTimeout,
    ];

    fn at_points() -> impl Iterator<Item = Fault> {
        let points = Point::OF_WORKER.into_iter().chain(Point::OTHERS);
        points.flat_map(|point| [Fault::Crash(point), Fault::Freeze(point), Fault::Stall(point)])
    }

    pub fn all() -> impl Iterator<Item = Fault> {
        Fault::at_points().chain(PLANNED.iter().chain(INCIDENTAL).copied())
    }
}

/// All of a run's chance.
pub struct Dice {
    pub rng: fastrand::Rng,
    pub is_calm: bool,
    pub is_orderly: bool,
    /// Each strikes at the next opportunity.
    traps: Vec<Fault>,
    pub struck: BTreeSet<Fault>,
}

impl Dice {
    pub fn new(seed: u64, is_orderly: bool) -> Dice {
        Dice {
            rng: fastrand::Rng::with_seed(seed),
            is_calm: false,
            is_orderly,
            traps: Vec::new(),
            struck: BTreeSet::new(),
        }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn note(&mut self, fault: Fault) {
        tracing::debug!("{fault:?}");
        self.struck.insert(fault);
    }

    pub fn strikes(&mut self, fault: Fault, one_in: u32) -> bool {
        let is_possible = !self.is_orderly || Fault::ORDERLY.contains(&fault) || Fault::DELAYS.contains(&fault);
        let strikes = is_possible && !self.is_calm && self.one_in(one_in);
        if strikes {
            self.note(fault);
        }
        strikes
    }

    pub fn springs(&mut self, fault: Fault) -> bool {
        let Some(at) = self.traps.iter().position(|&trap| trap == fault) else { return false };
        self.traps.swap_remove(at);
        self.strikes(fault, 1)
    }
}

impl World<'_> {
    pub fn plan_faults(&mut self) {
        let (rng, at_points) = (&mut self.dice.rng, Vec::from_iter(Fault::at_points()));
        self.agenda.add(STORM + 500, Event::Calm);
        if self.dice.is_orderly {
            for _ in 0..rng.usize(4..20) {
                self.agenda.add(rng.i64(0..STORM), Event::Fault(Fault::ORDERLY[rng.usize(..Fault::ORDERLY.len())]));
            }
            return;
        }
        for _ in 0..rng.usize(2..12) {
            let kinds = if rng.bool() { &at_points } else { PLANNED };
            self.agenda.add(rng.i64(0..STORM), Event::Fault(kinds[rng.usize(..kinds.len())]));
        }
        // Zombies need the most luck to do harm.
        for _ in 0..rng.usize(..3) {
            let point = [Point::Rebalancing, Point::Sealing, Point::Opening][rng.usize(..3)];
            self.agenda.add(rng.i64(0..STORM * 2 / 3), Event::Fault(Fault::Freeze(point)));
        }
        for fault in [Fault::UpstreamPause, Fault::SilentPartition] {
            if self.scenario.question.is_some() && rng.bool() {
                self.agenda.add(rng.i64(-STORM / 4..STORM).max(0), Event::Fault(fault));
            }
        }
        if self.scenario.edited.is_some() {
            self.agenda.add(rng.i64(STORM / 4..STORM), Event::Fault(Fault::RollingEdit));
        }
    }

    pub fn inflict(&mut self, fault: Fault) {
        let (now, worker) = (self.agenda.now, self.dice.rng.usize(..self.disks.len()));
        match fault {
            Fault::ScaleUp if self.process_of(worker).is_none() => self.start(worker),
            Fault::CleanStop if self.process_of(worker).is_some() => self.stop(worker),
            Fault::ScaleUp | Fault::CleanStop => return,
            Fault::Rebalance => self.groups[stage_of(worker)].shuffle(now),
            Fault::Pause => self.paused_until[stage_of(worker)] = now + self.dice.rng.i64(10..200),
            Fault::UpstreamPause => self.paused_until[0] = now + self.dice.rng.i64(300..STORM),
            Fault::SilentPartition => {
                let read = Vec::from_iter(self.source_logs());
                let log = read[self.dice.rng.usize(..read.len())];
                self.broker.logs[log].silent_until = now + self.dice.rng.i64(300..STORM);
            }
            Fault::LongShutdown => {
                self.is_shut_down = true;
                (0..self.processes.len()).for_each(|pid| self.crash(pid));
                self.agenda.add(200, Event::DaysPass);
            }
            Fault::Compaction => {
                if self.broker.logs.iter_mut().map(|log| log.compact(false)).sum::<usize>() == 0 {
                    return;
                }
            }
            Fault::TierOffsetsExpire => {
                let tiers =
                    self.broker.logs.iter_mut().filter(|log| self.scenario.source(&log.partition.topic).is_none());
                if tiers.filter_map(|log| log.offset.take()).count() == 0 {
                    return;
                }
            }
            // These two count when a worker meets them.
            Fault::DamagedDisk => return self.disks[worker].spoil(Trouble::Damaged),
            Fault::FullDisk => return self.disks[worker].spoil(Trouble::Full),
            Fault::Outage => return self.service.go_down(now, &mut self.dice),
            Fault::RollingEdit => {
                self.is_edited = true;
                for worker in 0..self.disks.len() {
                    self.agenda.add(self.dice.rng.i64(0..300), Event::Stop(worker));
                }
            }
            _ => return self.dice.traps.push(fault),
        }
        self.dice.note(fault);
    }

    /// A thread passes a point. Returns how long it is held up there. The process may be dead afterwards.
    pub fn pass(&mut self, pid: Pid, point: Point) -> i64 {
        if self.dice.traps.is_empty() || !self.processes[pid].is_alive {
            return 0;
        }
        if self.dice.springs(Fault::Crash(point)) {
            self.crash(pid);
        } else if self.dice.springs(Fault::Freeze(point)) {
            let time = self.dice.rng.i64(100..700);
            for pid in self.processes_beside(self.processes[pid].worker) {
                self.processes[pid].frozen_until = self.agenda.now + time;
            }
            if self.dice.rng.bool() {
                self.agenda.add(0, Event::Start(self.dice.rng.usize(..self.disks.len())));
            }
            // The other threads may be the first to wake.
            return time + self.dice.rng.i64(-100..200).max(0);
        } else if self.dice.springs(Fault::Stall(point)) {
            return self.dice.rng.i64(50..600);
        }
        0
    }

    pub fn let_days_pass(&mut self) {
        self.epoch_ms += 2 * 24 * 3600 * 1000;
        for log in &mut self.broker.logs {
            if log.compact(false) < log.compact(true) {
                self.dice.note(Fault::TombstonesRemoved);
            }
        }
        self.is_shut_down = false;
        self.start_some();
    }
}
