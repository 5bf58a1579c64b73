//! Why a record is dead-lettered.

use std::fmt;

use crate::codec::{CodecError, Need};

/// Keeps a dead letter's headers bounded, whatever an expression or a broker says.
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Failure(Box<Detail>);

#[derive(Clone, Debug)]
struct Detail {
    step: String,
    message: String,
}

impl Failure {
    /// `message` names the field and the cause, never the record's contents.
    #[cold]
    pub fn invalid(step: &str, message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Failure(Box::new(Detail { step: step.to_owned(), message }))
    }

    pub fn class(&self) -> &'static str {
        "invalid"
    }

    /// `from`, `to`, or a step's label.
    pub fn step(&self) -> &str {
        &self.0.step
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }
}

/// Why an attempt ends early.
pub enum Stop {
    Failed(Failure),
    /// No fault of the record's.
    Waits(Need),
}

/// The same, before it is known which step to blame.
pub enum Fault {
    Invalid(String),
    Missing(Need),
}

impl Fault {
    /// `doing` says what could not be done.
    #[cold]
    pub fn of_codec(error: CodecError, doing: fmt::Arguments<'_>) -> Fault {
        match error {
            CodecError::Invalid(error) => Fault::Invalid(format!("cannot {doing}: {error}")),
            CodecError::Missing(need) => Fault::Missing(need),
        }
    }

    #[cold]
    pub fn at(self, step: &str) -> Stop {
        match self {
            Fault::Invalid(message) => Stop::Failed(Failure::invalid(step, message)),
            Fault::Missing(need) => Stop::Waits(need),
        }
    }
}

impl<E: std::error::Error> From<E> for Fault {
    #[cold]
    fn from(error: E) -> Self {
        Fault::Invalid(error.to_string())
    }
}
