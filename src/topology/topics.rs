//! The `topics` section.

use std::collections::BTreeMap;

use super::keys;
use crate::base::text::closest;
use crate::plan::read::{Node, YamlReader};
use crate::plan::{Stage, TopicSettings};

/// Returns the defaults and the settings by topic. Names are checked if all `stages` are known.
pub fn read(
    reader: &mut YamlReader<'_>,
    node: Option<&Node>,
    stages: Option<&Vec<Stage>>,
) -> (TopicSettings, BTreeMap<String, TopicSettings>) {
    let used = || stages.into_iter().flatten().flat_map(Stage::topics);
    let mut topics = BTreeMap::new();
    for (key, body) in node.map_or(&[][..], |node| reader.mapping(node, "topic")) {
        let Some(name) = reader.topic(key) else { continue };
        if body.scalar().is_some() && !body.is_blank() {
            let fix = "put settings under a topic's name, or under `defaults` for every topic";
            reader.note(key, format!("`{name}` is not a topic with settings"), fix);
            continue;
        }
        let name = if name.eq_ignore_ascii_case(DEFAULTS) { DEFAULTS.to_owned() } else { name };
        let is_routed = stages.into_iter().flatten().any(|stage| stage.may_route_to(&name));
        if name != DEFAULTS && stages.is_some() && !is_routed && used().all(|topic| topic != name) {
            let meant = closest(&name, used().chain([DEFAULTS]));
            let fix = meant.map_or("remove it".to_owned(), |topic| format!("did you mean `{topic}`?"));
            reader.note(key, format!("no stage reads or writes `{name}`"), fix);
        }
        topics.insert(name, settings(reader, body));
    }
    (topics.remove(DEFAULTS).unwrap_or_default(), topics)
}

const DEFAULTS: &str = "defaults";

fn settings(reader: &mut YamlReader<'_>, node: &Node) -> TopicSettings {
    let topic = reader.optional_section(Some(node), &keys::TOPIC);
    let config = topic.get("config").map_or(&[][..], |node| reader.mapping(node, "setting"));
    TopicSettings {
        partitions: topic.get("partitions").and_then(|node| reader.number(node, 1..=100_000)),
        replication: topic.get("replication").and_then(|node| reader.number(node, 1..=100)),
        config: config
            .iter()
            .filter_map(|(key, value)| Some((key.key().to_lowercase(), reader.text(value)?)))
            .collect(),
    }
}
