//! What an async step is scripted to return.

use super::{Data, keys, record};
use crate::library::{Edit, Verdict};
use crate::topology::reader::Reader;
use crate::topology::yaml::{Kind, Node};

pub fn read(reader: &mut Reader<'_>, node: &Node) -> Option<Verdict> {
    if !matches!(node.kind, Kind::Mapping(_)) {
        return match Data::read(reader, node) {
            Data::Null => Some(Verdict::default()),
            _ => {
                reader.refuse(node, "expected the step's changes", "write `{}` for none, or `null` to drop the record")
            }
        };
    }
    let (fields, mut edits) = (reader.section(node, &keys::RETURNS)?, Vec::new());
    edits.extend(fields.get("key").map(|node| Edit::Key(Data::read(reader, node).to_string())));
    edits.extend(fields.get("value").map(|node| Edit::Value(Data::read(reader, node).to_string())));
    for (name, value) in fields.get("fields").map_or(&[][..], |node| reader.mapping(node, "field")) {
        edits.push(Edit::Field(name.key().to_owned(), Data::read(reader, value).to_string()));
    }
    let headers = fields.get("headers").map(|node| record::headers(reader, node)).unwrap_or_default();
    edits.extend(headers.into_iter().map(|(name, value)| Edit::Header(name, value.map(String::into_bytes))));
    Some(Verdict { edits: Some(edits), state: None })
}
