//! The built binary against real Apache Kafka.

mod checker;
mod dev;
mod support;
