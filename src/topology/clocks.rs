//! Gives each stage that goes by event time its clock, and the stages before it their probes.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::expr::Slot;
use crate::plan::{ChainSource, ChainStage, EventClock, EventOrder, Names, Output, Stage, StageStep, TimeProbe};
use crate::stored::digest::digest;

/// A step with no `grace` of its own is given this, to tell a partition that lags from one that is merely quiet.
const USUAL_GRACE_MS: i64 = 10_000;

/// `stages` are in flow order.
pub fn add(stages: &mut [Stage]) {
    for at in 0..stages.len() {
        let (before, rest) = stages.split_at_mut(at);
        for source in &mut rest[0].source.topics {
            let feeders = Vec::from_iter(before.iter().filter(|other| other.writes_to(&source.name)));
            source.is_fed = !feeders.is_empty();
            source.keeps_key_order = feeders.len() <= 1 && feeders.into_iter().all(keeps_key_order);
        }
    }
    for at in 0..stages.len() {
        let Some((timed, merges)) = timed_step(&stages[at]) else { continue };
        let merges = merges || stages[at].needs().any(|needs| needs.joins) && must_join_in_order(stages, at);
        let places = upstream_of(stages, at);
        let grace = stages[at].timing().filter(|(_, timing)| timing.closes).map_or(USUAL_GRACE_MS, |(_, it)| it.grace);
        let id = hex::encode(&digest(&[stages[at].id.as_bytes()])[..4]);
        let clock = Arc::new(EventClock { id, grace, merges, chain: chain(stages, &places) });
        for (&place, link) in places.iter().zip(&clock.chain).filter(|(place, _)| **place != at) {
            let probe = probe(stages, place, (at, timed), &clock, link.results.is_some());
            let (stage, last) = (&stages[place], &stages[at]);
            let reads = last.steps[timed].needs().time.map_or(&[][..], |timing| &timing.reads);
            let goes_by_timestamp = reads.is_empty() || last.names.meta.is_some_and(|meta| reads.contains(&meta));
            let is_read = |topic| clock.chain.iter().flat_map(|link| &link.sources).any(|it| it.topic == topic);
            let outputs = stage.targets().map(|target| target.output);
            let timestamped = Vec::from_iter(outputs.filter(|it| goes_by_timestamp && is_read(stage.topic(*it))));
            let time = &mut stages[place].time;
            time.timestamped.extend(timestamped);
            time.is_awaited = true;
            time.probes.extend(probe.filter(|_| time.probes.len() < TimeProbe::MAX));
        }
        let stage = &mut stages[at];
        if merges && stage.part == 0 {
            stage.time.own_probe = probe_steps(&stage.steps[..timed], &stage.steps[timed], stage.names).map(|steps| {
                let (clock, timed) = (Arc::clone(&clock), stage.steps[timed].clone());
                TimeProbe { clock, outputs: Vec::new(), is_of_results: false, names: None, steps, timed }
            });
        }
        stage.time.clock = Some(clock);
    }
    // A part stamps its records for the next clock of its own stage, so that one comes first.
    for stage in stages {
        stage.time.probes.sort_by_key(|probe| probe.names.is_some());
    }
}

/// Whether what it writes has the keys of one source, which is in its keys' order.
fn keeps_key_order(stage: &Stage) -> bool {
    let changes_keys = stage.needs().any(|needs| needs.changes.key || needs.may_change_all);
    let is_in_order = matches!(&stage.source.topics[..], [source] if source.keeps_key_order);
    is_in_order && !changes_keys && stage.writes().all(|(_, [builds_key, _])| !builds_key)
}

/// The place of the step whose time the stage goes by, and whether it merges its inputs.
fn timed_step(stage: &Stage) -> Option<(usize, bool)> {
    let least = match &stage.source.repartition {
        Some(repartition) => repartition.regroups.then_some(EventOrder::Wanted),
        None => stage.source.topics.iter().any(|source| source.is_fed).then_some(EventOrder::Needed),
    };
    let merging = least.and_then(|least| stage.needs().position(|needs| needs.order >= least));
    match stage.timing() {
        Some((at, timing)) if timing.closes || merging.is_some() => Some((at, merging.is_some())),
        _ => merging.map(|at| (at, true)),
    }
}

/// A join's results are the same in any order, but a later step may go by their order, or tell time by it.
fn must_join_in_order(stages: &[Stage], at: usize) -> bool {
    let depends = |stage: &Stage| timed_step(stage).is_some() || stage.needs().any(|it| it.order > EventOrder::Any);
    (at + 1..stages.len()).any(|later| depends(&stages[later]) && upstream_of(stages, later).contains(&at))
}

/// The places of the stage and of all that lead to it, in flow order.
fn upstream_of(stages: &[Stage], at: usize) -> Vec<usize> {
    let mut places = BTreeSet::from([at]);
    for other in (0..at).rev() {
        if places.iter().any(|&place| stages[other].feeds(&stages[place])) {
            places.insert(other);
        }
    }
    places.into_iter().collect()
}

fn chain(stages: &[Stage], places: &[usize]) -> Vec<ChainStage> {
    let link = |(at, &place): (usize, &usize)| {
        let stage = &stages[place];
        let sources = stage.source.topics.iter().map(|source| ChainSource {
            topic: source.name.clone(),
            feeders: (0..at).filter(|&other| stages[places[other]].writes_to(&source.name)).collect(),
        });
        let is_read = |output: Output| {
            let mut later = places[at + 1..].iter().flat_map(|&later| &stages[later].source.topics);
            later.any(|source| source.name == stage.topic(output))
        };
        let results = stage.timing().filter(|(timed, timing)| {
            let of_steps = stage.steps[timed + 1..].iter().flat_map(|step| step.needs().targets).map(|it| it.target);
            let targets = stage.route_targets().chain(of_steps).map(|target| target.output);
            let of_results =
                targets.chain(stage.forward.as_ref().map(|it| it.output)).filter(|_| timing.emits_on_timer);
            of_results.chain(timing.timer_outputs.iter().copied()).any(is_read)
        });
        let (name, group) = (stage.name.clone(), stage.group.clone());
        ChainStage {
            name,
            group,
            sources: sources.collect(),
            results: results.map(|(_, timing)| timing.span),
            is_only_way: false,
        }
    };
    let mut chain = Vec::from_iter(places.iter().enumerate().map(link));
    for at in 0..chain.len() {
        // A stage is bypassed if records can reach the last one without it.
        let mut is_bypassed = Vec::<bool>::new();
        for (place, link) in chain.iter().enumerate() {
            let is_open = |it: &ChainSource| it.feeders.is_empty() || it.feeders.iter().any(|&it| is_bypassed[it]);
            is_bypassed.push(place != at && link.sources.iter().any(is_open));
        }
        chain[at].is_only_way = is_bypassed.last() == Some(&false);
    }
    chain
}

/// A stage can work out the time of a later part of its own, and of a stage that reads what it writes.
fn probe(
    stages: &[Stage],
    place: usize,
    (at, timed): (usize, usize),
    clock: &Arc<EventClock>,
    is_of_results: bool,
) -> Option<TimeProbe> {
    let (stage, last) = (&stages[place], &stages[at]);
    let own = stages[..at].iter().filter(|part| part.whole_id == last.whole_id);
    let (sides, parts): (Vec<_>, Vec<_>) = own.partition(|part| part.side_of.is_some());
    let outputs_for = |reader: &Stage| {
        let is_read = |output: &Output| reader.source.topics.iter().any(|source| source.name == stage.topic(*output));
        let is_in_order = is_of_results || stage.source.topics.iter().any(|source| !source.is_fed);
        Vec::from_iter(stage.targets().map(|target| target.output).filter(|it| is_in_order && is_read(it)))
    };
    let of_side = |side: &Stage, outputs, names, steps| {
        let (clock, timed) = (Arc::clone(clock), side.steps[0].clone());
        Some(TimeProbe { clock, outputs, is_of_results, names, steps, timed })
    };
    let (outputs, names, skipped) = match (stage.side_of, sides.iter().find(|side| side.side_of == Some(last.part))) {
        (Some(part), _) if part == last.part && stage.whole_id == last.whole_id => {
            return of_side(stage, vec![stage.forward.as_ref()?.output], None, Vec::new());
        }
        (Some(_), _) => return None,
        _ if stage.whole_id == last.whole_id => (vec![stage.forward.as_ref()?.output], None, stage.part + 1),
        (None, Some(side)) if !outputs_for(side).is_empty() => {
            return of_side(side, outputs_for(side), Some(side.names), side.steps.clone());
        }
        (None, _) => (outputs_for(parts.first().unwrap_or(&last)), Some(last.names), 0),
    };
    let between = parts.iter().filter(|part| part.part >= skipped).flat_map(|part| &part.steps);
    let between = Vec::from_iter(between.chain(&last.steps[..timed]).cloned());
    let steps = probe_steps(&between, &last.steps[timed], last.names).filter(|_| !outputs.is_empty())?;
    let (clock, timed) = (Arc::clone(clock), last.steps[timed].clone());
    Some(TimeProbe { clock, outputs, is_of_results, names, steps, timed })
}

/// Picks the steps to run ahead of their turn. `None` if the time depends on one that needs more than the record.
fn probe_steps(between: &[StageStep], timed: &StageStep, names: Names) -> Option<Vec<StageStep>> {
    let (mut unknown, mut steps) = (Vec::<Slot>::new(), Vec::new());
    for step in between {
        let needs = step.needs();
        if needs.time.is_some_and(|timing| timing.emits_on_timer) {
            return None;
        }
        if step.is_record_only && !step.reads.iter().any(|slot| unknown.contains(slot)) {
            steps.push(step.clone());
            continue;
        }
        let changed = [
            (step.changes.value || step.is_restart, Some(names.value)),
            (step.changes.key, Some(names.key)),
            (step.changes.headers, names.headers),
        ];
        unknown.extend(changed.into_iter().filter_map(|(does, slot)| slot.filter(|_| does || needs.may_change_all)));
        unknown.extend(step.names.iter().map(|(_, slot)| *slot));
    }
    let reads = timed.needs().time.map_or(&[][..], |timing| &timing.reads);
    if reads.is_empty() {
        steps.clear();
    }
    reads.iter().all(|slot| !unknown.contains(slot)).then_some(steps)
}
