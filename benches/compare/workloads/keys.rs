//! A running aggregate over more keys than memory should hold, and how soon it is back after `kill -9`.

use std::time::Instant;

use rdkafka::Message;

use super::{BYTES_PER_MB, Workload};
use crate::backlog::Backlog;
use crate::contender::Contender;
use crate::follower::Follower;
use crate::job::{Batching, Job};
use crate::report::Measure;
use crate::support::{Kafka, Record};

/// How many keys get a second payment after the restart. They are of every age, and in every partition.
const PROBES: u64 = 100;

pub struct Keys<'a> {
    kafka: &'a Kafka,
    backlog: Backlog,
    count: u64,
}

impl<'a> Keys<'a> {
    /// Good for one run, which adds to the backlog.
    pub fn fill(kafka: &'a Kafka, count: u64) -> Self {
        Keys { kafka, backlog: Backlog::of_json(kafka, (0..count).map(payment)), count }
    }

    fn probes(&self) -> impl Iterator<Item = u64> {
        (1..=PROBES).map(|probe| probe * self.count / PROBES - 1)
    }

    /// Each payment has one result, which counts it and any before it.
    fn verify(&self, job: &Job<'_>) {
        let mut results = vec![0u8; self.count as usize];
        self.kafka.scan(&job.target, |message| {
            let [key, value] = [message.key(), message.payload()].map(|it| str::from_utf8(it.unwrap()).unwrap());
            let account: u64 = key.split_once('-').unwrap().1.parse().unwrap();
            results[account as usize] += 1;
            let payments = u64::from(results[account as usize]);
            assert_eq!(
                value,
                format!(r#"{{"payments":{payments},"totalCents":{}}}"#, payments * cents(account)),
                "{key}"
            );
        });
        let mut expected = vec![1; results.len()];
        self.probes().for_each(|account| expected[account as usize] = 2);
        assert!(results == expected, "a result is lost or repeated");
    }
}

impl Workload for Keys<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::new(self.kafka, contender, &self.backlog.source, Batching::Tuned).running("keys");
        let (mut processor, pace) = self.backlog.work_off(&job);
        let killed = Instant::now();
        processor.kill9();
        processor = job.start();
        let news = Follower::of_news(self.kafka, &job.target);
        self.kafka.send(&job.source, self.probes().map(payment));
        news.take(PROBES as usize, |_| ());
        let (outage, peak_bytes) = (killed.elapsed(), processor.peak_rss_bytes());
        processor.kill9();
        self.verify(&job);
        job.delete_topics();

        let mut measures = pace.measures();
        measures.push(Measure::new("outage", "s", outage.as_secs_f64()));
        measures.push(Measure::new("peak memory after it", "MB", peak_bytes as f64 / BYTES_PER_MB));
        measures
    }
}

/// Keys come in no order, as sorted ones would spare the store its merging.
fn payment(account: u64) -> Record {
    let key = format!("{:08x}-{account}", fastrand::Rng::with_seed(account).u32(..));
    Record::new(key, format!(r#"{{"cents":{}}}"#, cents(account)))
}

fn cents(account: u64) -> u64 {
    99 + account % 20_000
}
