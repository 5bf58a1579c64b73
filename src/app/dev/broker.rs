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

use super::error::{DevError, cannot};
use super::ports::reserve;
use super::server::Server;
use super::supervisor::{Launch, PROBE_LIMIT, Shutdown, Supervisor, scratch_folder};
use super::{KAFKA_VERSION, jars, java, properties};
use crate::kafka::settings;

/// These favour a quick start and a small footprint over throughput.
pub const DEFAULT_JVM_OPTIONS: &str = "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

const WARM_UP_NAME: &str = "onceflow-warm-up";

pub struct BrokerOptions {
    /// 0 picks a free one.
    pub port: u16,
    /// Where topics are kept between runs. Without it they go with the broker.
    pub data_dir: Option<PathBuf>,
    pub settings: Vec<(String, String)>,
    pub version: String,
    pub jvm_options: String,
}

impl Default for BrokerOptions {
    fn default() -> Self {
        let (version, jvm_options) = (KAFKA_VERSION.to_owned(), DEFAULT_JVM_OPTIONS.to_owned());
        Self { port: 0, data_dir: None, settings: Vec::new(), version, jvm_options }
    }
}

/// A running broker. It stops when this is dropped or the process dies.
pub struct Broker {
    pub address: SocketAddr,
    pub version: String,
    pub pid: u32,
    pub jars: PathBuf,
    supervisor: Supervisor,
}

impl Broker {
    /// Returns once the broker is ready, or soon after `stop` is set.
    pub fn start(options: &BrokerOptions, stop: &AtomicBool) -> Result<Self, DevError> {
        let java = java::find()?;
        let jars = jars::fetch_once(Server::Kafka, &options.version)?;
        let (address, controller) = {
            // Both are held at once, so that they differ.
            let (clients, controller) = (reserve(Server::Kafka, options.port)?, reserve(Server::Kafka, 0)?);
            (clients.0, controller.0)
        };

        let scratch = scratch_folder(Server::Kafka)?;
        let data = options.data_dir.as_deref().unwrap_or(scratch.path()).join("kafka");
        fs::create_dir_all(&data).map_err(cannot(format!("create {}", data.display())))?;
        let settings = properties::render(address, controller, &data, &options.settings);
        let settings_file = scratch.path().join("kafka.properties").display().to_string();
        fs::write(&settings_file, settings).map_err(cannot("write Kafka's settings"))?;

        let class_path = jars.join("*").display().to_string();
        let run = |class: &[&str]| {
            [&["-cp", &class_path], class, &[&settings_file]].concat().into_iter().map(str::to_owned).collect()
        };
        let cluster_id = format!("--cluster-id={}", random_cluster_id());
        let format = run(&["kafka.tools.StorageTool", "format", &cluster_id, "--config"]);
        let (supervisor, pid) = Supervisor::spawn(Launch {
            server: Server::Kafka,
            java: &java,
            jvm_options: &options.jvm_options,
            preparation: if data.join("meta.properties").exists() { Vec::new() } else { format },
            main: run(&["kafka.Kafka"]),
            scratch,
            stop: if options.data_dir.is_some() { Shutdown::Orderly } else { Shutdown::AtOnce },
        })?;
        let mut broker = Self { address, version: options.version.clone(), pid, jars, supervisor };
        broker.warm_up(stop)?;
        Ok(broker)
    }

    pub fn ensure_running(&mut self) -> Result<(), DevError> {
        self.supervisor.ensure_running()
    }

    /// Each coordinator creates its topic on first use, which would otherwise delay the first transaction.
    fn warm_up(&mut self, stop: &AtomicBool) -> Result<(), DevError> {
        let mut config = settings::blank_settings();
        config.set("bootstrap.servers", self.address.to_string()).set("reconnect.backoff.max.ms", "100");
        let consumer: BaseConsumer =
            config.clone().set("group.id", WARM_UP_NAME).create().map_err(DevError::not_ready(Server::Kafka))?;
        let producer: BaseProducer =
            config.set("transactional.id", WARM_UP_NAME).create().map_err(DevError::not_ready(Server::Kafka))?;
        let mut any_partition = TopicPartitionList::new();
        any_partition.add_partition(WARM_UP_NAME, 0);

        self.supervisor.retry(stop, || producer.init_transactions(PROBE_LIMIT))?;
        self.supervisor.retry(stop, || consumer.committed_offsets(any_partition.clone(), PROBE_LIMIT).map(drop))
    }
}

fn random_cluster_id() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4())
}
