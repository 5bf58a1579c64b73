//! Walks a compiled tree.
//!
//! Each kind of node has a function of its own, kept out of line, so that the dispatch between them
//! has next to no stack frame to set up.

mod access;
mod build;
mod loops;

pub use access::entry;

use super::arithmetic::{self, Operator};
use super::compare::{self, Relation};
use super::constant::Constant;
use super::functions::Function;
use super::node::{Bind, BindKind, ExprNode, Op, Prepared, PreparedCall};
use super::pattern::Pattern;
use super::{EvalError, EvalResult, Frame};
use crate::base::value::Value;

/// Making an error takes about as long as visiting this many elements.
const ERROR_COST: usize = 8;

impl ExprNode {
    /// Leaves and selections are most of any tree, so they are told apart in the caller.
    #[inline(always)]
    pub fn eval<'a>(&'a self, frame: &mut Frame<'a>) -> EvalResult<'a> {
        match &self.op {
            Op::Slot(slot) => Ok(frame.get(*slot)),
            Op::Local(depth) => Ok(frame.local(*depth)),
            Op::Constant(Constant::Plain(value)) => Ok(*value),
            Op::Constant(Constant::String(text)) => Ok(Value::String(text)),
            Op::Select(select) => access::select(select, &self.site, frame),
            _ => self.dispatch(frame),
        }
    }

    #[inline]
    pub fn test<'a>(&'a self, frame: &mut Frame<'a>) -> Result<bool, EvalError> {
        match self.eval(frame)?.present() {
            Some(Value::Bool(holds)) => Ok(holds),
            None => Ok(false),
            Some(other) => Err(EvalError::expected("a bool", other).at(&self.site)),
        }
    }

    #[inline(never)]
    fn dispatch<'a>(&'a self, frame: &mut Frame<'a>) -> EvalResult<'a> {
        let outcome = match &self.op {
            Op::Constant(constant) => constant.value(frame),
            Op::Slot(slot) => Ok(frame.get(*slot)),
            Op::Local(depth) => Ok(frame.local(*depth)),
            Op::Select(select) => access::select(select, &self.site, frame),
            Op::Has(operand, field) => access::has(operand, field, frame),
            Op::Index(pair, presence) => access::index(pair, *presence, frame),
            Op::In(pair) => access::contains(pair, frame),
            Op::Not(operand) => not(operand, frame),
            Op::And(pair) => logic(pair, false, frame),
            Op::Or(pair) => logic(pair, true, frame),
            Op::Conditional(parts) => conditional(parts, frame),
            Op::Compare(relation, pair) => relate(*relation, pair, frame),
            Op::Negate(operand) => negate(operand, frame),
            Op::Arithmetic(operator, pair) => calculate(*operator, pair, frame),
            Op::Call(function, args) => call(function, args, frame),
            Op::PreparedCall(call) => call_prepared(call, frame),
            Op::Matches(text, pattern) => matches(text, pattern, frame),
            Op::List(items) => build::list(items, frame),
            Op::Map(entries) => build::map(entries, frame),
            Op::Loop(each) => loops::run(each, frame),
            Op::Bind(binding) => bind(binding, frame),
            Op::OrOptional(pair) => or_optional(pair, frame),
            Op::OrValue(pair) => or_value(pair, frame),
        };
        outcome.map_err(|error| error.at(&self.site))
    }

    fn optional_content<'a>(&'a self, frame: &mut Frame<'a>) -> Result<Option<Value<'a>>, EvalError> {
        unwrapped(self.eval(frame)?).map_err(|error| error.at(&self.site))
    }
}

#[inline(always)]
pub fn unwrapped(value: Value<'_>) -> Result<Option<Value<'_>>, EvalError> {
    match value {
        Value::Optional(content) => Ok(content.copied()),
        other => Err(EvalError::expected("an optional, such as `a.?b`", other)),
    }
}

/// In `&&`, `||`, `all` and `exists`, one decisive operand settles the result even if others fail.
struct LogicalVerdict {
    decisive: bool,
    first_error: Option<EvalError>,
}

impl LogicalVerdict {
    fn new(decisive: bool) -> Self {
        LogicalVerdict { decisive, first_error: None }
    }

    #[inline]
    fn is_settled_by<'a>(&mut self, operand: &'a ExprNode, frame: &mut Frame<'a>) -> Result<bool, EvalError> {
        match operand.test(frame) {
            Ok(holds) => Ok(holds == self.decisive),
            Err(error) if error.is_over_budget() => Err(error),
            Err(error) => {
                self.first_error.get_or_insert(error);
                frame.work(ERROR_COST).map(|()| false)
            }
        }
    }

    #[inline]
    fn unsettled<'a>(self) -> EvalResult<'a> {
        self.first_error.map_or(Ok(Value::Bool(!self.decisive)), Err)
    }
}

#[inline(never)]
fn logic<'a>([left, right]: &'a [ExprNode; 2], decisive: bool, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let mut verdict = LogicalVerdict::new(decisive);
    if verdict.is_settled_by(left, frame)? || verdict.is_settled_by(right, frame)? {
        return Ok(Value::Bool(decisive));
    }
    verdict.unsettled()
}

#[inline(never)]
fn not<'a>(operand: &'a ExprNode, frame: &mut Frame<'a>) -> EvalResult<'a> {
    Ok(Value::Bool(!operand.test(frame)?))
}

#[inline(never)]
fn conditional<'a>([condition, then, otherwise]: &'a [ExprNode; 3], frame: &mut Frame<'a>) -> EvalResult<'a> {
    let branch = if condition.test(frame)? { then } else { otherwise };
    branch.eval(frame)
}

#[inline(never)]
fn relate<'a>(relation: Relation, [left, right]: &'a [ExprNode; 2], frame: &mut Frame<'a>) -> EvalResult<'a> {
    let (left, right) = (left.eval(frame)?, right.eval(frame)?);
    compare::holds(frame, relation, left, right).map(Value::Bool)
}

#[inline(never)]
fn negate<'a>(operand: &'a ExprNode, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let operand = operand.eval(frame)?;
    arithmetic::negate(frame, operand)
}

#[inline(never)]
fn calculate<'a>(operator: Operator, [left, right]: &'a [ExprNode; 2], frame: &mut Frame<'a>) -> EvalResult<'a> {
    let (left, right) = (left.eval(frame)?, right.eval(frame)?);
    arithmetic::apply(frame, operator, left, right)
}

#[inline(never)]
fn call<'a>(function: &Function, args: &'a [ExprNode], frame: &mut Frame<'a>) -> EvalResult<'a> {
    with_values(args, frame, function.run)
}

#[inline(never)]
fn call_prepared<'a>(call: &'a PreparedCall, frame: &mut Frame<'a>) -> EvalResult<'a> {
    with_values(&call.args, frame, |frame, values| match &call.prepared {
        Prepared::Pattern(run, pattern) => run(frame, values, pattern),
        Prepared::Zone(run, zone) => run(frame, values, zone),
    })
}

/// Pays for one pass over each argument's text, so a function charges only for what it does beyond that.
#[inline(always)]
fn with_values<'a>(
    args: &'a [ExprNode],
    frame: &mut Frame<'a>,
    run: impl FnOnce(&mut Frame<'a>, &[Value<'a>]) -> EvalResult<'a>,
) -> EvalResult<'a> {
    let mut few = [Value::Null; 4];
    let mut many;
    let values = match few.get_mut(..args.len()) {
        Some(values) => values,
        None => {
            many = vec![Value::Null; args.len()];
            &mut many[..]
        }
    };
    for (value, arg) in values.iter_mut().zip(args) {
        *value = arg.eval(frame)?;
        frame.read(value)?;
    }
    run(frame, values)
}

#[inline(never)]
fn matches<'a>(text: &'a ExprNode, pattern: &Pattern, frame: &mut Frame<'a>) -> EvalResult<'a> {
    match text.eval(frame)? {
        Value::String(text) => pattern.is_match(frame, text).map(Value::Bool),
        other => Err(EvalError::expected("a string", other)),
    }
}

#[inline(never)]
fn bind<'a>(binding: &'a Bind, frame: &mut Frame<'a>) -> EvalResult<'a> {
    let value = match binding.kind {
        BindKind::Plain => Some(binding.value.eval(frame)?),
        BindKind::OptMap | BindKind::OptFlatMap => binding.value.optional_content(frame)?,
    };
    let Some(value) = value else { return Ok(Value::Optional(None)) };
    frame.set_local(binding.local, value);
    let content = match binding.kind {
        BindKind::Plain => return binding.body.eval(frame),
        BindKind::OptMap => Some(binding.body.eval(frame)?),
        BindKind::OptFlatMap => binding.body.optional_content(frame)?,
    };
    frame.optional(content)
}

#[inline(never)]
fn or_optional<'a>([first, second]: &'a [ExprNode; 2], frame: &mut Frame<'a>) -> EvalResult<'a> {
    let content = match first.optional_content(frame)? {
        None => second.optional_content(frame)?,
        present => present,
    };
    frame.optional(content)
}

#[inline(never)]
fn or_value<'a>([optional, default]: &'a [ExprNode; 2], frame: &mut Frame<'a>) -> EvalResult<'a> {
    optional.optional_content(frame)?.map_or_else(|| default.eval(frame), Ok)
}
