//! Every key of the topology file. The reader and the JSON Schema both work from these tables.

use crate::codec::Layout;
use crate::format::schema::UnknownFields;
use crate::plan::{
    AfterDeadLetter, AfterRelay, Envelope, LetterHeaders, OnGap, OnMissing, OnUnmet, Order, Results, Tombstones,
};

pub struct Section {
    /// How messages name it.
    pub name: &'static str,
    pub keys: &'static [Key],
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

pub const fn optional(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, required: false, shape, meaning }
}

pub const fn required(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, required: true, shape, meaning }
}

pub fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub fn switch(text: &str) -> Option<bool> {
    SWITCH.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, is_on)| *is_on)
}

pub const ON_GAP: [(&str, OnGap); 2] = [("stop", OnGap::Stop), ("skip", OnGap::Skip)];
pub const TOMBSTONES: [(&str, Tombstones); 3] =
    [("pass", Tombstones::Pass), ("drop", Tombstones::Drop), ("process", Tombstones::Process)];
pub const ENVELOPES: [(&str, Envelope); 3] =
    [("off", Envelope::Off), ("json", Envelope::Json), ("avro", Envelope::Avro)];
pub const UNKNOWN_FIELDS: [(&str, UnknownFields); 2] = [("error", UnknownFields::Error), ("drop", UnknownFields::Drop)];
pub const THEN: [(&str, AfterDeadLetter); 3] =
    [("continue", AfterDeadLetter::Continue), ("hold_key", AfterDeadLetter::HoldKey), ("stop", AfterDeadLetter::Stop)];
pub const LETTER_HEADERS: [(&str, LetterHeaders); 2] =
    [("plain", LetterHeaders::Plain), ("spring", LetterHeaders::Spring)];
pub const ORDERS: [(&str, Order); 2] = [("key", Order::Key), ("none", Order::None)];
pub const ON_UNMET: [(&str, OnUnmet); 3] =
    [("dead_letter", OnUnmet::DeadLetter), ("retry", OnUnmet::Retry), ("result", OnUnmet::Result)];
pub const ON_MISSING: [(&str, OnMissing); 3] =
    [("dead_letter", OnMissing::DeadLetter), ("null", OnMissing::Null), ("retry", OnMissing::Retry)];
pub const AFTER_RELAY: [(&str, AfterRelay); 2] = [("delete", AfterRelay::Delete), ("mark", AfterRelay::Mark)];
pub const RESULTS: [(&str, Results); 2] = [("final", Results::Final), ("updates", Results::Updates)];
pub const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];
pub const FLAGS: [(&str, bool); 2] = [("true", true), ("false", false)];

const FORMAT: Shape = Shape::Choice(|| names(&Layout::NAMES));
const TEXTS: Shape = Shape::AnyOf(&[Shape::Text, Shape::List(&Shape::Text)]);
const SETTINGS: Shape = Shape::ByName(&Shape::Text);
const CA_FILE: Key =
    optional("ca_file", Shape::Text, "A PEM file with the certificates to trust, in place of the system's");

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
        optional(
            "admin",
            Shape::AnyOf(&[Shape::Choice(|| names(&SWITCH)), Shape::Section(&ADMIN)]),
            "The server of metrics, health checks and the console, or `off`",
        ),
        optional(
            "databases",
            Shape::ByName(&Shape::AnyOf(&[Shape::Text, Shape::Section(&DATABASE)])),
            "PostgreSQL databases, by name",
        ),
        optional(
            "stores",
            Shape::ByName(&Shape::AnyOf(&[Shape::Text, Shape::Section(&STORE)])),
            "Object stores for claim checks, by name",
        ),
        optional(
            "tables",
            Shape::ByName(&Shape::AnyOf(&[Shape::Text, Shape::Section(&TABLE)])),
            "Compacted topics for `lookup`, by name",
        ),
        required("stages", Shape::ByName(&Shape::Section(&STAGE)), "The stages, by name"),
    ],
};

pub static KAFKA: Section = Section {
    name: "`kafka`",
    keys: &[
        optional("brokers", TEXTS, "host:port of one or more brokers (localhost:9092)"),
        optional("properties", SETTINGS, "librdkafka settings for every client, such as TLS and SASL"),
        optional("consumer", SETTINGS, "librdkafka settings for consumers"),
        optional("producer", SETTINGS, "librdkafka settings for producers"),
    ],
};

pub static SCHEMA_REGISTRY: Section = Section {
    name: "`schema_registry`",
    keys: &[
        required("url", TEXTS, "One or more URLs of the same registry"),
        optional("username", Shape::Text, "For basic authentication"),
        optional("password", Shape::Text, "For basic authentication"),
        optional("token", Shape::Text, "For bearer authentication"),
        CA_FILE,
    ],
};

pub static ADMIN: Section = Section {
    name: "`admin`",
    keys: &[
        optional("listen", Shape::Text, "The IP address and port to listen on (127.0.0.1:9464)"),
        optional("token", Shape::Text, "Guards the console, and lets it make changes. Needed beyond loopback"),
    ],
};

pub static TOPIC: Section = Section {
    name: "a topic's settings",
    keys: &[
        optional("partitions", Shape::Number, "How many partitions it gets"),
        optional("replication", Shape::Number, "How many replicas it gets (3, or as many as there are brokers)"),
        optional("config", SETTINGS, "Kafka's topic settings, such as retention.ms"),
    ],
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
        optional("concurrency", Shape::Number, "Outside calls in flight in each copy (16)"),
        optional("group", Shape::Text, "The consumer group (<name>.<stage>)"),
    ],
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
        optional("event_id", Shape::Expression, "Identifies the event, for `dedupe` and idempotency keys"),
        optional("start", Shape::Text, "Where a new stage starts: earliest (default), latest, committed, or a time"),
        optional("on_gap", Shape::Choice(|| names(&ON_GAP)), "If records were deleted before they were read (stop)"),
        optional("tombstones", Shape::Choice(|| names(&TOMBSTONES)), "What happens to a record with a null value"),
        optional("claim_check", CLAIM, "The store that has the values which records refer to"),
        optional(
            "outbox",
            Shape::AnyOf(&[Shape::Text, Shape::Section(&OUTBOX)]),
            "A table to relay, in place of a topic",
        ),
    ],
};

const CLAIM: Shape = Shape::AnyOf(&[Shape::Text, Shape::Section(&CLAIM_CHECK)]);
const TARGET_CLAIM: Key = optional("claim_check", CLAIM, "The store that takes large values");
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
        TARGET_CLAIM,
    ],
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
        optional("use", Shape::AnyOf(&[Shape::Text, Shape::Section(&USE)]), "Runs a step that is written in Rust"),
        optional("dedupe", Shape::Section(&DEDUPE), "Drops a record whose id its partition has seen"),
        optional("lookup", Shape::Section(&LOOKUP), "Reads a row of a table by its key"),
        optional("aggregate", Shape::Section(&AGGREGATE), "Sums up each key's records, for ever or in windows"),
        optional("http", Shape::AnyOf(&[Shape::Text, Shape::Section(&HTTP)]), "Calls a service"),
        optional("postgres", Shape::Section(&POSTGRES), "Runs statements in one database transaction"),
    ],
};

pub static REQUIRE: Section = Section {
    name: "`require`",
    keys: &[
        required("that", Shape::Expression, "What must hold"),
        optional("message", Shape::Text, "What the dead letter says if it does not"),
    ],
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
        TARGET_CLAIM,
    ],
};

pub static DEDUPE: Section = Section {
    name: "`dedupe`",
    keys: &[
        optional("id", Shape::Template, "What a repeat has in common with the first (the source's `event_id`)"),
        required("for", Shape::Text, "How long an id is remembered, such as 24h"),
        optional("name", Shape::Text, "What its ids are stored under (its number among the `dedupe` steps)"),
    ],
};

pub static AGGREGATE: Section = Section {
    name: "`aggregate`",
    keys: &[
        required(
            "fields",
            Shape::ByName(&Shape::Expression),
            "Each is count, sum, min, max, avg, first or last of something",
        ),
        optional("time", Shape::Expression, "When the event happened (the record's timestamp)"),
        optional("window", Shape::Section(&WINDOW), "Without one, each key has one result that runs on"),
        optional("grace", Shape::Text, "How long after its end, in event time, a window stays open (0s)"),
        optional("idle", Shape::Text, "After this long without a record, the clock closes a partition's windows"),
        optional("late", TARGET, "The topic for records whose window has closed (the dead letters)"),
        optional("emit", Shape::Choice(|| names(&RESULTS)), "Once for each window, or for each record (final)"),
        optional("max_ahead", Shape::Text, "How far ahead of the clock an event's time may be (1h)"),
    ],
};

pub static WINDOW: Section = Section {
    name: "`window`",
    keys: &[
        optional("tumbling", Shape::Text, "The size of windows that follow each other"),
        optional("hopping", Shape::Section(&HOPPING), "Windows that overlap"),
        optional("session", Shape::Text, "The longest gap between two events of one session"),
    ],
};

pub static HOPPING: Section = Section {
    name: "`hopping`",
    keys: &[required("size", Shape::Text, "How long each is"), required("every", Shape::Text, "How often one starts")],
};

pub static HTTP: Section = Section {
    name: "`http`",
    keys: &[
        required("url", Shape::Text, "What to call, with any {expression} in its path or query"),
        optional("method", Shape::Text, "The request's method (GET, or POST with a body)"),
        optional("headers", Shape::ByName(&Shape::Expression), "The request's headers"),
        optional("body", Shape::Template, "The request's body"),
        optional("into", Shape::Text, "Names the reply for later steps, with its status, headers and body"),
        optional("timeout", Shape::Text, "The longest that one call takes (10s)"),
        optional(
            "accept",
            Shape::AnyOf(&[Shape::Number, Shape::List(&Shape::Number)]),
            "Statuses that are answers, besides 2xx",
        ),
        optional("idempotent", Shape::Flag, "Whether a call of unknown outcome may be repeated (true)"),
        optional("id", Shape::Text, "Part of its idempotency keys (its number among the `http` steps)"),
        optional("max_reply", Shape::Text, "The largest reply (1MiB)"),
        CA_FILE,
    ],
};

pub static USE: Section = Section {
    name: "`use`",
    keys: &[
        required("name", Shape::Text, "What the binary has registered the step as"),
        optional("with", Shape::Template, "The step's settings, which are data and not expressions"),
        optional("id", Shape::Text, "What its state is stored under, or part of its idempotency keys (its name)"),
        optional("timeout", Shape::Text, "The longest that one call of an async step takes (10s)"),
    ],
};

pub static COMMIT: Section = Section {
    name: "`commit`",
    keys: &[
        optional("interval", Shape::Text, "The longest that work waits while input keeps coming (100ms)"),
        optional("max_records", Shape::Number, "The most input records in a transaction (100000)"),
        optional("max_bytes", Shape::Text, "The output after which a transaction takes no more input (4MiB)"),
    ],
};

const DELAY: Shape = Shape::AnyOf(&[Shape::Text, Shape::Section(&TIER)]);

pub static ON_ERROR: Section = Section {
    name: "`on_error`",
    keys: &[
        optional("attempts", Shape::Number, "Tries in place, on the first delivery and in each tier (3)"),
        optional("backoff", Shape::AnyOf(&[Shape::Text, Shape::Section(&BACKOFF)]), "The pause between tries in place"),
        optional("retry", Shape::AnyOf(&[DELAY, Shape::List(&DELAY)]), "A delay for each tier of retries"),
        optional("retry_rate", Shape::Text, "The most records that a copy takes from its tiers, such as 100/s"),
        optional("order", Shape::Choice(|| names(&ORDERS)), "Whether a key's later records wait for its retry (key)"),
        optional("max_held", Shape::Number, "The held records at which a source partition pauses (1000000)"),
        optional(
            "breaker",
            Shape::AnyOf(&[Shape::Choice(|| names(&SWITCH)), Shape::Section(&BREAKER)]),
            "When failing calls count as an outage (on)",
        ),
        optional("dead_letter", Shape::Section(&DEAD_LETTER), "Where failed records go, and what follows"),
        optional("compensate", Shape::Section(&COMPENSATE), "An event that is written with a dead letter"),
    ],
};

pub static BACKOFF: Section = Section {
    name: "`backoff`",
    keys: &[
        optional("first", Shape::Text, "The first pause, which then doubles (100ms)"),
        optional("max", Shape::Text, "The longest pause (5s)"),
    ],
};

pub static TIER: Section = Section {
    name: "a retry tier",
    keys: &[
        required("delay", Shape::Text, "How long a record waits in it, such as 30s"),
        optional("topic", Shape::Text, "Its topic (<source>.<name>.<stage>.retry.<n>)"),
    ],
};

pub static BREAKER: Section = Section {
    name: "`breaker`",
    keys: &[
        optional("share", Shape::Text, "The share of failing calls at which it opens (80%)"),
        optional("min_keys", Shape::Number, "The fewest distinct keys that must fail (5)"),
    ],
};

pub static COMPENSATE: Section = Section {
    name: "`compensate`",
    keys: &[
        TARGET_TOPIC,
        optional("when", Shape::Expression, "Writes it only if true (when the retries have run out)"),
        optional("key", Shape::Template, "The key (the record's)"),
        optional("value", Shape::Template, "The value (the record's)"),
        optional("headers", Shape::ByName(&Shape::Expression), "Sets headers"),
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
};

pub static DEAD_LETTER: Section = Section {
    name: "`dead_letter`",
    keys: &[
        optional("topic", Shape::Text, "The dead-letter topic (<source>.DLT)"),
        optional("headers", Shape::Choice(|| names(&LETTER_HEADERS)), "Which headers describe the failure (plain)"),
        optional("envelope", Shape::Choice(|| names(&ENVELOPES)), "Wraps the record and its error in the value (off)"),
        optional("redact", Shape::Flag, "Stores a pointer to the source record in place of its value (false)"),
        optional("then", Shape::Choice(|| names(&THEN)), "What goes on after a dead letter (continue)"),
        optional("max_replays", Shape::Number, "How often one record may be replayed (3)"),
        optional(
            "limit",
            Shape::AnyOf(&[Shape::Choice(|| vec!["off"]), Shape::Section(&LIMIT)]),
            "Pauses the stage when too much fails",
        ),
    ],
};

pub static LIMIT: Section = Section {
    name: "`limit`",
    keys: &[
        optional("share", Shape::Text, "The share of dead letters above which the stage pauses (50%)"),
        optional("window", Shape::Text, "The time over which the share is taken (1m)"),
        optional("min_records", Shape::Number, "The fewest records in the window that count (1000)"),
    ],
};

pub static TABLE: Section = Section {
    name: "a table",
    keys: &[
        required("topic", Shape::Text, "The compacted topic that holds its rows"),
        optional("format", FORMAT, "The rows' format (json)"),
        optional("key_format", FORMAT, "The keys' format (text)"),
        optional("schema", Shape::Text, "A file with the schema that rows are read as (each its writer's)"),
        optional("key_schema", Shape::Text, "A file with the schema that keys are read as (each its writer's)"),
        MESSAGE,
        KEY_MESSAGE,
    ],
};

pub static LOOKUP: Section = Section {
    name: "`lookup`",
    keys: &[
        required("table", Shape::Text, "One of `tables`"),
        optional("key", Shape::Template, "The row's key (the record's)"),
        required("into", Shape::Text, "Names the row for later steps"),
        optional("missing", Shape::Choice(|| names(&ON_MISSING)), "If the table has no such row (dead_letter)"),
    ],
};

pub static DATABASE: Section = Section {
    name: "a database",
    keys: &[
        required("url", Shape::Text, "postgres://user@host:port/database, with libpq's `sslmode`"),
        optional("password", Shape::Text, "In place of one in the URL"),
        optional("connections", Shape::Number, "The most connections of one step in one worker (32)"),
        CA_FILE,
    ],
};

const DATABASE_NAME: Key = optional("database", Shape::Text, "One of `databases` (the only one)");

pub static POSTGRES: Section = Section {
    name: "`postgres`",
    keys: &[
        DATABASE_NAME,
        optional(
            "once",
            Shape::AnyOf(&[Shape::Flag, Shape::Section(&ONCE)]),
            "Whether an event takes effect only once (false)",
        ),
        required(
            "statements",
            Shape::AnyOf(&[STATEMENT_OR_SQL, Shape::List(&STATEMENT_OR_SQL)]),
            "They run in order, in one transaction",
        ),
        optional("on_unmet", Shape::Choice(|| names(&ON_UNMET)), "If an `expect_rows` does not hold (dead_letter)"),
        optional("into", Shape::Text, "Names the result for later steps"),
        optional("timeout", Shape::Text, "The longest that the statements take (10s)"),
        optional("id", Shape::Text, "Part of its marks (its number among the `postgres` steps)"),
    ],
};

const STATEMENT_OR_SQL: Shape = Shape::AnyOf(&[Shape::Text, Shape::Section(&STATEMENT)]);

pub static STATEMENT: Section = Section {
    name: "a statement",
    keys: &[
        required("sql", Shape::Text, "One statement, with $1, $2 and so on for its parameters"),
        optional("params", Shape::Template, "An expression for each parameter"),
        optional("for_each", Shape::Template, "Runs it for each `item` of a list"),
        optional("expect_rows", Shape::Text, "How many rows each execution must touch: 1, `1..` or `0..1`"),
    ],
};

pub static ONCE: Section = Section {
    name: "`once`",
    keys: &[
        optional("table", Shape::Text, "The table of marks (processed_events)"),
        optional("column", Shape::Text, "In a table of your own: the unique column that takes the event's id"),
        optional("result", Shape::Text, "In a table of your own: the text or JSON column that takes the result"),
    ],
};

pub static OUTBOX: Section = Section {
    name: "`outbox`",
    keys: &[
        DATABASE_NAME,
        optional("table", Shape::Text, "The table (outbox)"),
        optional("columns", Shape::Section(&COLUMNS), "Its columns, if they are not Debezium's"),
        optional("after", Shape::Choice(|| names(&AFTER_RELAY)), "What becomes of a relayed row (delete)"),
        optional("topic_prefix", Shape::Text, "Without `to`: what comes before a row's route (outbox.event.)"),
    ],
};

pub static COLUMNS: Section = Section {
    name: "`columns`",
    keys: &[
        optional("id", Shape::Text, "Becomes the header `id` (id)"),
        optional("route", Shape::Text, "Names the topic, and becomes a header (aggregatetype)"),
        optional("key", Shape::Text, "Becomes the key (aggregateid)"),
        optional("payload", Shape::Text, "Becomes the value (payload)"),
        optional("headers", TEXTS, "Further columns that become headers (type)"),
    ],
};

pub static STORE: Section = Section {
    name: "a store",
    keys: &[
        required("url", Shape::Text, "s3://bucket/prefix, or file:// and a folder"),
        optional("endpoint", Shape::Text, "The URL of a server other than Amazon's"),
        optional("region", Shape::Text, "Its region (from the environment, or us-east-1)"),
        optional("access_key_id", Shape::Text, "With the secret, in place of the environment's credentials"),
        optional("secret_access_key", Shape::Text, "With the id, in place of the environment's credentials"),
    ],
};

pub static CLAIM_CHECK: Section = Section {
    name: "`claim_check`",
    keys: &[
        required("store", Shape::Text, "One of `stores`"),
        optional("above", Shape::Text, "For a target: the size above which a value is stored (512KiB)"),
    ],
};
