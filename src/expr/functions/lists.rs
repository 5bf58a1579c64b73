//! Functions of lists, and those that lists share with strings.

use bigdecimal::{BigDecimal, Zero};

use super::{Function, either, global, method, mismatch};
use crate::base::value::Value;
use crate::expr::arithmetic::{self, Operator};
use crate::expr::{EvalError, EvalResult, Frame, compare, decimal};

pub const FUNCTIONS: &[Function] = &[
    method("first", 1..=1, |frame, args| frame.optional(items(args[0])?.first().copied())),
    method("flatten", 1..=2, flatten).gives("list"),
    method("last", 1..=1, |frame, args| frame.optional(items(args[0])?.last().copied())),
    global("lists.range", 1..=1, range).gives("list"),
    method("reverse", 1..=1, reverse),
    either("size", 1..=1, size).gives("int"),
    method("slice", 3..=3, slice).gives("list"),
    method("sort", 1..=1, |frame, args| compare::sorted_by(frame, items(args[0])?, items(args[0])?)).gives("list"),
    either("sum", 1..=1, sum),
];

pub fn items<'a>(value: Value<'a>) -> Result<&'a [Value<'a>], EvalError> {
    match value {
        Value::List(list) => Ok(list.items),
        other => Err(EvalError::expected("a list", other)),
    }
}

fn size<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let size = match args[0] {
        Value::List(list) => list.items.len(),
        Value::Map(map) => map.entries().len(),
        Value::String(text) => text.chars().count(),
        Value::Bytes(bytes) => bytes.len(),
        _ => return mismatch(args),
    };
    Ok(Value::Int(size as i64))
}

fn sum<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let items = items(args[0])?;
    frame.work(items.len())?;
    let of_ints = items.iter().try_fold(0i64, |total, item| match item {
        Value::Int(number) => total.checked_add(*number),
        _ => None,
    });
    of_ints.map_or_else(|| mixed_sum(frame, items), |total| Ok(Value::Int(total)))
}

fn mixed_sum<'a>(frame: &mut Frame<'a>, items: &[Value<'a>]) -> EvalResult<'a> {
    // One decimal anywhere makes the whole sum exact, so that the order of the items does not matter.
    let mut is_exact = false;
    for item in items {
        if !compare::is_number(item) {
            return Err(EvalError::expected("only numbers in the list", *item));
        }
        frame.read(item)?;
        is_exact |= matches!(item.computable(), Value::Decimal(_));
    }
    if !is_exact {
        let zero = if let [Value::UInt(_), ..] = items { Value::UInt(0) } else { Value::Int(0) };
        let add = |total, item: &Value<'a>| arithmetic::apply(frame, Operator::Add, total, *item);
        return match items.iter().try_fold(zero, add)? {
            Value::Double(total) if total.is_infinite() => Err(EvalError::new("the result overflows a double")),
            total => Ok(total),
        };
    }
    let (mut total, mut scale) = (BigDecimal::zero(), 0);
    for item in items {
        let number = decimal::operand(frame, *item)?;
        scale = number.fractional_digit_count().max(scale);
        frame.work(scale as usize / 16)?;
        total += number;
    }
    decimal::store(frame, &total.with_scale(scale))
}

fn range<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::Int(end)] = *args else { return mismatch(args) };
    let length = usize::try_from(end).map_err(|_| EvalError::new("the length is negative"))?;
    frame.list(length, (0..end).map(Value::Int))
}

fn reverse<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::List(list) => frame.list(list.items.len(), list.items.iter().rev().copied()),
        Value::String(text) => frame.concat(text.len(), text.rmatches(|_| true)),
        _ => mismatch(args),
    }
}

fn slice<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::List(list), Value::Int(start), Value::Int(end)] = *args else { return mismatch(args) };
    let bounds = usize::try_from(start).ok().zip(usize::try_from(end).ok());
    let part = bounds.and_then(|(start, end)| list.items.get(start..end));
    frame.reserve_list(0)?;
    Ok(Value::list(frame.arena(), part.ok_or_else(|| EvalError::new("the range is not within the list"))?))
}

fn flatten<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (list, levels) = match *args {
        [Value::List(list)] => (list, 1),
        [Value::List(list), Value::Int(levels @ 0..)] => (list, levels),
        [Value::List(_), Value::Int(_)] => return Err(EvalError::new("the depth is negative")),
        _ => return mismatch(args),
    };
    let mut flat = Vec::new();
    let mut open = vec![list.items.iter()];
    frame.reserve_list(0)?;
    while let Some(innermost) = open.last_mut() {
        frame.work(1)?;
        match innermost.next() {
            Some(Value::List(inner)) if open.len() as i64 <= levels => open.push(inner.items.iter()),
            Some(item) => frame.reserve_bytes(size_of::<Value>()).map(|()| flat.push(*item))?,
            None => drop(open.pop()),
        }
    }
    Ok(Value::list(frame.arena(), frame.arena().alloc_slice_copy(&flat)))
}
