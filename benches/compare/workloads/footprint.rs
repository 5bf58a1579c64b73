//! What fifty stages with nothing to do cost in one process that Prometheus scrapes, and how soon they start.

use std::thread;
use std::time::{Duration, Instant};

use super::{BYTES_PER_MB, Workload};
use crate::backlog::cpu_seconds;
use crate::contender::Contender;
use crate::job::PARTITIONS;
use crate::report::Measure;
use crate::support::prometheus::Scraper;
use crate::support::{Kafka, Project, Record, unique, wait_until};

const STAGES: usize = 50;
/// Prometheus's own example configuration has this.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const SCRAPES: u32 = 4;
const LOOKS_PER_SCRAPE: u32 = 30;

pub struct Footprint<'a>(pub &'a Kafka);

impl Workload for Footprint<'_> {
    fn run(&self, _: Contender) -> Vec<Measure> {
        let (kafka, name) = (self.0, unique("footprint"));
        let topics = Vec::from_iter((0..STAGES).map(|_| ["in", "out"].map(|it| kafka.topic(it, PARTITIONS))));
        let stages = topics.iter().enumerate().map(|(at, [from, to])| format!("  s{at}: {{from: {from}, to: {to}}}\n"));
        let file =
            format!("name: {name}\nkafka:\n  brokers: ${{KAFKA_BROKERS}}\nstages:\n{}", String::from_iter(stages));
        let project = Project::new(kafka, &file);

        let (started, mut processor) = (Instant::now(), project.start("run topology.yaml --create-topics"));
        eprint!("(pid {}) ", processor.pid());
        processor.wait_for_log("task started", STAGES * PARTITIONS as usize);
        let first_start = started.elapsed();

        // A stage that has committed holds more than one that never has.
        let writer = kafka.writer(&[("linger.ms", "0")]);
        topics.iter().for_each(|[from, _]| writer.send(from, [Record::new(from, "{}")]));
        let scraper = Scraper::of(&processor);
        let series = |metric: &str| scraper.scrape().text.lines().filter(|it| it.starts_with(metric)).count();
        wait_until("each stage has a status", || series("onceflow_lag_records") == STAGES * PARTITIONS as usize);
        thread::sleep(SCRAPE_INTERVAL);

        let (began, cpu_before, mut most) = (Instant::now(), cpu_seconds(processor.pid()), [0.0_f64; 3]);
        for _ in 0..SCRAPES {
            assert_eq!(series("onceflow_lag_records"), STAGES * PARTITIONS as usize);
            for _ in 0..LOOKS_PER_SCRAPE {
                let now =
                    [processor.threads() as f64, processor.descriptors() as f64, processor.memory("VmRSS:") as f64];
                most = std::array::from_fn(|at| most[at].max(now[at]));
                thread::sleep(SCRAPE_INTERVAL / LOOKS_PER_SCRAPE);
            }
        }
        let cores = (cpu_seconds(processor.pid()) - cpu_before) / began.elapsed().as_secs_f64();

        let asked = Instant::now();
        assert_eq!(project.run("status topology.yaml --json").succeeded().stdout.lines().count(), STAGES);
        let status = asked.elapsed();
        processor.kill9();
        for [from, to] in &topics {
            assert_eq!(Vec::from_iter(kafka.read_all(to).iter().map(Record::key_text)), [from]);
        }
        let own = |(at, [from, _]): (_, &[String; 2])| [format!("{from}.DLT"), format!("{from}.{name}.s{at}.replay")];
        topics.iter().enumerate().flat_map(own).chain(topics.concat()).for_each(|topic| kafka.delete_topic(&topic));
        vec![
            Measure::new("threads", "at most", most[0]),
            Measure::new("descriptors", "at most", most[1]),
            Measure::new("memory", "MB", most[2] / BYTES_PER_MB),
            Measure::new("CPU", "% of a core", cores * 100.0),
            Measure::new("first start", "s", first_start.as_secs_f64()),
            Measure::new("status", "s", status.as_secs_f64()),
        ]
    }
}
