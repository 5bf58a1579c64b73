//! The macros that visit each item of a list, or each entry of a map.

use super::LogicalVerdict;
use crate::base::value::{Entry, Value};
use crate::expr::node::{ExprNode, Loop, LoopKind};
use crate::expr::{EvalError, EvalResult, Frame, compare};

#[derive(Clone, Copy)]
enum Range<'a> {
    Items(&'a [Value<'a>]),
    Keys(&'a [Entry<'a>]),
}

impl Range<'_> {
    #[inline]
    fn len(self) -> usize {
        match self {
            Range::Items(items) => items.len(),
            Range::Keys(entries) => entries.len(),
        }
    }
}

#[inline(never)]
pub fn run<'a>(each: &'a Loop, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let range = match each.range.eval(frame)? {
        Value::List(list) => Range::Items(list.items),
        Value::Map(map) => Range::Keys(map.entries()),
        other => return Err(EvalError::expected("a list or a map", other).at(&each.range.site)),
    };
    match &each.kind {
        LoopKind::All => each.quantify(range, false, frame),
        LoopKind::Exists => each.quantify(range, true, frame),
        LoopKind::ExistsOne => each.exists_one(range, frame),
        LoopKind::Map => Ok(Value::list(frame.arena(), each.map(range, frame)?)),
        LoopKind::Filter(result) => each.filter(range, result.as_ref(), frame),
        LoopKind::SortBy => each.sort_by(range, frame),
        LoopKind::MapValues(condition) | LoopKind::MapEntries(condition) => {
            each.build_map(range, condition.as_ref(), frame)
        }
    }
}

impl Loop {
    /// Sets the variables, and gives the first.
    #[inline(always)]
    fn start_turn<'a>(&self, range: Range<'a>, at: usize, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let first = match range {
            Range::Items(items) if self.has_two_variables => {
                frame.set_local(self.local + 1, items[at]);
                Value::Int(at as i64)
            }
            Range::Items(items) => items[at],
            Range::Keys(entries) => {
                if self.has_two_variables {
                    frame.set_local(self.local + 1, entries[at].value);
                }
                entries[at].key
            }
        };
        frame.set_local(self.local, first);
        frame.work(self.turn_cost).map(|()| first)
    }

    fn quantify<'a>(&'a self, range: Range<'a>, decisive: bool, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let mut verdict = LogicalVerdict::new(decisive);
        for at in 0..range.len() {
            self.start_turn(range, at, frame)?;
            if verdict.is_settled_by(&self.body, frame)? {
                return Ok(Value::Bool(decisive));
            }
        }
        verdict.unsettled()
    }

    fn exists_one<'a>(&'a self, range: Range<'a>, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let mut count = 0;
        for at in 0..range.len() {
            self.start_turn(range, at, frame)?;
            count += usize::from(self.body.test(frame)?);
        }
        Ok(Value::Bool(count == 1))
    }

    #[inline]
    fn map<'a>(&'a self, range: Range<'a>, frame: &mut Frame<'a>) -> Result<&'a [Value<'a>], EvalError> {
        frame.reserve_list(range.len())?;
        let results = frame.arena().alloc_slice_fill_copy(range.len(), Value::Null);
        for (at, result) in results.iter_mut().enumerate() {
            self.start_turn(range, at, frame)?;
            *result = self.body.eval(frame)?;
        }
        Ok(results)
    }

    fn filter<'a>(&'a self, range: Range<'a>, result: Option<&'a ExprNode>, frame: &mut Frame<'a>) -> EvalResult<'a> {
        // The items gather outside the arena, so that a filter which keeps little is charged for little.
        let mut kept = Vec::new();
        frame.reserve_list(0)?;
        for at in 0..range.len() {
            let item = self.start_turn(range, at, frame)?;
            if self.body.test(frame)? {
                frame.reserve_bytes(size_of::<Value>())?;
                kept.push(result.map_or(Ok(item), |result| result.eval(frame))?);
            }
        }
        Ok(Value::list(frame.arena(), frame.arena().alloc_slice_copy(&kept)))
    }

    fn build_map<'a>(
        &'a self,
        range: Range<'a>,
        condition: Option<&'a ExprNode>,
        frame: &mut Frame<'a>,
    ) -> EvalResult<'a> {
        let mut entries = Vec::new();
        frame.reserve_map(0)?;
        for at in 0..range.len() {
            let key = self.start_turn(range, at, frame)?;
            if !condition.map_or(Ok(true), |condition| condition.test(frame))? {
                continue;
            }
            match (&self.kind, self.body.eval(frame)?) {
                (LoopKind::MapValues(_), value) => {
                    frame.reserve_entries(1)?;
                    entries.push(Entry::new(key, value));
                }
                (_, Value::Map(made)) => {
                    frame.reserve_entries(made.entries().len())?;
                    entries.extend(made.entries().iter().map(|entry| Entry::new(entry.key, entry.value)));
                }
                (_, other) => return Err(EvalError::expected("a map, such as `{k: v}`", other).at(&self.body.site)),
            }
        }
        let map = frame.map(&entries)?;
        if map.entries().len() < entries.len() {
            return Err(EvalError::new("a key is repeated"));
        }
        Ok(Value::Map(map))
    }

    fn sort_by<'a>(&'a self, range: Range<'a>, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let Range::Items(items) = range else {
            return Err(EvalError::new("expected a list, found map").at(&self.range.site));
        };
        let keys = self.map(range, frame)?;
        compare::sorted_by(frame, items, keys)
    }
}
