//! The macros that visit each item of a list, or each key of a map.

use super::LogicalVerdict;
use crate::base::value::{Entry, Value};
use crate::expr::node::{ExprNode, Loop, LoopKind};
use crate::expr::{EvalError, EvalResult, Frame, compare};

#[derive(Clone, Copy)]
enum Range<'a> {
    Items(&'a [Value<'a>]),
    Keys(&'a [Entry<'a>]),
}

impl<'a> Range<'a> {
    #[inline]
    fn iter(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        let length = match self {
            Range::Items(items) => items.len(),
            Range::Keys(entries) => entries.len(),
        };
        (0..length).map(move |at| match self {
            Range::Items(items) => items[at],
            Range::Keys(entries) => entries[at].key,
        })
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
    }
}

impl Loop {
    #[inline]
    fn start_turn<'a>(&self, item: Value<'a>, frame: &mut Frame<'a>) -> Result<(), EvalError> {
        frame.set_local(self.local, item);
        frame.work(self.turn_cost)
    }

    fn quantify<'a>(&'a self, range: Range<'a>, decisive: bool, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let mut verdict = LogicalVerdict::new(decisive);
        for item in range.iter() {
            self.start_turn(item, frame)?;
            if verdict.is_settled_by(&self.body, frame)? {
                return Ok(Value::Bool(decisive));
            }
        }
        verdict.unsettled()
    }

    fn exists_one<'a>(&'a self, range: Range<'a>, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let mut count = 0;
        for item in range.iter() {
            self.start_turn(item, frame)?;
            count += usize::from(self.body.test(frame)?);
        }
        Ok(Value::Bool(count == 1))
    }

    #[inline]
    fn map<'a>(&'a self, range: Range<'a>, frame: &mut Frame<'a>) -> Result<&'a [Value<'a>], EvalError> {
        frame.reserve_list(range.iter().len())?;
        let results = frame.arena().alloc_slice_fill_copy(range.iter().len(), Value::Null);
        for (result, item) in results.iter_mut().zip(range.iter()) {
            self.start_turn(item, frame)?;
            *result = self.body.eval(frame)?;
        }
        Ok(results)
    }

    fn filter<'a>(&'a self, range: Range<'a>, result: Option<&'a ExprNode>, frame: &mut Frame<'a>) -> EvalResult<'a> {
        // The items gather outside the arena, so that a filter which keeps little is charged for little.
        let mut kept = Vec::new();
        frame.reserve_list(0)?;
        for item in range.iter() {
            self.start_turn(item, frame)?;
            if self.body.test(frame)? {
                frame.reserve_bytes(size_of::<Value>())?;
                kept.push(result.map_or(Ok(item), |result| result.eval(frame))?);
            }
        }
        Ok(Value::list(frame.arena(), frame.arena().alloc_slice_copy(&kept)))
    }

    fn sort_by<'a>(&'a self, range: Range<'a>, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let Range::Items(items) = range else {
            return Err(EvalError::new("expected a list, found map").at(&self.range.site));
        };
        let keys = self.map(range, frame)?;
        compare::sorted_by(frame, items, keys)
    }
}
