//! A source that is filled once, and how fast a processor works through it.

use std::time::{Duration, Instant};
use std::{fs, slice, thread};

use crate::job::Job;
use crate::report::Measure;
use crate::source::{Format, Source};
use crate::support::orders::Order;
use crate::support::reading::Progress;
use crate::support::{Instance, Kafka, PATIENCE, Record};
use crate::workloads::BYTES_PER_MB;

pub struct Backlog {
    pub source: Source,
    pub records: u64,
}

impl Backlog {
    pub fn fill(kafka: &Kafka, format: Format, orders: impl Iterator<Item = Order>) -> Backlog {
        Backlog::fill_source(kafka, Source::create(kafka, format), orders)
    }

    pub fn fill_source(kafka: &Kafka, source: Source, orders: impl Iterator<Item = Order>) -> Backlog {
        let encoding = source.encoding();
        let records = write(kafka, &source.topic, orders.map(|order| Record::new(order.key(), encoding.order(&order))));
        Backlog { source, records }
    }

    pub fn of_json(kafka: &Kafka, records: impl Iterator<Item = Record>) -> Backlog {
        let source = Source::create(kafka, Format::Json);
        Backlog { records: write(kafka, &source.topic, records), source }
    }

    /// Starts the job's processor, and returns when it has committed the whole backlog.
    pub fn work_off(&self, job: &Job) -> (Instance, Pace) {
        work_off(slice::from_ref(job), self.records)
    }
}

/// Starts the first job's processor, and returns when it has committed this many records for all the jobs together.
pub fn work_off(jobs: &[Job], records: u64) -> (Instance, Pace) {
    let progress = Vec::from_iter(jobs.iter().map(|job| job.kafka.progress(&job.group, &job.source)));
    let (started, mut processor) = (Instant::now(), jobs[0].start());
    // For attaching a profiler.
    eprint!("(pid {}) ", processor.pid());

    let first = Mark::on_reaching(1, &progress, &mut processor);
    // The first third is warm-up.
    let from = Mark::on_reaching(records / 3, &progress, &mut processor);
    let mut to = Mark::on_reaching(records, &progress, &mut processor);
    // Windows that the last records close can take further transactions.
    while progress.iter().any(Progress::has_windows_due) {
        assert!(processor.is_running(), "the processor exited");
        thread::sleep(Duration::from_millis(5));
        to = Mark::on_reaching(records, &progress, &mut processor);
    }
    assert!(to.committed > from.committed, "the backlog went by too quickly to measure; make it longer");
    let pace = Pace {
        until_first_commit: first.at - started,
        records: (to.committed - from.committed) as f64,
        seconds: (to.at - from.at).as_secs_f64(),
        cpu_seconds: to.cpu_seconds - from.cpu_seconds,
        peak_bytes: processor.peak_rss_bytes() as f64,
    };
    (processor, pace)
}

/// Returns how many there were.
pub fn write(kafka: &Kafka, topic: &str, records: impl Iterator<Item = Record>) -> u64 {
    eprintln!("filling {topic}");
    let mut count = 0;
    kafka.writer(&[("compression.type", "lz4"), ("linger.ms", "50")]).send(topic, records.inspect(|_| count += 1));
    count
}

pub struct Pace {
    pub until_first_commit: Duration,
    records: f64,
    seconds: f64,
    cpu_seconds: f64,
    peak_bytes: f64,
}

impl Pace {
    pub fn rate(&self) -> f64 {
        self.records / self.seconds
    }

    pub fn measures(&self) -> Vec<Measure> {
        let [rate, cpu, memory] = self.essentials();
        vec![rate, Measure::new("efficiency", "records/CPU-s", self.records / self.cpu_seconds), cpu, memory]
    }

    pub fn essentials(&self) -> [Measure; 3] {
        [
            Measure::new("rate", "records/s", self.rate()),
            Measure::new("CPU", "µs/record", self.cpu_seconds * 1e6 / self.records),
            Measure::new("peak memory", "MB", self.peak_bytes / BYTES_PER_MB),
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
    fn on_reaching(records: u64, progress: &[Progress], processor: &mut Instance) -> Mark {
        let mut last_advance = (Instant::now(), 0);
        loop {
            assert!(processor.is_running(), "the processor exited");
            let committed: u64 = progress.iter().map(Progress::total).sum();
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
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, from_third_field) = stat.rsplit_once(") ").unwrap();
    let ticks: u64 = from_third_field.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}
