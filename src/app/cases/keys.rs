//! Every key of a file of cases.

use crate::plan::read::keys::{KeyShape, Section, YamlKey, optional, required};

const fn section(name: &'static str, keys: &'static [YamlKey]) -> Section {
    Section { name, keys }
}

const ENV: YamlKey = optional("env", KeyShape::ByName(&KeyShape::Text), "Environment variables for the topology");
const STAGE: YamlKey = optional("stage", KeyShape::Text, "One of the topology's stages");
const TOPIC: YamlKey = optional("topic", KeyShape::Text, "The record's topic");
const KEY: YamlKey = optional("key", KeyShape::Template, "The record's key");
const VALUE: YamlKey = optional("value", KeyShape::Template, "The record's value, or null for a tombstone");
const RAW: YamlKey = optional("raw", KeyShape::Text, "The value's bytes, as text");
const BASE64: YamlKey = optional("base64", KeyShape::Text, "The value's bytes, in base64");
const HEADERS: YamlKey = optional("headers", KeyShape::ByName(&KeyShape::Text), "Headers, by name");
const TIMESTAMP: YamlKey = optional("timestamp", KeyShape::Text, "The record's time");
const METHOD: YamlKey = optional("method", KeyShape::Text, "The call's method");
const URL: YamlKey = optional("url", KeyShape::Text, "The end of the call's URL, where `*` stands for anything");
const BODY: YamlKey = optional("body", KeyShape::Template, "Text, or else a value that is JSON");
const STEP: YamlKey = optional("step", KeyShape::Text, "A step as dead letters name it, such as steps[1].http");
const MESSAGE: YamlKey = optional("message", KeyShape::Text, "A part of the error's message");
const ATTEMPT: YamlKey = optional("attempt", KeyShape::Number, "How many attempts have been made");

pub static FILE: Section = section(
    "a file of cases",
    &[
        ENV,
        required("cases", KeyShape::List(&KeyShape::Section(&CASE)), "It lists them, each with a `name` and `steps`"),
    ],
);

pub static CASE: Section = section(
    "a case",
    &[
        required("name", KeyShape::Text, "It says what the case shows"),
        STAGE,
        ENV,
        optional("start", KeyShape::Text, "The clock's time at the start"),
        optional("replies", KeyShape::List(&KeyShape::Section(&REPLY)), "What calls are answered with"),
        required("steps", KeyShape::List(&KeyShape::Section(&ACTION)), "Each is a `send`, a `wait` or an `expect`"),
    ],
);

pub static ACTION: Section = section(
    "a case's step",
    &[
        optional("send", KeyShape::List(&KeyShape::Section(&SENT)), "Records for a source"),
        optional("wait", KeyShape::Text, "How far the clock moves"),
        optional("expect", KeyShape::List(&KeyShape::Section(&EXPECTED)), "What has happened since the last `expect`"),
    ],
);

pub static SENT: Section = section(
    "a record",
    &[KEY, VALUE, RAW, BASE64, HEADERS, TIMESTAMP, TOPIC, optional("partition", KeyShape::Number, "Its partition (0)")],
);

pub static REPLY: Section = section(
    "a reply",
    &[
        optional("status", KeyShape::Number, "Its status (200)"),
        HEADERS,
        BODY,
        optional("rows", KeyShape::Template, "For `postgres`: the rows that the last statement returns"),
        optional("count", KeyShape::Number, "For `postgres`: how many rows the last statement touches"),
        optional("statements", KeyShape::List(&KeyShape::Section(&ROWS)), "For `postgres`: `rows` and `count` of each"),
        optional("ok", KeyShape::Flag, "For `postgres`: false if an `expect_rows` does not hold"),
        optional("sqlstate", KeyShape::Text, "For `postgres`: the error that it meets, such as 23505"),
        optional("returns", KeyShape::Section(&RETURNS), "For `use`: the step's changes, or null to drop the record"),
        optional("fail", KeyShape::Text, "In place of an answer: `timeout`, `refused`, or for `use` a class of error"),
        optional("delay", KeyShape::Text, "How long it takes"),
        optional("times", KeyShape::Text, "How many calls it answers (1), or `always`"),
        URL,
        METHOD,
        STEP,
        KEY,
    ],
);

pub static RETURNS: Section = section(
    "`returns`",
    &[KEY, VALUE, optional("fields", KeyShape::ByName(&KeyShape::Template), "Fields that are set, by name"), HEADERS],
);

pub static ROWS: Section = section(
    "a statement's result",
    &[
        optional("rows", KeyShape::Template, "What it returns"),
        optional("count", KeyShape::Number, "How many rows it touches"),
    ],
);

pub static EXPECTED: Section = section(
    "an expectation",
    &[
        optional("output", KeyShape::Section(&OUTPUT), "A record was written to a target"),
        optional("dead_letter", KeyShape::Section(&DEAD_LETTER), "A record was dead-lettered"),
        optional("compensation", KeyShape::Section(&OUTPUT), "A compensation was written"),
        optional("filtered", KeyShape::Section(&INPUT), "A record was filtered out"),
        optional("delivered", KeyShape::Section(&INPUT), "A record passed every step, and wrote nothing"),
        optional("held", KeyShape::Section(&INPUT), "A record was held behind its key's retry"),
        optional("retry", KeyShape::Section(&RETRY), "A record moved to a tier"),
        optional("call", KeyShape::Section(&CALL), "A call was made"),
        optional("outage", KeyShape::Section(&OUTAGE), "A breaker opened"),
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
        optional("class", KeyShape::Text, "`invalid` or `transient`"),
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
        optional("tier", KeyShape::Number, "The tier, counted from 1"),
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
        optional("params", KeyShape::Template, "For `postgres`: a list for each execution"),
    ],
);

pub static OUTAGE: Section = section("`outage`", &[STAGE, STEP, MESSAGE]);
