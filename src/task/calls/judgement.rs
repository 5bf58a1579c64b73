//! What a reply means.

use bumpalo::Bump;

use crate::call::{Answer, Reply};
use crate::plan::{Callee, Http};
use crate::task::attempt::decode_body;

/// The longest `Retry-After` that is honoured. A record that waits keeps others in its tier or window waiting too.
const MAX_RETRY_AFTER_MS: i64 = 5 * 60 * 1000;

pub enum Judgement {
    Answer(Answer),
    /// The service works, and will never take this request.
    Invalid(String),
    /// It does not accept our credentials.
    Refused(String),
    Outage(String),
    Trouble(Trouble),
}

/// A judgement without its particulars.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallResult {
    Ok,
    Invalid,
    Refused,
    Transient,
    Outage,
}

impl CallResult {
    pub const ALL: [CallResult; 5] =
        [CallResult::Ok, CallResult::Invalid, CallResult::Refused, CallResult::Transient, CallResult::Outage];

    pub fn name(self) -> &'static str {
        match self {
            CallResult::Ok => "ok",
            CallResult::Invalid => "invalid",
            CallResult::Refused => "refused",
            CallResult::Transient => "transient",
            CallResult::Outage => "outage",
        }
    }
}

impl Judgement {
    pub fn result(&self) -> CallResult {
        match self {
            Judgement::Answer(_) => CallResult::Ok,
            Judgement::Invalid(_) => CallResult::Invalid,
            Judgement::Refused(_) => CallResult::Refused,
            Judgement::Outage(_) => CallResult::Outage,
            Judgement::Trouble(_) => CallResult::Transient,
        }
    }
}

pub struct Trouble {
    pub cause: String,
    pub reach: Reach,
    /// From `Retry-After`, or 0.
    pub wait_ms: i64,
}

/// How far the request got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Unsent,
    Declined,
    Unknown,
}

pub fn judge(callee: Callee<'_>, reply: Reply, now_ms: i64) -> Judgement {
    match (reply, callee) {
        (Reply::Answered(answer), Callee::Http(http)) => judge_http(http, answer, now_ms),
        (Reply::Answered(answer), _) => Judgement::Answer(answer),
        (Reply::Unsent(cause), _) => trouble(cause, Reach::Unsent, 0),
        (Reply::Unknown(cause), _) => trouble(cause, Reach::Unknown, 0),
        (Reply::Declined(cause), _) => trouble(cause, Reach::Declined, 0),
        (Reply::Invalid(cause), _) => Judgement::Invalid(cause),
        (Reply::Refused(cause), _) => Judgement::Refused(cause),
        (Reply::Outage(cause), _) => Judgement::Outage(cause),
    }
}

fn trouble(cause: String, reach: Reach, wait_ms: i64) -> Judgement {
    Judgement::Trouble(Trouble { cause, reach, wait_ms })
}

fn judge_http(http: &Http, answer: Answer, now_ms: i64) -> Judgement {
    if (200..300).contains(&answer.status) || http.accept.contains(&answer.status) {
        if http.into.is_none() {
            return Judgement::Answer(Answer { status: answer.status, headers: Vec::new(), body: Vec::new() });
        }
        return match decode_body(&answer, &Bump::new()).err() {
            None => Judgement::Answer(answer),
            Some(error) => trouble(format!("cannot decode the reply: {error}"), Reach::Unknown, 0),
        };
    }
    let (cause, wait_ms) = (format!("the service answered {}", answer.status), retry_after_ms(&answer, now_ms));
    match answer.status {
        401 if has_credentials_of_record(http) => Judgement::Invalid(cause),
        401 | 407 => Judgement::Refused(cause),
        // A gateway cannot say what the service behind it did.
        502 | 504 => trouble(cause, Reach::Unknown, wait_ms.unwrap_or(0)),
        408 | 425 | 429 | 500.. => trouble(cause, Reach::Declined, wait_ms.unwrap_or(0)),
        // Some services answer so while an earlier call with the same idempotency key is still running.
        409 if wait_ms.is_some() => trouble(cause, Reach::Declined, wait_ms.unwrap_or(0)),
        _ => Judgement::Invalid(cause),
    }
}

fn has_credentials_of_record(http: &Http) -> bool {
    http.headers.iter().any(|(name, value)| name == "authorization" && !value.is_constant())
}

fn retry_after_ms(answer: &Answer, now_ms: i64) -> Option<i64> {
    let text = str::from_utf8(answer.header("retry-after")?).ok()?.trim();
    let wait_ms = match text.parse::<u64>() {
        Ok(seconds) => seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX),
        Err(_) => jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?.as_millisecond() - now_ms,
    };
    Some(wait_ms.clamp(0, MAX_RETRY_AFTER_MS))
}
