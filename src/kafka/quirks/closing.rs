//! Closing a client of librdkafka 2.16.0 can hang for ever (librdkafka #4884; rust-rdkafka #509 and #611). So a client
//! that is given up closes on a thread of its own, and may still be open as the process exits.
//!
//! One cause is ours to avoid. A client that waits for a group's coordinator to come up asks now and then who that is,
//! and retries twice if it is told that there is none. When the retries run out,
//! `rd_kafka_coord_req_handle_FindCoordinator` keeps its reference to the question, and so to the broker that it waited
//! for, whose thread then spins and never ends. We know of no upstream issue.
//! `a_client_closes_after_it_was_told_that_the_group_has_no_coordinator` plays this.

use std::time::Duration;

use rdkafka::ClientConfig;

/// The most that librdkafka takes.
const LONGEST_BACKOFF_MS: &str = "300000";

/// This is for a client that asks about groups, and is closed as soon as a question goes unanswered. Its retries cannot
/// run out, since the first is still waiting by then.
pub fn without_retries(mut config: ClientConfig) -> ClientConfig {
    config.set("retry.backoff.ms", LONGEST_BACKOFF_MS).set("retry.backoff.max.ms", LONGEST_BACKOFF_MS);
    // Starting again from the bootstrap list drops brokers, and a retry that waits at one of those then runs out too.
    config.set("metadata.recovery.strategy", "none");
    config
}

/// Such a client never asks twice who the coordinator is. So after this long without an answer, a new one takes over.
pub fn patience(attempt: u32) -> Duration {
    Duration::from_secs(3_u64.saturating_pow(attempt))
}

pub fn close_in_background(client: impl Send + 'static) {
    // Without a thread, the client is closed here.
    _ = std::thread::Builder::new().name("closing".to_owned()).spawn(move || drop(client));
}

/// Every client's settings start from this.
pub fn blank_settings() -> ClientConfig {
    // Were librdkafka the first to start OpenSSL, `exit` would free it under the threads of a client that is still
    // open, and they would crash. `openssl_serves_open_clients_while_the_process_exits` plays this.
    openssl_sys::init();
    ClientConfig::new()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread::sleep;

    use rdkafka::mocking::{MockCluster, MockCoordinator};
    use rdkafka::producer::{BaseProducer, Producer as _};
    use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

    use super::*;
    use crate::kafka::native::Native;
    use crate::kafka::{Connection, settings};

    const PATIENCE: Duration = Duration::from_secs(60);

    /// With the usual retries, this waits in vain.
    #[test]
    fn a_client_closes_after_it_was_told_that_the_group_has_no_coordinator() {
        let cluster = MockCluster::new(2).unwrap();
        cluster.coordinator(MockCoordinator::Group("g".to_owned()), 2).unwrap();
        cluster.broker_down(2).unwrap();
        let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
        let client = Native::new(without_retries(settings::admin(&connection)).create().unwrap(), BaseProducer::client);
        client.client.client().fetch_metadata(None, PATIENCE).unwrap();
        assert!(client.describe_group("g", Duration::from_millis(500)).is_err_and(|error| error.is_unanswered()));

        // It asks again when a connection opens, unless it has tried to within the last second.
        cluster.request_errors(Api::FindCoordinator, &[Answer::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE; 30]);
        cluster.broker_down(1).unwrap();
        sleep(Duration::from_millis(1300));
        cluster.broker_up(1).unwrap();
        sleep(Duration::from_millis(1500));

        // A tuple's parts are dropped in order.
        let (open, closed) = mpsc::channel::<()>();
        close_in_background((client, open));
        assert_eq!(closed.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    }
}
