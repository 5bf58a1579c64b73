//! Every key of a file of cases.

use crate::topology::keys::{Key, Section, Shape, optional, required};

const fn section(name: &'static str, keys: &'static [Key]) -> Section {
    Section { name, keys }
}

const ENV: Key = optional("env", Shape::ByName(&Shape::Text), "Environment variables for the topology");
const STAGE: Key = optional("stage", Shape::Text, "One of the topology's stages");
const TOPIC: Key = optional("topic", Shape::Text, "The record's topic");
const KEY: Key = optional("key", Shape::Template, "The record's key");
const VALUE: Key = optional("value", Shape::Template, "The record's value, or null for a tombstone");
const RAW: Key = optional("raw", Shape::Text, "The value's bytes, as text");
const BASE64: Key = optional("base64", Shape::Text, "The value's bytes, in base64");
const HEADERS: Key = optional("headers", Shape::ByName(&Shape::Text), "Headers, by name");
const TIMESTAMP: Key = optional("timestamp", Shape::Text, "The record's time");
const METHOD: Key = optional("method", Shape::Text, "The call's method");
const URL: Key = optional("url", Shape::Text, "The end of the call's URL, where `*` stands for anything");
const BODY: Key = optional("body", Shape::Template, "Text, or else a value that is JSON");
const STEP: Key = optional("step", Shape::Text, "A step as dead letters name it, such as steps[1].http");
const MESSAGE: Key = optional("message", Shape::Text, "A part of the error's message");
const ATTEMPT: Key = optional("attempt", Shape::Number, "How many attempts have been made");

pub static FILE: Section = section(
    "a file of cases",
    &[ENV, required("cases", Shape::List(&Shape::Section(&CASE)), "It lists them, each with a `name` and `steps`")],
);

pub static CASE: Section = section(
    "a case",
    &[
        required("name", Shape::Text, "It says what the case shows"),
        STAGE,
        ENV,
        optional("start", Shape::Text, "The clock's time at the start"),
        optional("replies", Shape::List(&Shape::Section(&REPLY)), "What calls are answered with"),
        required("steps", Shape::List(&Shape::Section(&ACTION)), "Each is a `send`, a `wait` or an `expect`"),
    ],
);

pub static ACTION: Section = section(
    "a case's step",
    &[
        optional("send", Shape::List(&Shape::Section(&SENT)), "Records for a source"),
        optional("wait", Shape::Text, "How far the clock moves"),
        optional("expect", Shape::List(&Shape::Section(&EXPECTED)), "What has happened since the last `expect`"),
    ],
);

pub static SENT: Section = section(
    "a record",
    &[KEY, VALUE, RAW, BASE64, HEADERS, TIMESTAMP, TOPIC, optional("partition", Shape::Number, "Its partition (0)")],
);

pub static REPLY: Section = section(
    "a reply",
    &[
        optional("status", Shape::Number, "Its status (200)"),
        HEADERS,
        BODY,
        optional("rows", Shape::Template, "For `postgres`: the rows that the last statement returns"),
        optional("count", Shape::Number, "For `postgres`: how many rows the last statement touches"),
        optional("statements", Shape::List(&Shape::Section(&ROWS)), "For `postgres`: `rows` and `count` of each"),
        optional("ok", Shape::Flag, "For `postgres`: false if an `expect_rows` does not hold"),
        optional("sqlstate", Shape::Text, "For `postgres`: the error that it meets, such as 23505"),
        optional("returns", Shape::Section(&RETURNS), "For `use`: the step's changes, or null to drop the record"),
        optional("fail", Shape::Text, "In place of an answer: `timeout`, `refused`, or for `use` a class of error"),
        optional("delay", Shape::Text, "How long it takes"),
        optional("times", Shape::Text, "How many calls it answers (1), or `always`"),
        URL,
        METHOD,
        STEP,
        KEY,
    ],
);

pub static RETURNS: Section = section(
    "`returns`",
    &[KEY, VALUE, optional("fields", Shape::ByName(&Shape::Template), "Fields that are set, by name"), HEADERS],
);

pub static ROWS: Section = section(
    "a statement's result",
    &[
        optional("rows", Shape::Template, "What it returns"),
        optional("count", Shape::Number, "How many rows it touches"),
    ],
);

pub static EXPECTED: Section = section(
    "an expectation",
    &[
        optional("output", Shape::Section(&OUTPUT), "A record was written to a target"),
        optional("dead_letter", Shape::Section(&DEAD_LETTER), "A record was dead-lettered"),
        optional("compensation", Shape::Section(&OUTPUT), "A compensation was written"),
        optional("filtered", Shape::Section(&INPUT), "A record was filtered out"),
        optional("delivered", Shape::Section(&INPUT), "A record passed every step, and wrote nothing"),
        optional("held", Shape::Section(&INPUT), "A record was held behind its key's retry"),
        optional("retry", Shape::Section(&RETRY), "A record moved to a tier"),
        optional("call", Shape::Section(&CALL), "A call was made"),
        optional("outage", Shape::Section(&OUTAGE), "A breaker opened"),
    ],
);

pub static OUTPUT: Section = section("a written record", &[STAGE, TOPIC, KEY, VALUE, RAW, BASE64, HEADERS, TIMESTAMP]);

pub static INPUT: Section = section("an input record", &[STAGE, KEY, VALUE, RAW, BASE64, HEADERS]);

pub static DEAD_LETTER: Section = section(
    "`dead_letter`",
    &[
        STAGE,
        TOPIC,
        KEY,
        VALUE,
        RAW,
        BASE64,
        HEADERS,
        optional("class", Shape::Text, "`invalid` or `transient`"),
        STEP,
        MESSAGE,
        ATTEMPT,
    ],
);

pub static RETRY: Section = section(
    "`retry`",
    &[
        STAGE,
        TOPIC,
        KEY,
        VALUE,
        RAW,
        BASE64,
        HEADERS,
        optional("tier", Shape::Number, "The tier, counted from 1"),
        STEP,
        MESSAGE,
        ATTEMPT,
    ],
);

pub static CALL: Section = section(
    "`call`",
    &[
        STAGE,
        STEP,
        KEY,
        METHOD,
        URL,
        HEADERS,
        BODY,
        optional("params", Shape::Template, "For `postgres`: a list for each execution"),
    ],
);

pub static OUTAGE: Section = section("`outage`", &[STAGE, STEP, MESSAGE]);
