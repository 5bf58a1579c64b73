//! The functions that expressions can call. Each file lists its own in `FUNCTIONS`.

mod convert;
mod encoding;
mod format;
mod lists;
mod math;
mod optional;
mod strings;
pub mod time;

use std::ops::RangeInclusive;

use super::{EvalError, EvalResult, Frame};
use crate::base::value::Value;

type Builtin = for<'a> fn(&mut Frame<'a>, &[Value<'a>]) -> EvalResult<'a>;
type TextCheck = fn(&str) -> Result<(), EvalError>;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub style: Style,
    /// How many values `run` is given, a method's receiver being the first.
    pub arity: RangeInclusive<usize>,
    pub run: Builtin,
    /// The result's type, if it is always the same.
    pub result: Option<&'static str>,
    /// An argument that can be checked while compiling if it is a constant string.
    pub text_check: Option<(usize, TextCheck)>,
    pub reads_clock: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Style {
    Global,
    Method,
    Either,
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    [
        convert::FUNCTIONS,
        encoding::FUNCTIONS,
        format::FUNCTIONS,
        lists::FUNCTIONS,
        math::FUNCTIONS,
        optional::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

const fn global(name: &'static str, arity: RangeInclusive<usize>, run: Builtin) -> Function {
    Function { name, style: Style::Global, arity, run, result: None, text_check: None, reads_clock: false }
}

const fn method(name: &'static str, arity: RangeInclusive<usize>, run: Builtin) -> Function {
    Function { style: Style::Method, ..global(name, arity, run) }
}

const fn either(name: &'static str, arity: RangeInclusive<usize>, run: Builtin) -> Function {
    Function { style: Style::Either, ..global(name, arity, run) }
}

impl Function {
    const fn gives(self, type_name: &'static str) -> Function {
        Function { result: Some(type_name), ..self }
    }

    const fn checking(self, argument: usize, check: TextCheck) -> Function {
        Function { text_check: Some((argument, check)), ..self }
    }
}

fn mismatch<T>(args: &[Value<'_>]) -> Result<T, EvalError> {
    Err(EvalError::mismatch(args))
}
