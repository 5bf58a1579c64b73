//! Who is compared. To add a peer, add a variant and say how it is built and started.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde::Serialize;

use crate::support::binary;
use crate::support::kafka::java;

pub const BENCHES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// The release binary on an ordinary topology file
    Onceflow,
    /// A hand-written loop on rdkafka, with typed serde_json or apache-avro
    Bare,
    /// Kafka Streams with exactly_once_v2
    Streams,
    /// The same with `suppress` and the record cache, in `window` and `rekey-window`
    StreamsSuppress,
    /// Spring Kafka with a batch listener, and a transaction for each poll
    Spring,
    /// Flink SQL with state on the heap, and a checkpoint a second
    Flink,
    /// PostgreSQL's own benchmark, in `postgres`
    Pgbench,
    /// PostgreSQL's COPY, in `outbox`
    Copy,
}

impl Contender {
    pub fn build(self) -> anyhow::Result<()> {
        match self {
            Contender::Streams | Contender::StreamsSuppress => build_with_maven("java", "streams"),
            Contender::Spring => build_with_maven("java", "spring"),
            Contender::Flink => build_with_maven("flink", "flink"),
            _ => Ok(()),
        }
    }

    /// `topology` names a file in `benches/topologies`, and Flink's in `benches/peers/flink/queries`.
    /// Each learns its topics from the variables that [`crate::job::Job::start`] sets.
    pub fn command(self, topology: &str) -> Command {
        let mut command;
        match self {
            Contender::Onceflow => command = onceflow_run(&topology_file(topology)),
            Contender::Bare => {
                command = Command::new(std::env::current_exe().unwrap());
                command.arg("--bare-loop");
            }
            Contender::Streams | Contender::StreamsSuppress => {
                command = jvm("java", "streams", "512m");
                // Avro loads generated classes only from the packages that it is told of.
                command.arg("-Dorg.apache.avro.SERIALIZABLE_PACKAGES=shop");
                command.args(["onceflow.bench.StreamsPeer", topology, &self.to_string()]);
            }
            Contender::Spring => {
                command = jvm("java", "spring", "512m");
                command.arg("onceflow.bench.SpringPeer");
            }
            Contender::Flink => command = flink(&[format!("{BENCHES}/peers/flink/queries/{topology}.sql")]),
            Contender::Pgbench | Contender::Copy => {
                unreachable!("{self} reads no topic, so its workload starts it")
            }
        }
        command
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A subcommand on a file in `benches/topologies`.
pub fn onceflow(subcommand: &[&str], topology: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(subcommand).arg(topology_file(topology));
    command
}

pub fn onceflow_run(file: &Path) -> Command {
    let mut command = Command::new(binary());
    command.arg("run").arg(file).args(["--create-topics", "--data-dir", "data"]);
    command
}

fn topology_file(topology: &str) -> PathBuf {
    format!("{BENCHES}/topologies/{topology}.yaml").into()
}

/// Runs these files of SQL as one.
pub fn flink(files: &[String]) -> Command {
    let mut command = jvm("flink", "flink", "3g");
    command.args(["java.util", "java.lang"].map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")));
    // Flink unpacks jars there, and a kill would leave them behind.
    command.arg("-Djava.io.tmpdir=.");
    command.arg("onceflow.bench.FlinkPeer").args(files);
    command
}

/// `project` is a folder in `benches/peers`. `peer` names an execution in its pom, and the folder of jars that it fills.
fn jvm(project: &str, peer: &str, heap: &str) -> Command {
    let (mut command, built) = (java(), format!("{BENCHES}/peers/{project}/target"));
    command.args([&format!("-Xmx{heap}"), "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
    command.args(["-cp", &format!("{built}/classes:{built}/{peer}/*")]);
    command
}

fn build_with_maven(project: &str, peer: &str) -> anyhow::Result<()> {
    let maven = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "compile", &format!("dependency:copy-dependencies@{peer}")])
        // Flink's pom leaves the engine out unless it is asked for.
        .arg(format!("-Dpeer={peer}"))
        .current_dir(format!("{BENCHES}/peers/{project}"))
        .output()
        .context("cannot run mvn")?;
    ensure!(maven.status.success(), "cannot build the {peer} peer:\n{}", String::from_utf8_lossy(&maven.stdout));
    Ok(())
}
