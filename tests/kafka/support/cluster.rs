//! Three real brokers on loopback, with three replicas of everything and `min.insync.replicas=2`.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::admin::ResourceSpecifier;
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, Producer};
use tempfile::TempDir;

use super::kafka::java;
use super::topics::patiently;
use super::{Kafka, PATIENCE, block_on, wait_until};

const NODES: usize = 3;
const INTERNAL_TOPICS: [&str; 2] = ["__transaction_state", "__consumer_offsets"];
const PROBE_LIMIT: Duration = Duration::from_secs(2);

/// Those of `onceflow dev`, but for replication.
const SETTINGS: &str = "process.roles=broker,controller
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
log.dirs=data
auto.create.topics.enable=false
default.replication.factor=3
min.insync.replicas=2
offsets.topic.replication.factor=3
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
transaction.state.log.num.partitions=4
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608";

/// Takes a node's folder and a Java command. Any exit of ours closes its standard input, and so ends the node.
const UNTIL_STDIN_CLOSES: &str = r#"trap '' INT HUP
folder=$1; shift; cd "$folder" || exit
"$@" kafka.tools.StorageTool format --cluster-id=b25jZWZsb3ctdGVzdC0wMQ --config kafka.properties >/dev/null
"$@" kafka.Kafka kafka.properties &
read -r _; kill -9 $!; wait; rm -rf "$folder""#;

pub struct Cluster {
    pub kafka: Kafka,
    nodes: Vec<Child>,
}

impl Cluster {
    /// Runs on the jars that `onceflow dev` fetched for `lone`. Returns once a transaction would not have to wait.
    pub fn start(lone: &Kafka, jvm_options: &str) -> Cluster {
        let addresses = free_addresses();
        let (clients, controllers) = addresses.split_at(NODES);
        let voters = Vec::from_iter((1..).zip(controllers).map(|(id, address)| format!("{id}@{address}"))).join(",");
        let nodes = (1..).zip(clients.iter().zip(controllers)).map(|(id, (client, controller))| {
            let listeners = format!("PLAINTEXT://{client},CONTROLLER://{controller}");
            let own = format!("node.id={id}\nlisteners={listeners}\ncontroller.quorum.voters={voters}");
            start_node(&format!("{SETTINGS}\n{own}\n"), &lone.jars, jvm_options)
        });
        let brokers = Vec::from_iter(clients.iter().map(SocketAddr::to_string)).join(",");
        let kafka = Kafka { brokers, secure: None, replicas: NODES as i32, jars: lone.jars.clone(), dev: None };
        let cluster = Cluster { kafka, nodes: nodes.collect() };
        cluster.create_internal_topics();
        cluster.kafka.assert_replicated();
        cluster
    }

    /// Each coordinator creates its topic on first use, and not before all three brokers are up.
    fn create_internal_topics(&self) {
        let settings = [("transactional.id", "warm-up"), ("reconnect.backoff.max.ms", "100")];
        let producer: BaseProducer = self.kafka.client(&settings).create().unwrap();
        wait_until("the cluster takes transactions", || producer.init_transactions(PROBE_LIMIT).is_ok());
        let (reader, mut any_partition) = (self.kafka.reader(&[]), TopicPartitionList::new());
        any_partition.add_partition("warm-up", 0);
        wait_until("the cluster has offsets", || reader.committed_offsets(any_partition.clone(), PROBE_LIMIT).is_ok());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // All at once, or the last would complain of the loss of the first.
        self.nodes.iter_mut().for_each(|node| drop(node.stdin.take()));
        self.nodes.iter_mut().for_each(|node| drop(node.wait()));
    }
}

impl Kafka {
    /// Every topic, Kafka's own too, is in sync on every broker and needs most of them for a write.
    pub fn assert_replicated(&self) {
        let (reader, replicas) = (self.reader(&[]), self.replicas as usize);
        let mut names = Vec::new();
        // A broker hears of a new topic, or of a replica that has caught up, a moment after the controller.
        wait_until(&format!("every topic has {replicas} replicas in sync"), || {
            let cluster = reader.fetch_metadata(None, PATIENCE).unwrap();
            names = Vec::from_iter(cluster.topics().iter().map(|topic| topic.name().to_owned()));
            let mut partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
            INTERNAL_TOPICS.iter().all(|internal| names.iter().any(|name| name == internal))
                && partitions.all(|partition| partition.isr().len() == replicas)
        });
        if replicas > 1 {
            let topics = Vec::from_iter(names.iter().map(|name| ResourceSpecifier::Topic(name)));
            for topic in block_on(self.admin().describe_configs(&topics, &patiently())).unwrap() {
                let topic = topic.unwrap();
                let least = topic.get("min.insync.replicas").and_then(|entry| entry.value.as_deref());
                assert_eq!(least, Some("2"), "min.insync.replicas of {:?}", topic.specifier);
            }
        }
    }
}

/// Two for each node. All are held at once, so that they differ.
fn free_addresses() -> [SocketAddr; 2 * NODES] {
    let held = [(); 2 * NODES].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    held.map(|listener| listener.local_addr().unwrap())
}

fn start_node(settings: &str, jars: &Path, jvm_options: &str) -> Child {
    let folder = TempDir::with_prefix("onceflow-node-").unwrap().keep();
    fs::write(folder.join("kafka.properties"), settings).unwrap();
    Command::new("sh")
        .args(["-c", UNTIL_STDIN_CLOSES, "sh"])
        .arg(folder)
        .arg(java().get_program())
        .args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"])
        .args(jvm_options.split_whitespace())
        .arg("-cp")
        .arg(jars.join("*"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap()
}
