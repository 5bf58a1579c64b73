//! Ways in which the topics that exist would let a stage down.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::{Topics, cluster_size, names};
use crate::kafka::TopicFacts;
use crate::plan::{Output, Stage};

/// Our headers on a dead letter or a retry, at their longest.
const LETTER_OVERHEAD: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The stage does not start.
    Error,
    Warning,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    pub fix: String,
    /// A stage starts in spite of it, and holds back the records that it is in the way of.
    #[serde(skip)]
    pub is_awaited: bool,
}

impl Finding {
    pub fn error(message: String, fix: &str) -> Finding {
        Finding { severity: Severity::Error, message, fix: fix.to_owned(), is_awaited: false }
    }

    /// Of an error whose second line is the way out. One that has none gets `usual_fix`.
    pub fn of_error(text: &str, usual_fix: &str) -> Finding {
        let (message, fix) = text.split_once(".\n").unwrap_or((text, usual_fix));
        Finding::error(message.to_owned(), fix)
    }

    pub fn stops_start(&self) -> bool {
        self.severity == Severity::Error && !self.is_awaited
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.fix)
    }
}

/// Errors come first.
pub fn audit(stages: &[&Stage], topics: &Topics, brokers: usize) -> Vec<Finding> {
    let (mut findings, brokers) = (Findings::default(), cluster_size(topics, brokers));
    let used: BTreeSet<_> = names(stages.iter().copied()).collect();
    let missing: Vec<_> = used.iter().copied().filter(|name| !topics.contains_key(*name)).collect();
    if !missing.is_empty() {
        let fix = "create them with `onceflow topics apply FILE`, or run with `--create-topics`";
        findings.add(Severity::Error, format!("these topics do not exist: {}", missing.join(", ")), fix);
    }
    for (name, facts) in used.iter().filter_map(|name| topics.get_key_value(*name)) {
        findings.durability(name, facts, brokers);
    }
    for stage in stages {
        findings.stage(stage, topics);
    }
    findings.0.into_iter().collect()
}

#[derive(Default)]
struct Findings(BTreeSet<Finding>);

type NamedTopic<'t> = (&'t String, &'t TopicFacts);

impl Findings {
    fn add(&mut self, severity: Severity, message: String, fix: impl Into<String>) {
        self.0.insert(Finding { severity, message, fix: fix.into(), is_awaited: false });
    }

    fn durability(&mut self, name: &str, facts: &TopicFacts, brokers: usize) {
        if facts.config.is_empty() {
            let message = format!("the settings of {name} cannot be read, and so are not checked");
            self.add(Severity::Warning, message, "allow DescribeConfigs on it");
        }
        if facts.replicas < brokers.min(3) {
            let message = format!("{name} has a replication factor of {} on {brokers} brokers", facts.replicas);
            self.add(Severity::Warning, message, "raise it, or a lost broker loses committed records");
        } else if facts.replicas >= 3 && facts.number("min.insync.replicas") == Some(1) {
            self.add(
                Severity::Warning,
                format!("{name} counts a write that one replica has"),
                "set min.insync.replicas=2",
            );
        }
        if facts.config.get("unclean.leader.election.enable").is_some_and(|enabled| enabled == "true") {
            let message = format!("{name} may elect a leader that lacks committed records");
            self.add(Severity::Warning, message, "set unclean.leader.election.enable=false");
        }
    }

    fn stage(&mut self, stage: &Stage, topics: &Topics) {
        let output = |output| topics.get_key_value(stage.topic(output));
        if let Some((name, control)) = output(Output::CONTROL)
            && control.config.get("cleanup.policy").is_some_and(|policy| policy != "compact")
        {
            let message = format!("retention would delete the pauses and manifests in {name}");
            self.add(Severity::Error, message, "set its cleanup.policy=compact");
        }
        if let Some(outbox) = &stage.source.outbox {
            self.outbox(topics.get_key_value(&stage.source.topics[0].name), output(outbox.receipts));
        }
        stage.tables.iter().filter_map(|table| topics.get_key_value(&table.topic)).for_each(|topic| self.table(topic));
        for target in stage.targets() {
            if let Some((claim_check, (name, facts))) = target.claim_check.as_ref().zip(output(target.output))
                && claim_check.above >= facts.max_bytes()
            {
                let message = format!("values that are too large for {name}, but not for `above`, are dead-lettered");
                let fix = format!("set `claim_check.above` well below its {} bytes", facts.max_bytes());
                self.add(Severity::Warning, message, fix);
            }
        }
        let mut trimmed = topics.clone();
        super::note_trimming(stage, &mut trimmed);
        for topic in &stage.source.topics {
            let Some(source @ (source_name, source_facts)) = trimmed.get_key_value(&topic.name) else { continue };
            if let Some(letters) = output(topic.dead_letters) {
                self.dead_letters(source, letters);
            }
            for (&tier, &delay) in topic.tiers.iter().zip(&stage.retry.delays) {
                if let Some(tier) = output(tier) {
                    self.tier(source, tier, delay, ["retry", "retries"]);
                }
            }
            for follower in topic.followers().filter_map(output) {
                self.partitions(source, follower, topic.has_only_replays());
            }
            if let Some(replays) = output(topic.replay) {
                self.tier(source, replays, Duration::ZERO, ["replay", "replays"]);
            }
            if let Some(changelog) = topic.changelog.and_then(output) {
                self.changelog(source, changelog);
            }
            let whole = stage.targets().filter(|target| target.claim_check.is_none() && stage.source.outbox.is_none());
            for (name, target) in whole.filter_map(|target| output(target.output)) {
                if target.max_bytes() < source_facts.max_bytes() {
                    let message =
                        format!("{name} takes smaller records than {source_name}, and larger ones are dead-lettered");
                    self.add(
                        Severity::Warning,
                        message,
                        format!("set its max.message.bytes={}", source_facts.max_bytes()),
                    );
                }
            }
        }
    }

    fn outbox(&mut self, rows: Option<NamedTopic<'_>>, receipts: Option<NamedTopic<'_>>) {
        if let Some((name, _)) = rows.filter(|(_, rows)| rows.is_compacted()) {
            let message = format!("{name} is compacted, and would keep only the last row of each key");
            self.add(Severity::Error, message, "set its cleanup.policy=delete");
        }
        if let Some((name, rows)) = rows
            && (rows.retention_ms().is_some() || rows.number("retention.bytes").is_some_and(|bytes| bytes >= 0))
        {
            let message = format!("{name} deletes by age or size, and would lose the rows of a stage that lags");
            self.add(Severity::Warning, message, "set its retention.ms=-1 and retention.bytes=-1");
        }
        if let Some((name, _)) =
            receipts.filter(|(_, it)| it.config.get("cleanup.policy").is_some_and(|it| it != "compact"))
        {
            self.add(
                Severity::Error,
                format!("retention would delete the last receipt in {name}"),
                "set its cleanup.policy=compact",
            );
        }
    }

    fn table(&mut self, (name, table): NamedTopic<'_>) {
        let fix = "set its cleanup.policy=compact";
        match table.config.get("cleanup.policy") {
            Some(_) if !table.is_compacted() => {
                self.add(Severity::Error, format!("{name} is a table, and is not compacted"), fix);
            }
            Some(policy) if policy.contains("delete") => {
                let message =
                    format!("retention deletes rows of {name}, which only the instances that had them still find");
                self.add(Severity::Warning, message, fix);
            }
            _ => {}
        }
    }

    /// `one` and `many` name what waits in it.
    fn tier(
        &mut self,
        source: NamedTopic<'_>,
        topic @ (name, tier): NamedTopic<'_>,
        delay: Duration,
        [one, many]: [&str; 2],
    ) {
        self.follows(source, topic);
        if tier.is_compacted() {
            let message = format!("{name} is compacted, and would keep only the last {one} of each key");
            self.add(Severity::Error, message, "set its cleanup.policy=delete");
        }
        match tier.retention_ms() {
            Some(kept) if (kept as u128) < 2 * delay.as_millis() => {
                let message = format!("{name} keeps records for less than twice its delay, and would lose {many}");
                self.add(Severity::Error, message, "set its retention.ms=-1");
            }
            Some(_) => {
                let message =
                    format!("{name} deletes by age, and would lose the {many} of a stage that stops for long");
                self.add(Severity::Warning, message, "set its retention.ms=-1");
            }
            None => {}
        }
        if tier.number("retention.bytes").is_some_and(|bytes| bytes >= 0) {
            let message = format!("{name} deletes by size, and would lose {many} when many wait");
            self.add(Severity::Warning, message, "set its retention.bytes=-1");
        }
    }

    fn changelog(&mut self, source: NamedTopic<'_>, topic @ (name, changelog): NamedTopic<'_>) {
        self.follows(source, topic);
        if changelog.config.get("cleanup.policy").is_some_and(|policy| policy != "compact") {
            let message = format!("retention would delete the state in {name}");
            self.add(Severity::Error, message, "set its cleanup.policy=compact");
        }
    }

    /// A retry topic or changelog takes a source's records, each in the partition of the same number.
    fn partitions(
        &mut self,
        (source_name, source): NamedTopic<'_>,
        (name, topic): NamedTopic<'_>,
        has_only_replays: bool,
    ) {
        if topic.partitions < source.partitions {
            let message =
                format!("{name} has {} of the {} partitions of {source_name}", topic.partitions, source.partitions);
            let fix =
                "add the others with `onceflow topics apply FILE`, as `run` does if it may alter the topic".into();
            let severity = if has_only_replays { Severity::Warning } else { Severity::Error };
            self.0.insert(Finding { severity, message, fix, is_awaited: true });
        }
    }

    fn follows(&mut self, (source_name, source): NamedTopic<'_>, (name, topic): NamedTopic<'_>) {
        if topic.max_bytes() < source.max_bytes() {
            let fix = format!("set its max.message.bytes={} or more", source.max_bytes() + LETTER_OVERHEAD);
            self.add(Severity::Warning, format!("{name} takes smaller records than {source_name}"), fix);
        }
    }

    fn dead_letters(&mut self, (source_name, source): NamedTopic<'_>, (name, letters): NamedTopic<'_>) {
        if letters.is_compacted() {
            let message = format!("{name} is compacted, and would keep only the last dead letter of each key");
            self.add(Severity::Error, message, "set its cleanup.policy=delete");
        }
        let needed = source.max_bytes() + LETTER_OVERHEAD;
        if letters.max_bytes() < needed {
            let message = format!(
                "the largest records of {source_name} do not fit {name}, which then gets only a pointer to them"
            );
            self.add(Severity::Warning, message, format!("set its max.message.bytes={needed} or more"));
        }
        if letters.retention_ms().is_some_and(|kept| source.retention_ms().is_none_or(|source| kept <= source)) {
            let message = format!("{name} keeps records no longer than {source_name}");
            self.add(Severity::Warning, message, "raise its retention.ms, so that there is time to mend a dead letter");
        }
        if letters.partitions < source.partitions {
            let message = format!("{name} has fewer partitions than {source_name}");
            self.add(
                Severity::Warning,
                message,
                format!("give it {}, so that a dead letter keeps its partition", source.partitions),
            );
        }
    }
}
