//! What gives a record its key and its event time at a `join` or a `state`. Both store records under these, so after
//! an edit of them a new record may never meet what is stored for it.

use sha2::{Digest, Sha256};

use super::keys::{KeyShape, YamlKey, optional};
use super::{Fields, StageBuilder, YamlReader};
use crate::expr::Slot;
use crate::plan::Keying;

pub const ACCEPT_EDIT: YamlKey =
    optional("accept_edit", KeyShape::Text, "Vouches that a refused edit leaves records their keys and times");

/// `fields` are the step's, whose `time` reads `time_reads`. `with` is its other side, if it has one.
pub fn read(
    reader: &mut YamlReader<'_>,
    stage: &StageBuilder,
    fields: &Fields<'_>,
    time_reads: &[Slot],
    with: Option<&Fields<'_>>,
) -> Keying {
    let of_side = ["key", "time"].map(|key| with.and_then(|with| with.get(key)));
    let plain_text = |node| reader.definitions.written_out(node).plain_text();
    let own = of_side.into_iter().chain([fields.get("time")]).map(|it| it.map(plain_text).unwrap_or_default());
    let text = Vec::from_iter(own.chain(deciding_steps(stage, time_reads))).join("\n");
    // It is stored, and is short so that it says little of a secret that is written in a step.
    let hash = hex::encode(&Sha256::digest(text)[..4]);
    Keying { hash, accepted_edit: fields.get("accept_edit").and_then(|node| reader.text(node)) }
}

/// Gives the text of each earlier step that the key or the time may depend on, from the last to the first.
fn deciding_steps(stage: &StageBuilder, time_reads: &[Slot]) -> Vec<String> {
    let headers = stage.scope.names().find(|(name, _)| *name == "headers").map(|(_, slot)| slot);
    let (mut needed, mut texts) = ([time_reads, &[stage.key]].concat(), Vec::new());
    for (step, text) in stage.steps.iter().zip(&stage.step_texts).rev() {
        let parts = [
            (step.changes.key, Some(stage.key)),
            (step.changes.value || step.is_restart, Some(stage.value)),
            (step.changes.headers, headers),
        ];
        let may_change_all = step.needs().may_change_all;
        let changed = parts.into_iter().filter_map(|(does, slot)| slot.filter(|_| does || may_change_all));
        if changed.chain(step.names.iter().map(|(_, slot)| *slot)).any(|slot| needed.contains(&slot)) {
            needed.extend(&step.reads);
            // A call or a user's code can read the record with no expression.
            if may_change_all || !step.is_record_only {
                needed.extend(headers.into_iter().chain([stage.value]));
            }
            texts.push(format!("{}:{text}", step.kind));
        }
    }
    texts
}
