//! What is measured. To add a workload, add a file here and a variant of [`Kind`].

mod calls;
mod dedupe;
mod idle;
mod latency;
mod recovery;
mod transform;

use std::fmt;

use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use crate::contender::Contender;
use crate::report::Measure;
use crate::service::Failures;
use crate::source::Format;
use crate::support::Kafka;

pub const BYTES_PER_MB: f64 = 1e6;

#[derive(Args, Clone, Copy, Serialize)]
pub struct Sizes {
    /// Orders in the backlogs of `transform` and `avro`
    #[arg(long, default_value_t = 5_000_000, value_parser = value_parser!(u64).range(100_000..1_000_000_000))]
    records: u64,
    /// Different orders in the backlog of `dedupe`; `dedupe-large` has ten times as many
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(50_000..100_000_000))]
    ids: u64,
    /// Orders in the backlogs of `calls` and `calls-retry`
    #[arg(long, default_value_t = 300_000, value_parser = value_parser!(u64).range(10_000..1_000_000_000))]
    calls: u64,
}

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
    /// `transform` after dropping repeats, with the ids in durable state
    Dedupe,
    /// The same with ten times the ids; onceflow alone, and one round
    DedupeLarge,
    /// `transform` after an HTTP call of 20 ms for each order; onceflow alone
    Calls,
    /// The same, with one call in a hundred failing once and going through a retry topic
    CallsRetry,
    /// From send to a read_committed reader, at 500 records a second
    Latency,
    /// From kill -9 to the first newer record out
    Recovery,
    /// Memory with nothing to do
    Idle,
}

impl Kind {
    pub fn admits(self, contender: Contender) -> bool {
        match self {
            Kind::Dedupe => contender != Contender::Bare,
            Kind::DedupeLarge | Kind::Calls | Kind::CallsRetry => contender == Contender::Onceflow,
            _ => true,
        }
    }

    pub fn rounds(self, asked: u16) -> u16 {
        // Its one round is as long as ten of `dedupe`.
        if self == Kind::DedupeLarge { 1 } else { asked }
    }

    /// The workload of which it is a variant, and against which onceflow's figures are set.
    pub fn baseline(self) -> Option<Kind> {
        match self {
            Kind::Avro => Some(Kind::Transform),
            Kind::DedupeLarge => Some(Kind::Dedupe),
            Kind::CallsRetry => Some(Kind::Calls),
            _ => None,
        }
    }

    /// Does the set-up that all rounds share.
    pub fn prepare(self, kafka: &Kafka, Sizes { records, ids, calls }: Sizes) -> Box<dyn Workload + '_> {
        match self {
            Kind::Transform => Box::new(transform::Transform::fill(kafka, Format::Json, records)),
            Kind::Avro => Box::new(transform::Transform::fill(kafka, Format::Avro, records)),
            Kind::Dedupe => Box::new(dedupe::Dedupe::fill(kafka, ids)),
            Kind::DedupeLarge => Box::new(dedupe::Dedupe::fill(kafka, ids * 10)),
            Kind::Calls => Box::new(calls::Calls::fill(kafka, calls, Failures::None)),
            Kind::CallsRetry => Box::new(calls::Calls::fill(kafka, calls, Failures::OneInAHundred)),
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
