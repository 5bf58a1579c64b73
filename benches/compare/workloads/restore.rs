//! How long the records of a partition with little state wait, while another partition of the worker restores a lot.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::Message;

use super::Workload;
use crate::backlog::Backlog;
use crate::contender::Contender;
use crate::follower::Follower;
use crate::job::{Batching, Job, PARTITIONS};
use crate::report::Measure;
use crate::support::{Instance, Kafka, PATIENCE, Record, now};

/// The partitions beside the large one have this many keys each, and restore those too.
const FEW_KEYS: u64 = 1000;
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub struct Restore<'a> {
    pub kafka: &'a Kafka,
    pub keys: u64,
}

impl Workload for Restore<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let keys = |partition| if partition == 0 { self.keys } else { FEW_KEYS };
        let payments = (0..PARTITIONS).flat_map(|it| (0..keys(it)).map(move |account| payment(it, account)));
        let backlog = Backlog::of_json(self.kafka, payments);
        let job = Job::new(self.kafka, contender, &backlog.source, Batching::Tuned).running("keys");
        backlog.work_off(&job).0.terminate();

        let (news, writer) = (Follower::of_news(self.kafka, &job.target), self.kafka.writer(&[("linger.ms", "0")]));
        writer.send(&job.source, [payment(0, 0)]);
        let mut processor = Instance::spawn(job.onceflow(&["run"]).args(["--data-dir", "empty"]));
        processor.wait_for_log("restoring state", 1);
        let (began, is_over) = (Instant::now(), AtomicBool::new(false));
        let (mut restore, mut results, mut longest_ms) = (None, 0, 0);
        // A result keeps its record's timestamp, and counts the payments of its key.
        let mut take_result = |restore: &mut Option<Duration>, results: &mut u64| {
            assert!(began.elapsed() < PATIENCE, "the restore does not end");
            let Some(message) = news.poll() else { return };
            let payments = if message.key() == payment(0, 0).key.as_deref() {
                assert!(restore.replace(began.elapsed()).is_none(), "a result is repeated");
                2
            } else {
                longest_ms = longest_ms.max(now() - message.timestamp().to_millis().unwrap());
                *results += 1;
                1 + *results
            };
            let expected = format!(r#"{{"payments":{payments},"totalCents":{payments}}}"#);
            assert_eq!(message.payload(), Some(expected.as_bytes()));
        };
        let sent = thread::scope(|scope| {
            let sending = scope.spawn(|| {
                let mut sent = 0;
                let probes = std::iter::from_fn(|| {
                    thread::sleep(PROBE_INTERVAL);
                    let goes_on = !is_over.load(Relaxed) && began.elapsed() < PATIENCE;
                    goes_on.then(|| payment(1, 0).with_timestamp(now()))
                });
                writer.send(&job.source, probes.inspect(|_| sent += 1));
                sent
            });
            while restore.is_none() {
                take_result(&mut restore, &mut results);
            }
            is_over.store(true, Relaxed);
            while !sending.is_finished() {
                take_result(&mut restore, &mut results);
            }
            sending.join().unwrap()
        });
        while results < sent {
            take_result(&mut restore, &mut results);
        }
        processor.kill9();
        job.delete_topics();
        self.kafka.delete_topic(&backlog.source.topic);
        vec![
            Measure::new("restore", "s", restore.unwrap().as_secs_f64()),
            Measure::new("longest wait of another partition", "ms", longest_ms as f64),
        ]
    }
}

/// Keys come in no order, as sorted ones would spare the store its merging.
fn payment(partition: i32, account: u64) -> Record {
    let key = format!("{:08x}-{partition}-{account}", fastrand::Rng::with_seed(account).u32(..));
    Record::new(key, r#"{"cents":1}"#).in_partition(partition)
}
