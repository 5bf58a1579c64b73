//! Lets the `postgres` steps with automatic marks run again for the records that a reset goes back over.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::Reset;
use crate::steps::postgres::{AutomaticMarks, partition_in_marks};

pub(super) const UNFINISHED: &str = "the reset did not finish, and marks may have been deleted already; \
    run it again before you start the stage, or records may take effect twice";

impl Reset {
    /// This must come before the offsets move. Were the reset to stop between the two, a mark that is left would have
    /// its record passed over in silence (`a_write_takes_effect_once_through_kills_and_again_after_a_reset`). A log
    /// that was truncated counts too, since new records get its lost offsets. Says whether any may have been deleted.
    pub(super) fn forget_marks(&self) -> Result<bool> {
        let back = self.each().filter(|(input, it)| {
            // Records that are read again get new offsets in a repartition topic, and so new marks. The topic itself is
            // never gone back over on purpose, so its marks stay to keep repeats out.
            input.committed.as_ref().map_or(!input.is_repartition, |now| it.to < now.next)
        });
        let from = BTreeMap::from_iter(back.filter(|_| self.survey.has_run).map(|(input, it)| {
            let topic_id = &self.survey.topics[&*input.partition.topic].id;
            (partition_in_marks(topic_id, input.partition.number), it.to.0)
        }));
        if from.is_empty() {
            return Ok(false);
        }
        // Each step's marks go in a transaction of its own, so all are tried before any is deleted.
        let untouched = "cannot delete the marks of the records that would be read again, so no offset was reset";
        let mut marked = Vec::new();
        for step in AutomaticMarks::of(&self.surveyor.stage)? {
            marked.extend(step.has_any_to_forget().context(untouched)?.then_some(step));
        }
        marked.iter().try_for_each(|step| step.forget(&from)).context(UNFINISHED)?;
        Ok(!marked.is_empty())
    }
}
