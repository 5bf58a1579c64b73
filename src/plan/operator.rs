//! A step that works on its record alone. A task runs these without knowing them; they are in `topology/steps`.

use std::fmt::Debug;

use super::{Action, Draft};
use crate::base::value::Value;
use crate::expr::{EvalError, Frame, Known};

pub trait Operator: Debug + Send + Sync {
    /// It may run several times for one record. Whatever it allocates or loops over, it charges to `frame`.
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid>;

    /// Does what it can with the names that a tombstone has. `None` if it leaves something undone.
    fn apply_to_tombstone<'a>(
        &'a self,
        _: &mut Draft<'a>,
        _: &mut Frame<'a>,
        _: &mut Known,
    ) -> Result<Option<Next<'a>>, Invalid> {
        Ok(None)
    }
}

/// All that the rest of the product knows about an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Reads,
    /// Its dead letters are its output, so a stage may do nothing else.
    Checks,
    /// Tombstones are then not passed on, and no state that goes by the key may follow.
    ChangesKey,
    /// It is skipped once the record has become a tombstone.
    ChangesValue,
    ChangesHeaders,
}

impl Role {
    pub fn of(self, operator: impl Operator + 'static) -> Action {
        Action::Operator(self, Box::new(operator))
    }
}

pub enum Next<'a> {
    On,
    Filtered,
    /// The record goes on once with each of these as its value.
    Each(&'a [Value<'a>]),
}

/// Why the record is a dead letter. It names the field and the cause, never the record's contents.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<EvalError> for Invalid {
    #[cold]
    fn from(error: EvalError) -> Self {
        Invalid(error.to_string())
    }
}
