//! Final counts and sums by street and minute, of a day's orders that are keyed by customer.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use super::window::{MINUTE_MS, recount, spread, verify};
use super::{BYTES_PER_MB, Workload};
use crate::backlog::{self, Backlog};
use crate::contender::Contender;
use crate::follower::Follower;
use crate::job::{Batching, CUSTOMERS, Job};
use crate::report::Measure;
use crate::support::orders::Order;
use crate::support::{Kafka, Orders};

const SPAN_MS: i64 = 24 * 60 * MINUTE_MS;
const STREETS: u32 = 200;

pub struct RekeyWindow<'a> {
    kafka: &'a Kafka,
    orders: Orders,
    streams_grace_ms: i64,
    windows: HashMap<(String, i64), (u32, u32)>,
}

impl<'a> RekeyWindow<'a> {
    pub fn new(kafka: &'a Kafka, count: u64, streams_grace_minutes: u32) -> Self {
        let orders = Orders { count, customers: CUSTOMERS };
        let windows = recount(spread(orders, SPAN_MS), Order::street);
        RekeyWindow { kafka, orders, streams_grace_ms: i64::from(streams_grace_minutes) * MINUTE_MS, windows }
    }

    /// Each street gets an order that is late enough to close all of the day's windows. Streams would take the rest of
    /// the backlog for late if these were a part of it.
    fn close_windows(&self, job: &Job<'_>) {
        let after_first_ms = SPAN_MS + self.streams_grace_ms + 2 * MINUTE_MS;
        let closers = (0..STREETS).map(|customer| Order { after_first_ms, customer, ..self.orders.get(0) });
        self.kafka.send(&job.source, closers.map(|order| order.record()));
    }
}

impl Workload for RekeyWindow<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let backlog = Backlog::of_json(self.kafka, spread(self.orders, SPAN_MS).map(|order| order.record()));
        let job = Job::new(self.kafka, contender, &backlog.source, Batching::Tuned).running("rekey-window");
        let job = job.with("BENCH_GRACE_MS", self.streams_grace_ms);
        // Results bear their event time, which is long past.
        self.kafka.set_config(&job.target, &[("retention.ms", "-1")]);
        let (source, repartition) =
            (self.kafka.progress(&job.group, &job.source), format!("{}.repartition-1", job.group));
        let (started, mut processor) = (Instant::now(), job.start());
        eprint!("(pid {}) ", processor.pid());

        let (mut windows, mut most_open) = (None, 0);
        while source.total() < backlog.records {
            assert!(processor.is_running(), "the processor exited");
            thread::sleep(Duration::from_millis(50));
            if contender == Contender::Onceflow && source.total() > 0 {
                let windows = windows.get_or_insert_with(|| self.kafka.progress(&repartition, &repartition));
                most_open = most_open.max(windows.open_windows());
            }
        }
        self.close_windows(&job);
        let mut taken = 0;
        Follower::thrifty(self.kafka, &job.target).take(self.windows.len(), |_| {
            taken += 1;
            if let Some(windows) = windows.as_ref().filter(|_| taken % 2000 == 0) {
                most_open = most_open.max(windows.open_windows());
            }
        });
        let (seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), backlog::cpu_seconds(processor.pid()));
        let (records, peak_bytes) = (backlog.records as f64, processor.peak_rss_bytes() as f64);
        processor.kill9();
        verify(&job, self.windows.clone(), spread(self.orders, SPAN_MS));
        job.delete_topics();
        self.kafka.delete_topic(&backlog.source.topic);

        let open = windows.map(|_| 100.0 * most_open as f64 / self.windows.len() as f64);
        let measures = [
            Measure::new("rate", "records/s", records / seconds),
            Measure::new("efficiency", "records/CPU-s", records / cpu_seconds),
            Measure::new("peak memory", "MB", peak_bytes / BYTES_PER_MB),
        ];
        measures.into_iter().chain(open.map(|share| Measure::new("most windows open", "%", share))).collect()
    }
}
