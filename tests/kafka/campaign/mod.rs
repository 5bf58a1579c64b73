//! The fault campaign: three instances book payments and reconcile orders on three brokers, while faults strike one
//! after another.
//!
//! `scripts/campaign` runs it for a seed and a time. The seed decides the payments, the faults and their lengths.

mod bank;
mod brokers;
mod faults;
mod follower;
mod peers;
mod recount;
mod shop;
mod site;
mod verdict;
mod vitals;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use faults::{Fault, INSTANCES, Saboteur};
use recount::Recount;
use site::Site;
use vitals::Vitals;

use crate::support::Kafka;

/// In the ordinary run of the tests.
const SHORT_RUN: [Fault; 7] = [
    Fault::CommitLateAfterFlapping,
    Fault::CommitLateAfterRefusals,
    Fault::DataFolderLost,
    Fault::CommitReplyLost,
    Fault::PartitionAdded,
    Fault::InstanceFrozen,
    Fault::TransactionCoordinatorKilled,
];

/// A campaign this long never restarts its first instance, and prints what that one uses.
const WATCHED: Duration = Duration::from_secs(6 * 60);
/// In one this long, the buffers are full after the first quarter, so what it uses must not grow.
const LONG: Duration = Duration::from_secs(20 * 60);
/// With a memo this long, the local stores' buffers and caches fill in minutes.
const MEMO_BYTES: usize = 16_000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
fn nothing_is_lost_repeated_or_reordered() {
    let seed = setting("ONCEFLOW_CAMPAIGN_SEED").unwrap_or(1);
    let length = setting("ONCEFLOW_CAMPAIGN_MINUTES").map(|minutes| Duration::from_secs(60 * minutes));
    let part = std::env::var("ONCEFLOW_CAMPAIGN_FAULTS").unwrap_or_default().to_lowercase();
    let chosen =
        Vec::from_iter(faults::ALL.iter().copied().filter(|it| format!("{it:?}").to_lowercase().contains(&part)));
    assert!(!chosen.is_empty(), "no fault's name has `{part}`: {:?}", faults::ALL);
    let is_watched = length >= Some(WATCHED);
    // What an instance uses can be compared over time only while its work stays the same.
    let most_partitions = bank::FIRST_PARTITIONS + if is_watched { 1 } else { 5 };
    let mortal = &INSTANCES[usize::from(is_watched)..];
    let mut saboteur = Saboteur { random: fastrand::Rng::with_seed(seed), mortal };
    let jars = Kafka::private().jars.clone();
    let mut site = Site::start(seed, &jars, &"x".repeat(if length.is_some() { MEMO_BYTES } else { 100 }));
    if length.is_some() {
        site.project.pin_binary();
    }
    site.await_recovery();
    site.vitals = is_watched.then(Vitals::begin);

    let mut deck = if length.is_none() { Vec::from_iter(SHORT_RUN.into_iter().rev()) } else { Vec::new() };
    let (began, mut recoveries) = (Instant::now(), BTreeMap::<_, (usize, Duration)>::new());
    while length.map_or(!deck.is_empty(), |length| began.elapsed() < length) {
        if deck.is_empty() {
            let may_strike = |fault: &Fault| *fault != Fault::PartitionAdded || site.partitions() < most_partitions;
            deck = saboteur.deal(chosen.iter().copied().filter(may_strike));
        }
        let fault = deck.pop().expect("no such fault can strike again");
        println!("{:>5} s  {fault:?}", began.elapsed().as_secs());
        let has_struck = saboteur.inflict(fault, &mut site);
        let (ended, (count, longest)) = (Instant::now(), recoveries.entry(fault).or_default());
        *count += usize::from(has_struck);
        if length.is_none() || saboteur.lets_recover(fault) {
            site.await_recovery();
            *longest = ended.elapsed().max(*longest);
        }
    }
    let (seconds, count) = (began.elapsed().as_secs(), recoveries.values().map(|(count, _)| count).sum::<usize>());
    site.await_recovery();
    // The checker's clients do not try again, so a broker that was killed must be back.
    faults::await_replicas(&mut site);

    let (vitals, shoppers) = (site.vitals.take(), site.shoppers.take().unwrap());
    let growing = vitals.map(|vitals| vitals.growing()).unwrap_or_default();

    shoppers.close_the_day();
    let sent = site.customers.take().unwrap().stop() + site.probes;
    let recount = Recount::read(site.kafka(), shoppers.sent());
    let payments = [bank::BALANCES, bank::ADVICES].map(|topic| (topic, sent as usize));
    site.settle(&[&payments[..], &recount.outputs()].concat());
    INSTANCES.into_iter().for_each(|name| site.stop(name));
    let history = verdict::judge(&site, sent, &recount);
    for (fault, (count, longest)) in &recoveries {
        println!("{count:>3} of {fault:?}: recovered within {longest:.1?}");
    }
    println!("seed {seed}, {count} faults in {seconds} s, {history}: nothing lost, repeated, reordered or late");
    assert!(length < Some(LONG) || growing.is_empty(), "these grow: {growing:?}");
}
