//! Rate, CPU and peak memory on a backlog in which one record in ten repeats an earlier one.

use super::Workload;
use crate::backlog::Backlog;
use crate::contender::Contender;
use crate::job::{Batching, CUSTOMERS, Job};
use crate::report::Measure;
use crate::source::Format;
use crate::support::checker::Fate;
use crate::support::{Kafka, Orders};

pub struct Dedupe<'a> {
    kafka: &'a Kafka,
    backlog: Backlog,
    ids: u64,
}

impl<'a> Dedupe<'a> {
    pub fn fill(kafka: &'a Kafka, ids: u64) -> Self {
        let (orders, mut random) = (Orders { count: ids, customers: CUSTOMERS }, fastrand::Rng::with_seed(ids));
        let with_repeats = (0..ids).flat_map(|number| {
            // From anywhere in the past, so that no cache of recent ids is enough. A broken order has no id.
            let mut earlier = std::iter::repeat_with(|| orders.get(random.u64(..=number)));
            let repeat = (number % 9 == 8).then(|| earlier.find(|order| order.fate() != Fate::DeadLettered));
            [orders.get(number)].into_iter().chain(repeat.flatten())
        });
        Dedupe { kafka, backlog: Backlog::fill(kafka, Format::Json, with_repeats), ids }
    }
}

impl Workload for Dedupe<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::new(self.kafka, contender, &self.backlog.source, Batching::Tuned).running("dedupe");
        let (processor, pace) = self.backlog.work_off(&job);
        job.verify(processor, self.ids);
        pace.measures()
    }
}
