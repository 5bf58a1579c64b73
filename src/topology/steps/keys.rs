//! Every step and its keys. `action` has an arm for each key of [`STEP`].

use crate::plan::{OnMissing, OnUnmet, Results};
use crate::topology::keys::{
    CA_FILE, DATABASE_NAME, KEY_MESSAGE, KeyShape, MESSAGE, REGISTER, SUBJECT, Section, TARGET, TARGET_CLAIM,
    TARGET_FORMAT, TARGET_KEY_FORMAT, TARGET_KEY_SCHEMA, TARGET_SCHEMA, TARGET_TOPIC, TEXTS, UNKNOWN, names, optional,
    required,
};

pub const ON_UNMET: [(&str, OnUnmet); 3] =
    [("dead_letter", OnUnmet::DeadLetter), ("retry", OnUnmet::Retry), ("result", OnUnmet::Result)];
pub const ON_MISSING: [(&str, OnMissing); 3] =
    [("dead_letter", OnMissing::DeadLetter), ("null", OnMissing::Null), ("retry", OnMissing::Retry)];
pub const RESULTS: [(&str, Results); 2] = [("final", Results::Final), ("updates", Results::Updates)];

pub static STEP: Section = Section {
    name: "a step",
    keys: &[
        optional("filter", KeyShape::Expression, "Keeps the record if true"),
        optional(
            "require",
            KeyShape::AnyOf(&[KeyShape::Expression, KeyShape::Section(&REQUIRE)]),
            "Dead-letters it if false",
        ),
        optional("let", KeyShape::ByName(&KeyShape::Template), "Names values for later steps"),
        optional("map", KeyShape::Template, "Replaces the value"),
        optional("set", KeyShape::ByName(&KeyShape::Template), "Sets fields by their paths, and keeps the rest"),
        optional("remove", TEXTS, "Removes fields by their paths"),
        optional("key", KeyShape::Template, "Sets the key"),
        optional("headers", KeyShape::ByName(&KeyShape::Expression), "Sets headers; null removes one"),
        optional("tombstone", KeyShape::Expression, "If true, the output has a null value"),
        optional("explode", KeyShape::Template, "Makes a record of each element of a list"),
        optional("emit", KeyShape::Section(&EMIT), "Writes one more record in the same transaction"),
        optional(
            "use",
            KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&USE)]),
            "Runs a step that is written in Rust",
        ),
        optional("dedupe", KeyShape::Section(&DEDUPE), "Drops a record whose id its partition has seen"),
        optional("lookup", KeyShape::Section(&LOOKUP), "Reads a row of a table by its key"),
        optional("aggregate", KeyShape::Section(&AGGREGATE), "Sums up each key's records, for ever or in windows"),
        optional("http", KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&HTTP)]), "Calls a service"),
        optional("postgres", KeyShape::Section(&POSTGRES), "Runs statements in one database transaction"),
    ],
};

pub static REQUIRE: Section = Section {
    name: "`require`",
    keys: &[
        required("that", KeyShape::Expression, "What must hold"),
        optional("message", KeyShape::Text, "What the dead letter says if it does not"),
    ],
};

pub static EMIT: Section = Section {
    name: "`emit`",
    keys: &[
        TARGET_TOPIC,
        optional("when", KeyShape::Expression, "Emits only if true"),
        optional("key", KeyShape::Template, "The key (the record's)"),
        optional("value", KeyShape::Template, "The value (the record's)"),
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

pub static USE: Section = Section {
    name: "`use`",
    keys: &[
        required("name", KeyShape::Text, "What the binary has registered the step as"),
        optional("with", KeyShape::Template, "The step's settings, which are data and not expressions"),
        optional("id", KeyShape::Text, "What its state is stored under, or part of its idempotency keys (its name)"),
        optional("timeout", KeyShape::Text, "The longest that one call of an async step takes (10s)"),
    ],
};

pub static DEDUPE: Section = Section {
    name: "`dedupe`",
    keys: &[
        optional("id", KeyShape::Template, "What a repeat has in common with the first (the source's `event_id`)"),
        required("for", KeyShape::Text, "How long an id is remembered, such as 24h"),
        optional("name", KeyShape::Text, "What its ids are stored under (its number among the `dedupe` steps)"),
    ],
};

pub static LOOKUP: Section = Section {
    name: "`lookup`",
    keys: &[
        required("table", KeyShape::Text, "One of `tables`"),
        optional("key", KeyShape::Template, "The row's key (the record's)"),
        required("into", KeyShape::Text, "Names the row for later steps"),
        optional("missing", KeyShape::Choice(|| names(&ON_MISSING)), "If the table has no such row (dead_letter)"),
    ],
};

pub static AGGREGATE: Section = Section {
    name: "`aggregate`",
    keys: &[
        required(
            "fields",
            KeyShape::ByName(&KeyShape::Expression),
            "Each is count, sum, min, max, avg, first or last of something",
        ),
        optional("time", KeyShape::Expression, "When the event happened (the record's timestamp)"),
        optional("window", KeyShape::Section(&WINDOW), "Without one, each key has one result that runs on"),
        optional("grace", KeyShape::Text, "How long after its end, in event time, a window stays open (0s)"),
        optional("idle", KeyShape::Text, "After this long without a record, the clock closes a partition's windows"),
        optional("late", TARGET, "The topic for records whose window has closed (the dead letters)"),
        optional("emit", KeyShape::Choice(|| names(&RESULTS)), "Once for each window, or for each record (final)"),
        optional("max_ahead", KeyShape::Text, "How far ahead of the clock an event's time may be (1h)"),
    ],
};

pub static WINDOW: Section = Section {
    name: "`window`",
    keys: &[
        optional("tumbling", KeyShape::Text, "The size of windows that follow each other"),
        optional("hopping", KeyShape::Section(&HOPPING), "Windows that overlap"),
        optional("session", KeyShape::Text, "The longest gap between two events of one session"),
    ],
};

pub static HOPPING: Section = Section {
    name: "`hopping`",
    keys: &[
        required("size", KeyShape::Text, "How long each is"),
        required("every", KeyShape::Text, "How often one starts"),
    ],
};

pub static HTTP: Section = Section {
    name: "`http`",
    keys: &[
        required("url", KeyShape::Text, "What to call, with any {expression} in its path or query"),
        optional("method", KeyShape::Text, "The request's method (GET, or POST with a body)"),
        optional("headers", KeyShape::ByName(&KeyShape::Expression), "The request's headers"),
        optional("body", KeyShape::Template, "The request's body"),
        optional("into", KeyShape::Text, "Names the reply for later steps, with its status, headers and body"),
        optional("timeout", KeyShape::Text, "The longest that one call takes (10s)"),
        optional(
            "accept",
            KeyShape::AnyOf(&[KeyShape::Number, KeyShape::List(&KeyShape::Number)]),
            "Statuses that are answers, besides 2xx",
        ),
        optional("idempotent", KeyShape::Flag, "Whether a call of unknown outcome may be repeated (true)"),
        optional("id", KeyShape::Text, "Part of its idempotency keys (its number among the `http` steps)"),
        optional("max_reply", KeyShape::Text, "The largest reply (1MiB)"),
        CA_FILE,
    ],
};

pub static POSTGRES: Section = Section {
    name: "`postgres`",
    keys: &[
        DATABASE_NAME,
        optional(
            "once",
            KeyShape::AnyOf(&[KeyShape::Flag, KeyShape::Section(&ONCE)]),
            "Whether an event takes effect only once. Left out, each record does",
        ),
        required(
            "statements",
            KeyShape::AnyOf(&[STATEMENT_OR_SQL, KeyShape::List(&STATEMENT_OR_SQL)]),
            "They run in order, in one transaction",
        ),
        optional("on_unmet", KeyShape::Choice(|| names(&ON_UNMET)), "If an `expect_rows` does not hold (dead_letter)"),
        optional("into", KeyShape::Text, "Names the result for later steps"),
        optional("timeout", KeyShape::Text, "The longest that the statements take (10s)"),
        optional("id", KeyShape::Text, "Part of its marks (its number among the `postgres` steps)"),
    ],
};

const STATEMENT_OR_SQL: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&STATEMENT)]);

pub static STATEMENT: Section = Section {
    name: "a statement",
    keys: &[
        required("sql", KeyShape::Text, "One statement, with $1, $2 and so on for its parameters"),
        optional("params", KeyShape::Template, "An expression for each parameter"),
        optional("for_each", KeyShape::Template, "Runs it for each `item` of a list"),
        optional("expect_rows", KeyShape::Text, "How many rows each execution must touch: 1, `1..` or `0..1`"),
    ],
};

pub static ONCE: Section = Section {
    name: "`once`",
    keys: &[
        optional("table", KeyShape::Text, "The table of marks (processed_events)"),
        optional("column", KeyShape::Text, "In a table of your own: the unique column that takes the event's id"),
        optional("result", KeyShape::Text, "In a table of your own: the text or JSON column that takes the result"),
    ],
};
