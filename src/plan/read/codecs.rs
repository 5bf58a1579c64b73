//! The formats and schemas of sources and targets.

use std::sync::Arc;

use super::reader::{Fields, YamlReader};
use super::yaml::Node;
use super::{keys, schema_files};
use crate::format::codec::{Codec, Codecs, Layout, Register, SchemaKind, Side, Subject, Unframed};
use crate::format::schema::{Conversion, UnknownFields};
use crate::format::{Format, ReadOptions};

const JSON: Layout = Layout::Plain(Format::Json);

/// The keys of one side: its format, schema and message.
fn keys_of(side: Side) -> [&'static str; 3] {
    match side {
        Side::Key => ["key_format", "key_schema", "key_message"],
        Side::Value => ["format", "schema", "message"],
    }
}

/// The codecs have no topic yet, since a stage may read several.
pub fn source(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> Codecs {
    let envelope = fields.get("envelope").filter(|node| reader.choice(node, &keys::SOURCE_ENVELOPES) == Some(true));
    let is_framed = fields.get("framing").and_then(|node| reader.choice(node, &keys::FRAMINGS));
    let [validates, opens_any] =
        ["validate", "open_any"].map(|name| fields.get(name).and_then(|node| reader.choice(node, &keys::FLAGS)));
    let options = ReadOptions {
        skips_validation: validates == Some(false),
        opens_any: opens_any.unwrap_or(is_framed == Some(false)),
    };
    let [key, value] = Codecs::default_for("").both().map(|default| {
        let layout = if envelope.is_some() { JSON } else { default.layout };
        let mut codec = one_side(reader, fields, &Codec::new(layout, default.side, ""), is_framed, "");
        if envelope.is_some() && codec.layout == JSON {
            codec.layout = Layout::Connect;
        }
        codec.reader.clone_from(&codec.schema);
        codec.options = options;
        Arc::new(with_unframed(reader, fields, codec))
    });
    let has = |kind| [&key, &value].iter().any(|codec| codec.layout.schema_kind() == Some(kind));
    for (name, kind, format) in
        [("validate", SchemaKind::JsonSchema, "json_schema"), ("open_any", SchemaKind::Protobuf, "protobuf")]
    {
        if let Some(node) = fields.get(name).filter(|_| !has(kind)) {
            reader.note(node, format!("`{name}` is for the format `{format}`"), "set that format, or remove this");
        }
    }
    if let Some(node) = envelope.filter(|_| ![key.layout, value.layout].contains(&Layout::Connect)) {
        reader.note(node, "only `json` has Connect's envelope", "remove this; other formats carry their own types");
    }
    if let Some(node) = envelope.filter(|_| fields.get("outbox").is_some()) {
        reader.note(node, "an outbox's rows have no envelope", "remove this");
    }
    refuse_idle_framing(reader, fields, [&key, &value]);
    Codecs { key, value }
}

pub fn target(reader: &mut YamlReader<'_>, fields: &Fields<'_>, source: &Codecs, topic: &str) -> Codecs {
    let is_framed = fields.get("framing").and_then(|node| reader.choice(node, &keys::FRAMINGS));
    let [mut key, mut value] = source.both().map(|source| {
        let codec = one_side(reader, fields, source, is_framed, topic);
        with_unframed(reader, fields, codec)
    });
    refuse_idle_framing(reader, fields, [&key, &value]);
    for name in ["subject", "register", "unknown_fields"] {
        let applies = [&key, &value].iter().any(|codec| codec.layout.is_framed())
            || name == "unknown_fields" && [&key, &value].iter().any(|codec| codec.layout.schema_kind().is_some())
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
            && !codec.layout.traits().keeps_unknown_fields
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

/// What the file leaves out is as in `default`.
fn one_side(
    reader: &mut YamlReader<'_>,
    fields: &Fields<'_>,
    default: &Codec,
    is_framed: Option<bool>,
    topic: &str,
) -> Codec {
    let [format, schema, message] = keys_of(default.side).map(|key| fields.get(key));
    let chosen = format.map(|node| reader.choice(node, &Layout::NAMES));
    let layout = match chosen.flatten().unwrap_or(default.layout) {
        // No schema could be written for what the steps have made of a payload.
        Layout::Connect => JSON,
        Layout::Framed(kind) | Layout::Unframed(kind) => {
            let is_framed = is_framed.unwrap_or(default.layout != Layout::Unframed(kind));
            if is_framed { Layout::Framed(kind) } else { Layout::Unframed(kind) }
        }
        plain => plain,
    };
    let mut codec = Codec::new(layout, default.side, topic);
    if let Some(node) = format.or(fields.get("framing")).filter(|_| layout.is_framed()) {
        reader.require_registry(node);
    }
    // A record that names no schema cannot bring one to its target.
    if schema.is_none() && default.unframed.is_some() && layout.schema_kind() == default.layout.schema_kind() {
        (codec.schema, codec.message) = (default.schema.clone(), default.message.clone());
    }
    match (layout.schema_kind(), schema) {
        (Some(kind), Some(node)) => codec.schema = schema_files::load(reader, node, kind),
        (_, Some(node)) if chosen != Some(None) => reader.note(node, "this format has no schema", Layout::NEEDS_FRAMED),
        _ => {}
    }
    if let Some(node) = message.filter(|_| chosen != Some(None) && !codec.layout.traits().has_messages) {
        reader.note(node, "only Protobuf has messages", "remove this");
    }
    codec.message = message.and_then(|node| reader.text(node)).or(codec.message.take());
    if let Some(Err(error)) = codec.schema.as_ref().map(|schema| schema.parsed.indexes_of(codec.message.as_deref()))
        && let Some(node) = message.or(schema)
    {
        reader.note(node, error.to_string(), "name one of the file's messages");
    }
    codec
}

fn with_unframed(reader: &mut YamlReader<'_>, fields: &Fields<'_>, mut codec: Codec) -> Codec {
    let (Layout::Unframed(_), [_, name, _]) = (codec.layout, keys_of(codec.side)) else { return codec };
    match (&codec.schema, fields.get(name), fields.get("framing")) {
        // A message that the file lacks has been noted.
        (Some(schema), ..) => codec.unframed = Unframed::new(schema, &codec).ok().map(Arc::new),
        (None, None, Some(node)) => {
            let message = format!("with `framing: none`, a {} does not say which schema it has", codec.side.name());
            reader.note(node, message, format!("add `{name}` with the schema's file"));
        }
        _ => {}
    }
    codec
}

fn refuse_idle_framing(reader: &mut YamlReader<'_>, fields: &Fields<'_>, codecs: [&Codec; 2]) {
    if let Some(node) = fields.get("framing").filter(|_| codecs.iter().all(|it| it.layout.schema_kind().is_none())) {
        reader.note(node, "`framing` is for a format with a schema", Layout::NEEDS_FRAMED);
    }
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
