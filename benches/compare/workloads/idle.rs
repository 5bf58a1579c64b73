//! Resident memory of a processor that owns its partitions and has nothing to do.

use std::thread;
use std::time::Duration;

use super::{BYTES_PER_MB, Workload};
use crate::contender::Contender;
use crate::job::{CUSTOMERS, Job};
use crate::report::Measure;
use crate::support::{Kafka, Orders};

/// Enough to reach every partition and the dead-letter topic.
const ORDERS: Orders = Orders { count: 1_000, customers: CUSTOMERS };
const REST: Duration = Duration::from_secs(2);

pub struct Idle<'a>(pub &'a Kafka);

impl Workload for Idle<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::live(self.0, contender);
        let processor = job.start();
        self.0.send(&job.source, ORDERS.records());
        job.wait_until_committed(ORDERS.count);
        thread::sleep(REST);
        let memory = processor.memory("VmRSS:") as f64;
        job.verify(processor, ORDERS.count);
        vec![Measure::new("memory", "MB", memory / BYTES_PER_MB)]
    }
}
