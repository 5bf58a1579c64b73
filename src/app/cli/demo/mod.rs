//! `onceflow demo`: the shop example through a flaky service and a crash, checked by a reader that knows nothing of
//! the engine.

mod audit;
mod orders;
mod payments;
mod processor;
mod shop;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::HumanCount;
use rustix::process::Signal;

use self::audit::Audit;
use self::orders::{DemoOrder, OrderKind};
use self::payments::Payments;
use self::processor::{Processor, Project};
use self::shop::{CHARGED, COMMITTED, DEAD_LETTERS, PAID, Shop, UNCOMMITTED};
use super::output::line;
use super::signals;
use crate::app::dev::{Broker, BrokerOptions, KAFKA_VERSION};

const ORDERS: u64 = 6_000;
/// These are enough to hold the next order of the customer whose payment fails.
const FIRST_ORDERS: u64 = 1_500;
const ORDERS_BEFORE_CRASH: u64 = 2_000;
const TROUBLED: DemoOrder = DemoOrder(42);
/// This many orders are sent for each try at catching the processor inside a transaction.
const INSTALMENT: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(120);

pub fn run() -> Result<()> {
    let stop = signals::stop_flag()?;
    let service = "a payment service that now and then fails";
    line(format!("1. Starting a private Apache Kafka {KAFKA_VERSION}, and {service}."))?;
    let broker = Broker::start(&BrokerOptions::default(), &stop)?;
    let (mut shop, payments) = (Shop::open(broker.address)?, Payments::start(TROUBLED)?);
    let project = Project::create(broker.address, payments.address)?;

    line("2. Running this topology:\n")?;
    for text in processor::TOPOLOGY.lines().skip_while(|text| !text.starts_with("name:")) {
        line(format!("     {text}"))?;
    }
    let mut first = project.run("--create-topics")?;

    let (count, troubled) = (HumanCount(FIRST_ORDERS), TROUBLED.id());
    line(format!("\n3. Sending {count} orders. Some are cancelled, some have no items, some are cut short."))?;
    line(format!("   The service answers 503 to every call for {troubled}.\n"))?;
    show_an_order_waiting(&mut first, &mut shop, &payments, &stop)?;

    line(format!("\n4. Sending the rest of {} orders.", HumanCount(ORDERS)))?;
    shop.send(ORDERS_BEFORE_CRASH - shop.sent)?;
    wait_until(&stop, || first.ensure_running().and_then(|()| Ok(shop.settled()? == shop.sent)))?;
    freeze_inside_a_transaction(&mut first, &mut shop, &stop)?;
    first.kill()?;
    let charged = HumanCount(payments.ledger().charges.len() as u64);
    line(format!("5. kill -9, in the middle of a transaction, with {charged} orders charged."))?;
    shop.send(ORDERS - shop.sent)?;
    shop.flush()?;

    line("6. Starting it again, to finish the rest.")?;
    let mut second = project.run("--drain")?;
    wait_until(&stop, || second.has_finished())?;

    line("7. Reading the topics back with a plain read_committed consumer, and the service's ledger:\n")?;
    let (delivered, ledger) = (shop.read(CHARGED, COMMITTED)?, payments.ledger());
    let audit = Audit::of(shop.sent, &delivered, &shop.read(DEAD_LETTERS, COMMITTED)?, &ledger.charges);
    line(&audit)?;
    ensure!(audit.is_clean(), "the promise was broken; please report this with the figures above");
    line("Every order settled exactly once, and each customer's orders kept their order.")?;
    let (failed, repeated) = (HumanCount(ledger.failed_calls), HumanCount(ledger.repeated_calls));
    line(format!("No order was charged twice: {failed} calls failed, and {repeated} repeated an Idempotency-Key."))?;
    let written = shop.read(PAID, UNCOMMITTED)?.len() + shop.read(CHARGED, UNCOMMITTED)?.len();
    let discarded = HumanCount((written - 2 * delivered.len()) as u64);
    line(format!("The crash left {discarded} uncommitted records, which Kafka hides from such readers."))
}

/// The service refuses one order until all the others have been seen to pass it.
fn show_an_order_waiting(run: &mut Processor, shop: &mut Shop, payments: &Payments, stop: &AtomicBool) -> Result<()> {
    let held = TROUBLED.customers_next();
    let others = (0..FIRST_ORDERS).filter(|&number| DemoOrder(number).kind() == OrderKind::Paid).count() - 2;
    let mut passed = |shop: &Shop, count| {
        wait_until(stop, || {
            run.ensure_running()?;
            Ok(payments.ledger().charges.len() >= count && shop.read(CHARGED, COMMITTED)?.len() >= count)
        })?;
        shop.read(CHARGED, COMMITTED)
    };
    shop.send(FIRST_ORDERS)?;
    let charged = passed(shop, others)?;
    let is_waiting = shop.has_seen_a_retry()? && !charged.contains(&TROUBLED);
    ensure!(is_waiting && !payments.ledger().charges.contains(&held), "an order did not wait; please report this");
    let (troubled_id, held_id, customer) = (TROUBLED.id(), held.id(), TROUBLED.key());
    line(format!("     {troubled_id:<10}waits in a retry topic"))?;
    line(format!("     {held_id:<10}is held behind it, as the next order of {customer}"))?;
    line(format!("     {:<10}orders of other customers have passed\n", HumanCount(charged.len() as u64).to_string()))?;

    payments.ledger().troubled = None;
    let own = passed(shop, others + 2)?.into_iter().filter(|order| order.customer() == TROUBLED.customer());
    let own = Vec::from_iter(own.map(DemoOrder::id)).join(", then ");
    line(format!("   The service recovers, and the next retry gets through: {own}."))
}

/// A kill between two transactions would show nothing. A frozen processor cannot commit between our look and the kill.
fn freeze_inside_a_transaction(processor: &mut Processor, shop: &mut Shop, stop: &AtomicBool) -> Result<()> {
    while shop.sent + INSTALMENT < ORDERS {
        shop.send(INSTALMENT)?;
        wait_until(stop, || {
            processor.ensure_running()?;
            Ok(shop.has_uncommitted_output()? || shop.settled()? == shop.sent)
        })?;
        processor.signal(Signal::STOP)?;
        // A commit that is already on its way gets the time to land.
        thread::sleep(Duration::from_millis(200));
        if shop.has_uncommitted_output()? {
            return Ok(());
        }
        processor.signal(Signal::CONT)?;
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
