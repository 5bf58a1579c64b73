//! An operator who closes every dead letter. An invalid record is replayed as it is, and when it has failed again,
//! corrected. Any other is discarded.

use std::collections::BTreeSet;

use super::broker::Stored;
use super::inputs::{Nature, field, place_of};
use super::scenario::SOURCE;
use super::world::{OPERATOR, World};
use crate::base::record::{Header, Partition, Record};
use crate::stored::headers::StoredBlock;
use crate::stored::offset_metadata::OffsetMetadata;
use crate::stored::replay::{Correction, release_block, replay_block};

/// A log and an offset.
pub type Closed = BTreeSet<(usize, i64)>;

impl World<'_> {
    fn open_dead_letter(&self) -> Option<(usize, i64)> {
        (0..self.partitions).find_map(|number| {
            let log = self.broker.find(self.scenario.dead_letters(), number);
            let from = self.closed.range(..(log + 1, 0)).next_back().filter(|last| last.0 == log);
            Some((log, self.broker.read(log, from.map_or(0, |(_, offset)| offset + 1))?.0))
        })
    }

    pub fn has_closed_all(&self) -> bool {
        let replays = self.scenario.stage.topic(self.scenario.stage.source.topics[0].replay);
        let has_read = |number| {
            let offset = self.broker.logs[self.broker.find(SOURCE, number)].offset.as_ref();
            let tiers =
                offset.map(|offset| OffsetMetadata::decode(&offset.metadata).unwrap().tiers).unwrap_or_default();
            let end = self.broker.logs[self.broker.find(replays, number)].end();
            tiers.iter().any(|tier| tier.topic == replays && tier.next == end)
        };
        self.open_dead_letter().is_none() && (0..self.partitions).all(has_read)
    }

    pub fn close_a_dead_letter(&mut self) {
        let Some((log, offset)) = self.open_dead_letter().filter(|_| self.broker.has_all_markers(OPERATOR)) else {
            return;
        };
        let (_, dead_letter) = self.broker.read(log, offset).expect("it was just found");
        let headers =
            Vec::from_iter(dead_letter.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() }));
        let stamp = StoredBlock::split(&headers).1.expect("a dead letter has its block");
        let (stage, (_, number, origin)) = (&self.scenario.stage, stamp.origin().expect("it names its record"));
        let (source, mut command) = (Partition::new(SOURCE, number), Stored::default());
        let block = if self.inputs.all[place_of(field(&dead_letter, "id").unwrap())].nature == Nature::Invalid {
            let (value, is_second) =
                (str::from_utf8(dead_letter.value.as_ref().unwrap()).unwrap(), stamp.replays() > 0);
            let value = if is_second { value.replace(r#""valid":false"#, r#""valid":true"#) } else { value.into() };
            (command.key, command.value) = (dead_letter.key.clone(), Some(value.into()));
            let record = Record { offset: origin, value: command.value.as_deref(), ..Record::default() };
            replay_block(
                &stage.id,
                &source,
                &record,
                stamp.replays() + 1,
                is_second.then(|| Correction::of(&record)),
                false,
            )
        } else {
            release_block(&stage.id, &source, origin)
        };
        command.headers = block.headers().map(|header| (header.name.into(), header.value.map(Vec::from))).collect();
        let (transaction, commits) = (self.broker.begin(OPERATOR, self.agenda.now), !self.dice.one_in(4));
        self.broker.append(transaction, self.broker.find(stage.topic(stage.source.topics[0].replay), number), command);
        self.closed.extend(commits.then_some((log, offset)));
        self.end_transaction(OPERATOR, commits);
    }
}
