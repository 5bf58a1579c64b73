//! What a reply means.

use bumpalo::Bump;

use super::replies::MAX_WAIT_IN_PLACE_MS;
use crate::call::{HttpResponse, Reply};
use crate::plan::{Callee, Http};
use crate::task::attempt::decode_body;

/// The longest `Retry-After` that is honoured. A record that waits keeps its key, or its window, waiting too.
const MAX_RETRY_AFTER_MS: i64 = 5 * 60 * 1000;

pub enum Judgement {
    Answer(HttpResponse),
    /// The service works, and will never take this request.
    Invalid(String),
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
            Judgement::Trouble(Trouble { kind: FailureKind::Refused, .. }) => CallResult::Refused,
            Judgement::Trouble(Trouble { kind: FailureKind::Rejected, .. }) => CallResult::Invalid,
            Judgement::Outage(_) => CallResult::Outage,
            Judgement::Trouble(_) => CallResult::Transient,
        }
    }
}

pub struct Trouble {
    pub cause: String,
    pub kind: FailureKind,
    pub reach: RequestReach,
    /// From `Retry-After`, or 0.
    pub wait_ms: i64,
    /// The service has said that it gets too many requests.
    pub is_rate_limit: bool,
}

/// The service or the record may be behind any of these. They differ in which is likelier, and in the record's class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The service is away or busy. `transient`.
    Unavailable,
    /// It has gone wrong in some other way, as with a 500. `transient`.
    Error,
    /// It lacks something, such as valid credentials, a privilege or a table. `invalid`.
    Refused,
    /// It does not support what was asked. `invalid`.
    Rejected,
}

impl FailureKind {
    pub fn is_invalid(self) -> bool {
        matches!(self, FailureKind::Refused | FailureKind::Rejected)
    }
}

/// How far the request got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestReach {
    Unsent,
    Declined,
    Unknown,
}

/// `may_have_acted` says that an earlier call with the same idempotency key had no known outcome.
pub fn judge(callee: Callee<'_>, reply: Reply, may_have_acted: bool, now_ms: i64) -> Judgement {
    let (cause, kind, reach) = match (reply, callee) {
        (Reply::Answered(answer), Callee::Http(http)) => return judge_http(http, answer, may_have_acted, now_ms),
        (Reply::Answered(answer), _) => return Judgement::Answer(answer),
        (Reply::Invalid(cause), _) => return Judgement::Invalid(cause),
        (Reply::Outage(cause), _) => return Judgement::Outage(cause),
        (Reply::Unsent(cause), _) => (cause, FailureKind::Unavailable, RequestReach::Unsent),
        (Reply::Unknown(cause), _) => (cause, FailureKind::Unavailable, RequestReach::Unknown),
        (Reply::Failed(cause), _) => (cause, FailureKind::Error, RequestReach::Unknown),
        (Reply::Refused(cause), _) => (cause, FailureKind::Refused, RequestReach::Declined),
        (Reply::Rejected(cause), _) => (cause, FailureKind::Rejected, RequestReach::Declined),
    };
    Judgement::Trouble(Trouble { cause, kind, reach, wait_ms: 0, is_rate_limit: false })
}

fn judge_http(http: &Http, answer: HttpResponse, may_have_acted: bool, now_ms: i64) -> Judgement {
    if http.is_answer(answer.status) {
        if http.into.is_none() {
            return Judgement::Answer(HttpResponse { status: answer.status, headers: Vec::new(), body: Vec::new() });
        }
        let Some(error) = decode_body(&answer, &Bump::new()).err() else { return Judgement::Answer(answer) };
        let cause = format!("cannot decode the reply: {error}");
        return Judgement::Trouble(Trouble {
            cause,
            kind: FailureKind::Error,
            reach: RequestReach::Unknown,
            wait_ms: 0,
            is_rate_limit: false,
        });
    }
    let (cause, mut wait_ms) = (format!("the service answered {}", answer.status), retry_after_ms(&answer, now_ms));
    let (kind, reach) = match answer.status {
        401 if has_credentials_of_record(http) => return Judgement::Invalid(cause),
        401 | 407 => (FailureKind::Refused, RequestReach::Declined),
        408 | 429 | 503 => (FailureKind::Unavailable, RequestReach::Declined),
        425 => (FailureKind::Error, RequestReach::Declined),
        // A gateway cannot say what the service behind it did.
        502 | 504 => (FailureKind::Unavailable, RequestReach::Unknown),
        500.. => (FailureKind::Error, RequestReach::Unknown),
        // Some rate limits answer 403, and 409 is for a call whose idempotency key is still being worked on.
        403 | 409 | 413 | 423 if wait_ms.is_some() => (FailureKind::Unavailable, RequestReach::Declined),
        409 if may_have_acted && http.idempotent => {
            // A call that has outlasted its time-out will hardly end within the usual pause.
            wait_ms = Some(MAX_WAIT_IN_PLACE_MS.min(http.timeout.as_millis() as i64));
            (FailureKind::Unavailable, RequestReach::Declined)
        }
        _ => return Judgement::Invalid(cause),
    };
    Judgement::Trouble(Trouble {
        cause,
        kind,
        reach,
        wait_ms: wait_ms.unwrap_or(0),
        is_rate_limit: answer.status == 429,
    })
}

fn has_credentials_of_record(http: &Http) -> bool {
    http.headers.iter().any(|(name, value)| name == "authorization" && !value.is_constant())
}

fn retry_after_ms(answer: &HttpResponse, now_ms: i64) -> Option<i64> {
    let text = str::from_utf8(answer.header("retry-after")?).ok()?.trim();
    let date = || {
        // The second also reads the dates of mail, with a zone in digits.
        let strict = httpdate::parse_http_date(text).ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
        strict.or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
    };
    let wait_ms = match text.parse::<f64>() {
        Ok(seconds) => (seconds * 1000.0).ceil() as i64,
        Err(_) => date()?.as_millisecond() - now_ms,
    };
    Some(wait_ms.clamp(0, MAX_RETRY_AFTER_MS))
}
