//! When a connection closes, librdkafka 2.16.0 sends its requests again and reports plain success. It lacks version 2
//! of the transaction protocol (librdkafka #5423), so the first of two requests to commit can arrive late and end the
//! producer's *next* transaction (KAFKA-17754).
//!
//! Only the client's log shows that this may have happened, and it always does. `rd_kafka_txn_handle_EndTxn` is the one
//! place that sends the request again, and it runs only once the first has left the connection's list of those in
//! flight. There are three ways off that list:
//!
//! - The broker has answered, if only to say that it is busy. That request is then no longer on its way.
//! - The connection has closed. `rd_kafka_broker_fail` logs `FAIL` before it gives up the requests, and the debug log
//!   leaves out no repeat.
//! - The request has timed out. `rd_kafka_broker_timeout_scan` logs `REQTMOUT`, on the thread that would send it again.
//!
//! Either line is thus queued before the second request leaves, and so before the commit returns. A commit with neither
//! has left no request behind, however long it took, and its producer can go on.
//!
//! `every_lost_connection_is_noticed_however_often_it_repeats`, `a_commit_that_is_resent_or_fails_ends_the_session` and
//! `a_slow_commit_keeps_its_producer_and_one_that_is_sent_twice_does_not` hold a new version to that.

use crate::kafka::native::Content;

const SYSLOG_DEBUG: i32 = 7;

/// Whether a connection or a session was lost. A request from before may then still reach the broker.
pub fn is_trouble(content: &Content) -> bool {
    match content {
        // It closes these as a matter of course, and they carry no request of a transaction.
        Content::Log { level: SYSLOG_DEBUG, text, .. } if text.contains("/bootstrap: ") => false,
        Content::Log { facility, .. } => matches!(facility.as_str(), "FAIL" | "REQTMOUT" | "SESSTMOUT" | "MAXPOLL"),
        other => matches!(other, Content::Error(..)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closing_is_trouble(broker: &str) -> bool {
        let text = format!("[thrd:{broker}]: {broker}: Disconnected (after 3ms in state UP)");
        is_trouble(&Content::Log { level: SYSLOG_DEBUG, facility: "FAIL".to_owned(), text })
    }

    #[test]
    fn only_a_bootstrap_connection_closes_without_trouble() {
        assert!(!closing_is_trouble("ssl://kafka:9093/bootstrap"));
        for broker in ["TxnCoordinator/1", "kafka:9092/1", "ssl://bootstrap:9093/1", "ssl://bootstrap.internal:9093/2"]
        {
            assert!(closing_is_trouble(broker), "{broker}");
        }
    }
}
