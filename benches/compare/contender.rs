//! Who is compared. To add a peer, add a variant and say how it is built and started.

use std::fmt;
use std::process::Command;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde::Serialize;

use crate::support::ONCEFLOW;
use crate::support::kafka::java;

const BENCHES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// The release binary on an ordinary topology file
    Onceflow,
    /// A hand-written loop on rdkafka, with typed serde_json or apache-avro
    Bare,
    /// Kafka Streams with exactly_once_v2
    Streams,
}

impl Contender {
    pub fn build(self) -> anyhow::Result<()> {
        match self {
            Contender::Onceflow | Contender::Bare => Ok(()),
            Contender::Streams => build_with_maven("streams"),
        }
    }

    /// `topology` names a file in `benches/topologies`.
    /// Each learns its topics from the variables that [`crate::job::Job::start`] sets.
    pub fn command(self, topology: &str) -> Command {
        let mut command;
        match self {
            Contender::Onceflow => {
                command = Command::new(ONCEFLOW);
                command.args(["run", &format!("{BENCHES}/topologies/{topology}.yaml")]);
                command.args(["--create-topics", "--data-dir", "data"]);
            }
            Contender::Bare => {
                command = Command::new(std::env::current_exe().unwrap());
                command.arg("--bare-loop");
            }
            Contender::Streams => {
                let built = format!("{BENCHES}/peers/streams/target");
                command = java();
                command.args(["-Xmx512m", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
                // Avro loads generated classes only from the packages that it is told of.
                command.arg("-Dorg.apache.avro.SERIALIZABLE_PACKAGES=shop");
                command.args(["-cp", &format!("{built}/classes:{built}/dependency/*"), "onceflow.bench.Transform"]);
                command.arg(topology);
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

fn build_with_maven(peer: &str) -> anyhow::Result<()> {
    let maven = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"])
        .current_dir(format!("{BENCHES}/peers/{peer}"))
        .output()
        .context("cannot run mvn")?;
    ensure!(maven.status.success(), "cannot build the {peer} peer:\n{}", String::from_utf8_lossy(&maven.stdout));
    Ok(())
}
