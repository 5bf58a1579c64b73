//! The harness. It shares no code with the product: it runs the built binary and reads Kafka for itself.

mod admin;
mod broker_proxy;
mod certificate;
pub mod checker;
pub mod cluster;
mod confluent;
mod dev;
mod example;
mod gate;
pub mod http;
pub mod java;
pub mod kafka;
pub mod logins;
pub mod nexmark;
pub mod node;
pub mod orders;
pub mod postgres;
pub mod process;
mod project;
pub mod prometheus;
pub mod python;
pub mod reading;
mod record;
mod registry;
pub mod s3;
mod secure;
mod service;
mod stage;
mod topics;
pub mod variant;
pub mod webhooks;
mod writing;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use admin::Admin;
pub use broker_proxy::{BrokerProxy, read_frame};
pub use certificate::Certificate;
pub use confluent::Confluent;
pub use gate::{Fault, Gate};
pub use kafka::Kafka;
pub use orders::Orders;
pub use process::Instance;
pub use project::{Finished, Project};
pub use record::{Record, noise, now};
pub use registry::{Registry, framed};
pub use secure::Mechanism;
pub use service::{Call, Service};
pub use stage::Stage;

/// How long anything may take. Only a failing test waits it out, so it allows for a crowded machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Time-outs shorter than the defaults, so that each fault can outlast them.
pub const QUICK: &str = "consumer: {session.timeout.ms: 3000, heartbeat.interval.ms: 300}
producer: {transaction.timeout.ms: 4000}";

pub const ONCEFLOW: &str = env!("CARGO_BIN_EXE_onceflow");

/// The binary under test. `ONCEFLOW_BINARY` names another build, such as a release to compare with.
pub fn binary() -> PathBuf {
    std::env::var_os("ONCEFLOW_BINARY").map_or_else(|| ONCEFLOW.into(), PathBuf::from)
}

/// A name for a topic, group or topology that no other test has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_within(PATIENCE, what, holds);
}

#[track_caller]
pub fn wait_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < limit, "waited {limit:?} in vain until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}
