//! Rate, CPU and peak memory on a backlog of orders.

use std::time::{Duration, Instant};
use std::{fs, thread};

use super::{BYTES_PER_MB, Workload};
use crate::contender::Contender;
use crate::job::{Batching, CUSTOMERS, Job};
use crate::report::Measure;
use crate::source::{Format, Source};
use crate::support::reading::Progress;
use crate::support::{Copy, Kafka, Orders, PATIENCE, Record};

pub struct Transform<'a> {
    kafka: &'a Kafka,
    source: Source,
    records: u64,
}

impl<'a> Transform<'a> {
    pub fn fill(kafka: &'a Kafka, format: Format, records: u64) -> Self {
        eprintln!("writing {records} orders");
        let source = Source::create(kafka, format);
        let writer = kafka.writer(&[("compression.type", "lz4"), ("linger.ms", "50")]);
        let (orders, encoding) = (Orders { count: records, customers: CUSTOMERS }, source.encoding());
        let backlog = (0..records).map(|number| orders.get(number));
        writer.send(&source.topic, backlog.map(|order| Record::new(order.key(), encoding.order(&order))));
        Transform { kafka, source, records }
    }
}

impl Workload for Transform<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::new(self.kafka, contender, &self.source, Batching::Tuned);
        let progress = self.kafka.progress(&job.group, &job.source);
        let mut processor = job.start();
        // For attaching a profiler.
        eprint!("(pid {}) ", processor.pid());

        // The first third is warm-up.
        let from = Mark::on_reaching(self.records / 3, &progress, &mut processor);
        let to = Mark::on_reaching(self.records, &progress, &mut processor);
        let peak_memory = processor.peak_rss_bytes() as f64;
        job.verify(processor, self.records);

        assert!(to.committed > from.committed, "the backlog went by too quickly to measure; raise --records");
        let records = (to.committed - from.committed) as f64;
        let cpu_seconds = to.cpu_seconds - from.cpu_seconds;
        vec![
            Measure::new("rate", "records/s", records / (to.at - from.at).as_secs_f64()),
            Measure::new("efficiency", "records/CPU-s", records / cpu_seconds),
            Measure::new("CPU", "µs/record", cpu_seconds * 1e6 / records),
            Measure::new("peak memory", "MB", peak_memory / BYTES_PER_MB),
        ]
    }
}

/// A moment just after a commit.
struct Mark {
    at: Instant,
    committed: u64,
    cpu_seconds: f64,
}

impl Mark {
    fn on_reaching(records: u64, progress: &Progress, processor: &mut Copy) -> Mark {
        let mut last_advance = (Instant::now(), 0);
        loop {
            assert!(processor.is_running(), "the processor exited");
            let committed = progress.total();
            if committed >= records {
                return Mark { at: Instant::now(), committed, cpu_seconds: cpu_seconds(processor.pid()) };
            }
            if committed > last_advance.1 {
                last_advance = (Instant::now(), committed);
            }
            assert!(last_advance.0.elapsed() < PATIENCE, "the processor is stuck at {committed} records");
            thread::sleep(Duration::from_millis(25));
        }
    }
}

/// User and system time of all its threads: fields 14 and 15 in proc_pid_stat(5).
fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, from_third_field) = stat.rsplit_once(") ").unwrap();
    let ticks: u64 = from_third_field.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}
