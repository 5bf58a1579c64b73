//! The table of the scenarios with a lookup. The row of each input's id ends up holding that id.

use super::broker::Stored;
use super::checker::Id;
use super::scenario::TABLE;
use super::world::{UPSTREAM, World};

const WRONG: Id = 999_999;

impl World<'_> {
    /// Gives each row a past that no lookup may see, before any process starts.
    pub fn fill_table(&mut self) {
        let ids = Vec::from_iter(self.inputs.all.iter().map(|input| input.ids.start));
        for (version, commits) in [(0, true), (1, true), (2, true), (0, false), (1, false)] {
            let transaction = self.broker.begin(UPSTREAM, 0);
            ids.iter().for_each(|&id| self.write_row(transaction, id, [Some(WRONG), None, Some(id)][version]));
            for log in self.broker.decide(transaction, commits) {
                self.broker.write_marker(transaction, log);
            }
        }
    }

    /// Writes some row again, so that there is a tail to follow: as it is, or else in a transaction that aborts.
    pub fn stir_table(&mut self, transaction: usize, commits: bool) {
        let id = self.inputs.all[self.dice.rng.usize(..self.inputs.all.len())].ids.start;
        self.write_row(transaction, id, Some(if commits { id } else { WRONG }));
    }

    fn write_row(&mut self, transaction: usize, id: Id, holds: Option<Id>) {
        let log = self.broker.find(TABLE, (id / 10 % self.partitions as Id) as i32);
        let value = holds.map(|held| format!(r#"{{"id":{held}}}"#).into());
        self.broker.append(transaction, log, Stored { key: Some(id.to_string().into()), value, ..Stored::default() });
    }
}
