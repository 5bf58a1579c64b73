//! The formats and schemas of sources and targets.

use std::sync::Arc;

use super::reader::{Fields, YamlReader};
use super::yaml::Node;
use super::{keys, schema_files};
use crate::format::codec::{Codec, Codecs, Layout, Register, Side, Subject};
use crate::format::schema::{Conversion, UnknownFields};

/// The keys of one side: its format, schema and message.
fn keys_of(side: Side) -> [&'static str; 3] {
    match side {
        Side::Key => ["key_format", "key_schema", "key_message"],
        Side::Value => ["format", "schema", "message"],
    }
}

/// The codecs have no topic yet, since a stage may read several.
pub fn source(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> Codecs {
    let [key, value] = Codecs::default_for("").both().map(|default| {
        let mut codec = one_side(reader, fields, default.layout, default.side, "");
        codec.reader.clone_from(&codec.schema);
        Arc::new(codec)
    });
    Codecs { key, value }
}

pub fn target(reader: &mut YamlReader<'_>, fields: &Fields<'_>, source: &Codecs, topic: &str) -> Codecs {
    let [mut key, mut value] = source.both().map(|source| one_side(reader, fields, source.layout, source.side, topic));
    for name in ["subject", "register", "unknown_fields"] {
        let applies = [&key, &value].iter().any(|codec| codec.layout.is_framed())
            || name == "unknown_fields" && source.both().iter().any(|codec| codec.layout.traits().keeps_unknown_fields);
        if let Some(node) = fields.get(name).filter(|_| !applies) {
            reader.note(node, format!("`{name}` is for a format with a schema"), Layout::NEEDS_FRAMED);
        }
    }
    let subject = fields.get("subject").and_then(|node| subject(reader, node)).unwrap_or(Subject::Topic);
    let register = match fields.get("register").and_then(|node| reader.choice(node, &keys::FLAGS)) {
        Some(true) => Register::Always,
        Some(false) => Register::Never,
        None => Register::Carried,
    };
    let unknown = fields.get("unknown_fields").and_then(|node| reader.choice(node, &keys::UNKNOWN_FIELDS));
    for (codec, source) in [&mut key, &mut value].into_iter().zip(source.both()) {
        let base64 = !source.layout.traits().has_bytes;
        codec.conversion = Conversion { unknown_fields: unknown.unwrap_or(UnknownFields::Error), base64 };
        codec.refuses_loss = source.layout.traits().keeps_unknown_fields
            && codec.layout != source.layout
            && codec.conversion.unknown_fields == UnknownFields::Error;
        codec.register = register;
        // A subject that is named outright is the values'.
        let is_named = matches!(subject, Subject::Named(_));
        codec.subject = if is_named && codec.side == Side::Key { Subject::Topic } else { subject.clone() };
        if let Some(node) = fields.get("subject")
            && fields.get(keys_of(codec.side)[1]).is_none()
            && codec.side == Side::Value
            && codec.layout.is_framed()
            && codec.layout != source.layout
            && codec.subject_for(None).is_none()
        {
            let fix = format!("add `{}`, or write the subject's own name here", keys_of(codec.side)[1]);
            reader.note(node, "this subject goes by a record's name, and no schema gives one", fix);
        }
    }
    Codecs { key: Arc::new(key), value: Arc::new(value) }
}

fn one_side(reader: &mut YamlReader<'_>, fields: &Fields<'_>, default: Layout, side: Side, topic: &str) -> Codec {
    let [format, schema, message] = keys_of(side).map(|key| fields.get(key));
    let chosen = format.map(|node| reader.choice(node, &Layout::NAMES));
    let mut codec = Codec::new(chosen.flatten().unwrap_or(default), side, topic);
    if let Some(node) = format.filter(|_| codec.layout.is_framed()) {
        reader.require_registry(node);
    }
    match (codec.layout, schema) {
        (Layout::Framed(kind), Some(node)) => codec.schema = schema_files::load(reader, node, kind),
        (_, Some(node)) if chosen != Some(None) => reader.note(node, "this format has no schema", Layout::NEEDS_FRAMED),
        _ => {}
    }
    if let Some(node) = message.filter(|_| chosen != Some(None) && !codec.layout.traits().has_messages) {
        reader.note(node, "only Protobuf has messages", "remove this");
    }
    codec.message = message.and_then(|node| reader.text(node));
    if let Some(Err(error)) = codec.schema.as_ref().map(|schema| schema.parsed.indexes_of(codec.message.as_deref()))
        && let Some(node) = message.or(schema)
    {
        reader.note(node, error.to_string(), "name one of the file's messages");
    }
    codec
}

fn subject(reader: &mut YamlReader<'_>, node: &Node) -> Option<Subject> {
    let fix = "write `topic`, `record`, `topic_record`, or the subject's own name";
    reader.parsed(node, "a subject", fix, |text| match text.to_ascii_lowercase().replace(['_', '-'], "").as_str() {
        "topic" | "topicnamestrategy" => Some(Subject::Topic),
        "record" | "recordnamestrategy" => Some(Subject::Record),
        "topicrecord" | "topicrecordnamestrategy" => Some(Subject::TopicRecord),
        "" | "." | ".." => None,
        _ => Some(Subject::Named(text.to_owned())),
    })
}
