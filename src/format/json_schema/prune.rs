//! What `unknown_fields` does: finds the fields that a schema has no place for, and removes them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use bumpalo::Bump;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;

use super::explain::{plausible_branches, segments};
use crate::base::value::{Entry, List, Map, Value};

/// Removes from decoded JSON the fields that `errors` blame on `additionalProperties: false`.
pub fn without_unknown_fields<'a>(value: Value<'a>, errors: &[ValidationError<'_>], arena: &'a Bump) -> Value<'a> {
    let mut removals = Removals::default();
    for (error, names) in unknown_fields(errors) {
        let place = segments(error).fold(&mut removals, |place, segment| place.inside.entry(segment).or_default());
        place.names.extend(names.iter().map(String::as_str));
    }
    removals.apply(value, arena)
}

fn unknown_fields<'e>(errors: &'e [ValidationError<'e>]) -> Vec<(&'e ValidationError<'e>, &'e [String])> {
    let of_error = |error: &'e ValidationError<'e>| match error.kind() {
        Kind::AdditionalProperties { unexpected } => vec![(error, unexpected.as_slice())],
        // Only the alternative that knows the most fields counts. If the value has another fault under that
        // one, it fails, where a looser alternative would have taken it stripped.
        _ => (plausible_branches(error).into_iter().map(|errors| (unknown_fields(errors), errors.len())))
            .min_by_key(|(found, faults)| (found.iter().map(|(_, names)| names.len()).sum::<usize>(), *faults))
            .map_or_else(Vec::new, |(found, _)| found),
    };
    errors.iter().flat_map(of_error).collect()
}

#[derive(Default)]
struct Removals<'e> {
    names: HashSet<&'e str>,
    /// The key is a field's name, or an index in digits.
    inside: HashMap<Cow<'e, str>, Removals<'e>>,
}

impl Removals<'_> {
    fn apply<'a>(&self, value: Value<'a>, arena: &'a Bump) -> Value<'a> {
        match value {
            Value::List(list) => {
                let items = arena.alloc_slice_copy(list.items);
                for (index, removals) in &self.inside {
                    if let Some(item) = index.parse().ok().and_then(|at: usize| items.get_mut(at)) {
                        *item = removals.apply(*item, arena);
                    }
                }
                Value::List(arena.alloc(List { items, origin: list.origin.edited() }))
            }
            Value::Map(map) => {
                let kept: Vec<_> = map.entries().iter().filter_map(|&entry| self.keep(entry, arena)).collect();
                Value::Map(arena.alloc(Map::of_distinct(arena, arena.alloc_slice_copy(&kept), map.origin.edited())))
            }
            _ => value,
        }
    }

    fn keep<'a>(&self, mut entry: Entry<'a>, arena: &'a Bump) -> Option<Entry<'a>> {
        let Value::String(name) = entry.key else { return Some(entry) };
        if let Some(removals) = self.inside.get(name) {
            entry.change(removals.apply(entry.value, arena));
        }
        (!self.names.contains(name)).then_some(entry)
    }
}
