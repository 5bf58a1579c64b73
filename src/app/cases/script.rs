//! Scripted replies, which stand in for the services that a stage calls.

use std::sync::Arc;
use std::time::Duration;

use super::result::SqlResult;
use super::{Data, keys, literal, record, verdict};
use crate::base::text::closest;
use crate::plan::read::{Fields, Node, NodeContent, YamlReader};
use crate::plan::{CallRequest, CallResponse, ObjectRequest, Reply, Service, Stage, Step};
use crate::steps::http::{Http, HttpRequest};
use crate::steps::postgres::{Postgres, Work};
use crate::steps::rust::{Error, ErrorKind, Given, StepVerdict, Use};

pub const EXAMPLE: &str = r#"write a reply as {"status": 200, "body": {…}}, with the service's answer under `body`"#;

pub struct Scripted {
    pub place: usize,
    url: Option<String>,
    method: Option<String>,
    step: Option<String>,
    key: Option<Data>,
    response: Response,
    delay: Duration,
    /// `None` is always.
    times: Option<u32>,
}

#[derive(Clone)]
enum Response {
    Answer(CallResponse),
    Sql(SqlResult),
    Returns(StepVerdict),
    Error(ErrorKind),
    Timeout,
    Refused,
}

/// A call of one of the kinds that cases can show and script, with the step that makes it.
#[derive(Clone, Copy)]
pub enum KnownCall<'c> {
    Http(&'c Http, &'c HttpRequest),
    Sql(&'c Postgres, &'c Work),
    Use(&'c Use, &'c Given),
    Object(&'c ObjectRequest),
    /// No reply fits it, so a case shows it as unanswered.
    Other,
}

impl<'c> KnownCall<'c> {
    pub fn of(stage: &'c Stage, request: &'c CallRequest) -> Self {
        fn both<'c, S: Step, A: 'static>(stage: &'c Stage, request: &'c CallRequest) -> Option<(&'c S, &'c A)> {
            stage.steps.get(request.step)?.as_kind().zip(request.ask.downcast_ref())
        }
        (both(stage, request).map(|(step, ask)| KnownCall::Http(step, ask)))
            .or_else(|| both(stage, request).map(|(step, ask)| KnownCall::Sql(step, ask)))
            .or_else(|| both(stage, request).map(|(step, ask)| KnownCall::Use(step, ask)))
            .unwrap_or_else(|| request.ask.downcast_ref().map_or(KnownCall::Other, KnownCall::Object))
    }
}

/// A call, as replies are matched to it.
pub struct Asked<'c> {
    pub call: KnownCall<'c>,
    pub step: &'c str,
    /// Whether this is the key of the record that calls.
    pub has_key: &'c dyn Fn(&Data) -> bool,
}

pub struct Script<'r> {
    /// Each with the calls that it has answered.
    replies: Vec<(&'r Scripted, u32)>,
    /// Those before it are used up.
    first: usize,
}

impl<'r> Script<'r> {
    pub fn new(replies: &'r [Scripted]) -> Self {
        Script { replies: replies.iter().map(|reply| (reply, 0)).collect(), first: 0 }
    }

    /// The first reply that fits and is not used up, as the client would report it, and how long it takes.
    pub fn answer(&mut self, call: &Asked<'_>) -> Option<(Reply, Duration)> {
        if let KnownCall::Use(step, given) = call.call
            && step.sees_only_failures()
        {
            return Some((Reply::of_step(step.code.run(Arc::new(given.clone()))), Duration::ZERO));
        }
        let is_left = |(reply, used): &(&Scripted, u32)| reply.times != Some(*used);
        self.first += self.replies[self.first..].iter().take_while(|entry| !is_left(entry)).count();
        let (reply, used) = self.replies[self.first..].iter_mut().find(|entry| is_left(entry) && entry.0.fits(call))?;
        *used = used.saturating_add(1);
        let refused = || "cannot connect: Connection refused".to_owned();
        let (outcome, timeout) = match call.call {
            KnownCall::Http(http @ &Http { timeout, max_reply, .. }, _) => match reply.response.clone() {
                Response::Refused if reply.delay < timeout => (Reply::Unsent(refused()), timeout),
                Response::Answer(CallResponse { status, body, .. })
                    if reply.delay < timeout && http.reads_body(status) && body.len() > max_reply =>
                {
                    (Reply::too_large(max_reply), timeout)
                }
                Response::Answer(answer) if reply.delay < timeout => (Reply::Answered(answer), timeout),
                _ => (Reply::timed_out(timeout), timeout),
            },
            KnownCall::Sql(step, work) => match &reply.response {
                Response::Refused if reply.delay < step.timeout => (Reply::Outage(refused()), step.timeout),
                Response::Sql(result) if reply.delay < step.timeout => (Reply::of(result.of(step, work)), step.timeout),
                _ => (Reply::timed_out(step.timeout), step.timeout),
            },
            KnownCall::Use(step, _) => match reply.response.clone() {
                Response::Returns(verdict) if reply.delay < step.timeout => (Reply::of_step(Ok(verdict)), step.timeout),
                Response::Error(class) if reply.delay < step.timeout => {
                    (Reply::of_step(Err(Error { class, message: "the scripted reply fails".into() })), step.timeout)
                }
                _ => (Reply::timed_out(step.timeout), step.timeout),
            },
            _ => unreachable!("no reply fits it"),
        };
        Some((outcome, reply.delay.min(timeout)))
    }

    /// The first that has answered fewer calls than it was meant to, with both numbers.
    pub fn unused(&self) -> Option<(&'r Scripted, u32, u32)> {
        self.replies.iter().find_map(|&(reply, used)| Some((reply, used, reply.times.filter(|&times| used < times)?)))
    }
}

impl Scripted {
    fn fits(&self, call: &Asked<'_>) -> bool {
        let is_of_kind = match (call.call, &self.response) {
            (KnownCall::Use(..), Response::Returns(_) | Response::Error(_) | Response::Timeout) => {
                self.url.is_none() && self.method.is_none()
            }
            (.., Response::Returns(_) | Response::Error(_)) => false,
            (KnownCall::Http(..), Response::Sql(_)) | (KnownCall::Sql(..), Response::Answer(_)) => false,
            (KnownCall::Http(http, request), _) => {
                self.url.as_ref().is_none_or(|pattern| url_matches(pattern, &request.url))
                    && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&http.method))
            }
            (KnownCall::Sql(..), _) => self.url.is_none() && self.method.is_none(),
            _ => false,
        };
        is_of_kind
            && self.step.as_ref().is_none_or(|step| step == call.step)
            && self.key.as_ref().is_none_or(call.has_key)
    }
}

/// Whether `url` ends in `pattern`, where `*` stands for anything. As a mere part, `/1` would match `/10` too.
pub fn url_matches(pattern: &str, url: &str) -> bool {
    let mut pieces = pattern.rsplit('*');
    let before = pieces.next().and_then(|last| url.strip_suffix(last));
    before.and_then(|before| pieces.try_fold(before, |rest, piece| Some(&rest[..rest.rfind(piece)?]))).is_some()
}

pub fn read_all(reader: &mut YamlReader<'_>, node: &Node) -> Vec<Scripted> {
    reader.one_or_more(node).iter().filter_map(|node| read(reader, node)).collect()
}

fn read(reader: &mut YamlReader<'_>, node: &Node) -> Option<Scripted> {
    if is_no_reply(node) {
        return reader.refuse(node, "this is not a reply", EXAMPLE);
    }
    let fields = reader.section(node, &keys::REPLY)?;
    let [url, method, step] = ["url", "method", "step"].map(|name| literal(reader, fields.get(name)?));
    let delays = Duration::ZERO..=Duration::from_secs(3600);
    let times = fields.get("times").and_then(|node| {
        reader.parsed(node, "a number of calls", "write one from 1, or `always`", |text| match text.parse() {
            Ok(times @ 1..) => Some(Some(times)),
            _ => text.eq_ignore_ascii_case("always").then_some(None),
        })
    });
    Some(Scripted {
        place: node.span.start,
        url,
        method,
        step,
        key: fields.get("key").map(|node| Data::read(reader, node)),
        delay: fields.get("delay").and_then(|node| reader.duration(node, delays)).unwrap_or_default(),
        times: times.unwrap_or(Some(1)),
        response: response(reader, &fields)?,
    })
}

/// Whether it looks like a service's own answer, with no key that is or nearly is ours.
fn is_no_reply(node: &Node) -> bool {
    let NodeContent::Mapping(entries) = &node.kind else { return true };
    !entries.iter().any(|(name, value)| match closest(name.key(), keys::REPLY.keys.iter().map(|key| key.name)) {
        Some("status") => value.key().trim().parse::<u64>().is_ok(),
        meant => meant.is_some(),
    })
}

fn response(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> Option<Response> {
    if let Some(node) = fields.get("fail") {
        if let Some(name) = ["status", "headers", "body", "returns"].into_iter().find(|name| fields.get(name).is_some())
        {
            reader.note(node, format!("a call that fails has no `{name}`"), "keep one, or write two replies");
        }
        let failures = [
            ("timeout", &Response::Timeout),
            ("refused", &Response::Refused),
            ("invalid", &Response::Error(ErrorKind::Invalid)),
            ("transient", &Response::Error(ErrorKind::Transient)),
            ("outage", &Response::Error(ErrorKind::Outage)),
        ];
        return reader.choice(node, &failures).cloned();
    }
    if let Some(node) = fields.get("returns") {
        let mut others = ["status", "headers", "body"].into_iter().chain(SqlResult::KEYS);
        if let Some(name) = others.find(|name| fields.get(name).is_some()) {
            reader.note(node, format!("a reply for `use` has no `{name}`"), "put all of its changes under `returns`");
        }
        return verdict::read(reader, node).map(Response::Returns);
    }
    if let Some(node) = SqlResult::KEYS.iter().find_map(|name| fields.get(name)) {
        if let Some(name) = ["status", "headers", "body"].into_iter().find(|name| fields.get(name).is_some()) {
            reader.note(node, format!("a result of `postgres` has no `{name}`"), "put a service's answer under `body`");
        }
        return Some(Response::Sql(SqlResult::read(reader, fields)));
    }
    let given = fields.get("headers").map(|node| record::headers(reader, node)).unwrap_or_default();
    let mut headers: Vec<_> =
        given.into_iter().map(|(name, value)| (name.to_lowercase(), value.unwrap_or_default().into_bytes())).collect();
    let body = fields.get("body").map_or(Data::text(""), |node| Data::read(reader, node));
    if !matches!(body, Data::Text(_)) && headers.iter().all(|(name, _)| name != "content-type") {
        headers.push(("content-type".to_owned(), "application/json".into()));
    }
    let status = fields.get("status").map_or(Some(200), |node| reader.number(node, 200..=599))?;
    Some(Response::Answer(CallResponse { status, headers, body: body.spelling().as_bytes().into() }))
}

#[cfg(test)]
mod tests {
    use super::url_matches;

    #[test]
    fn a_pattern_is_the_end_of_a_url() {
        let url = "http://pay/orders/10/capture?at=1";
        for pattern in [url, "capture?at=1", "/orders/10/*", "/orders/*/capture*", "*"] {
            assert!(url_matches(pattern, url), "{pattern}");
        }
        for pattern in ["/orders/10", "/orders/1/*", "capture*/orders/*", "at=1*at=1"] {
            assert!(!url_matches(pattern, url), "{pattern}");
        }
    }
}
