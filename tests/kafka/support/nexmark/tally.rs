//! Sums up the results of each key, so that millions can be compared byte for byte.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What must be equal for each key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compare {
    InOrder,
    InAnyOrder,
    /// The number of updates, and the last one. Earlier ones depend on how the partitions interleave.
    Latest,
    /// The same, and this field counts the updates.
    LatestCountedBy(&'static str),
    /// The sum of the field `bids`, where the clock decides how many windows of 10 s share it.
    TotalOfBids,
}

pub struct Tally {
    compare: Compare,
    by_key: HashMap<String, OfKey>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct OfKey {
    count: u64,
    digest: u64,
}

impl Compare {
    /// What one result adds to a tally's count.
    pub fn weight(self, value: &[u8]) -> u64 {
        if self != Compare::TotalOfBids {
            return 1;
        }
        let result: serde_json::Value = serde_json::from_slice(value).unwrap();
        let [bids, start, end] = ["bids", "start", "end"].map(|name| result[name].as_u64().unwrap());
        assert!(start % 10_000 == 0 && end == start + 10_000, "this is no window of 10 s: {result}");
        bids
    }
}

impl Tally {
    pub fn new(compare: Compare) -> Tally {
        Tally { compare, by_key: HashMap::new() }
    }

    pub fn add(&mut self, key: &str, value: &str) {
        let (own, hash) =
            (self.by_key.entry(key.to_owned()).or_default(), |seed| xxh3_64_with_seed(value.as_bytes(), seed));
        own.count += self.compare.weight(value.as_bytes());
        own.digest = match self.compare {
            Compare::InOrder => hash(own.digest),
            Compare::InAnyOrder => own.digest.wrapping_add(hash(0)),
            Compare::Latest => hash(0),
            Compare::LatestCountedBy(field) => {
                let count = own.count;
                assert!(value.contains(&format!("\"{field}\":{count},")), "update {count} of key {key} is {value}");
                hash(0)
            }
            Compare::TotalOfBids => 0,
        };
    }

    pub fn count(&self) -> u64 {
        self.by_key.values().map(|own| own.count).sum()
    }

    #[track_caller]
    pub fn assert_equals(&self, expected: &Tally, what: &str) {
        let keys = expected.by_key.keys().chain(self.by_key.keys());
        let Some(key) = keys.filter(|&key| self.by_key.get(key) != expected.by_key.get(key)).min() else { return };
        let [found, wanted] = [self, expected].map(|tally| tally.by_key.get(key).map_or(0, |own| own.count));
        let (all_found, all_wanted) = (self.count(), expected.count());
        panic!(
            "{what}: the results of key {key} differ. It has {found} of {wanted}, and all have {all_found} of {all_wanted}"
        );
    }
}
