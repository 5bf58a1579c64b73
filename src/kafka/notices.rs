//! Logs what the clients report by themselves. In an outage each of them says the same, many times.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::Content;

const QUIET: Duration = Duration::from_secs(30);
const SYSLOG_WARNING: i32 = 4;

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

fn is_news(code: Code) -> bool {
    let mut warned = WARNED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    warned.retain(|(_, when)| when.elapsed() < QUIET);
    let news = code != Code::AllBrokersDown && warned.iter().all(|(known, _)| *known != code);
    if news {
        warned.push((code, Instant::now()));
    }
    news
}
