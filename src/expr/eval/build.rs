//! List and map literals.

use bumpalo::collections::Vec as ArenaVec;

use crate::base::value::{Entry, Map, Origin, Value};
use crate::expr::node::{ExprNode, Presence};
use crate::expr::{EvalError, EvalResult, Frame};

#[inline(never)]
pub fn list<'a>(items: &'a [(ExprNode, Presence)], frame: &mut Frame<'a>) -> EvalResult<'a> {
    frame.reserve_list(items.len())?;
    let mut built = ArenaVec::with_capacity_in(items.len(), frame.arena());
    for (item, presence) in items {
        built.extend(element(item, *presence, frame)?);
    }
    Ok(Value::list(frame.arena(), built.into_bump_slice()))
}

#[inline(never)]
pub fn map<'a>(entries: &'a [(ExprNode, ExprNode, Presence)], frame: &mut Frame<'a>) -> EvalResult<'a> {
    frame.reserve_map(entries.len())?;
    let arena = frame.arena();
    let mut built = ArenaVec::with_capacity_in(entries.len(), arena);
    for (key_node, value, presence) in entries {
        let key = key_node.eval(frame)?;
        match key {
            // Finding repeats compares each key with up to 32 others.
            Value::String(name) => frame.scan(name.len() * entries.len().min(32))?,
            Value::Int(_) | Value::UInt(_) | Value::Bool(_) => {}
            other => {
                return Err(EvalError::expected("a string, an integer or a bool as a key", other).at(&key_node.site));
            }
        }
        built.extend(element(value, *presence, frame)?.map(|value| Entry::new(key, value)));
    }
    let written = built.len();
    let map = Map::new(arena, built.into_bump_slice_mut(), Origin::Built);
    if map.entries().len() < written {
        return Err(EvalError::new("a key is repeated"));
    }
    Ok(Value::Map(arena.alloc(map)))
}

fn element<'a>(node: &'a ExprNode, presence: Presence, frame: &mut Frame<'a>) -> Result<Option<Value<'a>>, EvalError> {
    match presence {
        Presence::Required => node.eval(frame).map(Some),
        Presence::Optional => node.optional_content(frame),
    }
}
