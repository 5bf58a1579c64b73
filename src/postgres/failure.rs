//! What an error of the database means for a record. The server's own message often quotes the value that it refuses,
//! so it is passed on only where it cannot.

use std::error::Error;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Invalid(String),
    /// Nothing has been committed.
    #[error("{0}")]
    Transient(String),
    /// For every record or for this one, as when a privilege is lacking. Only other records can tell which.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Outage(String),
}

const CONDITIONS: [(&str, &str); 20] = [
    ("22001", "a value is too long"),
    ("22003", "a number is out of range"),
    ("22007", "a time is malformed"),
    ("22008", "a time is out of range"),
    ("22012", "a division by zero"),
    ("22021", "a character is not allowed"),
    ("22P02", "a value does not fit its type"),
    ("23502", "a value may not be null"),
    ("23503", "a foreign key is violated"),
    ("23505", "a unique constraint is violated"),
    ("23514", "a check constraint is violated"),
    ("40001", "a serialization failure"),
    ("40P01", "a deadlock"),
    ("42601", "a syntax error"),
    ("42703", "a column does not exist"),
    ("42883", "a function does not exist"),
    ("42P01", "a table does not exist"),
    ("55P03", "a lock is not available"),
    ("57014", "timed out"),
    ("P0001", "a function raised an exception"),
];

impl Failure {
    /// Of something that has no record's values in it.
    pub fn outage(error: tokio_postgres::Error) -> Failure {
        Failure::Outage(match error.as_db_error() {
            Some(error) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
            None => Vec::from_iter(
                std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).map(ToString::to_string),
            )
            .join(": "),
        })
    }

    /// Of a statement with a record's values, or of its commit.
    pub fn of(error: tokio_postgres::Error) -> Failure {
        let Some(server) = error.as_db_error() else { return Failure::outage(error) };
        let state = server.code().code();
        let context = server.where_().and_then(|context| context.split_once("unnamed portal parameter $"));
        if let Some(number) = context.and_then(|(_, rest)| rest.split(|it: char| !it.is_ascii_digit()).next())
            && !state.starts_with('5')
        {
            return Failure::Invalid(format!("parameter ${number}: {}", condition(state)));
        }
        let named = [("constraint", server.constraint()), ("column", server.column()), ("table", server.table())];
        let names = String::from_iter(named.into_iter().filter_map(|(kind, name)| Some(format!(", {kind} {}", name?))));
        match Failure::of_state(state) {
            Failure::Invalid(cause) => Failure::Invalid(cause + &names),
            Failure::Refused(_) if state == "42501" => Failure::Refused(Failure::outage(error).to_string()),
            Failure::Outage(_) if matches!(&state[..2], "08" | "25" | "53" | "57") => Failure::outage(error),
            other => other,
        }
    }

    pub fn of_state(state: &str) -> Failure {
        let cause = condition(state);
        match (state.get(..2).unwrap_or_default(), state) {
            // The statement has been prepared, so a syntax error lies in a function or in a value, as of `to_tsquery`.
            (_, "42501" | "42601") => Failure::Refused(cause),
            (_, "40003") => Failure::Outage(cause),
            ("40", _) | (_, "55P03" | "55006" | "57014") => Failure::Transient(cause),
            (
                "08" | "0A" | "25" | "26" | "28" | "2D" | "3D" | "3F" | "42" | "53" | "55" | "57" | "58" | "F0" | "HV"
                | "XX",
                _,
            ) => Failure::Outage(cause),
            _ => Failure::Invalid(cause),
        }
    }

    #[must_use]
    pub fn within(self, what: impl std::fmt::Display) -> Failure {
        let cause = format!("{what}: {self}");
        match self {
            Failure::Invalid(_) => Failure::Invalid(cause),
            Failure::Transient(_) => Failure::Transient(cause),
            Failure::Refused(_) => Failure::Refused(cause),
            Failure::Outage(_) => Failure::Outage(cause),
        }
    }
}

fn condition(state: &str) -> String {
    let known = CONDITIONS.iter().find(|(code, _)| *code == state);
    format!("{} (SQLSTATE {state})", known.map_or("the database refused it", |(_, words)| words))
}
