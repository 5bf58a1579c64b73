//! Why records wait for a retry, from their headers, whichever instance has failed them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::input::InputRole;
use super::report::FailureCause;
use super::scan::scan_with_headers;
use super::survey::Survey;
use crate::base::record::{NextOffset, Partition};
use crate::kafka::{ClientError, SharedClients};
use crate::ops::dead_letters::CauseCounts;
use crate::stored::headers::{self, StoredBlock};

/// So many records are read at the head of each partition of a tier.
const SAMPLED: u64 = 20;
const REPORTED: usize = 3;
/// A cause that was last seen this long before the newest has probably ended.
const RECENT_MS: i64 = 5 * 60_000;

/// Remembers each sample, with the offsets that waited then, so that a tier at rest is not read again.
#[derive(Default)]
pub struct RetryCauses(BTreeMap<Partition, ([NextOffset; 2], CauseCounts)>);

impl RetryCauses {
    pub fn refresh(&mut self, clients: &SharedClients, survey: &Survey) -> Result<CauseCounts, ClientError> {
        let (mut known, mut stretches, mut samples) = (std::mem::take(&mut self.0), Vec::new(), Vec::new());
        let followed = survey.inputs.iter().flat_map(|input| &input.followed);
        for tier in followed.filter(|it| it.role != InputRole::Replay && it.waiting > 0) {
            let Some(waiting) = tier.extent.map(|extent| [tier.next, extent.stable]) else { continue };
            let is_current = |([from, to], counts): &([NextOffset; 2], CauseCounts)| {
                *from == waiting[0] && (*to == waiting[1] && counts.total() > 0 || counts.total() >= SAMPLED)
            };
            if let Some(sample) = known.remove(&tier.partition).filter(is_current) {
                self.0.insert(tier.partition.clone(), sample);
            } else {
                stretches.push((tier.partition.clone(), waiting[0].0..waiting[1].0));
                samples.push((waiting, CauseCounts::default()));
            }
        }
        scan_with_headers(clients, &stretches, |at, record| {
            let (block, counts) = (StoredBlock::split(record.headers).1.unwrap_or_default(), &mut samples[at].1);
            let [step, message] = [headers::STEP, headers::MESSAGE].map(|name| block.text(name).unwrap_or("unknown"));
            counts.count(step, message, record.timestamp.unwrap_or_default());
            if counts.total() < SAMPLED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        self.0.extend(stretches.into_iter().map(|(partition, _)| partition).zip(samples));
        Ok(CauseCounts::sum(self.0.values().map(|(_, counts)| counts)))
    }
}

/// Picks the commonest of the recent causes, and then the commonest of the others.
pub fn foremost(counts: &CauseCounts) -> Vec<FailureCause> {
    let newest = counts.iter().map(|(_, seen)| seen.last_ms).max().unwrap_or_default();
    let mut causes = Vec::from_iter(counts.iter().map(|(step, seen)| FailureCause {
        step: step.to_owned(),
        message: seen.message.clone(),
        count: seen.count,
        last_at: seen.last_ms,
    }));
    causes.sort_by_key(|cause| (newest.saturating_sub(cause.last_at) > RECENT_MS, std::cmp::Reverse(cause.count)));
    causes.truncate(REPORTED);
    causes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recent_cause_comes_before_a_commoner_one_that_has_ended() {
        let mut counts = CauseCounts::default();
        (0..9).for_each(|_| counts.count("charge", "the service answered 503", 0));
        (1..3).for_each(|byte| counts.count("from", &format!("it ends at byte {byte}"), RECENT_MS + byte));
        counts.count("charge", "the service answered 500", 2 * RECENT_MS);
        let causes = foremost(&CauseCounts::sum([&counts, &counts]));
        assert_eq!(
            Vec::from_iter(causes.iter().map(|it| (it.message.as_str(), it.count))),
            [("it ends at byte N", 4), ("the service answered 500", 2), ("the service answered 503", 18)]
        );
    }
}
