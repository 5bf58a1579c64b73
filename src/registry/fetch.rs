//! Turns what the registry serves into a [`Definition`], following its references to any depth.

use std::collections::HashSet;

use schema_registry_converter::schema_registry_common::RawRegisteredSchema;

use super::client::{CallError, Client};
use crate::codec::{Definition, Kind, Link};
use crate::format::schema::{MAX_SCHEMA_BYTES, Reference};

const MAX_REFERENCES: usize = 1000;

/// The inner error completes "schema 7 …": it is there, but of no use.
pub fn definition(
    client: &Client,
    served: RawRegisteredSchema,
    kind: Kind,
) -> Result<Result<Definition, String>, CallError> {
    let served_kind = served.schema_type.clone().unwrap_or_else(|| Kind::Avro.name().to_owned());
    let (text, links) = parts(served)?;
    if served_kind != kind.name() {
        return Ok(Err(format!("is of type {served_kind}, not {}", kind.name())));
    }
    // Depth first, each after its own references. One that is met again, in a cycle too, is passed over.
    let mut open = vec![(None, links.clone().into_iter())];
    let (mut references, mut seen, mut size) = (Vec::new(), HashSet::new(), text.len());
    while let Some((_, unvisited)) = open.last_mut() {
        if size > MAX_SCHEMA_BYTES || seen.len() > MAX_REFERENCES {
            return Ok(Err(format!(
                "passes the limit of {} MiB or {MAX_REFERENCES} references",
                MAX_SCHEMA_BYTES >> 20
            )));
        }
        let Some(Link { name, subject, version }) = unvisited.next() else {
            references.extend(open.pop().and_then(|(reference, _)| reference));
            continue;
        };
        if seen.insert(name.clone()) {
            let Some(served) = client.version(&subject, version)? else {
                return Ok(Err(format!("refers to version {version} of {subject}, which the registry does not have")));
            };
            let (text, links) = parts(served)?;
            size += text.len();
            open.push((Some(Reference { name, text }), links.into_iter()));
        }
    }
    Ok(Definition::registered(kind, text, links, &references).map_err(|error| format!("cannot be parsed: {error}")))
}

fn parts(served: RawRegisteredSchema) -> Result<(String, Vec<Link>), CallError> {
    let text = served.schema.ok_or_else(|| CallError::Outage("it answered without a schema".into()))?;
    let references = served.references.unwrap_or_default().into_iter();
    Ok((text, references.map(|link| Link { name: link.name, subject: link.subject, version: link.version }).collect()))
}
