//! Steady orders into a job, and a `read_committed` reader that notes when each comes out.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::job::{CUSTOMERS, Job, PARTITIONS};
use crate::support::orders::Order;
use crate::support::{Orders, wait_until};

/// 500 records a second.
const PACE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Trip {
    pub sent: Instant,
    pub arrived: Instant,
}

#[derive(Default)]
pub struct Traffic {
    /// By order number.
    sent: Mutex<Vec<Instant>>,
    /// In order of arrival.
    trips: Mutex<Vec<Trip>>,
    over: AtomicBool,
}

impl Traffic {
    /// Keeps orders flowing for as long as `watch` runs, which starts once the first has come out.
    pub fn during<T>(&self, job: &Job<'_>, watch: impl FnOnce() -> T) -> T {
        /// Also on a panic, or the scope would never end.
        struct EndOnDrop<'a>(&'a AtomicBool);
        impl Drop for EndOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }

        thread::scope(|scope| {
            let _end = EndOnDrop(&self.over);
            let started = Instant::now();
            scope.spawn(|| self.send(job));
            scope.spawn(|| self.receive(job));
            self.first_sent_after(started);
            watch()
        })
    }

    /// Waits for the first order to come out of those sent after `moment`.
    pub fn first_sent_after(&self, moment: Instant) -> Trip {
        let find = || self.trips.lock().unwrap().iter().copied().find(|trip| trip.sent > moment);
        wait_until("a new order comes out", || find().is_some());
        find().unwrap()
    }

    pub fn trips(&self) -> Vec<Trip> {
        self.trips.lock().unwrap().clone()
    }

    pub fn orders_sent(&self) -> u64 {
        self.sent.lock().unwrap().len() as u64
    }

    fn send(&self, job: &Job<'_>) {
        let writer = job.kafka.writer(&[("linger.ms", "0")]);
        let mut due = Instant::now();
        let orders = Orders { count: u64::MAX, customers: CUSTOMERS }.records();
        let paced = orders.take_while(|_| !self.over.load(Ordering::Relaxed)).inspect(|_| {
            due += PACE;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.sent.lock().unwrap().push(Instant::now());
        });
        writer.send(&job.source, paced);
    }

    fn receive(&self, job: &Job<'_>) {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&job.target, 0, PARTITIONS - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        let reader = job.kafka.reader(&[]);
        reader.assign(&partitions).unwrap();
        while !self.over.load(Ordering::Relaxed) {
            if let Some(message) = reader.poll(Duration::from_millis(100)) {
                let arrived = Instant::now();
                let number = Order::number_in(message.unwrap().payload().unwrap_or_default());
                let sent = self.sent.lock().unwrap()[number as usize];
                self.trips.lock().unwrap().push(Trip { sent, arrived });
            }
        }
    }
}
