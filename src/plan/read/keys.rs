//! How the keys of a file are declared, and those that several sections share. The reader and the JSON Schema both
//! work from these tables.

use crate::format::Layout;
use crate::format::schema::UnknownFields;
use crate::plan::{OnGap, Tombstones};

pub struct Section {
    /// How messages name it.
    pub name: &'static str,
    pub keys: &'static [YamlKey],
}

#[derive(Clone, Copy)]
pub struct YamlKey {
    pub name: &'static str,
    pub required: bool,
    pub shape: KeyShape,
    pub meaning: &'static str,
}

#[derive(Clone, Copy)]
pub enum KeyShape {
    Text,
    Number,
    Flag,
    Expression,
    /// An expression, or mappings and lists of them.
    Template,
    Choice(fn() -> Vec<&'static str>),
    List(&'static KeyShape),
    ByName(&'static KeyShape),
    Section(&'static Section),
    AnyOf(&'static [KeyShape]),
}

pub const fn optional(name: &'static str, shape: KeyShape, meaning: &'static str) -> YamlKey {
    YamlKey { name, required: false, shape, meaning }
}

pub const fn required(name: &'static str, shape: KeyShape, meaning: &'static str) -> YamlKey {
    YamlKey { name, required: true, shape, meaning }
}

pub fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub fn switch(text: &str) -> Option<bool> {
    SWITCH.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, is_on)| *is_on)
}

/// Keys that people know from other tools, by section, with what to write here. The nearest spelling would mislead.
pub const FOREIGN_KEYS: [(&str, &[&str], &str); 3] = [
    ("`join`", &["type", "kind", "how"], JOIN_KINDS),
    ("`join`", &["window", "interval"], "write the interval as `after`, `before` or `within`"),
    ("`join`", &["on", "key"], "records meet by key; put a `key` step before the join, and `key` in `with`"),
];
const JOIN_KINDS: &str = "write `missing: drop` for an inner join, `missing: null` for a left join, and that with `unmatched` for an outer join";

pub const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];
pub const FLAGS: [(&str, bool); 2] = [("true", true), ("false", false)];
pub const FORMAT: KeyShape = KeyShape::Choice(|| names(&Layout::NAMES));
pub const TEXTS: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::List(&KeyShape::Text)]);
pub const CA_FILE: YamlKey =
    optional("ca_file", KeyShape::Text, "A PEM file with the certificates to trust, in place of the system's");
pub const NAMED_STEPS: YamlKey =
    optional(super::definitions::STEPS, KeyShape::Text, "Stands for the list of steps of this name in `define`");
pub const MESSAGE: YamlKey = optional("message", KeyShape::Text, "Which message of the values' Protobuf schema");
pub const KEY_MESSAGE: YamlKey = optional("key_message", KeyShape::Text, "Which message of the keys' Protobuf schema");
pub const FRAMINGS: [(&str, bool); 2] = [("registry", true), ("none", false)];
pub const FRAMING: YamlKey = optional(
    "framing",
    KeyShape::Choice(|| names(&FRAMINGS)),
    "Whether records begin with a registry's prefix. With none, the `schema` file is their writer's",
);
pub const SOURCE_ENVELOPES: [(&str, bool); 2] = [("none", false), ("connect", true)];
pub const ENVELOPE: YamlKey = optional(
    "envelope",
    KeyShape::Choice(|| names(&SOURCE_ENVELOPES)),
    "With connect, JSON keys and values are the typed payloads of Kafka Connect's {schema, payload} (none)",
);
pub const VALIDATE: YamlKey =
    optional("validate", KeyShape::Flag, "Whether records are checked against their JSON Schema when read (true)");
pub const OPEN_ANY: YamlKey = optional(
    "open_any",
    KeyShape::Flag,
    "Whether a Protobuf Any shows its message in place of its bytes (only with `framing: none`)",
);
pub const UNKNOWN_FIELDS: [(&str, UnknownFields); 2] = [("error", UnknownFields::Error), ("drop", UnknownFields::Drop)];

pub const TARGET: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&TO)]);

pub const CLAIM: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&CLAIM_CHECK)]);

pub const ON_GAP: [(&str, OnGap); 2] = [("stop", OnGap::Stop), ("skip", OnGap::Skip)];
pub const TOMBSTONES: [(&str, Tombstones); 3] =
    [("pass", Tombstones::Pass), ("drop", Tombstones::Drop), ("process", Tombstones::Process)];

pub const SOURCE_TOPIC: YamlKey = optional("topic", KeyShape::Text, "The topic to read");
pub const SOURCE_TOPICS: YamlKey = optional("topics", TEXTS, "Several topics to read");
pub const SOURCE_FORMAT: YamlKey = optional("format", FORMAT, "The values' format (json)");
pub const SOURCE_KEY_FORMAT: YamlKey = optional("key_format", FORMAT, "The keys' format (text)");
pub const SOURCE_SCHEMA: YamlKey =
    optional("schema", KeyShape::Text, "A file with the schema that values are read as (each its writer's)");
pub const SOURCE_KEY_SCHEMA: YamlKey =
    optional("key_schema", KeyShape::Text, "A file with the schema that keys are read as (each its writer's)");
pub const EVENT_ID: YamlKey =
    optional("event_id", KeyShape::Expression, "Identifies the event, for `dedupe` and idempotency keys");
pub const START: YamlKey =
    optional("start", KeyShape::Text, "Where a new stage starts: earliest (default), latest, committed, or a time");
pub const SOURCE_ON_GAP: YamlKey =
    optional("on_gap", KeyShape::Choice(|| names(&ON_GAP)), "If records were deleted before they were read (stop)");
pub const SOURCE_TOMBSTONES: YamlKey =
    optional("tombstones", KeyShape::Choice(|| names(&TOMBSTONES)), "What happens to a record with a null value");
pub const SOURCE_CLAIM: YamlKey =
    optional("claim_check", CLAIM, "The store that has the values which records refer to");

pub const TARGET_TOPIC: YamlKey = required("topic", KeyShape::Text, "The topic to write");
pub const TARGET_FORMAT: YamlKey = optional("format", FORMAT, "The values' format (the source's)");
pub const TARGET_KEY_FORMAT: YamlKey = optional("key_format", FORMAT, "The keys' format (the source's)");
pub const TARGET_SCHEMA: YamlKey =
    optional("schema", KeyShape::Text, "A file with the values' schema (the source record's, or the latest)");
pub const TARGET_KEY_SCHEMA: YamlKey = optional("key_schema", KeyShape::Text, "A file with the keys' schema");
pub const SUBJECT: YamlKey =
    optional("subject", KeyShape::Text, "topic (default), record, topic_record, or the values' subject itself");
pub const REGISTER: YamlKey = optional(
    "register",
    KeyShape::Flag,
    "Whether a schema may be added to its subject (only one that records came in)",
);
pub const UNKNOWN: YamlKey =
    optional("unknown_fields", KeyShape::Choice(|| names(&UNKNOWN_FIELDS)), "A field that the schema lacks (error)");
pub const TARGET_CLAIM: YamlKey = optional("claim_check", CLAIM, "The store that takes large values");

pub static TO: Section = Section {
    name: "`to`",
    keys: &[
        TARGET_TOPIC,
        optional("when", KeyShape::Expression, "The first route whose condition holds takes the record"),
        TARGET_FORMAT,
        TARGET_KEY_FORMAT,
        TARGET_SCHEMA,
        TARGET_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        FRAMING,
        SUBJECT,
        REGISTER,
        UNKNOWN,
        TARGET_CLAIM,
    ],
};

pub static CLAIM_CHECK: Section = Section {
    name: "`claim_check`",
    keys: &[
        required("store", KeyShape::Text, "One of `stores`"),
        optional("above", KeyShape::Text, "For a target: the size above which a value is stored (512KiB)"),
    ],
};
