//! Logs what the clients report by themselves. In an outage each of them says the same, many times.

use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::Content;
use crate::base::sync::Throttle;

const SYSLOG_WARNING: i32 = 4;

/// Log lines of these kinds come again as errors, or are about our own choice of settings.
const REPEATS: [&str; 5] = ["FAIL", "ERROR", "TXNERR", "FATAL", "CONFWARN"];

static WARNED: Throttle<Code> = Throttle::new(Duration::from_secs(30));

pub fn log(content: &Content) {
    let is_news = |code| code != Code::AllBrokersDown && WARNED.allows(code);
    match content {
        Content::Error(error) if is_news(error.code) => tracing::warn!(cause = %error, "Kafka client error"),
        Content::Error(error) => tracing::debug!(cause = %error, "Kafka client error"),
        Content::Log { level: ..=SYSLOG_WARNING, facility, text }
            if !REPEATS.contains(&facility.as_str()) && is_news(Code::NoError) =>
        {
            tracing::warn!(facility, "{text}");
        }
        Content::Log { facility, text, .. } => tracing::debug!(facility, "{text}"),
        _ => {}
    }
}
