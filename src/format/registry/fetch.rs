//! Turns what the registry serves into a [`Definition`], following its references to any depth.

use std::collections::HashSet;

use super::client::{CallError, RegistryClient};
use super::served::Served;
use crate::format::codec::{Definition, Link, SchemaKind};
use crate::format::schema::{MAX_SCHEMA_BYTES, SchemaError, SchemaReference};

const MAX_REFERENCES: usize = 1000;

/// Why a schema that is there is of no use. It completes "schema 7 …".
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("{0}")]
    Unfit(String),
    /// The registry and a producer took it, so the shortcoming is ours and no record's.
    #[error("cannot be parsed: {0}")]
    Unparsed(SchemaError),
}

impl RegistryClient {
    pub fn definition(&self, served: &Served, kind: SchemaKind) -> Result<Result<Definition, Unusable>, CallError> {
        let unfit = |reason| Ok(Err(Unusable::Unfit(reason)));
        let served_kind = served.schema_type.clone().unwrap_or_else(|| SchemaKind::Avro.name().to_owned());
        let (text, links) = parts(served)?;
        if served_kind != kind.name() {
            return unfit(format!("is of type {served_kind}, not {}", kind.name()));
        }
        // Depth first, each after its own references. One that is met again, in a cycle too, is passed over.
        let mut open = vec![(None, links.clone().into_iter())];
        let (mut references, mut seen, mut size) = (Vec::new(), HashSet::new(), text.len());
        while let Some((_, unvisited)) = open.last_mut() {
            if size > MAX_SCHEMA_BYTES || seen.len() > MAX_REFERENCES {
                return unfit(format!(
                    "passes the limit of {} MiB or {MAX_REFERENCES} references",
                    MAX_SCHEMA_BYTES >> 20
                ));
            }
            let Some(Link { name, subject, version }) = unvisited.next() else {
                references.extend(open.pop().and_then(|(reference, _)| reference));
                continue;
            };
            if seen.insert(name.clone()) {
                let Some(served) = self.version(&subject, version)? else {
                    return unfit(format!(
                        "refers to version {version} of {subject}, which the registry does not have"
                    ));
                };
                let (text, links) = parts(&served)?;
                size += text.len();
                open.push((Some(SchemaReference { name, text }), links.into_iter()));
            }
        }
        Ok(Definition::registered(kind, text, links, &references).map_err(Unusable::Unparsed))
    }
}

fn parts(served: &Served) -> Result<(String, Vec<Link>), CallError> {
    let text = served.schema.clone().ok_or_else(|| CallError::Outage("it answered without a schema".into()))?;
    Ok((text, served.links()))
}
