//! An inner join of orders and their payments, from the start of the process to the last committed match.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rdkafka::Message;

use super::{BYTES_PER_MB, Workload};
use crate::backlog::{self, Backlog};
use crate::contender::Contender;
use crate::follower::Follower;
use crate::job::{Batching, CUSTOMERS, Job, PARTITIONS};
use crate::report::Measure;
use crate::support::{Kafka, Record};

/// Between two orders, in event time.
const SPACING: Duration = Duration::from_millis(4);
const LONGEST_DELAY_MS: i64 = 120_000;

pub struct Join<'a> {
    kafka: &'a Kafka,
    orders: Backlog,
    payments_topic: String,
    payments: u64,
}

impl<'a> Join<'a> {
    pub fn fill(kafka: &'a Kafka, count: u64) -> Self {
        Join::spaced(kafka, count, SPACING)
    }

    /// Ten times as many records fall within one interval. With five times the orders, that holds for over half of the
    /// default backlog.
    pub fn fill_large(kafka: &'a Kafka, count: u64) -> Self {
        Join::spaced(kafka, count * 5, SPACING / 10)
    }

    fn spaced(kafka: &'a Kafka, count: u64, spacing: Duration) -> Self {
        let after_first_ms = |number: u64| (spacing.as_micros() as u64 * number / 1000) as i64;
        // The backlog ends now, so no record lies in the future or beyond its topic's retention.
        let first_ms = Timestamp::now().as_millisecond() - after_first_ms(count) - LONGEST_DELAY_MS;
        let placed_ms = |number| first_ms + after_first_ms(number);
        let orders = Backlog::of_json(kafka, (0..count).map(|number| Sale::new(number).order(placed_ms(number))));

        let paid_ms = |number| Some((placed_ms(number) + Sale::new(number).paid_after_ms?, number));
        let mut in_time_order = Vec::from_iter((0..count).filter_map(paid_ms));
        in_time_order.sort_unstable();
        let records = in_time_order.into_iter().map(|(at_ms, number)| Sale::new(number).payment(at_ms));
        let payments_topic = kafka.topic("payments", PARTITIONS);
        Join { kafka, orders, payments: backlog::write(kafka, &payments_topic, records), payments_topic }
    }

    /// Each paid order has one match, byte for byte, and no other order has any.
    fn verify(&self, job: &Job<'_>) {
        let (mut seen, mut matches) = (vec![false; self.orders.records as usize], 0);
        self.kafka.scan(&job.target, |message| {
            let [key, value] = [message.key(), message.payload()].map(|it| str::from_utf8(it.unwrap()).unwrap());
            let sale = Sale::new(key.strip_prefix("ord-").unwrap().parse().unwrap());
            assert!(sale.paid_after_ms.is_some(), "{key} has a match, but no payment");
            assert_eq!((key, value), (sale.id().as_str(), sale.matched().as_str()));
            assert!(!std::mem::replace(&mut seen[sale.number as usize], true), "{key} has two matches");
            matches += 1;
        });
        assert_eq!(matches, self.payments, "a match is lost");
    }
}

impl Workload for Join<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::new(self.kafka, contender, &self.orders.source, Batching::Tuned).running("join");
        let job = job.with("BENCH_PAYMENTS", &self.payments_topic);
        let (started, mut processor) = (Instant::now(), job.start());
        eprint!("(pid {}) ", processor.pid());
        Follower::thrifty(self.kafka, &job.target).take(self.payments as usize, |_| ());
        let (seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), backlog::cpu_seconds(processor.pid()));
        let (records, peak_bytes) = ((self.orders.records + self.payments) as f64, processor.peak_rss_bytes() as f64);
        processor.kill9();
        self.verify(&job);
        job.delete_topics();
        vec![
            Measure::new("rate", "records/s", records / seconds),
            Measure::new("efficiency", "records/CPU-s", records / cpu_seconds),
            Measure::new("CPU", "µs/record", cpu_seconds * 1e6 / records),
            Measure::new("peak memory", "MB", peak_bytes / BYTES_PER_MB),
        ]
    }
}

/// An order and its payment, which follow from the order's number alone.
struct Sale {
    number: u64,
    customer: u32,
    cents: u32,
    sku: u32,
    payment_id: u64,
    paid_after_ms: Option<i64>,
}

impl Sale {
    fn new(number: u64) -> Sale {
        let mut random = fastrand::Rng::with_seed(number);
        Sale {
            number,
            customer: random.u32(..CUSTOMERS),
            cents: random.u32(99..100_000),
            sku: random.u32(..100_000),
            payment_id: random.u64(..),
            paid_after_ms: (number % 10 != 9).then(|| random.i64(0..=LONGEST_DELAY_MS)),
        }
    }

    fn id(&self) -> String {
        format!("ord-{:09}", self.number)
    }

    /// About 130 bytes.
    fn order(&self, at_ms: i64) -> Record {
        let (id, Sale { customer, cents, sku, .. }) = (self.id(), self);
        let value = format!(
            "{{\"orderId\":\"{id}\",\"customerId\":{customer},\"sku\":\"SKU-{sku:05}\",\"amountCents\":{cents},\
             \"currency\":\"EUR\",\"placedAt\":{at_ms}}}"
        );
        Record::new(id, value).with_timestamp(at_ms)
    }

    fn payment(&self, at_ms: i64) -> Record {
        let (id, Sale { payment_id, cents, .. }) = (self.id(), self);
        let value = format!(
            r#"{{"paymentId":"pay-{payment_id:016x}","orderId":"{id}","amountCents":{cents},"paidAt":{at_ms}}}"#
        );
        Record::new(id, value).with_timestamp(at_ms)
    }

    fn matched(&self) -> String {
        let (id, Sale { customer, payment_id, .. }) = (self.id(), self);
        format!(r#"{{"orderId":"{id}","customerId":{customer},"paymentId":"pay-{payment_id:016x}"}}"#)
    }
}
