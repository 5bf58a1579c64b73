//! What is measured. To add a workload, add a file here and a variant of [`Kind`].

mod audit;
mod calls;
mod dedupe;
mod footprint;
mod growth;
mod idle;
mod join;
mod keys;
mod latency;
mod letters;
mod lookup;
pub mod nexmark;
mod outbox;
mod postgres;
mod recovery;
mod rekey_window;
mod restore;
mod transform;
mod webhooks;
mod window;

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
    /// Orders in the backlogs of `transform`, `avro`, `poison`, `replicated`, `lookup` and `audit`
    #[arg(long, default_value_t = 5_000_000, value_parser = value_parser!(u64).range(100_000..1_000_000_000))]
    records: u64,
    /// Different orders in the backlog of `dedupe`; `dedupe-large` has ten times as many
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(50_000..100_000_000))]
    ids: u64,
    /// Orders in the backlogs of `calls` and `calls-retry`
    #[arg(long, default_value_t = 300_000, value_parser = value_parser!(u64).range(10_000..1_000_000_000))]
    calls: u64,
    /// Dead letters in `letters`
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1_000..1_000_000_000))]
    letters: u64,
    /// Transactions in each run of `postgres`
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(5_000..100_000_000))]
    transactions: u64,
    /// How many of them run at once
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u64).range(1..=90))]
    connections: u64,
    /// Rows in the table of `outbox`
    #[arg(long, default_value_t = 500_000, value_parser = value_parser!(u64).range(1_000..100_000_000))]
    outbox_rows: u64,
    /// Orders in the backlog of `window`
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(50_000..1_000_000_000))]
    window_records: u64,
    /// Orders in the backlog of `rekey-window`
    #[arg(long, default_value_t = 5_000_000, value_parser = value_parser!(u64).range(50_000..1_000_000_000))]
    rekey_records: u64,
    /// The grace of Streams in `rekey-window`, in minutes. With too little, its totals are wrong and the run fails
    #[arg(long, default_value_t = 240)]
    streams_grace: u32,
    /// Orders in the backlog of `join`; `join-large` has five times as many
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(10_000..=100_000_000))]
    join_orders: u64,
    /// Events in the stream of `nexmark`
    #[arg(long, default_value_t = 3_000_000, value_parser = value_parser!(u64).range(10_000..=20_000_000))]
    events: u64,
    /// Rows in the table of `lookup`
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    table_rows: u32,
    /// Keys in the large partition of `restore`
    #[arg(long, default_value_t = 3_000_000, value_parser = value_parser!(u64).range(100_000..1_000_000_000))]
    restored_keys: u64,
    /// Different keys in `keys`
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(50_000..1_000_000_000))]
    keys: u64,
    /// Orders in the base of `growth`; each variant has a share or a multiple of them
    #[arg(long, default_value_t = 1_500_000, value_parser = value_parser!(u64).range(500_000..50_000_000))]
    growth_records: u64,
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
    /// `transform` with one order in ten broken
    Poison,
    /// `transform` on three brokers, with replication 3 and min.insync.replicas 2
    Replicated,
    /// `transform` after dropping repeats, with the ids in durable state
    Dedupe,
    /// The same with ten times the ids; onceflow alone, and one round
    DedupeLarge,
    /// `transform` after an HTTP call of 20 ms for each order; onceflow alone
    Calls,
    /// The same, with one call in a hundred failing once and going through a retry topic
    CallsRetry,
    /// Signed webhooks to ten hosts, with all healthy and with three ill; onceflow alone
    Webhooks,
    /// A backlog under `rate: 50/s`, with three instances that come and go; onceflow alone, and one round
    Rate,
    /// From send to a read_committed reader, at 500 records a second
    Latency,
    /// From kill -9 to the first newer record out
    Recovery,
    /// Memory with nothing to do
    Idle,
    /// Threads, descriptors, memory and CPU of fifty idle stages, their first start and `status`; onceflow alone
    Footprint,
    /// How long a partition's records wait while another one restores its state; onceflow alone
    Restore,
    /// Time and peak memory of `dlt list`; onceflow alone
    Letters,
    /// One database transaction for each order, against pgbench
    Postgres,
    /// Draining a full outbox table, against reading it with COPY
    Outbox,
    /// From a row's insert to a read_committed reader, at 100 rows a second; onceflow alone
    OutboxLatency,
    /// Final counts and sums by customer and minute
    Window,
    /// Final counts and sums by another key than the source's, over a day of history
    RekeyWindow,
    /// `latency` through a repartition and an aggregate with `into`; onceflow alone
    RekeyLatency,
    /// An inner join of orders and their payments within 15 minutes
    Join,
    /// The same with ten times the waiting records; onceflow alone, and one round
    JoinLarge,
    /// Nexmark's queries, beside Flink; one round
    Nexmark,
    /// `transform` with and without a lookup in a large table; onceflow alone
    Lookup,
    /// `transform` with and without `audit: true`, and then the `audit` command; onceflow alone
    Audit,
    /// A running aggregate over many keys, and a restart after kill -9; onceflow alone, and one round
    Keys,
    /// `transform` with ten times the partitions, size, steps or stages, two workers, or poison; onceflow alone
    Growth,
}

impl Kind {
    pub fn admits(self, contender: Contender) -> bool {
        let peers: &[Contender] = match self {
            Kind::Transform | Kind::Poison | Kind::Replicated => {
                &[Contender::Bare, Contender::Streams, Contender::Spring]
            }
            Kind::Avro | Kind::Latency | Kind::Recovery | Kind::Idle => &[Contender::Bare, Contender::Streams],
            Kind::Dedupe => &[Contender::Streams],
            Kind::Window | Kind::RekeyWindow => &[Contender::Streams, Contender::StreamsSuppress],
            Kind::Join => &[Contender::Streams, Contender::Flink],
            Kind::Nexmark => &[Contender::Flink],
            Kind::Postgres => &[Contender::Pgbench],
            Kind::Outbox => &[Contender::Copy],
            _ => &[],
        };
        contender == Contender::Onceflow || peers.contains(&contender)
    }

    pub fn rounds(self, asked: u16) -> u16 {
        // One round of these takes minutes.
        if matches!(self, Kind::DedupeLarge | Kind::JoinLarge | Kind::Nexmark | Kind::Keys | Kind::Rate) {
            1
        } else {
            asked
        }
    }

    /// The workload of which it is a variant, and against which onceflow's figures are set.
    pub fn baseline(self) -> Option<Kind> {
        match self {
            Kind::Avro | Kind::Poison | Kind::Replicated => Some(Kind::Transform),
            Kind::DedupeLarge => Some(Kind::Dedupe),
            Kind::JoinLarge => Some(Kind::Join),
            Kind::CallsRetry => Some(Kind::Calls),
            _ => None,
        }
    }

    /// Does the set-up that all rounds share. The contenders take turns at one workload before they go on to the next.
    pub fn prepare<'a>(self, kafka: &'a Kafka, sizes: Sizes, queries: &[String]) -> Vec<Box<dyn Workload + 'a>> {
        let Sizes { records, ids, calls, .. } = sizes;
        let workload: Box<dyn Workload> = match self {
            Kind::Nexmark => return nexmark::workloads(kafka, sizes.events, queries),
            Kind::Transform | Kind::Replicated => Box::new(transform::Transform::fill(kafka, Format::Json, records)),
            Kind::Avro => Box::new(transform::Transform::fill(kafka, Format::Avro, records)),
            Kind::Poison => Box::new(transform::Transform::fill(kafka, Format::Poisoned, records)),
            Kind::Dedupe => Box::new(dedupe::Dedupe::fill(kafka, ids)),
            Kind::DedupeLarge => Box::new(dedupe::Dedupe::fill(kafka, ids * 10)),
            Kind::Calls => Box::new(calls::Calls::fill(kafka, calls, Failures::None)),
            Kind::CallsRetry => Box::new(calls::Calls::fill(kafka, calls, Failures::OneInAHundred)),
            Kind::Webhooks => Box::new(webhooks::IllHosts(kafka)),
            Kind::Rate => Box::new(webhooks::SharedRate(kafka)),
            Kind::Latency => Box::new(latency::Latency::on_warm(kafka, "transform")),
            Kind::RekeyLatency => Box::new(latency::Latency::on_warm(kafka, "rekey-latency")),
            Kind::Recovery => Box::new(recovery::Recovery(kafka)),
            Kind::Idle => Box::new(idle::Idle(kafka)),
            Kind::Footprint => Box::new(footprint::Footprint(kafka)),
            Kind::Restore => Box::new(restore::Restore { kafka, keys: sizes.restored_keys }),
            Kind::Letters => Box::new(letters::Letters::make(kafka, sizes.letters)),
            Kind::Postgres => Box::new(postgres::Transactions::fill(kafka, sizes.transactions, sizes.connections)),
            Kind::Outbox => Box::new(outbox::Drain::fill(kafka, sizes.outbox_rows)),
            Kind::OutboxLatency => Box::new(outbox::Latency::on_warm(kafka)),
            Kind::Window => Box::new(window::Window::fill(kafka, sizes.window_records)),
            Kind::RekeyWindow => {
                Box::new(rekey_window::RekeyWindow::new(kafka, sizes.rekey_records, sizes.streams_grace))
            }
            Kind::Join => Box::new(join::Join::fill(kafka, sizes.join_orders)),
            Kind::JoinLarge => Box::new(join::Join::fill_large(kafka, sizes.join_orders)),
            Kind::Lookup => Box::new(lookup::Lookup::fill(kafka, records, sizes.table_rows)),
            Kind::Audit => Box::new(audit::Audit::fill(kafka, records)),
            Kind::Keys => Box::new(keys::Keys::fill(kafka, sizes.keys)),
            Kind::Growth => Box::new(growth::Growth::fill(kafka, sizes.growth_records)),
        };
        vec![workload]
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
