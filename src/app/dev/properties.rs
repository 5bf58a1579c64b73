//! The broker's settings file: one node that is both broker and controller.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

const FIXED: [(&str, &str); 14] = [
    ("process.roles", "broker,controller"),
    ("node.id", "1"),
    ("controller.listener.names", "CONTROLLER"),
    (
        "listener.security.protocol.map",
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
    ),
    // A mistyped topic should fail here as it would in production.
    ("auto.create.topics.enable", "false"),
    ("offsets.topic.replication.factor", "1"),
    ("offsets.topic.num.partitions", "4"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "4"),
    ("share.coordinator.state.topic.replication.factor", "1"),
    ("share.coordinator.state.topic.min.isr", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
    // The stock buffer alone would take 128 MB of the heap.
    ("log.cleaner.dedupe.buffer.size", "8388608"),
];

/// Each of `settings` replaces ours, except that `listeners` adds to the two that the broker needs.
pub fn render(clients: SocketAddr, controller: SocketAddr, data: &Path, settings: &[(String, String)]) -> String {
    let mut properties = BTreeMap::from(FIXED.map(|(key, value)| (key, value.to_owned())));
    let mut listeners = format!("PLAINTEXT://{clients},CONTROLLER://{controller}");
    properties.insert("controller.quorum.voters", format!("1@{controller}"));
    properties.insert("log.dirs", data.display().to_string());
    for (key, value) in settings {
        if key == "listeners" {
            listeners = format!("{listeners},{value}");
        } else {
            properties.insert(key, value.clone());
        }
    }
    properties.insert("listeners", listeners);
    properties.iter().map(|(key, value)| format!("{key}={}\n", escape(value))).collect()
}

/// Java reads the file as Latin-1, with backslash escapes.
fn escape(value: &str) -> String {
    let escape_unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().map(escape_unit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(data: &str, key: &str, value: &str) -> String {
        let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
        render(address(1), address(2), Path::new(data), &[(key.to_owned(), value.to_owned())])
    }

    #[test]
    fn a_setting_replaces_ours() {
        let file = rendered("/data", "auto.create.topics.enable", "true");
        assert!(file.contains("auto.create.topics.enable=true\n"));
        assert!(!file.contains("auto.create.topics.enable=false"));
    }

    #[test]
    fn a_listener_is_added_to_ours() {
        let file = rendered("/data", "listeners", "SSL://127.0.0.1:3");
        assert!(file.contains("\nlisteners=PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2,SSL://127.0.0.1:3\n"));
    }

    #[test]
    fn a_path_outside_ascii_reaches_java_intact() {
        assert!(rendered("/zoë\\x", "a", "b").contains("log.dirs=/zo\\u00eb\\u005cx\n"));
    }
}
