//! Every task of a stage, with topics between them and the trackers that tell them the time. A test can let any of them
//! lag, or start one again from what it has stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::handover::state_of;
use super::rig::{header_of, status};
use super::{NOW_MS, parts};
use crate::base::record::{Header, NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::{ChainSource, JoinCounts, Stage};
use crate::stored::headers::StoredBlock;
use crate::stored::replay::{Correction, replay_block};
use crate::task::{Effects, Event, PartitionFacts, TestDriver, Tracker};

/// A repartition topic has one more.
pub const PARTITIONS: i32 = 2;
/// Event times count from here, which is a whole second about a day before the clock.
pub const START: i64 = NOW_MS / 1000 * 1000 - 100_000_000;

#[derive(Clone, Debug, Default)]
pub struct Logged {
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Logged {
    /// An empty key is null.
    pub fn new(key: &str, time: i64, value: impl ToString) -> Logged {
        let key = Some(key.into()).filter(|_| !key.is_empty());
        Logged { timestamp: Some(START + time), key, value: Some(value.to_string().into()), headers: Vec::new() }
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() }).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.iter().rfind(|(own, _)| own == name.as_bytes())?.1.as_ref()?).ok()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.value.as_ref().unwrap()).unwrap()
    }

    fn record<'a>(&'a self, offset: i64, headers: &'a [Header<'a>]) -> Record<'a> {
        Record { offset, timestamp: self.timestamp, key: self.key.as_deref(), value: self.value.as_deref(), headers }
    }
}

pub struct Flow {
    pub tasks: Vec<(Arc<Stage>, TestDriver)>,
    /// What the tasks write to a user's topic goes to its first partition.
    pub logs: BTreeMap<Partition, Vec<Logged>>,
    trackers: Vec<Tracker>,
    /// These are the counts of the first join.
    pub joined: JoinCounts,
    /// For each of its sides, these have been late as they arrived, and these have become dead letters then.
    pub turned_away: [[u64; 2]; 2],
    /// Each call has its URL and its idempotency key here.
    pub calls: Vec<(String, String)>,
}

impl Flow {
    pub fn new(body: &str) -> Flow {
        let (parts, mut tasks) = (parts(body), Vec::new());
        for part in &parts {
            let count = PARTITIONS + i32::from(part.part > 0);
            for partition in part.source.topics.iter().flat_map(|source| Partition::all(&source.name, count)) {
                let mut driver = TestDriver::new(part, partition, NOW_MS);
                driver.spread_over(PARTITIONS + 1);
                tasks.push((Arc::clone(part), driver));
            }
        }
        let trackers = parts.iter().flat_map(|part| &part.time.clock).map(Tracker::new).collect();
        let (logs, joined, turned_away, calls) = Default::default();
        Flow { tasks, logs, trackers, joined, turned_away, calls }
    }

    pub fn append(&mut self, topic: &str, partition: i32, record: Logged) -> &mut Flow {
        self.logs.entry(Partition::new(topic, partition)).or_default().push(record);
        self
    }

    pub fn send(&mut self, topic: &str, key: &str, time: i64, value: impl ToString) -> &mut Flow {
        self.append(topic, 0, Logged::new(key, time, value))
    }

    /// Takes what has been written to the topic since the last look.
    pub fn take(&mut self, topic: &str) -> Vec<Logged> {
        let logs = self.logs.iter_mut().filter(|(partition, _)| *partition.topic == *topic);
        logs.flat_map(|(_, log)| log.drain(..)).collect()
    }

    pub fn values(&mut self, topic: &str) -> Vec<String> {
        self.take(topic).into_iter().map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
    }

    #[track_caller]
    pub fn dead_letter(&mut self, topic: &str, phrase: &str) -> Logged {
        let mut all = self.take(topic);
        let messages = Vec::from_iter(all.iter().map(|it| it.header("x-ex-message").unwrap()));
        assert!(messages.len() == 1 && messages[0].contains(phrase), "{messages:?}");
        all.remove(0)
    }

    /// Does what `dlt replay` does, after `correct` has changed the record, if it does.
    pub fn replay(&mut self, dead_letter: &Logged, correct: impl FnOnce(&mut Logged)) -> &mut Flow {
        let timestamp = dead_letter.header("x-original-timestamp").map(|time| time.parse().unwrap());
        let mut logged = Logged { timestamp, ..dead_letter.clone() };
        correct(&mut logged);
        let headers = logged.headers();
        let (own, block) = StoredBlock::split(&headers);
        let (block, is_corrected) =
            (block.unwrap(), (&logged.key, &logged.value) != (&dead_letter.key, &dead_letter.value));
        let (topic, number, offset) = block.origin().unwrap();
        let (partition, record) = (Partition::new(topic, number), logged.record(offset, own));
        // Both sides of a join may read the partition.
        let has_written = |stage: &Stage| dead_letter.header("x-stage") == Some(&stage.id);
        let (stage, driver) = self
            .tasks
            .iter_mut()
            .find(|(stage, it)| *it.task().partition() == partition && has_written(stage))
            .unwrap();
        let correction = is_corrected.then(|| Correction::of(&record));
        let ours =
            replay_block(&stage.id, &partition, &record, block.replays() + 1, correction, block.is_of_window(own));
        let headers = Vec::from_iter(own.iter().copied().chain(ours.headers()));
        driver.offer_replay(&Record { headers: &headers, ..record }, &Catalog::default());
        self.run()
    }

    /// Lets a task read one record if it `reads`, and do one piece of work. Says whether it had any.
    pub fn step(&mut self, at: usize, reads: bool) -> bool {
        let (stage, driver) = &mut self.tasks[at];
        let (catalog, offset) = (&Catalog::default(), driver.task().inputs()[0].read_to().0);
        let next = self.logs.get(driver.task().partition()).and_then(|log| log.get(offset as usize)).filter(|_| reads);
        let has_read = next.map(|next| driver.offer(&next.record(offset, &next.headers()), catalog)).is_some();
        let event = driver.next_event(catalog).unwrap();
        let counts = [driver.task_mut().take_join_counts(), driver.task_mut().take_turned_away()];
        for (sums, counts) in [&mut self.joined, &mut self.turned_away].into_iter().zip(counts) {
            let each = sums.as_flattened_mut().iter_mut().zip(counts.as_flattened());
            each.filter(|_| stage.part == 1).for_each(|(sum, more)| *sum += more);
        }
        match event {
            Some(Event::Settled(_, effects)) => write(&mut self.logs, stage, &effects),
            Some(Event::Call(ticket, call)) => {
                self.calls.push((call.http().url.clone(), header_of(&call, "idempotency-key").unwrap().to_owned()));
                driver.reply(ticket, status(200).unwrap());
            }
            None => return has_read,
        }
        true
    }

    pub fn restart(&mut self, at: usize) {
        let (stage, driver) = &mut self.tasks[at];
        if stage.has_state() {
            let entries = driver.state().into_iter().map(|(key, value)| (key[..].into(), Some(value)));
            driver.reopen(driver.task().position(), state_of(entries));
        }
    }

    /// Starts the parts that keep state again from an edited file, which must cut the stage as the old one did.
    pub fn edit(&mut self, body: &str) -> &mut Flow {
        let edited = Flow::new(body);
        assert_eq!(edited.tasks.len(), self.tasks.len());
        for (old, (stage, mut driver)) in self.tasks.iter_mut().zip(edited.tasks).filter(|(old, _)| old.0.has_state()) {
            let entries = old.1.state().into_iter().map(|(key, value)| (key[..].into(), Some(value)));
            driver.set_clock(old.1.now_ms());
            driver.reopen(old.1.task().position(), state_of(entries));
            *old = (stage, driver);
        }
        self.trackers = edited.trackers;
        self
    }

    fn survey(&mut self) {
        let now_ms = self.tasks[0].1.now_ms();
        for tracker in &mut self.trackers {
            let facts = |source: &ChainSource| {
                let tasks = self.tasks.iter().map(|(_, driver)| driver.task());
                Vec::from_iter(tasks.filter(|task| *task.partition().topic == *source.topic).map(|task| {
                    let end = NextOffset(self.logs.get(task.partition()).map_or(0, |log| log.len() as i64));
                    PartitionFacts { end, committed: Some(task.position()) }
                }))
            };
            let survey = tracker.clock().chain.iter().map(|stage| stage.sources.iter().map(facts).collect()).collect();
            let goals = tracker.take(survey, now_ms).unwrap().goals;
            for (_, driver) in &mut self.tasks {
                goals.get(driver.task().partition()).inspect(|(end, bound)| driver.expect_time(*end, *bound));
            }
        }
    }

    /// Runs until only a record or the clock can bring it further.
    pub fn run(&mut self) -> &mut Flow {
        let mut quiet_rounds = 0;
        // What one survey shows, the next but one vouches for.
        while quiet_rounds < 4 {
            quiet_rounds += 1;
            for at in 0..self.tasks.len() {
                while self.step(at, true) {
                    quiet_rounds = 0;
                }
            }
            self.survey();
        }
        self
    }

    /// Lets hours pass with no input, so that `idle` fires every deadline.
    pub fn idle(&mut self) -> &mut Flow {
        for _ in 0..4 {
            self.run().tasks.iter_mut().for_each(|(_, driver)| driver.set_clock(driver.now_ms() + 3_600_000));
        }
        self.run()
    }

    /// Sends the records, some as a backlog, while tasks lag and restart at random, and then lets the input be idle.
    pub fn play(&mut self, records: impl ExactSizeIterator<Item = (&'static str, i32, Logged)>, random: &mut Rng) {
        let (count, backlog) = (records.len(), [0, records.len() / 2, records.len()][random.usize(..3)]);
        let slow = random.usize(..self.tasks.len());
        for (at, record) in records.map(Some).chain((0..count / 2).map(|_| None)).enumerate() {
            record.into_iter().for_each(|(topic, partition, record)| _ = self.append(topic, partition, record));
            for _ in 0..if at < backlog { 0 } else { random.usize(..24) } {
                match (random.u8(..24), random.usize(..self.tasks.len())) {
                    (0, task) => self.restart(task),
                    (1..=3, _) => self.survey(),
                    (5.., task) if task == slow => {}
                    (_, task) => _ = self.step(task, random.u8(..4) > 0),
                }
            }
        }
        self.idle();
    }

    /// The entries of all tasks, but for the counts that each keeps for good.
    pub fn entries(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let states = self.tasks.iter().filter(|(stage, _)| stage.has_state()).flat_map(|(_, driver)| driver.state());
        states.filter(|(key, _)| key != b"w" && key != b"t").collect()
    }
}

fn write(logs: &mut BTreeMap<Partition, Vec<Logged>>, stage: &Stage, effects: &Effects) {
    for written in (0..effects.len()).map(|at| effects.get(at)) {
        let partition = Partition::new(stage.topic(written.address.output), written.address.partition.unwrap_or(0));
        logs.entry(partition).or_default().push(Logged {
            timestamp: written.address.timestamp,
            key: written.key.map(Vec::from),
            value: written.value.map(Vec::from),
            headers: written.headers().map(|header| (header.name.into(), header.value.map(Vec::from))).collect(),
        });
    }
}
