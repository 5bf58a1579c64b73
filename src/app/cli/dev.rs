//! `onceflow dev`: a private Apache Kafka, and a schema registry, to work against.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::{output, signals};
use crate::app::dev::{APICURIO_VERSION, Broker, BrokerOptions, DevError, Registry};

#[derive(clap::Args)]
pub struct DevArgs {
    #[command(flatten)]
    broker: BrokerOptions,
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
    match serve(&args, &*signals::stop_flag()?) {
        Err(error) if matches!(error.downcast_ref(), Some(DevError::Interrupted(_))) => Ok(()),
        ended => ended,
    }
}

fn serve(args: &DevArgs, stop: &AtomicBool) -> anyhow::Result<()> {
    let mut registry = args.registry.then(|| Registry::launch(args.registry_port)).transpose()?;
    let mut broker = (!args.no_broker).then(|| Broker::start(&args.broker, stop)).transpose()?;
    let (mut ready, mut lines) = (json!({}), Vec::new());
    if let Some(Broker { address, version, jars, supervisor }) = &broker {
        ready = json!({"brokers": address, "pid": supervisor.pid, "jars": jars.to_string_lossy()});
        lines.push(format!("Apache Kafka {version} is listening on {address}."));
    }
    if let Some(registry) = &mut registry {
        registry.wait_until_ready(stop)?;
        ready["registry"] = json!(registry.url);
        ready["registryPid"] = json!(registry.supervisor.pid);
        let place = format!("Apicurio Registry {APICURIO_VERSION} is at {}", registry.url);
        lines.push(format!("{place} and keeps its schemas in memory, until it stops."));
    }
    let in_words = format!("{} Ctrl-C stops {}.", lines.join("\n"), if lines.len() == 1 { "it" } else { "both" });
    output::line(if args.json { ready.to_string() } else { in_words })?;
    while !stop.load(Ordering::Relaxed) {
        broker.iter_mut().try_for_each(|broker| broker.supervisor.ensure_running())?;
        registry.iter_mut().try_for_each(|registry| registry.supervisor.ensure_running())?;
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
