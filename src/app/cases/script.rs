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
const REFUSED: &str = "cannot connect: Connection refused";
const FAILS: &str = "the scripted reply fails";

pub struct Scripted {
    pub place: usize,
    url: Option<String>,
    method: Option<String>,
    step: Option<String>,
    key: Option<Data>,
    response: Response,
    delay: Duration,
    /// With `None` it answers any number of calls.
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

pub struct Script<'r> {
    /// Each reply comes with the number of calls that it has answered.
    replies: Vec<(&'r Scripted, u32)>,
    /// The replies before this place are used up.
    first: usize,
}

impl<'r> Script<'r> {
    pub fn new(replies: &'r [Scripted]) -> Self {
        Script { replies: replies.iter().map(|reply| (reply, 0)).collect(), first: 0 }
    }

    /// Returns the first reply that fits and is not used up, as the client would report it, and how long it takes.
    pub fn answer(&mut self, call: KnownCall<'_>, label: &str, key: &Data) -> Option<(Reply, Duration)> {
        if let KnownCall::Use(step, given) = call
            && step.sees_only_failures()
        {
            return Some((Reply::of_step(step.code.run(Arc::new(given.clone()))), Duration::ZERO));
        }
        let is_left = |(reply, used): &(&Scripted, u32)| reply.times != Some(*used);
        self.first += self.replies[self.first..].iter().take_while(|entry| !is_left(entry)).count();
        let mut left = self.replies[self.first..].iter_mut().filter(|entry| is_left(entry));
        let (reply, used) = left.find(|(reply, _)| reply.fits(call, label, key))?;
        *used = used.saturating_add(1);
        let timeout = match call {
            KnownCall::Http(step, _) => step.timeout,
            KnownCall::Sql(step, _) => step.timeout,
            KnownCall::Use(step, _) => step.timeout,
            _ => unreachable!("no reply fits it"),
        };
        let response = if reply.delay < timeout { reply.response.clone() } else { Response::Timeout };
        let outcome = match (response, call) {
            (Response::Answer(answer), KnownCall::Http(http, _))
                if http.reads_body(answer.status) && answer.body.len() > http.max_reply =>
            {
                Reply::too_large(http.max_reply)
            }
            (Response::Answer(answer), _) => Reply::Answered(answer),
            (Response::Refused, KnownCall::Http(..)) => Reply::Unsent(REFUSED.to_owned()),
            (Response::Refused, _) => Reply::Outage(REFUSED.to_owned()),
            (Response::Sql(result), KnownCall::Sql(step, work)) => Reply::of(result.of(step, work)),
            (Response::Returns(verdict), _) => Reply::of_step(Ok(verdict)),
            (Response::Error(class), _) => Reply::of_step(Err(Error { class, message: FAILS.into() })),
            _ => Reply::timed_out(timeout),
        };
        Some((outcome, reply.delay.min(timeout)))
    }

    /// Finds the first reply that has answered fewer calls than it was meant to, with both numbers.
    pub fn unused(&self) -> Option<(&'r Scripted, u32, u32)> {
        self.replies.iter().find_map(|&(reply, used)| Some((reply, used, reply.times.filter(|&times| used < times)?)))
    }
}

impl Scripted {
    /// `label` names the step that calls, and `key` is its record's.
    fn fits(&self, call: KnownCall<'_>, label: &str, key: &Data) -> bool {
        let is_of_kind = match (call, &self.response) {
            (KnownCall::Http(http, request), Response::Answer(_) | Response::Refused | Response::Timeout) => {
                self.url.as_ref().is_none_or(|pattern| url_matches(pattern, &request.url))
                    && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&http.method))
            }
            (KnownCall::Sql(..), Response::Sql(_) | Response::Refused | Response::Timeout)
            | (KnownCall::Use(..), Response::Returns(_) | Response::Error(_) | Response::Timeout) => {
                self.url.is_none() && self.method.is_none()
            }
            _ => false,
        };
        let is_key = |wanted: &Data| wanted.sorted() == key.sorted() || wanted.spelling() == key.spelling();
        is_of_kind && self.step.as_ref().is_none_or(|step| step == label) && self.key.as_ref().is_none_or(is_key)
    }
}

/// Says whether `url` ends in `pattern`, where `*` stands for anything. As a mere part, `/1` would match `/10` too.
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

/// Says whether it looks like a service's own answer, with no key that is or nearly is ours.
fn is_no_reply(node: &Node) -> bool {
    let NodeContent::Mapping(entries) = &node.kind else { return true };
    !entries.iter().any(|(name, value)| match closest(name.key(), keys::REPLY.keys.iter().map(|key| key.name)) {
        Some("status") => value.key().trim().parse::<u64>().is_ok(),
        meant => meant.is_some(),
    })
}

fn response(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> Option<Response> {
    let is_given = |name: &&str| fields.get(name).is_some();
    let http_key = ["status", "headers", "body"].into_iter().find(is_given);
    if let Some(node) = fields.get("fail") {
        if let Some(name) = http_key.or(fields.get("returns").map(|_| "returns")) {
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
        if let Some(name) = http_key.or(SqlResult::KEYS.into_iter().find(is_given)) {
            reader.note(node, format!("a reply for `use` has no `{name}`"), "put all of its changes under `returns`");
        }
        return verdict::read(reader, node).map(Response::Returns);
    }
    if let Some(node) = SqlResult::KEYS.iter().find_map(|name| fields.get(name)) {
        if let Some(name) = http_key {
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
