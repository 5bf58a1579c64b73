//! Rate, CPU and peak memory on a backlog of orders.

use super::Workload;
use crate::backlog::Backlog;
use crate::contender::Contender;
use crate::job::{Batching, CUSTOMERS, Job};
use crate::report::Measure;
use crate::source::Format;
use crate::support::{Kafka, Orders};

pub struct Transform<'a> {
    kafka: &'a Kafka,
    backlog: Backlog,
    records: u64,
}

impl<'a> Transform<'a> {
    pub fn fill(kafka: &'a Kafka, format: Format, records: u64) -> Self {
        let orders = Orders { count: records, customers: CUSTOMERS };
        let backlog = Backlog::fill(kafka, format, (0..records).map(|number| orders.get(number)));
        Transform { kafka, backlog, records }
    }
}

impl Workload for Transform<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::new(self.kafka, contender, &self.backlog.source, Batching::Tuned);
        let (processor, pace) = self.backlog.work_off(&job);
        job.verify(processor, self.records);
        pace.measures()
    }
}
