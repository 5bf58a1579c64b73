//! How a user's step fails.

use std::fmt::Display;

/// Why a step has failed, and so what becomes of its record.
///
/// The message goes into logs and the headers of retries and dead letters. Keep payloads and secrets out of it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) class: ErrorKind,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    Transient,
    Outage,
}

impl Error {
    /// The record will never pass. It is dead-lettered at once.
    pub fn invalid(message: impl Display) -> Error {
        Error { class: ErrorKind::Invalid, message: message.to_string() }
    }

    /// Another attempt may work. The record gets the stage's `attempts` and `retry` tiers, and is then dead-lettered.
    pub fn transient(message: impl Display) -> Error {
        Error { class: ErrorKind::Transient, message: message.to_string() }
    }

    /// No record can pass for now. The stage waits and tries once a second, and no attempt is used up.
    pub fn outage(message: impl Display) -> Error {
        Error { class: ErrorKind::Outage, message: message.to_string() }
    }
}
