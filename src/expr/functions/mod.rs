//! The functions that expressions can call. Each file lists its own in `FUNCTIONS`.

mod convert;
mod csv;
mod encoding;
mod format;
mod lists;
mod maps;
mod math;
mod optional;
mod regex;
mod sets;
mod strftime;
mod strings;
pub mod time;

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;

use super::pattern::Pattern;
use super::{EvalError, EvalResult, Frame};
use crate::base::value::Value;

type Builtin = for<'a> fn(&mut Frame<'a>, &[Value<'a>]) -> EvalResult<'a>;
pub type WithPattern = for<'a> fn(&mut Frame<'a>, &[Value<'a>], &Pattern) -> EvalResult<'a>;
pub type WithZone = for<'a> fn(&mut Frame<'a>, &[Value<'a>], &TimeZone) -> EvalResult<'a>;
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
    pub preparation: Option<Preparation>,
    /// Given an optional as its first argument, it converts the content and gives an optional.
    pub converts: bool,
    pub reads_clock: bool,
}

/// What takes the place of `run` if an argument is a constant string.
#[derive(Clone, Copy, Debug)]
pub enum Preparation {
    /// The second argument is a regular expression.
    Pattern(WithPattern),
    /// The argument at this position is a time zone.
    Zone(usize, WithZone),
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
        csv::FUNCTIONS,
        encoding::FUNCTIONS,
        format::FUNCTIONS,
        lists::FUNCTIONS,
        maps::FUNCTIONS,
        math::FUNCTIONS,
        optional::FUNCTIONS,
        regex::FUNCTIONS,
        sets::FUNCTIONS,
        strftime::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

const fn global(name: &'static str, arity: RangeInclusive<usize>, run: Builtin) -> Function {
    Function {
        name,
        style: Style::Global,
        arity,
        run,
        result: None,
        text_check: None,
        preparation: None,
        converts: false,
        reads_clock: false,
    }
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

    const fn with_pattern(self, run: WithPattern) -> Function {
        Function { preparation: Some(Preparation::Pattern(run)), ..self }
    }

    const fn with_zone(self, argument: usize, run: WithZone) -> Function {
        Function { preparation: Some(Preparation::Zone(argument, run)), ..self }
    }

    const fn converting(self) -> Function {
        Function { converts: true, ..self }
    }

    const fn checking(self, argument: usize, check: TextCheck) -> Function {
        Function { text_check: Some((argument, check)), ..self }
    }
}

fn mismatch<T>(args: &[Value<'_>]) -> Result<T, EvalError> {
    Err(EvalError::mismatch(args))
}
