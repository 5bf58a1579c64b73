//! What an error of the database means for a record. The server's own message often quotes the value that it refuses,
//! so it is passed on only where it cannot.

use std::error::Error;

use tokio_postgres::error::Severity;

#[derive(Clone, Debug, thiserror::Error)]
pub enum PostgresError {
    #[error("{0}")]
    Invalid(String),
    /// Nothing has been committed.
    #[error("{0}")]
    Transient(String),
    /// The same, because the statement or a lock took too long.
    #[error("{0}")]
    Busy(String),
    /// The server refuses every record or only this one, as when a privilege is lacking. Only other records can tell
    /// which.
    #[error("{0}")]
    Refused(String),
    /// The same, where a record's values are the likelier cause.
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Outage(String),
}

const CONDITIONS: [(&str, &str); 21] = [
    ("0A000", "a feature is not supported"),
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

impl PostgresError {
    /// Classifies the error of a statement that has no record's values in it.
    pub fn outage(error: tokio_postgres::Error) -> PostgresError {
        PostgresError::Outage(match error.as_db_error() {
            Some(error) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
            None => Vec::from_iter(
                std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).map(ToString::to_string),
            )
            .join(": "),
        })
    }

    /// Classifies the error of a statement with a record's values, or of its commit.
    pub fn of(error: tokio_postgres::Error) -> PostgresError {
        let Some(server) = error.as_db_error() else { return PostgresError::outage(error) };
        let state = server.code().code();
        let context = server.where_().and_then(|context| context.split_once("unnamed portal parameter $"));
        if let Some(number) = context.and_then(|(_, rest)| rest.split(|it: char| !it.is_ascii_digit()).next())
            && !state.starts_with('5')
        {
            return PostgresError::Invalid(format!("parameter ${number}: {}", condition(state)));
        }
        let named = [("constraint", server.constraint()), ("column", server.column()), ("table", server.table())];
        let names = String::from_iter(named.into_iter().filter_map(|(kind, name)| Some(format!(", {kind} {}", name?))));
        // A function can raise any SQLSTATE, with any message.
        let is_raised = server.routine() == Some("exec_stmt_raise");
        let ends_session = matches!(server.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
        match PostgresError::of_state(state) {
            PostgresError::Invalid(cause) => PostgresError::Invalid(cause + &names),
            PostgresError::Outage(cause) | PostgresError::Refused(cause) if is_raised => PostgresError::Rejected(cause),
            other if is_raised => other,
            // A table has changed under the prepared statement, which a new connection mends.
            PostgresError::Rejected(_) if server.routine() == Some("RevalidateCachedQuery") => {
                PostgresError::outage(error)
            }
            PostgresError::Refused(_) | PostgresError::Rejected(_) if ends_session => PostgresError::outage(error),
            PostgresError::Refused(_) if state == "42501" || matches!(&state[..2], "25" | "53") => {
                PostgresError::Refused(PostgresError::outage(error).to_string())
            }
            PostgresError::Outage(_) if state != "40003" => PostgresError::outage(error),
            other => other,
        }
    }

    pub fn of_state(state: &str) -> PostgresError {
        let cause = condition(state);
        match (state.get(..2).unwrap_or_default(), state) {
            (_, "55P03" | "55006" | "57014") => PostgresError::Busy(cause),
            // The connection is lost, and with it the outcome.
            ("08" | "57", _) | (_, "40003") => PostgresError::Outage(cause),
            ("40", _) => PostgresError::Transient(cause),
            // The statement has been prepared, so even a syntax error may lie in a value, as of `to_tsquery`.
            // Extensions such as PostGIS report bad values as internal errors.
            ("0A", _) | (_, "42601" | "XX000") => PostgresError::Rejected(cause),
            ("25" | "26" | "28" | "2D" | "3D" | "3F" | "42" | "53" | "55" | "58" | "F0" | "HV" | "XX", _) => {
                PostgresError::Refused(cause)
            }
            _ => PostgresError::Invalid(cause),
        }
    }

    pub(super) fn is_of_serialization(&self) -> bool {
        self.to_string().contains(&condition("40001"))
    }

    #[must_use]
    pub fn within(self, what: impl std::fmt::Display) -> PostgresError {
        let cause = format!("{what}: {self}");
        match self {
            PostgresError::Invalid(_) => PostgresError::Invalid(cause),
            PostgresError::Transient(_) => PostgresError::Transient(cause),
            PostgresError::Busy(_) => PostgresError::Busy(cause),
            PostgresError::Refused(_) => PostgresError::Refused(cause),
            PostgresError::Rejected(_) => PostgresError::Rejected(cause),
            PostgresError::Outage(_) => PostgresError::Outage(cause),
        }
    }
}

fn condition(state: &str) -> String {
    let known = CONDITIONS.iter().find(|(code, _)| *code == state);
    format!("{} (SQLSTATE {state})", known.map_or("the database refused it", |(_, words)| words))
}
