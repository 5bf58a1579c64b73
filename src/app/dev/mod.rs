//! A private Apache Kafka and schema registry on loopback, for `onceflow dev`, the demo, the tests and the benchmarks.

mod broker;
mod error;
mod jars;
mod java;
mod ports;
mod properties;
mod registry;
mod server;
mod supervisor;

pub use broker::{Broker, BrokerOptions};
pub use error::DevError;
pub use registry::Registry;

pub const KAFKA_VERSION: &str = "4.4.0";
pub const APICURIO_VERSION: &str = "2.3.1";
