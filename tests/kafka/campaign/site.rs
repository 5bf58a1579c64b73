//! Everything that runs in a campaign, and the chores that go on while it waits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::bank::{self, Customers, FIRST_PARTITIONS, FIRST_PROBE, PAYMENTS};
use super::brokers::Brokers;
use super::faults::INSTANCES;
use super::follower::Follower;
use super::shop::{self, CONFIRMATIONS, ORDERS, Shoppers};
use super::vitals::Vitals;
use super::wire::{Caught, Request};
use crate::support::checker::Id;
use crate::support::postgres::{Database, Postgres};
use crate::support::{Instance, Kafka, Project, Service, now, wait_until};

const REPLAY_EVERY: Duration = Duration::from_secs(4);

pub struct Site {
    pub instances: BTreeMap<&'static str, Instance>,
    /// The operator's `dlt replay`, while it runs.
    pub replay: Option<Instance>,
    pub customers: Option<Customers>,
    pub shoppers: Option<Shoppers>,
    /// Those of the first instance, if it is never restarted.
    pub vitals: Option<Vitals>,
    pub project: Project,
    pub service: Service,
    pub postgres: Postgres,
    pub database: Database,
    pub version: usize,
    pub probes: Id,
    follower: Follower,
    replayed: Instant,
    pub brokers: Brokers,
}

impl Site {
    /// Each payment and order carries `memo`, which the stages keep in their state.
    pub fn start(seed: u64, jars: &Path, memo: &str) -> Site {
        let (brokers, postgres, service) = (Brokers::start(jars), Postgres::private(), Service::new(bank::answer));
        let (kafka, database) = (&brokers.cluster.kafka, postgres.database());
        database.run(bank::SCHEMA);
        for (topic, partitions) in [(PAYMENTS, FIRST_PARTITIONS), (ORDERS, shop::PARTITIONS), (CONFIRMATIONS, 2)] {
            kafka.create_topic(topic, partitions, &[]);
        }
        let project = Project::offline(&bank::topology(0))
            .with_env("KAFKA_BROKERS", &brokers.wired)
            .with_env("DATABASE_URL", &database.url)
            .with_env("SERVICE_URL", &service.url());
        project.run("topics apply topology.yaml").succeeded();
        project.run("database apply topology.yaml").succeeded();
        kafka.assert_replicated();
        let mut site = Site {
            instances: BTreeMap::new(),
            replay: None,
            customers: Some(Customers::start(kafka, seed, memo.to_owned())),
            shoppers: Some(Shoppers::start(kafka, seed, memo.to_owned())),
            vitals: None,
            project,
            service,
            postgres,
            database,
            version: 0,
            probes: 0,
            follower: Follower::start(kafka),
            replayed: Instant::now(),
            brokers,
        };
        INSTANCES.into_iter().for_each(|name| site.launch(name));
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

    /// Returns once a new payment in each partition has passed through all of its stages, and new windows have closed.
    pub fn await_recovery(&mut self) {
        let (partitions, time) = (self.partitions(), now());
        let probes = FIRST_PROBE + self.probes..FIRST_PROBE + self.probes + partitions as Id;
        self.probes += partitions as Id;
        let payments = probes.clone().zip(0..).map(|(id, at)| bank::payment(id, (at, "probe"), 0, ""));
        self.kafka().writer(bank::WRITER).send(PAYMENTS, payments);
        self.wait_for("the payments go on", |site| probes.clone().all(|id| site.follower.has_payment(id)));
        self.wait_for("the windows go on", |site| site.follower.has_windows_since(time));
    }

    /// Returns once each target has this many records, or none has gained any for a minute.
    pub fn settle(&mut self, due: &[(&str, usize)]) {
        let mut last = (usize::MAX, Instant::now());
        self.wait_for("the stages are at rest", |site| {
            let missing = due.iter().map(|(topic, count)| count.saturating_sub(site.follower.count(topic))).sum();
            if missing < last.0 {
                last = (missing, Instant::now());
            }
            missing == 0 || last.1.elapsed() > Duration::from_secs(60)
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
        self.follower.read_on();
        let folder = self.data_folder(INSTANCES[0]);
        if let Some(vitals) = &mut self.vitals {
            vitals.take_if_due(&self.instances[INSTANCES[0]], &folder);
        }
        // One that a fault has made fail is simply run again, as an operator would.
        if let Some(mut replay) = self.replay.take_if(|replay| !replay.is_running()) {
            assert!(matches!(replay.wait().code(), Some(0 | 1)), "the replay has crashed");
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
