//! The steps of a stage, compiled.

use std::time::Duration;

use super::{Aggregate, Path, Postgres, Target};
use crate::expr::{Program, Slot};

#[derive(Debug)]
pub struct Step {
    /// How dead letters name it, such as `steps[1].require`.
    pub label: String,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Filter(Program),
    Require { that: Program, message: String },
    Let(Vec<(Slot, Template)>),
    Map(Template),
    Set(Vec<(Path, Template)>),
    Remove(Vec<Path>),
    Key(Template),
    Headers(Vec<(String, Program)>),
    Tombstone(Program),
    Explode(Template),
    Emit(Emit),
    Dedupe(Dedupe),
    Aggregate(Box<Aggregate>),
    Http(Http),
    Postgres(Postgres),
}

impl Action {
    pub fn has_state(&self) -> bool {
        matches!(self, Action::Dedupe(_) | Action::Aggregate(_))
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

#[derive(Debug)]
pub struct Emit {
    pub target: Target,
    pub when: Option<Program>,
    pub key: Option<Template>,
    pub value: Option<Template>,
}

/// A value written as YAML, with an expression at each leaf.
#[derive(Debug)]
pub enum Template {
    Expression(Program),
    /// The names differ.
    Fields(Vec<(String, Template)>),
    Items(Vec<Template>),
}
