//! A call as plain data.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;

use crate::library::{self, ErrorKind, Given, StepVerdict};
use crate::postgres::{self, Work};
use crate::store::objects::{self};
use crate::stored::claim::Claim;

#[derive(Clone, PartialEq, Eq)]
pub struct CallRequest {
    /// The place that it is made from. The plan has the rest, such as the time-out.
    pub step: usize,
    pub ask: Ask,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Ask {
    Http(HttpRequest),
    Sql(Work),
    Use(Arc<Given>),
    Fetch(Claim),
    Store(Claim, Bytes),
}

#[derive(Clone, PartialEq, Eq)]
pub struct HttpRequest {
    pub url: String,
    /// Valid names in lower case, and values with no control characters.
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Option<Vec<u8>>,
}

impl CallRequest {
    pub fn size(&self) -> usize {
        match &self.ask {
            Ask::Http(HttpRequest { url, headers, body }) => {
                let headers: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
                url.len() + headers + body.as_ref().map_or(0, Vec::len)
            }
            Ask::Sql(work) => work.size(),
            Ask::Use(given) => given.size(),
            Ask::Fetch(_) => 0,
            Ask::Store(_, value) => value.len(),
        }
    }

    #[cfg(test)]
    pub fn http(&self) -> &HttpRequest {
        if let Ask::Http(http) = &self.ask { http } else { panic!("it is no HTTP call") }
    }
}

/// A cause goes into logs and dead letters, and so quotes neither the request nor the reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Answered(HttpResponse),
    /// The service cannot have seen the request.
    Unsent(String),
    /// It may have acted on it: the reply was late, cut short or malformed.
    Unknown(String),
    /// It has replied, and may have acted. Another attempt may go better.
    Failed(String),
    /// It will never act on it.
    Invalid(String),
    /// It lacks something, such as valid credentials. Only other records can tell whether this one is the cause.
    Refused(String),
    /// The same, where the record is the likelier cause.
    Rejected(String),
    /// It is of no use to any record for now.
    Outage(String),
}

impl From<postgres::PostgresError> for Reply {
    fn from(failure: postgres::PostgresError) -> Reply {
        match failure {
            postgres::PostgresError::Invalid(cause) => Reply::Invalid(cause),
            postgres::PostgresError::Transient(cause) => Reply::Failed(cause),
            postgres::PostgresError::Busy(cause) => Reply::Unknown(cause),
            postgres::PostgresError::Rejected(cause) => Reply::Rejected(cause),
            postgres::PostgresError::Refused(cause) => Reply::Refused(cause),
            postgres::PostgresError::Outage(cause) => Reply::Outage(cause),
        }
    }
}

impl From<objects::ObjectError> for Reply {
    fn from(failure: objects::ObjectError) -> Reply {
        match failure {
            objects::ObjectError::Invalid(cause) => Reply::Invalid(cause),
            objects::ObjectError::Refused(cause) => Reply::Refused(cause),
            objects::ObjectError::Outage(cause) => Reply::Outage(cause),
        }
    }
}

impl Reply {
    pub fn of_step(decided: Result<StepVerdict, library::Error>) -> Reply {
        Reply::of(decided.map(|verdict| verdict.encode()).map_err(|error| match error.class {
            ErrorKind::Invalid => Reply::Invalid(error.message),
            ErrorKind::Transient => Reply::Failed(error.message),
            ErrorKind::Outage => Reply::Outage(error.message),
        }))
    }

    pub fn timed_out(timeout: Duration) -> Reply {
        Reply::Unknown(format!("timed out after {}", humantime::format_duration(timeout)))
    }

    pub fn too_large(limit: usize) -> Reply {
        Reply::Failed(format!("the reply is larger than {}", ByteSize(limit as u64)))
    }

    /// Of a call that is not HTTP, whose answer is only a body.
    pub fn of(result: Result<impl Into<Vec<u8>>, impl Into<Reply>>) -> Reply {
        result.map_or_else(Into::into, |body| {
            Reply::Answered(HttpResponse { status: 0, headers: Vec::new(), body: body.into() })
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpResponse {
    pub status: u16,
    /// The names are in lower case.
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rev().find(|(own, _)| own == name).map(|(_, value)| value.as_slice())
    }

    pub fn size(&self) -> usize {
        self.body.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}
