//! Steady orders into a job, and a `read_committed` reader that notes when each comes out.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::Message;

use crate::follower::Follower;
use crate::job::{CUSTOMERS, Job};
use crate::report::{Measure, quantile};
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
        let writer = job.kafka.writer(&[("linger.ms", "0")]);
        self.sending(job, PACE, |orders| writer.send(&job.source, orders.map(|order| order.record())), watch)
    }

    /// [`Traffic::during`], where `send` is given an order every `pace`.
    pub fn sending<T>(
        &self,
        job: &Job<'_>,
        pace: Duration,
        send: impl FnOnce(&mut dyn Iterator<Item = Order>) + Send,
        watch: impl FnOnce() -> T,
    ) -> T {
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
            scope.spawn(|| send(&mut self.paced(pace)));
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

    /// Of the orders that were sent in this period.
    pub fn delays(&self, period: &Range<Instant>) -> Vec<Measure> {
        let trips = self.trips.lock().unwrap();
        let within = trips.iter().filter(|trip| period.contains(&trip.sent));
        let millis: Vec<f64> = within.map(|trip| (trip.arrived - trip.sent).as_secs_f64() * 1e3).collect();
        vec![
            Measure::new("median", "ms", quantile(&millis, 0.5)),
            Measure::new("99th percentile", "ms", quantile(&millis, 0.99)),
        ]
    }

    pub fn orders_sent(&self) -> u64 {
        self.sent.lock().unwrap().len() as u64
    }

    fn paced(&self, pace: Duration) -> impl Iterator<Item = Order> {
        let mut due = Instant::now();
        let orders = (0..).map(|number| Orders { count: u64::MAX, customers: CUSTOMERS }.get(number));
        orders.take_while(|_| !self.over.load(Ordering::Relaxed)).inspect(move |_| {
            due += pace;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.sent.lock().unwrap().push(Instant::now());
        })
    }

    fn receive(&self, job: &Job<'_>) {
        let follower = Follower::prompt(job.kafka, &job.target);
        while !self.over.load(Ordering::Relaxed) {
            if let Some(message) = follower.poll() {
                let arrived = Instant::now();
                let number = Order::number_in(message.payload().unwrap_or_default());
                let sent = self.sent.lock().unwrap()[number as usize];
                self.trips.lock().unwrap().push(Trip { sent, arrived });
            }
        }
    }
}
