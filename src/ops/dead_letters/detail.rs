//! One dead letter in full: its record, decoded, and how it failed.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::original::Originals;
use super::scan::{FoundDeadLetter, Scan, Watch};
use super::summary::CauseKey;
use super::{DeadLetterFilter, DeadLetterId, DeadLetterTopics, repartitioned};
use crate::format::codec::Codecs;
use crate::ops::inspect::RecordLine;
use crate::stored::headers;

/// The record as its source had it, with a `letter`, and the codecs that it was read with.
#[derive(Serialize)]
#[serde(transparent)]
pub struct DeadLetterDetail(pub RecordLine, #[serde(skip)] pub Codecs);

impl DeadLetterTopics {
    pub fn each_detail(
        &self,
        filter: &DeadLetterFilter,
        watch: Watch<'_>,
        mut take: impl FnMut(DeadLetterId, DeadLetterDetail) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        Scan::open(self)?.each(filter, watch, |found, originals| take(found.letter.id(), describe(&found, originals)?))
    }

    /// Returns the first `most` that pass the filter, and at least one if any does.
    pub fn page(&self, filter: &DeadLetterFilter, most: usize) -> Result<Vec<DeadLetterDetail>> {
        let mut details = Vec::new();
        self.each_detail(filter, &mut |_| {}, |_, detail| {
            details.push(detail);
            Ok(if details.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(details)
    }

    pub fn detail(&self, id: &DeadLetterId) -> Result<DeadLetterDetail> {
        let filter = DeadLetterFilter { ids: vec![id.clone()], all: true, ..DeadLetterFilter::default() };
        self.page(&filter, 1)?.pop().with_context(|| format!("stage `{}` has no dead letter {id}", self.stage.name))
    }
}

fn describe(found: &FoundDeadLetter<'_>, originals: &mut Originals<'_>) -> Result<DeadLetterDetail> {
    let (dlt, letter, block, closed) = (originals.dlt, found.letter, found.letter.block, found.closed);
    let is_secret = !dlt.reveals && block.text(headers::POINTER).is_some() && dlt.stage.dead_letter.redact;
    let original = if is_secret { Err("its value is redacted") } else { originals.of(letter)? };
    let problem = original.as_ref().err().copied();
    let partner = dlt.later_part(letter).zip(original.as_ref().ok());
    let partner = partner.and_then(|(part, pair)| repartitioned::partner(part, pair));
    let partner = partner.map(|(record, codecs)| record.line(&codecs, &mut originals.translator)).transpose()?;
    let partner_value = partner.as_ref().map(RecordLine::texts).transpose()?.map(|[_, value, _]| value);
    let (record, codecs) = dlt.readable(letter, original.unwrap_or_else(|_| letter.without_value()));
    let mut line = record.line(&codecs, &mut originals.translator)?;
    let mut facts = json!({
        "id": letter.id(),
        "kind": letter.kind,
        "state": closed.map_or("open", |signature| signature.action.done()),
        "cause": CauseKey::of(letter).id(),
        "class": letter.class,
        "step": letter.step,
        "message": letter.message,
        "attempts": block.count(headers::ATTEMPT).unwrap_or(0),
        "replays": block.replays(),
        "failedAt": letter.failed_at(),
        "firstRead": letter.first_read(),
        "partner": partner_value,
        "partnerRead": partner.as_ref().and_then(RecordLine::place),
        "eventId": block.text(headers::EVENT_ID),
        "topologyVersion": block.text(headers::TOPOLOGY_VERSION),
        "pointer": block.text(headers::POINTER),
        "compensation": block.text(headers::COMPENSATION),
        "group": letter.group,
        "problem": problem,
        "closed": closed.map(|it| json!({"by": it.by, "at": it.at, "reason": it.reason})),
    });
    facts.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    line.letter = Some(facts);
    Ok(DeadLetterDetail(line, codecs))
}
