//! The records of a run, and the transactional writer that sends them.

use std::ops::Range;

use super::agenda::Event;
use super::broker::Stored;
use super::checker::Id;
use super::faults::{Dice, Fault, STORM};
use super::payments::{Payment, Payments};
use super::scenario::{SOURCE, Scenario, TARGET};
use super::world::{UPSTREAM, World};
use crate::base::record::Partition;

/// An input has room for this many elements, each with an id of its own.
pub const IDS_PER_INPUT: Id = 10;

pub struct Input {
    /// These are the ids of its outputs. The first names the input.
    pub ids: Range<Id>,
    pub key: Option<u8>,
    pub partition: i32,
    /// The earlier input that is the same event.
    pub repeats: Option<usize>,
    pub nature: Nature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Sound,
    Unwanted,
    Invalid,
    /// The broker will not take its output. Its first call fails, so that this may come after a retry.
    Refused,
    /// The service answers 422.
    Rejected,
    /// The service answers 503 so many times.
    Flaky(usize),
    /// The service always does.
    Hopeless,
}

pub struct Inputs {
    pub all: Vec<Input>,
    pub sent: usize,
}

/// The place of the input that an id belongs to.
pub fn place_of(id: Id) -> usize {
    (id / IDS_PER_INPUT) as usize
}

/// The first field of this name in a record's value.
pub fn field(record: &Stored, name: &str) -> Option<Id> {
    let (_, rest) = str::from_utf8(record.value.as_ref()?).ok()?.split_once(&format!("\"{name}\":"))?;
    rest.split([',', '}']).next()?.parse().ok()
}

impl Inputs {
    pub fn new(scenario: &Scenario, partitions: i32, dice: &mut Dice) -> Inputs {
        let keys = dice.rng.u8(1..8);
        let [has_null_keys, has_refusals] = [(); 2].map(|()| dice.one_in(3) && !scenario.aggregates());
        let (mut all, mut unrepeated) = (Vec::<Input>::new(), Vec::new());
        for place in 0..dice.rng.usize(10..26) {
            let nature = match dice.rng.u8(..20) {
                0 => Nature::Unwanted,
                1 => Nature::Invalid,
                2 if has_refusals => Nature::Refused,
                _ if !scenario.makes_calls() => Nature::Sound,
                3 => Nature::Rejected,
                4 => Nature::Hopeless,
                5..10 => Nature::Flaky(dice.rng.usize(1..=2)),
                _ => Nature::Sound,
            };
            let first = place as Id * IDS_PER_INPUT;
            let ids = first..first + if scenario.explodes { dice.rng.u64(1..=2) } else { 1 };
            let key = (!has_null_keys || !dice.one_in(3)).then(|| dice.rng.u8(..keys));
            let partition = i32::from(key.unwrap_or(dice.rng.u8(..))) % partitions;
            if scenario.dedupes && !scenario.forgets_ids && !unrepeated.is_empty() && dice.one_in(3) {
                // One that does not go through is the more telling.
                let unsound = unrepeated.iter().position(|&at: &usize| all[at].nature != Nature::Sound);
                let original = unrepeated.swap_remove(unsound.unwrap_or(dice.rng.usize(..unrepeated.len())));
                all.push(Input { ids, nature, repeats: Some(original), ..all[original] });
            } else {
                unrepeated.push(place);
                all.push(Input { ids, key, partition, repeats: None, nature });
            }
        }
        Inputs { all, sent: 0 }
    }

    /// The service knows payments by these. Which key one has at a call depends on the topology.
    pub fn of_payments(payments: &Payments) -> Inputs {
        let input =
            |it: &Payment| Input { ids: it.id..it.id + 1, key: None, partition: 0, repeats: None, nature: it.nature };
        Inputs { all: payments.all.iter().map(input).collect(), sent: 0 }
    }

    pub fn are_sent(&self) -> bool {
        self.sent == self.all.len()
    }

    pub fn is_refused(&self, partition: &Partition, record: &Stored) -> bool {
        let input = || self.all.get(place_of(field(record, "id")?));
        *partition.topic == *TARGET && input().is_some_and(|input| input.nature == Nature::Refused)
    }
}

impl Input {
    /// Under another id, it is no input at all.
    fn record(&self, id: Id, now_ms: i64) -> Stored {
        let event = self.repeats.unwrap_or(place_of(id));
        let (wanted, valid) = (self.nature != Nature::Unwanted, self.nature != Nature::Invalid);
        let items = Vec::from_iter(self.ids.clone().map(|id| format!(r#"{{"id":{id}}}"#))).join(",");
        let bit = 1u32 << (place_of(id) % 32);
        let value =
            format!(r#"{{"id":{id},"bit":{bit},"event":{event},"wanted":{wanted},"valid":{valid},"items":[{items}]}}"#);
        let key = self.key.map(|key| vec![b'a' + key]);
        Stored { timestamp: Some(now_ms), key, value: Some(value.into()), headers: Vec::new() }
    }
}

impl World<'_> {
    /// Sends a burst, in one transaction.
    pub fn feed(&mut self) {
        let (now_ms, Inputs { all, sent }) = (self.now_ms(), &mut self.inputs);
        let burst = &all[*sent..all.len().min(*sent + self.dice.rng.usize(1..5))];
        let commits = !self.dice.strikes(Fault::AbortedInput, 10);
        let transaction = self.broker.begin(UPSTREAM, self.agenda.now);
        for input in burst {
            let id = if commits { input.ids.start } else { input.ids.start + 1000 * IDS_PER_INPUT };
            self.broker.append(transaction, self.broker.find(SOURCE, input.partition), input.record(id, now_ms));
        }
        *sent += if commits { burst.len() } else { 0 };
        if *sent < all.len() {
            self.agenda.add(self.dice.rng.i64(0..STORM * 5 / all.len() as i64), Event::Feed);
        }
        if self.scenario.looks_up() {
            self.stir_table(transaction, commits);
        }
        self.end_transaction(UPSTREAM, commits);
    }
}
