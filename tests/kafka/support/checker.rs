//! The promise, as a function of plain data: each input settles exactly once, and each key keeps its order.

use std::collections::HashMap;
use std::hash::Hash;

/// Names an input, and can be read back from its output or dead letter.
pub type Id = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    Filtered,
    DeadLettered,
}

#[derive(Clone, Debug)]
pub struct Input<Key> {
    pub id: Id,
    /// Inputs without a key have no order to keep.
    pub key: Option<Key>,
    /// What it should become.
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// It should have left a record, and left none.
    Lost { id: Id, expected: Fate },
    /// It left more than one record, among outputs and dead letters together.
    Repeated { id: Id, times: u32 },
    /// It left one record, where it should have left none or the other kind.
    Misrouted { id: Id, expected: Fate, found: Fate },
    /// It was delivered after a later input of its key.
    Overtaken { id: Id, by: Id },
    /// No input has this id.
    Invented { id: Id },
}

/// `inputs` are in the order sent, and `delivered` in the order read. Dead letters leave their key's order.
pub fn check<Key: Hash + Eq>(inputs: &[Input<Key>], delivered: &[Id], dead_letters: &[Id]) -> Vec<Finding> {
    let places: HashMap<Id, usize> = inputs.iter().enumerate().map(|(place, input)| (input.id, place)).collect();
    assert_eq!(places.len(), inputs.len(), "two inputs have the same id");

    let mut findings = Vec::new();
    let mut traces = vec![Trace { records: 0, fate: Fate::Filtered }; inputs.len()];
    let mut newest_of_key: HashMap<&Key, usize> = HashMap::new();
    for (ids, fate) in [(delivered, Fate::Delivered), (dead_letters, Fate::DeadLettered)] {
        for &id in ids {
            let Some(&place) = places.get(&id) else {
                findings.push(Finding::Invented { id });
                continue;
            };
            traces[place] = Trace { records: traces[place].records + 1, fate };
            // A repeat is reported as a repeat, not as disorder too.
            if let (Fate::Delivered, 1, Some(key)) = (fate, traces[place].records, &inputs[place].key) {
                let newest = newest_of_key.entry(key).or_insert(place);
                if place < *newest {
                    findings.push(Finding::Overtaken { id, by: inputs[*newest].id });
                }
                *newest = place.max(*newest);
            }
        }
    }
    findings.extend(inputs.iter().zip(traces).filter_map(|(input, trace)| trace.judge(input.id, input.fate)));
    findings
}

/// What one input left behind.
#[derive(Clone, Copy)]
struct Trace {
    records: u32,
    fate: Fate,
}

impl Trace {
    fn judge(self, id: Id, expected: Fate) -> Option<Finding> {
        match self.records {
            times @ 2.. => Some(Finding::Repeated { id, times }),
            _ if self.fate == expected => None,
            0 => Some(Finding::Lost { id, expected }),
            1 => Some(Finding::Misrouted { id, expected, found: self.fate }),
        }
    }
}
