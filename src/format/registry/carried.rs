//! Which id a record goes out with when it keeps the schema that it came in.

use std::sync::Arc;

use super::client::{CallError, RegistryClient};
use super::registrar::Registrar;
use super::resolver::{Purpose, reading_subject, writing_subject};
use super::{RegistryError, warn_once};
use crate::format::codec::{Carried, Codec, Handover, Register, SchemaAnswer, SchemaId, Side};

/// The schema is registered under the target's subject, as a serializer would have it. Where that may not be
/// done, an id from the source serves, provided that it means the same to the target's readers.
pub fn answer(
    client: &RegistryClient,
    purpose: Purpose,
    codec: &Codec,
    carried: &Carried,
) -> Result<SchemaAnswer, RegistryError> {
    let Carried { source, id, definition, indexes, handover } = carried;
    let from = reading_subject(client, source)?;
    let gone = || RegistryError::Refused(format!("{id} of {from} has been deleted from the registry"));
    let original = client.by_id(*id, Some(&from))?.ok_or_else(gone)?;
    let is_untouched = *handover == Handover::Untouched;
    if !is_untouched {
        original.rule_set.allow_editing(&from)?;
    }
    let insists = codec.register == Register::Always && !(is_untouched && codec.side == Side::Key);
    let to = match writing_subject(codec, definition.parsed.record_name(indexes)) {
        Err(_) if !insists => codec.topic_subject(),
        subject => subject?,
    };
    // What is encoded again gets a prefix, and that holds only a number.
    let is_guid = matches!(id, SchemaId::Guid(_));
    let can_keep = is_untouched || *handover == Handover::Edited && !is_guid;
    let keeps = || Ok::<_, RegistryError>(can_keep && means(client, *id, &to, original.fingerprint())?);

    // A `from.schema` that equals the writer's stands in for it. Spelled otherwise, it could get another id.
    let is_stand_in =
        *handover != Handover::AsReader && source.reader.as_ref().is_some_and(|it| Arc::ptr_eq(it, definition));
    let as_served = if is_stand_in { client.definition(&original, definition.kind())?.ok() } else { None };
    let definition = &as_served.map_or_else(|| Arc::clone(definition), Arc::new);
    let original = (*handover != Handover::AsReader).then_some(&original);
    let registrar = Registrar { client, purpose, may_add: codec.register != Register::Never, original };
    let subject = registrar.locate(&to);
    if subject.is_ok() && codec.register == Register::Never && keeps()? {
        return Ok(SchemaAnswer::SameId);
    }
    let refusal = match subject.and_then(|subject| registrar.writing(definition, indexes, &subject)) {
        // A key with another prefix could go to another partition, and a GUID holds in every context.
        Ok(_) if !insists && (codec.side == Side::Key || is_guid) && keeps()? => return Ok(SchemaAnswer::SameId),
        Ok(writing) => return Ok(SchemaAnswer::Writing(writing)),
        Err(refusal @ (RegistryError::Refused(_) | RegistryError::Forbidden(_))) if !insists => refusal,
        Err(error) => return Err(error),
    };

    let answer = if keeps()? {
        SchemaAnswer::SameId
    } else {
        let finder = Registrar { may_add: false, ..registrar };
        let at_source = finder.locate(&from).and_then(|subject| finder.writing(definition, indexes, &subject));
        match at_source {
            Ok(found) if means(client, SchemaId::Number(found.id), &to, found.fingerprint)? => {
                SchemaAnswer::Writing(found)
            }
            Err(outage @ RegistryError::Outage(_)) => return Err(outage),
            _ => return Err(refusal),
        }
    };
    if codec.register != Register::Never {
        let (RegistryError::Refused(why) | RegistryError::Forbidden(why)) = refusal else { unreachable!("see above") };
        warn_once(
            format!("cannot register the records' schema under {to}, so they keep the id that it has in {from}"),
            &format!(
                "{}. Connect's sinks and broker-side validation need it there; if you have neither, write `register: false`",
                why.lines().next().unwrap_or_default().trim_end_matches('.')
            ),
        );
    }
    Ok(answer)
}

/// Whether readers that ask for the id with this subject get the schema that has this fingerprint.
fn means(client: &RegistryClient, id: SchemaId, subject: &str, fingerprint: u128) -> Result<bool, CallError> {
    let served = match client.by_id(id, Some(subject)) {
        // Readers get the default context's schema when their subject lacks the id.
        Err(CallError::Forbidden(_)) => client.by_id(id, None),
        served => served,
    };
    Ok(served?.is_some_and(|served| served.fingerprint() == fingerprint))
}
