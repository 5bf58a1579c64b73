//! Three brokers behind the wire. Their controller is a node of its own, so that two can fail and the third knows it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::peers::Peers;
use super::wire::Wire;
use crate::support::cluster::{BROKERS, Cluster};
use crate::support::node::lasting_address;
use crate::support::read_frame;

const JVM: &str = "-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

/// Kafka notices each fault in seconds, so that many fit in a run.
const SETTINGS: &str =
    "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,WIRED:PLAINTEXT,PEERS:PLAINTEXT
inter.broker.listener.name=PEERS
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
    pub peers: Peers,
    direct: [SocketAddr; BROKERS],
    observer: BaseConsumer,
}

impl Brokers {
    pub fn start(jars: &Path) -> Brokers {
        let (wire, peers, controller) = (Wire::default(), Peers::default(), lasting_address());
        let [direct, behind, inner] = [(); 3].map(|()| [(); BROKERS].map(|()| lasting_address()));
        let fronts = Vec::from_iter((0..BROKERS).map(|at| wire.front(at, behind[at]).to_string()));
        let voter = peers.front(BROKERS, controller);
        let common = format!("{SETTINGS}\ncontroller.quorum.voters={BROKERS}@{voter}");
        let brokers = (0..BROKERS).map(|at| {
            let listeners =
                |wired: &str, peer| format!("listeners=PLAINTEXT://{},WIRED://{wired},PEERS://{peer}", direct[at]);
            let own = listeners(&behind[at].to_string(), inner[at]);
            let advertised = listeners(&fronts[at], peers.front(at, inner[at]));
            format!("{common}\nprocess.roles=broker\nnode.id={at}\n{own}\nadvertised.{advertised}")
        });
        let listeners = format!("listeners=CONTROLLER://{controller}\nadvertised.listeners=CONTROLLER://{voter}");
        let last = format!("{common}\nprocess.roles=controller\nnode.id={BROKERS}\n{listeners}");
        let cluster = Cluster::of(brokers.chain([last]), &direct, jars, JVM);
        Brokers { observer: cluster.kafka.reader(&[]), cluster, wire, wired: fronts.join(","), peers, direct }
    }

    /// How many brokers this one believes to be alive, if it answers. A client library cannot be told which broker to ask.
    pub fn known_to(&self, broker: usize) -> Option<usize> {
        // Version 4 of Metadata, with no client id and no topics.
        const REQUEST: [u8; 19] = [0, 0, 0, 15, 0, 3, 0, 4, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0];
        let mut stream = TcpStream::connect(self.direct[broker]).ok()?;
        stream.write_all(&REQUEST).ok()?;
        // The count follows the length, the correlation id and the throttle time.
        Some(read_frame(&mut stream).ok()?[15].into())
    }

    /// The fewest that any partition has, if a broker answers.
    pub fn replicas_in_sync(&self) -> Option<usize> {
        let metadata = self.observer.fetch_metadata(None, Duration::from_secs(1)).ok()?;
        metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.isr().len()).min()
    }
}
