//! `onceflow dev`: a private Apache Kafka, and a schema registry, to work against.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::signals;
use crate::app::dev::{
    APICURIO_VERSION, Broker, BrokerOptions, DEFAULT_JVM_OPTIONS, DevError, KAFKA_VERSION, Registry,
};

#[derive(clap::Args)]
pub struct DevArgs {
    /// The port to listen on, on loopback; 0 picks a free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// Keep the topics in this folder, instead of removing them on exit
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A broker setting; `listeners` adds to the built-in ones
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// The release of Apache Kafka to run, 3.9.0 or later [default: the one that onceflow is tested on]
    #[arg(long, value_name = "VERSION", env = "ONCEFLOW_KAFKA_VERSION", value_parser = version)]
    kafka_version: Option<String>,
    /// Options for the broker's JVM
    #[arg(long, value_name = "OPTIONS", default_value = DEFAULT_JVM_OPTIONS, allow_hyphen_values = true)]
    jvm_options: String,
    /// Also run a schema registry: Apicurio, which keeps its schemas in memory
    #[arg(long)]
    registry: bool,
    /// The registry's port, on loopback; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8081, requires = "registry")]
    registry_port: u16,
    /// Run the registry alone, beside a Kafka of your own
    #[arg(long, requires = "registry", conflicts_with_all = ["port", "data_dir", "settings", "jvm_options"])]
    no_broker: bool,
    /// Once ready, print one JSON line: brokers, pid and jars of the broker; registry and `registryPid`
    #[arg(long)]
    json: bool,
}

pub fn run(args: DevArgs) -> anyhow::Result<()> {
    let (json, stop) = (args.json, signals::stop_flag()?);
    let mut servers = match Servers::start(args, &stop) {
        Err(DevError::Interrupted(_)) => return Ok(()),
        started => started?,
    };
    writeln!(io::stdout(), "{}", if json { servers.as_json() } else { servers.in_words() })?;
    while !stop.load(Ordering::Relaxed) {
        servers.ensure_running()?;
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

struct Servers {
    broker: Option<Broker>,
    registry: Option<Registry>,
}

impl Servers {
    fn start(args: DevArgs, stop: &AtomicBool) -> Result<Self, DevError> {
        let DevArgs { port, data_dir, settings, kafka_version, jvm_options, .. } = args;
        let version = kafka_version.unwrap_or_else(|| KAFKA_VERSION.to_owned());
        let options = BrokerOptions { port, data_dir, settings, version, jvm_options };
        let mut registry = args.registry.then(|| Registry::launch(args.registry_port)).transpose()?;
        let broker = (!args.no_broker).then(|| Broker::start(&options, stop)).transpose()?;
        registry.iter_mut().try_for_each(|registry| registry.wait_until_ready(stop))?;
        Ok(Self { broker, registry })
    }

    fn ensure_running(&mut self) -> Result<(), DevError> {
        self.broker.iter_mut().try_for_each(Broker::ensure_running)?;
        self.registry.iter_mut().try_for_each(Registry::ensure_running)
    }

    fn as_json(&self) -> String {
        let mut ready = match &self.broker {
            Some(Broker { address, pid, jars, .. }) => {
                json!({"brokers": address, "pid": pid, "jars": jars.to_string_lossy()})
            }
            None => json!({}),
        };
        if let Some(Registry { url, pid, .. }) = &self.registry {
            ready["registry"] = json!(url);
            ready["registryPid"] = json!(pid);
        }
        ready.to_string()
    }

    fn in_words(&self) -> String {
        let broker = self
            .broker
            .iter()
            .map(|Broker { address, version, .. }| format!("Apache Kafka {version} is listening on {address}."));
        let registry = self.registry.iter().map(|Registry { url, .. }| {
            format!("Apicurio Registry {APICURIO_VERSION} is at {url} and keeps its schemas in memory, until it stops.")
        });
        let lines: Vec<String> = broker.chain(registry).collect();
        format!("{} Ctrl-C stops {}.", lines.join("\n"), if lines.len() == 1 { "it" } else { "both" })
    }
}

fn version(text: &str) -> Result<String, &'static str> {
    let is_release = text.split('.').count() == 3 && text.split('.').all(|part| part.parse::<u8>().is_ok());
    is_release.then(|| text.to_owned()).ok_or("write it as three numbers, such as 3.9.1")
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as num.partitions=6")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
