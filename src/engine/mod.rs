//! Runs stages against Kafka: starts their workers, watches them, and stops them.

mod alarm;
mod ask_again;
mod audit;
mod batch;
pub mod caller;
mod commit_loop;
mod committer;
mod dead_letter_limit;
mod drain;
mod error;
mod folders;
mod group;
mod growth;
mod host;
mod incompatible_change;
mod instance;
mod live;
pub mod metrics;
mod open_state;
mod opening;
pub mod preflight;
mod pruner;
mod rates;
mod readers;
mod recutting;
mod refusals;
mod relay;
mod renaming;
mod retention;
mod routed_topics;
mod run;
#[cfg(test)]
mod simulator;
mod startup;
mod totals;
mod trimmer;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use drain::DrainProgress;
pub use error::EngineError;

use crate::base::descriptors;
use crate::base::sync::Throttle;
use crate::engine::metrics::Metrics;
use crate::format::registry::Schemas;
use crate::kafka::{Cluster, Reader};
use crate::plan::{Plan, Stage};
use alarm::Alarm;
use ask_again::{AskAgain, at_start};
use committer::Committer;
use drain::Drain;
use instance::Instance;
use live::KafkaHost;
use pruner::Pruner;
use relay::Relay;
use startup::StageRun;
use trimmer::Trimmer;
use worker::Worker;

const TICK: Duration = Duration::from_millis(50);
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(15);
/// This lies inside the 30 s that Kubernetes allows by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Options {
    pub drain: bool,
    pub create_topics: bool,
    pub instance: Option<String>,
    pub data_dir: PathBuf,
    pub metrics: Arc<Metrics>,
}

/// Runs until `stop` is set, the input has drained, or a worker fails. `stages` are in flow order.
pub fn run(
    plan: &Plan,
    stages: &[Arc<Stage>],
    options: &Options,
    stop: &Arc<AtomicBool>,
    show: impl Fn(DrainProgress),
) -> Result<(), EngineError> {
    match start_and_watch(plan, stages, options, stop, show) {
        Err(EngineError::NotStarted) if !options.drain => Ok(()),
        ended => ended,
    }
}

fn start_and_watch(
    plan: &Plan,
    stages: &[Arc<Stage>],
    options: &Options,
    stop: &Arc<AtomicBool>,
    show: impl Fn(DrainProgress),
) -> Result<(), EngineError> {
    let instances = stages.iter().map(|stage| match &options.instance {
        Some(id) => {
            Instance::named(id, &options.data_dir.join(&stage.id), stage.has_state() || !stage.tables.is_empty())
        }
        None => Instance::claim(&options.data_dir.join(&stage.id)),
    });
    let instances = instances.collect::<Result<Vec<_>, _>>()?;
    #[cfg(target_os = "linux")]
    crate::kafka::widen_futex_table();
    let cluster = Arc::new(Cluster::connect(&plan.kafka, &plan.control_topic())?);
    let chosen = Vec::from_iter(stages.iter().map(Arc::as_ref));
    let (topics, control) = at_start(stop, || startup::check(plan, &chosen, &cluster, options))?;

    // Producers start first: that ends what a crashed predecessor left open, which reading would wait on.
    let mut parts = Vec::new();
    for (at, (stage, instance)) in stages.iter().zip(&instances).enumerate() {
        for number in 0..stage.workers {
            let id = format!("{}.{}.{number}", stage.id, instance.id);
            let reader = Arc::new(Reader::of_worker(&plan.kafka, &id, stage.memory_share)?);
            let committer = Committer::start(&id, stage, &cluster, &topics, &reader, options.metrics.of(stage))?;
            parts.push((at, (id, number), (reader, committer), instance.folder.join(format!("state-{number}"))));
        }
    }
    at_start(stop, || Ok(control.catch_up()?))?;
    let control = Arc::new(control);
    // This is checked again while we run, since in a rolling change the old instances may add to what waits.
    let manifests = control.manifests();
    let check_dropped = || {
        let trimmer = Trimmer::default();
        let checked = incompatible_change::check_dropped(plan, &manifests, &cluster, &trimmer);
        trimmer.trim(&cluster);
        checked
    };
    at_start(stop, check_dropped)?;
    let establish = |stage: &Arc<Stage>| StageRun::establish(stage, &cluster, &control, &topics, options);
    let runs = stages.iter().map(|stage| at_start(stop, || establish(stage)).map(Arc::new));
    let runs = control.with_one_producer(|| runs.collect::<Result<Vec<_>, _>>())?;
    let drain = options.drain.then(|| Drain::new(&runs)).transpose()?;

    let pruner = Pruner::start(&runs)?;
    let (reports, results) = mpsc::channel();
    let (mut workers, mut alarm) = (Vec::new(), Alarm::default());
    for (at, (id, number), clients, state_folder) in parts {
        let (run, waker) = (&runs[at], Arc::clone(&clients.0));
        alarm.add(run, &waker);
        let schemas = Schemas::start(plan.registry.as_ref(), move || waker.wake())?;
        let host = KafkaHost::join(
            (&id, number),
            Arc::clone(run),
            clients,
            (state_folder, options.create_topics),
            Arc::clone(stop),
        )?;
        let mut worker = Worker::new(host, &id, &run.stage, schemas, run.must_rejoin, fastrand::u64(..));
        let (reports, stop) = (reports.clone(), Arc::clone(stop));
        workers.push(spawn("worker", move || {
            let worked = catch_unwind(AssertUnwindSafe(|| worker.work()));
            // The result goes out before the clients close, which can hang.
            _ = reports.send(worked.unwrap_or(Err(EngineError::Panicked(id))));
            stop.store(true, Ordering::Relaxed);
            worker.leave();
        })?);
    }
    for (run, outbox) in runs.iter().filter_map(|run| Some((Arc::clone(run), run.stage.source.outbox.clone()?))) {
        let (id, reports) = (format!("{}.relay", run.stage.id), reports.clone());
        let relay =
            Relay { plan: plan.clone(), run, outbox, may_create: options.create_topics, stop: Arc::clone(stop) };
        let relay = Arc::new(relay);
        workers.push(spawn("relay", move || {
            _ = reports.send(catch_unwind(AssertUnwindSafe(|| relay.work())).unwrap_or(Err(EngineError::Panicked(id))));
            relay.stop.store(true, Ordering::Relaxed);
        })?);
    }
    let watched = watch(&runs, (drain, &mut alarm), stop, show, check_dropped);
    stop.store(true, Ordering::Relaxed);
    alarm.wake_all();
    let has_stopped = wait_for(&workers);
    totals::log_at_end(&options.metrics);
    if has_stopped {
        runs.iter().for_each(|run| run.trimmer.trim(&run.cluster));
        pruner.finish();
    }
    results.try_iter().chain([watched]).collect()
}

fn watch(
    runs: &[Arc<StageRun>],
    (mut drain, alarm): (Option<Drain>, &mut Alarm),
    stop: &AtomicBool,
    show: impl Fn(DrainProgress),
    check_dropped: impl Fn() -> Result<(), EngineError>,
) -> Result<(), EngineError> {
    let (mut checked, draining) = (Instant::now(), drain.is_some());
    let mut tick = |suspects_loss: bool| -> Result<bool, EngineError> {
        runs[0].cluster.drain_notices();
        runs[0].control.refresh()?;
        runs.iter().try_for_each(|run| run.growth.tick())?;
        alarm.wake_on_change();
        runs.iter().flat_map(|run| &run.rates).try_for_each(|log| log.check())?;
        if suspects_loss || checked.elapsed() >= TOPIC_CHECK_INTERVAL {
            checked = Instant::now();
            let topics = runs[0].cluster.topics(runs.iter().flat_map(|run| run.stage.topics()))?;
            for run in runs {
                run.growth.follow(run.check_among(&topics)?)?;
            }
            runs.iter().for_each(|run| run.trimmer.trim(&run.cluster));
            check_dropped()?;
        }
        let Some(drain) = &mut drain else { return Ok(false) };
        let done = drain.is_done()?;
        show(drain.progress());
        Ok(done)
    };
    let (mut again, warned) = (AskAgain::default(), Throttle::new(TOPIC_CHECK_INTERVAL));
    while !stop.load(Ordering::Relaxed) {
        // A service or a database that cannot be given a socket looks as if it were down.
        if let Some(advice) = descriptors::shortage().filter(|_| warned.allows(())) {
            tracing::warn!("{advice}");
        }
        match tick(again.suspects_loss()) {
            Ok(true) => return Ok(()),
            Ok(false) => again.clear(),
            Err(error) if again.allows(&error, Instant::now()) => std::thread::sleep(ask_again::PAUSE),
            Err(error) => return Err(error),
        }
        std::thread::sleep(TICK);
    }
    if draining { Err(EngineError::NotDrained) } else { Ok(()) }
}

/// A client can hang while it closes, so stopping has a deadline of its own.
fn wait_for(workers: &[JoinHandle<()>]) -> bool {
    let deadline = Instant::now() + STOP_TIMEOUT;
    while !workers.iter().all(JoinHandle::is_finished) {
        if Instant::now() > deadline {
            tracing::warn!("Kafka does not answer; stopping without it. What is not committed is read again");
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<JoinHandle<T>> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work)
}
