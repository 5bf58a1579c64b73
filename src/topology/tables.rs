//! The `tables` section.

use std::sync::Arc;

use super::keys;
use crate::expr::Scope;
use crate::plan::read::{Fields, Node, YamlReader, codecs, expression, timing};
use crate::store::table::{RowExpressions, Table};

const HISTORY_MS: i64 = 7 * 24 * 3600 * 1000;

pub fn read(reader: &mut YamlReader<'_>, name: &str, node: &Node) -> Option<Table> {
    let fields = reader.section_or("topic", node, &keys::TABLE)?;
    let codecs = codecs::source(reader, &fields);
    let expressions = Arc::new(expressions(reader, &fields));
    let history_ms = timing::span(reader, fields.get("history"), 1).unwrap_or(HISTORY_MS);
    let topic = reader.topic(fields.get("topic")?)?;
    let codecs = codecs.with(|codec| codec.topic.clone_from(&topic));
    let describes_versions = fields.get("time").or(fields.get("history")).is_some();
    Some(Table {
        name: name.to_owned(),
        topic,
        codecs,
        expressions,
        history_ms,
        describes_versions,
        keeps_versions: false,
    })
}

fn expressions(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> RowExpressions {
    let mut scope = Scope::new(Arc::clone(&reader.env));
    let (key_slot, value_slot, mut text) = (scope.declare("key"), scope.declare("value"), String::new());
    let [key, time] = ["key", "time"].map(|name| {
        let node = fields.get(name)?;
        let program = expression(reader, &mut scope, node);
        let node = reader.definitions.written_out(node);
        let variables = Vec::from_iter(reader.env.iter().filter(|(name, _)| node.key().contains(name.as_str())));
        let variables = if node.key().contains("env") { &variables[..] } else { &[] };
        text += &format!("{name}: {:?} {variables:?}\n", node.key());
        program
    });
    let value_slot = scope.is_read(value_slot).then_some(value_slot);
    RowExpressions { key, time, key_slot, value_slot, slot_count: scope.slot_count(), text }
}
