//! Lets the `postgres` steps with automatic marks run again for the records that a reset goes back over.

use std::collections::BTreeMap;

use anyhow::Context;

use super::Reset;
use crate::postgres::AutomaticMarks;
use crate::task::partition_in_marks;

impl Reset {
    /// Before the offsets move: with a mark that is left, a record would be passed over in silence. A log that was
    /// truncated counts too, since new records get its lost offsets.
    pub(super) fn forget_marks(&self) -> anyhow::Result<()> {
        let back = self.each().filter(|(place, it)| place.committed.as_ref().is_none_or(|now| it.to < now.next));
        let from = BTreeMap::from_iter(back.filter(|_| self.survey.has_run).map(|(place, it)| {
            let topic_id = &self.survey.topics[&*place.partition.topic].id;
            (partition_in_marks(topic_id, place.partition.number), it.to.0)
        }));
        let forgotten = AutomaticMarks::of(&self.surveyor.stage)?.iter().try_for_each(|step| step.forget(&from));
        forgotten.context("cannot delete the marks of the records that would be read again, so no offset was reset")
    }
}
