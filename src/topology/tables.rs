//! The `tables` section.

use super::keys;
use crate::plan::read::{Node, YamlReader, codecs};
use crate::store::table::Table;

pub fn read(reader: &mut YamlReader<'_>, name: &str, node: &Node) -> Option<Table> {
    let fields = reader.section_or("topic", node, &keys::TABLE)?;
    let codecs = codecs::source(reader, &fields);
    let topic = reader.topic(fields.get("topic")?)?;
    Some(Table { name: name.to_owned(), codecs: codecs.with(|codec| codec.topic.clone_from(&topic)), topic })
}
