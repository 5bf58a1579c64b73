//! The `steps` of a stage: each is read by its kind, and then held against the others.

use super::fingerprint;
use crate::plan::read::{Fields, Node, NodeContent, StageBuilder, YamlReader};
use crate::plan::{Needs, StageStep};
use crate::steps::{KINDS, STEP};
use crate::stored::state_keys::step_prefix;

/// Each `explode` among them takes stack.
const MAX_STEPS: usize = 200;

pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Vec<StageStep> {
    let items = match &node.kind {
        NodeContent::List(items) => &items[..],
        _ if node.is_blank() => &[],
        _ => reader.refuse(node, "`steps` must be a list", "start each step with `- `").unwrap_or_default(),
    };
    if let Some(extra) = items.get(MAX_STEPS) {
        reader.note(extra, format!("a stage has at most {MAX_STEPS} steps"), "join some, or split the stage in two");
        return Vec::new();
    }
    for (at, item) in items.iter().enumerate() {
        let Some(fields) = reader.section(item, &STEP) else { continue };
        if fields.0.len() > 1 {
            let message = format!("`{}` and `{}` are in one step", fields.0[0].0, fields.0[1].0);
            reader.note(item, message, "start each step with its own `- `, and indent what belongs to one below it");
        } else if item.is_blank() || matches!(&item.kind, NodeContent::Mapping(entries) if entries.is_empty()) {
            reader.note(item, "the step is empty", "remove it");
        }
        for (kind, body) in fields.0 {
            let found = KINDS.iter().find(|it| it.key.name == kind).expect("the keys of a step are those of the kinds");
            let Some(step) = (found.read)(reader, stage, body) else { continue };
            let needs = step.needs();
            assert!(needs.time.is_none() || stage.is_rebuilt, "`{kind}` makes results, and must call `restart_with`");
            let (is_record_only, Needs { changes, state, identity, .. }) = (needs.is_record_only(), needs);
            let fingerprint = identity.map(|identity| fingerprint::of(kind, &identity, body));
            let (label, state_prefix) = (format!("steps[{at}].{kind}"), state.map(|id| step_prefix(kind, id)));
            stage.steps.push(StageStep { kind, label, step, fingerprint, changes, is_record_only, state_prefix });
        }
    }
    std::mem::take(&mut stage.steps)
}

/// Notes what may not stand before a step that groups by key, or after one that uses event time. `fields` has the
/// stage's own keys.
pub fn check(reader: &mut YamlReader<'_>, fields: &Fields<'_>, steps: &[StageStep], stage: &StageBuilder) {
    let Some(node) = fields.get("steps") else { return };
    if let Some(at) = steps.iter().position(|step| step.needs().groups_by_key) {
        let kind = steps[at].kind;
        let mut refuse = |message: &str, first: &str| {
            let second = format!("the second has `from: by-key` and the `{kind}`");
            let fix = format!("use two stages: the first {first} and has `to: by-key`; {second}");
            reader.note(node, format!("`{kind}` {message} in different partitions"), fix);
        };
        if steps[..at].iter().any(|step| step.changes.key) {
            refuse("comes after `key`, and records with one new key would still be", "sets the `key`");
        }
        if stage.sources.len() > 1 {
            refuse("would count each source apart, since a key's records are", "reads the sources");
        }
    }
    let Some((at, timing)) = steps.iter().enumerate().find_map(|(at, step)| Some((at, step.needs().time?))) else {
        return;
    };
    let (kind, next_stage) = (steps[at].kind, "write the results to a topic, and do this in a stage that reads it");
    // What a timer brings forth is no record of the source, and can wait in no tier.
    let is_barred =
        |needs: Needs<'_>| needs.calls_out() || needs.has_state() || timing.emits_on_timer && needs.may_retry;
    for step in steps[at + 1..].iter().filter(|step| is_barred(step.needs())) {
        reader.note(node, format!("{} cannot come after `{kind}` in one stage", step.label), next_stage);
    }
    if !stage.stores.is_empty() {
        reader.note(node, format!("a stage with `{kind}` cannot write claim checks"), next_stage);
    }
}
