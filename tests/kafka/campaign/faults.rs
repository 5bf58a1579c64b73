//! What goes wrong. Most faults wait for a request of a transaction, and strike while it is on its way.

use std::fs;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::bank::PAYMENTS;
use super::site::Site;
use super::wire::{Caught, Fate, Request, Weather};
use crate::support::cluster::BROKERS;

pub const INSTANCES: [&str; 3] = ["a", "b", "c"];
const EXTRA_INSTANCE: &str = "d";
const OPERATOR: &str = "bank.book.replay";
const RELAY: &str = "bank.advise.relay";
const OF_A_TRANSACTION: [Request; 4] =
    [Request::Produce, Request::AddOffsetsToTxn, Request::TxnOffsetCommit, Request::EndTxn];

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($(#[$doc])* $name,)* }

        pub const ALL: &[Fault] = &[$(Fault::$name),*];
    };
}

faults! {
    InstanceKilled,
    /// It is not started again until the others have taken over.
    InstanceLost,
    /// It has let partitions go to a new instance, and is started again before the group hears of that.
    InstanceKilledInAHandover,
    DataFolderLost,
    InstanceFrozen,
    ScaledUpAndDown,
    RollingChange,
    PartitionAdded,
    LeaderKilled,
    TransactionCoordinatorKilled,
    GroupCoordinatorKilled,
    BrokerFrozen,
    /// It wakes long after it was replaced, just as tasks open and an instance starts, and believes that it still
    /// leads.
    BrokerDeposed,
    /// It reaches neither its peers nor the controller, and so goes on answering its clients after it was replaced.
    BrokerCutOff,
    TooFewReplicas,
    ConnectionsCut,
    ConnectionsSlow,
    ConnectionsStalled,
    CommitLate,
    /// librdkafka does not log the third failure in a row that is alike.
    CommitLateAfterFlapping,
    /// The same, with connections that are closed as soon as they are made.
    CommitLateAfterRefusals,
    CommitReplyLost,
    /// Records, or offsets.
    WriteLate,
    WriteReplyLost,
    ReplayKilled,
    RelayCommitLate,
    RelayCommitReplyLost,
    DatabaseCrashed,
}

use Fault::*;

impl Fault {
    /// Such a fault waits until the brokers have got over the last one.
    fn needs_all_replicas(self) -> bool {
        matches!(self, LeaderKilled | TransactionCoordinatorKilled | GroupCoordinatorKilled | TooFewReplicas)
            || matches!(self, BrokerFrozen | BrokerDeposed | BrokerCutOff | PartitionAdded)
    }

    /// These are over at once, and have the most places to strike: any request of any worker.
    fn copies(self) -> usize {
        if matches!(self, InstanceKilled | DataFolderLost | CommitReplyLost | WriteReplyLost) { 4 } else { 1 }
    }
}

pub struct Saboteur {
    pub random: Rng,
    /// The instances that may be killed or stopped.
    pub mortal: &'static [&'static str],
}

impl Saboteur {
    /// Shuffles the faults, and spreads out those of the brokers, so that others strike while a broker starts again.
    pub fn deal(&mut self, faults: impl Iterator<Item = Fault>) -> Vec<Fault> {
        let all = faults.flat_map(|fault| std::iter::repeat_n(fault, fault.copies()));
        let (mut of_brokers, mut deck): (Vec<_>, Vec<_>) = all.partition(|fault| fault.needs_all_replicas());
        self.random.shuffle(&mut of_brokers);
        self.random.shuffle(&mut deck);
        let (gaps, others) = (of_brokers.len(), deck.len());
        for (at, fault) in of_brokers.into_iter().enumerate().rev() {
            deck.insert(at * others / gaps, fault);
        }
        deck
    }

    /// Each kind is left to heal about once in a deck. After its other copies, the next fault strikes the recovery.
    pub fn lets_recover(&mut self, fault: Fault) -> bool {
        self.random.usize(..fault.copies()) == 0
    }

    /// Returns when the fault is over, and says whether its moment came. A killed broker is then still starting, so the
    /// next fault may overlap it.
    pub fn inflict(&mut self, fault: Fault, site: &mut Site) -> bool {
        if fault.needs_all_replicas() {
            await_replicas(site);
        }
        match fault {
            InstanceKilled | InstanceLost | DataFolderLost => {
                let (name, caught) = self.instance_in_a_transaction(site, self.mortal);
                site.kill(name);
                drop(caught);
                match fault {
                    InstanceLost => site.await_recovery(),
                    DataFolderLost => fs::remove_dir_all(site.data_folder(name)).unwrap(),
                    _ => {}
                }
                site.launch(name);
            }
            InstanceKilledInAHandover => return self.kill_in_a_handover(site),
            InstanceFrozen => {
                // The request arrives when its sender wakes, by when others may have taken over.
                let (name, _caught) = self.instance_in_a_transaction(site, &INSTANCES);
                site.instances.get_mut(name).unwrap().freeze();
                site.pass(self.millis(2000..9000));
                site.instances.get_mut(name).unwrap().thaw();
            }
            ScaledUpAndDown => {
                let name = self.mortal[self.random.usize(..self.mortal.len())];
                site.launch(EXTRA_INSTANCE);
                site.pass(self.millis(1000..3000));
                site.stop(name);
                site.stop(EXTRA_INSTANCE);
                site.pass(self.millis(0..2000));
                site.launch(name);
            }
            RollingChange => {
                site.write_next_version();
                for name in self.mortal {
                    site.stop(name);
                    site.launch(name);
                    site.pass(self.millis(500..2000));
                }
            }
            PartitionAdded => {
                site.kafka().add_partitions(PAYMENTS, site.partitions() + 1);
                // The customers' producer must hear of it first.
                site.pass(Duration::from_secs(3));
                // Each account keeps to its partition, so no key moves. A broker that is behind shows nothing to
                // accept.
                let accept = "resume topology.yaml --stage book --accept-moved-keys";
                site.wait_for("the growth is accepted", |site| site.project.run(accept).stdout.contains("resumed"));
                site.customers.as_ref().unwrap().partitions.fetch_add(1, Ordering::Relaxed);
            }
            LeaderKilled => self.kill_receiver_of(Request::Produce, site),
            TransactionCoordinatorKilled => self.kill_receiver_of(Request::EndTxn, site),
            GroupCoordinatorKilled => self.kill_receiver_of(Request::TxnOffsetCommit, site),
            BrokerFrozen | BrokerDeposed => {
                let caught = site.catch(self.any_request(), "bank.");
                let broker = caught.broker;
                site.brokers.cluster.nodes[broker].signal("STOP");
                drop(caught);
                if fault == BrokerDeposed {
                    site.pass(self.millis(7000..12_000));
                    let name = self.mortal[self.random.usize(..self.mortal.len())];
                    site.kill(name);
                    site.launch(name);
                    site.pass(self.millis(500..5000));
                } else {
                    site.pass(self.millis(2000..8000));
                }
                site.brokers.cluster.nodes[broker].signal("CONT");
            }
            BrokerCutOff => self.cut_off(site),
            TooFewReplicas => {
                let spared = self.random.usize(..BROKERS);
                let others = || (0..BROKERS).filter(|broker| *broker != spared);
                others().for_each(|broker| site.brokers.cluster.nodes[broker].signal("KILL"));
                site.wait_for("one replica is left", |site| site.brokers.replicas_in_sync() == Some(1));
                site.pass(self.millis(0..3000));
                others().for_each(|broker| site.brokers.cluster.nodes[broker].start());
            }
            ConnectionsCut => self.storm(Weather::Cut, site),
            ConnectionsSlow => {
                let delay = self.millis(50..700);
                self.storm(Weather::Slow(delay), site);
            }
            ConnectionsStalled => self.storm(Weather::Stalled, site),
            CommitLate => deliver_late(site.catch(Request::EndTxn, ".0"), site),
            CommitLateAfterFlapping => {
                let first = site.catch(Request::EndTxn, ".0");
                let traps = [(); 2].map(|()| site.brokers.wire.catch(Request::InitProducerId, &first.client));
                let client = first.client.clone();
                first.meets(Fate::ReplyLost);
                site.sprung(&traps[0]).meets(Fate::ReplyLost);
                let second = site.sprung(&traps[1]);
                let commit = site.brokers.wire.catch(Request::EndTxn, &client);
                second.meets(Fate::ReplyLost);
                return deliver_late_if_sent(&commit, site);
            }
            CommitLateAfterRefusals => {
                let first = site.catch(Request::EndTxn, ".0");
                let client = first.client.clone();
                site.brokers.wire.set(Weather::Cut, Some(first.broker));
                drop(first);
                // The worker gives up that commit, and its new producer meets the refusals.
                site.pass(self.millis(7000..9000));
                let commit = site.brokers.wire.catch(Request::EndTxn, &client);
                site.brokers.wire.set(Weather::Clear, None);
                return deliver_late_if_sent(&commit, site);
            }
            CommitReplyLost => site.catch(Request::EndTxn, "bank.").meets(Fate::ReplyLost),
            WriteLate => deliver_late(site.catch(self.any_write(), ".0"), site),
            WriteReplyLost => site.catch(self.any_write(), "bank.").meets(Fate::ReplyLost),
            ReplayKilled => {
                let _caught = site.catch(if self.random.bool() { Request::Produce } else { Request::EndTxn }, OPERATOR);
                site.replay = None;
            }
            RelayCommitLate => deliver_late(site.catch(Request::EndTxn, RELAY), site),
            RelayCommitReplyLost => site.catch(Request::EndTxn, RELAY).meets(Fate::ReplyLost),
            DatabaseCrashed => {
                site.postgres.crash();
                site.pass(self.millis(0..3000));
                site.postgres.start();
            }
        }
        true
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }

    fn any_request(&mut self) -> Request {
        self.random.choice(OF_A_TRANSACTION).unwrap()
    }

    fn any_write(&mut self) -> Request {
        if self.random.bool() { Request::Produce } else { Request::TxnOffsetCommit }
    }

    fn instance_in_a_transaction(&mut self, site: &mut Site, among: &[&'static str]) -> (&'static str, Caught) {
        let (name, request) = (among[self.random.usize(..among.len())], self.any_request());
        (name, site.catch(request, &format!(".{name}.0")))
    }

    fn kill_in_a_handover(&mut self, site: &mut Site) -> bool {
        let second_join = |name: &&'static str| {
            let [_, second] = [(); 2].map(|()| site.brokers.wire.catch(Request::JoinGroup, &format!("book.{name}.0")));
            (*name, second)
        };
        let (traps, began, mut sprung) = (Vec::from_iter(self.mortal.iter().map(second_join)), Instant::now(), None);
        site.launch(EXTRA_INSTANCE);
        // There is no second round if nobody has a partition to spare.
        site.wait_for("an instance joins the second round", |_| {
            sprung = traps.iter().find_map(|(name, trap)| Some((*name, trap.try_recv().ok()?)));
            sprung.is_some() || began.elapsed() > Duration::from_secs(15)
        });
        drop(traps);
        let has_struck = sprung.is_some();
        if let Some((name, caught)) = sprung {
            site.kill(name);
            caught.meets(Fate::Lost);
            site.launch(name);
        }
        // Before the next rebalance, which would mend anything.
        site.await_recovery();
        site.stop(EXTRA_INSTANCE);
        has_struck
    }

    fn kill_receiver_of(&mut self, request: Request, site: &mut Site) {
        let broker = site.catch(request, "bank.").broker;
        std::thread::sleep(Duration::from_micros(self.random.u64(..8000)));
        site.brokers.cluster.nodes[broker].signal("KILL");
        site.pass(self.millis(0..3000));
        site.brokers.cluster.nodes[broker].start();
    }

    fn cut_off(&mut self, site: &mut Site) {
        // One that has only just started must have heard of the others first.
        site.wait_for("the brokers agree", |site| (0..BROKERS).all(|it| site.brokers.known_to(it) == Some(BROKERS)));
        let caught = site.catch(self.any_request(), "bank.");
        let (broker, other) = (caught.broker, (caught.broker + 1) % BROKERS);
        site.brokers.peers.cut_off(Some(broker));
        drop(caught);
        site.wait_for("the broker is replaced", |site| site.brokers.known_to(other).is_some_and(|it| it < BROKERS));
        if self.random.bool() {
            let name = self.mortal[self.random.usize(..self.mortal.len())];
            site.kill(name);
            site.launch(name);
        }
        site.pass(self.millis(2000..14_000));
        assert_eq!(site.brokers.known_to(broker), Some(BROKERS), "the broker has heard that it was replaced");
        site.brokers.peers.cut_off(None);
    }

    fn storm(&mut self, weather: Weather, site: &mut Site) {
        let caught = site.catch(self.any_request(), "bank.");
        site.brokers.wire.set(weather, self.random.bool().then_some(caught.broker));
        drop(caught);
        site.pass(self.millis(500..8000));
        site.brokers.wire.set(Weather::Clear, None);
    }
}

fn deliver_late(caught: Caught, site: &mut Site) {
    caught.meets(Fate::Late);
    site.pass(Duration::from_millis(100));
    site.wait_for("the late request has arrived", |site| !site.brokers.wire.has_strays());
}

/// A rebalance may leave that worker nothing to commit.
fn deliver_late_if_sent(commit: &Receiver<Caught>, site: &mut Site) -> bool {
    commit.recv_timeout(Duration::from_secs(10)).map(|caught| deliver_late(caught, site)).is_ok()
}

/// Kafka keeps its own promise only while one replica that has every record stays up.
pub fn await_replicas(site: &mut Site) {
    site.wait_for("all replicas are in sync", |site| {
        std::thread::sleep(Duration::from_millis(200));
        site.brokers.replicas_in_sync() == Some(BROKERS)
    });
}
