//! What the registry says about a topology before it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::format::codec::{Carried, Codec, Definition, Handover, Layout, SchemaAnswer, SchemaId, Side};
use crate::format::registry::{Purpose, RegistryError, Resolver};
use crate::plan::{Envelope, Plan, Stage, StageStep, Target};

pub struct SchemaCheck {
    resolver: Resolver,
    /// Has the latest schema of each subject.
    pub latest: BTreeMap<String, Arc<Definition>>,
    /// What would stop a stage at its first record.
    pub refusals: BTreeSet<String>,
}

/// Registers nothing. An error is an outage.
pub fn survey(plan: &Plan, stages: &[&Stage]) -> Result<SchemaCheck, RegistryError> {
    let mut check = SchemaCheck::new(plan);
    for stage in stages {
        for codec in stage.tables.iter().flat_map(|table| table.codecs.both()) {
            check.incoming(codec)?;
        }
        for source in &stage.source.topics {
            for (side, read) in source.codecs.both().into_iter().enumerate() {
                let incoming = check.incoming(read)?;
                for (target, builds) in stage.writes() {
                    let (written, before) = (target.codecs.both()[side], steps_before(stage, target));
                    let is_result = before.iter().any(|step| step.needs().time.is_some());
                    let is_own = builds[side] || is_result && written.side == Side::Value;
                    let carried = written.carries_schema() && written.layout == read.layout && !is_own;
                    if !carried {
                        check.latest(written)?;
                    }
                    match (carried, &incoming) {
                        (false, _) if written.layout.is_framed() => {
                            check.note(|resolver| resolver.target(written))?;
                        }
                        (true, Some(incoming)) => {
                            let is_edited = before.iter().any(|step| [step.changes.key, step.changes.value][side]);
                            let carried = handed_over(incoming.clone(), is_edited);
                            check.note(|resolver| resolver.carried(written, &carried))?;
                        }
                        _ => {}
                    }
                }
            }
            if stage.dead_letter.envelope == Envelope::Avro {
                check.note(|resolver| resolver.target(&source.dead_letter_codecs.value))?;
            }
        }
    }
    Ok(check)
}

/// The latest schema of each source's subject, as far as the registry answers at once.
pub fn source_schemas(plan: &Plan, stages: &[&Stage]) -> BTreeMap<String, Arc<Definition>> {
    let mut check = SchemaCheck::new(plan);
    let sources = stages.iter().flat_map(|stage| &stage.source.topics).flat_map(|source| source.codecs.both());
    // A stage starts in an outage too, and its records then wait.
    _ = sources.filter(|codec| codec.reader.is_none()).try_for_each(|codec| check.latest(codec).map(drop));
    check.latest
}

/// The steps that a record has been through when it is written to the target.
fn steps_before<'s>(stage: &'s Stage, target: &Target) -> &'s [StageStep] {
    let is_it = |other: &Target| std::ptr::eq(other, target);
    let writes = |step: &StageStep| step.needs().targets.iter().any(|it| is_it(it.target));
    if stage.compensation.as_ref().is_some_and(|compensation| is_it(&compensation.target)) {
        return &[];
    }
    &stage.steps[..stage.steps.iter().position(writes).unwrap_or(stage.steps.len())]
}

fn handed_over(mut carried: Carried, is_edited: bool) -> Carried {
    match carried.source.reader.as_ref().filter(|reader| !Arc::ptr_eq(reader, &carried.definition)) {
        Some(reader) if is_edited => (carried.handover, carried.definition) = (Handover::AsReader, Arc::clone(reader)),
        _ if is_edited => carried.handover = Handover::Edited,
        _ => {}
    }
    let message = carried.source.message.as_deref();
    Carried { indexes: carried.definition.parsed.indexes_of(message).unwrap_or_default(), ..carried }
}

impl SchemaCheck {
    fn new(plan: &Plan) -> SchemaCheck {
        let resolver = Resolver::new(plan.registry.as_ref(), Purpose::Check);
        SchemaCheck { resolver, latest: BTreeMap::new(), refusals: BTreeSet::new() }
    }

    /// How a record of the latest schema would come in.
    fn incoming(&mut self, codec: &Arc<Codec>) -> Result<Option<Carried>, RegistryError> {
        let Some(id) = self.latest(codec)?.map(SchemaId::Number) else { return Ok(None) };
        let Some(SchemaAnswer::Reading(reading)) = self.note(|resolver| resolver.reading(codec, id))? else {
            return Ok(None);
        };
        let (source, definition) = (Arc::clone(codec), reading.writer);
        Ok(Some(Carried { source, id, definition, indexes: Vec::new(), handover: Handover::Untouched }))
    }

    /// Notes the subject's latest schema, and gives its id.
    fn latest(&mut self, codec: &Codec) -> Result<Option<u32>, RegistryError> {
        let (Layout::Framed(kind), Some(subject)) = (codec.layout, codec.subject_for(None)) else { return Ok(None) };
        let Some(latest) = self.note(|resolver| resolver.latest(&subject, kind))?.flatten() else { return Ok(None) };
        self.latest.insert(subject, latest.definition);
        Ok(Some(latest.id))
    }

    fn note<T>(
        &mut self,
        ask: impl FnOnce(&mut Resolver) -> Result<T, RegistryError>,
    ) -> Result<Option<T>, RegistryError> {
        match ask(&mut self.resolver) {
            Err(RegistryError::Refused(why) | RegistryError::Rules(why)) => {
                self.refusals.insert(why);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }
}
