//! Under the traffic of `latency`: `kill -9`, restart at once, and time the first newer record out.

use std::thread;
use std::time::{Duration, Instant};

use super::Workload;
use crate::contender::Contender;
use crate::job::Job;
use crate::report::Measure;
use crate::support::Kafka;
use crate::traffic::Traffic;

const WARM_UP: Duration = Duration::from_secs(2);

pub struct Recovery<'a>(pub &'a Kafka);

impl Workload for Recovery<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = Job::live(self.0, contender);
        let mut processor = job.start();
        let traffic = Traffic::default();
        let outage = traffic.during(&job, || {
            // The warm-up starts at a commit. Without the jitter, every kill would hit the same point between two.
            thread::sleep(WARM_UP + Duration::from_millis(fastrand::u64(..100)));
            let killed = Instant::now();
            processor.kill9();
            let dead = Instant::now();
            processor = job.start();
            traffic.first_sent_after(dead).arrived - killed
        });
        job.verify(processor, traffic.orders_sent());
        vec![Measure::new("outage", "s", outage.as_secs_f64())]
    }
}
