//! Functions of maps.

use super::{Function, method, mismatch};
use crate::base::value::{Entry, Value};
use crate::expr::{EvalResult, Frame};

pub const FUNCTIONS: &[Function] = &[method("merge", 2..=2, merge).gives("map")];

fn merge<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::Map(under), Value::Map(over)] = *args else { return mismatch(args) };
    frame.reserve_map(under.entries().len() + over.entries().len())?;
    // An empty optional stands for a field that is left out, so it replaces nothing.
    let present = over.entries().iter().filter(|entry| entry.value.present().is_some());
    let entries = Vec::from_iter(under.entries().iter().chain(present).map(|entry| Entry::new(entry.key, entry.value)));
    Ok(Value::Map(frame.map(&entries)?))
}
