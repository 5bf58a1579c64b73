//! CEL expressions, compiled once and evaluated over borrowed values.
//!
//! `syntax` parses, `compile` resolves names and functions into a tree of `node`s, and `eval` walks
//! that tree. Whatever grows with a record is paid for from its [`Frame`] before it is done.
//! `docs/reference/expressions.md` describes the language.

mod arithmetic;
mod compare;
mod compile;
mod constant;
mod decimal;
mod error;
mod eval;
pub mod fold;
mod frame;
mod functions;
mod node;
mod partial;
mod pattern;
mod projection;
mod scope;
mod syntax;
#[cfg(test)]
pub mod tests;

pub use compile::ENUM_MISTAKE;
pub use compile::macros::MACROS;
pub use error::{CompileError, EvalError, Warning};
pub use frame::Frame;
pub use functions::time::zone as time_zone;
#[cfg(test)]
pub use functions::{Style, all as all_functions};
pub use partial::Known;
pub use pattern::PatternBudget;
pub use scope::{Scope, Slot};
pub use syntax::{MAX_LENGTH, NameUse, Operand, calls, literals_in, names_in, tokens_in};

use crate::base::value::Value;
use crate::base::value::shape::Shape;

type EvalResult<'a> = Result<Value<'a>, EvalError>;

/// A compiled expression. It runs in a [`Frame`] with the slots of the [`Scope`] that compiled it.
#[derive(Debug)]
pub struct Program {
    root: node::ExprNode,
    reads_env: bool,
}

impl Program {
    #[inline]
    pub fn eval<'a>(&'a self, frame: &mut Frame<'a>) -> Result<Value<'a>, EvalError> {
        self.root.eval(frame)
    }

    /// Evaluates a condition. An optional counts as its content, and an empty one as false.
    #[inline]
    pub fn test<'a>(&'a self, frame: &mut Frame<'a>) -> Result<bool, EvalError> {
        self.root.test(frame)
    }

    /// Whether every record gives the same result.
    pub fn is_constant(&self) -> bool {
        self.root.constant().is_some()
    }

    /// Whether it reads `env`, or a name that was made from it. Its result may then be a secret.
    pub fn reads_env(&self) -> bool {
        self.reads_env
    }

    /// What is known of the result's fields.
    pub fn shape(&self) -> Shape {
        self.root.shape.clone()
    }

    /// The result's type, where every record gives the same one. An optional has none, since it
    /// stands in for its content.
    pub fn known_type(&self) -> Option<&'static str> {
        self.root.known_type()
    }
}
