//! What is settled once, before a stage's workers start.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::growth::{self, GrowthWatch};
use super::preflight::{self, Checked};
use super::rates::RateLog;
use super::totals::Totals;
use super::trimmer::Trimmer;
use super::{EngineError, Options, folders, incompatible_change};
use crate::base::record::{NextOffset, Partition};
use crate::engine::metrics::StageMetrics;
use crate::kafka::{Bound, Cluster, Isolation, SharedClients};
use crate::ops::control::Control;
use crate::ops::surveyor::Surveyor;
use crate::ops::topics::{self, Finding, Missing, Severity, Topics};
use crate::plan::{Plan, Stage};
use crate::stored::control::{ControlRecord, Manifest};

/// What the workers of one stage share.
pub struct StageRun {
    pub stage: Arc<Stage>,
    pub cluster: Arc<Cluster>,
    pub control: Arc<Control>,
    pub manifest: Manifest,
    pub paused: Arc<AtomicBool>,
    /// Only a drain sets it.
    pub awaits_table_writers: AtomicBool,
    /// A static member that restarts is handed its old partitions with no rebalance, and so would
    /// miss those that are new.
    pub must_rejoin: bool,
    pub metrics: Arc<StageMetrics>,
    pub totals: Totals,
    pub trimmer: Trimmer,
    pub growth: GrowthWatch,
    pub surveyor: Surveyor,
    /// It has a permit for each call that may be in flight.
    pub calls: Arc<tokio::sync::Semaphore>,
    pub rates: Option<Arc<RateLog>>,
}

/// Creates what is missing if it may, and refuses to start unless the start-up check passes.
pub fn check(
    plan: &Plan,
    stages: &[&Stage],
    cluster: &Cluster,
    options: &Options,
) -> Result<(Topics, Control), EngineError> {
    if options.create_topics {
        let missing = topics::missing(plan, stages, &cluster.topics(topics::names(plan.stages()))?, cluster.brokers);
        create(missing, cluster)?;
    } else {
        // A stage's own topics follow its sources unasked. Where that is not allowed, the check says so.
        let topics = cluster.topics(topics::names(stages.iter().copied()))?;
        for stage in stages.iter().filter(|stage| !topics::growth(stage, &topics).is_empty()) {
            _ = growth::grow(stage, &topics, cluster);
        }
    }
    let Checked { findings, topics, are_topics_fit, control } = preflight::check(plan, stages, cluster)?;
    // A drain would never end while a partition waits.
    let is_error = |it: &Finding| it.stops_start() || options.drain && it.severity == Severity::Error;
    match (findings.into_iter().partition::<Vec<_>, _>(is_error), control) {
        ((errors, warnings), Some(control)) if errors.is_empty() => {
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            Ok((topics, control))
        }
        ((errors, _), _) if are_topics_fit => Err(EngineError::Refused(errors)),
        ((errors, _), _) => Err(EngineError::Topics(errors)),
    }
}

fn create(mut missing: Missing, cluster: &Cluster) -> Result<(), EngineError> {
    missing.create(cluster)?;
    for topic in &missing.topics {
        tracing::info!(topic = topic.name, partitions = topic.partitions, "topic created");
    }
    for growth in &missing.partitions {
        tracing::info!(topic = growth.name, from = growth.from, to = growth.to, "partitions added");
    }
    Ok(())
}

/// Fails if one of the stage's topics is missing, replaced or unfit. Returns the topics with the ids that the stage
/// uses.
pub fn fit_topics(
    stage: &Stage,
    manifest: &Manifest,
    mut topics: Topics,
    brokers: usize,
) -> Result<Topics, EngineError> {
    let mut errors = topics::audit(&[stage], &topics, brokers);
    errors.retain(Finding::stops_start);
    if !errors.is_empty() {
        return Err(EngineError::Topics(errors));
    }
    manifest.check(stage, &topics)?;
    manifest.keep_source_ids(&mut topics);
    Ok(topics)
}

/// Returns the manifest for running the stage as the file has it, unless that cannot go on from `previous`.
pub fn next_manifest(
    stage: &Stage,
    previous: Option<&Manifest>,
    (cluster, clients): (&Cluster, &SharedClients),
    topics: &Topics,
) -> Result<Manifest, EngineError> {
    let manifest = Manifest::next(previous, stage, topics, |new| resolve_start(stage, (cluster, clients), new))?;
    if let Some(previous) = previous.filter(|previous| previous.aggregate != manifest.aggregate) {
        incompatible_change::check_windows_closed(previous, cluster)?;
    }
    if let Some((previous, edit)) = previous.and_then(|it| Some((it, it.keying_edit(&manifest)?))) {
        incompatible_change::check_keys_unused(stage, previous, edit, cluster)?;
    }
    Ok(manifest)
}

impl StageRun {
    pub fn establish(
        stage: &Arc<Stage>,
        cluster: &Arc<Cluster>,
        control: &Arc<Control>,
        topics: &Topics,
        options: &Options,
    ) -> Result<StageRun, EngineError> {
        let metrics = options.metrics.of(stage);
        let previous = control.manifest(stage);
        let mut manifest = next_manifest(stage, previous.as_ref(), (cluster, &control.clients), topics)?;
        manifest.folders = folders::adopt(stage, &control.manifests());
        let growth = GrowthWatch::start(stage, cluster, control, topics)?;
        if previous.as_ref() != Some(&manifest) {
            control.write(&ControlRecord::Manifest(manifest.clone()))?;
        }
        let differs =
            |previous: Manifest| previous.group != manifest.group || previous.partitions().ne(manifest.partitions());
        // The `started` records tell even if the instance that changed the manifest died before it could rejoin.
        let unread = manifest.partitions().any(|partition| !control.has(&manifest.started(&partition)));
        Ok(StageRun {
            stage: Arc::clone(stage),
            cluster: Arc::clone(cluster),
            control: Arc::clone(control),
            paused: control.pause_flag(stage),
            awaits_table_writers: AtomicBool::new(false),
            must_rejoin: previous.is_some_and(|previous| differs(previous) || unread),
            calls: Arc::new(tokio::sync::Semaphore::new(stage.concurrency)),
            rates: RateLog::start(stage, &cluster.connection)?,
            metrics: Arc::clone(metrics),
            totals: Totals::new(&stage.name, metrics),
            trimmer: Trimmer::default(),
            growth,
            surveyor: Surveyor::new(&control.clients),
            manifest,
        })
    }

    /// Returns the stage's topics if they are fit for use, and those of `others` that exist.
    pub fn check_topics(&self, others: &[&str]) -> Result<Topics, EngineError> {
        let topics = self.cluster.topics(self.stage.topics().chain(others.iter().copied()))?;
        fit_topics(&self.stage, &self.manifest, topics, self.cluster.brokers)
    }

    /// Does the same with what is known of all stages' topics.
    pub fn check_among(&self, all: &Topics) -> Result<Topics, EngineError> {
        fit_topics(&self.stage, &self.manifest, topics::select(all, self.stage.topics()), self.cluster.brokers)
    }

    pub fn paused_error(&self) -> Option<EngineError> {
        let Some(pause) = self.control.pause(&self.stage) else { return self.growth.pause().map(EngineError::from) };
        Some(EngineError::Paused { stage: self.stage.name.clone(), reason: pause.reason })
    }
}

fn resolve_start(
    stage: &Stage,
    (cluster, clients): (&Cluster, &SharedClients),
    partitions: &[Partition],
) -> Result<Vec<NextOffset>, EngineError> {
    let group = || stage.group.clone();
    if let Some(client) = cluster.foreign_members(&stage.group, &stage.id)?.pop() {
        return Err(EngineError::GroupInUse { group: group(), client });
    }
    // `latest` must not pass records whose transaction is still open.
    let isolation = Isolation::Committed;
    if let Some(bound) = Bound::of_start(stage.source.start) {
        return Ok(clients.bounds(partitions, bound, isolation)?);
    }
    let committed = clients.groups.committed((&stage.group, partitions), isolation, Cluster::TIMEOUT)?;
    let committed = Vec::from_iter(committed.into_iter().map(|it| Some(it?.next)));
    let ends = clients.bounds(partitions, Bound::End, isolation)?;
    let has_any = committed.iter().any(Option::is_some);
    let take_over = |((partition, committed), end): ((&Partition, Option<NextOffset>), NextOffset)| {
        // Many programs commit nothing for a partition that has never had a record.
        let untouched = (has_any && end == NextOffset(0)).then_some(end);
        committed
            .or(untouched)
            .ok_or_else(|| EngineError::NothingToTakeOver { partition: partition.clone(), group: group() })
    };
    partitions.iter().zip(committed).zip(ends).map(take_over).collect()
}
