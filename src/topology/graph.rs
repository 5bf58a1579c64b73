//! What must hold between stages.

use crate::plan::Stage;
use crate::plan::read::{Node, YamlReader};
use crate::store::table::Table;

/// Orders the stages so that each follows those that feed it. Each comes with its name's node.
pub fn in_flow_order(reader: &mut YamlReader<'_>, mut waiting: Vec<(&Node, Stage)>) -> Vec<Stage> {
    for (at, (key, stage)) in waiting.iter().enumerate() {
        if let Some((_, other)) = waiting[..at].iter().find(|(_, other)| other.id == stage.id) {
            let message = format!("stages `{}` and `{}` have the id `{}`", other.name, stage.name, stage.own_id);
            reader.note(key, message, "give each its own `id`; one without goes by its name");
        } else if let Some((_, other)) = waiting[..at].iter().find(|(_, other)| other.group == stage.group) {
            let message = format!("stages `{}` and `{}` share the group `{}`", other.name, stage.name, stage.group);
            reader.note(key, message, "give each stage its own group, or they would split the records between them");
        }
    }
    let mut feeders: Vec<usize> =
        waiting.iter().map(|(_, stage)| waiting.iter().filter(|(_, other)| feeds(other, stage)).count()).collect();
    let mut ordered = Vec::new();
    while let Some(ready) = feeders.iter().position(|&count| count == 0) {
        feeders.remove(ready);
        let (_, stage) = waiting.remove(ready);
        for ((_, other), count) in waiting.iter().zip(&mut feeders) {
            *count -= usize::from(feeds(&stage, other));
        }
        ordered.push(stage);
    }
    // What is left is in a loop or behind one, and only the former feed anything that is left.
    if let Some((key, stage, table)) = waiting.iter().find_map(|(key, it)| Some((key, it, own_table(it, &waiting)?))) {
        let message = format!("stage `{}` looks up `{}`, which its own records lead to", stage.name, table.name);
        reader.note(key, message, "write the table from a stage before it, or what it finds would depend on timing");
    } else if let Some((key, stage)) =
        waiting.iter().find(|(_, stage)| waiting.iter().any(|(_, other)| feeds(stage, other)))
    {
        let message = format!("records would go round in a loop through stage `{}`", stage.name);
        reader.note(key, message, "write to a topic that neither this stage nor one before it reads");
    }
    ordered.extend(waiting.into_iter().map(|(_, stage)| stage));
    ordered
}

/// A table of the stage's that it writes itself, or that a stage after it does.
fn own_table<'s>(stage: &'s Stage, stages: &'s [(&Node, Stage)]) -> Option<&'s Table> {
    let (mut reached, mut rest) = (vec![stage], Vec::from_iter(stages.iter().map(|(_, other)| other)));
    while let Some(writer) = reached.pop() {
        if let Some(table) = writer.writes_table_of(stage) {
            return Some(table);
        }
        reached.extend(rest.extract_if(.., |other| feeds(writer, other)));
    }
    None
}

/// Leaves out retry topics and changelogs: reading one is a mistake of its own, and no loop.
fn feeds(stage: &Stage, other: &Stage) -> bool {
    let is_routed_to_outbox = other.source.outbox.is_some() && stage.may_route_to(&other.source.topics[0].name);
    stage.feeds(other) && !is_routed_to_outbox || stage.writes_table_of(other).is_some()
}
