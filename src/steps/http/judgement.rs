//! What a service's answer means, by its status and its headers.

use bumpalo::Bump;

use super::Http;
use super::request::decode_body;
use crate::steps::prelude::*;

/// The longest `Retry-After` that is honoured. A record that waits keeps its key, or the in-flight queue, waiting too.
const MAX_RETRY_AFTER_MS: i64 = 5 * 60 * 1000;

pub fn judge(http: &Http, answer: CallResponse, may_have_acted: bool, now_ms: i64) -> Judgement {
    if http.is_answer(answer.status) {
        if http.into.is_none() {
            return Judgement::Answer(CallResponse { status: answer.status, headers: Vec::new(), body: Vec::new() });
        }
        let Some(error) = decode_body(&answer, &Bump::new()).err() else { return Judgement::Answer(answer) };
        let cause = format!("cannot decode the reply: {error}");
        return Judgement::Trouble(Trouble::new(cause, FailureKind::Error, RequestReach::Unknown));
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

fn retry_after_ms(answer: &CallResponse, now_ms: i64) -> Option<i64> {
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
