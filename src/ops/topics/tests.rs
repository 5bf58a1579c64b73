use std::collections::BTreeMap;
use std::path::Path;

use super::{Growth, Severity, Topics, audit, missing};
use crate::kafka::{NewTopic, TopicFacts};
use crate::plan::Plan;
use crate::topology::{self, Reach};

const TIER: &str = "in.t.s.retry.1";
const CHANGELOG: &str = "in.t.s.changelog";

fn plan(more: &str) -> Plan {
    let text = format!("name: t\nstages:\n  s: {{from: in, to: out, on_error: {{retry: 1h}}}}\n{more}");
    topology::compile(&text, Path::new("t.yaml"), Default::default(), Reach::Offline, &Default::default()).unwrap()
}

fn source(partitions: i32) -> Topics {
    let config = BTreeMap::from([("max.message.bytes".to_owned(), "1000000".to_owned())]);
    Topics::from([("in".to_owned(), TopicFacts { id: String::new(), partitions, replicas: 1, config })])
}

/// A cluster with a source of 4 partitions, after `topics apply`.
fn applied(plan: &Plan) -> Topics {
    let mut topics = source(4);
    for NewTopic { name, partitions, config, .. } in missing(plan, &Vec::from_iter(plan.stages()), &topics, 1).topics {
        topics.insert(name, TopicFacts { id: String::new(), partitions, replicas: 1, config });
    }
    topics
}

/// Those about the tier and the changelog.
fn findings(plan: &Plan, topics: &Topics) -> Vec<(Severity, String)> {
    let all = audit(&[&plan.stages[0]], topics, 1).into_iter();
    all.filter(|it| it.message.contains("in.t.s.")).map(|it| (it.severity, it.to_string())).collect()
}

#[test]
fn tiers_and_changelogs_take_after_their_source_whatever_the_defaults_say() {
    let plan =
        plan("topics: {defaults: {partitions: 2, config: {cleanup.policy: 'compact,delete', retention.bytes: 5}}}");
    let topics = applied(&plan);
    let settings = |name: &str| Vec::from_iter(topics[name].config.iter().map(|(key, value)| format!("{key}={value}")));
    assert_eq!(["out", TIER, CHANGELOG].map(|name| topics[name].partitions), [2, 4, 4]);
    assert_eq!(
        settings(TIER).join(" "),
        "cleanup.policy=delete max.message.bytes=2065536 min.insync.replicas=1 retention.bytes=-1 retention.ms=-1"
    );
    assert_eq!(
        settings(CHANGELOG).join(" "),
        "cleanup.policy=compact max.message.bytes=2065536 min.insync.replicas=1 retention.bytes=5 \
         segment.bytes=67108864 segment.ms=3600000"
    );
    assert_eq!(findings(&plan, &topics), []);
}

#[test]
fn their_own_entries_count_but_cannot_take_partitions_away() {
    let topics = applied(&plan(&format!(
        "topics:\n  {TIER}: {{partitions: 1}}\n  {CHANGELOG}: {{partitions: 8, config: {{segment.ms: 7}}}}"
    )));
    assert_eq!([TIER, CHANGELOG].map(|name| topics[name].partitions), [4, 8]);
    assert_eq!(topics[CHANGELOG].config["segment.ms"], "7");
}

#[test]
fn they_alone_get_the_partitions_that_their_source_has_gained() {
    let plan = plan("  other: {from: x, to: y}");
    let mut topics = applied(&plan);
    assert_eq!(missing(&plan, &[&plan.stages[0]], &topics, 1).partitions, []);

    topics.extend(source(6));
    let lacking = missing(&plan, &[&plan.stages[0]], &topics, 1);
    assert!(lacking.topics.is_empty());
    assert_eq!(
        lacking.partitions,
        [TIER, "in.t.s.replay", CHANGELOG].map(|name| Growth { name: name.to_owned(), from: 4, to: 6 })
    );
    assert_eq!(missing(&plan, &[&plan.stages[1]], &topics, 1).partitions, []);

    let fix = "add the others with `onceflow topics apply FILE`, as `run` does if it may alter the topic";
    let errors = [CHANGELOG, "in.t.s.replay", TIER]
        .map(|name| (Severity::Error, format!("{name} has 4 of the 6 partitions of in; {fix}")));
    assert_eq!(findings(&plan, &topics), errors);
}

#[test]
fn settings_that_would_lose_retries_or_state_are_found() {
    use Severity::{Error, Warning};
    let plan = plan("");
    let lost_state = "retention would delete the state in in.t.s.changelog; set its cleanup.policy=compact";
    let too_small = "takes smaller records than in; set its max.message.bytes=1002048 or more";
    for (topic, setting, value, severity, words) in [
        (TIER, "cleanup.policy", "compact", Error, "only the last retry of each key; set its cleanup.policy=delete"),
        (TIER, "cleanup.policy", "compact,delete", Error, "is compacted"),
        (TIER, "retention.ms", "7199999", Error, "twice its delay, and would lose retries; set its retention.ms=-1"),
        (TIER, "retention.ms", "7200000", Warning, "a stage that stops for long; set its retention.ms=-1"),
        (TIER, "retention.bytes", "0", Warning, "when many wait; set its retention.bytes=-1"),
        (TIER, "max.message.bytes", "999999", Warning, too_small),
        (CHANGELOG, "max.message.bytes", "999999", Warning, too_small),
        (CHANGELOG, "cleanup.policy", "delete", Error, lost_state),
        (CHANGELOG, "cleanup.policy", "compact,delete", Error, lost_state),
    ] {
        let mut topics = applied(&plan);
        topics.get_mut(topic).unwrap().config.insert(setting.to_owned(), value.to_owned());
        let found = findings(&plan, &topics);
        let is_expected = matches!(&found[..], [(level, text)] if *level == severity && text.contains(words));
        assert!(is_expected, "{topic} {setting}={value}: {found:?}");
    }
}

#[test]
fn a_table_is_created_compacted_whoever_writes_it_and_must_stay_so() {
    let plan = plan("  t: {from: events, steps: [lookup: {table: rows, into: row}], to: rich}\ntables: {rows: out}");
    let mut topics = applied(&plan);
    assert_eq!(topics["out"].config["cleanup.policy"], "compact");
    for (policy, expected) in
        [("compact", None), ("compact,delete", Some(Severity::Warning)), ("delete", Some(Severity::Error))]
    {
        topics.get_mut("out").unwrap().config.insert("cleanup.policy".into(), policy.into());
        let findings = audit(&Vec::from_iter(plan.stages()), &topics, 1);
        let found = findings.iter().find(|finding| finding.fix == "set its cleanup.policy=compact");
        assert_eq!(found.map(|finding| finding.severity), expected);
    }
}

#[test]
fn a_table_that_any_stage_looks_up_with_as_of_must_keep_every_version() {
    let stage = |name, keys| {
        format!("  {name}: {{from: in-{name}, steps: [lookup: {{table: rows, into: row{keys}}}], to: rich}}\n")
    };
    let plan = plan(&format!("{}{}tables: {{rows: rates}}", stage("t", ""), stage("u", ", as_of: meta.timestamp")));
    let errors = |settings: &[(&str, &str)]| {
        let mut topics = applied(&plan);
        topics.get_mut("rates").unwrap().config.extend(settings.iter().map(|&(name, it)| (name.into(), it.into())));
        let findings = audit(&Vec::from_iter(plan.stages().filter(|stage| stage.name == "u")), &topics, 1);
        Vec::from_iter(findings.into_iter().filter(|it| it.stops_start()).map(|it| it.fix))
    };
    assert!(errors(&[]).is_empty());
    assert_eq!(
        errors(&[("min.compaction.lag.ms", "2592000000")]),
        ["set its min.compaction.lag.ms=9223372036854775807"]
    );
    let deleting = [("cleanup.policy", "delete"), ("min.compaction.lag.ms", "0"), ("retention.ms", "-1")];
    assert!(errors(&deleting).is_empty());
    let expiring = [("cleanup.policy", "compact,delete"), ("retention.ms", "2592000000")];
    assert_eq!(errors(&expiring), ["set its retention.ms=-1 and retention.bytes=-1"]);
}

#[test]
fn a_new_target_keeps_records_as_long_as_any_source_that_leads_to_it() {
    let kept = |more: &str, setting: &str, value: &str| {
        let plan = plan(&format!("  u: {{from: other, to: out}}\n  v: {{from: out, to: last}}\n{more}"));
        let mut topics = source(1);
        topics
            .get_mut("in")
            .unwrap()
            .config
            .extend([("retention.ms".into(), "1".into()), (setting.into(), value.into())]);
        let new = missing(&plan, &Vec::from_iter(plan.stages()), &topics, 1).topics;
        ["out", "last"].map(|name| new.iter().find(|it| it.name == name).unwrap().config["retention.ms"].clone())
    };
    let (week, month) = ("604800000", "2592000000");
    assert_eq!(kept("", "retention.ms", "-1"), ["-1"; 2]);
    assert_eq!(kept("", "cleanup.policy", "compact"), ["-1"; 2]);
    assert_eq!(kept("", "retention.ms", month), [month; 2]);
    assert_eq!(kept("", "retention.ms", "1000"), [week; 2]);
    assert_eq!(kept("topics: {defaults: {config: {retention.ms: 5}}}", "retention.ms", month), [month; 2]);
    assert_eq!(kept("topics: {out: {config: {retention.ms: 5}}}", "retention.ms", month), ["5", week]);
}

const REPARTITION: &str = "t.r.repartition-1";

/// Its stage `r` repartitions.
fn repartitioning(to: &str, more: &str) -> Plan {
    plan(&format!("  r: {{from: wide, steps: [key: value.k, dedupe: {{id: key, for: 1h}}], to: {to}}}\n{more}"))
}

#[test]
fn a_stage_that_repartitions_takes_after_the_sources_in_the_file() {
    let plan = repartitioning("deduped", "topics: {wide: {partitions: 9, config: {retention.ms: 864000000}}}");
    let topics = applied(&plan);
    let facts = |name: &str| (topics[name].partitions, topics[name].retention_ms(), topics[name].max_bytes() >> 20);
    assert_eq!(facts(REPARTITION), (9, None, 3));
    assert_eq!(facts("t.r.repartition-1.changelog"), (9, None, 6));
    assert_eq!(facts("deduped"), (9, Some(864_000_000), 1));
    assert_eq!(facts("wide.DLT"), (9, Some(2_592_000_000), 6));
    let parts = Vec::from_iter(plan.stages().filter(|stage| stage.name == "r"));
    assert_eq!(audit(&parts, &topics, 1), []);
}

#[test]
fn a_repartition_topic_takes_the_values_of_a_claim_check() {
    let plan = repartitioning("{topic: deduped, claim_check: big}", "stores: {big: 's3://bucket/prefix'}");
    assert!(applied(&plan)[REPARTITION].max_bytes() > crate::base::limits::OUTPUT_BYTES);
}

#[test]
fn a_repartition_topic_that_would_lose_or_restamp_records_is_refused() {
    let plan = repartitioning("deduped", "");
    for (setting, value) in [
        ("cleanup.policy", "compact"),
        ("retention.ms", "604800000"),
        ("retention.bytes", "1000000000"),
        ("message.timestamp.type", "LogAppendTime"),
    ] {
        let mut topics = applied(&plan);
        topics.get_mut(REPARTITION).unwrap().config.insert(setting.into(), value.into());
        let found = &audit(&Vec::from_iter(plan.stages()), &topics, 1)[0];
        assert!(
            found.stops_start() && found.message.starts_with(REPARTITION) && found.fix.contains(setting),
            "{found}"
        );
    }
}

#[test]
fn a_finding_reads_as_whole_sentences() {
    let shown =
        ["it is full.\nPut it back.", "it is full"].map(|text| super::Finding::of_error(text, "wait").to_string());
    assert_eq!(shown, ["it is full. Put it back.", "it is full; wait"]);
}
