//! The start-up check. `run` and `check --cluster` both call [`check`], so a reason to refuse a start belongs there and
//! nowhere else. It changes nothing, and waits for no open transaction.

use std::cell::{Cell, OnceCell};

use super::ask_again::confirm_loss;
use super::opening::{self, OpeningQueries};
use super::trimmer::Trimmer;
use super::{EngineError, folders, growth, incompatible_change, recutting, renaming, retention, startup};
use crate::base::record::{NextOffset, Partition};
use crate::kafka::{Bound, Cluster, Committed, Isolation};
use crate::ops::control::{Control, partition_counts};
use crate::ops::topics::{self, Finding, Severity, Topics};
use crate::plan::{Plan, Stage};
use crate::steps::postgres;
use crate::store::objects;
use crate::stored::control::{ControlRecord, Manifest};

pub struct Checked {
    /// Errors come first.
    pub findings: Vec<Finding>,
    pub(super) topics: Topics,
    pub(super) are_topics_fit: bool,
    /// This is `None` if its topic is missing, which is among the findings.
    pub(super) control: Option<Control>,
}

/// Whether these stages can start on the cluster as it is. An error means that Kafka could not be asked.
pub fn check(plan: &Plan, stages: &[&Stage], cluster: &Cluster) -> Result<Checked, EngineError> {
    let topics = cluster.topics(topics::names(stages.iter().copied()))?;
    let audit = topics::audit(stages, &topics, cluster.brokers);
    let are_topics_fit = !audit.iter().any(Finding::stops_start);
    let control = topics.contains_key(&plan.control_topic()).then(|| Control::unread(plan));
    let control = control.transpose()?;
    let mut findings = Vec::new();
    if let Some(control) = &control {
        control.catch_up_to_stable()?;
        let topic_names = OnceCell::new();
        for stage in stages {
            let check = StageCheck { stage, cluster, control, topics: &topics, topic_names: &topic_names };
            findings.extend(refusal(check.can_go_on(plan, are_topics_fit))?);
            findings.extend(check.moved_keys()?);
        }
        let manifests = control.manifests();
        let is_whole = recutting::check(plan, &manifests, cluster)
            .and_then(|()| incompatible_change::check_dropped(plan, &manifests, cluster, &Trimmer::default()));
        findings.extend(refusal(is_whole)?);
    }
    findings.extend(audit);
    findings.sort_by_key(|finding| finding.severity);
    Ok(Checked { findings, topics, are_topics_fit, control })
}

/// Finds what would keep records waiting for the stages' databases and object stores. A start does not depend on
/// those, since a running stage waits for them, so only `check --cluster` asks.
pub async fn check_services(stages: &[&Stage], Checked { topics, control, .. }: &Checked) -> Vec<Finding> {
    let manifests = control.as_ref().map(Control::manifests).unwrap_or_default();
    let mut findings = Vec::new();
    for stage in stages {
        let mut add = |cause: String, fix: &str| {
            findings.push(Finding::error(format!("stage `{}`: {cause}", stage.name), fix));
        };
        let receipts = stage.source.outbox.as_ref().and_then(|outbox| topics.get(stage.topic(outbox.receipts)));
        for failure in postgres::inspect(stage, receipts.map(|facts| facts.id.as_str())).await {
            add(failure.to_string(), "mend the file or the database");
        }
        let read = stage.source.claim_check.iter().filter(|read| stage.stores.iter().all(|it| it.name != read.name));
        for store in read.chain(&stage.stores) {
            let may_be_empty = folders::is_new(store, stages, &manifests);
            if let Err(failure) = async { objects::ObjectClient::new(store)?.probe(may_be_empty).await }.await {
                add(failure.to_string(), "check its entry under `stores`");
            }
        }
    }
    findings
}

/// Tells a reason to refuse from a failure to ask.
fn refusal(result: Result<(), EngineError>) -> Result<Option<Finding>, EngineError> {
    match result {
        Ok(()) => Ok(None),
        Err(error @ (EngineError::Kafka(_) | EngineError::Control(_))) => Err(error),
        Err(error) => Ok(Some(Finding::of_error(&error.to_string(), "see `onceflow status FILE`"))),
    }
}

struct StageCheck<'c> {
    stage: &'c Stage,
    cluster: &'c Cluster,
    control: &'c Control,
    topics: &'c Topics,
    topic_names: &'c OnceCell<Vec<String>>,
}

impl StageCheck<'_> {
    /// Fails with the first reason why the stage cannot go on from what it has done so far.
    fn can_go_on(&self, plan: &Plan, are_topics_fit: bool) -> Result<(), EngineError> {
        let StageCheck { stage, cluster, control, topics, .. } = *self;
        if !stage.source.topics.iter().all(|source| topics.contains_key(&source.name)) {
            return Ok(());
        }
        renaming::check(plan, stage, control, cluster, (topics, self.topic_names))?;
        let manifest =
            startup::next_manifest(stage, control.manifest(stage).as_ref(), (cluster, &control.clients), topics)?;
        // A paused stage opens no task, and may be paused for the very loss that this would find.
        if !are_topics_fit || control.pause(stage).is_some() {
            return Ok(());
        }
        let queries = OutsideQueries { check: self, manifest: &manifest, is_first: Cell::new(true) };
        let partitions = Vec::from_iter(manifest.partitions());
        let openings = confirm_loss(|| opening::find(stage, &queries, &partitions))?;
        retention::check(stage, &control.clients, topics, &openings)
    }

    /// The stage starts all the same, and waits.
    fn moved_keys(&self) -> Result<Option<Finding>, EngineError> {
        let counts = partition_counts(self.stage, self.topics);
        let Some(moved) = self.control.moved_keys(self.stage, &counts) else { return Ok(None) };
        let finding = Finding { is_awaited: true, ..Finding::of_error(&moved.to_string(), "") };
        if !moved.is_only_order {
            return Ok(Some(finding));
        }
        let holds_keys = growth::holds_keys(self.stage, &self.control.clients, Isolation::Uncommitted, &counts)?;
        Ok(holds_keys.then_some(Finding { severity: Severity::Warning, ..finding }))
    }
}

/// Answers what a task asks as it opens, from outside the group.
struct OutsideQueries<'q> {
    check: &'q StageCheck<'q>,
    manifest: &'q Manifest,
    is_first: Cell<bool>,
}

impl OpeningQueries for OutsideQueries<'_> {
    fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<Committed>>, EngineError> {
        let StageCheck { stage, control, .. } = self.check;
        Ok(control.clients.groups.committed((&stage.group, partitions), Isolation::Uncommitted, Cluster::TIMEOUT)?)
    }

    fn topics(&self, others: &[&str]) -> Result<Topics, EngineError> {
        let StageCheck { stage, cluster, control, topics, .. } = *self.check;
        control.catch_up_to_stable()?;
        // The topics that the check began with serve for the first answer. If that shows a loss, they are asked for
        // again.
        let are_known = self.is_first.replace(false) && others.iter().all(|name| topics.contains_key(*name));
        let names = stage.topics().chain(others.iter().copied());
        let topics = if are_known { topics::select(topics, names) } else { cluster.topics(names)? };
        startup::fit_topics(stage, self.manifest, topics, cluster.brokers)
    }

    fn bounds(&self, partitions: &[Partition], bound: Bound) -> Result<Vec<NextOffset>, EngineError> {
        Ok(self.check.control.clients.bounds(partitions, bound, Isolation::Uncommitted)?)
    }

    fn first_start(&self, partition: &Partition) -> Option<(NextOffset, ControlRecord)> {
        self.check.control.first_start(self.manifest, partition)
    }
}
