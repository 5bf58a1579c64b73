//! Looks inside maps and lists: `a.b`, `a[b]`, their forms with `?`, `has` and `in`.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::value::{Map, Value};
use crate::expr::compare::{self, content};
use crate::expr::constant::Constant;
use crate::expr::error::SourceSite;
use crate::expr::node::{ExprNode, Op, Presence, Select};
use crate::expr::{EvalError, EvalResult, Frame};

#[inline(always)]
pub fn select<'a>(select: &'a Select, site: &SourceSite, frame: &mut Frame<'a>) -> EvalResult<'a> {
    match reach(select, frame) {
        Some(found) => Ok(*found),
        None => select_from_any(select, site, frame),
    }
}

/// Follows a plain path from a name, such as `value.customer.id`, without copying the maps on the way.
#[inline(never)]
fn reach<'a>(select: &Select, frame: &Frame<'a>) -> Option<&'a Value<'a>> {
    let operand = match &select.operand.op {
        _ if select.presence == Presence::Optional => return None,
        Op::Slot(slot) => frame.get(*slot),
        Op::Local(depth) => frame.local(*depth),
        Op::Select(outer) => *reach(outer, frame)?,
        _ => return None,
    };
    let Value::Map(map) = operand else { return None };
    // Most records have a field where the last one had it.
    let last = select.last_place.load(Relaxed);
    match map.entries().get(last) {
        Some(entry) if entry.is_named(&select.field) => Some(&entry.value),
        _ => search(select, map),
    }
}

#[inline(never)]
fn search<'a>(select: &Select, map: &Map<'a>) -> Option<&'a Value<'a>> {
    let place = map.place_of(&select.field)?;
    select.last_place.store(place, Relaxed);
    Some(&map.entries()[place].value)
}

#[inline(never)]
fn select_from_any<'a>(select: &'a Select, site: &SourceSite, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let operand = select.operand.eval(frame)?;
    if let (Value::Map(map), Presence::Required) = (operand, select.presence)
        && let Some(found) = map.field(&select.field)
    {
        return Ok(found);
    }
    select_leniently(select, operand, frame).map_err(|error| error.at(site))
}

#[inline(never)]
fn select_leniently<'a>(select: &Select, operand: Value<'a>, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let absent = |cause| EvalError::composed(format!("{cause}; if it may be absent, write {}", select.as_optional));
    match (operand.present(), presence_after(operand, select.presence)) {
        (Some(Value::Map(map)), Presence::Optional) => unless_null(frame, map.field(&select.field)),
        (Some(Value::Null) | None, Presence::Optional) => Ok(Value::Optional(None)),
        (Some(Value::Map(_)), Presence::Required) => Err(absent("no such field".to_owned())),
        (Some(Value::Null) | None, Presence::Required) => Err(absent(format!("{} is null", select.operand.site))),
        (Some(other), _) => Err(EvalError::expected("a map to select from", other)),
    }
}

/// Once a path has passed a `?`, the rest of it is optional too.
fn presence_after(operand: Value<'_>, written: Presence) -> Presence {
    if matches!(operand, Value::Optional(_)) { Presence::Optional } else { written }
}

fn unless_null<'a>(frame: &mut Frame<'a>, found: Option<Value<'a>>) -> EvalResult<'a> {
    // A map that an earlier step built can hold optionals, which must not end up doubly wrapped.
    frame.optional(found.and_then(Value::present).filter(|found| !matches!(found, Value::Null)))
}

#[inline(never)]
pub fn has<'a>(operand: &'a ExprNode, field: &str, frame: &mut Frame<'a>) -> EvalResult<'a> {
    match operand.eval(frame)?.present() {
        Some(Value::Map(map)) => Ok(Value::Bool(map.field(field).is_some())),
        Some(Value::Null) | None => Ok(Value::Bool(false)),
        Some(other) => Err(EvalError::expected("a map to select from", other)),
    }
}

#[inline(never)]
pub fn index<'a>([operand, key]: &'a [ExprNode; 2], presence: Presence, frame: &mut Frame<'a>) -> EvalResult<'a> {
    const NO_KEY: &str = "no such key; if it may be absent, index with `[?…]`";
    let (found, presence, cause) = if let Some(Constant::Map(table)) = operand.constant() {
        let key = key.eval(frame)?;
        (table_entry(frame, table, key)?.map(|found| found.value(frame)).transpose()?, presence, NO_KEY)
    } else {
        let (operand, key) = (operand.eval(frame)?, key.eval(frame)?);
        let presence = presence_after(operand, presence);
        match operand.present() {
            Some(Value::Map(map)) => (entry(frame, map, key)?, presence, NO_KEY),
            Some(Value::List(list)) => {
                let found = position(frame, key)?.and_then(|at| list.items.get(at)).copied();
                (found, presence, "the index is out of range; if it may be, index with `[?…]`")
            }
            Some(Value::Null) | None => {
                (None, presence, "null cannot be indexed; if it may be null, index with `[?…]`")
            }
            Some(other) => return Err(EvalError::expected("a list or a map to index", other)),
        }
    };
    match presence {
        Presence::Required => found.ok_or_else(|| EvalError::new(cause)),
        Presence::Optional => unless_null(frame, found),
    }
}

#[inline(never)]
pub fn contains<'a>([item, collection]: &'a [ExprNode; 2], frame: &mut Frame<'a>) -> EvalResult<'a> {
    let item = item.eval(frame)?;
    let key = content(item)?;
    let found = match (collection.constant(), key) {
        // A literal is searched where it is, and not built for each record.
        (Some(Constant::List(items)), _) => any_equal(frame, item, items, Constant::value)?,
        (Some(Constant::Map(table)), Some(key)) => table_entry(frame, table, key)?.is_some(),
        _ => match (collection.eval(frame)?.present(), key) {
            (Some(Value::List(list)), _) => any_equal(frame, item, list.items, |other, _| Ok(*other))?,
            (Some(Value::Map(map)), Some(key)) => entry(frame, map, key)?.is_some(),
            (Some(Value::Map(_)) | None, _) => false,
            (Some(other), _) => return Err(EvalError::expected("a list or a map after `in`", other)),
        },
    };
    Ok(Value::Bool(found))
}

fn any_equal<'a, T>(
    frame: &mut Frame<'a>,
    item: Value<'a>,
    candidates: &'a [T],
    value_of: impl Fn(&'a T, &mut Frame<'a>) -> EvalResult<'a>,
) -> Result<bool, EvalError> {
    for candidate in candidates {
        frame.work(1)?;
        let candidate = value_of(candidate, frame)?;
        if compare::equal(frame, item, candidate)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Finds a key that is not known until the expression runs.
pub fn entry<'a>(frame: &mut Frame<'a>, map: &Map<'a>, key: Value<'a>) -> Result<Option<Value<'a>>, EvalError> {
    match as_key(frame, key)? {
        Some(Value::String(name)) => {
            // Neither a scan of a small map nor a search of a large one compares more keys than this.
            frame.scan(name.len() / 32 * 32 * map.entries().len().min(32))?;
            Ok(map.field(name))
        }
        key => Ok(key.and_then(|key| map.get(&key))),
    }
}

fn table_entry<'a>(
    frame: &mut Frame<'a>,
    table: &'a [(Constant, Constant)],
    key: Value<'a>,
) -> Result<Option<&'a Constant>, EvalError> {
    let Some(key) = as_key(frame, key)? else { return Ok(None) };
    frame.work(table.len() / 8)?;
    for (candidate, value) in table {
        let candidate = candidate.value(frame)?;
        if compare::equal(frame, key, candidate)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// `None` for a value that no map has as a key, such as 1.5 or null.
fn as_key<'a>(frame: &mut Frame<'a>, key: Value<'a>) -> Result<Option<Value<'a>>, EvalError> {
    match key {
        Value::String(_) | Value::Int(_) | Value::UInt(_) | Value::Bool(_) => Ok(Some(key)),
        Value::Null => Ok(None),
        Value::Double(_) | Value::Number(_) | Value::Decimal(_) => Ok(whole(frame, key)?
            .and_then(|number| i64::try_from(number).map(Value::Int).or(u64::try_from(number).map(Value::UInt)).ok())),
        other => Err(EvalError::expected("a string, an integer or a bool as the key", other)),
    }
}

/// `None` for a whole number that is no position in any list.
fn position(frame: &mut Frame<'_>, index: Value<'_>) -> Result<Option<usize>, EvalError> {
    let number = whole(frame, index)?.ok_or_else(|| EvalError::expected("a whole number as the index", index))?;
    Ok(usize::try_from(number).ok())
}

fn whole(frame: &mut Frame<'_>, value: Value<'_>) -> Result<Option<i128>, EvalError> {
    frame.read(&value)?;
    Ok(match value.computable() {
        Value::Double(number) => (number.fract() == 0.0).then_some(number as i128),
        Value::Decimal(digits) => {
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
        }
        other => compare::integer(other),
    })
}
