//! One letter in full: its record, decoded, and its story.

use std::ops::ControlFlow;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;

use super::original::Originals;
use super::scan::{Found, Progress, Scan};
use super::summary::CauseKey;
use super::{Filter, LetterId, Office};
use crate::inspect::RecordLine;
use crate::task::report;

/// The record as its source had it, with a `letter`.
#[derive(Serialize)]
pub struct Detail(pub RecordLine);

impl Office {
    pub fn each_detail(
        &self,
        filter: &Filter,
        watch: &mut dyn FnMut(Progress),
        mut take: impl FnMut(LetterId, Detail) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        Scan::open(self)?.each(filter, watch, |found, originals| take(found.letter.id(), describe(&found, originals)?))
    }

    /// The first `most` that pass the filter, and at least one if any does.
    pub fn page(&self, filter: &Filter, most: usize) -> anyhow::Result<Vec<Detail>> {
        let mut details = Vec::new();
        self.each_detail(filter, &mut |_| {}, |_, detail| {
            details.push(detail);
            Ok(if details.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(details)
    }

    pub fn detail(&self, id: &LetterId) -> anyhow::Result<Detail> {
        let found = self.page(&Filter { ids: vec![id.clone()], all: true, ..Filter::default() }, 1)?.pop();
        found.with_context(|| format!("stage `{}` has no dead letter {id}", self.stage.name))
    }
}

fn describe(Found { letter, closed, .. }: &Found<'_>, originals: &mut Originals<'_>) -> anyhow::Result<Detail> {
    let (office, stamp) = (originals.office, letter.stamp);
    let is_secret = !office.reveals && stamp.text(report::POINTER).is_some() && office.stage.dead_letter.redact;
    let original = if is_secret { Err("its value is redacted") } else { originals.of(letter)? };
    let problem = original.as_ref().err().copied();
    let record = original.unwrap_or_else(|_| originals.without_value(letter));
    let mut line = record.line(office.codecs(record.topic.as_deref()), &mut originals.translator)?;
    let mut story = json!({
        "id": letter.id(),
        "kind": letter.kind,
        "state": closed.map_or("open", |signature| signature.action.done()),
        "cause": CauseKey::of(letter).id(),
        "class": letter.class,
        "step": letter.step,
        "message": letter.message,
        "attempts": stamp.count(report::ATTEMPT).unwrap_or(0),
        "replays": stamp.replays(),
        "failedAt": letter.failed_at(),
        "eventId": stamp.text(report::EVENT_ID),
        "topologyVersion": stamp.text(report::TOPOLOGY_VERSION),
        "pointer": stamp.text(report::POINTER),
        "compensation": stamp.text(report::COMPENSATION),
        "group": letter.group,
        "problem": problem,
        "closed": closed.map(|it| json!({"by": it.by, "at": it.at, "reason": it.reason})),
    });
    story.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    line.letter = Some(story);
    Ok(Detail(line))
}
