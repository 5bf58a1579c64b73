//! The steps of a stage, compiled.

use std::sync::Arc;
use std::time::Duration;

use super::{Aggregate, Lookup, Operator, Postgres, Role, Target, Template};
use crate::expr::{Program, Slot};
use crate::library::{Code, CodeKind};

#[derive(Debug)]
pub struct Step {
    /// How dead letters name it, such as `steps[1].require`.
    pub label: String,
    pub action: Action,
    /// Only a step whose id is part of what it stores or sends has one.
    pub fingerprint: Option<Fingerprint>,
}

/// Tells a step from the others of its kind, wherever an edit has put it.
#[derive(Debug)]
pub struct Fingerprint {
    pub kind: &'static str,
    /// The key that sets `id` in the file.
    pub id_key: &'static str,
    pub id: String,
    pub is_id_written: bool,
    /// Of all its other settings, and of the main one alone, such as its URL.
    pub hashes: [String; 2],
}

#[derive(Debug)]
pub enum Action {
    Operator(Role, Box<dyn Operator>),
    Use(Use),
    Emit(Emit),
    Dedupe(Dedupe),
    Aggregate(Box<Aggregate>),
    Lookup(Lookup),
    Http(Http),
    Postgres(Postgres),
}

impl Action {
    pub fn changes_key(&self) -> bool {
        matches!(self, Action::Operator(Role::ChangesKey, _))
    }

    pub fn has_state(&self) -> bool {
        matches!(self, Action::Dedupe(_) | Action::Aggregate(_)) || self.is_stateful_use()
    }
}

#[derive(Debug)]
pub struct Dedupe {
    /// Keeps its ids apart from another step's. It is part of what is stored.
    pub name: String,
    /// Without one, the source's `event_id`.
    pub id: Option<Template>,
    pub keep: Duration,
}

#[derive(Debug)]
pub struct Http {
    /// Part of its idempotency keys.
    pub id: String,
    /// In upper case.
    pub method: String,
    /// Starts with text that holds the scheme and the host.
    pub url: Vec<UrlPart>,
    /// The names are valid, and in lower case.
    pub headers: Vec<(String, Program)>,
    pub body: Option<Template>,
    pub into: Option<Slot>,
    pub timeout: Duration,
    pub max_reply: usize,
    /// Statuses that are answers, besides 2xx.
    pub accept: Vec<u16>,
    pub idempotent: bool,
    /// The certificates to trust in place of the system's, in PEM.
    pub authorities: Option<String>,
}

impl Http {
    pub const REPLY_FIELDS: [&str; 3] = ["status", "headers", "body"];

    /// Whether the service has done what was asked. After a write, 303 says so, and where to find the result.
    pub fn is_answer(&self, status: u16) -> bool {
        (200..300).contains(&status)
            || self.accept.contains(&status)
            || status == 303 && !matches!(&*self.method, "GET" | "HEAD")
    }

    pub fn reads_body(&self, status: u16) -> bool {
        self.into.is_some() && self.is_answer(status)
    }
}

pub enum UrlPart {
    Text(String),
    /// Percent-encoded, in the path or the query.
    Expression(Program),
}

impl std::fmt::Debug for UrlPart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A URL may hold a secret.
        f.write_str("..")
    }
}

/// A step that the binary has registered.
#[derive(Clone, Debug)]
pub struct Use {
    pub name: String,
    /// Part of its state's keys, or of its idempotency keys.
    pub id: String,
    pub kind: CodeKind,
    pub code: Arc<Code>,
    /// Only an async step can meet it.
    pub timeout: Duration,
}

impl Action {
    pub fn is_stateful_use(&self) -> bool {
        matches!(self, Action::Use(step) if step.kind == CodeKind::Stateful)
    }
}

#[derive(Debug)]
pub struct Emit {
    pub target: Target,
    pub when: Option<Program>,
    pub key: Option<Template>,
    pub value: Option<Template>,
}
