//! The topics that a stage keeps for one of its sources, and that nothing else may use: retry tiers, the
//! replay topic and the changelog.

use std::collections::HashMap;

use super::retry::Tier;
use crate::plan::read::{Node, PrivateRole, PrivateTopic, StageBuilder, YamlReader};
use crate::plan::{Output, Stage};

const MAX_NAME: usize = 249;

impl PrivateRole {
    fn name(self) -> &'static str {
        match self {
            PrivateRole::Tier => "a retry topic",
            PrivateRole::Replay => "a replay topic",
            PrivateRole::Changelog => "a changelog",
            PrivateRole::Receipts => "a topic of receipts",
        }
    }
}

/// `id` is the stage's, and `sources` is how many it has.
pub fn tiers(
    reader: &mut YamlReader<'_>,
    stage: &mut StageBuilder,
    source: &str,
    id: &str,
    tiers: &[Tier<'_>],
    sources: usize,
) -> Vec<Output> {
    let outputs = tiers.iter().zip(1..).map(|(tier, number)| {
        match &tier.topic {
            Some((node, topic)) if sources == 1 => return claim(reader, stage, node, topic.clone(), PrivateRole::Tier),
            Some((node, _)) => {
                let fix = "remove `topic`, so that each source gets its own, or read each source in its own stage";
                reader.note(node, "several sources cannot share a retry topic", fix);
            }
            None => {}
        }
        let topic = format!("{source}.{id}.retry.{number}");
        if topic.len() > MAX_NAME {
            let message = format!("this tier's topic would have a name of over {MAX_NAME} characters");
            let fix = match sources {
                1 => "name it, as in `{delay: 30s, topic: orders.retry}`",
                _ => {
                    "shorten the stage's name, or read the longest source in its own stage and give the tier a `topic`"
                }
            };
            reader.note(tier.node, message, fix);
        }
        claim(reader, stage, tier.node, topic, PrivateRole::Tier)
    });
    outputs.collect()
}

/// `node` is the source's.
pub fn replay(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node, source: &str, id: &str) -> Output {
    let stem = if *source == format!("{id}.outbox") { source.to_owned() } else { format!("{source}.{id}") };
    with_fixed_name(reader, stage, node, format!("{stem}.replay"), PrivateRole::Replay)
}

/// `node` is the outbox's.
pub fn receipts(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node, id: &str) -> Output {
    with_fixed_name(reader, stage, node, format!("{id}.outbox.receipts"), PrivateRole::Receipts)
}

/// `node` is the source's.
pub fn changelog(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node, source: &str, id: &str) -> Output {
    with_fixed_name(reader, stage, node, format!("{source}.{id}.changelog"), PrivateRole::Changelog)
}

fn with_fixed_name(
    reader: &mut YamlReader<'_>,
    stage: &mut StageBuilder,
    node: &Node,
    topic: String,
    role: PrivateRole,
) -> Output {
    if topic.len() > MAX_NAME {
        let what = role.name().trim_start_matches("a ");
        let message = format!("this source's {what} would have a name of over {MAX_NAME} characters");
        let excess = topic.len() - MAX_NAME;
        let fix = format!("shorten the names of the topology, the stage or the source by {excess} in all");
        reader.note(node, message, fix);
    }
    claim(reader, stage, node, topic, role)
}

fn claim(
    reader: &mut YamlReader<'_>,
    stage: &mut StageBuilder,
    node: &Node,
    topic: String,
    role: PrivateRole,
) -> Output {
    reader.claims.push(PrivateTopic { node: node.clone(), topic: topic.clone(), role });
    stage.output(reader, node, topic)
}

/// Notes each one that has another use anywhere in the file.
pub fn check(reader: &mut YamlReader<'_>, stages: &[Stage]) {
    let mut uses = HashMap::new();
    for stage in stages {
        let sources = || stage.source.topics.iter();
        let read = sources().map(|source| (source.name.as_str(), "a source"));
        let written = stage.targets().map(|target| (stage.topic(target.output), "a target"));
        let dead_letters = sources().map(|source| (stage.topic(source.dead_letters), "a dead-letter topic"));
        let tables = stage.tables.iter().map(|table| (table.topic.as_str(), "a table"));
        for (topic, role) in read.chain(written).chain(dead_letters).chain(tables) {
            uses.entry(topic.to_owned()).or_insert_with(|| format!("{role} of stage `{}`", stage.name));
        }
    }
    for PrivateTopic { node, topic, role } in std::mem::take(&mut reader.claims) {
        let Some(other) = uses.get(&topic) else {
            uses.insert(topic, format!("{} already", role.name()));
            continue;
        };
        let fix = match role {
            PrivateRole::Tier => "give the tier a `topic` that nothing else reads or writes",
            _ => &format!("use another topic there: {} is for its stage alone", role.name()),
        };
        reader.note(&node, format!("`{topic}` cannot be {}, as it is {other}", role.name()), fix);
    }
}
