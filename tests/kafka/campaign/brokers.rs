//! Three brokers behind the wire. Their controller is a node of its own, so that two can fail and the third knows it.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::wire::Wire;
use crate::support::Kafka;
use crate::support::cluster::{BROKERS, Cluster};
use crate::support::node::lasting_address;

const JVM: &str = "-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

/// Kafka notices each fault in seconds, so that many fit in a run.
const SETTINGS: &str = "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,WIRED:PLAINTEXT
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
replica.lag.time.max.ms=5000
leader.imbalance.check.interval.seconds=20
group.min.session.timeout.ms=1000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
num.network.threads=2
num.io.threads=4";

pub struct Brokers {
    /// Its `kafka` reaches them directly.
    pub cluster: Cluster,
    pub wire: Wire,
    /// What the instances are given.
    pub wired: String,
    observer: BaseConsumer,
}

impl Brokers {
    pub fn start() -> Brokers {
        let (wire, controller) = (Wire::default(), lasting_address());
        let [direct, behind] = [(); 2].map(|()| [(); BROKERS].map(|()| lasting_address()));
        let fronts = Vec::from_iter((0..BROKERS).map(|at| wire.front(at, behind[at]).to_string()));
        let common = format!("{SETTINGS}\ncontroller.quorum.voters={BROKERS}@{controller}");
        let brokers = (0..BROKERS).map(|at| {
            let listeners = format!("listeners=PLAINTEXT://{},WIRED://", direct[at]);
            let (behind, front) = (behind[at], &fronts[at]);
            format!("{common}\nprocess.roles=broker\nnode.id={at}\n{listeners}{behind}\nadvertised.{listeners}{front}")
        });
        let last =
            format!("{common}\nprocess.roles=controller\nnode.id={BROKERS}\nlisteners=CONTROLLER://{controller}");
        let jars = Kafka::private().jars.clone();
        let cluster = Cluster::of(brokers.chain([last]), &direct, &jars, JVM);
        Brokers { observer: cluster.kafka.reader(&[]), cluster, wire, wired: fronts.join(",") }
    }

    /// The fewest that any partition has, if a broker answers.
    pub fn replicas_in_sync(&self) -> Option<usize> {
        let metadata = self.observer.fetch_metadata(None, Duration::from_secs(1)).ok()?;
        metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.isr().len()).min()
    }
}
