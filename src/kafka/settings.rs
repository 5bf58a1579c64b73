//! librdkafka's settings: our defaults, the user's, and those that the promise rests on.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

pub use super::quirks::closing::blank_settings;

/// How to reach Kafka. The maps hold librdkafka settings.
#[derive(Clone, Default)]
pub struct Connection {
    pub brokers: String,
    pub common: BTreeMap<String, String>,
    pub consumer: BTreeMap<String, String>,
    pub producer: BTreeMap<String, String>,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The settings hold passwords.
        f.debug_struct("Connection").field("brokers", &self.brokers).finish_non_exhaustive()
    }
}

type Settings = &'static [(&'static str, &'static str)];

const COMMON: Settings = &[
    // A transaction that follows another at once meets a busy coordinator; 100 ms would show.
    ("retry.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("socket.keepalive.enable", "true"),
    ("enable.metrics.push", "false"),
];

/// A record ends a fetch at once, but a partition that is started meanwhile waits for its end.
const FETCH_WAIT_MS: &str = "100";
const IDLE_FETCH_WAIT_MS: &str = "1000";
/// A member hears of a rebalance with its next heartbeat.
const HEARTBEAT_MS: &str = "1000";
const IDLE_HEARTBEAT_MS: &str = "3000";

const CONSUMER: Settings = &[
    ("check.crcs", "true"),
    // The stock second of back-off would leave a quick reader idle most of the time.
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", FETCH_WAIT_MS),
    ("fetch.max.bytes", "1048576"),
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "20000"),
    // It also caps the buffer for a zstd batch, which librdkafka triples until the batch fits: 256 MiB always does.
    ("receive.message.max.bytes", "805306368"),
];

const PRODUCER: Settings = &[
    ("compression.type", "lz4"),
    ("partitioner", "murmur2_random"),
    // Every transaction ends in a flush, so lingering only fills batches.
    ("linger.ms", "100"),
    ("transaction.timeout.ms", "10000"),
    ("queue.buffering.max.messages", "0"),
];

/// Each has the reason why it cannot be changed. An empty value is worked out for each client.
const FIXED: [(&str, &str, &str); 16] = [
    ("isolation.level", "read_committed", "aborted records would be processed"),
    ("enable.auto.commit", "false", "offsets are committed only inside transactions"),
    ("enable.auto.offset.store", "false", "offsets are committed only inside transactions"),
    ("auto.offset.reset", "error", "records could be skipped or repeated silently; use `from.start` and `from.on_gap`"),
    ("enable.partition.eof", "true", "offsets could not pass transaction markers"),
    ("allow.auto.create.topics", "false", "a mistyped name would become a topic; use `onceflow topics apply`"),
    ("enable.idempotence", "true", "a resent record would be written twice"),
    ("acks", "all", "a committed record could be lost"),
    ("queuing.strategy", "fifo", "records would be reordered"),
    ("delivery.report.only.error", "true", "the engine reads failures alone"),
    ("log.connection.close", "true", "a lost connection to the group would go unnoticed"),
    ("partition.assignment.strategy", "cooperative-sticky", "the engine hands partitions over one by one"),
    ("bootstrap.servers", "", "it comes from `kafka.brokers`"),
    ("group.id", "", "it comes from the stage's `group`"),
    ("group.instance.id", "", "it comes from `--instance`"),
    ("transactional.id", "", "it comes from `--instance`"),
];

/// Two spellings of one setting in one configuration would be applied in no set order.
const ALIASES: Settings = &[
    ("metadata.broker.list", "bootstrap.servers"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("message.send.max.retries", "retries"),
    ("compression.codec", "compression.type"),
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("auto.commit.enable", "enable.auto.commit"),
];

pub fn canonical_name(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    // librdkafka also takes its per-topic settings with this prefix.
    let name = name.strip_prefix("topic.").filter(|rest| !rest.starts_with("metadata.")).unwrap_or(&name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical).to_owned()
}

pub fn is_path(name: &str, value: &str) -> bool {
    [".location", ".file", ".keytab"].iter().any(|end| name.ends_with(end)) && value != "probe"
}

pub fn is_fixed(name: &str) -> bool {
    FIXED.iter().any(|(fixed, ..)| *fixed == name)
}

pub struct RefusedSetting {
    pub message: String,
    pub fix: String,
}

impl RefusedSetting {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        RefusedSetting { message: message.into(), fix: fix.into() }
    }
}

/// Checks one of the user's settings, by its canonical name, without connecting.
pub fn check(name: &str, value: &str) -> Result<(), RefusedSetting> {
    let refuse = |message: String, fix: &str| Err(RefusedSetting::new(message, fix));
    if let Some((_, ours, why)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) {
        let same = !ours.is_empty() && value.eq_ignore_ascii_case(ours) || (name, value) == ("acks", "-1");
        return if same { Ok(()) } else { refuse(format!("`{name}` cannot be set: {why}"), "remove it") };
    }
    if name == "partitioner" && value == "random" {
        return refuse("`random` would spread a key over partitions, and so reorder it".into(), "remove it");
    }
    if name == "sasl.jaas.config" || name.starts_with("ssl.truststore.") {
        return refuse(
            format!("`{name}` is a setting of Java's"),
            "put it in a file, and name that in `properties_file`",
        );
    }
    match blank_settings().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, reason, ..)) => {
            let reason = reason.replace(&format!("\"{value}\""), "given");
            refuse(format!("librdkafka refuses `{name}`: {reason}"), "use the names and values of its CONFIGURATION.md")
        }
        Err(_) => refuse(format!("`{name}` holds a NUL character"), "remove it"),
    }
}

/// `defaults` are for this kind of client, and yield to the user's settings.
fn layered(
    connection: &Connection,
    client_id: &str,
    defaults: &[(&str, &str)],
    users: &BTreeMap<String, String>,
) -> ClientConfig {
    let mut config = blank_settings();
    config.set("client.id", client_id);
    for (name, value) in COMMON.iter().chain(defaults) {
        config.set(*name, *value);
    }
    config.extend(connection.common.clone().into_iter().chain(users.clone()));
    for (name, value, _) in FIXED.iter().filter(|(_, value, _)| !value.is_empty()) {
        config.set(*name, *value);
    }
    config.set("bootstrap.servers", &connection.brokers).set_log_level(RDKafkaLogLevel::Info);
    config
}

pub(super) fn admin(connection: &Connection) -> ClientConfig {
    let mut config = layered(connection, "onceflow", &[], &connection.producer);
    config.set("enable.idempotence", "false");
    config
}

/// These settings are for one record that may be written twice, and whose offset is wanted.
pub(super) fn barrier(connection: &Connection) -> ClientConfig {
    let mut config = admin(connection);
    config.set("delivery.report.only.error", "false").set("linger.ms", "0").set("message.timeout.ms", "30000");
    config
}

pub(super) fn consumer(connection: &Connection, client_id: &str) -> ClientConfig {
    let mut config = layered(connection, client_id, CONSUMER, &connection.consumer);
    if is_classic(&config) {
        config.set("group.protocol", "classic");
        for (name, default) in [("session.timeout.ms", "10000"), ("heartbeat.interval.ms", HEARTBEAT_MS)] {
            let value = config.get(name).unwrap_or(default).to_owned();
            config.set(name, value);
        }
    } else {
        config.remove("partition.assignment.strategy");
    }
    config
}

/// Divides a consumer's queue by `share`. Returns the bytes in its largest fetch, divided too, and those that it queues.
pub(super) fn share_fetch_limits(config: &mut ClientConfig, share: usize) -> (usize, usize) {
    let part = |config: &ClientConfig, name| Some(config.get(name)?.parse::<usize>().ok()?.div_ceil(share));
    let [_, kilobytes] = ["queued.min.messages", "queued.max.messages.kbytes"]
        .map(|name| part(config, name).inspect(|size| _ = config.set(name, size.to_string())));
    (part(config, "fetch.max.bytes").unwrap_or(1 << 20), kilobytes.unwrap_or(8192) * 1000)
}

/// Returns `fetch.wait.max.ms` for a reader that is idle or busy, unless the user has said how fetches wait.
pub fn fetch_wait(connection: &Connection, is_idle: bool) -> Option<&'static str> {
    let is_ours = !sets_any(connection, ["fetch.wait.max.ms", "fetch.min.bytes"]);
    is_ours.then_some(if is_idle { IDLE_FETCH_WAIT_MS } else { FETCH_WAIT_MS })
}

/// Does the same for a member's `heartbeat.interval.ms`, which only the classic protocol reads.
pub fn heartbeat_interval(connection: &Connection, is_idle: bool) -> Option<&'static str> {
    let is_ours = !sets_any(connection, ["heartbeat.interval.ms", "session.timeout.ms"]);
    is_ours.then_some(if is_idle { IDLE_HEARTBEAT_MS } else { HEARTBEAT_MS })
}

fn sets_any(connection: &Connection, names: [&str; 2]) -> bool {
    names.into_iter().any(|name| connection.common.contains_key(name) || connection.consumer.contains_key(name))
}

pub(super) fn is_classic(config: &ClientConfig) -> bool {
    config.get("group.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic"))
}

pub fn transaction_timeout(connection: &Connection) -> Duration {
    let config = layered(connection, "", PRODUCER, &connection.producer);
    Duration::from_millis(config.get("transaction.timeout.ms").and_then(|millis| millis.parse().ok()).unwrap_or(10_000))
}

pub(super) fn batch_bytes(config: &ClientConfig) -> usize {
    config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(1_000_000)
}

/// `max_batch_bytes` is what the smallest target topic takes.
pub(super) fn producer(
    connection: &Connection,
    transactional_id: Option<&str>,
    max_batch_bytes: usize,
) -> ClientConfig {
    let mut config = layered(connection, transactional_id.unwrap_or("onceflow"), PRODUCER, &connection.producer);
    // An eighth is left for the batch's header, and for data that grows when compressed.
    let fitting = (max_batch_bytes - max_batch_bytes / 8).saturating_sub(61).max(1);
    config.set("batch.size", fitting.min(batch_bytes(&config)).to_string());
    // One record may pass a topic's limit and still fit once compressed: the broker decides.
    config.set("message.max.bytes", "100000000");
    if let Some(id) = transactional_id {
        let statistics = config.get("statistics.interval.ms").unwrap_or("5000").to_owned();
        config.set("transactional.id", id).set("statistics.interval.ms", statistics);
        // `quirks::resends` needs to hear of every closed connection, and the usual log leaves out repeats.
        config.set("debug", "broker").set_log_level(RDKafkaLogLevel::Debug);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_worker_leaves_alone_what_the_user_has_set_or_depends_on() {
        let when_idle = |name: &str| {
            let connection =
                Connection { consumer: [(name.to_owned(), "1".to_owned())].into(), ..Connection::default() };
            [fetch_wait(&connection, true), heartbeat_interval(&connection, true)]
        };
        assert_eq!(when_idle("client.rack"), [Some(IDLE_FETCH_WAIT_MS), Some(IDLE_HEARTBEAT_MS)]);
        assert_eq!(when_idle("fetch.min.bytes"), [None, Some(IDLE_HEARTBEAT_MS)]);
        assert_eq!(when_idle("session.timeout.ms"), [Some(IDLE_FETCH_WAIT_MS), None]);
    }
}
