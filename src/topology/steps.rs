//! The `steps` of a stage: each is read by its kind.

use super::fingerprint;
use crate::plan::read::definitions::{self, ListedStep};
use crate::plan::read::{Node, NodeContent, StageBuilder, YamlReader};
use crate::plan::{Needs, StageStep};
use crate::steps::{KINDS, STEP};
use crate::stored::state_keys::step_prefix;

pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Vec<StageStep> {
    let items = match &node.kind {
        NodeContent::List(items) => &items[..],
        _ if node.is_blank() => &[],
        _ => {
            let fix = "start each step with `- `; a list from `define` is taken with `- steps: name`";
            reader.refuse(node, "`steps` must be a list", fix).unwrap_or_default()
        }
    };
    // Steps are numbered as they are written out, so a move into `define` changes no label.
    for (at, ListedStep { node, used_at }) in definitions::steps(reader, items).iter().flatten().enumerate() {
        reader.within(node, used_at, |reader| read_step(reader, stage, at, node));
    }
    std::mem::take(&mut stage.steps)
}

fn read_step(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, at: usize, item: &Node) {
    let Some(fields) = reader.section(item, &STEP) else { return };
    if fields.0.len() > 1 {
        let message = format!("`{}` and `{}` are in one step", fields.0[0].0, fields.0[1].0);
        reader.note(item, message, "start each step with its own `- `, and indent what belongs to one below it");
    } else if item.is_blank() || matches!(&item.kind, NodeContent::Mapping(entries) if entries.is_empty()) {
        reader.note(item, "the step is empty", "remove it");
    }
    for (kind, body) in fields.0.into_iter().filter(|(kind, _)| *kind != definitions::STEPS) {
        let found = KINDS.iter().find(|it| it.key.name == kind).expect("the keys of a step are those of the kinds");
        let (first_read, first_name, restarts) = (stage.scope.reads.len(), stage.scope.next_slot(), stage.restarts);
        let Some(step) = (found.read)(reader, stage, body) else { continue };
        let value_reads = std::mem::take(&mut stage.scope.projection);
        let (needs, body) = (step.needs(), &reader.definitions.written_out(body));
        let (is_record_only, Needs { changes, state, identity, .. }) = (needs.is_record_only(), needs);
        let fingerprint = identity.map(|identity| fingerprint::of(kind, &identity, body));
        let (label, state_prefix) = (format!("steps[{at}].{kind}"), state.map(|it| step_prefix(kind, it.id())));
        let names = stage.scope.names().filter(|(_, slot)| *slot >= first_name);
        stage.step_texts.push(body.plain_text());
        stage.steps.push(StageStep {
            reads: stage.scope.reads[first_read..].to_vec(),
            value_reads,
            names: names.map(|(name, slot)| (name.to_owned(), slot)).collect(),
            is_restart: stage.restarts > restarts,
            step: step.into(),
            kind,
            label,
            fingerprint,
            changes,
            is_record_only,
            state_prefix,
        });
    }
}
