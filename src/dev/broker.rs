//! Starts the broker and waits until a transaction would not have to.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, TopicPartitionList};
use tempfile::TempDir;

use super::error::{DevError, cannot};
use super::supervisor::{Launch, Stop, Supervisor};
use super::{jars, java, properties};

/// These favour a quick start and a small footprint over throughput.
pub const DEFAULT_JVM_OPTIONS: &str = "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

const START_LIMIT: Duration = Duration::from_secs(180);
const PROBE_LIMIT: Duration = Duration::from_secs(2);
const WARM_UP_NAME: &str = "onceflow-warm-up";

pub struct Options {
    /// 0 picks a free one.
    pub port: u16,
    /// Where topics are kept between runs. Without it they go with the broker.
    pub data_dir: Option<PathBuf>,
    pub settings: Vec<(String, String)>,
    pub jvm_options: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { port: 0, data_dir: None, settings: Vec::new(), jvm_options: DEFAULT_JVM_OPTIONS.to_owned() }
    }
}

/// A running broker. It stops when this is dropped or the process dies.
pub struct Broker {
    pub address: SocketAddr,
    pub pid: u32,
    pub jars: PathBuf,
    supervisor: Supervisor,
}

impl Broker {
    /// Returns once the broker is ready, or soon after `stop` is set.
    pub fn start(options: &Options, stop: &AtomicBool) -> Result<Self, DevError> {
        let java = java::find()?;
        let jars = jars::fetch_once()?;
        let (address, controller) = {
            // Both are held at once, so that they differ.
            let (clients, controller) = (reserve(options.port)?, reserve(0)?);
            (clients.0, controller.0)
        };

        let scratch = TempDir::with_prefix("onceflow-kafka-").map_err(cannot("create a temporary folder"))?;
        let data = options.data_dir.as_deref().unwrap_or(scratch.path()).join("kafka");
        fs::create_dir_all(&data).map_err(cannot(format!("create {}", data.display())))?;
        let properties = properties::render(address, controller, &data, &options.settings);
        fs::write(scratch.path().join("kafka.properties"), properties).map_err(cannot("write Kafka's settings"))?;

        let launch = Launch {
            java: &java,
            jvm_options: &options.jvm_options,
            jars: &jars,
            scratch,
            new_cluster_id: (!data.join("meta.properties").exists()).then(random_cluster_id),
            stop: if options.data_dir.is_some() { Stop::Orderly } else { Stop::AtOnce },
        };
        let mut supervisor = Supervisor::spawn(launch).map_err(cannot("run sh"))?;
        let pid = supervisor.broker_pid().ok_or_else(|| DevError::Ended(supervisor.end_of_log()))?;
        let mut broker = Self { address, pid, jars, supervisor };
        broker.warm_up(stop)?;
        Ok(broker)
    }

    pub fn ensure_running(&mut self) -> Result<(), DevError> {
        if self.supervisor.has_ended() { Err(DevError::Ended(self.supervisor.end_of_log())) } else { Ok(()) }
    }

    /// Each coordinator creates its topic on first use, which would otherwise delay the first transaction.
    fn warm_up(&mut self, stop: &AtomicBool) -> Result<(), DevError> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address.to_string()).set("reconnect.backoff.max.ms", "100");
        let consumer: BaseConsumer =
            config.clone().set("group.id", WARM_UP_NAME).create().map_err(DevError::NotReady)?;
        let producer: BaseProducer =
            config.set("transactional.id", WARM_UP_NAME).create().map_err(DevError::NotReady)?;
        let mut any_partition = TopicPartitionList::new();
        any_partition.add_partition(WARM_UP_NAME, 0);

        self.retry(stop, || producer.init_transactions(PROBE_LIMIT))?;
        self.retry(stop, || consumer.committed_offsets(any_partition.clone(), PROBE_LIMIT).map(drop))
    }

    fn retry(&mut self, stop: &AtomicBool, probe: impl Fn() -> KafkaResult<()>) -> Result<(), DevError> {
        let started = Instant::now();
        while let Err(error) = probe() {
            self.ensure_running()?;
            if stop.load(Ordering::Relaxed) {
                return Err(DevError::Interrupted);
            }
            if started.elapsed() > START_LIMIT {
                return Err(DevError::NotReady(error));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}

fn reserve(port: u16) -> Result<(SocketAddr, TcpListener), DevError> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(DevError::PortTaken(port)),
        other => other.map_err(cannot(format!("listen on port {port}"))),
    }
}

fn random_cluster_id() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4())
}
