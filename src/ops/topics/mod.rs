//! The topics that a topology needs: how to create them, and what is wrong with those that exist.

mod audit;
mod creation;
mod negotiation;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use audit::{Finding, Severity, audit};
pub use creation::{Growth, Missing};
use negotiation::Preferences;

use crate::base::limits;
use crate::kafka::{NewTopic, TopicFacts};
use crate::plan::{Outbox, Output, Plan, SourceTopic, Stage, file_stages};

const PARTITIONS: i32 = 6;
const HOUR_MS: i64 = 3600 * 1000;
const DAY_MS: i64 = 24 * HOUR_MS;
const MIN_IN_SYNC: &str = "min.insync.replicas";

pub type Topics = BTreeMap<String, TopicFacts>;

/// Every topic that these stages read or write.
pub fn names<'p>(stages: impl IntoIterator<Item = &'p Stage>) -> impl Iterator<Item = &'p str> {
    stages.into_iter().flat_map(Stage::topics)
}

/// Copies those of the topics that are named.
pub fn select<'n>(all: &Topics, names: impl Iterator<Item = &'n str>) -> Topics {
    names.filter_map(|name| Some((name.to_owned(), all.get(name)?.clone()))).collect()
}

/// Returns the stage's outputs, and the most bytes that the smallest of them takes.
pub fn outputs<'s>(stage: &'s Stage, topics: &Topics) -> (&'s [String], usize) {
    let limits = stage.outputs.iter().filter_map(|name| Some(topics.get(name)?.max_bytes()));
    (&stage.outputs, limits.min().unwrap_or(usize::MAX))
}

/// What `stages` need beyond `existing`, as it would be created. `existing` covers the whole plan,
/// since a topic takes after the source of the stage that writes it.
pub fn missing(plan: &Plan, stages: &[&Stage], existing: &Topics, brokers: usize) -> Missing {
    let brokers = cluster_size(existing, brokers);
    let mut planner = Planner { plan, brokers, known: existing.clone(), missing: Missing::default() };
    planner.add(&plan.control_topic(), 1, compacted_soon(1 << 20));
    // Tables come first, since one may be one stage's target and another's source.
    let tables = || plan.stages().flat_map(|stage| &stage.tables);
    for table in tables() {
        let mut config = vec![needed("cleanup.policy", "compact")];
        if tables().any(|other| other.topic == table.topic && other.keeps_versions) {
            config.push(needed("min.compaction.lag.ms", i64::MAX));
        }
        planner.data(&table.topic, PARTITIONS, config);
    }
    // A stage comes after those that write any of its sources, whose topics take after their own.
    let mut stages_in_order = Vec::from_iter(file_stages(&plan.stages));
    stages_in_order
        .sort_by_key(|stage| plan.stages.iter().rposition(|it| it.whole_id == stage.id && it.reads_sources()));
    for stage in stages_in_order {
        if let Some(outbox) = &stage.source.outbox {
            planner.data(&stage.source.topics[0].name, PARTITIONS, kept_for_ever(limits::VALUE_BYTES));
            planner.add(stage.topic(outbox.receipts), 1, compacted_soon(1 << 20));
            note_trimming(stage, &mut planner.known);
        }
        let parts = Vec::from_iter(plan.parts_of(stage).map(Arc::as_ref));
        let named = || parts.iter().filter(|part| part.reads_sources()).flat_map(|part| &part.source.topics);
        named().for_each(|source| planner.data(&source.name, PARTITIONS, Vec::new()));
        let sources = Vec::from_iter(named().map(|source| planner.known[&source.name].clone()));
        for (part, target) in parts.iter().flat_map(|part| part.targets().map(move |target| (part, target))) {
            planner.data(part.topic(target.output), most_partitions(&sources), Vec::new());
            planner.keep_as_long(part.topic(target.output), &sources);
        }
        planner.repartition_topics(&parts, &sources);
        named().for_each(|source| planner.dead_letters(&parts, source.dead_letters));
        stage.ledger.into_iter().for_each(|topic| planner.add(stage.topic(topic), 1, of_ledger()));
        for part in parts {
            part.source.topics.iter().for_each(|source| planner.private(part, source));
            part.rate_topic.into_iter().for_each(|topic| planner.add(part.topic(topic), 1, of_reservations()));
        }
    }
    let is_used = |topic: &str| names(stages.iter().copied()).any(|name| name == topic);
    planner.missing.topics.retain(|topic| is_used(&topic.name));
    planner.missing.partitions.extend(stages.iter().flat_map(|stage| growth(stage, &planner.known)));
    planner.missing
}

/// Kafka lists only the brokers that are up. A topic made while one is down must not get fewer replicas for it.
pub fn cluster_size(existing: &Topics, brokers_up: usize) -> usize {
    existing.values().map(|facts| facts.replicas).fold(brokers_up, usize::max)
}

/// What the topics that follow a stage's sources lack, now that those have gained partitions.
pub fn growth(stage: &Stage, existing: &Topics) -> Vec<Growth> {
    let of_source = |source: &SourceTopic| {
        let to = existing.get(&source.name).map_or(0, |facts| facts.partitions);
        let known = source.private_topics().filter_map(|output| existing.get_key_value(stage.topic(output)));
        let short = known.filter(|(_, facts)| facts.partitions < to);
        Vec::from_iter(short.map(|(name, facts)| Growth { name: name.clone(), from: facts.partitions, to }))
    };
    stage.source.topics.iter().flat_map(of_source).collect()
}

/// Plans a topic that an outbox's row names.
pub fn routed(plan: &Plan, name: &str, brokers: usize) -> Missing {
    let mut planner = Planner { plan, brokers, known: Topics::new(), missing: Missing::default() };
    planner.data(name, PARTITIONS, Vec::new());
    planner.missing
}

/// The relay trims an outbox's topic that has no retention, so the topics that follow it need not keep records for ever.
fn note_trimming(stage: &Stage, topics: &mut Topics) {
    if let Some((outbox, facts)) = stage.source.outbox.as_ref().zip(topics.get_mut(&stage.source.topics[0].name))
        && facts.retention_ms().is_none()
    {
        let keep = outbox.keep.unwrap_or(Outbox::DEFAULT_KEEP);
        facts.config.insert("retention.ms".to_owned(), keep.as_millis().to_string());
    }
}

/// Leaves room for a source's record with our headers, and for an envelope's base64 or a join's partner.
fn larger_limit(sources: &[TopicFacts]) -> usize {
    sources.iter().map(|source| source.max_bytes() * 2 + (64 << 10)).max().unwrap_or_default().min(i32::MAX as usize)
}

/// A setting that a topic gets for its role.
struct RoleSetting {
    name: &'static str,
    value: String,
    /// Records could be lost without it. Any other is given up if the cluster refuses it.
    is_needed: bool,
}

type RoleConfig = Vec<RoleSetting>;

fn needed(name: &'static str, value: impl ToString) -> RoleSetting {
    RoleSetting { name, value: value.to_string(), is_needed: true }
}

fn preferred(name: &'static str, value: impl ToString) -> RoleSetting {
    RoleSetting { is_needed: false, ..needed(name, value) }
}

fn role_config<const N: usize>(policy: &str, max_bytes: usize, more: [RoleSetting; N]) -> RoleConfig {
    [needed("cleanup.policy", policy), preferred("max.message.bytes", max_bytes)].into_iter().chain(more).collect()
}

/// Compaction never touches the segment that is being written, which by default lasts a week or 1 GiB.
fn compacted_soon(max_bytes: usize) -> RoleConfig {
    role_config("compact", max_bytes, [preferred("segment.ms", HOUR_MS), preferred("segment.bytes", 64 << 20)])
}

fn kept_for_ever(max_bytes: usize) -> RoleConfig {
    role_config("delete", max_bytes, [needed("retention.ms", -1), needed("retention.bytes", -1)])
}

/// The broker stamps the records, so that the instances' clocks need not agree.
fn of_reservations() -> RoleConfig {
    let kept = [preferred("retention.ms", DAY_MS), preferred("segment.ms", HOUR_MS)];
    [preferred("cleanup.policy", "delete"), needed("message.timestamp.type", "LogAppendTime")]
        .into_iter()
        .chain(kept)
        .collect()
}

fn of_ledger() -> RoleConfig {
    role_config("delete", 1 << 20, [preferred("retention.ms", 30 * DAY_MS)])
}

fn min_in_sync(replication: i32) -> String {
    if replication >= 3 { "2" } else { "1" }.to_owned()
}

/// Whether the file leaves a setting to the cluster. These are YAML's spellings, and no setting of Kafka's takes one.
fn is_null(value: &str) -> bool {
    matches!(value, "null" | "Null" | "NULL" | "~")
}

fn most_partitions(topics: &[TopicFacts]) -> i32 {
    topics.iter().map(|topic| topic.partitions).max().unwrap_or(PARTITIONS)
}

struct Planner<'p> {
    plan: &'p Plan,
    brokers: usize,
    /// The topics that exist, and those planned so far.
    known: Topics,
    missing: Missing,
}

impl Planner<'_> {
    /// Plans a topic that has `partitions` only if `topics.defaults` names no number.
    fn data(&mut self, name: &str, partitions: i32, for_role: RoleConfig) {
        self.add(name, self.plan.topic_defaults.partitions.unwrap_or(partitions), for_role);
    }

    /// Outputs keep their source's timestamp, so a target that keeps less would delete a backlog as it arrives.
    fn keep_as_long(&mut self, name: &str, sources: &[TopicFacts]) {
        const SETTING: &str = "retention.ms";
        let is_chosen = self.plan.topics.get(name).is_some_and(|own| own.config.contains_key(SETTING));
        let default = self.plan.topic_defaults.config.get(SETTING);
        let is_chosen = is_chosen || default.is_some_and(|value| is_null(value));
        let Some(new) = self.missing.topics.iter_mut().find(|new| new.name == name && !is_chosen) else { return };
        let Some(facts) = self.known.get_mut(name) else { return };
        let Some(planned) = facts.retention_ms() else { return };
        let longest = sources.iter().try_fold(planned, |most, source| Some(most.max(source.retention_ms()?)));
        for config in [&mut new.config, &mut facts.config] {
            config.insert(SETTING.to_owned(), longest.unwrap_or(-1).to_string());
        }
        // A value from `defaults` that is long enough stays the user's.
        if new.config.get(SETTING) != default {
            self.missing.preferences.entry(name.to_owned()).or_default().settings.insert(SETTING, default.cloned());
        }
    }

    /// A record goes there with a header that may hold two more forms of it: its exact types, and the original for a
    /// compensation. Each join adds a partner. With a claim check, it may be as large as any record that a stage writes.
    fn repartition_topics(&mut self, parts: &[&Stage], sources: &[TopicFacts]) {
        let targets = parts.iter().flat_map(|part| part.targets().map(|target| &self.known[part.topic(target.output)]));
        let largest = targets.chain(sources).map(TopicFacts::max_bytes).max().unwrap_or_default();
        let has_claims = parts.iter().any(|part| part.source.claim_check.is_some() || !part.stores.is_empty());
        for part in parts.iter().filter(|part| !part.reads_sources()) {
            let partners = parts.iter().filter(|earlier| earlier.joins() && earlier.part < part.part).count();
            let limit = if has_claims { usize::MAX } else { 3 * largest * (1 + partners) }.min(limits::OUTPUT_BYTES);
            let mut config = kept_for_ever(limit + (64 << 10));
            config.push(needed("message.timestamp.type", "CreateTime"));
            self.add(&part.source.topics[0].name, most_partitions(sources), config);
        }
    }

    /// It must take the records of repartition topics too, but is kept only for as long as the file's sources ask.
    fn dead_letters(&mut self, parts: &[&Stage], dlt: Output) {
        let feeding = |is_chosen: fn(&Stage) -> bool| {
            let sources = parts.iter().filter(|part| is_chosen(part)).flat_map(|part| &part.source.topics);
            Vec::from_iter(sources.filter(|it| it.dead_letters == dlt).map(|source| self.known[&source.name].clone()))
        };
        let (sources, all) = (feeding(Stage::reads_sources), feeding(|_| true));
        let longer = |most: i64, source: &TopicFacts| Some(most.max(source.retention_ms()?.saturating_mul(2)));
        let retention = preferred("retention.ms", sources.iter().try_fold(30 * DAY_MS, longer).unwrap_or(-1));
        self.add(parts[0].topic(dlt), most_partitions(&all), role_config("delete", larger_limit(&all), [retention]));
    }

    /// Plans a source's retry topics, replay topic and changelog. Each must have a partition for each of the source's,
    /// even if its own entry asks for fewer.
    fn private(&mut self, stage: &Stage, source: &SourceTopic) {
        let facts = &self.known[&source.name];
        let (partitions, limit) = (facts.partitions, larger_limit(std::slice::from_ref(facts)));
        let queues = source.tiers.iter().chain([&source.replay]).map(|&output| (output, kept_for_ever(limit)));
        for (output, for_role) in queues.chain(source.changelog.map(|output| (output, compacted_soon(limit)))) {
            let name = stage.topic(output);
            self.create(name, partitions.max(self.own_partitions(name).unwrap_or_default()), for_role);
        }
    }

    fn add(&mut self, name: &str, partitions: i32, for_role: RoleConfig) {
        self.create(name, self.own_partitions(name).unwrap_or(partitions), for_role);
    }

    fn own_partitions(&self, name: &str) -> Option<i32> {
        self.plan.topics.get(name)?.partitions
    }

    /// A topic's role overrides `topics.defaults`, and its own entry overrides both. But a null among the defaults
    /// unsets what the role only prefers.
    fn create(&mut self, name: &str, partitions: i32, for_role: RoleConfig) {
        if self.known.contains_key(name) {
            return;
        }
        let (defaults, own) = (&self.plan.topic_defaults, self.plan.topics.get(name).cloned().unwrap_or_default());
        let chosen_replication = own.replication.or(defaults.replication);
        let replication = chosen_replication.unwrap_or(self.brokers.min(3) as i32);
        let in_sync = preferred(MIN_IN_SYNC, min_in_sync(replication));
        let mut preferences = Preferences { replication: chosen_replication.is_none(), ..Preferences::default() };
        let mut config = defaults.config.clone();
        for setting in for_role.into_iter().chain((!config.contains_key(MIN_IN_SYNC)).then_some(in_sync)) {
            let default = defaults.config.get(setting.name);
            if !setting.is_needed && !own.config.contains_key(setting.name) {
                if default.is_some_and(|value| is_null(value)) {
                    continue;
                }
                preferences.settings.insert(setting.name, default.cloned());
            }
            config.insert(setting.name.to_owned(), setting.value);
        }
        config.extend(own.config);
        config.retain(|_, value| !is_null(value));
        self.missing.preferences.insert(name.to_owned(), preferences);

        let mut assumed = BTreeMap::from([("retention.ms".to_owned(), (7 * DAY_MS).to_string())]);
        assumed.extend(config.clone());
        let facts = TopicFacts { id: String::new(), partitions, replicas: replication as usize, config: assumed };
        self.known.insert(name.to_owned(), facts);
        self.missing.topics.push(NewTopic { name: name.to_owned(), partitions, replication, config });
    }
}
