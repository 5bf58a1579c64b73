//! Answers the questions of a task's opening and of a survey of event time, with time passing between them.
//!
//! As in `producer`, a question that has to wait fails, and [`find`] or [`survey`] is run again with the answers so far.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::agenda::{Event, Pid, Step};
use super::faults::{Fault, Point};
use super::scenario::{SOURCE, TABLE};
use super::world::World;
use crate::base::record::{NextOffset, Partition};
use crate::engine::EngineError;
use crate::engine::opening::{OpeningQueries, Openings, TableLogs, find, find_table_ends, find_tables};
use crate::kafka::{Bound, ClientError, Committed, TopicFacts};
use crate::ops::surveyor::{SurveyQueries, survey};
use crate::ops::topics::Topics;
use crate::plan::{EventClock, Output, SourceTopic};
use crate::stored::control::{ControlRecord, Started};
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::Survey;

/// An offset, or none, for each partition that was asked about.
type Answer = Vec<Option<Committed>>;

pub struct Questions {
    asker: Asker,
    answers: Vec<Answer>,
}

pub enum Asker {
    Tasks(Vec<Partition>, Sender<Result<Openings, EngineError>>),
    Tables(Sender<Result<TableLogs, EngineError>>),
    TableEnds(usize, Sender<Result<Vec<NextOffset>, EngineError>>),
    Time(Arc<EventClock>, Sender<Result<Survey, EngineError>>),
}

impl Questions {
    pub fn new(asker: Asker) -> Questions {
        Questions { asker, answers: Vec::new() }
    }
}

impl World<'_> {
    pub fn inquire(&mut self, pid: Pid, mut questions: Box<Questions>) {
        let Questions { asker, answers } = &mut *questions;
        let (stage, (asked, wait)) = (self.processes[pid].stage, Default::default());
        let replay = Replay { world: RefCell::new(self), pid, answers: RefCell::new(answers), asked, wait };
        // The worker may have dropped the inquiry.
        match asker {
            Asker::Tasks(partitions, sender) => replay.answer(find(stage, &replay, partitions), sender),
            Asker::Tables(sender) => replay.answer(find_tables(stage, &replay), sender),
            Asker::TableEnds(table, sender) => replay.answer(find_table_ends(stage, &replay, *table), sender),
            Asker::Time(clock, sender) => {
                let found = survey(clock, |_| Ok(TimeQueries { replay: &replay, clock }));
                found.iter().for_each(|found| replay.world.borrow_mut().note_survey(pid, clock, found));
                replay.answer(found.map_err(EngineError::from), sender);
            }
        }
        if let Some(wait) = replay.wait.get() {
            return self.agenda.add(wait, Event::In(pid, Step::Inquire(questions)));
        }
        self.wake(pid);
    }

    /// A stale end lacks what the group's offset counts on. One that lacks only less is a risk that remains.
    fn told_end(&mut self, pid: Pid, partition: &Partition) -> i64 {
        let stage = self.processes[pid].stage;
        let is_its = |source: &&SourceTopic| {
            source.private_topics().map(|it| stage.topic(it)).chain([&*source.name]).any(|it| *it == *partition.topic)
        };
        let source = stage.source.topics.iter().find(is_its).unwrap_or(&stage.source.topics[0]);
        let offset = self.broker.log(&Partition::new(&source.name, partition.number)).offset.as_ref();
        let counted_on = offset.and_then(|offset| {
            let offset_metadata = OffsetMetadata::decode(&offset.metadata).unwrap();
            match &*partition.topic {
                topic if topic == source.name => Some(offset.next.0),
                topic if self.scenario.changelog_of(&source.name) == Some(topic) => offset_metadata.changelog_end,
                topic => {
                    offset_metadata.tiers.iter().find(|it| it.topic == topic && it.waiting > 0).map(|it| it.next + 1)
                }
            }
        });
        match counted_on.filter(|&least| least > 0 && self.dice.strikes(Fault::StaleEnd, 25)) {
            Some(least) => (least - self.dice.rng.i64(1..6)).max(0),
            None => self.broker.log(partition).end(),
        }
    }

    /// Keeps the offsets by which the worker can tell that a later survey has a stale end. It drops such a survey whole.
    fn note_survey(&mut self, pid: Pid, clock: &EventClock, found: &Survey) {
        let sources = clock.chain.iter().flat_map(|stage| &stage.sources).zip(found.iter().flatten());
        let all =
            sources.flat_map(|(source, facts)| Partition::all(&source.topic, self.partitions).into_iter().zip(facts));
        let all = Vec::from_iter(all.map(|(partition, facts)| ((clock.id.clone(), partition), facts)));
        let surveyed = &mut self.processes[pid].surveyed;
        if all.iter().all(|(key, facts)| surveyed.get(key).is_none_or(|&next| next <= facts.end.0)) {
            surveyed.extend(all.into_iter().map(|(key, it)| (key, it.committed.as_ref().map_or(0, |it| it.next.0))));
        }
    }
}

struct Replay<'r, 's> {
    world: RefCell<&'r mut World<'s>>,
    pid: Pid,
    answers: RefCell<&'r mut Vec<Answer>>,
    asked: Cell<usize>,
    wait: Cell<Option<i64>>,
}

impl Replay<'_, '_> {
    /// Unless a question had to wait.
    fn answer<T>(&self, found: T, sender: &Sender<T>) {
        if self.wait.get().is_none() {
            _ = sender.send(found);
        }
    }

    /// `answer` gives `None` if the broker says to ask again.
    fn ask(&self, answer: impl FnOnce(&mut World<'_>) -> Option<Answer>) -> Result<Answer, ClientError> {
        let (mut world, mut answers) = (self.world.borrow_mut(), self.answers.borrow_mut());
        let at = self.asked.replace(self.asked.get() + 1);
        if at == answers.len() {
            // Not always at the first question, where a trap would otherwise spring.
            let is_exposed = world.dice.one_in(3);
            if is_exposed && world.dice.springs(Fault::OpeningTimeout) {
                return Err(Code::OperationTimedOut.into());
            }
            let delay = if is_exposed { world.pass(self.pid, Point::Opening) } else { 0 };
            let is_prompt = delay == 0 && world.processes[self.pid].is_alive && !world.dice.one_in(6);
            let Some(answer) = is_prompt.then(|| answer(&mut world)).flatten() else {
                self.wait.set(Some(delay + world.dice.rng.i64(1..30)));
                return Err(Code::InProgress.into());
            };
            answers.push(answer);
        }
        Ok(answers[at].clone())
    }
}

impl OpeningQueries for Replay<'_, '_> {
    fn committed(&self, partitions: &[Partition]) -> Result<Answer, EngineError> {
        self.ask(|World { broker, dice, processes, .. }| {
            if !partitions.iter().all(|partition| broker.log(partition).has_stable_offset()) {
                dice.note(Fault::UnstableOffsets);
                return None;
            }
            let told = partitions.iter().map(|partition| match processes[self.pid].superseded.get(partition) {
                Some(older) if dice.strikes(Fault::StaleOffset, 10) => Some(older.clone()),
                _ => broker.log(partition).offset.clone(),
            });
            Some(told.collect())
        })
        .map_err(EngineError::from)
    }

    fn topics(&self, others: &[&str]) -> Result<Topics, EngineError> {
        // The answer has an entry for each partition that the stage's own topics lack.
        let lacking = self.ask(|world| Some(vec![None; usize::from(world.agenda.now < world.own_topics_grow_at)]))?;
        let world = self.world.borrow();
        let (partitions, names) = (world.partitions, world.processes[self.pid].stage.topics());
        let lags = |name| name != SOURCE && name != TABLE && !lacking.is_empty();
        let partitions = |name| partitions - i32::from(lags(name));
        let facts = |name| TopicFacts {
            id: format!("id of {name}"),
            partitions: partitions(name),
            replicas: 1,
            config: [].into(),
        };
        Ok(names.chain(others.iter().copied()).map(|name| (name.to_owned(), facts(name))).collect())
    }

    fn bounds(&self, partitions: &[Partition], bound: Bound) -> Result<Vec<NextOffset>, EngineError> {
        let answer = self.ask(|world| {
            let offsets = partitions.iter().map(|partition| match bound {
                Bound::Start => world.broker.log(partition).first,
                Bound::End => world.told_end(self.pid, partition),
                Bound::Time(_) => unreachable!("an opening does not search by time"),
            });
            Some(offsets.map(bare_offset).collect())
        })?;
        Ok(answer.into_iter().flatten().map(|offset| offset.next).collect())
    }

    fn first_start(&self, partition: &Partition) -> Option<(NextOffset, ControlRecord)> {
        let world = self.world.borrow();
        let stage = world.processes[self.pid].stage;
        let (name, group, topic_id) = (stage.own_id.clone(), stage.group.clone(), format!("id of {}", partition.topic));
        let suffix = format!("/{topic_id}/{}", partition.number);
        let mut keys = world.broker.committed(stage.topic(Output::CONTROL)).flat_map(|record| &record.key);
        let started = ControlRecord::Started(Started { stage: name, group, topic_id, partition: partition.number });
        (!keys.any(|key| key.ends_with(suffix.as_bytes()))).then_some((NextOffset(0), started))
    }
}

struct TimeQueries<'q, 'r, 's> {
    replay: &'q Replay<'r, 's>,
    clock: &'q EventClock,
}

impl TimeQueries<'_, '_, '_> {
    /// A slow question gives the stages time to commit between it and the one before. The worker's fetches are slow
    /// too, so that it has the survey before it has the records of those commits.
    fn ask(
        &self,
        partitions: &[Partition],
        tell: impl Fn(&mut World<'_>, &Partition) -> Option<Committed>,
    ) -> Result<Answer, ClientError> {
        let mut delay = 0;
        let answer = self.replay.ask(|world| {
            if world.dice.strikes(Fault::SlowSurvey, 10) {
                delay = world.dice.rng.i64(20..300);
                world.processes[self.replay.pid].reader.fall_silent(world.agenda.now + delay + 100);
            }
            (delay == 0).then(|| partitions.iter().map(|partition| tell(world, partition)).collect())
        });
        self.replay.wait.update(|wait| wait.map(|wait| wait + delay));
        answer
    }
}

impl SurveyQueries for TimeQueries<'_, '_, '_> {
    fn partition_count(&self, _: &str) -> Result<i32, ClientError> {
        Ok(self.replay.world.borrow().partitions)
    }

    /// A stale end lies before an offset that the worker has been told. One that lacks only less is a risk that remains.
    fn ends(&self, partitions: &[Partition]) -> Result<Vec<NextOffset>, ClientError> {
        let answer = self.ask(partitions, |World { processes, broker, dice, .. }, partition| {
            let known = processes[self.replay.pid].surveyed.get(&(self.clock.id.clone(), partition.clone()));
            bare_offset(match known.filter(|&&next| next > 0 && dice.strikes(Fault::StaleSurveyEnd, 40)) {
                Some(next) => (next - dice.rng.i64(1..6)).max(0),
                None => broker.log(partition).end(),
            })
        })?;
        Ok(answer.into_iter().flatten().map(|offset| offset.next).collect())
    }

    fn offsets(&self, partitions: &[Partition]) -> Result<Answer, ClientError> {
        self.ask(partitions, |World { broker, dice, .. }, partition| {
            let log = broker.log(partition);
            match dice.strikes(Fault::StaleSurveyOffset, 15) {
                true => log.older_offsets.iter().rev().nth(dice.rng.usize(..4)).cloned(),
                false => log.offset.clone(),
            }
        })
    }
}

fn bare_offset(next: i64) -> Option<Committed> {
    Some(Committed { next: NextOffset(next), metadata: String::new() })
}
