//! Answers one [`Need`] at a time, waiting for the registry.

use std::sync::Arc;

use schema_registry_converter::schema_registry_common::RawRegisteredSchema;

use super::client::{CallError, Client, Submission};
use super::{RegistryError, fetch};
use crate::codec::{Answer, Codec, Definition, Kind, Layout, Link, Need, Question, Reading, SchemaId, Side, Writing};
use crate::plan::RegistrySettings;

/// A registry's ids are positive 32-bit integers, so those from here on are free for rehearsals.
const FIRST_LOCAL_ID: u32 = 1 << 31;
/// How many of a subject's versions are compared with a file that the registry does not recognise.
const VERSIONS_COMPARED: usize = 25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// What is encoded goes to Kafka.
    Write,
    /// Nothing is registered, and a schema that is at hand needs no registry at all.
    Rehearse,
    /// Nothing is registered, and what would be refused is reported.
    Check,
}

pub struct Resolver {
    settings: Option<RegistrySettings>,
    /// Made when first needed: setting up TLS takes time and memory.
    client: Option<Client>,
    purpose: Purpose,
    local: Vec<Arc<Definition>>,
}

impl From<CallError> for RegistryError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Outage(cause) => RegistryError::Outage(cause),
            CallError::Denied { status, message } => {
                RegistryError::Refused(format!("the schema registry answers HTTP {status}: {message}"))
            }
        }
    }
}

impl Resolver {
    pub fn new(settings: Option<&RegistrySettings>, purpose: Purpose) -> Resolver {
        Resolver { settings: settings.cloned(), client: None, purpose, local: Vec::new() }
    }

    fn client(&mut self) -> Result<&Client, RegistryError> {
        const UNSET: &str = "this needs a schema from the registry; set `schema_registry.url`, or name a `schema` file";
        Ok(match &mut self.client {
            Some(client) => client,
            unmade => {
                let settings = self.settings.as_ref().ok_or_else(|| RegistryError::Refused(UNSET.into()))?;
                unmade.insert(
                    Client::new(settings)
                        .map_err(|cause| RegistryError::Refused(format!("`schema_registry`: {cause}")))?,
                )
            }
        })
    }

    pub fn answer(&mut self, need: &Need) -> Result<Answer, RegistryError> {
        let answer = match need.question() {
            Question::Writer(id) => self.reading(need.codec(), *id),
            Question::Target => self.target(need.codec()).map(Answer::Writing),
            Question::Carried { definition, indexes, source } => {
                self.writing(need.codec(), definition, indexes.clone(), Some(source)).map(Answer::Writing)
            }
        };
        match answer {
            Err(RegistryError::Refused(why)) if need.codec().compensates => Ok(Answer::Unreadable(why)),
            answer => answer,
        }
    }

    fn reading(&mut self, codec: &Codec, id: SchemaId) -> Result<Answer, RegistryError> {
        let writer = match id {
            SchemaId::Number(number @ FIRST_LOCAL_ID..) => {
                self.local.get((number - FIRST_LOCAL_ID) as usize).cloned().map(Ok)
            }
            _ => {
                let client = self.client()?;
                let served = client.by_id(id)?.map(|served| fetch::definition(client, served, kind(codec)));
                served.transpose()?.map(|usable| usable.map(Arc::new))
            }
        };
        let reading = writer.unwrap_or_else(|| Err("is not in the registry".into())).and_then(|writer| {
            Reading::new(writer, codec).map_err(|error| format!("cannot be read with `from.schema`: {error}"))
        });
        Ok(reading.map_or_else(Answer::Unreadable, Answer::Reading))
    }

    /// What a codec writes when a record brings no schema of its own.
    pub fn target(&mut self, codec: &Codec) -> Result<Writing, RegistryError> {
        let indexes = |definition: &Definition| {
            let indexes = definition.parsed.indexes_of(codec.message.as_deref());
            indexes.map_err(|error| RegistryError::Refused(format!("the schema for {}: {error}", codec.topic)))
        };
        if let Some(definition) = &codec.schema {
            let writing = self.writing(codec, definition, indexes(definition)?, None)?;
            return self.as_registered(writing);
        }
        let subject = subject(codec, None)?;
        let (id, definition) = self.latest(&subject, kind(codec))?.ok_or_else(|| {
            RegistryError::Refused(format!(
                "the registry has no subject {subject}, and so no schema to write {} with.\n\
                 Register one, or name a `schema` file and allow `register`.",
                codec.topic
            ))
        })?;
        Ok(Writing { id, indexes: indexes(&definition)?, definition })
    }

    /// Readers count Protobuf messages in the registry's copy, which may be in another form than our file.
    fn as_registered(&mut self, writing: Writing) -> Result<Writing, RegistryError> {
        let Writing { id, definition, indexes } = &writing;
        if indexes.len() < 2 || *id >= FIRST_LOCAL_ID {
            return Ok(writing);
        }
        let client = self.client()?;
        let served = client
            .by_id(SchemaId::Number(*id))?
            .ok_or_else(|| RegistryError::Outage(format!("it has not stored schema {id} yet")))?;
        let unusable = |reason: String| RegistryError::Refused(format!("schema {id} {reason}"));
        let registered = fetch::definition(client, served, definition.kind())?.map_err(unusable)?;
        let indexes =
            registered.parsed.indexes_of(definition.parsed.record_name(indexes)).map_err(|error| unusable(error.0))?;
        Ok(Writing { id: *id, definition: Arc::new(registered), indexes })
    }

    pub fn latest(&mut self, subject: &str, kind: Kind) -> Result<Option<(u32, Arc<Definition>)>, RegistryError> {
        let client = self.client()?;
        let Some(served) = client.latest(subject)? else { return Ok(None) };
        let id = id_of(&served)?;
        let unusable = |reason| RegistryError::Refused(format!("the latest schema of {subject} {reason}"));
        Ok(Some((id, Arc::new(fetch::definition(client, served, kind)?.map_err(unusable)?))))
    }

    /// `source` is where a record brought the schema from: its subject may know the id too.
    pub fn writing(
        &mut self,
        codec: &Codec,
        definition: &Arc<Definition>,
        indexes: Vec<i32>,
        source: Option<&Codec>,
    ) -> Result<Writing, RegistryError> {
        let name = definition.parsed.record_name(&indexes);
        let subject = subject(codec, name)?;
        let id = if self.purpose == Purpose::Rehearse {
            self.local.push(Arc::clone(definition));
            FIRST_LOCAL_ID + self.local.len() as u32 - 1
        } else {
            let registrar = Registrar { purpose: self.purpose, client: self.client()?, may_add: codec.register };
            let elsewhere = source.and_then(|source| source.subject_for(name));
            registrar.id(definition, &subject, elsewhere.as_deref())?
        };
        Ok(Writing { id, definition: Arc::clone(definition), indexes })
    }
}

/// Finds schemas in their subjects, or adds them.
struct Registrar<'c> {
    client: &'c Client,
    purpose: Purpose,
    may_add: bool,
}

impl Registrar<'_> {
    fn id(&self, definition: &Definition, subject: &str, elsewhere: Option<&str>) -> Result<u32, RegistryError> {
        let Some(links) = self.links(definition)? else { return self.without_imports(definition, subject) };
        let schema = Submission { subject, kind: definition.kind(), text: &definition.text, links: &links };
        for subject in [subject].into_iter().chain(elsewhere.filter(|_| !self.may_add)) {
            if let Some(found) = self.find(definition, Submission { subject, ..schema })? {
                return id_of(&found);
            }
        }
        Ok(self.add(schema)?.unwrap_or(FIRST_LOCAL_ID))
    }

    /// A file whose imports are not registered as it spells them may still be there, spelled otherwise.
    fn without_imports(&self, definition: &Definition, subject: &str) -> Result<u32, RegistryError> {
        match self.respelled(definition, subject)? {
            Some(found) => id_of(&found),
            None if self.may_add && self.purpose == Purpose::Check => Ok(FIRST_LOCAL_ID),
            None => Err(not_registered(subject)),
        }
    }

    /// Each import has a subject of its own name. `None` if one is missing, and is not added now.
    fn links(&self, definition: &Definition) -> Result<Option<Vec<Link>>, RegistryError> {
        let mut known: Vec<Link> = Vec::new();
        let named = |known: &[Link], names: &[String]| {
            known.iter().filter(|link| names.contains(&link.name)).cloned().collect::<Vec<_>>()
        };
        for import in &definition.imports {
            let (name, links) = (&import.reference.name, named(&known, &import.imported));
            let schema =
                Submission { subject: name, kind: definition.kind(), text: &import.reference.text, links: &links };
            let mut found = self.client.look_up(schema)?;
            if found.is_none() && self.may_add && self.add(schema)?.is_some() {
                // Registering gives no version. A registry that has lost what it just took is in trouble.
                found = Some(
                    self.client
                        .look_up(schema)?
                        .ok_or_else(|| RegistryError::Outage(format!("it has not stored {name} yet")))?,
                );
            }
            let Some(found) = found else { return Ok(None) };
            let version = found.version.ok_or_else(|| RegistryError::Outage("it answered without a version".into()))?;
            known.push(Link { name: name.clone(), subject: name.clone(), version });
        }
        Ok(Some([definition.links.clone(), named(&known, &definition.imported)].concat()))
    }

    fn find(
        &self,
        definition: &Definition,
        schema: Submission<'_>,
    ) -> Result<Option<RawRegisteredSchema>, RegistryError> {
        match self.client.look_up(schema).map_err(|error| refused(schema.subject, error))? {
            None => self.respelled(definition, schema.subject),
            found => Ok(found),
        }
    }

    /// Some registries compare text, and would miss a schema that another client has spaced differently.
    fn respelled(&self, definition: &Definition, subject: &str) -> Result<Option<RawRegisteredSchema>, RegistryError> {
        for version in self.client.versions(subject)?.unwrap_or_default().into_iter().rev().take(VERSIONS_COMPARED) {
            let Some(served) = self.client.version(subject, version)? else { continue };
            if fetch::definition(self.client, served.clone(), definition.kind())?
                .is_ok_and(|theirs| definition.same_as(&theirs))
            {
                return Ok(Some(served));
            }
        }
        Ok(None)
    }

    /// `None` if this is only a check, and it would be accepted.
    fn add(&self, schema: Submission<'_>) -> Result<Option<u32>, RegistryError> {
        let refused = |error| refused(schema.subject, error);
        let denied = |status, message: &str| refused(CallError::Denied { status, message: message.into() });
        match self.purpose {
            _ if !self.may_add => Err(not_registered(schema.subject)),
            Purpose::Write => {
                id_of(&self.client.register(schema).map_err(refused)?.ok_or_else(|| denied(404, "not found"))?)
                    .map(Some)
            }
            _ if self.client.would_accept(schema).map_err(refused)? => Ok(None),
            _ => Err(denied(409, "it is not compatible with the latest version")),
        }
    }
}

fn not_registered(subject: &str) -> RegistryError {
    RegistryError::Refused(format!(
        "the schema to write is not registered under {subject}.\n\
         Register it, or let onceflow do so with `register: true` (for `send`, `--register`)."
    ))
}

fn refused(subject: &str, error: CallError) -> RegistryError {
    let CallError::Denied { status, message } = error else { return error.into() };
    RegistryError::Refused(format!(
        "the registry refuses the schema for {subject} (HTTP {status}): {}.\n\
         Change the schema, or the subject's compatibility level.",
        message.trim_end_matches('.')
    ))
}

fn kind(codec: &Codec) -> Kind {
    let Layout::Framed(kind) = codec.layout else { unreachable!("only a format with schemas asks about them") };
    kind
}

fn subject(codec: &Codec, record_name: Option<&str>) -> Result<String, RegistryError> {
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

fn id_of(served: &RawRegisteredSchema) -> Result<u32, RegistryError> {
    served.id.ok_or_else(|| RegistryError::Outage("it answered without an id".into()))
}
