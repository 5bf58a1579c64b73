//! How the cost of `transform` grows when one thing about it does.

use std::cell::Cell;

use super::Workload;
use crate::backlog::{self, Backlog, Pace};
use crate::contender::Contender;
use crate::job::{Batching, CUSTOMERS, Job, PARTITIONS};
use crate::report::{BASE, Measure};
use crate::source::{Format, Source};
use crate::support::{Kafka, Orders};

struct Variant {
    name: &'static str,
    topology: &'static str,
    format: Format,
    partitions: i32,
    stages: usize,
    /// In each stage's backlog.
    records: u64,
}

/// Backlogs are sized so that each run takes some seconds.
fn variants(records: u64) -> [Variant; 7] {
    let base =
        Variant { name: BASE, topology: "transform", format: Format::Json, partitions: PARTITIONS, stages: 1, records };
    [
        Variant { ..base },
        Variant { name: "10× partitions", partitions: 10 * PARTITIONS, ..base },
        Variant { name: "10× size", format: Format::Large, records: records / 5, ..base },
        Variant { name: "10× steps", topology: "steps", records: records / 3, ..base },
        Variant { name: "10× stages", topology: "stages", stages: 10, records: records / 10, ..base },
        // The second worker may wait two heartbeats for its partitions, which must fall within the warm-up.
        Variant { name: "2 workers", topology: "workers", records: 2 * records, ..base },
        Variant { name: "10% poison", format: Format::Poisoned, ..base },
    ]
}

pub struct Growth<'a> {
    kafka: &'a Kafka,
    /// With a backlog for each stage.
    variants: Vec<(Variant, Vec<Backlog>)>,
    rounds_run: Cell<usize>,
}

impl<'a> Growth<'a> {
    pub fn fill(kafka: &'a Kafka, records: u64) -> Self {
        let filled = variants(records).map(|variant| {
            let orders = Orders { count: variant.records, customers: CUSTOMERS };
            let backlogs = Vec::from_iter((0..variant.stages).map(|_| {
                let source = Source::partitioned(kafka, variant.format, variant.partitions);
                Backlog::fill_source(kafka, source, (0..orders.count).map(|number| orders.get(number)))
            }));
            (variant, backlogs)
        });
        Growth { kafka, variants: filled.into(), rounds_run: Cell::new(0) }
    }

    fn pace(&self, variant: &Variant, backlogs: &[Backlog]) -> Pace {
        eprint!("{} ", variant.name);
        let job = |backlog: &Backlog| Job::new(self.kafka, Contender::Onceflow, &backlog.source, Batching::Tuned);
        let mut jobs = Vec::from_iter(backlogs.iter().map(job));
        let variables = Vec::from_iter(jobs.iter().enumerate().flat_map(|(stage, job)| {
            [("GROUP", &job.group), ("SOURCE", &job.source), ("TARGET", &job.target)]
                .map(|(name, value)| (format!("BENCH_{name}_{stage}"), value.clone()))
        }));
        // The first job's process runs every stage.
        let first = jobs.remove(0).running(variant.topology);
        jobs.insert(0, variables.iter().fold(first, |job, (variable, value)| job.with(variable, value)));

        let (mut processor, pace) = backlog::work_off(&jobs, backlogs.iter().map(|backlog| backlog.records).sum());
        processor.kill9();
        jobs.into_iter().for_each(|job| job.verify_ended(variant.records));
        pace
    }
}

impl Workload for Growth<'_> {
    fn run(&self, _: Contender) -> Vec<Measure> {
        // As among contenders, the turn rotates.
        let mut turns = Vec::from_iter(&self.variants);
        turns.rotate_left(self.rounds_run.replace(self.rounds_run.get() + 1) % self.variants.len());
        let measured = turns.into_iter().flat_map(|(variant, backlogs)| {
            self.pace(variant, backlogs).essentials().map(|measure| measure.of_variant(variant.name))
        });
        measured.collect()
    }
}
