//! The input of the runs that go by event time, and the writers that send it.
//!
//! It keeps to the promise's two conditions, and often only just. Each partition is in order to within the grace. A
//! payment that is not part of the backlog is no further than that behind the newest in any source.

use std::collections::BTreeMap;

use super::agenda::Event;
use super::broker::{Stored, Writer};
use super::checker::Id;
use super::faults::{Dice, Fault, STORM};
use super::inputs::{IDS_PER_INPUT, Nature};
use super::questions::{Answer, HOUR, Load, Question, TIERS};
use super::scenario::{SOURCE, Scenario};
use super::world::World;
use crate::base::record::Partition;

/// Summer time ends in Paris at this instant, which is some months before the clock of any run.
pub const END_OF_SUMMER: i64 = 1_792_890_000_000;

/// A flood has this many payments, nearly all in its fast partition.
const FLOOD: usize = 7000;
const FAST: i32 = 0;
const SLOW: i32 = 1;

#[derive(Clone, Debug)]
pub struct Payment {
    pub id: Id,
    /// A repeat has the id of its original here.
    pub event: Id,
    pub partition: Partition,
    pub key: char,
    pub shop: u8,
    pub amount: i64,
    pub nature: Nature,
    /// It is set when the payment is sent, as the next one is.
    pub at: i64,
    /// The latest time that may come before it: of its own partition in the backlog, and afterwards of any.
    pub newest: i64,
}

#[derive(Default)]
pub struct Payments {
    pub all: Vec<Payment>,
    /// This many are in Kafka before any worker starts.
    backlog: usize,
    /// The backlog of this partition is an hour behind.
    behind: Option<Partition>,
    is_in_order: bool,
    /// The backlog has the timestamps of its events, as if it had been written back then.
    is_backlog_old: bool,
    start: i64,
    /// The latest time of each partition.
    newest: BTreeMap<Partition, i64>,
    /// The outputs lacked an answer when there were this many.
    pub judged_outputs: Option<usize>,
}

impl Payments {
    pub fn new(question: &Question, scenario: &Scenario, partitions: i32, dice: &mut Dice) -> Payments {
        if question.load == Load::Flood {
            return Payments::flood();
        }
        let sources = scenario.stages.iter().flat_map(|stage| &stage.source.topics).filter(|source| !source.is_fed);
        let (rng, is_heavy) = (&mut dice.rng, question.load == Load::Heavy);
        let mut used = Vec::from_iter(sources.flat_map(|source| Partition::all(&source.name, partitions)));
        rng.shuffle(&mut used);
        // One stays empty.
        used.truncate(used.len() - usize::from(used.len() > 2 && rng.bool()));
        let (count, shops) = (rng.usize(if is_heavy { 2500..3000 } else { 12..36 }), rng.u8(1..5));
        // The first falls quiet here, so that only the time of the others can close its windows.
        let quiet_from = rng.usize(2..count * 3 / 2);
        let mut all = Vec::<Payment>::new();
        for place in 0..count {
            let partition = used[rng.usize(usize::from(place >= quiet_from)..used.len())].clone();
            let nature = match rng.u8(..20) {
                0..3 if question.filters => Nature::Unwanted,
                3 if question.calls_first => Nature::Rejected,
                4 if question.calls_first => Nature::Hopeless,
                5..10 => Nature::Flaky(rng.usize(1..=TIERS)),
                _ => Nature::Sound,
            };
            let id = place as Id * IDS_PER_INPUT;
            let is_repeat = question.answer == Answer::Unique && place > 0 && rng.bool();
            let original = is_repeat.then(|| &all[rng.usize(..place)]);
            let (event, shop) = original.map_or((id, rng.u8(..shops)), |it| (it.event, it.shop));
            let key = char::from(b'a' + (partition.number + partitions * rng.i32(0..2)) as u8);
            all.push(Payment { id, event, partition, key, shop, amount: rng.i64(1..9), nature, at: 0, newest: 0 });
        }
        Payments {
            all,
            backlog: [0, count, rng.usize(..count)][rng.usize(..3)],
            behind: rng.bool().then(|| used[rng.usize(..used.len())].clone()),
            is_in_order: rng.u8(..3) == 0,
            is_backlog_old: rng.bool(),
            start: END_OF_SUMMER - question.pace() * rng.i64(0..16),
            ..Payments::default()
        }
    }

    fn flood() -> Payments {
        let payment = |place: usize| {
            let (id, number) = (place as Id * IDS_PER_INPUT, if place.is_multiple_of(500) { SLOW } else { FAST });
            let (partition, shop) = (Partition::new(SOURCE, number), (place % 2) as u8);
            Payment { id, event: id, partition, key: 'a', shop, amount: 1, nature: Nature::Sound, at: 0, newest: 0 }
        };
        let all = (0..FLOOD).map(payment).collect();
        Payments { all, backlog: FLOOD, is_backlog_old: true, start: END_OF_SUMMER, ..Payments::default() }
    }

    /// Gives a payment its time. Most are whole halves of the grace, so that they fall on the edges of windows.
    fn date(&mut self, place: usize, question: &Question, now_ms: i64, rng: &mut fastrand::Rng) {
        let (payment, half) = (&mut self.all[place], question.grace / 2);
        let newest = match place < self.backlog {
            true => self.newest.get(&payment.partition).copied(),
            false => self.newest.values().copied().max(),
        };
        let lag = if self.behind.as_ref() == Some(&payment.partition) { HOUR } else { 0 };
        let newest = newest.unwrap_or(self.start - lag);
        let disorder = if self.is_in_order { 0 } else { [0, 0, 2 * half, rng.i64(0..=2 * half)][rng.usize(..4)] };
        payment.at = match rng.u8(..24) {
            _ if question.has_idle && place >= self.backlog => now_ms - disorder,
            _ if disorder > 0 => newest - disorder,
            0 => newest + HOUR,
            1..4 => newest + rng.i64(0..=1),
            _ => (newest + rng.i64(1..=4 * question.pace())) / half * half + half - rng.i64(0..4) / 3,
        };
        payment.newest = newest.max(payment.at);
        let own = self.newest.entry(payment.partition.clone()).or_insert(payment.at);
        *own = payment.at.max(*own);
    }
}

impl Payment {
    fn record(&self, timestamp: i64) -> Stored {
        let (Payment { id, event, shop, amount, at, .. }, wanted) = (self, self.nature != Nature::Unwanted);
        let value =
            format!(r#"{{"id":{id},"event":{event},"shop":"{shop}","amount":{amount},"at":{at},"wanted":{wanted}}}"#);
        let key = Some(self.key.to_string().into());
        Stored { timestamp: Some(timestamp), key, value: Some(value.into()), headers: Vec::new() }
    }
}

impl World<'_> {
    /// The slow partition is silent for far longer than it takes to read all of the fast one.
    pub fn plan_flood(&mut self) {
        let slow = self.broker.find(SOURCE, SLOW);
        (self.dice.is_calm, self.broker.logs[slow].silent_until) = (true, 3000);
        self.agenda.add(3000, Event::CheckLead);
    }

    /// The fast partition may write 4,000 records beyond the slow one, and must then have paused.
    pub fn check_lead(&mut self) {
        let offset = self.broker.log(&Partition::new(SOURCE, FAST)).offset.as_ref().map_or(0, |it| it.next.0);
        if !(4000..5500).contains(&offset) {
            self.findings.push(format!("lead: the fast partition is at offset {offset}"));
        }
    }

    /// Sends the whole backlog, or else one burst.
    pub fn feed_payments(&mut self, question: &Question) {
        self.send_burst(question);
        while self.inputs.sent < self.payments.backlog {
            self.send_burst(question);
        }
        if !self.inputs.are_sent() {
            let live = (self.payments.all.len() - self.payments.backlog).clamp(10, 40);
            self.agenda.add(self.dice.rng.i64(0..STORM * 5 / live as i64), Event::Feed);
        }
    }

    /// Each has a writer and a transaction of its own. One that aborts has times that would close every window.
    fn send_burst(&mut self, question: &Question) {
        let (now_ms, writer, first) = (self.now_ms(), self.broker.writers.len(), self.inputs.sent);
        self.broker.writers.push(Writer::default());
        let transaction = self.broker.begin(writer, self.agenda.now);
        let commits = !self.dice.strikes(Fault::AbortedInput, 8);
        let most = (self.payments.all.len() / 20).max(4);
        for place in first..self.payments.all.len().min(first + self.dice.rng.usize(1..=most)) {
            let payment = if commits {
                self.payments.date(place, question, now_ms, &mut self.dice.rng);
                self.inputs.sent += 1;
                self.payments.all[place].clone()
            } else {
                Payment { at: now_ms, ..self.payments.all[place].clone() }
            };
            tracing::debug!(?payment, commits, "a payment is sent");
            let is_old = self.payments.is_backlog_old && place < self.payments.backlog;
            let log = self.broker.find(&payment.partition.topic, payment.partition.number);
            self.broker.append(transaction, log, payment.record(if is_old { payment.at } else { now_ms }));
        }
        let open_for = if self.dice.strikes(Fault::OpenInput, 6) { self.dice.rng.i64(50..900) } else { 0 };
        self.agenda.add(open_for, Event::EndInput { writer, commits });
    }
}
