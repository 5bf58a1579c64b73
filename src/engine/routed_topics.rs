//! Which of the topics that an outbox's rows name do not exist.
//!
//! A task cannot ask, so it sends a row to its topic unless it has been told that the topic is missing. The committer
//! checks each batch before its transaction begins. If the tasks were wrong either way, they are told what is missing
//! and do the batch's work again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::EngineError;
use super::ask_again::confirm_loss;
use super::batch::Batch;
use crate::kafka::ClientError;

/// Rows may name ever new topics, so those that were found missing this long ago are forgotten.
const REMEMBERED: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub struct RoutedTopics {
    existing: BTreeSet<String>,
    /// Each has the time when that was first believed.
    missing: BTreeMap<String, Instant>,
}

impl RoutedTopics {
    /// Whether the batch can be committed as it is. `absent` asks a broker which of some topics it does not know.
    pub fn confirm(
        &mut self,
        batch: &Batch,
        absent: impl Fn(&BTreeSet<String>) -> Result<BTreeSet<String>, ClientError>,
    ) -> Result<bool, ClientError> {
        let named = (0..batch.effects.len()).filter_map(|at| batch.effects.get(at).routed());
        let new = BTreeSet::from_iter(named.filter(|topic| !self.existing.contains(*topic)).map(str::to_owned));
        // A broker that has not yet heard of a topic denies it, and its rows would be dead-lettered. So only a denial
        // that lasts is believed, as `a_denial_that_does_not_last_is_not_believed` shows.
        let mut denied = new.clone();
        let asked = confirm_loss(|| {
            denied = absent(&denied)?;
            denied.is_empty().then_some(()).ok_or(EngineError::Topics(Vec::new()))
        });
        if let Err(EngineError::Kafka(error)) = asked {
            return Err(error);
        }
        self.existing.extend(new.difference(&denied).cloned());

        let relied_on = if batch.tally.dead_letters > 0 { self.missing() } else { BTreeSet::new() };
        let still_missing = absent(&relied_on)?;
        if denied.is_empty() && still_missing == relied_on {
            return Ok(true);
        }
        self.missing.retain(|topic, since| {
            since.elapsed() < REMEMBERED && (still_missing.contains(topic) || !relied_on.contains(topic))
        });
        self.missing.extend(denied.into_iter().map(|topic| (topic, Instant::now())));
        Ok(false)
    }

    pub fn missing(&self) -> BTreeSet<String> {
        self.missing.keys().cloned().collect()
    }

    /// A transaction has failed, perhaps because one of them was deleted.
    pub fn forget_existing(&mut self) {
        self.existing.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::plan::Output;

    #[test]
    fn a_denial_that_does_not_last_is_not_believed() {
        let (mut batch, mut topics, stale_answers) = (Batch::default(), RoutedTopics::default(), Cell::new(2));
        batch.effects.push_plain(Output::ROUTED, 0, b"k", None);
        batch.effects.route_last("new");
        let absent = |names: &BTreeSet<String>| {
            let is_stale = stale_answers.replace(stale_answers.get() - 1) > 0;
            Ok(if is_stale { names.clone() } else { BTreeSet::new() })
        };
        assert!(topics.confirm(&batch, absent).unwrap());
        assert!(topics.missing().is_empty() && topics.existing.contains("new"));
    }
}
