//! The table of the scenarios with a lookup. The row of each input's id ends up holding that id.

use super::broker::Stored;
use super::checker::Id;
use super::scenario::TABLE;
use super::world::{UPSTREAM, World};

const WRONG: Id = 999_999;

impl World<'_> {
    /// Gives each row a past that no lookup may see, before any process starts. Every other row ends up deleted.
    pub fn fill_table(&mut self) {
        let ids = Vec::from_iter(self.inputs.all.iter().map(|input| input.ids.start));
        for (version, commits) in [(0, true), (1, true), (2, true), (0, false), (1, false)] {
            let transaction = self.broker.begin(UPSTREAM, 0);
            for (place, &id) in ids.iter().enumerate() {
                self.write_row(transaction, id, [Some(WRONG), None, (place % 2 == 0).then_some(id)][version]);
            }
            for log in self.broker.decide(transaction, commits) {
                self.broker.write_marker(transaction, log);
            }
        }
    }

    /// Writes some row again, so that there is a tail to follow: as it is, or else in a transaction that aborts.
    /// The rows of the latest inputs commit with those, so a worker may read a record before its row.
    pub fn stir_table(&mut self, transaction: usize, commits: bool) {
        for place in (self.inputs.sent.saturating_sub(4)..self.inputs.sent).filter(|place| commits && place % 2 == 1) {
            let id = self.inputs.all[place].ids.start;
            self.write_row(transaction, id, Some(id));
        }
        let id = self.inputs.all[self.dice.rng.usize(..self.inputs.all.len())].ids.start;
        self.write_row(transaction, id, Some(if commits { id } else { WRONG }));
    }

    fn write_row(&mut self, transaction: usize, id: Id, holds: Option<Id>) {
        let log = self.broker.find(TABLE, (id / 10 % self.partitions as Id) as i32);
        let value = holds.map(|held| format!(r#"{{"id":{held}}}"#).into());
        self.broker.append(transaction, log, Stored { key: Some(id.to_string().into()), value, ..Stored::default() });
    }
}
