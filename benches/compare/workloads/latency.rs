//! From the producer's send to a `read_committed` reader, under light and steady traffic.

use std::thread;
use std::time::{Duration, Instant};

use super::Workload;
use crate::contender::Contender;
use crate::job::Job;
use crate::report::Measure;
use crate::support::Kafka;
use crate::traffic::Traffic;
use crate::warm_up;

pub const WARM_UP: Duration = Duration::from_secs(4);
pub const MEASURED: Duration = Duration::from_secs(8);

pub struct Latency<'a> {
    kafka: &'a Kafka,
    topology: &'static str,
}

impl<'a> Latency<'a> {
    pub fn on_warm(kafka: &'a Kafka, topology: &'static str) -> Self {
        warm_up::small_transactions(kafka).unwrap();
        Latency { kafka, topology }
    }
}

impl Workload for Latency<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::live(self.kafka, contender).running(self.topology);
        let processor = job.start();
        let traffic = Traffic::default();
        let window = traffic.during(&job, || {
            let from = Instant::now() + WARM_UP;
            thread::sleep(WARM_UP + MEASURED);
            // The slowest orders of the window must be counted too.
            job.wait_until_committed(traffic.orders_sent());
            traffic.first_sent_after(Instant::now());
            from..from + MEASURED
        });
        // Orders that the source's group has passed may still be on their way through a repartition.
        thread::sleep(Duration::from_secs(2));
        job.verify(processor, traffic.orders_sent());
        traffic.delays(&window)
    }
}
