//! The topology under test, and the payments that it books.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use super::shop;
use crate::support::checker::Id;
use crate::support::{Call, Kafka, Record};

pub const PAYMENTS: &str = "payments";
pub const BOOKED: &str = "booked";
pub const BALANCES: &str = "balances";
pub const ADVICES: &str = "advices";
pub const TARIFFS: &str = "tariffs";
pub const LETTERS: &str = "payments.DLT";
pub const FIRST_PARTITIONS: i32 = 4;
/// The ids from here on are probes, which the service never fails.
pub const FIRST_PROBE: Id = 1_000_000_000;

pub const SCHEMA: &str = "
CREATE TABLE accounts (name text PRIMARY KEY, balance bigint NOT NULL, bookings bigint NOT NULL);
CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb)";

/// The senders soon leave a leader that was replaced, so that new records come while it still answers.
pub const WRITER: &[(&str, &str)] =
    &[("compression.type", "lz4"), ("topic.metadata.refresh.interval.ms", "1000"), ("request.timeout.ms", "2000")];

const ACCOUNTS_IN_A_PARTITION: u64 = 16;
const BURST: usize = 30;
/// A payment is sent for the third time when this many later ones wait for that, which takes well under a minute.
const REPEATS_BETWEEN: usize = 10;
const BETWEEN_BURSTS: Duration = Duration::from_millis(400);
/// Each burst has a tariff of its own, which is deleted this many bursts later. The first stays, for the probes.
const TARIFFS_KEPT: u64 = 1500;

/// A rolling change goes from one to the next.
const TIERS: [&str; 3] = ["[300ms, 1s]", "[500ms]", "[200ms, 400ms, 1s]"];

/// Under `hold_key` even a dead letter keeps its place, so every payment must come out once and in order.
pub fn topology(version: usize) -> String {
    let (tiers, reconcile) = (TIERS[version % TIERS.len()], shop::stage());
    format!(
        "name: bank
kafka:
  brokers: ${{KAFKA_BROKERS}}
  consumer: {{session.timeout.ms: 4000, heartbeat.interval.ms: 400}}
  producer: {{transaction.timeout.ms: 5000}}
admin: off
audit: true
databases:
  main:
    url: ${{DATABASE_URL}}
    connections: 6
tables:
  tariffs: {TARIFFS}
topics:
  defaults: {{partitions: {FIRST_PARTITIONS}}}
  {TARIFFS}: {{partitions: 2, config: {{min.compaction.lag.ms: 86400000}}}}
  # Kafka compacts these during a run, so a restore is no longer at its end than at its start.
  {PAYMENTS}.bank.book.changelog: &changelog {{config: {{segment.ms: 60000}}}}
  {BOOKED}.bank.tally.changelog: *changelog
  bank.reconcile.repartition-1.changelog: *changelog
  bank.reconcile.repartition-2.changelog: *changelog
stages:
  book:
    from: {{topic: {PAYMENTS}, event_id: value.id}}
    steps:
      - dedupe: {{for: 4m}}
      - http: {{url: '${{SERVICE_URL}}/{{value.id}}', timeout: 3s}}
      - postgres:
          once: true
          statements:
            - sql: >-
                INSERT INTO accounts VALUES ($1, $2, 1) ON CONFLICT (name)
                DO UPDATE SET balance = accounts.balance + $2, bookings = accounts.bookings + 1 RETURNING bookings
              params: [key, value.amount]
            - sql: >-
                INSERT INTO outbox (aggregatetype, aggregateid, type, payload) SELECT 'account', name, 'booked',
                jsonb_build_object('id', $2::bigint, 'bookings', bookings, 'balance', balance)
                FROM accounts WHERE name = $1
              params: [key, value.id]
          into: account
      - set:
          booking: account.statements[0].rows[0].bookings
          version: {version}
    to: {BOOKED}
    on_error:
      attempts: 1
      retry: {tiers}
      dead_letter: {{then: hold_key, max_replays: 100}}
  tally:
    from: {BOOKED}
    steps:
      - lookup: {{table: tariffs, key: value.tariff, into: tariff}}
      - aggregate:
          fields:
            id: last(value.id)
            memo: last(value.memo)
            firstMemo: first(value.memo)
            bookings: count()
            balance: sum(value.amount)
            fees: sum(tariff.fee)
      - remove: [memo, firstMemo]
    to: {BALANCES}
  advise:
    from: {{outbox: outbox}}
    to: {ADVICES}
{reconcile}"
    )
}

/// One payment in 20 goes to the tiers, some through all of them, and one in 100 is a dead letter at once.
pub fn answer(call: &Call) -> u16 {
    match call.id {
        FIRST_PROBE.. => 200,
        id if id % 20 == 3 && u64::from(call.earlier) <= id / 20 % 3 => 503,
        id if id % 100 == 7 && call.earlier == 0 => 400,
        _ => 200,
    }
}

/// An account stays in its partition when others are added.
pub fn payment(id: Id, (partition, account): (i32, &str), tariff: u64, memo: &str) -> Record {
    let value = json!({"id": id, "amount": id % 997 + 1, "tariff": tariff, "memo": memo});
    Record::new(format!("{partition}-{account}"), value.to_string()).in_partition(partition)
}

/// Sends payments for as long as the campaign lasts, one in 50 of them three times: twice at once, and again some
/// faults later. Their tariff is written just before.
pub struct Customers {
    pub partitions: Arc<AtomicI32>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<u64>,
}

impl Customers {
    pub fn start(kafka: &Kafka, seed: u64, memo: String) -> Customers {
        let (partitions, stop) = (Arc::new(AtomicI32::new(FIRST_PARTITIONS)), Arc::new(AtomicBool::new(false)));
        let (writer, mut random) = (kafka.writer(WRITER), fastrand::Rng::with_seed(seed));
        let row = |tariff: u64, fee: u64| Record::new(tariff.to_string(), json!({"fee": fee}).to_string());
        writer.send(TARIFFS, [row(0, 1)]);
        let (known, is_stopped) = (Arc::clone(&partitions), Arc::clone(&stop));
        let thread = thread::spawn(move || {
            let (mut sent, mut repeats) = (0, VecDeque::new());
            while !is_stopped.load(Ordering::Relaxed) {
                let tariff = 1 + sent / BURST as u64;
                let expired = (tariff > TARIFFS_KEPT).then(|| Record::tombstone((tariff - TARIFFS_KEPT).to_string()));
                writer.send(TARIFFS, expired.into_iter().chain([row(tariff, random.u64(1..100))]));
                let burst = (sent..).take(BURST).flat_map(|id| {
                    let partition = random.i32(0..known.load(Ordering::Relaxed));
                    let account = random.u64(..ACCOUNTS_IN_A_PARTITION).to_string();
                    let record = payment(id, (partition, &account), tariff, &memo);
                    let repeat = (id % 50 == 11).then(|| record.clone());
                    repeats.extend(repeat.clone());
                    let older = if repeats.len() > REPEATS_BETWEEN { repeats.pop_front() } else { None };
                    [Some(record), repeat, older].into_iter().flatten()
                });
                writer.send(PAYMENTS, burst);
                sent += BURST as u64;
                thread::sleep(BETWEEN_BURSTS);
            }
            sent
        });
        Customers { partitions, stop, thread }
    }

    /// Returns how many different payments the brokers have acknowledged.
    pub fn stop(self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}
