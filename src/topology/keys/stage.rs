//! A stage, its source and its targets.

use super::*;
use crate::plan::AfterRelay;
use crate::steps::STEP;
use crate::steps::postgres::DATABASE_NAME;

pub const AFTER_RELAY: [(&str, AfterRelay); 2] = [("delete", AfterRelay::Delete), ("mark", AfterRelay::Mark)];

pub static STAGE: Section = Section {
    name: "a stage",
    keys: &[
        required("from", KeyShape::AnyOf(&[TEXTS, KeyShape::Section(&FROM)]), "The topic to read"),
        optional("steps", KeyShape::List(&KeyShape::Section(&STEP)), "What is done to each record, in order"),
        optional(
            "to",
            KeyShape::AnyOf(&[ROUTE_OR_TOPIC, KeyShape::List(&ROUTE_OR_TOPIC)]),
            "The topic to write, or a list of routes",
        ),
        optional("on_error", KeyShape::Section(&ON_ERROR), "What happens to a record that fails"),
        optional("commit", KeyShape::Section(&COMMIT), "When a transaction is committed at the latest"),
        optional("workers", KeyShape::Number, "Threads in each instance, each a member of the group (1)"),
        optional("concurrency", KeyShape::Number, "Outside calls in flight in each instance (16)"),
        optional("group", KeyShape::Text, "The consumer group (<name>.<stage>)"),
        optional(
            "id",
            KeyShape::Text,
            "What its offsets, state, topics, marks and idempotency keys go under (its name)",
        ),
    ],
};

pub static FROM: Section = Section {
    name: "`from`",
    keys: &[
        SOURCE_TOPIC,
        SOURCE_TOPICS,
        SOURCE_FORMAT,
        SOURCE_KEY_FORMAT,
        SOURCE_SCHEMA,
        SOURCE_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        FRAMING,
        ENVELOPE,
        VALIDATE,
        OPEN_ANY,
        EVENT_ID,
        START,
        SOURCE_ON_GAP,
        SOURCE_TOMBSTONES,
        SOURCE_CLAIM,
        optional(
            "outbox",
            KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&OUTBOX)]),
            "A table to relay, in place of a topic",
        ),
    ],
};

pub static OUTBOX: Section = Section {
    name: "`outbox`",
    keys: &[
        DATABASE_NAME,
        optional("table", KeyShape::Text, "The table (outbox)"),
        optional("columns", KeyShape::Section(&COLUMNS), "Its columns, if they are not Debezium's"),
        optional("after", KeyShape::Choice(|| names(&AFTER_RELAY)), "What becomes of a relayed row (delete)"),
        optional("keep", KeyShape::Text, "How long the stage's own topic keeps a row that has settled (7d)"),
        optional("topic_prefix", KeyShape::Text, "Without `to`: what comes before a row's route (outbox.event.)"),
    ],
};

pub static COLUMNS: Section = Section {
    name: "`columns`",
    keys: &[
        optional("id", KeyShape::Text, "Becomes the header `id` (id)"),
        optional("route", KeyShape::Text, "Names the topic, and becomes a header (aggregatetype)"),
        optional("key", KeyShape::Text, "Becomes the key (aggregateid)"),
        optional("payload", KeyShape::Text, "Becomes the value (payload)"),
        optional("headers", TEXTS, "Further columns that become headers (type)"),
    ],
};

pub static COMMIT: Section = Section {
    name: "`commit`",
    keys: &[
        optional("interval", KeyShape::Text, "The longest that work waits while input keeps coming (100ms)"),
        optional("max_records", KeyShape::Number, "The most input records in a transaction (100000)"),
        optional("max_bytes", KeyShape::Text, "The output after which a transaction takes no more input (6MiB)"),
    ],
};

const ROUTE_OR_TOPIC: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&ROUTE)]);

pub static ROUTE: Section = Section { name: TO.name, keys: &ROUTE_KEYS };

/// They are those of any target, and `allow`.
static ROUTE_KEYS: [YamlKey; TO.keys.len() + 1] = {
    let mut keys = [optional("allow", TEXTS, "The topics that a `topic` with an {expression} in it may name"); _];
    keys.split_at_mut(TO.keys.len()).0.copy_from_slice(TO.keys);
    keys
};
