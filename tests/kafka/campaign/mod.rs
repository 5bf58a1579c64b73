//! The fault campaign: three instances book payments on three brokers while faults strike, one after another.
//!
//! `scripts/campaign` runs it for a seed and a time. The seed decides the payments, the faults and their lengths.

mod bank;
mod brokers;
mod faults;
mod site;
mod verdict;
mod vitals;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use faults::{Fault, INSTANCES, Saboteur};
use site::Site;
use vitals::Vitals;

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

/// A campaign this long never restarts its first instance, and watches what that one uses.
const LONG: Duration = Duration::from_secs(20 * 60);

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
    let is_long = length >= Some(LONG);
    // What an instance uses can be compared over time only while its work stays the same.
    let most_partitions = bank::FIRST_PARTITIONS + if is_long { 1 } else { 5 };
    let mut saboteur = Saboteur { random: fastrand::Rng::with_seed(seed), mortal: &INSTANCES[usize::from(is_long)..] };
    let mut site = Site::start(seed, &INSTANCES);
    if length.is_some() {
        site.project.pin_binary();
    }
    site.await_recovery();

    let mut deck = if length.is_none() { Vec::from_iter(SHORT_RUN.into_iter().rev()) } else { Vec::new() };
    let (began, mut vitals, mut recoveries) = (Instant::now(), Vitals::default(), BTreeMap::<_, Vec<_>>::new());
    while length.map_or(!deck.is_empty(), |length| began.elapsed() < length) {
        if deck.is_empty() {
            deck.extend(
                chosen.iter().filter(|fault| **fault != Fault::PartitionAdded || site.partitions() < most_partitions),
            );
            saboteur.random.shuffle(&mut deck);
        }
        let fault = deck.pop().expect("no such fault can strike again");
        println!("{:>5} s  {fault:?}", began.elapsed().as_secs());
        saboteur.inflict(fault, &mut site);
        let ended = Instant::now();
        site.await_recovery();
        recoveries.entry(fault).or_default().push(ended.elapsed());
        vitals.take(began.elapsed(), &site.instances[INSTANCES[0]], &site.data_folder(INSTANCES[0]));
    }
    let (seconds, count) = (began.elapsed().as_secs(), recoveries.values().map(Vec::len).sum::<usize>());

    let sent = site.customers.take().unwrap().stop() + site.probes;
    site.settle(sent);
    INSTANCES.into_iter().for_each(|name| site.stop(name));
    let history = verdict::judge(&site, sent);
    for (fault, times) in &recoveries {
        println!("{:>3} of {fault:?}: recovered within {:.1?}", times.len(), times.iter().max().unwrap());
    }
    println!("seed {seed}, {count} faults in {seconds} s, {history}: nothing lost, repeated or reordered");
    if is_long {
        vitals.assert_flat();
    }
}
