//! The stage that works in event time, and its input. It joins orders with confirmations, and then sums them in windows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use crate::support::{Kafka, Record, now};

pub const ORDERS: &str = "orders";
pub const CONFIRMATIONS: &str = "confirmations";
pub const RECONCILED: &str = "reconciled";
pub const ORPHANS: &str = "orphans";
pub const TAKINGS: &str = "takings";
pub const LATE: &str = "late";
pub const PARTITIONS: i32 = 4;
/// The shop of the last orders, which move time past all others. Its own window stays open.
pub const CLOSING: &str = "closing";

pub const DEADLINE_MS: i64 = 1000;
pub const WINDOW_MS: i64 = 1000;
/// It is also the time that one burst covers. Each burst is acknowledged before the next is sent, so no record is
/// further behind than this, whatever the brokers do, and none may be late.
pub const GRACE_MS: i64 = 500;
/// All times are multiples of this, so many fall on the very ends of intervals and windows.
const STEP_MS: usize = 50;
const CARDS: i32 = 20;
const SHOPS: u32 = 24;

/// Its records cross two repartition topics. The clock ends no interval, since a fault may silence the input.
pub fn stage() -> String {
    format!(
        "  reconcile:
    from: {ORDERS}
    steps:
      - key: value.card
      - join:
          time: timestampMillis(value.at)
          with: {{topic: {CONFIRMATIONS}, key: value.card, time: timestampMillis(value.at)}}
          after: {DEADLINE_MS}ms
          grace: {GRACE_MS}ms
          idle: 1h
          match: first
          into: confirmation
          missing: null
          unmatched: {ORPHANS}
          late: {LATE}
      - set:
          partner: 'confirmation == null ? null : confirmation.id'
      - emit:
          topic: {RECONCILED}
          value: {{id: value.id, partner: value.partner}}
      - key: value.shop
      - aggregate:
          time: timestampMillis(value.at)
          window: {{tumbling: {WINDOW_MS}ms}}
          grace: {GRACE_MS}ms
          late: {LATE}
          fields:
            memo: last(value.memo)
            firstMemo: first(value.memo)
            at: max(value.at)
            orders: count()
            confirmed: count(value.partner)
            total: sum(value.amount)
      - remove: [memo, firstMemo]
      - set: {{start: window.start}}
    to: {TAKINGS}
"
    )
}

/// Sends an order and a confirmation for each step of time, for cards drawn apart. A third of the orders get none.
pub struct Shoppers {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<u64>,
}

impl Shoppers {
    pub fn start(kafka: &Kafka, seed: u64, memo: String) -> Shoppers {
        let (writer, stop) = (kafka.writer(super::bank::WRITER), Arc::new(AtomicBool::new(false)));
        let is_stopped = Arc::clone(&stop);
        let thread = thread::spawn(move || {
            let (mut random, mut sent, mut next) = (fastrand::Rng::with_seed(!seed), 0, 0);
            while !is_stopped.load(Ordering::Relaxed) {
                sleep_until(next + GRACE_MS);
                let start = next.max((now() / GRACE_MS - 1) * GRACE_MS);
                let (mut orders, mut confirmations) = (Vec::new(), Vec::new());
                next = start + GRACE_MS;
                for at in (start..next).step_by(STEP_MS) {
                    let (card, shop, amount) = (random.i32(0..CARDS), random.u32(..SHOPS), random.u64(1..1000));
                    let (name, shop) = (format!("card-{card}"), format!("shop-{shop}"));
                    let order =
                        json!({"id": sent, "card": name, "shop": shop, "amount": amount, "at": at, "memo": memo});
                    orders.push(Record::keyless(order.to_string()).in_partition(card % PARTITIONS));
                    let confirmation = json!({"id": sent, "card": format!("card-{}", random.i32(0..CARDS)), "at": at});
                    confirmations.push(Record::keyless(confirmation.to_string()).in_partition(random.i32(0..2)));
                    sent += 1;
                }
                writer.send(CONFIRMATIONS, confirmations);
                writer.send(ORDERS, orders);
            }
            // Time moves no further than the clock.
            let at = next + DEADLINE_MS + WINDOW_MS + 2 * GRACE_MS;
            sleep_until(at);
            // Each card has a last pair, since a partition in which a record still waits holds time at its last result.
            let closing = Vec::from_iter((0..CARDS).zip(sent..).map(|(card, id)| {
                let card = format!("card-{card}");
                Record::keyless(
                    json!({"id": id, "card": card, "shop": CLOSING, "amount": 1, "at": at, "memo": ""}).to_string(),
                )
            }));
            writer.send(CONFIRMATIONS, &closing);
            writer.send(ORDERS, &closing);
            sent + CARDS as u64
        });
        Shoppers { stop, thread }
    }

    pub fn close_the_day(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    /// Returns how many orders the brokers have acknowledged, and as many confirmations.
    pub fn sent(self) -> u64 {
        self.thread.join().unwrap()
    }
}

fn sleep_until(time: i64) {
    thread::sleep(Duration::from_millis((time - now()).max(0) as u64));
}
