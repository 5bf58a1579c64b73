//! What is measured. To add a workload, add a file here and a variant of [`Kind`].

mod idle;
mod latency;
mod recovery;
mod transform;

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

use crate::contender::Contender;
use crate::report::Measure;
use crate::source::Format;
use crate::support::Kafka;

const BYTES_PER_MB: f64 = 1e6;

pub trait Workload {
    /// One verified run.
    fn run(&self, contender: Contender) -> Vec<Measure>;
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Rate, CPU and peak memory on a backlog of orders
    Transform,
    /// The same, with Avro in and out through a schema registry
    Avro,
    /// From send to a read_committed reader, at 500 records a second
    Latency,
    /// From kill -9 to the first newer record out
    Recovery,
    /// Memory with nothing to do
    Idle,
}

impl Kind {
    /// Does the set-up that all rounds share.
    pub fn prepare(self, kafka: &Kafka, records: u64) -> Box<dyn Workload + '_> {
        match self {
            Kind::Transform => Box::new(transform::Transform::fill(kafka, Format::Json, records)),
            Kind::Avro => Box::new(transform::Transform::fill(kafka, Format::Avro, records)),
            Kind::Latency => Box::new(latency::Latency::on_warm(kafka)),
            Kind::Recovery => Box::new(recovery::Recovery(kafka)),
            Kind::Idle => Box::new(idle::Idle(kafka)),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
