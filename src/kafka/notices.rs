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

/// Whether a connection or a session was lost. A request from before may then still reach the broker.
pub fn is_trouble(content: &Content<'_>) -> bool {
    match content {
        Content::Log { facility, .. } => matches!(facility.as_str(), "FAIL" | "REQTMOUT" | "SESSTMOUT" | "MAXPOLL"),
        other => matches!(other, Content::Error(..)),
    }
}

/// Whether a connection that was made has failed, be it at once, as behind a proxy whose broker is down.
pub fn is_break(content: &Content<'_>) -> bool {
    const NEVER_MADE: [&str; 3] = ["Connect to ", "Failed to connect to ", "Failed to resolve "];
    let was_made = |text: &str| !NEVER_MADE.iter().any(|words| text.contains(words));
    matches!(content, Content::Log { facility, text, .. } if facility == "FAIL" && was_made(text))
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
