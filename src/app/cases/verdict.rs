//! What an async step is scripted to return.

use super::{Data, keys, record};
use crate::plan::read::YamlReader;
use crate::plan::read::yaml::{Node, NodeContent};
use crate::steps::rust::{JsonEdit, StepVerdict};

pub fn read(reader: &mut YamlReader<'_>, node: &Node) -> Option<StepVerdict> {
    if !matches!(node.kind, NodeContent::Mapping(_)) {
        if Data::read(reader, node) == Data::Null {
            return Some(StepVerdict::default());
        }
        return reader.refuse(node, "expected the step's changes", "write `{}` for none, or `null` to drop the record");
    }
    let (fields, mut edits) = (reader.section(node, &keys::RETURNS)?, Vec::new());
    edits.extend(fields.get("key").map(|node| JsonEdit::Key(Data::read(reader, node).to_string())));
    edits.extend(fields.get("value").map(|node| JsonEdit::Value(Data::read(reader, node).to_string())));
    for (name, value) in fields.get("fields").map_or(&[][..], |node| reader.mapping(node, "field")) {
        edits.push(JsonEdit::Field(name.key().to_owned(), Data::read(reader, value).to_string()));
    }
    let headers = fields.get("headers").map(|node| record::headers(reader, node)).unwrap_or_default();
    edits.extend(headers.into_iter().map(|(name, value)| JsonEdit::Header(name, value.map(String::into_bytes))));
    Some(StepVerdict { edits: Some(edits), state: None })
}
