//! What a worker does when a source gains partitions. A key that has moved may come in a partition that it already
//! reads, so a stage with state asks Kafka before anything that it has read leads to a call or a commit.

use super::Worker;
use crate::engine::host::Host;
use crate::engine::run::Then;

impl<H: Host> Worker<H> {
    pub(super) fn follow_growth(&mut self) {
        let have_moved = self.host.have_keys_moved();
        if have_moved && self.slots.reads_sources {
            self.run.abort(Then::Reopen);
        }
        self.slots.reads_sources = !have_moved;

        // A task that has opened before its replay topic had its partition opens again to read that too.
        let mut tasks = self.slots.each_running().map(|(_, running)| &running.task);
        let has_gained = tasks.any(|task| task.inputs().len() == 1 && self.host.has_replay_partition(task.partition()));
        drop(tasks);
        if has_gained {
            self.run.finish(Then::Reopen, self.host.now());
        }
    }

    /// Whether no record that the tasks have taken can be of a key that has moved.
    pub(super) fn are_keys_in_place(&mut self) -> bool {
        let are_in_place = !self.slots.reads_sources || self.host.confirm_partitions();
        self.has_unconfirmed &= !are_in_place;
        are_in_place
    }

    pub(super) fn may_call(&mut self) -> bool {
        !self.has_unconfirmed || !self.slots.dispatcher.has_services() || self.are_keys_in_place()
    }
}
