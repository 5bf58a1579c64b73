//! Every key of a file of cases.

use crate::plan::read::keys::KeyShape::{self, ByName, Flag, List, Number, Template, Text};
use crate::plan::read::keys::{Section, YamlKey, optional, required};

const fn section(name: &'static str, keys: &'static [YamlKey]) -> Section {
    Section { name, keys }
}

const ENV: YamlKey = optional("env", ByName(&Text), "Environment variables for the topology");
const STAGE: YamlKey = optional("stage", Text, "One of the topology's stages");
const TOPIC: YamlKey = optional("topic", Text, "The record's topic");
const KEY: YamlKey = optional("key", Template, "The record's key");
const VALUE: YamlKey = optional("value", Template, "The record's value, or null for a tombstone");
const RAW: YamlKey = optional("raw", Text, "The value's bytes, as text");
const BASE64: YamlKey = optional("base64", Text, "The value's bytes, in base64");
const HEADERS: YamlKey = optional("headers", ByName(&Text), "Headers, by name");
const TIMESTAMP: YamlKey = optional("timestamp", Text, "The record's time");
const METHOD: YamlKey = optional("method", Text, "The call's method");
const URL: YamlKey = optional("url", Text, "The end of the call's URL, where `*` stands for anything");
const BODY: YamlKey = optional("body", Template, "Text, or else a value that is JSON");
const STEP: YamlKey = optional("step", Text, "A step as dead letters name it, such as steps[1].http");
const MESSAGE: YamlKey = optional("message", Text, "A part of the error's message");
const ATTEMPT: YamlKey = optional("attempt", Number, "How many attempts have been made");
const CLASS: YamlKey = optional("class", Text, "`invalid` or `transient`");
const TIER: YamlKey = optional("tier", Number, "The tier, counted from 1");
const PARAMS: YamlKey = optional("params", Template, "For `postgres`: a list for each execution");

pub static FILE: Section = section(
    "a file of cases",
    &[ENV, required("cases", List(&KeyShape::Section(&CASE)), "It lists them, each with a `name` and `steps`")],
);

pub static CASE: Section = section(
    "a case",
    &[
        required("name", Text, "It says what the case shows"),
        STAGE,
        ENV,
        optional("start", Text, "The clock's time at the start"),
        optional("replies", List(&KeyShape::Section(&REPLY)), "What calls are answered with"),
        required("steps", List(&KeyShape::Section(&ACTION)), "Each is a `send`, `wait`, `pause`, `resume` or `expect`"),
    ],
);

pub static ACTION: Section = section(
    "a case's step",
    &[
        optional("send", List(&KeyShape::Section(&SENT)), "Records for a source"),
        optional("wait", Text, "How far the clock moves"),
        optional("pause", KeyShape::Section(&PARTITION), "A partition whose records lie unread from now on"),
        optional("resume", KeyShape::Section(&PARTITION), "A paused partition, which is read again"),
        optional("expect", List(&KeyShape::Section(&EXPECTED)), "What has happened since the last `expect`"),
    ],
);

pub static SENT: Section = section(
    "a record",
    &[KEY, VALUE, RAW, BASE64, HEADERS, TIMESTAMP, TOPIC, optional("partition", Number, "Its partition (0)")],
);

pub static PARTITION: Section = section(
    "a partition",
    &[optional("topic", Text, "A source (the first)"), optional("partition", Number, "Its number (0)")],
);

pub static REPLY: Section = section(
    "a reply",
    &[
        optional("status", Number, "Its status (200)"),
        HEADERS,
        BODY,
        optional("rows", Template, "For `postgres`: the rows that the last statement returns"),
        optional("count", Number, "For `postgres`: how many rows the last statement touches"),
        optional("statements", List(&KeyShape::Section(&ROWS)), "For `postgres`: `rows` and `count` of each"),
        optional("ok", Flag, "For `postgres`: false if an `expect_rows` does not hold"),
        optional("sqlstate", Text, "For `postgres`: the error that it meets, such as 23505"),
        optional("returns", KeyShape::Section(&RETURNS), "For `use`: the step's changes, or null to drop the record"),
        optional("fail", Text, "In place of an answer: `timeout`, `refused`, or for `use` a class of error"),
        optional("delay", Text, "How long it takes"),
        optional("times", Text, "How many calls it answers (1), or `always`"),
        URL,
        METHOD,
        STEP,
        KEY,
    ],
);

pub static RETURNS: Section =
    section("`returns`", &[KEY, VALUE, optional("fields", ByName(&Template), "Fields that are set, by name"), HEADERS]);

pub static ROWS: Section = section(
    "a statement's result",
    &[optional("rows", Template, "What it returns"), optional("count", Number, "How many rows it touches")],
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

pub static DEAD_LETTER: Section =
    section("`dead_letter`", &[STAGE, TOPIC, KEY, VALUE, RAW, BASE64, HEADERS, CLASS, STEP, MESSAGE, ATTEMPT]);

pub static RETRY: Section =
    section("`retry`", &[STAGE, TOPIC, KEY, VALUE, RAW, BASE64, HEADERS, TIER, STEP, MESSAGE, ATTEMPT]);

pub static CALL: Section = section("`call`", &[STAGE, STEP, KEY, METHOD, URL, HEADERS, BODY, PARAMS]);

pub static OUTAGE: Section = section("`outage`", &[STAGE, STEP, MESSAGE]);
