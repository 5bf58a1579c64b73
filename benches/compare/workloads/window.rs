//! Final counts and sums by customer and minute, on a backlog that spans an hour of event time.

use std::collections::HashMap;

use rdkafka::Message;

use super::Workload;
use crate::backlog::Backlog;
use crate::contender::Contender;
use crate::job::{Batching, CUSTOMERS, Job, PARTITIONS};
use crate::report::Measure;
use crate::support::checker::Fate;
use crate::support::orders::Order;
use crate::support::{Kafka, Orders};

pub const MINUTE_MS: i64 = 60_000;
const SPAN_MS: i64 = 60 * MINUTE_MS;

pub struct Window<'a> {
    kafka: &'a Kafka,
    backlog: Backlog,
    orders: Orders,
}

impl<'a> Window<'a> {
    pub fn fill(kafka: &'a Kafka, count: u64) -> Self {
        let orders = Orders { count, customers: CUSTOMERS };
        // In each partition the first closes every window but its own. Streams commits the second only after their results.
        let closer = Order { after_first_ms: SPAN_MS + MINUTE_MS, ..orders.get(0) };
        let closers = (0..2 * PARTITIONS).map(|place| closer.record().in_partition(place % PARTITIONS));
        let backlog = Backlog::of_json(kafka, spread(orders, SPAN_MS).map(|order| order.record()).chain(closers));
        Window { kafka, backlog, orders }
    }
}

impl Workload for Window<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::new(self.kafka, contender, &self.backlog.source, Batching::Tuned).running("window");
        // Results bear their event time, which is long past.
        self.kafka.set_config(&job.target, &[("retention.ms", "-1")]);
        let (mut processor, pace) = self.backlog.work_off(&job);
        // At once, so that no result can be written after the clock has stopped.
        processor.kill9();
        let orders = || spread(self.orders, SPAN_MS);
        verify(&job, recount(orders(), Order::key), orders());
        job.delete_topics();
        pace.measures()
    }
}

/// Lists the orders in order, evenly over this span of event time.
pub fn spread(orders: Orders, span_ms: i64) -> impl Iterator<Item = Order> {
    (0..orders.count).map(move |number| Order {
        after_first_ms: number as i64 * span_ms / orders.count as i64,
        ..orders.get(number)
    })
}

/// Gives the count and the sum for each key and minute.
pub fn recount(orders: impl Iterator<Item = Order>, key: fn(&Order) -> String) -> HashMap<(String, i64), (u32, u32)> {
    let mut windows = HashMap::<_, (u32, u32)>::new();
    for order in orders.filter(|order| order.fate() != Fate::DeadLettered) {
        let minute = order.occurred_at().as_millisecond() / MINUTE_MS * MINUTE_MS;
        let (count, cents) = windows.entry((key(&order), minute)).or_default();
        (*count, *cents) = (*count + 1, *cents + order.total_cents());
    }
    windows
}

pub fn verify(job: &Job<'_>, mut windows: HashMap<(String, i64), (u32, u32)>, orders: impl Iterator<Item = Order>) {
    job.kafka.scan(&job.target, |message| {
        let [key, value] = [message.key(), message.payload()].map(|it| str::from_utf8(it.unwrap()).unwrap());
        let minute: jiff::Timestamp = value.rsplit('"').nth(1).unwrap().parse().expect(value);
        let window = (key.to_owned(), minute.as_millisecond());
        let (count, cents) = windows.remove(&window).unwrap_or_else(|| panic!("{key} {value} is one too many"));
        assert_eq!(value, format!(r#"{{"orders":{count},"totalCents":{cents},"minute":"{minute}"}}"#), "{key}");
    });
    assert!(windows.is_empty(), "{} windows have no result", windows.len());

    let letters = job.kafka.read_all(&format!("{}.DLT", job.source));
    let mut letters = Vec::from_iter(letters.iter().map(|letter| letter.text()));
    let mut broken =
        Vec::from_iter(orders.filter(|order| order.fate() == Fate::DeadLettered).map(|order| order.json()));
    letters.sort_unstable();
    broken.sort_unstable();
    assert!(letters == broken, "the dead letters are not the broken orders, once each");
}
