//! A private Apache Kafka on loopback, for `onceflow dev`, the demo, the tests and the benchmarks.

mod broker;
mod error;
mod jars;
mod java;
mod properties;
mod supervisor;

pub use broker::{Broker, DEFAULT_JVM_OPTIONS, Options};
pub use error::DevError;

pub const KAFKA_VERSION: &str = "4.4.0";
