//! A broker that is fenced, as after a pause of ten seconds, leaves itself out of its metadata. If it names no other,
//! librdkafka 2.16.0 drops all of its brokers. It starts over from the bootstrap list only as the last one's thread ends,
//! and that thread lives on while anything refers to it, such as a fetched record. The client then waits for ever, and
//! reports no error. We know of no upstream issue.
//!
//! So one thread gives the bootstrap list again to each client that knows no broker.
//! `a_client_finds_the_cluster_again_after_metadata_that_named_no_broker` plays this.

use std::collections::BTreeMap;
use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use crate::base::sync::lock;

const TICK: Duration = Duration::from_secs(1);
/// A client keeps each list that it is given, and goes through all of them whenever it starts over. So the pause between
/// two tries grows, as this share of the outage so far.
const PAUSE_SHARE: u64 = 8;

pub trait Bootstrap: Send {
    fn knows_a_broker(&self) -> bool;
    /// This changes nothing while the client still has those brokers.
    fn add_bootstrap_brokers(&self);
}

#[derive(Default)]
struct Outage {
    ticks: u64,
    wait_to: u64,
}

type Watched = (Box<dyn Bootstrap>, Outage);

static WATCHED: Mutex<BTreeMap<u64, Watched>> = Mutex::new(BTreeMap::new());

/// Once this is dropped, its client is not used again.
pub struct BrokerWatch(u64);

impl BrokerWatch {
    pub fn new(client: impl Bootstrap + 'static) -> BrokerWatch {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            let thread = thread::Builder::new().name("kafka-bootstrap".into());
            thread.spawn(watch_all).expect("the process can start no more threads");
        });
        let mut watched = lock(&WATCHED);
        let id = watched.last_key_value().map_or(0, |(last, _)| last + 1);
        watched.insert(id, (Box::new(client), Outage::default()));
        BrokerWatch(id)
    }
}

impl Drop for BrokerWatch {
    fn drop(&mut self) {
        lock(&WATCHED).remove(&self.0);
    }
}

fn watch_all() {
    loop {
        thread::sleep(TICK);
        for (client, outage) in lock(&WATCHED).values_mut() {
            if client.knows_a_broker() {
                *outage = Outage::default();
            } else if outage.tick() {
                client.add_bootstrap_brokers();
            }
        }
    }
}

impl Outage {
    /// Says whether a try is due.
    fn tick(&mut self) -> bool {
        self.ticks += 1;
        let is_due = self.ticks > self.wait_to;
        if is_due {
            self.wait_to = self.ticks + self.ticks / PAUSE_SHARE;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_outage_brings_a_try_each_tick_and_a_day_of_it_under_a_hundred() {
        let tries = |ticks: usize| {
            let mut outage = Outage::default();
            (0..ticks).filter(|_| outage.tick()).count()
        };
        assert_eq!(tries(8), 8);
        assert!((60..100).contains(&tries(86_400)));
    }
}
