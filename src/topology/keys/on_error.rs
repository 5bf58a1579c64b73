//! `on_error`.

use super::{
    FRAMING, KEY_MESSAGE, KeyShape, MESSAGE, REGISTER, SUBJECT, SWITCH, Section, TARGET_FORMAT, TARGET_KEY_FORMAT,
    TARGET_KEY_SCHEMA, TARGET_SCHEMA, TARGET_TOPIC, UNKNOWN, names, optional, required,
};
use crate::plan::{AfterDeadLetter, DeadLetterHeaders, Envelope, Order};

pub const ENVELOPES: [(&str, Envelope); 3] =
    [("off", Envelope::Off), ("json", Envelope::Json), ("avro", Envelope::Avro)];
pub const THEN: [(&str, AfterDeadLetter); 3] =
    [("continue", AfterDeadLetter::Continue), ("hold_key", AfterDeadLetter::HoldKey), ("stop", AfterDeadLetter::Stop)];
pub const DEAD_LETTER_HEADERS: [(&str, DeadLetterHeaders); 2] =
    [("plain", DeadLetterHeaders::Plain), ("spring", DeadLetterHeaders::Spring)];
pub const ORDERS: [(&str, Order); 2] = [("key", Order::Key), ("none", Order::None)];
const DELAY: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&TIER)]);

pub static ON_ERROR: Section = Section {
    name: "`on_error`",
    keys: &[
        optional("attempts", KeyShape::Number, "Tries in place, on the first delivery and in each tier (3)"),
        optional(
            "backoff",
            KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&BACKOFF)]),
            "The pause between tries in place",
        ),
        optional("retry", KeyShape::AnyOf(&[DELAY, KeyShape::List(&DELAY)]), "A delay for each tier of retries"),
        optional("retry_rate", KeyShape::Text, "The most records that an instance takes from its tiers, such as 100/s"),
        optional(
            "order",
            KeyShape::Choice(|| names(&ORDERS)),
            "Whether a key's later records wait for its retry (key)",
        ),
        optional("max_held", KeyShape::Number, "The held records at which a source partition pauses (1000000)"),
        optional(
            "breaker",
            KeyShape::AnyOf(&[KeyShape::Choice(|| names(&SWITCH)), KeyShape::Section(&BREAKER)]),
            "When failing calls count as an outage (on)",
        ),
        optional("dead_letter", KeyShape::Section(&DEAD_LETTER), "Where failed records go, and what follows"),
        optional("compensate", KeyShape::Section(&COMPENSATE), "An event that is written with a dead letter"),
    ],
};

pub static BACKOFF: Section = Section {
    name: "`backoff`",
    keys: &[
        optional("first", KeyShape::Text, "The first pause, which then doubles (100ms)"),
        optional("max", KeyShape::Text, "The longest pause (5s)"),
    ],
};

pub static TIER: Section = Section {
    name: "a retry tier",
    keys: &[
        required("delay", KeyShape::Text, "How long a record waits in it, such as 30s"),
        optional("topic", KeyShape::Text, "Its topic (<source>.<name>.<stage>.retry.<n>)"),
    ],
};

pub static BREAKER: Section = Section {
    name: "`breaker`",
    keys: &[
        optional("share", KeyShape::Text, "The share of failing records that counts as an overload (80%)"),
        optional("min_keys", KeyShape::Number, "The fewest distinct keys that must fail (5)"),
        optional("max_outage", KeyShape::Text, "How long records wait with no answer before any is given up (15m)"),
    ],
};

pub static COMPENSATE: Section = Section {
    name: "`compensate`",
    keys: &[
        TARGET_TOPIC,
        optional("when", KeyShape::Expression, "Writes it only if true (when the retries have run out)"),
        optional("key", KeyShape::Template, "The key (the record's)"),
        optional("value", KeyShape::Template, "The value (the record's)"),
        optional("headers", KeyShape::ByName(&KeyShape::Expression), "Sets headers"),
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
    ],
};

pub static DEAD_LETTER: Section = Section {
    name: "`dead_letter`",
    keys: &[
        optional("topic", KeyShape::Text, "The dead-letter topic (<source>.DLT)"),
        optional(
            "headers",
            KeyShape::Choice(|| names(&DEAD_LETTER_HEADERS)),
            "Which headers describe the failure (plain)",
        ),
        optional(
            "envelope",
            KeyShape::Choice(|| names(&ENVELOPES)),
            "Wraps the record and its error in the value (off)",
        ),
        optional("redact", KeyShape::Flag, "Stores a pointer to the source record in place of its value (false)"),
        optional("then", KeyShape::Choice(|| names(&THEN)), "What goes on after a dead letter (continue)"),
        optional("max_replays", KeyShape::Number, "How often one record may be replayed (3)"),
        optional(
            "limit",
            KeyShape::AnyOf(&[KeyShape::Choice(|| vec!["off"]), KeyShape::Section(&LIMIT)]),
            "Pauses the stage when too much fails",
        ),
    ],
};

pub static LIMIT: Section = Section {
    name: "`limit`",
    keys: &[
        optional("share", KeyShape::Text, "The share of dead letters above which the stage pauses (50%)"),
        optional("window", KeyShape::Text, "The time over which the share is taken (1m)"),
        optional("min_records", KeyShape::Number, "The fewest records in the window that count (1000)"),
    ],
};
