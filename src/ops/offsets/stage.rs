//! The reset of a whole stage. It moves the offsets of the sources, and in a repartition topic it only mends a loss.

use anyhow::Result;

use super::{Move, Reset, ResetRefusal, ResetRequest, ResetTarget};
use crate::base::record::Partition;
use crate::ops::status::{Basis, InputPosition, Surveyor};

pub struct StageReset {
    /// These are the part that reads `from`, and the other sides of its joins.
    sources: Vec<Reset>,
    later: Vec<LaterPart>,
}

struct LaterPart {
    reset: Reset,
    /// It has the unread records of each of the survey's inputs.
    unread: Vec<u64>,
}

impl StageReset {
    /// Planning changes nothing. `parts` are surveyed in their order, so the repartition topics hold all that the
    /// planned offsets of the sources have passed, and [`StageReset::apply`] fails if those have moved since.
    pub fn plan(parts: Vec<Surveyor>, request: &ResetRequest) -> Result<StageReset> {
        let (readers, parts): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.stage.reads_sources());
        let plan_reader = |surveyor: Surveyor| {
            let sources = &surveyor.stage.source.topics;
            let is_chosen = request.topic.as_ref().is_none_or(|topic| sources.iter().any(|it| it.name == *topic));
            let partition = request.partition.filter(|_| is_chosen);
            Reset::plan(surveyor, &ResetRequest { topic: request.topic.clone(), partition, ..*request })
        };
        let sources = readers.into_iter().map(plan_reader).collect::<Result<_>>()?;
        let mending = ResetRequest { target: ResetTarget::Same, topic: None, partition: None, ..*request };
        let plan_later = |surveyor| {
            let reset = Reset::plan(surveyor, &mending)?;
            Ok(LaterPart { unread: reset.surveyor.unread(&reset.survey)?, reset })
        };
        Ok(StageReset { sources, later: parts.into_iter().map(plan_later).collect::<Result<_>>()? })
    }

    fn parts(&self) -> impl DoubleEndedIterator<Item = &Reset> {
        self.sources.iter().chain(self.later.iter().map(|part| &part.reset))
    }

    pub fn each(&self) -> impl Iterator<Item = (&InputPosition, &Move)> {
        self.parts().flat_map(Reset::each)
    }

    pub fn unread_in_repartition_topics(&self) -> u64 {
        self.later.iter().flat_map(|part| &part.unread).sum()
    }

    /// How many open dead letters it discards, since their records are read again.
    pub fn reread_dead_letters(&self) -> Result<u64> {
        self.parts().map(Reset::reread_dead_letters).sum()
    }

    pub fn check(&self) -> Result<(), ResetRefusal> {
        self.parts().try_for_each(Reset::check)?;
        if let Some((source, _)) = self.sources.iter().flat_map(Reset::each).find(|(input, it)| it.rereads(input)) {
            self.later.iter().try_for_each(|part| part.check_state(&source.partition))?;
            self.later.iter().try_for_each(LaterPart::check_settled)?;
        }
        self.later.iter().try_for_each(LaterPart::check_expired)
    }

    /// Each part has a group, and so a transaction, of its own. The sources come last, since mending can be repeated.
    pub fn apply(&self) -> Result<()> {
        self.parts().rev().filter(|part| !part.moves.is_empty()).try_for_each(Reset::apply)
    }
}

impl LaterPart {
    /// Any of its partitions may have taken records of `source`.
    fn check_state(&self, source: &Partition) -> Result<(), ResetRefusal> {
        let Reset { surveyor, survey, .. } = &self.reset;
        if surveyor.stage.timing().is_some() && survey.inputs.iter().any(|input| input.extent.end.0 > 0) {
            return Err(self.reset.timed_refusal(source));
        }
        self.reset.check_state(source)
    }

    /// A record that is still on its way here would settle twice if its source were read again. The reset of the sources
    /// discards those that are dead letters.
    fn check_settled(&self) -> Result<(), ResetRefusal> {
        let is_busy = |(input, unread): &(&InputPosition, &u64)| {
            let waiting = input.waiting_retries() + input.waiting_replays() + input.merging_records();
            **unread + waiting + input.metadata.held_records > 0
        };
        let busy = self.reset.survey.inputs.iter().zip(&self.unread).find(is_busy);
        busy.map_or(Ok(()), |(input, _)| Err(ResetRefusal::InRepartition(input.partition.clone())))
    }

    /// The topic is trimmed some seconds behind its offset, as a tier is, so what is left in it may have settled.
    fn check_expired(&self) -> Result<(), ResetRefusal> {
        let mut inputs = self.reset.survey.inputs.iter().zip(&self.unread);
        match inputs.find(|(input, unread)| input.basis == Basis::Expired && **unread > 0) {
            Some((input, &records)) if !self.reset.accept_repeats => {
                Err(ResetRefusal::PositionExpired { tier: input.partition.clone(), records })
            }
            _ => Ok(()),
        }
    }
}
