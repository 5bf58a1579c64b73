//! Finds a schema in the subject that it is written under, or adds it there.

use std::sync::Arc;

use super::RegistryError;
use super::client::{CallError, RegistryClient, Submission};
use super::resolver::{FIRST_LOCAL_ID, Purpose};
use super::rules::RuleSet;
use super::served::{Served, context_of, qualified};
use crate::format::codec::{Definition, Link, SchemaId, Writing};

/// How many of a subject's versions are compared with a file that the registry does not recognise.
const VERSIONS_COMPARED: usize = 25;

#[derive(Clone, Copy)]
pub struct Registrar<'r> {
    pub client: &'r RegistryClient,
    pub purpose: Purpose,
    pub may_add: bool,
    /// The schema that a record came in and is passed on with. Its producer has run that one's rules.
    pub original: Option<&'r Served>,
}

impl Registrar<'_> {
    /// Returns the subject with the context that it lives in. It refuses one that has rules.
    pub fn locate(&self, subject: &str) -> Result<String, RegistryError> {
        let Some(latest) = self.client.latest(subject)? else { return Ok(subject.to_owned()) };
        self.allow(&latest.rule_set, subject)?;
        Ok(qualified(latest.context(), subject))
    }

    fn allow(&self, rules: &RuleSet, subject: &str) -> Result<(), RegistryError> {
        rules.allow_writing(subject, self.original.map_or(&RuleSet::default(), |original| &original.rule_set))
    }

    /// `subject` is as [`Registrar::locate`] gives it.
    pub fn writing(&self, schema: &Arc<Definition>, indexes: &[i32], subject: &str) -> Result<Writing, RegistryError> {
        let id = self.id(schema, subject)?;
        let mut writing = Writing { id, definition: Arc::clone(schema), indexes: indexes.into(), fingerprint: 0 };
        if id == FIRST_LOCAL_ID {
            return Ok(writing);
        }
        // Readers go by the schema as the registry has it. That may have inherited rules, may resolve its
        // references in another context, and may count Protobuf messages otherwise than ours.
        let served = self.client.by_id(SchemaId::Number(id), Some(subject))?;
        let served = served.ok_or_else(|| RegistryError::Outage(format!("it has not stored schema {id} yet")))?;
        self.allow(&served.rule_set, subject)?;
        writing.fingerprint = served.fingerprint();
        let unusable = |reason: String| RegistryError::Refused(format!("schema {id} of {subject} {reason}"));
        if self.original.is_some_and(|original| !served.rule_set.includes(&original.rule_set)) {
            return Err(unusable("lacks the rules that the records were written under".into()));
        }
        if indexes.len() > 1 || !schema.links.is_empty() {
            let registered = self.client.definition(&served, schema.kind())?;
            let registered = registered.map_err(|reason| unusable(reason.to_string()))?;
            if !schema.links.is_empty() && !schema.has_references_of(&registered) {
                return Err(unusable("has other references than the records' own schema".into()));
            }
            let message = schema.parsed.record_name(indexes);
            writing.indexes = registered.parsed.indexes_of(message).map_err(|error| unusable(error.0))?;
            writing.definition = Arc::new(registered);
        }
        Ok(writing)
    }

    fn id(&self, definition: &Definition, subject: &str) -> Result<u32, RegistryError> {
        let Some(links) = self.links(definition, context_of(subject))? else {
            // A file whose imports are not registered as it spells them may still be there, spelled otherwise.
            return match self.respelled(definition, subject)? {
                Some(found) => id_of(&found),
                None if self.may_add && self.purpose == Purpose::Check => Ok(FIRST_LOCAL_ID),
                None => Err(not_registered(subject)),
            };
        };
        let (kind, text) = (definition.kind(), &definition.text);
        let schema = Submission { subject, kind, text, links: &links, original: self.original };
        match self.find(definition, schema)? {
            Some(found) => id_of(&found),
            None => Ok(self.add(schema)?.unwrap_or(FIRST_LOCAL_ID)),
        }
    }

    /// Each import has a subject of its own name. This gives `None` if one is missing, and is not added now.
    fn links(&self, definition: &Definition, context: &str) -> Result<Option<Vec<Link>>, RegistryError> {
        let mut known: Vec<Link> = Vec::new();
        let named = |known: &[Link], names: &[String]| {
            known.iter().filter(|link| names.contains(&link.name)).cloned().collect::<Vec<_>>()
        };
        for import in &definition.imports {
            let (name, links) = (&import.reference.name, named(&known, &import.imported));
            let (subject, text) = (&qualified(context, name), &import.reference.text);
            let schema = Submission { subject, kind: definition.kind(), text, links: &links, original: None };
            let mut found = self.client.look_up(schema)?;
            if found.is_none() && self.may_add && self.add(schema)?.is_some() {
                // Registering gives no version. A registry that has lost what it just took is in trouble.
                let lost = || RegistryError::Outage(format!("it has not stored {name} yet"));
                found = Some(self.client.look_up(schema)?.ok_or_else(lost)?);
            }
            let Some(found) = found else { return Ok(None) };
            let version = found.version.ok_or_else(|| RegistryError::Outage("it answered without a version".into()))?;
            let subject = if found.context() == context { name.clone() } else { qualified(found.context(), name) };
            known.push(Link { name: name.clone(), subject, version });
        }
        Ok(Some([definition.links.clone(), named(&known, &definition.imported)].concat()))
    }

    fn find(&self, definition: &Definition, schema: Submission<'_>) -> Result<Option<Served>, RegistryError> {
        match self.client.look_up(schema).map_err(|error| refused(schema.subject, error))? {
            // The registry also looks in other contexts, whose ids mean something else in this one.
            Some(found) if found.subject.is_none() || found.context() == context_of(schema.subject) => Ok(Some(found)),
            _ => self.respelled(definition, schema.subject),
        }
    }

    /// Some registries compare text, and would miss a schema that another client has spaced differently.
    fn respelled(&self, definition: &Definition, subject: &str) -> Result<Option<Served>, RegistryError> {
        for version in self.client.versions(subject)?.unwrap_or_default().into_iter().rev().take(VERSIONS_COMPARED) {
            let Some(served) = self.client.version(subject, version)? else { continue };
            let theirs = self.client.definition(&served, definition.kind())?;
            if theirs.is_ok_and(|theirs| definition.same_as(&theirs)) {
                return Ok(Some(served));
            }
        }
        Ok(None)
    }

    /// Returns `None` if this is only a check, and the schema would be accepted.
    fn add(&self, schema: Submission<'_>) -> Result<Option<u32>, RegistryError> {
        if !self.may_add {
            return Err(not_registered(schema.subject));
        }
        let refused = |error| refused(schema.subject, error);
        let denied = |status, message: &str| refused(CallError::Denied { status, message: message.into() });
        if self.purpose == Purpose::Write {
            let added = self.client.register(schema).map_err(refused)?.ok_or_else(|| denied(404, "not found"))?;
            return id_of(&added).map(Some);
        }
        let config = self.client.config(schema.subject)?;
        self.allow(&config.default_rule_set, schema.subject)?;
        self.allow(&config.override_rule_set, schema.subject)?;
        if !self.client.would_accept(schema).map_err(refused)? {
            return Err(denied(409, "it is not compatible with an earlier version"));
        }
        Ok(None)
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

pub fn id_of(served: &Served) -> Result<u32, RegistryError> {
    served.id.ok_or_else(|| RegistryError::Outage("it answered without an id".into()))
}
