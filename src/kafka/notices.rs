//! Logs what the clients report by themselves. In an outage each of them says the same, many times.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::Content;

const QUIET: Duration = Duration::from_secs(30);
const SYSLOG_WARNING: i32 = 4;
const SYSLOG_DEBUG: i32 = 7;

/// Log lines of these kinds come again as errors, or are about our own choice of settings.
const REPEATS: [&str; 5] = ["FAIL", "ERROR", "TXNERR", "FATAL", "CONFWARN"];

static WARNED: Mutex<Vec<(Code, Instant)>> = Mutex::new(Vec::new());

pub fn log(content: &Content<'_>) {
    match content {
        Content::Error(error, _) if is_news(error.code) => tracing::warn!(cause = %error, "Kafka client error"),
        Content::Error(error, _) => tracing::debug!(cause = %error, "Kafka client error"),
        Content::Log { level: ..=SYSLOG_WARNING, facility, text }
            if !REPEATS.contains(&facility.as_str()) && is_news(Code::NoError) =>
        {
            tracing::warn!(facility, "{text}");
        }
        Content::Log { facility, text, .. } => tracing::debug!(facility, "{text}"),
        _ => {}
    }
}

/// Whether a connection or a session was lost. A request from before may then still reach the broker.
pub fn is_trouble(content: &Content<'_>) -> bool {
    match content {
        // It closes these as a matter of course, and they carry no request of a transaction.
        Content::Log { level: SYSLOG_DEBUG, text, .. } if text.contains("/bootstrap: ") => false,
        Content::Log { facility, .. } => matches!(facility.as_str(), "FAIL" | "REQTMOUT" | "SESSTMOUT" | "MAXPOLL"),
        other => matches!(other, Content::Error(..)),
    }
}

fn is_news(code: Code) -> bool {
    let mut warned = WARNED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    warned.retain(|(_, when)| when.elapsed() < QUIET);
    let news = code != Code::AllBrokersDown && warned.iter().all(|(known, _)| *known != code);
    if news {
        warned.push((code, Instant::now()));
    }
    news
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
