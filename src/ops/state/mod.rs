//! What a stage keeps for one key. It is read from the changelogs, so it is known with every instance down.

mod line;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

pub use self::line::{KeyState, StateLine};
pub use self::search::PartSearch;
use crate::format::registry::Purpose;
use crate::kafka::Cluster;
use crate::ops::inspect::Translator;
use crate::ops::status::{Observer, Surveyor};
use crate::plan::{Plan, Stage};

#[derive(Clone, Copy)]
pub struct StateQuery<'q> {
    /// It is as a person types it. After a repartition it is the key that the steps have set.
    pub key: &'q str,
    /// Whether values are shown in a stage that has `redact`.
    pub reveals: bool,
}

/// `stage` is any of its parts. `watch` is told how many offsets of a changelog have been read, and of how many.
pub fn of_key(
    plan: &Plan,
    stage: &Stage,
    cluster: &Arc<Cluster>,
    query: StateQuery<'_>,
    watch: &mut dyn FnMut(u64, u64),
) -> Result<KeyState> {
    let (mut lines, mut problems) = (Vec::new(), Vec::new());
    let translator = &mut Translator::new(plan, Purpose::DryRun);
    let observer = Observer::new(plan, cluster);
    for part in plan.parts_of(stage).filter(|part| part.has_state()) {
        let mut surveyor = Surveyor::new(&observer, part);
        let survey = &surveyor.survey()?;
        problems.extend(survey.problems(part));
        for source in &part.source.topics {
            let search = PartSearch { surveyor: &surveyor, survey, source, key: query.key, heads: &BTreeSet::new() };
            for (partition, item) in search.run(translator, watch, &mut problems)? {
                lines.push(StateLine::new(part, source, partition, &item, query.reveals, translator)?);
            }
        }
    }
    Ok(KeyState { lines, problems, notes: notes(plan.parts_of(stage).map(Arc::as_ref)) })
}

/// Says what the stage keeps that no key leads to.
fn notes<'s>(parts: impl Iterator<Item = &'s Stage>) -> Vec<String> {
    let mut notes = Vec::new();
    for (part, step) in parts.flat_map(|part| part.steps.iter().map(move |step| (part, step))) {
        let (needs, label) = (step.needs(), &step.label);
        if needs.claims_for.is_some() {
            notes.push(format!("{label} keeps only hashes of its ids, which cannot be found by key"));
        }
        let has_spellings = part.source.topics.iter().any(|source| search::has_many_spellings(&source.codecs));
        if has_spellings && needs.state.is_some_and(|state| state.has_only_digests()) {
            notes.push(format!(
                "{label} keeps only a hash of a key's bytes, so it misses a key that was written with other white space \
                 or another schema than you typed, or than the source's newest records have"
            ));
        }
        if part.dead_letter.redact && needs.time.is_some_and(|timing| timing.emits_on_timer) {
            notes.push(format!("a result of {label} that is a redacted dead letter cannot be found by key"));
        }
    }
    notes
}
