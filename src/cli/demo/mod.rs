//! `onceflow demo`: the shop example through a crash, checked by a reader that knows nothing of the engine.

mod audit;
mod orders;
mod processor;
mod shop;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::HumanCount;

use self::audit::Audit;
use self::processor::{Processor, Project};
use self::shop::{DEAD_LETTERS, Isolation, PAID, Shop};
use super::signals;
use crate::dev::{Broker, KAFKA_VERSION, Options};

const ORDERS: u64 = 100_000;
const ORDERS_BEFORE_CRASH: u64 = 40_000;
/// Sent for each try at catching the processor inside a transaction.
const INSTALMENT: u64 = 1_000;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    let stop = signals::stop_flag()?;
    let out = &mut io::stdout();

    writeln!(out, "1. Starting a private Apache Kafka {KAFKA_VERSION}.")?;
    let broker = Broker::start(&Options::default(), &stop)?;
    let mut shop = Shop::open(broker.address)?;
    let project = Project::create(broker.address)?;

    writeln!(out, "2. Running this topology:\n")?;
    for line in processor::TOPOLOGY.lines().skip_while(|line| !line.starts_with("name:")) {
        writeln!(out, "     {line}")?;
    }
    let mut first = project.run("--create-topics")?;

    writeln!(
        out,
        "\n3. Sending {} orders. Some are cancelled, some have no items, some are cut short.",
        HumanCount(ORDERS)
    )?;
    shop.send(ORDERS_BEFORE_CRASH)?;
    wait_until(&stop, || first.ensure_running().and_then(|()| Ok(shop.settled()? == shop.sent())))?;
    freeze_inside_a_transaction(&mut first, &mut shop, &stop)?;
    first.kill()?;
    writeln!(out, "4. kill -9, in the middle of a transaction, with {} orders done.", HumanCount(shop.settled()?))?;
    shop.send(ORDERS - shop.sent())?;
    shop.flush()?;

    writeln!(out, "5. Starting it again, to finish the rest.")?;
    let mut second = project.run("--drain")?;
    wait_until(&stop, || second.has_finished())?;

    writeln!(out, "6. Reading the topics back with a plain read_committed consumer:\n")?;
    let delivered = shop.read(PAID, Isolation::Committed)?;
    let audit = Audit::of(shop.sent(), &delivered, &shop.read(DEAD_LETTERS, Isolation::Committed)?);
    writeln!(out, "{audit}")?;
    ensure!(audit.is_clean(), "the promise was broken; please report this with the figures above");
    let discarded = shop.read(PAID, Isolation::Uncommitted)?.len() - delivered.len();
    writeln!(out, "Every order settled exactly once, and each customer's orders kept their order.")?;
    writeln!(
        out,
        "The crash left {} uncommitted records, which Kafka hides from such readers.",
        HumanCount(discarded as u64)
    )?;
    Ok(())
}

/// A kill between two transactions would show nothing. Frozen, the processor cannot commit between our look and the kill.
fn freeze_inside_a_transaction(processor: &mut Processor, shop: &mut Shop, stop: &AtomicBool) -> Result<()> {
    while shop.sent() + INSTALMENT < ORDERS {
        shop.send(INSTALMENT)?;
        wait_until(stop, || {
            processor.ensure_running()?;
            Ok(shop.has_uncommitted_output()? || shop.settled()? == shop.sent())
        })?;
        processor.freeze()?;
        // A commit that is already on its way gets the time to land.
        thread::sleep(Duration::from_millis(200));
        if shop.has_uncommitted_output()? {
            return Ok(());
        }
        processor.thaw()?;
    }
    bail!("the processor committed too quickly to be caught in a transaction; run the demo again")
}

fn wait_until(stop: &AtomicBool, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    loop {
        ensure!(!stop.load(Ordering::Relaxed), "interrupted");
        if holds()? {
            return Ok(());
        }
        ensure!(started.elapsed() < PATIENCE, "the processor did not get through the orders in {PATIENCE:?}");
        thread::sleep(Duration::from_millis(1));
    }
}
