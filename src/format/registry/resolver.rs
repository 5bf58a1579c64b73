//! Answers one [`Need`] at a time, waiting for the registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::client::{CallError, RegistryClient};
use super::fetch::Unusable;
use super::registrar::{Registrar, id_of};
use super::rules::RuleSet;
use super::served::Served;
use super::{RegistryError, carried, warn_once};
use crate::format::codec::{
    Carried, Codec, Definition, Handover, Layout, Need, Question, Reading, Register, SchemaAnswer, SchemaId,
    SchemaKind, Side, Writing,
};
use crate::format::registry::RegistrySettings;

/// A registry's ids are positive 32-bit integers, so those from here on are free for dry runs.
pub(super) const FIRST_LOCAL_ID: u32 = 1 << 31;
const UNKNOWN: &str = "is not in the registry";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// What is encoded goes to Kafka.
    Write,
    /// Nothing is registered, and a schema that is at hand needs no registry at all.
    DryRun,
    /// Nothing is registered, and what would be refused is reported.
    Check,
}

pub struct Resolver {
    settings: Option<RegistrySettings>,
    /// It is made when first needed, since setting up TLS takes time and memory.
    client: Option<RegistryClient>,
    purpose: Purpose,
    local: Vec<Arc<Definition>>,
    /// A dry run that has no registry takes these ids for those of a `schema` file.
    assumed: BTreeMap<SchemaId, Arc<Definition>>,
}

/// A subject's latest version.
pub struct Latest {
    pub id: u32,
    pub definition: Arc<Definition>,
    served: Served,
}

impl Resolver {
    pub fn new(settings: Option<&RegistrySettings>, purpose: Purpose) -> Resolver {
        Resolver { settings: settings.cloned(), client: None, purpose, local: Vec::new(), assumed: BTreeMap::new() }
    }

    fn client(&mut self) -> Result<&RegistryClient, RegistryError> {
        const UNSET: &str = "this needs a schema from the registry; set `schema_registry.url`, or name a `schema` file";
        Ok(match &mut self.client {
            Some(client) => client,
            unmade => {
                let settings = self.settings.as_ref().ok_or_else(|| RegistryError::Refused(UNSET.into()))?;
                let unfit = |cause| RegistryError::Refused(format!("`schema_registry`: {cause}"));
                unmade.insert(RegistryClient::new(settings).map_err(unfit)?)
            }
        })
    }

    pub fn answer(&mut self, need: &Need) -> Result<SchemaAnswer, RegistryError> {
        let answer = match need.question() {
            Question::Writer(id) => self.reading(need.codec(), *id),
            Question::Target => self.target(need.codec()).map(SchemaAnswer::Writing),
            Question::Carried(carried) => self.carried(need.codec(), carried),
        };
        match answer {
            Err(RegistryError::Refused(why) | RegistryError::Rules(why)) if need.codec().compensates => {
                Ok(SchemaAnswer::Unreadable(why))
            }
            answer => answer,
        }
    }

    pub fn reading(&mut self, codec: &Codec, id: SchemaId) -> Result<SchemaAnswer, RegistryError> {
        let writer = match id {
            SchemaId::Number(number @ FIRST_LOCAL_ID..) => {
                let local = self.local.get((number - FIRST_LOCAL_ID) as usize);
                local.map(|definition| (Arc::clone(definition), 0)).ok_or_else(|| UNKNOWN.into())
            }
            _ => self.writer_or_file(codec, id)?,
        };
        let unfit = |error| format!("cannot be read with `from.schema`: {error}");
        let reading = writer.and_then(|(writer, fingerprint)| Reading::new(writer, fingerprint, codec).map_err(unfit));
        Ok(reading.map_or_else(SchemaAnswer::Unreadable, SchemaAnswer::Reading))
    }

    fn writer_or_file(&mut self, codec: &Codec, id: SchemaId) -> Result<Result<WriterSchema, String>, RegistryError> {
        // The codec that shows a record has no file, and goes by what the one that read it has assumed.
        if let Some(known) = self.assumed.get(&id).filter(|known| known.kind() == kind(codec)) {
            return Ok(Ok((Arc::clone(codec.reader.as_ref().unwrap_or(known)), 0)));
        }
        let file = codec.reader.as_ref().filter(|_| self.purpose == Purpose::DryRun);
        match (self.writer(codec, id), file) {
            (Err(error), Some(file)) if self.settings.is_none() || matches!(error, RegistryError::Outage(_)) => {
                let detail = "If they were written with another, their fields may come out wrong";
                warn_once(format!("no registry answers, so records of {id} are read with the `schema` file"), detail);
                self.assumed.insert(id, Arc::clone(file));
                Ok(Ok((Arc::clone(file), 0)))
            }
            (answer, _) => answer,
        }
    }

    /// Returns a writer's schema with its fingerprint. The inner error makes the records that name it invalid.
    fn writer(&mut self, codec: &Codec, id: SchemaId) -> Result<Result<WriterSchema, String>, RegistryError> {
        let (purpose, client) = (self.purpose, self.client()?);
        let subject = reading_subject(client, codec)?;
        let Some(served) = client.by_id(id, Some(&subject))? else { return Ok(Err(UNKNOWN.into())) };
        let beyond_us = match (client.definition(&served, kind(codec))?, served.rule_set.to_decode()) {
            (Err(Unusable::Unfit(reason)), _) => return Ok(Err(reason)),
            (Err(unparsed), _) => unparsed.to_string(),
            (Ok(_), Some(rules)) => format!("has encoding rules that onceflow does not run: {rules}"),
            (Ok(definition), None) => {
                if let Some(rules) = served.rule_set.to_read_fields() {
                    let detail = format!("{rules}. Fields show as they are stored, so an encrypted one is ciphertext");
                    warn_once(format!("a schema of {subject} has rules that onceflow does not run"), &detail);
                }
                return Ok(Ok((Arc::new(definition), served.fingerprint())));
            }
        };
        // Every record of this schema would be a dead letter, through no fault of its own. A command that only
        // shows records goes on, and shows these raw.
        if purpose == Purpose::DryRun {
            return Ok(Err(beyond_us));
        }
        Err(RegistryError::Refused(format!(
            "{id} of {} {beyond_us}.\n\
             Have its producer use another schema and pass over these records with `offsets reset`, or read the topic as `bytes`.",
            codec.topic
        )))
    }

    /// What a codec writes when a record brings no schema of its own.
    pub fn target(&mut self, codec: &Codec) -> Result<Writing, RegistryError> {
        let indexes = |definition: &Definition| {
            let indexes = definition.parsed.indexes_of(codec.message.as_deref());
            indexes.map_err(|error| RegistryError::Refused(format!("the schema for {}: {error}", codec.topic)))
        };
        let purpose = self.purpose;
        if let Some(definition) = &codec.schema {
            let indexes = indexes(definition)?;
            let subject = writing_subject(codec, definition.parsed.record_name(&indexes))?;
            if purpose == Purpose::DryRun {
                return Ok(self.local_writing(definition, indexes));
            }
            let may_add = codec.register == Register::Always;
            let registrar = Registrar { client: self.client()?, purpose, may_add, original: None };
            return registrar.writing(definition, &indexes, &registrar.locate(&subject)?);
        }
        let subject = writing_subject(codec, None)?;
        let Latest { id, definition, served } = self.latest(&subject, kind(codec))?.ok_or_else(|| {
            RegistryError::Refused(format!(
                "the registry has no subject {subject}, and so no schema to write {} with.\n\
                 Register one, or name a `schema` file and allow `register`.",
                codec.topic
            ))
        })?;
        if purpose != Purpose::DryRun {
            served.rule_set.allow_writing(&subject, &RuleSet::default())?;
        }
        Ok(Writing { id, indexes: indexes(&definition)?, definition, fingerprint: served.fingerprint() })
    }

    pub fn carried(&mut self, codec: &Codec, carried: &Carried) -> Result<SchemaAnswer, RegistryError> {
        match (self.purpose, carried.id) {
            (Purpose::DryRun, SchemaId::Number(FIRST_LOCAL_ID..)) if carried.handover != Handover::AsReader => {
                Ok(SchemaAnswer::SameId)
            }
            // The result is read back with the target's subject, where the source's id may mean something else.
            (Purpose::DryRun, _) => {
                Ok(SchemaAnswer::Writing(self.local_writing(&carried.definition, carried.indexes.clone())))
            }
            (purpose, _) => carried::answer(self.client()?, purpose, codec, carried),
        }
    }

    fn local_writing(&mut self, definition: &Arc<Definition>, indexes: Vec<i32>) -> Writing {
        let id = FIRST_LOCAL_ID + self.local.len() as u32;
        self.local.push(Arc::clone(definition));
        Writing { id, definition: Arc::clone(definition), indexes, fingerprint: 0 }
    }

    pub fn latest(&mut self, subject: &str, kind: SchemaKind) -> Result<Option<Latest>, RegistryError> {
        let client = self.client()?;
        let Some(served) = client.latest(subject)? else { return Ok(None) };
        let id = id_of(&served)?;
        let unusable = |reason| RegistryError::Refused(format!("the latest schema of {subject} {reason}"));
        let definition = Arc::new(client.definition(&served, kind)?.map_err(unusable)?);
        Ok(Some(Latest { id, definition, served }))
    }
}

type WriterSchema = (Arc<Definition>, u128);

fn kind(codec: &Codec) -> SchemaKind {
    let Layout::Framed(kind) = codec.layout else { unreachable!("only a format with schemas asks about them") };
    kind
}

/// The subject that a topic's ids are asked for with, which selects their context.
pub(super) fn reading_subject(client: &RegistryClient, codec: &Codec) -> Result<String, CallError> {
    let own = codec.subject_for(None).unwrap_or_else(|| codec.topic_subject());
    // Dead letters keep the ids of their source, and have a subject of their own only for an envelope.
    if codec.topic.ends_with(".DLT") && own == codec.topic_subject() && client.latest(&own)?.is_none() {
        return Ok(format!("{}-{}", codec.topic.trim_end_matches(".DLT"), codec.side.name()));
    }
    Ok(own)
}

pub(super) fn writing_subject(codec: &Codec, record_name: Option<&str>) -> Result<String, RegistryError> {
    // A key is often a bare string, which has no name to go by.
    let by_topic = || (codec.side == Side::Key).then(|| codec.topic_subject());
    codec.subject_for(record_name).or_else(by_topic).ok_or_else(|| {
        RegistryError::Refused(format!(
            "the subject for {} goes by a record's name, and there is no schema with one.\n\
             Name a `schema` file that has a name or title, or give `subject` the subject's own name.",
            codec.topic
        ))
    })
}
