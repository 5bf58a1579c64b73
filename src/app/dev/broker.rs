//! Starts the broker and waits until a transaction would not have to.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer};

use super::error::{DevError, cannot, not_ready};
use super::ports::reserve;
use super::server::KAFKA;
use super::supervisor::{Launch, PROBE_LIMIT, Supervisor, scratch_folder};
use super::{KAFKA_VERSION, jars, java, properties};
use crate::kafka::settings;

/// These favour a quick start and a small footprint over throughput.
const DEFAULT_JVM_OPTIONS: &str = "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

const WARM_UP_NAME: &str = "onceflow-warm-up";

#[derive(clap::Args)]
pub struct BrokerOptions {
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
}

impl Default for BrokerOptions {
    fn default() -> Self {
        let jvm_options = DEFAULT_JVM_OPTIONS.to_owned();
        Self { port: 0, data_dir: None, settings: Vec::new(), kafka_version: None, jvm_options }
    }
}

/// A running broker. It stops when this is dropped or the process dies.
pub struct Broker {
    pub address: SocketAddr,
    pub version: String,
    pub jars: PathBuf,
    pub supervisor: Supervisor,
}

impl Broker {
    /// Returns once the broker is ready, or soon after `stop` is set.
    pub fn start(options: &BrokerOptions, stop: &AtomicBool) -> Result<Self, DevError> {
        let java = java::find()?;
        let version = options.kafka_version.as_deref().unwrap_or(KAFKA_VERSION).to_owned();
        let release = format!("-Dkafka.version={version}");
        // Kafka 3 brings a second logger, and would then log nothing.
        let maven_args = ["dependency:copy-dependencies", "-DexcludeArtifactIds=slf4j-reload4j", &release];
        let jars = jars::fetch_once(KAFKA, &version, &maven_args)?;
        // Both ports are held until the end of this statement, so that they differ.
        let (address, controller) = (reserve(KAFKA, options.port)?.0, reserve(KAFKA, 0)?.0);

        let scratch = scratch_folder(KAFKA)?;
        let data = options.data_dir.as_deref().unwrap_or(scratch.path()).join("kafka");
        fs::create_dir_all(&data).map_err(cannot(format!("create {}", data.display())))?;
        let settings = properties::render(address, controller, &data, &options.settings);
        let settings_file = scratch.path().join("kafka.properties").display().to_string();
        fs::write(&settings_file, settings).map_err(cannot("write Kafka's settings"))?;

        let class_path = jars.join("*").display().to_string();
        let run = |class: &[&str]| {
            [&["-cp", &class_path], class, &[&settings_file]].concat().into_iter().map(str::to_owned).collect()
        };
        let cluster_id = format!("--cluster-id={}", BASE64_URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4()));
        let format = run(&["kafka.tools.StorageTool", "format", &cluster_id, "--config"]);
        let supervisor = Supervisor::spawn(Launch {
            server: KAFKA,
            java: &java,
            jvm_options: &options.jvm_options,
            preparation: if data.join("meta.properties").exists() { Vec::new() } else { format },
            main: run(&["kafka.Kafka"]),
            scratch,
            keeps_data: options.data_dir.is_some(),
        })?;
        let mut broker = Self { address, version, jars, supervisor };
        broker.warm_up(stop)?;
        Ok(broker)
    }

    /// Each coordinator creates its topic on first use, which would otherwise delay the first transaction.
    fn warm_up(&mut self, stop: &AtomicBool) -> Result<(), DevError> {
        let mut config = settings::blank_settings();
        config.set("bootstrap.servers", self.address.to_string()).set("reconnect.backoff.max.ms", "100");
        let consumer: BaseConsumer = config.clone().set("group.id", WARM_UP_NAME).create().map_err(not_ready(KAFKA))?;
        let producer: BaseProducer = config.set("transactional.id", WARM_UP_NAME).create().map_err(not_ready(KAFKA))?;
        let mut any_partition = TopicPartitionList::new();
        any_partition.add_partition(WARM_UP_NAME, 0);

        self.supervisor.retry(stop, || producer.init_transactions(PROBE_LIMIT))?;
        self.supervisor.retry(stop, || consumer.committed_offsets(any_partition.clone(), PROBE_LIMIT).map(drop))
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
