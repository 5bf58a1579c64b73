//! The rate of a stage that calls a slow service for each order, against the most that its concurrency allows.

use std::thread;

use rdkafka::Message;

use super::Workload;
use crate::backlog::Backlog;
use crate::contender::Contender;
use crate::follower::Follower;
use crate::job::{Batching, CUSTOMERS, Job, PARTITIONS};
use crate::report::Measure;
use crate::service::{DELAY, Failures, Service};
use crate::source::Format;
use crate::support::checker::{Fate, Id};
use crate::support::orders::Order;
use crate::support::{Kafka, Orders, wait_until};

/// As in the topology files.
const CONCURRENCY: usize = 256;

pub struct Calls<'a> {
    kafka: &'a Kafka,
    backlog: Backlog,
    orders: Orders,
    failures: Failures,
}

impl<'a> Calls<'a> {
    pub fn fill(kafka: &'a Kafka, count: u64, failures: Failures) -> Self {
        let orders = Orders { count, customers: CUSTOMERS };
        let backlog = Backlog::fill(kafka, Format::Json, (0..count).map(|number| orders.get(number)));
        Calls { kafka, backlog, orders, failures }
    }

    fn numbers(&self, wanted: impl Fn(Fate) -> bool) -> Vec<Id> {
        (0..self.orders.count).filter(|&number| wanted(self.orders.get(number).fate())).collect()
    }
}

impl Workload for Calls<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let (kafka, service) = (self.kafka, Service::start(self.failures));
        let topology = if self.failures == Failures::None { "calls" } else { "calls-retry" };
        let job = Job::new(kafka, contender, &self.backlog.source, Batching::Tuned);
        let job = job.running(topology).with("BENCH_SERVICE", &service.url);
        let called = self.numbers(|fate| fate != Fate::DeadLettered);
        let failing: Vec<_> = called.iter().copied().filter(|&number| self.failures.include(number)).collect();
        let tier = format!("{}.{}.retry.1", job.source, job.group);

        // A tier is trimmed as it is worked off, so it must be read meanwhile.
        let ((processor, pace), retried) = thread::scope(|scope| {
            let retried = scope.spawn(|| read_tier(kafka, &tier, failing.len()));
            (self.backlog.work_off(&job), retried.join().unwrap())
        });
        assert!(retried == failing, "the tier does not hold each failed order once");
        let (calls, delivered) = (called.len() + failing.len(), self.numbers(|fate| fate == Fate::Delivered).len());
        wait_until("every call is answered", || service.tally().answered >= calls);
        wait_until("the last retries are out", || {
            let mut count = 0;
            kafka.scan(&job.target, |_| count += 1);
            count >= delivered
        });
        job.verify(processor, self.orders.count);
        let tally = service.tally();
        assert_eq!(tally.answered, calls, "an order was called for too often");
        assert!(tally.most_in_flight <= CONCURRENCY, "{} calls were in flight", tally.most_in_flight);

        let ceiling = CONCURRENCY as f64 / DELAY.as_secs_f64();
        let mut measures = pace.measures();
        measures.insert(1, Measure::new("share of the ceiling", "%", 100.0 * pace.rate() / ceiling));
        measures.push(Measure::new("service's delay", "ms", tally.delay.as_secs_f64() * 1e3 / calls as f64));
        if !failing.is_empty() {
            measures.push(Measure::new("in the tier", "records", retried.len() as f64));
        }
        measures
    }
}

/// The numbers of the first `count` orders to be committed to the tier, sorted.
fn read_tier(kafka: &Kafka, tier: &str, count: usize) -> Vec<Id> {
    let mut numbers = Vec::new();
    if count == 0 {
        return numbers;
    }
    wait_until("the tier exists", || kafka.partitions(tier) == PARTITIONS);
    Follower::thrifty(kafka, tier)
        .take(count, |message| numbers.push(Order::number_in(message.payload().unwrap_or_default())));
    numbers.sort_unstable();
    numbers
}
