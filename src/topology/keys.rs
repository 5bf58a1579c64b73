//! Every key of the topology file. The reader and the JSON Schema both work from these tables.

use crate::codec::Layout;
use crate::format::schema::UnknownFields;
use crate::plan::{AfterDeadLetter, Envelope, OnGap, Tombstones};

pub struct Section {
    /// How messages name it.
    pub name: &'static str,
    pub keys: &'static [Key],
    /// Keys that are planned, and refused until they work.
    pub unsupported: &'static [&'static str],
}

pub struct Key {
    pub name: &'static str,
    pub required: bool,
    pub shape: Shape,
    pub meaning: &'static str,
}

pub enum Shape {
    Text,
    Number,
    Flag,
    Expression,
    /// An expression, or mappings and lists of them.
    Template,
    Choice(fn() -> Vec<&'static str>),
    List(&'static Shape),
    ByName(&'static Shape),
    Section(&'static Section),
    AnyOf(&'static [Shape]),
}

const fn optional(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, required: false, shape, meaning }
}

const fn required(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, required: true, shape, meaning }
}

pub fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub const ON_GAP: [(&str, OnGap); 2] = [("stop", OnGap::Stop), ("skip", OnGap::Skip)];
pub const TOMBSTONES: [(&str, Tombstones); 3] =
    [("pass", Tombstones::Pass), ("drop", Tombstones::Drop), ("process", Tombstones::Process)];
pub const ENVELOPES: [(&str, Envelope); 3] =
    [("off", Envelope::Off), ("json", Envelope::Json), ("avro", Envelope::Avro)];
pub const UNKNOWN_FIELDS: [(&str, UnknownFields); 2] = [("error", UnknownFields::Error), ("drop", UnknownFields::Drop)];
pub const THEN: [(&str, AfterDeadLetter); 2] =
    [("continue", AfterDeadLetter::Continue), ("stop", AfterDeadLetter::Stop)];
pub const LETTER_HEADERS: [(&str, ()); 1] = [("plain", ())];
pub const FLAGS: [(&str, bool); 2] = [("true", true), ("false", false)];
/// Choices that are planned, and refused until they work.
pub const UNSUPPORTED_CHOICES: [&str; 2] = ["hold_key", "spring"];

const FORMAT: Shape = Shape::Choice(|| names(&Layout::NAMES));
const TEXTS: Shape = Shape::AnyOf(&[Shape::Text, Shape::List(&Shape::Text)]);
const SETTINGS: Shape = Shape::ByName(&Shape::Text);

pub static FILE: Section = Section {
    name: "the file",
    keys: &[
        required("name", Shape::Text, "Names the topology's groups, transactions and control topic"),
        optional("kafka", Shape::Section(&KAFKA), "How to reach the cluster"),
        optional(
            "schema_registry",
            Shape::AnyOf(&[TEXTS, Shape::Section(&SCHEMA_REGISTRY)]),
            "How to reach the schema registry",
        ),
        optional("topics", Shape::ByName(&Shape::Section(&TOPIC)), "How topics are created, by name or `defaults`"),
        required("stages", Shape::ByName(&Shape::Section(&STAGE)), "The stages, by name"),
    ],
    unsupported: &["databases", "stores", "tables", "admin"],
};

pub static KAFKA: Section = Section {
    name: "`kafka`",
    keys: &[
        optional("brokers", TEXTS, "host:port of one or more brokers (localhost:9092)"),
        optional("properties", SETTINGS, "librdkafka settings for every client, such as TLS and SASL"),
        optional("consumer", SETTINGS, "librdkafka settings for consumers"),
        optional("producer", SETTINGS, "librdkafka settings for producers"),
    ],
    unsupported: &[],
};

pub static SCHEMA_REGISTRY: Section = Section {
    name: "`schema_registry`",
    keys: &[
        required("url", TEXTS, "One or more URLs of the same registry"),
        optional("username", Shape::Text, "For basic authentication"),
        optional("password", Shape::Text, "For basic authentication"),
        optional("token", Shape::Text, "For bearer authentication"),
        optional("ca_file", Shape::Text, "A PEM file with the certificates to trust, in place of the system's"),
    ],
    unsupported: &[],
};

pub static TOPIC: Section = Section {
    name: "a topic's settings",
    keys: &[
        optional("partitions", Shape::Number, "How many partitions it gets"),
        optional("replication", Shape::Number, "How many replicas it gets (3, or as many as there are brokers)"),
        optional("config", SETTINGS, "Kafka's topic settings, such as retention.ms"),
    ],
    unsupported: &[],
};

const TARGET: Shape = Shape::AnyOf(&[Shape::Text, Shape::Section(&TO)]);

pub static STAGE: Section = Section {
    name: "a stage",
    keys: &[
        required("from", Shape::AnyOf(&[TEXTS, Shape::Section(&FROM)]), "The topic to read"),
        optional("steps", Shape::List(&Shape::Section(&STEP)), "What is done to each record, in order"),
        optional("to", Shape::AnyOf(&[TARGET, Shape::List(&TARGET)]), "The topic to write, or a list of routes"),
        optional("on_error", Shape::Section(&ON_ERROR), "What happens to a record that fails"),
        optional("commit", Shape::Section(&COMMIT), "When a transaction is committed at the latest"),
        optional("workers", Shape::Number, "Threads in each copy, each a member of the group (1)"),
        optional("group", Shape::Text, "The consumer group (<name>.<stage>)"),
    ],
    unsupported: &["concurrency"],
};

pub static FROM: Section = Section {
    name: "`from`",
    keys: &[
        optional("topic", Shape::Text, "The topic to read"),
        optional("topics", TEXTS, "Several topics to read"),
        optional("format", FORMAT, "The values' format (json)"),
        optional("key_format", FORMAT, "The keys' format (text)"),
        optional("schema", Shape::Text, "A file with the schema that values are read as (each its writer's)"),
        optional("key_schema", Shape::Text, "A file with the schema that keys are read as (each its writer's)"),
        MESSAGE,
        KEY_MESSAGE,
        optional("start", Shape::Text, "Where a new stage starts: earliest (default), latest, committed, or a time"),
        optional("on_gap", Shape::Choice(|| names(&ON_GAP)), "If records were deleted before they were read (stop)"),
        optional("tombstones", Shape::Choice(|| names(&TOMBSTONES)), "What happens to a record with a null value"),
    ],
    unsupported: &["event_id", "claim_check", "outbox"],
};

const TARGET_UNSUPPORTED: &[&str] = &["claim_check"];
const MESSAGE: Key = optional("message", Shape::Text, "Which message of the values' Protobuf schema");
const KEY_MESSAGE: Key = optional("key_message", Shape::Text, "Which message of the keys' Protobuf schema");
const TARGET_SCHEMA: Key =
    optional("schema", Shape::Text, "A file with the values' schema (the source record's, or the latest)");
const TARGET_KEY_SCHEMA: Key = optional("key_schema", Shape::Text, "A file with the keys' schema");
const SUBJECT: Key =
    optional("subject", Shape::Text, "topic (default), record, topic_record, or the values' subject itself");
const REGISTER: Key = optional("register", Shape::Flag, "Whether a schema may be added to its subject (false)");
const UNKNOWN: Key =
    optional("unknown_fields", Shape::Choice(|| names(&UNKNOWN_FIELDS)), "A field that the schema lacks (error)");
const TARGET_TOPIC: Key = required("topic", Shape::Text, "The topic to write");
const TARGET_FORMAT: Key = optional("format", FORMAT, "The values' format (the source's)");
const TARGET_KEY_FORMAT: Key = optional("key_format", FORMAT, "The keys' format (the source's)");

pub static TO: Section = Section {
    name: "`to`",
    keys: &[
        TARGET_TOPIC,
        optional("when", Shape::Expression, "The first route whose condition holds takes the record"),
        TARGET_FORMAT,
        TARGET_KEY_FORMAT,
        TARGET_SCHEMA,
        TARGET_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        SUBJECT,
        REGISTER,
        UNKNOWN,
    ],
    unsupported: TARGET_UNSUPPORTED,
};

pub static STEP: Section = Section {
    name: "a step",
    keys: &[
        optional("filter", Shape::Expression, "Keeps the record if true"),
        optional("require", Shape::AnyOf(&[Shape::Expression, Shape::Section(&REQUIRE)]), "Dead-letters it if false"),
        optional("let", Shape::ByName(&Shape::Template), "Names values for later steps"),
        optional("map", Shape::Template, "Replaces the value"),
        optional("set", Shape::ByName(&Shape::Template), "Sets fields by their paths, and keeps the rest"),
        optional("remove", TEXTS, "Removes fields by their paths"),
        optional("key", Shape::Template, "Sets the key"),
        optional("headers", Shape::ByName(&Shape::Expression), "Sets headers; null removes one"),
        optional("tombstone", Shape::Expression, "If true, the output has a null value"),
        optional("explode", Shape::Template, "Makes a record of each element of a list"),
        optional("emit", Shape::Section(&EMIT), "Writes one more record in the same transaction"),
    ],
    unsupported: &["dedupe", "lookup", "aggregate", "http", "postgres", "use"],
};

pub static REQUIRE: Section = Section {
    name: "`require`",
    keys: &[
        required("that", Shape::Expression, "What must hold"),
        optional("message", Shape::Text, "What the dead letter says if it does not"),
    ],
    unsupported: &[],
};

pub static EMIT: Section = Section {
    name: "`emit`",
    keys: &[
        TARGET_TOPIC,
        optional("when", Shape::Expression, "Emits only if true"),
        optional("key", Shape::Template, "The key (the record's)"),
        optional("value", Shape::Template, "The value (the record's)"),
        TARGET_FORMAT,
        TARGET_KEY_FORMAT,
        TARGET_SCHEMA,
        TARGET_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        SUBJECT,
        REGISTER,
        UNKNOWN,
    ],
    unsupported: TARGET_UNSUPPORTED,
};

pub static COMMIT: Section = Section {
    name: "`commit`",
    keys: &[
        optional("interval", Shape::Text, "The longest that work waits while input keeps coming (100ms)"),
        optional("max_records", Shape::Number, "The most input records in a transaction (100000)"),
        optional("max_bytes", Shape::Text, "The output after which a transaction takes no more input (4MiB)"),
    ],
    unsupported: &[],
};

pub static ON_ERROR: Section = Section {
    name: "`on_error`",
    keys: &[optional("dead_letter", Shape::Section(&DEAD_LETTER), "Where failed records go, and what follows")],
    unsupported: &["attempts", "backoff", "retry", "retry_rate", "order", "max_held", "breaker", "compensate"],
};

pub static DEAD_LETTER: Section = Section {
    name: "`dead_letter`",
    keys: &[
        optional("topic", Shape::Text, "The dead-letter topic (<source>.DLT)"),
        optional("headers", Shape::Choice(|| names(&LETTER_HEADERS)), "Which headers describe the failure (plain)"),
        optional("envelope", Shape::Choice(|| names(&ENVELOPES)), "Wraps the record and its error in the value (off)"),
        optional("redact", Shape::Flag, "Stores a pointer to the source record in place of its value (false)"),
        optional("then", Shape::Choice(|| names(&THEN)), "Whether the stage goes on after a dead letter (continue)"),
        optional(
            "limit",
            Shape::AnyOf(&[Shape::Choice(|| vec!["off"]), Shape::Section(&LIMIT)]),
            "Pauses the stage when too much fails",
        ),
    ],
    unsupported: &["max_replays"],
};

pub static LIMIT: Section = Section {
    name: "`limit`",
    keys: &[
        optional("share", Shape::Text, "The share of dead letters above which the stage pauses (50%)"),
        optional("window", Shape::Text, "The time over which the share is taken (1m)"),
        optional("min_records", Shape::Number, "The fewest records in the window that count (1000)"),
    ],
    unsupported: &[],
};
