//! The top of the file, and the sections beside `stages`.

use super::{CA_FILE, FORMAT, KEY_MESSAGE, MESSAGE, STAGE, SWITCH, Section, Shape, TEXTS, names, optional, required};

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

pub static DATABASE: Section = Section {
    name: "a database",
    keys: &[
        required("url", Shape::Text, "postgres://user@host:port/database, with libpq's parameters"),
        optional("password", Shape::Text, "In place of one in the URL"),
        optional("connections", Shape::Number, "The most connections that the steps of one process share (16)"),
        CA_FILE,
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
