//! One seed's run, and the workers in it.
//!
//! A worker that blocks lets the world go on from within its call, with the other workers' turns on top of its own.
//! Those below it on the stack are slow meanwhile, as any thread may be.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Instant;

use super::agenda::Pid;
use super::faults::Fault;
use super::host::Model;
use super::scenario::Scenario;
use super::world::{World, stage_of};
use crate::engine::worker::Worker;
use crate::format::registry::Schemas;

#[derive(Debug, PartialEq)]
pub struct SeedReport {
    pub seed: u64,
    pub scenario: String,
    pub findings: Vec<String>,
    pub struck: BTreeSet<Fault>,
    /// The time and the dice at its end. Any other course would change them.
    fingerprint: (i64, u64),
}

pub struct Simulation<'s> {
    pub world: RefCell<World<'s>>,
    /// Each is taken out for its turn.
    workers: RefCell<Vec<Option<Box<Worker<Model<'s>>>>>>,
    pub origin: Instant,
}

/// An orderly run has only the faults in [`Fault::ORDERLY`], and those that follow from them.
pub fn simulate(scenarios: &[Scenario], seed: u64, is_orderly: bool) -> SeedReport {
    let scenario = &scenarios[seed as usize % scenarios.len()];
    let world = RefCell::new(World::new(scenario, seed, is_orderly));
    let simulation = Rc::new(Simulation { world, workers: RefCell::default(), origin: Instant::now() });
    let ran = catch_unwind(AssertUnwindSafe(|| {
        simulation.run_until(i64::MAX, World::is_over);
        simulation.world.borrow_mut().check_outcome();
    }));
    // They hold the simulation in turn.
    simulation.workers.take();
    let mut world = simulation.world.borrow_mut();
    if let Err(panic) = ran {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        world.findings.push(format!("panic: {}", text.unwrap_or_default()));
    }
    SeedReport {
        seed,
        scenario: scenario.name.clone(),
        findings: std::mem::take(&mut world.findings),
        struck: std::mem::take(&mut world.dice.struck),
        fingerprint: (world.agenda.now, world.dice.rng.get_seed()),
    }
}

impl<'s> Simulation<'s> {
    pub fn run_until(self: &Rc<Self>, time: i64, is_done: impl Fn(&World<'s>) -> bool) {
        loop {
            let mut world = self.world.borrow_mut();
            if is_done(&world) {
                return;
            }
            let Some(event) = world.agenda.next(time) else { return };
            if let Some(pid) = world.handle(event) {
                drop(world);
                self.turn(pid);
            }
        }
    }

    fn turn(self: &Rc<Self>, pid: Pid) {
        let mut worker = self.take_worker(pid);
        let now = self.world.borrow().agenda.now;
        let _span = tracing::debug_span!(parent: None, "turn", pid, now).entered();
        let result = worker.turn();
        self.world.borrow_mut().check_changed_stores(pid);
        if !matches!(result, Ok(true)) {
            worker.leave();
            return self.world.borrow_mut().exit(pid, result.map(drop));
        }
        let mut world = self.world.borrow_mut();
        world.end_turn(pid);
        self.workers.borrow_mut()[pid] = Some(worker);
    }

    fn take_worker(self: &Rc<Self>, pid: Pid) -> Box<Worker<Model<'s>>> {
        let (mut world, mut workers) = (self.world.borrow_mut(), self.workers.borrow_mut());
        workers.resize_with(world.processes.len(), || None);
        workers[pid].take().unwrap_or_else(|| {
            let (stage, must_rejoin, seed) =
                (world.processes[pid].stage, world.dice.one_in(10), world.dice.rng.u64(..));
            let host = Model { simulation: Rc::clone(self), pid, stage: stage_of(world.processes[pid].worker) };
            drop(world);
            let schemas = Schemas::start(None, || ()).unwrap();
            Box::new(Worker::new(host, &format!("worker-{pid}"), stage, schemas, must_rejoin, seed))
        })
    }
}
