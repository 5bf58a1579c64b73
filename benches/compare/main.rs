//! Runs onceflow and its peers in turn on one real broker. `docs/benchmarks.md` gives the method.

mod avro_orders;
mod backlog;
#[path = "../peers/bare/mod.rs"]
mod bare;
mod contender;
mod database;
mod follower;
mod job;
mod odd_orders;
mod report;
mod results;
mod service;
mod source;
#[path = "../../tests/kafka/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the benchmarks need only part of the tests' harness")]
mod support;
mod traffic;
mod warm_up;
mod workloads;

use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum, value_parser};

use contender::Contender;
use report::Report;
use results::Results;
use support::Kafka;
use support::cluster::Cluster;
use workloads::{Kind, Sizes};

// The bare loop gets the same allocator as onceflow, for Rust and for librdkafka.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The defaults of `onceflow dev` leave out the optimising compiler, which would make the broker the bottleneck.
const BROKER_JVM: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC";

/// Compares onceflow with its peers on real Kafka. `scripts/bench micro` runs the micro-benchmarks instead.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Args {
    /// [default: all]
    workloads: Vec<Kind>,
    /// Who runs, separated by commas
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "onceflow,bare,streams,streams-suppress,spring,flink,pgbench,copy"
    )]
    contenders: Vec<Contender>,
    #[command(flatten)]
    sizes: Sizes,
    /// Which queries `nexmark` runs, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_parser = workloads::nexmark::query_names())]
    queries: Vec<String>,
    /// How often each contender runs each workload
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The JSON file in which these workloads' figures are replaced [default: target/bench.json]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the bare loop
    #[arg(long, hide = true)]
    bare_loop: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if args.bare_loop {
        return bare::run();
    }
    if !args.bench {
        return Ok(());
    }
    let admitted = |kind: Kind| args.contenders.iter().copied().filter(move |&contender| kind.admits(contender));
    let mut kinds = if args.workloads.is_empty() { Kind::value_variants() } else { &args.workloads }.to_vec();
    kinds.retain(|&kind| admitted(kind).next().is_some());
    anyhow::ensure!(!kinds.is_empty(), "none of these contenders runs any of these workloads");
    let file = args.results.unwrap_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench.json"));
    let mut results = Results::open(&file)?;
    for contender in args.contenders.iter().filter(|&&contender| kinds.iter().any(|kind| kind.admits(contender))) {
        contender.build()?;
    }
    let kafka = Kafka::start([format!("--jvm-options={BROKER_JVM}").as_str()]);
    let mut report = Report::new(args.sizes);
    for kind in kinds {
        let cluster = (kind == Kind::Replicated).then(|| Cluster::start(&kafka.jars, BROKER_JVM));
        let (kafka, mut turns) = (cluster.as_ref().map_or(&kafka, |it| &it.kafka), Vec::from_iter(admitted(kind)));
        for workload in kind.prepare(kafka, args.sizes, &args.queries) {
            for round in 1..=kind.rounds(args.rounds) {
                for &contender in &turns {
                    eprint!("{kind}, round {round}, {contender}: ");
                    let measures = workload.run(contender);
                    eprintln!("{}", measures.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
                    report.add(kind, contender, &measures);
                }
                // Nobody always goes first, when the broker is coldest.
                turns.rotate_left(1);
            }
            // Now, so that a later workload's failure does not cost this one's figures.
            results.update(&report)?;
        }
        if kind == Kind::Nexmark {
            report.add_geometric_means(kind);
            results.update(&report)?;
        }
    }
    print!("{report}");
    println!("\nEvery run's output was verified. All figures are in {}.", file.display());
    Ok(())
}
