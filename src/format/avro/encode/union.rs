//! Chooses the branch of a union that a plain value goes into.

use super::scalar::{RANKS, rank};
use super::{AvroWriter, Leeway, is_present};
use crate::base::value::{Map, Value};
use crate::format::avro::schema::{AvroKind, AvroRecord, Union};
use crate::format::avro::wire;
use crate::format::{FormatError, FormatResult};

/// How far a map is from a branch, going by its keys alone. The least is tried first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    dropped_fields: usize,
    /// A record for what looks like a map, or the other way round.
    other_kind: bool,
    absent_fields: usize,
}

impl AvroWriter<'_> {
    pub(super) fn union(&mut self, union: &Union, value: &Value<'_>) -> FormatResult {
        let certain = if matches!(value, Value::Null) { union.null } else { union.sole };
        if let Some(index) = certain {
            return self.branch(union, index, value);
        }
        self.detour(union.branches.len() / 8)?;
        match value {
            Value::Map(map) => match self.branch_of_origin(union, map) {
                Some(index) => self.branch(union, index, value),
                None => self.closest_to_map(union, map),
            },
            Value::List(_) => {
                let array = union.branches.iter().position(|&id| matches!(self.schema.kind(id), AvroKind::Array(_)));
                self.branch(union, array.ok_or_else(|| no_branch(value))?, value)
            }
            _ => self.closest_to_scalar(union, value),
        }
    }

    fn branch(&mut self, union: &Union, index: usize, value: &Value<'_>) -> FormatResult {
        wire::put_count(self.out, index);
        self.value(union.branches[index], value)
    }

    /// Writes the branch, or else takes back what it wrote and gives the reason. A limit ends the search.
    fn attempt(&mut self, union: &Union, index: usize, value: &Value<'_>) -> FormatResult<FormatResult> {
        let (length, depth, elements) = (self.out.len(), self.depth, self.elements);
        match self.branch(union, index, value) {
            Ok(()) => Ok(Ok(())),
            Err(error) if self.past_limit => Err(error),
            Err(misfit) => {
                // Making the error costs about as much as a few elements do.
                self.detour(4 + self.elements - elements + (self.out.len() - length) / 32)?;
                self.out.truncate(length);
                (self.depth, self.elements) = (depth, elements);
                Ok(Err(misfit))
            }
        }
    }

    fn closest_to_scalar(&mut self, union: &Union, value: &Value<'_>) -> FormatResult {
        let mut first_misfit = None;
        for wanted in 0..RANKS {
            for (index, &id) in union.branches.iter().enumerate() {
                if rank(self.schema.kind(id), value) == Some(wanted) {
                    let Err(misfit) = self.attempt(union, index, value)? else { return Ok(()) };
                    first_misfit.get_or_insert(misfit);
                }
            }
        }
        Err(first_misfit.unwrap_or_else(|| no_branch(value)))
    }

    /// The very type that the map was decoded from, or else the record of that name.
    fn branch_of_origin(&self, union: &Union, map: &Map<'_>) -> Option<usize> {
        let typed = map.origin.typed()?;
        union.branches.iter().position(|&id| self.schema.identity(id) == typed.identity).or_else(|| {
            let records = union.branches.iter().enumerate().filter_map(|(index, &id)| {
                let of = &self.schema.types[id];
                let name = of.name.as_ref().filter(|_| matches!(of.kind, AvroKind::Record(_)))?;
                Some((name.answers_to(typed.name)?, index))
            });
            records.min().map(|(_, index)| index)
        })
    }

    fn closest_to_map(&mut self, union: &Union, map: &Map<'_>) -> FormatResult {
        let mut candidates = Vec::new();
        let present = map.entries().iter().filter(|entry| is_present(&entry.value)).count();
        self.detour(map.entries().len() / 8)?;
        let looks_like_map = map.origin.typed().map_or(present == 0, |typed| typed.name.is_empty());
        for (index, &id) in union.branches.iter().enumerate() {
            let distance = match self.schema.kind(id) {
                AvroKind::Record(record) => {
                    self.detour(record.fields.len() / 4)?;
                    Distance { other_kind: looks_like_map, ..distance(record, map, present) }
                }
                AvroKind::Duration => Distance::default(),
                // It loses a tie with a duration, which names its keys.
                AvroKind::Map(_) => Distance { dropped_fields: 0, other_kind: !looks_like_map, absent_fields: 1 },
                _ => continue,
            };
            candidates.push((distance, index));
        }
        candidates.sort_unstable();
        if let [(_, index)] = candidates[..] {
            return self.branch(union, index, &Value::Map(map));
        }
        let allowed = self.leeway;
        let written = self.first_that_fits(union, map, &candidates);
        self.leeway = allowed;
        written
    }

    /// Tries every candidate with less leeway before any with more.
    fn first_that_fits(&mut self, union: &Union, map: &Map<'_>, candidates: &[(Distance, usize)]) -> FormatResult {
        let (value, allowed, mut closest_misfit) = (Value::Map(map), self.leeway, None);
        for leeway in [Leeway::Exact, Leeway::Convert, Leeway::Drop].into_iter().filter(|&leeway| leeway <= allowed) {
            self.leeway = leeway;
            for (place, &(distance, index)) in candidates.iter().enumerate() {
                // The last try of the closest branch says why nothing fits.
                let explains = place == 0 && leeway == allowed;
                let trial = (union.branches[index], std::ptr::from_ref(map).addr(), leeway);
                if (distance.dropped_fields > 0 && leeway < Leeway::Drop && !explains)
                    || self.misfits.as_ref().is_some_and(|misfits| misfits.contains(&trial))
                {
                    continue;
                }
                let Err(misfit) = self.attempt(union, index, &value)? else { return Ok(()) };
                // This also bounds the memory that the misfits take.
                self.detour(4)?;
                self.misfits.get_or_insert_default().insert(trial);
                if explains {
                    closest_misfit = Some(misfit);
                }
            }
        }
        Err(closest_misfit.unwrap_or_else(|| no_branch(&value)))
    }
}

fn distance(record: &AvroRecord, map: &Map<'_>, present: usize) -> Distance {
    let known = record.fields.iter().filter(|field| map.field_ref(&field.name).is_some_and(is_present)).count();
    Distance { dropped_fields: present - known, other_kind: false, absent_fields: record.fields.len() - known }
}

#[cold]
fn no_branch(value: &Value<'_>) -> FormatError {
    FormatError::new(format!("no branch of the union takes this {}", value.plain_type_name()))
}
