//! Why a record is dead-lettered.

use std::fmt;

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
