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
/// A client keeps a copy of each list that it is given, so an outage must not bring one with every tick.
const MOST_TICKS_BETWEEN: u64 = 16;

pub trait Bootstrap: Send {
    fn knows_a_broker(&self) -> bool;
    /// This changes nothing while the client still has those brokers.
    fn add_bootstrap_brokers(&self);
}

struct Watched {
    client: Box<dyn Bootstrap>,
    ticks_without_broker: u64,
}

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
        watched.insert(id, Watched { client: Box::new(client), ticks_without_broker: 0 });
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
        lock(&WATCHED).values_mut().for_each(Watched::tick);
    }
}

impl Watched {
    fn tick(&mut self) {
        let ticks = if self.client.knows_a_broker() { 0 } else { self.ticks_without_broker + 1 };
        self.ticks_without_broker = ticks;
        if ticks.is_power_of_two() || ticks > 0 && ticks.is_multiple_of(MOST_TICKS_BETWEEN) {
            self.client.add_bootstrap_brokers();
        }
    }
}
