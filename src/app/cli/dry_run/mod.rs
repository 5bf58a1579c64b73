//! What `try` and `test` share: the tasks that `run` uses, on one clock that moves when told to, with a script in
//! place of the services that they call.

mod fakes;
mod happening;
mod secrets;
mod tables;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

pub use happening::{Happening, ShownCall, ShownFailure, What};
pub use secrets::Secrets;

use crate::app::cases::{Data, KnownCall, Script, Scripted};
use crate::base::record::{Partition, Record, now_ms};
use crate::format::codec::{Catalog, Codecs, Need};
use crate::format::registry::{Purpose, RegistryError};
use crate::ops::inspect::{OwnedRecord, Translator};
use crate::plan::{CallRequest, Plan, Reply, Stage};
use crate::store::table::Rows;
use crate::stored::replay::replay_block;
use crate::task::{Event, Outcome, Settled, TestDriver, Ticket};
use fakes::FakeServices;

pub struct DryRun<'s> {
    /// The stages are in flow order.
    stages: &'s [Arc<Stage>],
    pub translator: Translator,
    pub script: Script<'s>,
    /// Under `hold_key`, no record is to wait behind an earlier one's dead letter.
    releases_dead_letters: bool,
    /// Each stage has its codecs by topic. A reader's schema would hide fields, so records are read as they were written.
    shown_as: Vec<HashMap<String, Codecs>>,
    tasks: BTreeMap<DryTaskId, DryTask>,
    /// Replies that are on their way wait here, by the time of their arrival.
    delayed: BTreeMap<(i64, DryTaskId, Ticket), Reply>,
    fakes: FakeServices,
    /// A stage's tasks share its tables.
    tables: Vec<Rc<RefCell<Vec<Rows>>>>,
    /// These hold the tables that are on disk, so they are dropped after them.
    folders: Vec<tempfile::TempDir>,
    now_ms: i64,
}

/// The places of a stage and of one of its sources, and a partition.
type DryTaskId = (usize, usize, i32);

struct DryTask {
    driver: TestDriver,
    /// The records are kept by offset.
    unsettled: BTreeMap<i64, Rc<OwnedRecord>>,
    has_outage: bool,
}

impl<'s> DryRun<'s> {
    pub fn new(stages: &'s [Arc<Stage>], translator: Translator, replies: &'s [Scripted], now_ms: i64) -> Self {
        let as_written = |codecs: &Codecs| (codecs.value.topic.clone(), codecs.with(|codec| codec.reader = None));
        let shown_as = stages.iter().map(|stage| stage.codecs().map(as_written).collect()).collect();
        let tables = stages.iter().map(|stage| Rc::new(RefCell::new(Rows::in_memory(&stage.tables)))).collect();
        let (tasks, delayed, fakes, folders) = Default::default();
        DryRun {
            stages,
            translator,
            script: Script::new(replies),
            releases_dead_letters: false,
            shown_as,
            tasks,
            delayed,
            fakes,
            tables,
            folders,
            now_ms,
        }
    }

    /// Runs one stage from now on, on records that have nothing to do with each other's failures.
    pub fn of_stage(plan: &Plan, stage: &'s Arc<Stage>, replies: &'s [Scripted]) -> Self {
        let run = DryRun::new(std::slice::from_ref(stage), Translator::new(plan, Purpose::DryRun), replies, now_ms());
        DryRun { releases_dead_letters: true, ..run }
    }

    pub fn stage(&self, at: usize) -> &'s Stage {
        &self.stages[at]
    }

    /// Says how to show a record that a stage has read or written.
    pub fn codecs(&self, stage: usize, record: &OwnedRecord) -> Codecs {
        let known = self.shown_as[stage].get(record.topic.as_deref().expect("every record here has its topic"));
        // An outbox's row has named its topic, and keeps its format.
        known.unwrap_or(&self.stages[stage].source.topics[0].codecs).clone()
    }

    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    /// Gives a record to each stage that reads its topic. An offset that does not rise is replaced, or a task would
    /// take the record for one that it has had.
    pub fn send(&mut self, record: &OwnedRecord) {
        self.offer(record, false);
    }

    /// Replays the result of the window that its headers name.
    pub fn replay_window(&mut self, result: &OwnedRecord) {
        self.offer(result, true);
    }

    /// Says whether a step has looked at its state since the last call.
    pub fn take_state_reads(&mut self) -> bool {
        self.tasks.values_mut().fold(false, |any, task| any | task.driver.take_state_reads())
    }

    fn offer(&mut self, record: &OwnedRecord, is_window: bool) {
        for (at, stage) in self.stages.iter().enumerate() {
            let sources = &stage.source.topics;
            let Some(source) = sources.iter().position(|source| Some(&source.name) == record.topic.as_ref()) else {
                continue;
            };
            let partition = record.partition.unwrap_or(0);
            let task = self.tasks.entry((at, source, partition)).or_insert_with(|| {
                let mut driver = TestDriver::new(stage, Partition::new(&sources[source].name, partition), self.now_ms);
                driver.tables = Rc::clone(&self.tables[at]);
                DryTask { driver, unsettled: BTreeMap::new(), has_outage: false }
            });
            let offset = record.offset.unwrap_or(0).max(task.driver.task().inputs()[0].read_to().0);
            let (timestamp, headers) = (record.timestamp.or(Some(self.now_ms)), &Vec::from_iter(record.headers()));
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            let (offered, catalog) = (Record { offset, timestamp, key, value, headers }, self.translator.catalog());
            if is_window {
                let block = replay_block(&stage.id, task.driver.task().partition(), &offered, 1, None, true);
                let headers = &Vec::from_iter(record.headers().chain(block.headers()));
                task.driver.offer_replay(&Record { headers, ..offered }, catalog);
            } else {
                task.driver.offer(&offered, catalog);
            }
            task.unsettled.insert(offset, Rc::new(record.clone()));
        }
    }

    /// Does the next piece of work that needs no time, and says what came of it. Returns nothing if there is none.
    pub fn step(&mut self) -> Result<Vec<Happening>, RegistryError> {
        // Later stages first, so that a record is followed to its end.
        for id in Vec::from_iter(self.tasks.keys().rev().copied()) {
            let task = self.tasks.get_mut(&id).expect("it was just listed");
            let event = self.translator.with_catalog(|catalog| task.next_news(catalog))?;
            let mut happenings = Vec::from_iter(task.new_outage(id.0));
            match event {
                Some(Event::Settled(settled, effects)) => {
                    let is_dead_letter = settled.id >= 0 && matches!(settled.outcome, Outcome::DeadLetter(..));
                    if is_dead_letter && self.releases_dead_letters {
                        task.driver.release(settled.id, self.translator.catalog());
                    }
                    // A window's result has come from no one record.
                    let topic = Some(self.stages[id.0].source.topics[id.1].name.clone());
                    let input = task.unsettled.get(&settled.id).cloned();
                    let input = input.unwrap_or_else(|| Rc::new(OwnedRecord { topic, ..OwnedRecord::default() }));
                    if !matches!(settled.outcome, Outcome::Retry(..) | Outcome::Held) {
                        task.unsettled.remove(&settled.id);
                    }
                    for what in happening::of_settlement(self.stage(id.0), settled.outcome, &effects) {
                        if let Some(record) = what.published() {
                            // A running stage skips a key that it cannot read too.
                            _ = self.put_row(record)?;
                            self.send(record);
                        }
                        let what =
                            if let What::Output(record) = what { What::Output(self.fakes.whole(record)) } else { what };
                        happenings.push(Happening { stage: id.0, input: Rc::clone(&input), what });
                    }
                }
                Some(Event::Call(ticket, request)) => match self.fakes.reply(&self.stages[id.0], &request) {
                    Some(reply) => {
                        task.driver.reply(ticket, reply);
                        return Ok(happenings.into_iter().chain(self.step()?).collect());
                    }
                    None => happenings.push(self.call(id, ticket, request)?),
                },
                None => {}
            }
            if !happenings.is_empty() {
                return Ok(happenings);
            }
        }
        Ok(Vec::new())
    }

    fn call(&mut self, id: DryTaskId, ticket: Ticket, request: CallRequest) -> Result<Happening, RegistryError> {
        let (stage, task) = (self.stage(id.0), &self.tasks[&id]);
        let input = Rc::clone(&task.unsettled[&task.driver.caller(ticket).expect("the call is under way")]);
        let (codec, called_ms) = (self.codecs(id.0, &input).key, task.driver.now_ms());
        let key = self.translator.show(&codec, input.key.as_deref(), &Vec::from_iter(input.headers()))?;
        let call = ShownCall::new(stage, request);
        let what = match self.script.answer(KnownCall::of(stage, &call.request), &call.step, &Data::of_shown(&key)) {
            Some((reply, delay)) => {
                self.fakes.note(stage, &call.request, &reply);
                self.delayed.insert((called_ms + delay.as_millis() as i64, id, ticket), reply);
                self.deliver_replies();
                What::Call(call)
            }
            None => What::Unanswered(call),
        };
        Ok(Happening { stage: id.0, input, what })
    }

    fn deliver_replies(&mut self) {
        while let Some(due) = self.delayed.first_entry().filter(|first| first.key().0 <= self.now_ms) {
            let ((_, id, ticket), reply) = due.remove_entry();
            self.tasks.get_mut(&id).expect("a task stays").driver.reply(ticket, reply);
        }
    }

    pub fn set_clock(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
        self.tasks.values_mut().for_each(|task| task.driver.set_clock(now_ms));
        self.deliver_replies();
    }

    /// No more records will come.
    pub fn close_windows(&mut self) {
        self.tasks.values_mut().for_each(|task| task.driver.close_windows());
    }

    /// Says when the next thing of any kind is due.
    pub fn next_timer_ms(&self) -> Option<i64> {
        let reply = self.delayed.keys().next().map(|(due_ms, ..)| *due_ms);
        self.tasks.values().filter_map(|task| task.driver.next_timer_ms()).chain(reply).min()
    }

    /// Says whether a record waits out a pause between attempts, or for the breaker's verdict.
    pub fn waits_in_place(&self) -> bool {
        self.tasks.values().any(|task| task.driver.next_in_place_ms().is_some())
    }

    pub fn is_settled(&self) -> bool {
        self.tasks.values().all(|task| task.unsettled.is_empty())
    }

    /// Finds the outage that holds up the one record that is under way.
    pub fn outage(&self) -> Option<Happening> {
        self.tasks.iter().find_map(|(id, task)| task.outage(id.0))
    }

    /// Lets go of the one record that is under way. Returns the calls that it was still to make.
    pub fn abandon(&mut self) -> Vec<ShownCall> {
        self.delayed.clear();
        let Some((id, task)) = self.tasks.iter_mut().find(|(_, task)| !task.unsettled.is_empty()) else {
            return Vec::new();
        };
        task.unsettled.clear();
        task.driver.abandon().into_iter().map(|request| ShownCall::new(&self.stages[id.0], request)).collect()
    }
}

impl DryTask {
    /// Passes over what has left nothing to show.
    fn next_news(&mut self, catalog: &Catalog) -> Result<Option<Event>, Need> {
        loop {
            match self.driver.next_event(catalog)? {
                Some(Event::Settled(Settled { outcome: Outcome::Released | Outcome::Closed, .. }, effects))
                    if effects.len() == 0 => {}
                Some(Event::Settled(Settled { outcome: Outcome::Retry(why, _), .. }, _)) if why.is_postponement() => {}
                event => return Ok(event),
            }
        }
    }

    fn outage(&self, stage: usize) -> Option<Happening> {
        let ((step, cause), input) = self.driver.outage_cause().zip(self.unsettled.values().next())?;
        Some(Happening { stage, input: Rc::clone(input), what: What::Outage { step, cause: cause.to_owned() } })
    }

    fn new_outage(&mut self, stage: usize) -> Option<Happening> {
        let had_outage = std::mem::replace(&mut self.has_outage, self.driver.has_outage());
        self.outage(stage).filter(|_| !had_outage)
    }
}
