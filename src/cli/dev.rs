//! `onceflow dev`: a private Apache Kafka to work against.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use super::signals;
use crate::dev::{Broker, DEFAULT_JVM_OPTIONS, DevError, KAFKA_VERSION, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The port to listen on, on loopback; 0 picks a free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// Keep the topics in this folder, instead of removing them on exit
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A broker setting; `listeners` adds to the built-in ones
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Options for the broker's JVM
    #[arg(long, value_name = "OPTIONS", default_value = DEFAULT_JVM_OPTIONS, allow_hyphen_values = true)]
    jvm_options: String,
    /// Once ready, print one JSON line: brokers, the broker's pid and the folder of its jars
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { port, data_dir, settings, jvm_options, json } = args;
    let stop = signals::stop_flag()?;
    let mut broker = match Broker::start(&Options { port, data_dir, settings, jvm_options }, &stop) {
        Err(DevError::Interrupted) => return Ok(()),
        started => started?,
    };
    let ready = if json {
        serde_json::json!({"brokers": broker.address, "pid": broker.pid, "jars": broker.jars.to_string_lossy()})
            .to_string()
    } else {
        format!("Apache Kafka {KAFKA_VERSION} is listening on {}. Ctrl-C stops it.", broker.address)
    };
    writeln!(io::stdout(), "{ready}")?;
    while !stop.load(Ordering::Relaxed) {
        broker.ensure_running()?;
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as num.partitions=6")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
