//! Makes and opens optionals. `or`, `orValue`, `optMap` and `optFlatMap` are macros.

use super::lists::items;
use super::{Function, global, method};
use crate::base::value::Value;
use crate::expr::eval::unwrapped;
use crate::expr::{EvalError, EvalResult, Frame, compare};

pub const FUNCTIONS: &[Function] = &[
    global("optional.none", 0..=0, |frame, _| frame.optional(None)),
    global("optional.of", 1..=1, |frame, args| frame.optional(Some(args[0]))),
    global("optional.ofNonZeroValue", 1..=1, of_non_zero),
    global("optional.unwrap", 1..=1, unwrap).gives("list"),
    method("unwrapOpt", 1..=1, unwrap).gives("list"),
    method("hasValue", 1..=1, |_, args| Ok(Value::Bool(unwrapped(args[0])?.is_some()))).gives("bool"),
    method("value", 1..=1, |_, args| unwrapped(args[0])?.ok_or_else(|| EvalError::new("the optional is empty"))),
];

fn of_non_zero<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let is_zero = match args[0] {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(list) => list.items.is_empty(),
        Value::Map(map) => map.entries().is_empty(),
        Value::Duration(span) => span.nanos == 0,
        number if compare::is_number(&number) => compare::equal(frame, number, Value::Int(0))?,
        _ => false,
    };
    frame.optional((!is_zero).then_some(args[0]))
}

fn unwrap<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let optionals = items(args[0])?;
    frame.reserve_list(optionals.len())?;
    let present: Vec<_> = optionals.iter().filter_map(|item| unwrapped(*item).transpose()).collect::<Result<_, _>>()?;
    Ok(Value::list(frame.arena(), frame.arena().alloc_slice_copy(&present)))
}
