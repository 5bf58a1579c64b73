//! One dead letter in full: its record, decoded, and its story.

use std::ops::ControlFlow;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;

use super::original::Originals;
use super::scan::{FoundDeadLetter, Scan, ScanProgress};
use super::summary::CauseKey;
use super::{DeadLetterFilter, DeadLetterId, DeadLetterTopics};
use crate::ops::inspect::RecordLine;
use crate::stored::headers;

/// The record as its source had it, with a `letter`.
#[derive(Serialize)]
pub struct DeadLetterDetail(pub RecordLine);

impl DeadLetterTopics {
    pub fn each_detail(
        &self,
        filter: &DeadLetterFilter,
        watch: &mut dyn FnMut(ScanProgress),
        mut take: impl FnMut(DeadLetterId, DeadLetterDetail) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        Scan::open(self)?.each(filter, watch, |found, originals| take(found.letter.id(), describe(&found, originals)?))
    }

    /// The first `most` that pass the filter, and at least one if any does.
    pub fn page(&self, filter: &DeadLetterFilter, most: usize) -> anyhow::Result<Vec<DeadLetterDetail>> {
        let mut details = Vec::new();
        self.each_detail(filter, &mut |_| {}, |_, detail| {
            details.push(detail);
            Ok(if details.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(details)
    }

    pub fn detail(&self, id: &DeadLetterId) -> anyhow::Result<DeadLetterDetail> {
        let found =
            self.page(&DeadLetterFilter { ids: vec![id.clone()], all: true, ..DeadLetterFilter::default() }, 1)?.pop();
        found.with_context(|| format!("stage `{}` has no dead letter {id}", self.stage.name))
    }
}

fn describe(
    FoundDeadLetter { letter, closed, .. }: &FoundDeadLetter<'_>,
    originals: &mut Originals<'_>,
) -> anyhow::Result<DeadLetterDetail> {
    let (dlt, stamp) = (originals.dlt, letter.stamp);
    let is_secret = !dlt.reveals && stamp.text(headers::POINTER).is_some() && dlt.stage.dead_letter.redact;
    let original = if is_secret { Err("its value is redacted") } else { originals.of(letter)? };
    let problem = original.as_ref().err().copied();
    let record = original.unwrap_or_else(|_| originals.without_value(letter));
    let mut line = record.line(dlt.codecs(record.topic.as_deref()), &mut originals.translator)?;
    let mut story = json!({
        "id": letter.id(),
        "kind": letter.kind,
        "state": closed.map_or("open", |signature| signature.action.done()),
        "cause": CauseKey::of(letter).id(),
        "class": letter.class,
        "step": letter.step,
        "message": letter.message,
        "attempts": stamp.count(headers::ATTEMPT).unwrap_or(0),
        "replays": stamp.replays(),
        "failedAt": letter.failed_at(),
        "eventId": stamp.text(headers::EVENT_ID),
        "topologyVersion": stamp.text(headers::TOPOLOGY_VERSION),
        "pointer": stamp.text(headers::POINTER),
        "compensation": stamp.text(headers::COMPENSATION),
        "group": letter.group,
        "problem": problem,
        "closed": closed.map(|it| json!({"by": it.by, "at": it.at, "reason": it.reason})),
    });
    story.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    line.letter = Some(story);
    Ok(DeadLetterDetail(line))
}
