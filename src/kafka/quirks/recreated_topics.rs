//! When a topic is created again, librdkafka 2.16.0 takes the new id and fetches on from the old offsets. We know of no
//! upstream issue.
//!
//! It tells only its debug log, but it does so before the first such fetch, and the reader looks at that log before it
//! hands out what it has taken. `nothing_of_a_source_that_was_created_again_commits_under_the_old_offsets` holds a new version to that.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use uuid::Uuid;

use crate::base::record::Partition;
use crate::kafka::topic_id::is_same;

/// Holds the ids by which a client fetches against those that its positions belong to.
#[derive(Default)]
pub struct FetchedIds {
    by_topic: BTreeMap<String, String>,
    expected: BTreeMap<Partition, String>,
    /// They stay here until they stop, since a lagging broker can change the id back while their records are queued.
    changed: Vec<Partition>,
}

impl FetchedIds {
    pub fn start(&mut self, partition: &Partition, topic_id: &str) {
        self.expected.insert(partition.clone(), topic_id.to_owned());
    }

    pub fn stop(&mut self, partition: &Partition) {
        self.expected.remove(partition);
        self.changed.retain(|other| other != partition);
    }

    pub fn fetch_by(&mut self, topic: &str, id: String) {
        let changed = self.expected.iter().filter(|(it, before)| *it.topic == *topic && !is_same(before, &id));
        self.changed.extend(changed.map(|(partition, _)| partition.clone()));
        self.by_topic.insert(topic.to_owned(), id);
    }

    /// Returns the partitions whose records would come from another topic than they were started in.
    pub fn recreated(&self) -> impl Iterator<Item = &Partition> {
        let differs = |(partition, before): &(&Partition, &String)| {
            self.by_topic.get(&*partition.topic).is_some_and(|now| !is_same(before, now))
        };
        self.expected.iter().filter(differs).map(|(partition, _)| partition).chain(&self.changed)
    }
}

/// Returns the topic and its new id, if this line of the debug log is about one.
pub fn announced(line: &str) -> Option<(&str, String)> {
    let (start, ids) = line.split_once(" changed id from ")?;
    let id = Uuid::from_slice(&STANDARD_NO_PAD.decode(ids.rsplit_once(' ')?.1).ok()?).ok()?;
    // While a cluster is upgraded, some brokers may give no id yet.
    (!id.is_nil()).then_some((start.rsplit_once(' ')?.1, id.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::topic_id::{NIL, of};

    #[test]
    fn a_partition_is_recreated_for_as_long_as_the_client_may_hand_out_another_topics_records() {
        let [old, new] = [1, 2].map(Uuid::from_u128);
        let (mut ids, partition) = (FetchedIds::default(), Partition::new("in", 0));
        let hear = |ids: &mut FetchedIds, id: Uuid| {
            let line = format!("[thrd:main]: Topic in changed id from x to {}", STANDARD_NO_PAD.encode(id));
            let (topic, id) = announced(&line).unwrap();
            ids.fetch_by(topic, id);
            ids.recreated().next().is_some()
        };
        ids.start(&partition, &old.to_string());
        assert_eq!([old, new, old].map(|id| hear(&mut ids, id)), [false, true, true]);

        // The client is behind what the partition was started in.
        ids.stop(&partition);
        ids.start(&partition, &new.to_string());
        assert!(ids.recreated().next().is_some() && !hear(&mut ids, new));

        ids.start(&partition, &of("in", NIL.to_owned()));
        assert!(!hear(&mut ids, old));
    }
}
