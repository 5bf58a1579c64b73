//! What the registry says about a topology before it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Purpose, RegistryError, Resolver};
use crate::codec::{Codec, Definition, Layout, Side};
use crate::plan::{Envelope, Plan, Stage};

#[derive(Default)]
pub struct Survey {
    /// By subject.
    pub latest: BTreeMap<String, Arc<Definition>>,
    /// What would stop a stage at its first record.
    pub refusals: BTreeSet<String>,
}

/// Registers nothing. An error is an outage.
pub fn survey(plan: &Plan, stages: &[&Stage]) -> Result<Survey, RegistryError> {
    let mut surveyor =
        Surveyor { resolver: Resolver::new(plan.registry.as_ref(), Purpose::Check), survey: Survey::default() };
    for stage in stages {
        for codec in stage.tables.iter().flat_map(|table| table.codecs.both()) {
            surveyor.latest(codec)?;
        }
        for source in &stage.source.topics {
            for (side, read) in source.codecs.both().into_iter().enumerate() {
                let incoming = surveyor.latest(read)?;
                for (target, builds) in stage.writes() {
                    let (written, is_own) = (target.codecs.both()[side], builds[side]);
                    surveyor.latest(written)?;
                    let carried = written.carries_schema() && written.layout == read.layout && !is_own;
                    match (carried, &incoming) {
                        (false, _) if written.layout.is_framed() => {
                            surveyor.note(|resolver| resolver.target(written))?
                        }
                        (true, Some(schema)) if written.register && written.side == Side::Value => {
                            let indexes = schema.parsed.indexes_of(read.message.as_deref()).unwrap_or_default();
                            surveyor.note(|resolver| resolver.writing(written, schema, indexes, None))?
                        }
                        _ => None,
                    };
                }
            }
            if stage.dead_letter.envelope == Envelope::Avro {
                surveyor.note(|resolver| resolver.target(&source.letters.value))?;
            }
        }
    }
    Ok(surveyor.survey)
}

struct Surveyor {
    resolver: Resolver,
    survey: Survey,
}

impl Surveyor {
    fn latest(&mut self, codec: &Codec) -> Result<Option<Arc<Definition>>, RegistryError> {
        let (Layout::Framed(kind), Some(subject)) = (codec.layout, codec.subject_for(None)) else { return Ok(None) };
        let latest = self.note(|resolver| resolver.latest(&subject, kind))?.flatten().map(|(_, schema)| schema);
        self.survey.latest.extend(latest.clone().map(|schema| (subject, schema)));
        Ok(latest)
    }

    fn note<T>(
        &mut self,
        ask: impl FnOnce(&mut Resolver) -> Result<T, RegistryError>,
    ) -> Result<Option<T>, RegistryError> {
        match ask(&mut self.resolver) {
            Err(RegistryError::Refused(why)) => {
                self.survey.refusals.insert(why);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }
}
