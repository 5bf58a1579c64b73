//! The work on a record's value that a stage's plan shows to be needless. Neither shortcut changes any result.

use std::cell::RefCell;

use crate::base::value::Projection;
use crate::format::json::{ObjectWriter, ProjectingDecoder};
use crate::format::{Format, Layout};
use crate::plan::{Stage, StageStep, Target, Template, TopicPart, ValueUse};

const JSON: Layout = Layout::Plain(Format::Json);

pub struct Shortcuts {
    /// It builds only those parts of a JSON value that the stage reads.
    pub decoder: RefCell<ProjectingDecoder>,
    /// It is there if the stage ends in a `map` of fixed names, whose result nothing reads before it goes out as JSON.
    pub last_map: Option<ObjectWriter>,
}

impl Shortcuts {
    pub fn of(stage: &Stage) -> Shortcuts {
        let read = what_is_read(stage).unwrap_or(Projection::WHOLE);
        Shortcuts { decoder: RefCell::new(ProjectingDecoder::new(read)), last_map: last_map(stage) }
    }
}

/// Returns `None` if all of the value is.
pub(super) fn what_is_read(stage: &Stage) -> Option<Projection> {
    let (mut read, slot) = (Projection::default(), stage.names.value);
    let sources = stage.source.topics.iter().map(|source| &source.codecs);
    let origins = stage.source.repartition.iter().flat_map(|it| it.origins.iter().chain(&it.other_origins));
    sources.chain(origins).all(|codecs| codecs.value.layout == JSON).then_some(())?;

    stage.source.event_id.iter().for_each(|id| id.project(slot, &mut read));
    let (seeing, reaches_end) = add_steps(&stage.steps, &mut read)?;
    let of_steps = seeing.iter().flat_map(|step| step.needs().targets);
    let mut sent_to = Vec::from_iter(of_steps.filter(|it| !it.builds[1]).map(|it| it.target));
    for route in stage.routes.iter().filter(|_| reaches_end) {
        let parts = route.computed.iter().filter_map(TopicPart::expression);
        route.when.iter().chain(parts).for_each(|program| program.project(slot, &mut read));
        sent_to.extend(&route.targets);
    }
    // JSON goes out as the text that it came in. But a later stage's steps may be run on it, to find its time.
    sent_to.iter().all(|target| is_json(target)).then_some(())?;
    for probe in stage.time.probes.iter().filter(|_| reaches_end || !sent_to.is_empty()) {
        add_steps(&probe.steps, &mut read)?;
        read.add(&probe.timed.value_reads);
    }
    Some(read)
}

/// Returns the steps that see the value, and whether it outlasts them all. Fails if one of them takes it whole.
fn add_steps<'s>(steps: &'s [StageStep], read: &mut Projection) -> Option<(&'s [StageStep], bool)> {
    for (at, step) in steps.iter().enumerate() {
        read.add(&step.value_reads);
        match step.needs().value_use {
            ValueUse::Whole => return None,
            ValueUse::Replaces => return Some((&steps[..=at], false)),
            ValueUse::Leaves => {}
        }
    }
    Some((steps, true))
}

fn last_map(stage: &Stage) -> Option<ObjectWriter> {
    let (Template::Fields(fields), [route]) = (stage.steps.last()?.step.new_value()?, &stage.routes[..]) else {
        return None;
    };
    let is_unread = route.when.is_none() && route.computed.is_empty() && stage.time.probes.is_empty();
    let is_direct = is_unread && route.targets.iter().all(|it| is_json(it) && !it.codecs.value.refuses_loss);
    is_direct.then(|| ObjectWriter::new(fields.iter().map(|(name, _)| name.as_str())))
}

fn is_json(target: &Target) -> bool {
    target.codecs.value.layout == JSON
}
