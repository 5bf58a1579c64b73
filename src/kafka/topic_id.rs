//! Tells a topic from another that has had its name, and from all others on brokers that give topics no ids.

use xxhash_rust::xxh3::xxh3_64;

/// What a broker without topic ids gives every topic.
pub const NIL: &str = "00000000-0000-0000-0000-000000000000";
const NAMED: &str = "name-";

/// Returns the topic's id, or else a hash of its name.
pub(super) fn of(name: &str, id: String) -> String {
    if id == NIL { format!("{NAMED}{:016x}", xxh3_64(name.as_bytes())) } else { id }
}

/// Whether a topic that had the id `before` is the one that has its name `now`. If it had none, there is no telling.
pub fn is_same(before: &str, now: &str) -> bool {
    before == now || !is_given(before)
}

/// Whether it comes from the brokers.
pub fn is_given(id: &str) -> bool {
    id != NIL && !id.starts_with(NAMED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_without_an_id_goes_by_its_name() {
        assert_eq!(of("orders", NIL.to_owned()), "name-a88ccdc9fa4974fb");
    }
}
