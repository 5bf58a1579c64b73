//! Everything that runs in a campaign, and the chores that go on while it waits.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::bank::{self, BALANCES, Customers, FIRST_PARTITIONS, FIRST_PROBE, PAYMENTS};
use super::brokers::Brokers;
use super::wire::{Caught, Request};
use crate::support::checker::Id;
use crate::support::postgres::{Database, Postgres};
use crate::support::{Instance, Kafka, Project, Service, wait_until};

const REPLAY_EVERY: Duration = Duration::from_secs(4);

pub struct Site {
    pub instances: BTreeMap<&'static str, Instance>,
    /// The operator's `dlt replay`, while it runs.
    pub replay: Option<Instance>,
    pub customers: Option<Customers>,
    pub project: Project,
    pub service: Service,
    pub postgres: Postgres,
    pub database: Database,
    pub version: usize,
    pub probes: Id,
    /// What a reader of the balances has seen while the faults struck.
    pub seen: HashSet<Id>,
    follower: BaseConsumer,
    replayed: Instant,
    pub brokers: Brokers,
}

impl Site {
    pub fn start(seed: u64, instances: &[&'static str]) -> Site {
        let (brokers, postgres, service) = (Brokers::start(), Postgres::private(), Service::new(bank::answer));
        let (kafka, database) = (&brokers.cluster.kafka, postgres.database());
        database.run(bank::SCHEMA);
        kafka.create_topic(PAYMENTS, FIRST_PARTITIONS, &[]);
        let project = Project::offline(&bank::topology(0))
            .with_env("KAFKA_BROKERS", &brokers.wired)
            .with_env("DATABASE_URL", &database.url)
            .with_env("SERVICE_URL", &service.url());
        project.run("topics apply topology.yaml").succeeded();
        kafka.assert_replicated();
        let (follower, mut partitions) = (kafka.reader(&[("fetch.wait.max.ms", "500")]), TopicPartitionList::new());
        partitions.add_partition_range(BALANCES, 0, FIRST_PARTITIONS - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        follower.assign(&partitions).unwrap();
        let mut site = Site {
            instances: BTreeMap::new(),
            replay: None,
            customers: Some(Customers::start(kafka, seed)),
            project,
            service,
            postgres,
            database,
            version: 0,
            probes: 0,
            seen: HashSet::new(),
            follower,
            replayed: Instant::now(),
            brokers,
        };
        instances.iter().for_each(|name| site.launch(name));
        site
    }

    pub fn kafka(&self) -> &Kafka {
        &self.brokers.cluster.kafka
    }

    pub fn partitions(&self) -> i32 {
        self.customers.as_ref().unwrap().partitions.load(Ordering::Relaxed)
    }

    pub fn launch(&mut self, name: &'static str) {
        let line = format!("run topology.yaml --create-topics --instance {name} --data-dir data/{name}");
        self.instances.insert(name, self.project.start(&line));
    }

    pub fn data_folder(&self, name: &str) -> PathBuf {
        self.project.path().join("data").join(name)
    }

    pub fn kill(&mut self, name: &str) {
        self.instances.remove(name).unwrap().kill9();
    }

    pub fn stop(&mut self, name: &str) {
        // One that has only just been started may not yet handle the signal.
        self.wait_for("the instance has started", |site| site.instances[name].log().contains("task started"));
        let mut instance = self.instances.remove(name).unwrap();
        let ended = instance.terminate();
        assert!(ended.success(), "instance {name} failed as it stopped: {ended}");
    }

    pub fn write_next_version(&mut self) {
        self.version += 1;
        let next = self.project.write("next.yaml", bank::topology(self.version));
        fs::rename(next, self.project.path().join("topology.yaml")).unwrap();
    }

    #[track_caller]
    pub fn catch(&mut self, request: Request, client: &str) -> Caught {
        let trap = self.brokers.wire.catch(request, client);
        self.sprung(&trap)
    }

    #[track_caller]
    pub fn sprung(&mut self, trap: &Receiver<Caught>) -> Caught {
        let mut caught = None;
        self.wait_for("the request is sent", |_| {
            caught = trap.recv_timeout(Duration::from_millis(200)).ok();
            caught.is_some()
        });
        caught.unwrap()
    }

    /// Returns once a new payment in each partition has passed through both stages.
    pub fn await_recovery(&mut self) {
        let partitions = self.partitions();
        let probes = FIRST_PROBE + self.probes..FIRST_PROBE + self.probes + partitions as Id;
        self.probes += partitions as Id;
        self.kafka().send(PAYMENTS, probes.clone().zip(0..).map(|(id, at)| bank::payment(id, at, "probe")));
        self.wait_for("the stages have recovered", |site| probes.clone().all(|id| site.seen.contains(&id)));
    }

    /// Returns once this many payments have come out, or none has for a minute.
    pub fn settle(&mut self, sent: u64) {
        let mut last = (self.seen.len(), Instant::now());
        self.wait_for("the stages are at rest", |site| {
            if site.seen.len() > last.0 {
                last = (site.seen.len(), Instant::now());
            }
            last.0 as u64 >= sent || last.1.elapsed() > Duration::from_secs(60)
        });
    }

    pub fn pass(&mut self, time: Duration) {
        let began = Instant::now();
        self.wait_for("the time has passed", |_| began.elapsed() > time);
    }

    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut holds: impl FnMut(&Site) -> bool) {
        wait_until(what, || {
            self.do_chores();
            holds(self)
        });
    }

    fn do_chores(&mut self) {
        for (name, instance) in &mut self.instances {
            assert!(instance.is_running(), "instance {name} has exited, and would need a person");
        }
        while let Some(polled) = self.follower.poll(Duration::ZERO) {
            let Ok(message) = polled else { continue };
            let balance: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
            assert!(self.seen.insert(balance["id"].as_u64().unwrap()), "repeated: {balance}");
        }
        // One that a fault has made fail is simply run again, as an operator would.
        if self.replay.take_if(|replay| !replay.is_running()).is_some() {
            self.replayed = Instant::now();
        }
        if self.replay.is_none() && self.replayed.elapsed() > REPLAY_EVERY {
            self.replay = Some(self.project.start("dlt replay topology.yaml --stage book --yes"));
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            for (id, node) in self.brokers.cluster.nodes.iter().enumerate() {
                let log = node.log();
                let end = Vec::from_iter(log.lines().filter(|line| line.contains("ERROR")).rev().take(10));
                eprintln!("--- the last errors of node {id}, newest first ---\n{}", end.join("\n"));
            }
        }
    }
}
