//! All that a run consists of, but for its workers.

use super::agenda::{Agenda, Event, Step};
use super::broker::Broker;
use super::disk::Disk;
use super::faults::{Dice, Fault, STORM};
use super::group::Coordinator;
use super::inputs::Inputs;
use super::operator::Closed;
use super::process::Process;
use super::scenario::{SOURCE, Scenario};
use super::service::Service;
use crate::stored::offset_metadata::OffsetMetadata;

/// Each has a disk, a `transactional.id` and a `group.instance.id`, and runs one process at a time.
pub const INSTANCES: usize = 3;
/// The writer of the source topic, after those of the instances.
pub const UPSTREAM: usize = INSTANCES;
pub const OPERATOR: usize = UPSTREAM + 1;
/// Far longer than any backlog takes, even at one probe of the breaker a second.
const DEADLINE: i64 = 120_000;

pub struct World<'s> {
    pub scenario: &'s Scenario,
    pub partitions: i32,
    /// Until then, the topics that follow the source lack its last partition.
    pub own_topics_grow_at: i64,
    pub agenda: Agenda,
    /// The wall clock at the agenda's time 0.
    pub epoch_ms: i64,
    pub dice: Dice,
    pub broker: Broker,
    pub group: Coordinator,
    pub service: Service,
    pub inputs: Inputs,
    pub closed: Closed,
    pub disks: [Disk; INSTANCES],
    pub processes: Vec<Process<'s>>,
    pub paused_until: i64,
    pub is_edited: bool,
    /// No process starts.
    pub is_shut_down: bool,
    pub is_ending: bool,
    pub findings: Vec<String>,
}

impl<'s> World<'s> {
    pub fn new(scenario: &'s Scenario, seed: u64, is_orderly: bool) -> Self {
        let mut dice = Dice::new(seed, is_orderly);
        let partitions = dice.rng.i32(1..=3);
        let inputs = Inputs::new(scenario, partitions, &mut dice);
        let mut world = World {
            scenario,
            partitions,
            own_topics_grow_at: if dice.strikes(Fault::PartitionAdded, 8) { dice.rng.i64(0..STORM) } else { 0 },
            agenda: Agenda::default(),
            epoch_ms: 1_800_000_000_000 + dice.rng.i64(0..1000),
            broker: Broker::new(scenario.logs(partitions), OPERATOR + 1),
            group: Coordinator::new(partitions, !dice.one_in(5), is_orderly),
            service: Service::new(inputs.all.len()),
            dice,
            inputs,
            closed: Closed::new(),
            disks: Default::default(),
            processes: Vec::new(),
            paused_until: 0,
            is_edited: false,
            is_shut_down: false,
            is_ending: false,
            findings: Vec::new(),
        };
        if scenario.looks_up() {
            world.fill_table();
        }
        world.agenda.add(0, Event::Tick);
        world.agenda.add(0, Event::Feed);
        world.start_some();
        world.plan_faults();
        world
    }

    pub fn now_ms(&self) -> i64 {
        self.epoch_ms + self.agenda.now
    }

    pub fn is_over(&self) -> bool {
        self.is_ending && self.processes.iter().all(|process| !process.is_alive)
    }

    /// Returns the process whose worker is to take a turn.
    pub fn handle(&mut self, event: Event) -> Option<usize> {
        match event {
            Event::Tick => self.tick(),
            Event::Feed => self.feed(),
            Event::Fault(fault) => self.inflict(fault),
            Event::Calm => self.dice.is_calm = true,
            Event::Start(instance) => self.start(instance),
            Event::Stop(instance) => self.stop(instance),
            Event::DaysPass => self.let_days_pass(),
            Event::Marker { transaction, log } => {
                self.broker.write_marker(transaction, log);
                log.into_iter().for_each(|log| self.wake_readers(log));
            }
            Event::LateCommit { instance, epoch } => {
                if self.broker.writers[instance].epoch == epoch {
                    self.end_transaction(instance, true);
                }
            }
            Event::Trim { log, before } => {
                let log = &mut self.broker.logs[log];
                if (log.first + 1..=log.end()).contains(&before) {
                    log.first = before;
                    self.dice.note(Fault::Trim);
                }
            }
            Event::In(pid, _) if !self.processes[pid].is_alive => {}
            Event::In(pid, Step::Turn) => return self.begin_turn(pid).then_some(pid),
            Event::In(pid, step) if self.frozen_for(pid) > 0 => {
                self.agenda.add(self.frozen_for(pid) + self.dice.rng.i64(0..20), Event::In(pid, step));
            }
            Event::In(pid, Step::Produce) => self.produce(pid),
            Event::In(pid, Step::Inquire(questions)) => self.inquire(pid, questions),
            Event::In(pid, Step::Reply(ticket, reply)) => {
                self.processes[pid].replies.push_back((ticket, reply));
                self.wake(pid);
            }
        }
        None
    }

    /// Whichever one the writer has open.
    pub fn end_transaction(&mut self, writer: usize, commit: bool) {
        let Some(transaction) = self.broker.undecided(writer) else { return };
        tracing::debug!(writer, transaction, commit, now = self.agenda.now, "a transaction ends");
        for log in self.broker.decide(transaction, commit) {
            let longest = if self.dice.strikes(Fault::LateMarker, 25) { 250 } else { 3 };
            self.agenda.add(self.dice.rng.i64(0..longest), Event::Marker { transaction, log });
        }
    }

    fn tick(&mut self) {
        let now = self.agenda.now;
        for process in self.processes.iter_mut().filter(|process| process.is_alive && process.frozen_until <= now) {
            if !self.dice.one_in(5) {
                self.group.heartbeat(&mut process.client, now, &mut self.dice);
            }
        }
        self.group.tick(now, &mut self.dice);
        for writer in 0..INSTANCES {
            if self.broker.overdue(writer, now).is_some() {
                self.dice.note(Fault::TransactionTimeout);
                self.broker.writers[writer].epoch += 1;
                self.end_transaction(writer, false);
            }
        }
        if self.scenario.replays() && self.dice.one_in(2) {
            self.close_a_dead_letter();
        }
        if now > DEADLINE {
            self.findings.push("stuck: the faults have long stopped, and work still waits".to_owned());
        }
        if !self.findings.is_empty() {
            self.is_ending = true;
            (0..self.processes.len()).for_each(|pid| self.crash(pid));
        } else if self.dice.is_calm && !self.is_ending && self.has_drained() {
            self.is_ending = true;
            (0..INSTANCES).for_each(|instance| self.stop(instance));
        }
        self.agenda.add(self.dice.rng.i64(1..if self.dice.is_calm { 60 } else { 25 }), Event::Tick);
    }

    /// By the stage's own account, which the checks then hold against the logs.
    fn has_drained(&self) -> bool {
        let sources = || self.broker.logs.iter().filter(|log| *log.partition.topic == *SOURCE);
        self.inputs.are_sent()
            && self.processes.iter().all(|process| !process.is_alive || !process.client.is_stuck)
            && (0..=OPERATOR).all(|writer| self.broker.has_all_markers(writer))
            && (!self.scenario.replays() || self.has_closed_all())
            && sources().all(|log| log.offset.as_ref().is_some_and(|offset| offset.next.0 == log.end()))
            && (!self.scenario.forgets_ids || self.state_keys().next().is_none())
            && sources().flat_map(|log| &log.offset).all(|offset| {
                let offset_metadata = OffsetMetadata::decode(&offset.metadata).unwrap();
                offset_metadata.waiting() == 0
                    && offset_metadata.held_keys == 0
                    && offset_metadata.windows.is_none_or(|it| !it.due)
            })
    }
}
